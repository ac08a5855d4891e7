//! The queues of a device: a model's rings, and what all models keep beside them.

use std::time::{Duration, Instant};

use uverbs_abi::verbs::EventType;

use super::faults::Faults;
use super::{Arm, CompletionRing, Entry, Front, SharedRing, WorkRings};
use crate::memory::Memory;
use crate::transport::{Overrun, RecvWork, State};

/// How long a completion event is held back, so that it stands for several completions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moderation {
    /// It comes with this many completions. Zero sets no such bound.
    pub count: u16,
    /// It comes this long after the first at the latest. Zero turns moderation off.
    pub period: Duration,
}

/// A completion queue.
pub struct Cq<F: Front> {
    /// Its ring.
    pub ring: Box<dyn CompletionRing>,
    /// The front's part.
    pub front: F::Cq,
    /// The moderation of its events.
    pub moderation: Moderation,
    /// The event that is held back: when it is due, and how many completions it stands for.
    held: Option<(Instant, u16)>,
    number: u32,
    armed: Option<Arm>,
    /// The sequence number of the last request that got its event.
    answered: Option<u8>,
    /// Entries written after the last solicited or failed one.
    since_solicited: u32,
    /// Entries written after the last event: the context's `last_notified_index`, as a distance.
    since_notified: u32,
    overrun: bool,
}

impl<F: Front> Cq<F> {
    /// A queue that is not armed.
    pub fn new(number: u32, ring: Box<dyn CompletionRing>, front: F::Cq) -> Self {
        Self {
            ring,
            front,
            moderation: Moderation::default(),
            held: None,
            number,
            armed: None,
            answered: None,
            since_solicited: u32::MAX,
            since_notified: 0,
            overrun: false,
        }
    }

    /// Writes a completion. A queue that has once overrun takes no more.
    pub fn push(
        &mut self,
        front: &mut F,
        memory: &mut Memory,
        entry: &Entry,
        solicited: bool,
    ) -> Result<(), Overrun> {
        if self.overrun {
            return Err(Overrun);
        }
        self.ring.push(memory, entry).inspect_err(|Overrun| {
            self.overrun = true;
            front.raise_on_cq(self.number, &mut self.front, EventType::CqErr);
        })?;
        self.since_notified = self.since_notified.saturating_add(1);
        self.since_solicited = match solicited {
            true => 0,
            false => self.since_solicited.saturating_add(1),
        };
        if self
            .armed
            .is_some_and(|arm| solicited || !arm.solicited_only)
        {
            self.notify_or_hold(front);
        }
        Ok(())
    }

    pub(super) fn is_armed(&self) -> bool {
        self.armed.is_some()
    }

    fn notify_or_hold(&mut self, front: &mut F) {
        let Moderation { count, period } = self.moderation;
        if period.is_zero() {
            return self.notify(front);
        }
        let (_, completions) = self
            .held
            .get_or_insert_with(|| (Instant::now() + period, 0));
        *completions = completions.saturating_add(1);
        if count != 0 && *completions >= count {
            self.notify(front);
        }
    }

    /// When the event that is held back must come.
    pub(super) fn due(&self) -> Option<Instant> {
        self.held.map(|(due, _)| due)
    }

    pub(super) fn arm(&mut self, front: &mut F, mut arm: Arm) {
        if arm.sequence.is_some() && arm.sequence == self.answered {
            return;
        }
        // A request for any completion outlasts a later one for solicited ones only.
        arm.solicited_only &= self.armed.is_none_or(|earlier| earlier.solicited_only);
        self.armed = Some(arm);
        let passed_over = if arm.solicited_only {
            self.since_solicited
        } else {
            0
        };
        if arm.unseen.min(self.since_notified) > passed_over {
            self.notify(front);
        }
    }

    pub(super) fn notify(&mut self, front: &mut F) {
        self.held = None;
        self.answered = self.armed.take().and_then(|arm| arm.sequence);
        self.since_notified = 0;
        front.notify(self.number, &mut self.front);
    }
}

/// What an XRC shared receive queue has of its own, where a plain one has its queue pair's.
#[derive(Clone, Copy, Debug)]
pub struct XrcLinks {
    /// The domain whose queue pairs may deliver to it.
    pub xrcd: u32,
    /// The completion queue of its receives.
    pub cq: u32,
}

/// A shared receive queue.
pub struct Srq<F: Front> {
    /// Its ring.
    pub ring: Box<dyn SharedRing>,
    /// The front's part.
    pub front: F::Srq,
    /// An event comes, once, when fewer requests than this are left.
    pub limit: u32,
    /// Present if it serves XRC.
    pub xrc: Option<XrcLinks>,
    number: u32,
    pub(super) pd: u32,
}

impl<F: Front> Srq<F> {
    /// A queue without a limit, whose buffers belong to the domain `pd`.
    pub fn new(number: u32, pd: u32, ring: Box<dyn SharedRing>, front: F::Srq) -> Self {
        Self {
            ring,
            front,
            limit: 0,
            xrc: None,
            number,
            pd,
        }
    }

    pub(super) fn fetch(&mut self, front: &mut F, memory: &mut Memory) -> Option<RecvWork> {
        let work = self.ring.fetch(memory)?;
        if self.limit != 0 && self.ring.posted(memory) < self.limit {
            self.limit = 0;
            front.raise_on_srq(self.number, &mut self.front, EventType::SrqLimitReached);
        }
        Some(work)
    }
}

/// The objects that a queue pair uses, by number.
#[derive(Clone, Copy, Debug)]
pub struct QpLinks {
    /// Its protection domain.
    pub pd: u32,
    /// The completion queue of its sends.
    pub send_cq: u32,
    /// The completion queue of its receives.
    pub recv_cq: u32,
    /// Its shared receive queue.
    pub srq: Option<u32>,
}

impl QpLinks {
    /// Those of a receiving XRC queue pair, which uses the objects of the SRQ that a request names.
    pub const NONE: Self = Self {
        pd: u32::MAX,
        send_cq: u32::MAX,
        recv_cq: u32::MAX,
        srq: None,
    };
}

/// A queue pair. Its state and attributes are the transport's.
pub struct Qp<F: Front> {
    /// Its rings.
    pub rings: Box<dyn WorkRings>,
    /// The objects that it uses.
    pub links: QpLinks,
    /// The XRC domain that it receives for.
    pub xrcd: Option<u32>,
    /// The XRC queue that the request in hand names.
    pub(super) selected_srq: Option<u32>,
    /// The front's part.
    pub front: F::Qp,
    /// Whether work has failed or been aborted, so that a pause doesn't hold back the flush.
    pub(super) flushing: bool,
    /// Whether a completion has been lost to an overrun.
    pub(super) fatal: bool,
    pub(super) faults: Faults,
}

impl<F: Front> Qp<F> {
    /// The shared queue that its next receive comes from.
    pub(super) fn srq(&self) -> Option<u32> {
        self.selected_srq.or(self.links.srq)
    }

    /// A queue pair in the reset state.
    pub fn new(links: QpLinks, rings: Box<dyn WorkRings>, front: F::Qp) -> Self {
        Self {
            rings,
            links,
            xrcd: None,
            selected_srq: None,
            front,
            flushing: false,
            fatal: false,
            faults: Faults::default(),
        }
    }

    /// Follows a command that takes the queue pair to `state`. The caller tells the transport.
    pub fn enter(&mut self, memory: &mut Memory, state: State) {
        if state == State::Reset {
            (self.fatal, self.faults) = (false, Faults::default());
            self.rings.reset(memory);
        }
        self.flushing = state == State::Error;
    }
}
