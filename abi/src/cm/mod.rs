//! The RDMA connection manager: the commands written to `/dev/infiniband/rdma_cm`, and its events.
//!
//! A command is a [`Header`] and its struct in one `write`. The kernel stores an answer through the
//! struct's `response` pointer, and at most `out` bytes of it.

mod address;
mod command;
mod event;
mod qp;

pub use address::*;
pub use command::*;
pub use event::*;
pub use qp::*;

/// The version of these commands.
pub const ABI_VERSION: u32 = 4;

/// The Q_Key of datagram queue pairs that the connection manager sets up.
pub const DATAGRAM_QKEY: u32 = 0x0123_4567;

/// What the IP addresses take of a request's private data.
pub const IP_HEADER_SIZE: usize = 36;
/// The private data that fits a request, after the IP addresses that the kernel puts there.
pub const REQUEST_DATA_SIZE: usize = 56;
/// The private data that fits an acceptance.
pub const ACCEPT_DATA_SIZE: usize = 196;
/// The private data that fits a rejection.
pub const REJECT_DATA_SIZE: usize = 148;
/// The private data that fits a request for a datagram service, after the IP addresses.
pub const LOOKUP_DATA_SIZE: usize = 180;
/// The private data that fits the answer to it.
pub const LOOKUP_ANSWER_DATA_SIZE: usize = 136;

/// The status of a rejection because the requester has withdrawn.
pub const REJECT_TIMEOUT: u32 = 4;
/// The status of a rejection because nothing listens on the port.
pub const REJECT_NO_LISTENER: u32 = 8;
/// The status of a rejection by the peer's program.
pub const REJECT_BY_CONSUMER: u32 = 28;
/// The status of a rejection because of the requester's [`Ece`].
pub const REJECT_VENDOR_OPTION: u32 = 35;
/// The status of [`EventKind::Unreachable`] when no datagram service has the port.
pub const LOOKUP_UNSUPPORTED: u32 = 1;
/// The status of [`EventKind::Unreachable`] when a datagram service refuses.
pub const LOOKUP_REJECTED: u32 = 2;

/// The level of the options of an identifier.
pub const OPTION_LEVEL_ID: u32 = 0;
/// The option that sets a connection's type of service, from one byte.
pub const OPTION_TYPE_OF_SERVICE: u32 = 0;
/// The option that lets identifiers that don't listen share an address, from an `int`.
pub const OPTION_REUSE_ADDRESS: u32 = 1;
/// The option that keeps an IPv6 wildcard from taking IPv4 too, from an `int`.
pub const OPTION_FAMILY_ONLY: u32 = 2;
/// The option that sets the queue pair's ACK timeout, from one byte.
pub const OPTION_ACK_TIMEOUT: u32 = 3;
/// The level of the options of InfiniBand.
pub const OPTION_LEVEL_IB: u32 = 1;
/// The option that stands in for [`ResolveRoute`], from an array of [`PathData`].
pub const OPTION_PATH: u32 = 1;

c_enum! {
    /// A set of port numbers. It decides the type of queue pair, except for `Ib`.
    enum PortSpace: u16 {
        Ipoib = 0x0002,
        Ib = 0x013f,
        Tcp = 0x0106,
        Udp = 0x0111,
    }

    /// What a [`Query`] asks for.
    enum QueryKind: u32 {
        Addr = 0,
        Path = 1,
        Gid = 2,
    }

    /// How a multicast group is joined.
    enum Membership: u16 {
        Full = 0,
        SendOnly = 1,
    }

}
