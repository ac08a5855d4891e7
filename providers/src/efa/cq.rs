//! The completion queue: creating it, taking turns among its sub-CQs, and arming it.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use uverbs_abi::efa::command::{Capabilities, CqFlags, CqResponseMask, CreateCq, CreateCqResponse};
use uverbs_abi::efa::io::{CqDoorbell, CqeTail};

use super::context::Context;
use super::entry::Completion;
use super::queues::Layout;
use super::source_gids::SourceGids;
use super::sub_cq::{Slot, SubCq};
use crate::exchange::{check, exchange};
use crate::{
    AnyCompletionRing, AnyView, CompletionRing, CqControl, CqRequest, Error, NarrowRegister, NewCq,
    Pages, Position, Protection, Result, SubmitCq, barrier,
};

/// The most CQEs in a row from one sub-CQ while another has some. Each turn costs a look at the rest.
const TURN: u32 = 16;

/// What the poller shares with other threads.
#[derive(Debug)]
struct Shared {
    /// At least one.
    rings: Box<[SubCq]>,
    /// Completion events delivered, which each doorbell repeats.
    events: AtomicU8,
    _pages: Pages,
}

impl CqControl for Arc<Shared> {
    fn produced(&self) -> Position {
        Position(self.rings.iter().map(SubCq::produced).collect())
    }

    fn event_delivered(&self) {
        self.events.fetch_add(1, Ordering::Relaxed);
    }
}

/// The poller's side of a CQ.
#[derive(Debug)]
pub struct CompletionQueue {
    /// The sub-CQ whose turn it is, and the first and the last of them. All are in `shared`.
    turn: NonNull<SubCq>,
    ends: [NonNull<SubCq>; 2],
    consumed: u32,
    source_gids: SourceGids,
    /// Only a CQ with a channel has one.
    doorbell: Option<NarrowRegister>,
    shared: Arc<Shared>,
}

// SAFETY: the pointers are as good as references into `shared`, which is `Sync`.
unsafe impl Send for CompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for CompletionQueue {}

fn flags(context: &Context, request: &CqRequest) -> Result<CqFlags> {
    if request.wide_entries {
        return Err(Error::Unsupported("a CQ with 128-byte entries"));
    }
    if request.has_channel && !context.limits.has(Capabilities::CQ_NOTIFICATIONS) {
        return Err(Error::Unsupported("a CQ with a completion channel"));
    }
    if request.source_gids && !context.limits.has(Capabilities::CQ_WITH_SGID) {
        return Err(Error::Unsupported("a CQ that reports senders' GIDs"));
    }
    let mut flags = CqFlags::empty();
    flags.set(CqFlags::COMPLETION_CHANNEL, request.has_channel);
    flags.set(CqFlags::SGID, request.source_gids);
    Ok(flags)
}

pub(super) fn create(
    context: &Context,
    request: &CqRequest,
    submit: SubmitCq<'_>,
) -> Result<NewCq> {
    let command = CreateCq {
        cq_entry_size: size_of::<Slot>() as u32,
        num_sub_cqs: context.limits.context.sub_cqs_per_cq,
        flags: flags(context, request)?.bits(),
        ..CreateCq::default()
    };
    let least = request.entries.checked_next_power_of_two();
    let least = least.ok_or(Error::Invalid("the CQ is too large"))?;
    let (created, answer): (_, CreateCqResponse) = exchange(&command, |data| submit(least, data))?;
    let depth = check("a CQ's depth", created.entries, |depth| {
        depth.is_power_of_two() && depth >= least
    })?;

    let len = answer.q_mmap_size as usize;
    let pages = context.host.map(answer.q_mmap_key, len, Protection::Read)?;
    let ring = |index: usize| {
        let slots = pages.array(index * depth as usize * size_of::<Slot>(), depth as usize)?;
        // SAFETY: the rings and the pages go into `Shared` together.
        Some(unsafe { SubCq::new(slots, depth) })
    };
    let rings: Option<_> = (0..command.num_sub_cqs.into()).map(ring).collect();
    let shared = Arc::new(Shared {
        rings: rings.ok_or(Error::Malformed {
            what: "the size of a CQ's mapping",
            value: answer.q_mmap_size,
        })?,
        events: AtomicU8::new(0),
        _pages: pages,
    });
    let doorbell = CqResponseMask::from_bits_retain(answer.comp_mask)
        .contains(CqResponseMask::DB_OFF)
        .then(|| context.doorbell(answer.db_mmap_key, answer.db_off));

    let first = NonNull::from(&*shared.rings).cast::<SubCq>();
    let queue = CompletionQueue {
        turn: first,
        // SAFETY: the context has checked that there is at least one.
        ends: [first, unsafe { first.add(shared.rings.len() - 1) }],
        consumed: 0,
        source_gids: match request.source_gids {
            true => SourceGids::new(depth),
            false => SourceGids::default(),
        },
        doorbell: doorbell.transpose()?,
        shared: Arc::clone(&shared),
    };
    Ok(NewCq {
        ring: AnyCompletionRing::Efa(queue),
        control: Box::new(shared),
        capacity: depth,
    })
}

