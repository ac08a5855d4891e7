//! Where CQEs lie in their ring, and how they change hands by their owner bit.
//!
//! The adapter writes entry number `n` to slot `n % entries`, with the parity of its lap
//! `n / entries` as the owner bit. A new ring is filled with the opposite bits, so that one test
//! tells whether an entry has come.

#![allow(unsafe_code)]

use std::mem::offset_of;
use std::ptr::NonNull;

use uverbs_abi::mlx5::cqe::{Cqe, MAX_ENTRIES, OpOwn};

use super::lender::{Lender, Purpose};
use crate::{Error, Host, Pages, Result, barrier, unlikely};

/// The record counts in 24 bits, and other threads must tell its laps apart.
const MAX_RING: u32 = MAX_ENTRIES / 4;

/// Where the entries of one ring lie. Whoever reads them keeps the pages.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slots {
    /// The last 64 bytes of the first entry.
    first: NonNull<Cqe>,
    /// A power of two.
    entries: u32,
    entry_size: u32,
}

// SAFETY: it only computes addresses.
unsafe impl Send for Slots {}
// SAFETY: as above.
unsafe impl Sync for Slots {}

impl Slots {
    /// A ring that holds `capacity` completions, where the adapter will start at number `next`.
    pub(super) fn allocate(
        host: &dyn Host,
        lender: &Lender,
        capacity: u32,
        entry_size: u32,
        next: u32,
    ) -> Result<(Self, Pages)> {
        let entries = entries_for(capacity)?;
        let pages = lender.ring(host, entries as usize * entry_size as usize, Purpose::Cq)?;
        // SAFETY: the pages hold at least one entry.
        let first = unsafe { pages.start().add(entry_size as usize).cast::<Cqe>().sub(1) };
        let slots = Self {
            first,
            entries,
            entry_size,
        };
        for number in (0..entries).map(|ahead| next.wrapping_add(ahead)) {
            let not_yet = OpOwn::INVALID.with_owner(!slots.odd_lap(number));
            // SAFETY: the pages are mapped, and the adapter doesn't know them yet.
            unsafe { slots.op_own(number).write(not_yet) };
        }
        Ok((slots, pages))
    }

    pub(super) fn entries(self) -> u32 {
        self.entries
    }

    #[inline(always)]
    pub(super) fn entry_size(self) -> u32 {
        self.entry_size
    }

    #[inline(always)]
    fn odd_lap(self, number: u32) -> bool {
        number & self.entries != 0
    }

    #[inline(always)]
    fn cqe(self, number: u32) -> NonNull<Cqe> {
        let slot = number & (self.entries - 1);
        // SAFETY: the slot is within the ring.
        unsafe {
            self.first
                .byte_add(slot as usize * self.entry_size as usize)
        }
    }

    #[inline(always)]
    fn op_own(self, number: u32) -> NonNull<OpOwn> {
        // SAFETY: the field is within its entry.
        unsafe { self.cqe(number).byte_add(offset_of!(Cqe, op_own)).cast() }
    }

    /// The last byte of entry `number`, if the adapter has written that entry.
    ///
    /// # Safety
    ///
    /// The ring is mapped.
    #[inline(always)]
    pub(super) unsafe fn arrived(self, number: u32) -> Option<OpOwn> {
        // SAFETY: the caller's promise.
        unsafe { Cursor::at(self, number).arrived() }
    }

    /// Copies entry `number` to be the next one in `target`, whose entries have the same size.
    ///
    /// # Safety
    ///
    /// Both rings are mapped, and software owns both slots.
    pub(super) unsafe fn move_up(self, number: u32, op_own: OpOwn, target: Self) {
        let (moved, size) = (number.wrapping_add(1), self.entry_size as usize);
        // SAFETY: the caller's promise; an entry ends where its `Cqe` does.
        unsafe {
            let start = |cqe: NonNull<Cqe>| cqe.add(1).cast::<u8>().sub(size);
            start(target.cqe(moved)).copy_from_nonoverlapping(start(self.cqe(number)), size);
            target
                .op_own(moved)
                .write(op_own.with_owner(target.odd_lap(moved)));
        }
    }
}

/// One entry is kept free, for the CQE that a resize writes.
pub(super) fn entries_for(capacity: u32) -> Result<u32> {
    if capacity >= MAX_RING {
        return Err(Error::Limit {
            what: "the completion queue's size",
            asked: capacity.into(),
            limit: (MAX_RING - 1).into(),
        });
    }
    Ok((capacity.max(1) + 1).next_power_of_two())
}

/// The entry that the poller looks at next, kept so that a poll need not compute it.
#[derive(Debug)]
pub(super) struct Cursor {
    cqe: NonNull<Cqe>,
    /// The ring's last entry.
    last: NonNull<Cqe>,
    odd_lap: bool,
}

// SAFETY: it only holds addresses.
unsafe impl Send for Cursor {}
// SAFETY: as above.
unsafe impl Sync for Cursor {}

impl Cursor {
    #[inline(always)]
    pub(super) fn at(slots: Slots, number: u32) -> Self {
        Self {
            cqe: slots.cqe(number),
            last: slots.cqe(slots.entries - 1),
            odd_lap: slots.odd_lap(number),
        }
    }

    /// The entry's last byte, if the adapter has written the entry.
    ///
    /// # Safety
    ///
    /// The ring is mapped.
    #[inline(always)]
    pub(super) unsafe fn arrived(&self) -> Option<OpOwn> {
        // SAFETY: the caller's promise.
        let op_own = unsafe { (&raw const (*self.cqe.as_ptr()).op_own).read_volatile() };
        if op_own.owner() != self.odd_lap {
            unlikely();
            return None;
        }
        // The adapter writes the owner bit last: nothing else may be read before it.
        barrier::from_device();
        Some(op_own)
    }

    #[inline(always)]
    pub(super) fn cqe(&self) -> NonNull<Cqe> {
        self.cqe
    }

    /// Moves to the next entry, and says whether that starts a lap.
    ///
    /// # Safety
    ///
    /// The cursor was made for `slots`.
    #[inline(always)]
    pub(super) unsafe fn advance(&mut self, slots: Slots) -> bool {
        if self.cqe == self.last {
            unlikely();
            (self.cqe, self.odd_lap) = (slots.first, !self.odd_lap);
            return true;
        }
        // SAFETY: another entry follows.
        self.cqe = unsafe { self.cqe.byte_add(slots.entry_size as usize) };
        false
    }
}
