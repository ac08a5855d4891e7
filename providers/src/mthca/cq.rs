//! The completion queue.
//!
//! ```text
//! | adapter's | software's | software's | adapter's | ... |
//!               ^ consumed                ^ produced
//! ```
//!
//! Each entry goes back to the adapter by its owner bit. The adapter also needs the consumer
//! index, to detect an overrun: Arbel from a record, Tavor from increments in doorbells.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use uverbs_abi::mthca::{
    Arm, CqCommand, CqDoorbell, Cqe, CreateCq, CreateCqResponse, Generation, Record, RecordKind,
    Register, ResizeCq, cq_entries,
};
use zerocopy::IntoBytes;

use super::context::{Context, Doorbell, Region, Use};
use super::memory::{WORD, Words, load, store};
use super::records::Slot;
use super::{TOO_LARGE, granted, number};
use crate::{
    AnyCompletionRing, AnyView, CompletionRing, CqControl, CqRequest, DriverData, Error, NewCq,
    Position, Result, SubmitCq, barrier,
};

const CQE_WORDS: usize = size_of::<Cqe>() / WORD;
/// The owner bit, in an entry's last word.
const ADAPTER_OWNS: u64 = (Cqe::ADAPTER_OWNS as u64).to_be();

type Entry = [AtomicU64; CQE_WORDS];

#[inline(always)]
fn is_written(entry: &Entry) -> bool {
    entry[CQE_WORDS - 1].load(Ordering::Acquire) & ADAPTER_OWNS == 0
}

#[inline(always)]
fn hand_back(entry: &Entry) {
    entry[CQE_WORDS - 1].store(ADAPTER_OWNS, Ordering::Release);
}

/// The entries, addressed by a running count.
#[derive(Clone, Debug)]
struct Ring {
    words: Words,
    capacity: u32,
    /// What a count is short of its position, since Tavor's indices restart when a ring grows.
    skew: u32,
}

impl Ring {
    /// A registered ring for `completions`, all of it the adapter's.
    fn new(context: &Context, completions: u32) -> Result<(Self, Region)> {
        let entries = cq_entries(completions).ok_or(TOO_LARGE)?;
        let len = entries as usize * size_of::<Cqe>();
        let region = context.region(context.cq_domain, len, Use::CompletionQueue)?;
        let ring = Self {
            words: region.words.clone(),
            capacity: entries - 1,
            skew: 0,
        };
        (0..entries).for_each(|count| hand_back(ring.entry(count)));
        Ok((ring, region))
    }

    #[inline(always)]
    fn position(&self, count: u32) -> u32 {
        count.wrapping_add(self.skew) & self.capacity
    }

    #[inline(always)]
    fn entry(&self, count: u32) -> &Entry {
        &self.words.as_chunks().0[self.position(count) as usize]
    }

    /// How many entries are written from `count` on.
    fn waiting(&self, count: u32) -> u32 {
        (0..self.capacity)
            .take_while(|ahead| is_written(self.entry(count.wrapping_add(*ahead))))
            .count() as u32
    }
}

/// What the poller shares with other threads. Aligned, since the poller keeps writing to it.
#[derive(Debug)]
#[repr(align(64))]
struct Shared {
    consumed: AtomicU32,
    /// Arbel's [`Arm::sequence`].
    sequence: AtomicU8,
    ring: Mutex<(Ring, Region)>,
    records: Option<Records>,
    /// Last, so that the domain outlives the ring's region.
    context: Arc<Context>,
}

#[derive(Debug)]
struct Records {
    consumer: Arc<Slot>,
    arm: Arc<Slot>,
}

impl Shared {
    fn ring(&self) -> MutexGuard<'_, (Ring, Region)> {
        self.ring.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CqControl for Arc<Shared> {
    fn produced(&self) -> Position {
        let (ring, _) = &*self.ring();
        loop {
            let start = self.consumed.load(Ordering::Acquire);
            let waiting = ring.waiting(start);
            // The poller counts an entry before it hands it back. So unless the count has passed
            // the entry that ended the search, that one had not been written yet.
            if self.consumed.load(Ordering::Acquire).wrapping_sub(start) <= waiting {
                return start.wrapping_add(waiting).into();
            }
        }
    }

    fn event_delivered(&self) {
        self.sequence.fetch_add(1, Ordering::Relaxed);
    }
}

/// The poller's side of a completion queue.
#[derive(Debug)]
pub struct CompletionQueue {
    ring: Ring,
    consumed: u32,
    published: u32,
    cqn: u32,
    doorbell: Doorbell,
    shared: Arc<Shared>,
}

pub(super) fn create(
    context: &Arc<Context>,
    request: &CqRequest,
    submit: SubmitCq<'_>,
) -> Result<NewCq> {
    if request.wide_entries {
        return Err(Error::Unsupported("a 128-byte CQE"));
    }
    let (ring, region) = Ring::new(context, request.entries)?;
    let consumer = context.record(RecordKind::CqConsumer)?;
    let arm = context.record(RecordKind::CqArm)?;

    let (set_db_page, set_db_index) = Slot::locate(consumer.as_ref());
    let (arm_db_page, arm_db_index) = Slot::locate(arm.as_ref());
    let command = CreateCq {
        lkey: region.lkey,
        pdn: context.cq_domain.pdn,
        arm_db_page,
        set_db_page,
        arm_db_index,
        set_db_index,
    };
    let mut response = CreateCqResponse::default();
    let created = submit(
        ring.capacity,
        DriverData {
            input: command.as_bytes(),
            output: response.as_mut_bytes(),
        },
    )?;
    let capacity = granted(
        "the CQ's size",
        created.entries,
        ring.capacity..=ring.capacity,
    )?;
    let cqn = number("the CQ's number", response.cqn)?;

    let shared = Arc::new(Shared {
        consumed: AtomicU32::new(0),
        sequence: AtomicU8::new(1),
        ring: Mutex::new((ring.clone(), region)),
        records: consumer.zip(arm).map(|(consumer, arm)| Records {
            consumer: consumer.assign(cqn),
            arm: arm.assign(cqn),
        }),
        context: Arc::clone(context),
    });
    let queue = CompletionQueue {
        ring,
        consumed: 0,
        published: 0,
        cqn,
        doorbell: context.doorbell(Register::Cq)?,
        shared: Arc::clone(&shared),
    };
    Ok(NewCq {
        ring: AnyCompletionRing::Mthca(queue),
        control: Box::new(shared),
        capacity,
    })
}

impl CompletionQueue {
    #[inline(always)]
    fn command(&self, command: CqCommand) {
        self.doorbell.ring(
            CqDoorbell {
                cqn: self.cqn,
                command,
            }
            .encode(),
        );
    }

