//! The send doorbell. A lone WQE that fits is pushed to the adapter whole (BlueFlame), which saves
//! it a read across the bus; otherwise the adapter gets the last WQE's first eight bytes.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};

use uverbs_abi::mlx5::wqe::{BASIC_BLOCK, UNIT};

use super::uar::{SendRegister, Sharing};
use super::wqes::{Position, SendWqes, UNITS_PER_BLOCK};
use crate::{Register, barrier, unlikely};

/// A WQE that is only its control segment is not pushed.
const LEAST_UNITS: usize = 2;

/// One QP's use of a register.
#[derive(Debug)]
pub(super) struct Doorbell {
    /// Copies of the source's fields, so that ringing follows no pointer.
    register: Register,
    half: u32,
    shared: bool,
    /// How many sizes of WQE, from the least on, are pushed: those that fit a half.
    sizes: u32,
    /// The half to write next, unless the register is shared.
    offset: u32,
    source: Arc<SendRegister>,
}

impl Doorbell {
    pub(super) fn new(source: Arc<SendRegister>) -> Self {
        let sizes = (source.half as usize / UNIT + 1).saturating_sub(LEAST_UNITS);
        Self {
            register: source.register.clone(),
            half: source.half,
            shared: source.sharing.is_some(),
            sizes: if source.register.is_mapped() {
                sizes as u32
            } else {
                0
            },
            offset: 0,
            source,
        }
    }

    pub(super) fn source(&self) -> &SendRegister {
        &self.source
    }

    /// Rings for the WQE at `last`. If no other was staged with it, `alone` is its size in units,
    /// and else zero. The doorbell record has been written.
    ///
    /// # Safety
    ///
    /// `wqes` is mapped.
    #[inline(always)]
    pub(super) unsafe fn ring(&mut self, wqes: SendWqes, last: Position, alone: usize) {
        if self.shared {
            unlikely();
            // SAFETY: the caller's promise is passed on.
            return unsafe { self.ring_shared(wqes, last, alone) };
        }
        let offset = self.offset;
        self.offset ^= self.half;
        // SAFETY: the caller's promise is passed on, and `offset` is that of a half.
        unsafe { self.write(offset, wqes, last, alone) };
    }

    /// The stores leave the CPU before the lock is released. Otherwise another CPU's copy could
    /// overtake them, or mix with them.
    #[inline(never)]
    unsafe fn ring_shared(&self, wqes: SendWqes, last: Position, alone: usize) {
        let Some(Sharing { lock, offset }) = self.source.sharing.as_deref() else {
            return;
        };
        let _turn = lock
            .as_ref()
            .map(|lock| lock.lock().unwrap_or_else(PoisonError::into_inner));
        let ours = offset.load(Ordering::Relaxed);
        offset.store(ours ^ self.half, Ordering::Relaxed);
        // SAFETY: the caller keeps `wqes` mapped, and `ours` is the offset of a half.
        unsafe { self.write(ours, wqes, last, alone) };
    }

    #[inline(always)]
    unsafe fn write(&self, offset: u32, wqes: SendWqes, last: Position, alone: usize) {
        let (offset, first) = (offset as usize, wqes.block(last));
        // The adapter must find the doorbell record up to date when the doorbell reaches it.
        barrier::write_combining();
        if alone.wrapping_sub(LEAST_UNITS) < self.sizes as usize {
            // SAFETY: the WQE's blocks fit the half at `offset`, as just checked. Each is whole
            // within the ring, which the caller keeps mapped.
            unsafe {
                self.register.write_block(offset, first.cast());
                for block in 1..(alone - 1) / UNITS_PER_BLOCK + 1 {
                    let source = wqes.block(last.after(block));
                    self.register
                        .write_block(offset + block * BASIC_BLOCK, source.cast());
                }
            }
        } else {
            // SAFETY: the caller keeps the ring mapped, and `offset` within the register.
            unsafe { self.register.write(offset, first.cast().read()) };
        }
        // Push the doorbell out now: it could linger, or be overtaken from another CPU.
        barrier::write_combining();
    }
}
