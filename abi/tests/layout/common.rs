//! What all drivers share: the ioctl, the verbs' structs and numbers, and netlink.

use uverbs_abi::ioctl::{self, Attr, AttrFlags, Header, Object, method};
use uverbs_abi::layout::CStruct;
use uverbs_abi::netlink::{AttrHeader, AttrType, MessageFlags, MessageHeader, MessageType};
use uverbs_abi::rtnetlink::{self, LinkHeader, NeighbourHeader, RouteHeader};
use uverbs_abi::verbs::*;
use uverbs_abi::{DriverId, Errno};

use crate::Oracle;

pub(crate) fn claims() -> Oracle {
    let mut c = Oracle::new(&[
        "errno.h",
        "infiniband/verbs.h",
        "linux/netlink.h",
        "linux/rtnetlink.h",
        "rdma/ib_user_ioctl_cmds.h",
        "rdma/ib_user_ioctl_verbs.h",
        "rdma/rdma_netlink.h",
        "rdma/rdma_user_ioctl_cmds.h",
    ]);
    layouts(&mut c);
    methods(&mut c);
    flags(&mut c);
    enums(&mut c);
    netlink(&mut c);
    routing_netlink(&mut c);
    for (errno, name) in Errno::NAMED {
        c.value(name, errno.0.cast_unsigned());
    }
    c.recent(&["RDMA_DRIVER_MANA", "RDMA_DRIVER_IONIC"]);
    for (number, name) in (1..).map_while(|number| Some((number, DriverId(number).name()?))) {
        c.value(&format!("RDMA_DRIVER_{}", name.to_uppercase()), number);
    }
    c
}

fn layouts(c: &mut Oracle) {
    structs!(c: Header, Attr, AsyncEventDesc, CompEventDesc);
    structs!(c: QueryDevice, QueryDeviceResp, ExQueryDevice, ExQueryDeviceResp);
    structs!(c: OdpCaps, RssCaps, TmCaps, CqModerationCaps, QueryPortResp, GidEntry);
    structs!(c: AllocPd, AllocPdResp, AllocMw, AllocMwResp, Sge);
    structs!(c: RegMr, RegMrResp, ReregMr, ReregMrResp);
    structs!(c: CreateCompChannel, CreateCompChannelResp, ResizeCq, ResizeCqResp);
    structs!(c: ReqNotifyCq, ExModifyCq, DestroyCqResp);
    structs!(c: GlobalRoute, AhAttr, CreateAh, CreateAhResp, AttachMcast, DetachMcast);
    structs!(c: ModifySrq, QuerySrq, QuerySrqResp, DestroySrqResp);
    structs!(c: QpCap, QpDest, ModifyQp, ExModifyQp, ExModifyQpResp, QueryQp, QueryQpResp);
    structs!(c: OpenXrcd, OpenXrcdResp, OpenQp, OpenQpResp);
    structs!(c: PostSend, PostSendResp, DestroyQpResp);
    c.size("ib_uverbs_send_wr", PostSend::WQE_SIZE as usize);

    // Linux 6.7 took `active_speed_ex` out of `reserved`, whose size thus depends on the headers.
    let mut fields = QueryPortRespEx::FIELDS.to_vec();
    fields.retain(|field| field.name != "reserved");
    c.size(QueryPortRespEx::C_NAME, size_of::<QueryPortRespEx>());
    c.fields(QueryPortRespEx::C_NAME, &fields);
    c.recent(&["active_speed_ex"]);
}

