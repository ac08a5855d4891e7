//! What an EFA exchanges with its driver and a provider. `cargo xtask peers` fetches the driver.

use uverbs_abi::efa::admin::*;
use uverbs_abi::efa::io::{self, Address, Buffer, Cqe, RxDescriptor, TxMeta};
use uverbs_abi::efa::registers;

use crate::Oracle;

pub(crate) fn claims() -> Oracle {
    let mut c = Oracle::new(&[
        "efa_common_defs.h",
        "efa_admin_defs.h",
        "efa_admin_cmds_defs.h",
        "efa_io_defs.h",
        "efa_regs_defs.h",
    ]);
    data_path(&mut c);
    admin_queue(&mut c);
    register_file(&mut c);
    c
}

/// Claims each value for `prefix`, its name and `_MASK`.
fn masks<T: Copy + Into<u64>>(c: &mut Oracle, prefix: &str, masks: &[(&str, T)]) {
    for &(name, mask) in masks {
        c.value(&format!("{prefix}{name}_MASK"), mask);
    }
}

fn flag_masks<F: bitflags::Flags<Bits: Into<u64>>>(c: &mut Oracle, prefix: &str) {
    for flag in F::FLAGS {
        masks(c, prefix, &[(flag.name(), flag.value().bits())]);
    }
}

fn data_path(c: &mut Oracle) {
    structs!(c: TxMeta, Buffer, RxDescriptor, Cqe, Address);
    c.size("efa_io_tx_wqe", io::WQE_SIZE);
    c.size("efa_io_rx_cdesc_ex", io::WIDE_CQE_SIZE);
    c.value("offsetof(struct efa_io_tx_buf_desc, buf_addr_lo)", 8u8);
    c.value("offsetof(struct efa_io_rx_desc, buf_addr_lo)", 0u8);
    c.value("EFA_IO_TX_DESC_NUM_BUFS", io::SEND_SGES as u64);
    c.value("EFA_IO_TX_DESC_INLINE_MAX_SIZE", io::INLINE_SIZE as u64);
    c.variants(all!(io::Operation), "EFA_IO_", "SEND RDMA_READ RDMA_WRITE");
    c.variants(all!(io::Queue), "EFA_IO_", "SEND_QUEUE RECV_QUEUE");
    c.variants(
        all!(io::Status),
        "EFA_IO_COMP_STATUS_",
        "OK FLUSHED LOCAL_ERROR_QP_INTERNAL_ERROR LOCAL_ERROR_INVALID_OP_TYPE \
         LOCAL_ERROR_INVALID_AH LOCAL_ERROR_INVALID_LKEY LOCAL_ERROR_BAD_LENGTH \
         REMOTE_ERROR_BAD_ADDRESS REMOTE_ERROR_ABORT REMOTE_ERROR_BAD_DEST_QPN REMOTE_ERROR_RNR \
         REMOTE_ERROR_BAD_LENGTH REMOTE_ERROR_BAD_STATUS LOCAL_ERROR_UNRESP_REMOTE \
         REMOTE_ERROR_UNKNOWN_PEER LOCAL_ERROR_UNREACH_REMOTE REMOTE_ERROR_FEATURE_MISMATCH",
    );
    c.recent(&["UNKNOWN_PEER", "UNREACH_REMOTE", "FEATURE_MISMATCH"]);
    let send = [
        ("OP_TYPE", TxMeta::OPERATION),
        ("HAS_IMM", TxMeta::HAS_IMMEDIATE),
        ("INLINE_MSG", TxMeta::INLINE),
        ("META_DESC", TxMeta::META),
        ("PHASE", TxMeta::PHASE),
    ];
    masks(c, "EFA_IO_TX_META_DESC_", &send);
    let whole =
        ["FIRST", "LAST", "COMP_REQ"].map(|name| format!("EFA_IO_TX_META_DESC_{name}_MASK"));
    c.value(&whole.join(" | "), TxMeta::WHOLE_AND_SIGNALED);
    let receive = [
        ("LKEY", io::LKEY_MASK),
        ("FIRST", RxDescriptor::FIRST),
        ("LAST", RxDescriptor::LAST),
    ];
    masks(c, "EFA_IO_RX_DESC_", &receive);
    let completion = [
        ("PHASE", Cqe::PHASE),
        ("Q_TYPE", Cqe::QUEUE),
        ("HAS_IMM", Cqe::HAS_IMMEDIATE),
        ("OP_TYPE", Cqe::OPERATION),
    ];
    masks(c, "EFA_IO_CDESC_COMMON_", &completion);
}

