//! Soft-RoCE's command data and rings.

use uverbs_abi::rxe::*;

use crate::Oracle;

pub(crate) fn claims() -> Oracle {
    let mut c = Oracle::new(&["infiniband/verbs.h", "rdma/rdma_user_rxe.h"]);
    structs!(c: MapInfo, CreateQpResponse, CreateSrqResponse, ModifySrq, CreateAhResponse);
    structs!(c: RingHeader, Cqe, AddressVector, SendWqe, RecvWqe, Dma, Sge);
    structs!(c: Rdma, Atomic, Datagram, Window, Flush);
    c.size("sockaddr_in6", size_of::<SocketAddress>());
    c.flags::<WqeFlags>("IBV_SEND_");
    c.variants(all!(NetworkType), "RXE_NETWORK_TYPE_", "IPV4 IPV6");
    c.variants(
        all!(Opcode),
        "IB_UVERBS_WR_",
        "RDMA_WRITE RDMA_WRITE_WITH_IMM SEND SEND_WITH_IMM RDMA_READ ATOMIC_CMP_AND_SWP \
         ATOMIC_FETCH_AND_ADD LOCAL_INV BIND_MW SEND_WITH_INV FLUSH ATOMIC_WRITE",
    );
    c.variants(
        all!(CqeOpcode),
        "IBV_WC_",
        "SEND RDMA_WRITE RDMA_READ COMP_SWAP FETCH_ADD BIND_MW LOCAL_INV FLUSH ATOMIC_WRITE RECV \
         RECV_RDMA_WITH_IMM",
    );
    c.recent(&["wr.flush", "_FLUSH", "_ATOMIC_WRITE"]);
    c
}