fn methods(c: &mut Oracle) {
    c.value("RDMA_VERBS_IOCTL", ioctl::RDMA_VERBS_IOCTL);
    c.value("IB_USER_VERBS_ABI_VERSION", ABI_VERSION);
    c.variants(
        all!(Object),
        "UVERBS_OBJECT_",
        "DEVICE PD COMP_CHANNEL CQ QP SRQ AH MR MW XRCD RWQ_IND_TBL DM ASYNC_EVENT",
    );
    c.recent(&["QUERY_PORT_SPEED"]);
    for spec in method::ALL {
        let name = spec.name.to_uppercase();
        // Attributes are named verb first, like our modules; most methods, object first.
        let c_method = match name.split_once('_').unwrap() {
            (verb @ ("CREATE" | "DESTROY" | "ALLOC" | "FREE"), object) => {
                format!("{object}_{verb}")
            }
            ("REG", "DM_MR") => "DM_MR_REG".to_owned(),
            _ => name.clone(),
        };
        c.value(&format!("UVERBS_METHOD_{c_method}"), spec.id.method);
        for attr in spec.attrs {
            let bare = spec.id == method::invoke_write::ID || attr.name.starts_with("UHW");
            let infix = if bare {
                String::new()
            } else {
                format!("{name}_")
            };
            c.value(&format!("UVERBS_ATTR_{infix}{}", attr.name), attr.id.0);
        }
    }
    for opcode in WriteOpcode::ALL {
        let mut name = String::new();
        for letter in format!("{opcode:?}").chars() {
            name.extend(letter.is_uppercase().then_some('_'));
            name.push(letter.to_ascii_uppercase());
        }
        let expression = match name.strip_prefix("_EX") {
            Some(name) => format!("IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD{name}"),
            None => format!("IB_USER_VERBS_CMD{name}"),
        };
        c.value(&expression, opcode.raw());
    }
}

fn flags(c: &mut Oracle) {
    c.flags::<AttrFlags>("UVERBS_ATTR_F_");
    c.flags::<AccessFlags>("IB_UVERBS_ACCESS_");
    c.value(
        "IB_UVERBS_ACCESS_OPTIONAL_RANGE",
        AccessFlags::OPTIONAL_RANGE.bits(),
    );
    c.flags::<AdviseFlags>("IB_UVERBS_ADVISE_MR_FLAG_");
    c.flags::<CoreSupport>("IB_UVERBS_CORE_SUPPORT_");
    c.flags::<CqAttrMask>("IBV_CQ_ATTR_");
    c.flags::<CqFlags>("IB_UVERBS_CQ_FLAGS_");
    c.flags::<DeviceCaps>("IB_UVERBS_DEVICE_");
    c.flags::<OdpGeneralCaps>("IBV_ODP_");
    c.flags::<OdpTransportCaps>("IBV_ODP_SUPPORT_");
    c.flags::<PortCaps>("(unsigned)IB_UVERBS_PCF_");
    c.flags::<PortFlags>("IB_UVERBS_QPF_");
    c.flags::<QpAttrMask>("IBV_QP_");
    c.flags::<QpCreateFlags>("IB_UVERBS_QP_CREATE_");
    c.flags::<ReregFlags>("IBV_REREG_MR_CHANGE_");
    c.flags::<SrqAttrMask>("IBV_SRQ_");
    c.recent(&[
        "FLUSH_GLOBAL",
        "FLUSH_PERSISTENT",
        "ODP_SUPPORT_FLUSH",
        "ATOMIC_WRITE",
    ]);
}