fn admin_queue(c: &mut Oracle) {
    structs!(c: Header, AnswerHeader, ControlBuffer, GetFeature, Named, Numbered, Eqe, CreateEq);
    structs!(c: DeviceAttributes, QueueAttributes, NetworkAttributes, EqAttributes);
    structs!(c: AsyncEventGroups, CreateQp, QpCreated, ModifyQp, QpQueried, CreateAh, DestroyAh);
    structs!(c: RegMr, MrRegistered, CreateCq, CqCreated);
    c.size("efa_admin_aq_entry", ENTRY_SIZE);
    c.size("efa_admin_acq_entry", ENTRY_SIZE);
    c.variants(
        all!(Opcode),
        "EFA_ADMIN_",
        "CREATE_QP MODIFY_QP QUERY_QP DESTROY_QP CREATE_AH DESTROY_AH REG_MR DEREG_MR CREATE_CQ \
         DESTROY_CQ GET_FEATURE SET_FEATURE GET_STATS ALLOC_PD DEALLOC_PD ALLOC_UAR DEALLOC_UAR \
         CREATE_EQ DESTROY_EQ",
    );
    c.variants(
        all!(Failure),
        "EFA_ADMIN_",
        "RESOURCE_ALLOCATION_FAILURE BAD_OPCODE UNSUPPORTED_OPCODE MALFORMED_REQUEST \
         ILLEGAL_PARAMETER RESOURCE_BUSY",
    );
    c.variants(
        all!(Feature),
        "EFA_ADMIN_",
        "DEVICE_ATTR AENQ_CONFIG NETWORK_ATTR QUEUE_ATTR HW_HINTS HOST_INFO EVENT_QUEUE_ATTR",
    );
    c.variants(all!(QpType), "EFA_ADMIN_QP_TYPE_", "UD SRD");
    flag_masks::<CommandFlags>(c, "EFA_ADMIN_AQ_COMMON_DESC_");
    flag_masks::<Capabilities>(c, "EFA_ADMIN_FEATURE_DEVICE_ATTR_DESC_");
    flag_masks::<ModifyMask>(c, "EFA_ADMIN_MODIFY_QP_CMD_");
    let caps = [
        ("CQ_CMD_INTERRUPT_MODE_ENABLED", CreateCq::INTERRUPTS),
        ("CQ_CMD_SET_SRC_ADDR", CreateCq::SOURCE_ADDRESS),
        ("CQ_CMD_CQ_ENTRY_SIZE_WORDS", ENTRY_WORDS),
        ("EQ_CMD_ENTRY_SIZE_WORDS", ENTRY_WORDS),
    ];
    masks(c, "EFA_ADMIN_CREATE_", &caps);
}

fn register_file(c: &mut Oracle) {
    use registers::*;
    structs!(c: ReadResponse);
    c.variants(
        all!(Register),
        "EFA_REGS_",
        "VERSION_OFF CONTROLLER_VERSION_OFF CAPS_OFF AQ_BASE_LO_OFF AQ_BASE_HI_OFF AQ_CAPS_OFF \
         ACQ_BASE_LO_OFF ACQ_BASE_HI_OFF ACQ_CAPS_OFF AQ_PROD_DB_OFF AENQ_CAPS_OFF \
         AENQ_BASE_LO_OFF AENQ_BASE_HI_OFF AENQ_CONS_DB_OFF INTR_MASK_OFF DEV_CTL_OFF DEV_STS_OFF \
         MMIO_REG_READ_OFF MMIO_RESP_LO_OFF MMIO_RESP_HI_OFF EQ_DB_OFF",
    );
    let fields = [
        ("CAPS_RESET_TIMEOUT", RESET_TIMEOUT),
        ("CAPS_DMA_ADDR_WIDTH", DMA_WIDTH),
        ("ACQ_CAPS_ACQ_DEPTH", DEPTH),
        ("ACQ_CAPS_ACQ_ENTRY_SIZE", ENTRY_SIZE),
        ("ACQ_CAPS_ACQ_MSIX_VECTOR", VECTOR),
        ("INTR_MASK_EN", MASKED),
        ("DEV_CTL_DEV_RESET", RESET),
        ("DEV_STS_READY", READY),
        ("DEV_STS_RESET_IN_PROGRESS", RESETTING),
        ("MMIO_REG_READ_REQ_ID", READ_ID),
        ("MMIO_REG_READ_REG_OFF", READ_OFFSET),
        ("EQ_DB_EQN", EQ_NUMBER),
        ("EQ_DB_ARM", EQ_ARM),
    ];
    masks(c, "EFA_REGS_", &fields.map(|(name, bits)| (name, bits.0)));
}
