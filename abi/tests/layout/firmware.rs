//! The firmware's commands, against Linux's `mlx5_ifc.h`, whose structs have a byte for each bit.

use uverbs_abi::mlx5::firmware::*;

use crate::oracle::Oracle;

const PRELUDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/layout/kernel_types.h");
/// `cargo xtask peers` fetches it.
const HEADER: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../target/peers/linux-headers/include/linux/mlx5/mlx5_ifc.h"
);

const OPCODES: &str =
    "QUERY_HCA_CAP QUERY_ADAPTER INIT_HCA TEARDOWN_HCA ENABLE_HCA DISABLE_HCA QUERY_PAGES
    MANAGE_PAGES SET_HCA_CAP QUERY_ISSI SET_ISSI CREATE_MKEY DESTROY_MKEY
    QUERY_SPECIAL_CONTEXTS PAGE_FAULT_RESUME ALLOC_MEMIC DEALLOC_MEMIC CREATE_EQ DESTROY_EQ
    CREATE_CQ DESTROY_CQ MODIFY_CQ CREATE_QP DESTROY_QP RST2INIT_QP INIT2RTR_QP RTR2RTS_QP
    RTS2RTS_QP SQERR2RTS_QP 2ERR_QP 2RST_QP QUERY_QP MAD_IFC INIT2INIT_QP CREATE_XRC_SRQ
    DESTROY_XRC_SRQ QUERY_XRC_SRQ ARM_XRC_SRQ QUERY_VPORT_STATE MODIFY_VPORT_STATE
    QUERY_NIC_VPORT_CONTEXT MODIFY_NIC_VPORT_CONTEXT SET_ROCE_ADDRESS QUERY_HCA_VPORT_CONTEXT
    MODIFY_HCA_VPORT_CONTEXT
    QUERY_HCA_VPORT_GID QUERY_HCA_VPORT_PKEY QUERY_VPORT_COUNTER ALLOC_Q_COUNTER
    DEALLOC_Q_COUNTER QUERY_Q_COUNTER ALLOC_PD DEALLOC_PD ALLOC_UAR DEALLOC_UAR ACCESS_REG
    ATTACH_TO_MCG DETACH_FROM_MCG NOP ALLOC_XRCD DEALLOC_XRCD ALLOC_TRANSPORT_DOMAIN
    DEALLOC_TRANSPORT_DOMAIN CREATE_TIR MODIFY_TIR DESTROY_TIR CREATE_SQ MODIFY_SQ DESTROY_SQ
    CREATE_RQ MODIFY_RQ DESTROY_RQ CREATE_RMP MODIFY_RMP DESTROY_RMP QUERY_RMP CREATE_TIS
    DESTROY_TIS CREATE_RQT MODIFY_RQT DESTROY_RQT SET_FLOW_TABLE_ROOT CREATE_FLOW_TABLE
    DESTROY_FLOW_TABLE CREATE_FLOW_GROUP DESTROY_FLOW_GROUP SET_FLOW_TABLE_ENTRY
    DELETE_FLOW_TABLE_ENTRY MODIFY_FLOW_TABLE";

/// Where else [`Numbered`] is used, as a struct and its field.
const NUMBERED: &str = "alloc_pd_out.pd dealloc_pd_in.pd alloc_uar_out.uar dealloc_uar_in.uar
    alloc_xrcd_out.xrcd dealloc_xrcd_in.xrcd alloc_q_counter_out.counter_set_id
    dealloc_q_counter_in.counter_set_id alloc_transport_domain_out.transport_domain
    dealloc_transport_domain_in.transport_domain create_eq_out.eq_number
    destroy_eq_in.eq_number create_cq_out.cqn destroy_cq_in.cqn create_mkey_out.mkey_index
    destroy_mkey_in.mkey_index create_qp_out.qpn query_qp_in.qpn qp_2rst_in.qpn
    qp_2err_in.qpn create_rmp_out.rmpn query_rmp_in.rmpn destroy_rmp_in.rmpn
    create_xrc_srq_out.xrc_srqn query_xrc_srq_in.xrc_srqn destroy_xrc_srq_in.xrc_srqn
    create_sq_out.sqn destroy_sq_in.sqn create_rq_out.rqn modify_rq_in.rqn destroy_rq_in.rqn
    create_tis_out.tisn destroy_tis_in.tisn create_tir_out.tirn modify_tir_in.tirn
    destroy_tir_in.tirn create_rqt_out.rqtn modify_rqt_in.rqtn destroy_rqt_in.rqtn
    create_flow_table_out.table_id create_flow_group_out.group_id";

macro_rules! layouts {
    ($oracle:ident: $($type:ty),* $(,)?) => {$(
        $oracle.size(<$type>::C_NAME, <$type>::BITS);
        $oracle.fields(<$type>::C_NAME, <$type>::FIELDS);
    )*};
}

pub(crate) fn claims() -> Oracle {
    let mut oracle = Oracle::new(&[PRELUDE, HEADER]);
    layouts! { oracle:
        RequestHeader, ReplyHeader, Numbered, QueryIssiOut, SetIssi, ManagePages, QueryAdapterOut,
        GeneralCaps, EthernetCaps, OdpOperations, OdpCaps, AtomicCaps, RoceCaps,
        FlowTableProperties, FlowTableCaps, DeviceMemoryCaps, KeyContext, CreateKey, SpecialKeys,
        AllocDeviceMemory, AllocDeviceMemoryOut, FreeDeviceMemory, PageFaultInfo, ResumePageFault,
        EqContext, CreateEq, CqContext, CreateCq, ModifyCq, WorkQueue, CreateRmp, ModifyRmp,
        QueryRmpOut, XrcSrqContext, CreateXrcSrq, ArmXrcSrq, QueryXrcSrqOut, CreateSq, ModifySq,
        CreateRq, DestroyFlowTable, DestroyFlowGroup, AddressPath, QpContext, CreateQp, ModifyQp,
        QueryQpOut, Membership, AccessRegister, MtuRegister, SpeedRegister, StatusRegister,
        LanesRegister, VportStateOut, NicVport, NicVportOut, ModifyNicVport, SetRoceAddress,
        HcaVport, HcaVportOut, ModifyHcaVport, QueryGid, QueryGidOut, QueryPkey, PkeyEntry,
    }
    oracle.variants(all!(Opcode), "MLX5_CMD_OP_", OPCODES);
    let modes = "PA MTT KLMS KSM MEMIC";
    oracle.variants(all!(AccessMode), "MLX5_MKC_ACCESS_MODE_", modes);
    oracle.variants(all!(QueueState), "MLX5_SQC_STATE_", "RST RDY ERR");
    let number = Numbered::FIELDS[0];
    for (name, field) in NUMBERED
        .split_whitespace()
        .filter_map(|place| place.split_once('.'))
    {
        let c_type = format!("struct mlx5_ifc_{name}_bits");
        let end = format!("offsetof({c_type}, {field}) + sizeof((({c_type} *)0)->{field})");
        oracle.value(&end, (number.offset + number.size) as u64);
    }
    oracle
}
