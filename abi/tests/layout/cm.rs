//! The connection manager's commands and events.

use uverbs_abi::cm::*;

use crate::Oracle;

pub(crate) fn claims() -> Oracle {
    let mut c = Oracle::new(&["rdma/rdma_user_cm.h", "infiniband/ib.h", "infiniband/sa.h"]);
    structs!(c: Header, CreateId, DestroyId, BindIp, ResolveIp, ResolveRoute, QueryRoute);
    structs!(c: QueryRouteResp, ConnParam, Connect, Listen, Accept, Reject, Disconnect);
    structs!(c: InitQpAttr, QpAttr, GetEvent, SetOption, MigrateId, Event);
    c.size("sockaddr_in6", size_of::<SocketAddress>());
    structs!(c: Notify, Bind, ResolveAddr, JoinIpMcast, JoinMcast, Query, QueryAddrResp, Ece);
    structs!(c: QueryPathResp, PathData, PathRecord, UserPath, IbAddress, UdParam, WriteEvent);
    c.recent(&[
        "rdma_ucm_write_cm_event",
        "WRITE_CM_EVENT",
        "RESOLVE_IB_SERVICE",
    ]);
    c.variants(all!(PortSpace), "RDMA_PS_", "IPOIB IB TCP UDP");
    c.variants(all!(QueryKind), "RDMA_USER_CM_QUERY_", "ADDR PATH GID");
    c.variants(
        all!(Membership),
        "RDMA_MC_JOIN_FLAG_",
        "FULLMEMBER SENDONLY_FULLMEMBER",
    );
    c.value("RDMA_USER_CM_ABI_VERSION", ABI_VERSION);
    c.value("AF_IB", FAMILY_IB);
    c.value(
        "IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL",
        PATH_FOR_CONNECTION,
    );
    c.value("RDMA_OPTION_ID_REUSEADDR", OPTION_REUSE_ADDRESS);
    c.value("RDMA_OPTION_ID_AFONLY", OPTION_FAMILY_ONLY);
    c.value("RDMA_OPTION_ID_ACK_TIMEOUT", OPTION_ACK_TIMEOUT);
    c.value("RDMA_OPTION_IB", OPTION_LEVEL_IB);
    c.value("RDMA_OPTION_IB_PATH", OPTION_PATH);
    c.value("RDMA_OPTION_ID", OPTION_LEVEL_ID);
    c.value("RDMA_OPTION_ID_TOS", OPTION_TYPE_OF_SERVICE);
    for (name, code) in [
        ("CREATE_ID", CreateId::CODE),
        ("DESTROY_ID", DestroyId::CODE),
        ("BIND_IP", BindIp::CODE),
        ("RESOLVE_IP", ResolveIp::CODE),
        ("RESOLVE_ROUTE", ResolveRoute::CODE),
        ("QUERY_ROUTE", QueryRoute::CODE),
        ("CONNECT", Connect::CODE),
        ("LISTEN", Listen::CODE),
        ("ACCEPT", Accept::CODE),
        ("REJECT", Reject::CODE),
        ("DISCONNECT", Disconnect::CODE),
        ("INIT_QP_ATTR", InitQpAttr::CODE),
        ("GET_EVENT", GetEvent::CODE),
        ("SET_OPTION", SetOption::CODE),
        ("MIGRATE_ID", MigrateId::CODE),
        ("GET_OPTION", GET_OPTION),
        ("NOTIFY", Notify::CODE),
        ("JOIN_IP_MCAST", JoinIpMcast::CODE),
        ("LEAVE_MCAST", LEAVE_MCAST),
        ("QUERY", Query::CODE),
        ("BIND", Bind::CODE),
        ("RESOLVE_ADDR", ResolveAddr::CODE),
        ("JOIN_MCAST", JoinMcast::CODE),
        ("RESOLVE_IB_SERVICE", RESOLVE_IB_SERVICE),
        ("WRITE_CM_EVENT", WriteEvent::CODE),
    ] {
        c.value(&format!("RDMA_USER_CM_CMD_{name}"), code);
    }
    c
}
