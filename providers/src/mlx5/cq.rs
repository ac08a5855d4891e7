//! The completion queue: creating, polling, arming and resizing.

#![allow(unsafe_code)]

use std::mem::offset_of;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use uverbs_abi::mlx5::NUMBER_MASK;
use uverbs_abi::mlx5::command::{CqFlags, CreateCq, CreateCqResponse, ResizeCq};
use uverbs_abi::mlx5::cqe::{Cqe, Kind};
use uverbs_abi::mlx5::doorbell::{Arm, CqDoorbell, CqRecord};
use zerocopy::big_endian::U32;

use super::context::Context;
use super::cqes::{Cursor, Slots, entries_for};
use super::direct;
use super::entry::Completion;
use super::lender::Lender;
use super::record::{Record, Word};
use super::uar::CqRegister;
use super::{check, exchange};
use crate::{
    AnyCompletionRing, AnyView, CompletionRing, CqControl, CqRequest, DriverData, Error, Host,
    NewCq, Pages, Position, Result, SubmitCq, barrier,
};

/// What the poller shares with other threads.
#[derive(Debug)]
struct Shared {
    ring: Mutex<(Slots, Pages)>,
    counters: Counters,
    /// Completion events delivered, which the adapter wants to hear of when it is armed again.
    events: AtomicU32,
    /// Whether the program reads the ring and writes the record itself.
    handed_over: AtomicBool,
    record: Record,
    register: Arc<CqRegister>,
    lender: Lender,
}

/// The count of consumed entries, as published in the doorbell record's cache line.
#[derive(Clone, Copy, Debug)]
struct Counters {
    /// The 24 bits that the adapter reads.
    record: Word,
    /// All 32, for other threads, as of the lap's start.
    lap: Word,
}

impl Counters {
    #[inline(always)]
    fn set(self, consumed: u32) {
        self.record.set(consumed & NUMBER_MASK);
    }

    /// What the record says, widened to 32 bits.
    fn get(self) -> u32 {
        const SPARE_BITS: u32 = NUMBER_MASK.leading_zeros();
        let (narrow, near) = (self.record.get(), self.lap.get());
        near.wrapping_add_signed(
            (narrow.wrapping_sub(near) << SPARE_BITS).cast_signed() >> SPARE_BITS,
        )
    }
}

impl CqControl for Arc<Shared> {
    fn produced(&self) -> Position {
        if self.handed_over.load(Ordering::Relaxed) {
            // A position that the poller has passed, so that it consumes nothing.
            return self.counters.lap.get().into();
        }
        let ring = self.ring.lock().unwrap_or_else(PoisonError::into_inner);
        let (slots, _) = *ring;
        let mut start = self.counters.get();
        loop {
            barrier::from_device();
            // SAFETY: the lock keeps the ring mapped.
            let arrived =
                |ahead: &u32| unsafe { slots.arrived(start.wrapping_add(*ahead)) }.is_some();
            let waiting = (0..slots.entries()).take_while(arrived).count() as u32;
            // The scan stops early at a slot that was consumed and written again meanwhile. The
            // record has then moved past that slot.
            barrier::from_device();
            let published = self.counters.get();
            if published.wrapping_sub(start) <= waiting {
                return start.wrapping_add(waiting).into();
            }
            start = published;
        }
    }

    fn event_delivered(&self) {
        self.events.fetch_add(1, Ordering::Relaxed);
    }
}

/// The poller's side of a CQ.
#[derive(Debug)]
pub struct CompletionQueue {
    slots: Slots,
    consumed: u32,
    /// Entry number `consumed` of `slots`.
    cursor: Cursor,
    number: u32,
    counters: Counters,
    shared: Arc<Shared>,
    host: Arc<dyn Host>,
}

pub(super) fn create(
    context: &Context,
    lender: Lender,
    request: &CqRequest,
    submit: SubmitCq<'_>,
) -> Result<NewCq> {
    let entry_size = (size_of::<Cqe>() as u32) << u8::from(request.wide_entries);
    let (slots, pages) = Slots::allocate(&*context.host, &lender, request.entries, entry_size, 0)?;
    let record = lender.record(context)?;
    let register = Arc::clone(&context.uars.cq);
    let uar_id = register.uar_id.and_then(|id| u16::try_from(id).ok());
    let command = CreateCq {
        buf_addr: pages.address(),
        db_addr: record.address(),
        cqe_size: entry_size,
        flags: uar_id.map_or(CqFlags::empty(), |_| CqFlags::UAR_PAGE_INDEX),
        uar_page_index: uar_id.unwrap_or(0),
        ..CreateCq::default()
    };
    let capacity = slots.entries() - 1;
    let (_, response): (_, CreateCqResponse) = exchange(&command, |data| submit(capacity, data))?;
    // SAFETY: both holders of the counters keep the record, through `Shared`.
    let counters = unsafe {
        Counters {
            record: record.word::<{ offset_of!(CqRecord, consumer_index) }>(),
            lap: record.word::<{ size_of::<CqRecord>() }>(),
        }
    };
    let shared = Arc::new(Shared {
        ring: Mutex::new((slots, pages)),
        counters,
        events: AtomicU32::new(0),
        handed_over: AtomicBool::new(false),
        record,
        register,
        lender,
    });
    let ring = CompletionQueue {
        slots,
        consumed: 0,
        cursor: Cursor::at(slots, 0),
        number: check("a CQ's number", response.cqn, |number| {
            number <= NUMBER_MASK
        })?,
        counters,
        shared: Arc::clone(&shared),
        host: Arc::clone(&context.host),
    };
    Ok(NewCq {
        ring: AnyCompletionRing::Mlx5(ring),
        control: Box::new(shared),
        capacity,
    })
}

