//! The connection manager's commands and events.

use uverbs_abi::cm::*;

use crate::Oracle;

pub(crate) fn claims() -> Oracle {
    let mut c = Oracle::new(&["rdma/rdma_user_cm.h"]);
    structs!(c: Header, CreateId, DestroyId, BindIp, ResolveIp, ResolveRoute, QueryRoute);
    structs!(c: QueryRouteResp, ConnParam, Connect, Listen, Accept, Reject, Disconnect);
    structs!(c: InitQpAttr, QpAttr, GetEvent, SetOption, MigrateId, Event);
    c.size("sockaddr_in6", size_of::<SocketAddress>());
    c.value("RDMA_PS_TCP", PORT_SPACE_TCP);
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
    ] {
        c.value(&format!("RDMA_USER_CM_CMD_{name}"), code);
    }
    c
}
