//! The core of an adapter: its queues, and the memory behind them.
//!
//! A [`Front`] checks commands and makes queues of them. The core then moves work from their rings
//! through the [`Transport`], and reports back to the front.

mod faults;
mod numbers;
mod queues;
mod rings;
mod traffic;

use std::collections::BTreeSet;
use std::fmt;
use std::time::Instant;

pub use faults::PageFault;
pub use numbers::Numbers;
pub(crate) use numbers::table_size;
pub use queues::{Cq, Moderation, Qp, QpLinks, Srq, XrcLinks};
pub(crate) use rings::syndrome;
pub use rings::{Arm, CompletionRing, Doorbell, Entry, SharedRing, Target, WorkRings};
use rustc_hash::FxHashMap;
use uverbs_abi::verbs::EventType;

use crate::memory::Memory;
use crate::transport::{SendWork, Transport};

/// What stands between an adapter's core and its host: a kernel driver, or firmware.
///
/// Each method gets a queue's number, and what the front keeps with that queue. None may block.
pub trait Front: Send + 'static {
    /// What it keeps with a completion queue.
    type Cq: Send;
    /// What it keeps with a shared receive queue.
    type Srq: Send;
    /// What it keeps with a queue pair.
    type Qp: Send;

    /// Whether its host supplies the pages that a region's lists lack, when told of a fault.
    const TAKES_PAGE_FAULTS: bool = false;

    /// Delivers a completion event.
    fn notify(&mut self, number: u32, cq: &mut Self::Cq);

    /// Delivers an asynchronous event of a completion queue.
    fn raise_on_cq(&mut self, number: u32, cq: &mut Self::Cq, event: EventType);

    /// Delivers an asynchronous event of a shared receive queue.
    fn raise_on_srq(&mut self, number: u32, srq: &mut Self::Srq, event: EventType);

    /// Delivers an asynchronous event of a queue pair. Every drain is reported, asked for or not.
    fn raise_on_qp(&mut self, number: u32, qp: &mut Self::Qp, event: EventType);

    /// Delivers a page fault, which must be ended with [`Hca::resume`].
    fn page_fault(&mut self, _qp: u32, _fault: PageFault) {}

    /// Amends a send request on its way to the transport, by what only the front knows.
    fn screen(&mut self, _qp: &Self::Qp, _work: &mut SendWork) {}
}

/// A host channel adapter.
pub struct Hca<F: Front> {
    /// Its front.
    pub front: F,
    /// Its keys, and its way to the host's memory.
    pub memory: Memory,
    /// Its completion queues, by number.
    pub cqs: FxHashMap<u32, Cq<F>>,
    /// Its shared receive queues, by number.
    pub srqs: FxHashMap<u32, Srq<F>>,
    /// Its queue pairs, by number. The transport has each under the same one.
    pub qps: FxHashMap<u32, Qp<F>>,
    /// When moderated events are due, and on which completion queues. Some have come already.
    held_events: BTreeSet<(Instant, u32)>,
    paused: bool,
    completion_events: u64,
}

impl<F: Front> Hca<F> {
    /// An adapter without queues.
    pub fn new(front: F, memory: Memory) -> Self {
        Self {
            front,
            memory,
            cqs: FxHashMap::default(),
            srqs: FxHashMap::default(),
            qps: FxHashMap::default(),
            held_events: BTreeSet::new(),
            paused: false,
            completion_events: 0,
        }
    }

    /// Rings a doorbell. One for a queue that doesn't exist is lost. Returns whether it armed a CQ.
    pub fn ring(&mut self, transport: &mut Transport, target: Target, doorbell: Doorbell) -> bool {
        let memory = &mut self.memory;
        match target {
            Target::Completion(number) => {
                if let Some(cq) = self.cqs.get_mut(&number)
                    && let Some(arm) = cq.ring.doorbell(memory, doorbell)
                {
                    cq.arm(&mut self.front, arm);
                    return true;
                }
            }
            Target::Work(number) => {
                if let Some(qp) = self.qps.get_mut(&number) {
                    qp.rings.doorbell(memory, doorbell);
                    transport.ring(number);
                } else if let Some(srq) = self.srqs.get_mut(&number) {
                    srq.ring.doorbell(memory, doorbell);
                }
            }
        }
        false
    }

    /// Holds back all send requests not yet begun, or lets them go. Flushing goes on.
    pub fn set_paused(&mut self, transport: &mut Transport, paused: bool) {
        self.paused = paused;
        if !paused {
            self.qps.keys().for_each(|&qp| transport.ring(qp));
        }
    }
}

impl<F: Front> fmt::Debug for Hca<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut hca = f.debug_struct("Hca");
        hca.field("qps", &self.qps.len()).finish_non_exhaustive()
    }
}
