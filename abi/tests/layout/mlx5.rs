//! mlx5's command data, ids and ring formats.

use uverbs_abi::mlx5::command::*;
use uverbs_abi::mlx5::cqe::*;
use uverbs_abi::mlx5::ioctl::{context, devx, dm, pd, query_port, uar};
use uverbs_abi::mlx5::mmap::Command;
use uverbs_abi::mlx5::umr::*;
use uverbs_abi::mlx5::wqe::*;
use uverbs_abi::mlx5::{ABI_VERSION, doorbell};

use crate::Oracle;

/// Claims `values`, against C's names after `prefix`, in the same order.
fn values(c: &mut Oracle, prefix: &str, names: &str, values: impl IntoIterator<Item: Into<u64>>) {
    let mut values = values.into_iter();
    for name in names.split_whitespace() {
        c.value(&format!("{prefix}{name}"), values.next().expect(name));
    }
    assert!(values.next().is_none(), "{prefix}");
}

/// Every flag of `F`, in order.
fn bits<F: bitflags::Flags>() -> impl Iterator<Item = F::Bits> {
    F::FLAGS.iter().map(|flag| flag.value().bits())
}

/// Every code that `from_code` knows, in order.
fn codes<E>(from_code: fn(u8) -> Option<E>) -> impl Iterator<Item = u8> {
    (0..=u8::MAX).filter(move |&code| from_code(code).is_some())
}

pub(crate) fn claims() -> Oracle {
    let mut c = Oracle::new(&[
        "rdma/mlx5-abi.h",
        "rdma/mlx5_user_ioctl_cmds.h",
        "infiniband/mlx5dv.h",
    ]);
    commands(&mut c);
    ids(&mut c);
    rings(&mut c);
    c.recent(&["MKEY_UPDATE_TAG"]);
    c
}

fn commands(c: &mut Oracle) {
    structs!(c: AllocContext, AllocContextResponse, QueryDeviceResponse, AllocPdResponse);
    structs!(c: CreateCq, CreateCqResponse, ResizeCq, CreateSrq, CreateSrqResponse, ClockInfo);
    structs!(c: CreateQp, CreateQpResponse, ModifyQp, ModifyQpResponse, AllocMw, CreateAhResponse);
    structs!(c: PortInfo);
    structs!(c: PacketPacingCaps);
    c.value("MLX5_IB_PP_SUPPORT_BURST", PACING_SUPPORTS_BURST);
    c.value("MLX5_IB_UVERBS_ABI_VERSION", ABI_VERSION);
    c.flags::<ContextFlags>("MLX5_IB_ALLOC_UCTX_");
    c.flags::<PrivateCommands>("MLX5_USER_CMDS_SUPP_UHW_");
    c.flags::<SrqFlags>("MLX5_SRQ_FLAG_");
    values(c, "MLX5_LIB_CAP_", "4K_UAR DYN_UAR", bits::<LibraryCaps>());
    let names = "CORE_CLOCK_OFFSET DUMP_FILL_MKEY ECE SQD2RTS REAL_TIME_TS MKEY_UPDATE_TAG";
    values(
        c,
        "MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_",
        names,
        bits::<ContextFeatures>(),
    );
    let names = "CQE_128B_PAD UAR_PAGE_INDEX REAL_TIME_TS";
    values(c, "MLX5_IB_CREATE_CQ_FLAGS_", names, bits::<CqFlags>());
    let names = "SIGNATURE SCATTER_CQE TUNNEL_OFFLOADS BFREG_INDEX TYPE_DCT TYPE_DCI \
        TIR_ALLOW_SELF_LB_UC TIR_ALLOW_SELF_LB_MC ALLOW_SCATTER_CQE PACKET_BASED_CREDIT_MODE \
        UAR_PAGE_INDEX DCI_STREAM";
    values(c, "MLX5_QP_FLAG_", names, bits::<QpFlags>());
}

