//! The queues of a device: a model's rings, and what all models keep beside them.

use std::net::Ipv6Addr;

use uverbs_abi::verbs::{EventType, ModifyQp, QpType};

use crate::events::Subscriber;
use crate::memory::Memory;
use crate::model::{Arm, Capacity, CompletionRing, Entry, SharedRing, WorkRings};
use crate::transport::{Overrun, RecvWork};

/// Tells the open files of a device apart. A doorbell reaches only the queues of its own file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileId(pub u64);

pub(crate) struct Cq {
    pub file: FileId,
    pub ring: Box<dyn CompletionRing>,
    pub channel: Subscriber,
    pub events: Subscriber,
    armed: Option<Arm>,
    /// The sequence number of the last request that got its event.
    answered: Option<u8>,
    /// Entries written after the last solicited or failed one.
    since_solicited: u32,
    overrun: bool,
}

impl Cq {
    pub(crate) fn new(
        file: FileId,
        ring: Box<dyn CompletionRing>,
        channel: Subscriber,
        events: Subscriber,
    ) -> Self {
        Self {
            file,
            ring,
            channel,
            events,
            armed: None,
            answered: None,
            since_solicited: u32::MAX,
            overrun: false,
        }
    }

    /// Writes a completion. A queue that has once overrun takes no more.
    pub(super) fn push(
        &mut self,
        memory: &mut Memory,
        entry: &Entry,
        solicited: bool,
    ) -> Result<(), Overrun> {
        if self.overrun {
            return Err(Overrun);
        }
        self.ring.push(memory, entry).inspect_err(|Overrun| {
            self.overrun = true;
            self.events.raise(EventType::CqErr);
        })?;
        self.since_solicited = match solicited {
            true => 0,
            false => self.since_solicited.saturating_add(1),
        };
        if self
            .armed
            .is_some_and(|arm| solicited || !arm.solicited_only)
        {
            self.notify();
        }
        Ok(())
    }

    pub(super) fn arm(&mut self, mut arm: Arm) {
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
        if arm.unseen > passed_over {
            self.notify();
        }
    }

    fn notify(&mut self) {
        self.answered = self.armed.take().and_then(|arm| arm.sequence);
        self.channel.notify();
    }
}

pub(crate) struct Srq {
    pub file: FileId,
    pub pd: u32,
    pub ring: Box<dyn SharedRing>,
    pub events: Subscriber,
    pub max_wr: u32,
    pub max_sge: u32,
    /// An event comes, once, when fewer requests than this are left.
    pub limit: u32,
}

impl Srq {
    pub(super) fn fetch(&mut self, memory: &mut Memory) -> Option<RecvWork> {
        let work = self.ring.fetch(memory)?;
        if self.limit != 0 && self.ring.posted(memory) < self.limit {
            self.limit = 0;
            self.events.raise(EventType::SrqLimitReached);
        }
        Some(work)
    }
}

pub(crate) struct Qp {
    pub file: FileId,
    pub pd: u32,
    pub kind: QpType,
    pub rings: Box<dyn WorkRings>,
    pub events: Subscriber,
    pub send_cq: u32,
    pub recv_cq: u32,
    pub srq: Option<u32>,
    pub capacity: Capacity,
    pub signal_all: bool,
    /// Every attribute as it was last set, for queries.
    pub settings: ModifyQp,
    /// The multicast groups joined, each by GID and LID.
    pub groups: Vec<(Ipv6Addr, u16)>,
    /// Whether work has failed or been aborted, so that a pause doesn't hold back the flush.
    pub flushing: bool,
    /// Whether a completion has been lost to an overrun.
    pub fatal: bool,
}
