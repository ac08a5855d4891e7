//! What EFA's driver exchanges with a provider.

use uverbs_abi::efa::ABI_VERSION;
use uverbs_abi::efa::command::*;

use crate::Oracle;

pub(crate) fn claims() -> Oracle {
    let mut c = Oracle::new(&["rdma/efa-abi.h"]);
    structs!(c: AllocContext, AllocContextResponse, QueryDeviceResponse, AllocPdResponse);
    structs!(c: CreateCq, CreateCqResponse, CreateQp, CreateQpResponse, CreateAhResponse);
    c.value("EFA_UVERBS_ABI_VERSION", ABI_VERSION);
    c.value("EFA_QP_DRIVER_TYPE_SRD", QP_TYPE_SRD);
    c.flags::<Obeys>("EFA_ALLOC_UCONTEXT_CMD_COMP_");
    c.flags::<Answers>("EFA_USER_CMDS_SUPP_UDATA_");
    c.flags::<Capabilities>("EFA_QUERY_DEVICE_CAPS_");
    c.flags::<CqFlags>("EFA_CREATE_CQ_WITH_");
    c.flags::<CqResponseMask>("EFA_CREATE_CQ_RESP_");
    c.recent(&["DATA_POLLING_128", "RDMA_WRITE"]);
    c
}
