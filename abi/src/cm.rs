//! The RDMA connection manager: the commands written to `/dev/infiniband/rdma_cm`, and its events.
//!
//! A command is a [`Header`] and its struct in one `write`. The kernel stores an answer through the
//! struct's `response` pointer, and at most `out` bytes of it.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::verbs::{AhAttr, ModifyQp, QpDest};

/// The port space of reliable connections.
pub const PORT_SPACE_TCP: u16 = 0x0106;

/// The private data that fits a request, after the IP addresses that the kernel puts there.
pub const REQUEST_DATA_SIZE: usize = 56;
/// The private data that fits an acceptance.
pub const ACCEPT_DATA_SIZE: usize = 196;
/// The private data that fits a rejection.
pub const REJECT_DATA_SIZE: usize = 148;

/// The status of a rejection because nothing listens on the port.
pub const REJECT_NO_LISTENER: u32 = 8;
/// The status of a rejection by the peer's program.
pub const REJECT_BY_CONSUMER: u32 = 28;

/// The level of the options of an identifier.
pub const OPTION_LEVEL_ID: u32 = 0;
/// The option that sets a connection's type of service, from one byte.
pub const OPTION_TYPE_OF_SERVICE: u32 = 0;

c_enum! {
    /// What an event reports.
    enum EventKind: u32 {
        AddrResolved = 0,
        AddrError = 1,
        RouteResolved = 2,
        RouteError = 3,
        ConnectRequest = 4,
        ConnectResponse = 5,
        ConnectError = 6,
        Unreachable = 7,
        Rejected = 8,
        Established = 9,
        Disconnected = 10,
        DeviceRemoval = 11,
    }
}

/// A command's struct.
pub trait Command: IntoBytes + Immutable {
    /// Its number in the [`Header`].
    const CODE: u32;
}

macro_rules! commands {
    ($($name:ident = $code:literal,)*) => {
        $(impl Command for $name { const CODE: u32 = $code; })*
    };
}

commands! {
    CreateId = 0,
    DestroyId = 1,
    BindIp = 2,
    ResolveIp = 3,
    ResolveRoute = 4,
    QueryRoute = 5,
    Connect = 6,
    Listen = 7,
    Accept = 8,
    Reject = 9,
    Disconnect = 10,
    InitQpAttr = 11,
    GetEvent = 12,
    SetOption = 14,
    MigrateId = 18,
}

/// A `sockaddr_in` or a `sockaddr_in6`, in the room of the larger.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct SocketAddress {
    family: u16,
    port: U16,
    ipv4_or_flow: [u8; 4],
    ipv6: [u8; 16],
    scope: u32,
}

impl SocketAddress {
    const INET: u16 = 2;
    const INET6: u16 = 10;

    /// The address, if it is of an IP family.
    pub fn get(&self) -> Option<SocketAddr> {
        let port = self.port.get();
        match self.family {
            Self::INET => Some((Ipv4Addr::from(self.ipv4_or_flow), port).into()),
            Self::INET6 => {
                Some(SocketAddrV6::new(Ipv6Addr::from(self.ipv6), port, 0, self.scope).into())
            }
            _ => None,
        }
    }
}

impl From<SocketAddr> for SocketAddress {
    fn from(address: SocketAddr) -> Self {
        let scope = if let SocketAddr::V6(address) = address {
            address.scope_id()
        } else {
            0
        };
        let common = Self {
            port: address.port().into(),
            scope,
            ..Self::default()
        };
        match address.ip() {
            IpAddr::V4(ip) => Self {
                family: Self::INET,
                ipv4_or_flow: ip.octets(),
                ..common
            },
            IpAddr::V6(ip) => Self {
                family: Self::INET6,
                ipv6: ip.octets(),
                ..common
            },
        }
    }
}

/// The room for private data in a command or an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct PrivateData(pub [u8; 256]);

impl PrivateData {
    /// As much of `data` as fits, followed by zeros.
    pub fn new(data: &[u8]) -> Self {
        let mut room = Self::default();
        room.0
            .iter_mut()
            .zip(data)
            .for_each(|(place, byte)| *place = *byte);
        room
    }
}

impl Default for PrivateData {
    fn default() -> Self {
        Self::new_zeroed()
    }
}

