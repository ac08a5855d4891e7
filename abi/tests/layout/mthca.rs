//! InfiniHost's command data. No installed header describes its rings.

use uverbs_abi::mthca::*;

use crate::Oracle;

pub(crate) fn claims() -> Oracle {
    let mut c = Oracle::new(&["rdma/mthca-abi.h"]);
    structs!(c: AllocContextResponse, AllocPdResponse, RegMr, CreateCq, CreateCqResponse);
    structs!(c: ResizeCq, CreateSrq, CreateSrqResponse, CreateQp);
    c.value("MTHCA_UVERBS_ABI_VERSION", ABI_VERSION);
    c.value("MTHCA_MR_DMASYNC", MrAttributes::DMA_SYNC.bits());
    c
}