fn enums(c: &mut Oracle) {
    let advice = "PREFETCH PREFETCH_WRITE PREFETCH_NO_FAULT";
    c.variants(all!(Advice), "IB_UVERBS_ADVISE_MR_ADVICE_", advice);
    c.variants(all!(AtomicCap), "IBV_ATOMIC_", "NONE HCA GLOB");
    c.variants(all!(GidType), "IB_UVERBS_GID_TYPE_", "IB ROCE_V1 ROCE_V2");
    c.variants(
        all!(LinkLayer),
        "IBV_LINK_LAYER_",
        "UNSPECIFIED INFINIBAND ETHERNET",
    );
    c.variants(all!(MigState), "IBV_MIG_", "MIGRATED REARM ARMED");
    c.variants(all!(Mtu), "IBV_MTU_", "256 512 1024 2048 4096");
    c.variants(all!(MwType), "IBV_MW_TYPE_", "1 2");
    let nodes = "IB_CA IB_SWITCH IB_ROUTER RNIC USNIC USNIC_UDP UNSPECIFIED";
    c.variants(all!(NodeType), "RDMA_NODE_", nodes);
    c.variants(
        all!(PortState),
        "IBV_PORT_",
        "NOP DOWN INIT ARMED ACTIVE ACTIVE_DEFER",
    );
    c.variants(all!(QpState), "IBV_QPS_", "RESET INIT RTR RTS SQD SQE ERR");
    c.variants(
        all!(QpType),
        "IB_UVERBS_QPT_",
        "RC UC UD RAW_PACKET XRC_INI XRC_TGT DRIVER",
    );
    c.variants(all!(SrqType), "IB_UVERBS_SRQT_", "BASIC XRC TM");
    c.variants(
        all!(EventType),
        "IBV_EVENT_",
        "CQ_ERR QP_FATAL QP_REQ_ERR QP_ACCESS_ERR COMM_EST SQ_DRAINED PATH_MIG PATH_MIG_ERR \
         DEVICE_FATAL PORT_ACTIVE PORT_ERR LID_CHANGE PKEY_CHANGE SM_CHANGE SRQ_ERR \
         SRQ_LIMIT_REACHED QP_LAST_WQE_REACHED CLIENT_REREGISTER GID_CHANGE WQ_FATAL \
         DEVICE_SPEED_CHANGE",
    );
    c.recent(&["DEVICE_SPEED_CHANGE"]);
    c.variants(
        all!(WcStatus),
        "IBV_WC_",
        "SUCCESS LOC_LEN_ERR LOC_QP_OP_ERR LOC_EEC_OP_ERR LOC_PROT_ERR WR_FLUSH_ERR MW_BIND_ERR \
         BAD_RESP_ERR LOC_ACCESS_ERR REM_INV_REQ_ERR REM_ACCESS_ERR REM_OP_ERR RETRY_EXC_ERR \
         RNR_RETRY_EXC_ERR LOC_RDD_VIOL_ERR REM_INV_RD_REQ_ERR REM_ABORT_ERR INV_EECN_ERR \
         INV_EEC_STATE_ERR FATAL_ERR RESP_TIMEOUT_ERR GENERAL_ERR",
    );
}

fn netlink(c: &mut Oracle) {
    structs!(c: MessageHeader, AttrHeader);
    c.flags::<MessageFlags>("NLM_F_");
    c.value("NLMSG_ERROR", MessageType::Error.raw());
    c.value("NLMSG_DONE", MessageType::Done.raw());
    for (name, kind) in [
        ("GET", MessageType::Get),
        ("SYS_GET", MessageType::SysGet),
        ("GET_CHARDEV", MessageType::GetChardev),
    ] {
        c.value(
            &format!("RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_{name})"),
            kind.raw(),
        );
    }
    c.variants(
        all!(AttrType),
        "RDMA_NLDEV_",
        "ATTR_DEV_INDEX ATTR_DEV_NAME ATTR_NODE_GUID ATTR_DEV_NODE_TYPE ATTR_CHARDEV_TYPE \
         ATTR_CHARDEV_NAME ATTR_CHARDEV_ABI ATTR_CHARDEV ATTR_UVERBS_DRIVER_ID \
         SYS_ATTR_COPY_ON_FORK",
    );
}

fn routing_netlink(c: &mut Oracle) {
    structs!(c: RouteHeader, NeighbourHeader, LinkHeader);
    c.variants(all!(rtnetlink::RequestType), "RTM_GET", "LINK ROUTE NEIGH");
    c.variants(all!(rtnetlink::RouteAttr), "RTA_", "DST SRC OIF GATEWAY");
    c.variants(all!(rtnetlink::NeighbourAttr), "NDA_", "DST LLADDR");
    c.variants(all!(rtnetlink::LinkAttr), "IFLA_", "ADDRESS LINKINFO");
    c.variants(all!(rtnetlink::LinkInfoAttr), "IFLA_INFO_", "KIND DATA");
    c.variants(all!(rtnetlink::Family), "AF_", "INET INET6");
    c.value("IFLA_VLAN_ID", rtnetlink::VLAN_ID);
    c.value("RTN_LOCAL", rtnetlink::ROUTE_LOCAL);
}
