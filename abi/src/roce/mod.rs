//! InfiniBand transport packets, and the IP and UDP headers that carry them as RoCEv2.
//!
//! ```text
//! | IP | UDP | BTH | DETH, RETH, AETH… | immediate or IETH | payload | pad | ICRC |
//!            '----------------------- a Packet ---------------------------'
//! ```

mod headers;
pub mod network;
mod packet;
mod values;

pub use packet::{Body, EncodedHeader, Header, Malformed, Packet};
pub use values::{Atomic, Extra, Nak, Position, Remote, Service, Span, Syndrome};

/// The UDP port of RoCEv2.
pub const UDP_PORT: u16 = 4791;

/// The size of the invariant CRC that ends a packet.
pub const ICRC_SIZE: usize = 4;

/// The destination queue pair of every multicast datagram.
pub const MULTICAST_QP: u32 = 0x00ff_ffff;

/// The bits of a packet sequence number.
pub const PSN_MASK: u32 = 0x00ff_ffff;
