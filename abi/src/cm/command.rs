//! The commands, and their answers.

use zerocopy::network_endian::U16;
use zerocopy::{Immutable, IntoBytes};

use super::{ConnParam, Ece, EventParam, PrivateData, SocketAddress, SocketStorage, UserPath};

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
    Notify = 15,
    JoinIpMcast = 16,
    MigrateId = 18,
    Query = 19,
    Bind = 20,
    ResolveAddr = 21,
    JoinMcast = 22,
    WriteEvent = 24,
}

/// The number of a command that the kernel has never implemented.
pub const GET_OPTION: u32 = 13;
/// The number of the command that leaves a multicast group. Its struct is a [`DestroyId`].
pub const LEAVE_MCAST: u32 = 17;
/// The number of the command that asks the subnet administrator for a service record.
pub const RESOLVE_IB_SERVICE: u32 = 23;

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
        /// The kernel applies them itself, in its answers to [`InitQpAttr`].
        ib_route: [UserPath; 2],
        src_addr: SocketAddress,
        dst_addr: SocketAddress,
        num_paths: u32,
        port_num: u8,
        reserved: [u8; 3],
        ibdev_index: u32,
        reserved1: u32,
    }

    /// Sends a request.
    struct Connect = "rdma_ucm_connect" {
        conn_param: ConnParam,
        id: u32,
        reserved: u32,
        ece: Ece,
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
        ece: Ece,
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

    /// Reports an event of the queue pair: `event` is an [`EventType`](crate::verbs::EventType).
    struct Notify = "rdma_ucm_notify" {
        id: u32,
        event: u32,
    }

    /// [`BindIp`] for any family.
    struct Bind = "rdma_ucm_bind" {
        id: u32,
        addr_size: u16,
        reserved: u16,
        addr: SocketStorage,
    }

    /// [`ResolveIp`] for any family.
    struct ResolveAddr = "rdma_ucm_resolve_addr" {
        id: u32,
        timeout_ms: u32,
        src_size: u16,
        dst_size: u16,
        reserved: u32,
        src_addr: SocketStorage,
        dst_addr: SocketStorage,
    }

    /// Joins a multicast group. Answers with the membership's number, a `u32`.
    struct JoinIpMcast = "rdma_ucm_join_ip_mcast" {
        response: u64,
        uid: u64,
        addr: SocketAddress,
        id: u32,
    }

    /// [`JoinIpMcast`] for any family and [`Membership`](super::Membership).
    struct JoinMcast = "rdma_ucm_join_mcast" {
        response: u64,
        uid: u64,
        id: u32,
        addr_size: u16,
        join_flags: u16,
        addr: SocketStorage,
    }

    /// [`QueryRoute`] in parts: `option` is a [`QueryKind`](super::QueryKind).
    struct Query = "rdma_ucm_query" {
        response: u64,
        id: u32,
        option: u32,
    }

    /// An identifier's device, and its addresses or its GIDs.
    struct QueryAddrResp = "rdma_ucm_query_addr_resp" {
        node_guid: [u8; 8],
        port_num: u8,
        reserved: u8,
        pkey: U16,
        src_size: u16,
        dst_size: u16,
        src_addr: SocketStorage,
        dst_addr: SocketStorage,
        ibdev_index: u32,
        reserved1: u32,
    }

    /// How many paths an identifier has. As many [`PathData`](super::PathData) as fit follow it.
    struct QueryPathResp = "rdma_ucm_query_path_resp" {
        num_paths: u32,
        reserved: u32,
    }

    /// Posts an event of the program's own. Linux has it from 6.18 on.
    struct WriteEvent = "rdma_ucm_write_cm_event" {
        id: u32,
        reserved: u32,
        event: u32,
        status: u32,
        param: EventParam,
    }

}