c_struct! {
    /// What precedes every command.
    struct Header = "rdma_ucm_cmd_hdr" {
        cmd: u32,
        input: u16 = "in",
        out: u16,
    }

    /// Creates an identifier, the counterpart of a socket. One whose `uid` is 0 gets no events.
    struct CreateId = "rdma_ucm_create_id" {
        uid: u64,
        response: u64,
        ps: u16,
        qp_type: u8,
        reserved: [u8; 5],
    }

    /// Destroys an identifier, rejecting or ending its connection. Answers with a `u32`.
    struct DestroyId = "rdma_ucm_destroy_id" {
        response: u64,
        id: u32,
        reserved: u32,
    }

    /// Binds to a local address.
    struct BindIp = "rdma_ucm_bind_ip" {
        response: u64,
        addr: SocketAddress,
        id: u32,
    }

    /// Starts finding the device that leads to an address.
    struct ResolveIp = "rdma_ucm_resolve_ip" {
        src_addr: SocketAddress,
        dst_addr: SocketAddress,
        id: u32,
        timeout_ms: u32,
    }

    /// Starts finding the path to a resolved address.
    struct ResolveRoute = "rdma_ucm_resolve_route" {
        id: u32,
        timeout_ms: u32,
    }

    /// Asks for an identifier's device and addresses.
    struct QueryRoute = "rdma_ucm_query" {
        response: u64,
        id: u32,
        option: u32,
    }

    /// An identifier's device and addresses.
    struct QueryRouteResp = "rdma_ucm_query_route_resp" {
        node_guid: [u8; 8],
        /// Two path records. The kernel applies them itself, in its answers to [`InitQpAttr`].
        ib_route: [[u32; 16]; 2],
        src_addr: SocketAddress,
        dst_addr: SocketAddress,
        num_paths: u32,
        port_num: u8,
        reserved: [u8; 3],
        ibdev_index: u32,
        reserved1: u32,
    }

    /// What one side of a connection tells the other. In an event, the two depths are already
    /// seen from the reader's side.
    struct ConnParam = "rdma_ucm_conn_param" {
        qp_num: u32,
        qkey: u32,
        private_data: PrivateData,
        private_data_len: u8,
        srq: u8,
        responder_resources: u8,
        initiator_depth: u8,
        flow_control: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        valid: u8,
    }

    /// Sends a request.
    struct Connect = "rdma_ucm_connect" {
        conn_param: ConnParam,
        id: u32,
        reserved: u32,
        ece: [u32; 2],
    }

    /// Starts taking requests. A backlog of 0 is the largest.
    struct Listen = "rdma_ucm_listen" {
        id: u32,
        backlog: u32,
    }

    /// Accepts a request or, without valid parameters, confirms an acceptance.
    struct Accept = "rdma_ucm_accept" {
        uid: u64,
        conn_param: ConnParam,
        id: u32,
        reserved: u32,
        ece: [u32; 2],
    }

    /// Rejects a request.
    struct Reject = "rdma_ucm_reject" {
        id: u32,
        private_data_len: u8,
        reason: u8,
        reserved: [u8; 2],
        private_data: PrivateData,
    }

    /// Ends a connection, or confirms that the peer has.
    struct Disconnect = "rdma_ucm_disconnect" {
        id: u32,
    }

    /// Asks for the attributes that take the connection's queue pair to a state.
    struct InitQpAttr = "rdma_ucm_init_qp_attr" {
        response: u64,
        id: u32,
        qp_state: u32,
    }

    /// The answer to [`InitQpAttr`].
    struct QpAttr = "ib_uverbs_qp_attr" {
        qp_attr_mask: u32,
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        ah_attr: AhAttr,
        alt_ah_attr: AhAttr,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
        pkey_index: u16,
        alt_pkey_index: u16,
        en_sqd_async_notify: u8,
        sq_draining: u8,
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        alt_port_num: u8,
        alt_timeout: u8,
        reserved: [u8; 5],
    }

    /// Takes the next event.
    struct GetEvent = "rdma_ucm_get_event" {
        response: u64,
    }

    /// Sets an option.
    struct SetOption = "rdma_ucm_set_option" {
        optval: u64,
        id: u32,
        level: u32,
        optname: u32,
        optlen: u32,
    }

    /// Moves an identifier here from the descriptor `fd`. Answers with a `u32`.
    struct MigrateId = "rdma_ucm_migrate_id" {
        response: u64,
        id: u32,
        fd: u32,
    }

    /// An event. For a request, `id` is a new identifier.
    struct Event = "rdma_ucm_event_resp" {
        uid: u64,
        id: u32,
        /// An [`EventKind`], or one that needs no action.
        event: u32,
        /// A negative errno, or the reason for a rejection.
        status: u32,
        param: EventParam,
        reserved: u32,
        ece: [u32; 2],
    }
}

/// The union in an [`Event`], read as a connection's.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct EventParam {
    /// What the peer sent.
    pub conn: ConnParam,
    datagram_tail: [u8; 32],
}

impl From<QpAttr> for ModifyQp {
    fn from(attr: QpAttr) -> Self {
        Self {
            dest: destination(attr.ah_attr),
            alt_dest: destination(attr.alt_ah_attr),
            attr_mask: attr.qp_attr_mask,
            rq_psn: attr.rq_psn,
            sq_psn: attr.sq_psn,
            dest_qp_num: attr.dest_qp_num,
            qp_access_flags: attr.qp_access_flags,
            pkey_index: attr.pkey_index,
            alt_pkey_index: attr.alt_pkey_index,
            qp_state: attr.qp_state as u8,
            path_mtu: attr.path_mtu as u8,
            path_mig_state: attr.path_mig_state as u8,
            max_rd_atomic: attr.max_rd_atomic,
            max_dest_rd_atomic: attr.max_dest_rd_atomic,
            min_rnr_timer: attr.min_rnr_timer,
            port_num: attr.port_num,
            timeout: attr.timeout,
            retry_cnt: attr.retry_cnt,
            rnr_retry: attr.rnr_retry,
            alt_port_num: attr.alt_port_num,
            alt_timeout: attr.alt_timeout,
            ..Self::default()
        }
    }
}

fn destination(address: AhAttr) -> QpDest {
    QpDest {
        dgid: address.grh.dgid,
        flow_label: address.grh.flow_label,
        dlid: address.dlid,
        reserved: 0,
        sgid_index: address.grh.sgid_index,
        hop_limit: address.grh.hop_limit,
        traffic_class: address.grh.traffic_class,
        sl: address.sl,
        src_path_bits: address.src_path_bits,
        static_rate: address.static_rate,
        is_global: address.is_global,
        port_num: address.port_num,
    }
}
