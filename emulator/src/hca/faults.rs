//! Page faults that the host resolves. Until it has, that side of the queue pair waits.

use std::mem;

use super::{Front, Hca};
use crate::memory::Absent;
use crate::transport::{Access, RecvWork, Span, Transport};

/// What lacks pages.
#[derive(Clone, Copy, Debug)]
pub enum PageFault {
    /// The buffers of a send request.
    Send {
        /// The request.
        ticket: u64,
        /// Whether a response is to be written to them.
        write: bool,
    },
    /// The buffers of a receive request.
    Receive {
        /// The request.
        ticket: u64,
        /// The shared receive queue that it came from.
        srq: Option<u32>,
    },
    /// What a peer reads or writes.
    Remote {
        /// Its bytes, by the key of a region.
        span: Span,
        /// Whether the peer writes them.
        write: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Idle,
    Waiting,
    /// The host had no such pages, so the next miss is an error.
    Refused,
}

/// The page faults of one queue pair.
#[derive(Debug, Default)]
pub(super) struct Faults {
    requester: Stage,
    responder: Stage,
    /// The ticket of the last receive request that it fetched.
    receiving: u64,
}

impl Faults {
    fn stage(&mut self, is_send: bool) -> &mut Stage {
        if is_send {
            &mut self.requester
        } else {
            &mut self.responder
        }
    }
}

impl<F: Front> Hca<F> {
    /// Says whether the last access lacked pages that may yet come, and asks for them. `send` is
    /// the ticket of the send request that it was for.
    pub(super) fn fault(&mut self, number: u32, send: Option<u64>) -> bool {
        let absent = self.memory.absent.take().filter(|_| F::TAKES_PAGE_FAULTS);
        let Some((
            Absent {
                span,
                is_remote,
                write,
            },
            qp,
        )) = absent.zip(self.qps.get_mut(&number))
        else {
            return false;
        };
        let fault = match send {
            Some(ticket) => PageFault::Send { ticket, write },
            None if is_remote => PageFault::Remote { span, write },
            None => PageFault::Receive {
                ticket: qp.faults.receiving,
                srq: qp.srq(),
            },
        };
        let stage = qp.faults.stage(send.is_some());
        match mem::replace(stage, Stage::Waiting) {
            Stage::Idle => self.front.page_fault(number, fault),
            Stage::Waiting => {}
            Stage::Refused => *stage = Stage::Idle,
        }
        *stage == Stage::Waiting
    }

    /// Ends the page fault of a queue pair's send request, or else of its responder.
    pub fn resume(
        &mut self,
        transport: &mut Transport,
        number: u32,
        is_send: bool,
        resolved: bool,
    ) {
        let stage = self.qps.get_mut(&number).map(|qp| qp.faults.stage(is_send));
        if let Some(stage @ Stage::Waiting) = stage {
            *stage = if resolved {
                Stage::Idle
            } else {
                Stage::Refused
            };
            transport.ring(number);
        }
    }

    /// Fetches a receive request. A shared one can't be kept waiting for its pages: it is aborted,
    /// and software posts it again.
    pub(super) fn fetch_with_pages(&mut self, number: u32) -> Option<RecvWork> {
        let qp = self.qps.get(&number)?;
        let (is_shared, stage) = (qp.srq().is_some(), qp.faults.responder);
        if is_shared && stage == Stage::Waiting {
            return None;
        }
        let work = self.fetch_receive(number)?;
        self.qps.get_mut(&number)?.faults.receiving = work.ticket;
        let mut lacks = |&span: &Span| {
            let claim = self.claim(number, Access::LocalWrite, span.key);
            claim.is_ok_and(|claim| self.memory.probe(claim, span, true).is_err())
        };
        let is_aborted = is_shared && stage == Stage::Idle && work.spans.iter().any(&mut lacks);
        if !(is_aborted && self.fault(number, None)) {
            return Some(work);
        }
        let qp = self.qps.get_mut(&number)?;
        let entry = qp.rings.abort_recv(work.ticket);
        // An overrun has raised its own events.
        let _ = self.complete_receive(number, entry, true);
        None
    }
}
