//! EFA's transports: SRD, which is reliable and unordered, and its UD.
//!
//! Amazon's wire format isn't public, so this one is our own. It has only what a program can
//! observe: each message arrives once, in any order, and a failed request spares the others.
//!
//! ```text
//! send queue -> shuffle -> one flow for each peer -> packets -> responder -> answers
//! ```

mod flow;
mod history;
mod packet;
mod request;
mod requester;
mod responder;
mod shuffle;
mod wire;

use std::time::Instant;

pub use packet::Packet;
use packet::{Kind, Outcome};
use requester::Requester;
use responder::Responder;
pub(super) use wire::refuse;

use super::State;
use super::context::{Context, Dropped};
use crate::link::Frame;

/// The longest send. With the headers, it fits a jumbo Ethernet frame.
pub const MAX_SEND: u32 = 8928;

/// The longest read or write.
pub const MAX_RDMA: u32 = 1 << 30;

/// How one of EFA's queue pairs behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// SRD, and not UD.
    pub reliable: bool,
    /// Decides the order of its requests. Without one, they start in the order of posting.
    pub reorder_seed: Option<u64>,
}

/// The protocol state of one queue pair.
#[derive(Debug)]
pub(super) struct Endpoint {
    pub(super) options: Options,
    requester: Requester,
    responder: Responder,
}

impl Endpoint {
    pub(super) fn new(options: Options) -> Self {
        Self {
            options,
            requester: Requester::new(options),
            responder: Responder::default(),
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.requester.deadline()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.requester.is_idle()
    }

    /// Whether the packet is for this queue pair. If not, the port [refuses](refuse) it.
    pub(super) fn accepts(&self, state: State, qkey: u32, packet: &Packet<'_>) -> bool {
        let header = &packet.header;
        !matches!(state, State::Reset | State::Init | State::Error)
            && self.options.reliable == (header.kind != Kind::Datagram)
            && (header.qkey == qkey || matches!(header.kind, Kind::Answer(_)))
    }

    pub(super) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        frame: &Frame,
        packet: &Packet<'_>,
    ) -> Result<(), Dropped> {
        match packet.header.kind {
            Kind::Answer(outcome) => self.requester.answered(cx, frame, packet, outcome),
            _ => self.responder.receive(cx, frame, packet),
        }
    }

    /// Takes a turn, and says whether it wants another at once.
    pub(super) fn run(&mut self, cx: &mut Context<'_>) -> bool {
        let is_busy =
            matches!(cx.attributes.state, State::Rts | State::Sqd) && self.requester.run(cx);
        if cx.attributes.state == State::Error {
            self.requester.flush(cx);
        }
        is_busy
    }
}

impl Outcome {
    /// What the requester reports.
    fn result(self) -> Result<(), super::Status> {
        use super::Status;
        Err(match self {
            Self::Done => return Ok(()),
            Self::NoSuchQueuePair => Status::NoSuchQueuePair,
            Self::NotReady => Status::RnrRetryExceeded,
            Self::TooLong => Status::RemoteInvalidRequest,
            Self::Denied => Status::RemoteAccess,
            Self::UnknownPeer => Status::UnknownPeer,
            Self::BadReceive => Status::RemoteOperation,
        })
    }
}