    /// Copies the waiting entries to just before where the adapter goes on in the `new` ring.
    fn carry_over(&self, new: &mut Ring) {
        let waiting = self.ring.waiting(self.consumed);
        if self.shared.context.generation == Generation::Tavor {
            // Tavor keeps only a position in the old ring, not a running count.
            let produced = self.consumed.wrapping_add(waiting);
            new.skew = self.ring.position(produced).wrapping_sub(produced);
        }
        barrier::from_device();
        for count in (0..waiting).map(|ahead| self.consumed.wrapping_add(ahead)) {
            store(new.entry(count), &load::<Cqe>(self.ring.entry(count)));
        }
    }
}

impl CompletionRing for CompletionQueue {
    type Entry<'a> = Cqe;

    #[inline(always)]
    fn peek(&mut self) -> Option<Cqe> {
        let entry = self.ring.entry(self.consumed);
        is_written(entry).then(|| {
            barrier::from_device();
            load(entry)
        })
    }

    #[inline(always)]
    fn consume(&mut self, view: &AnyView) {
        let entry = self.ring.entry(self.consumed);
        if let Some(failed) = load::<Cqe>(entry).error()
            && let AnyView::Mthca(view) = view
            && let Some(rest) = view.rest_of_chain(failed)
        {
            store(entry, &rest);
            return;
        }
        self.consume_plain();
    }

    #[inline(always)]
    fn consume_plain(&mut self) {
        let (entry, consumed) = (
            self.ring.entry(self.consumed),
            self.consumed.wrapping_add(1),
        );
        self.consumed = consumed;
        self.shared.consumed.store(consumed, Ordering::Release);
        hand_back(entry);
    }

    #[inline(always)]
    fn publish(&mut self) {
        let count = self.consumed.wrapping_sub(self.published);
        if count == 0 {
            return;
        }
        self.published = self.consumed;
        match &self.shared.records {
            Some(records) => {
                // The owner bits are back before the adapter may reuse their entries.
                barrier::to_device();
                records.consumer.set(self.consumed);
            }
            None => self.command(CqCommand::Consumed(count)),
        }
    }

    #[inline(always)]
    fn consumed(&self) -> u32 {
        self.consumed
    }

    fn arm(&mut self, solicited_only: bool) -> Result<()> {
        self.publish();
        self.command(match &self.shared.records {
            Some(records) => {
                let sequence = self.shared.sequence.load(Ordering::Relaxed);
                let arm = Arm {
                    solicited_only,
                    sequence,
                    consumed: self.consumed,
                };
                records.arm.store(Record::armed(self.cqn, arm));
                CqCommand::Arm(arm)
            }
            None => CqCommand::Notify { solicited_only },
        });
        Ok(())
    }

    fn resize(
        &mut self,
        entries: u32,
        submit: &mut dyn FnMut(u32, DriverData<'_>) -> Result<u32>,
    ) -> Result<u32> {
        let capacity = cq_entries(entries).ok_or(TOO_LARGE)? - 1;
        if capacity == self.ring.capacity {
            return Ok(capacity);
        }
        if capacity < self.ring.waiting(self.consumed) {
            return Err(Error::Invalid(
                "the CQ holds more completions than the new size has room for",
            ));
        }
        self.publish();
        let (mut ring, region) = Ring::new(&self.shared.context, entries)?;
        let command = ResizeCq {
            lkey: region.lkey,
            reserved: 0,
        };
        let answer = submit(
            capacity,
            DriverData {
                input: command.as_bytes(),
                output: &mut [],
            },
        )?;
        // The adapter has moved to the new ring, whatever the kernel says of its size.
        self.carry_over(&mut ring);
        self.ring = ring.clone();
        *self.shared.ring() = (ring, region);
        granted("the CQ's size", answer, capacity..=capacity)
    }
}