fn ids(c: &mut Oracle) {
    c.value("MLX5_IB_OBJECT_UAR", uar::OBJECT);
    values(
        c,
        "MLX5_IB_METHOD_UAR_OBJ_",
        "ALLOC DESTROY",
        [uar::ALLOC, uar::DESTROY],
    );
    let names = "ALLOC_HANDLE ALLOC_TYPE ALLOC_MMAP_OFFSET ALLOC_MMAP_LENGTH ALLOC_PAGE_ID";
    let ids = [
        uar::ALLOC_HANDLE,
        uar::ALLOC_TYPE,
        uar::ALLOC_MMAP_OFFSET,
        uar::ALLOC_MMAP_LENGTH,
        uar::ALLOC_PAGE_ID,
    ];
    values(c, "MLX5_IB_ATTR_UAR_OBJ_", names, ids);
    c.value("MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE", uar::DESTROY_HANDLE);
    values(
        c,
        "MLX5_IB_UAPI_UAR_ALLOC_TYPE_",
        "BF NC",
        codes(uar::Kind::from_code),
    );
    let ids = [dm::ALLOC_START_OFFSET, dm::ALLOC_PAGE_INDEX, dm::ALLOC_TYPE];
    values(
        c,
        "MLX5_IB_ATTR_ALLOC_DM_",
        "RESP_START_OFFSET RESP_PAGE_INDEX REQ_TYPE",
        ids,
    );
    c.value("MLX5_IB_METHOD_QUERY_PORT", query_port::METHOD);
    c.value("MLX5_IB_ATTR_QUERY_PORT_PORT_NUM", query_port::PORT_NUM);
    c.value("MLX5_IB_ATTR_QUERY_PORT", query_port::INFO);
    let ids = [
        dm::QUERY_HANDLE,
        dm::QUERY_START_OFFSET,
        dm::QUERY_PAGE_INDEX,
        dm::QUERY_LENGTH,
    ];
    values(
        c,
        "MLX5_IB_ATTR_QUERY_DM_",
        "REQ_HANDLE RESP_START_OFFSET RESP_PAGE_INDEX RESP_LENGTH",
        ids,
    );
    values(
        c,
        "MLX5_IB_ATTR_QUERY_PD_",
        "HANDLE RESP_PDN",
        [pd::QUERY_HANDLE, pd::QUERY_PDN],
    );
    values(
        c,
        "MLX5_IB_ATTR_DEVX_OTHER_CMD_",
        "IN OUT",
        [devx::OTHER_IN, devx::OTHER_OUT],
    );
    values(
        c,
        "MLX5_IB_METHOD_",
        "DM_QUERY PD_QUERY DEVX_OTHER",
        [dm::QUERY, pd::QUERY, devx::OTHER],
    );
    c.value("MLX5_IB_OBJECT_DEVX", devx::OBJECT);
    c.value(
        "MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX",
        context::QUERY_RESPONSE,
    );
    c.value("MLX5_IB_UAPI_DM_TYPE_MEMIC", dm::TYPE_MEMIC);
    let names = "REGULAR_PAGE WC_PAGE NC_PAGE CORE_CLOCK ALLOC_WC CLOCK_INFO DEVICE_MEM";
    let in_header = codes(Command::from_code).filter(|&code| code != Command::UarObject as u8);
    values(c, "MLX5_IB_MMAP_", names, in_header);
}

fn rings(c: &mut Oracle) {
    structs!(c: Control, RemoteAddress, Atomic, Data, InlineHeader, AddressVector, SrqNext);
    structs!(c: UmrControl, KeyContext, Translation, Cqe, ErrorCqe);
    c.value("MLX5_SEND_WQE_BB", BASIC_BLOCK as u64);
    c.value("MLX5_INVALID_LKEY", INVALID_LKEY);
    c.value("MLX5_EXTENDED_UD_AV", AddressVector::EXTENDED);
    c.value("MLX5_INLINE_SEG", InlineHeader::new(0).byte_count.get());
    c.value("MLX5_CQ_DOORBELL", doorbell::CQ_DOORBELL_OFFSET as u64);
    c.value(
        "4 * MLX5_SND_DBR",
        std::mem::offset_of!(doorbell::QpRecord, send) as u64,
    );
    let names = "NOP SEND_INVAL RDMA_WRITE RDMA_WRITE_IMM SEND SEND_IMM RDMA_READ ATOMIC_CS \
        ATOMIC_FA UMR";
    values(c, "MLX5_OPCODE_", names, codes(Opcode::from_code));
    let names = "SOLICITED CQ_UPDATE INITIATOR_SMALL_FENCE FENCE";
    values(c, "MLX5_WQE_CTRL_", names, bits::<ControlFlags>());

    let names = "CHECK_QPN TRNSLATION_OFFSET CHECK_FREE INLINE";
    values(c, "MLX5_WQE_UMR_CTRL_FLAG_", names, bits::<UmrFlags>());
    let names = "LEN START_ADDR MKEY QPN ACCESS_LOCAL_WRITE ACCESS_REMOTE_READ \
        ACCESS_REMOTE_WRITE ACCESS_ATOMIC FREE";
    values(c, "MLX5_WQE_UMR_CTRL_MKEY_MASK_", names, bits::<KeyMask>());
    c.flags::<KeyAccess>("MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_");
    c.flags::<KeyState>("MLX5_WQE_MKEY_CONTEXT_");

    let names = "REQ RESP_WR_IMM RESP_SEND RESP_SEND_IMM RESP_SEND_INV RESIZE_CQ REQ_ERR RESP_ERR \
        INVALID";
    values(c, "MLX5_CQE_", names, codes(Kind::from_code));
    let placed = |scatter| OpOwn::new(Kind::Requester, scatter, false, false).bits;
    values(
        c,
        "MLX5_INLINE_SCATTER_",
        "32 64",
        [Scatter::Inline32, Scatter::Inline64].map(placed),
    );
    let names = "LOCAL_LENGTH_ERR LOCAL_QP_OP_ERR LOCAL_PROT_ERR WR_FLUSH_ERR MW_BIND_ERR \
        BAD_RESP_ERR LOCAL_ACCESS_ERR REMOTE_INVAL_REQ_ERR REMOTE_ACCESS_ERR REMOTE_OP_ERR \
        TRANSPORT_RETRY_EXC_ERR RNR_RETRY_EXC_ERR REMOTE_ABORTED_ERR";
    values(c, "MLX5_CQE_SYNDROME_", names, codes(Syndrome::from_code));
}