impl CompletionQueue {
    pub(super) fn hand_over(&self) -> Result<direct::Cq> {
        let register = &self.shared.register.register;
        (self.host).watch_register(register.mmap_offset(), self.number)?;
        self.shared.handed_over.store(true, Ordering::Relaxed);
        let ring = self.shared.ring.lock();
        let (slots, pages) = &*ring.unwrap_or_else(PoisonError::into_inner);
        Ok(direct::Cq {
            number: self.number,
            ring: direct::Ring {
                start: pages.start(),
                entries: slots.entries(),
                stride: slots.entry_size(),
            },
            record: self.shared.record.start(),
            uar: register.page().0,
        })
    }

    /// Moves the waiting entries to `target`, where the adapter has gone on after writing a
    /// resize CQE to the old ring. Each moves up by one to take its place. Says whether it was found.
    ///
    /// # Safety
    ///
    /// `target` is mapped.
    unsafe fn carry_over(&self, target: Slots) -> bool {
        for number in (0..self.slots.entries().min(target.entries()))
            .map(|ahead| self.consumed.wrapping_add(ahead))
        {
            // SAFETY: `shared` still keeps the old ring.
            match unsafe { self.slots.arrived(number) } {
                None => break,
                Some(op_own) if op_own.kind() == Some(Kind::Resize) => return true,
                // SAFETY: the adapter has left the old ring, and starts behind the resize CQE.
                Some(op_own) => unsafe { self.slots.move_up(number, op_own, target) },
            }
        }
        false
    }
}

impl CompletionRing for CompletionQueue {
    type Entry<'a> = Completion<'a>;

    #[inline(always)]
    fn peek(&mut self) -> Option<Completion<'_>> {
        let cqe = self.cursor.cqe();
        let wide = self.slots.entry_size() as usize > size_of::<Cqe>();
        // SAFETY: `shared` keeps the ring, and the adapter leaves an entry alone until `publish`
        // hands it back, which the borrow rules out.
        unsafe { Some(Completion::new(cqe, self.cursor.arrived()?, wide)) }
    }

    #[inline(always)]
    fn consume(&mut self, _view: &AnyView) {
        self.consumed = self.consumed.wrapping_add(1);
        // SAFETY: the cursor is in these slots.
        if unsafe { self.cursor.advance(self.slots) } {
            self.counters.lap.set(self.consumed);
        }
    }

    #[inline(always)]
    fn publish(&mut self) {
        let (counters, consumed) = (self.counters, self.consumed);
        // The entries must have been read before the adapter may write them again.
        barrier::from_device();
        counters.set(consumed);
    }

    #[inline(always)]
    fn consumed(&self) -> u32 {
        self.consumed
    }

    fn arm(&mut self, solicited_only: bool) -> Result<()> {
        let Shared {
            events,
            record,
            register,
            ..
        } = &*self.shared;
        let arm = Arm::new(
            events.load(Ordering::Relaxed),
            solicited_only,
            self.consumed,
        );
        let request: U32 = zerocopy::transmute!(arm);
        // SAFETY: the word is used at once.
        unsafe { record.word::<{ offset_of!(CqRecord, arm) }>() }.set(request.get());
        // The adapter must find the same request in the record, and get the doorbell now.
        barrier::write_combining();
        register.register.ring(zerocopy::transmute!(CqDoorbell {
            arm,
            cqn: self.number.into()
        }));
        barrier::write_combining();
        Ok(())
    }

    fn resize(
        &mut self,
        entries: u32,
        submit: &mut dyn FnMut(u32, DriverData<'_>) -> Result<u32>,
    ) -> Result<u32> {
        let capacity = entries_for(entries)? - 1;
        if capacity == self.slots.entries() - 1 {
            return Ok(capacity);
        }
        self.publish();
        if self.shared.produced().total().wrapping_sub(self.consumed) > capacity {
            return Err(Error::Invalid(
                "more completions are waiting than the new size would hold: poll them first",
            ));
        }
        let next = self.consumed.wrapping_add(1);
        let (slots, pages) = Slots::allocate(
            &*self.host,
            &self.shared.lender,
            capacity,
            self.slots.entry_size(),
            next,
        )?;
        let command = ResizeCq {
            buf_addr: pages.address(),
            cqe_size: slots.entry_size() as u16,
            ..ResizeCq::default()
        };
        exchange::<_, ()>(&command, |data| submit(capacity, data))?;

        // SAFETY: `pages` is alive.
        let found = unsafe { self.carry_over(slots) };
        // Either way, the adapter writes to the new ring from now on.
        *self
            .shared
            .ring
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = (slots, pages);
        (self.slots, self.consumed, self.cursor) = (slots, next, Cursor::at(slots, next));
        self.counters.lap.set(next);
        self.publish();
        check(
            "the number of resize CQEs in the old ring",
            u8::from(found),
            |count| count == 1,
        )?;
        Ok(capacity)
    }
}
