//! Lanes between the processes of one machine.
//!
//! A lane goes one way. Its sender makes a ring in shared memory, and hands it to the receiver over
//! a Unix socket. From then on the socket only wakes a side that sleeps, and tells of its death.

mod inbound;
mod multicast;
mod outbound;
mod record;
mod ring;
mod socket;

pub(super) use inbound::Inbound;
pub(super) use multicast::Multicast;
pub(super) use outbound::Outbound;
pub(super) use ring::Attention;
pub(super) use socket::{Name, listen, wake};
