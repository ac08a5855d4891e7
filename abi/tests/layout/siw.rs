//! Software iWARP's command data and rings.

use uverbs_abi::siw::*;

use crate::Oracle;

pub(crate) fn claims() -> Oracle {
    let mut c = Oracle::new(&["rdma/ib_user_ioctl_verbs.h", "rdma/siw-abi.h"]);
    structs!(c: AllocContextResponse, RegMr, RegMrResponse);
    structs!(c: CreateCqResponse, CreateQpResponse, CreateSrqResponse);
    structs!(c: Sge, SendWqe, RecvWqe, Cqe, CqControl);
    c.value("RDMA_DRIVER_SIW", DRIVER.0);
    c.value("SIW_ABI_VERSION", ABI_VERSION);
    c.value("SIW_MAX_SGE", MAX_SGE as u64);
    c.value("SIW_MAX_INLINE", MAX_INLINE as u64);
    c.flags::<WqeFlags>("SIW_WQE_");
    c.flags::<Notify>("SIW_NOTIFY_");
    c.variants(
        all!(Opcode),
        "SIW_OP_",
        "WRITE READ SEND SEND_REMOTE_INV RECEIVE",
    );
    c.variants(
        all!(Status),
        "SIW_WC_",
        "SUCCESS LOC_LEN_ERR LOC_PROT_ERR LOC_QP_OP_ERR WR_FLUSH_ERR BAD_RESP_ERR LOC_ACCESS_ERR \
         REM_ACCESS_ERR REM_INV_REQ_ERR GENERAL_ERR",
    );
    c
}