impl CompletionQueue {
    #[inline(always)]
    fn current(&self) -> &SubCq {
        // SAFETY: `shared` keeps it.
        unsafe { self.turn.as_ref() }
    }

    #[inline(always)]
    fn take_turns(&mut self) {
        let [first, last] = self.ends;
        self.turn = match self.turn == last {
            true => first,
            // SAFETY: another follows any but the last.
            false => unsafe { self.turn.add(1) },
        };
    }

    /// The oldest CQE of the sub-CQ whose turn it is.
    #[inline(always)]
    fn head(&self) -> Option<NonNull<Slot>> {
        self.current().arrived(self.current().consumed())
    }

    #[inline(always)]
    fn entry(&self, slot: NonNull<Slot>) -> Completion<'_> {
        barrier::from_device();
        // SAFETY: the adapter is done with the slot, and any bytes are a valid one.
        Completion::new(unsafe { slot.as_ref() }, self.source_gids.ticket())
    }

    #[cold]
    fn keep_source_gid(&mut self) {
        let gid = self.head().and_then(|slot| self.entry(slot).source_gid());
        self.source_gids.keep(gid);
    }

    #[inline(always)]
    fn ring(&self, arm: bool) {
        if let Some(register) = &self.doorbell {
            let doorbell = CqDoorbell {
                consumed: self.consumed as u16,
                sequence: self.shared.events.load(Ordering::Relaxed),
                arm,
            };
            barrier::from_device();
            register.ring(doorbell.encode());
        }
    }

    pub(super) fn source_gid(&self, ticket: u64) -> Option<CqeTail> {
        self.source_gids.get(ticket)
    }

    pub(super) fn layout(&self) -> Result<Layout> {
        let (start, entries) = self.shared.rings[0].extent();
        Ok(Layout {
            start: start.cast(),
            entry_size: size_of::<Slot>() as u32,
            entries,
            max_batch: entries,
            doorbell: self
                .doorbell
                .as_ref()
                .map(NarrowRegister::address)
                .transpose()?,
        })
    }
}

impl CompletionRing for CompletionQueue {
    type Entry<'a> = Completion<'a>;

    #[inline(always)]
    fn peek(&mut self) -> Option<Completion<'_>> {
        let start = self.turn;
        loop {
            if let Some(slot) = self.head() {
                return Some(self.entry(slot));
            }
            self.take_turns();
            if self.turn == start {
                return None;
            }
        }
    }

    #[inline(always)]
    fn consume(&mut self, _: &AnyView) {
        if self.source_gids.ticket() != 0 {
            self.keep_source_gid();
        }
        self.current().consume();
        self.consumed = self.consumed.wrapping_add(1);
        if self.consumed.is_multiple_of(TURN) {
            self.take_turns();
        }
    }

    #[inline(always)]
    fn publish(&mut self) {
        self.ring(false);
    }

    #[inline(always)]
    fn consumed(&self) -> u32 {
        self.consumed
    }

    fn seek_before(&mut self, end: &Position) -> bool {
        let is_behind = |(ring, end): (&SubCq, &u32)| {
            let next = ring.consumed();
            end.wrapping_sub(next).cast_signed() > 0 && ring.arrived(next).is_some()
        };
        let behind = self.shared.rings.iter().zip(&end.0).position(is_behind);
        // SAFETY: it is the index of a ring.
        self.turn = behind.map_or(self.turn, |index| unsafe { self.ends[0].add(index) });
        behind.is_some()
    }

    fn arm(&mut self, solicited_only: bool) -> Result<()> {
        if solicited_only {
            return Err(Error::Unsupported("waiting for solicited completions only"));
        }
        self.ring(true);
        Ok(())
    }
}
