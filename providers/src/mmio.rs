//! Stores to an adapter's registers. Every doorbell goes through a [`Register`].

#![allow(unsafe_code)]

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::{DoorbellTap, Error, Host, Pages, Protection, Result};

/// A mapped page of an adapter's registers.
pub struct RegisterPage {
    pages: Pages,
    mmap_offset: u64,
    tap: Option<DoorbellTap>,
}

impl RegisterPage {
    /// Maps `len` bytes of registers.
    pub fn map(host: &dyn Host, mmap_offset: u64, len: usize) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            pages: host.map(mmap_offset, len, Protection::Write)?,
            mmap_offset,
            tap: host.doorbell_tap(),
        }))
    }

    /// The register of `len` bytes at `offset`. Both are multiples of eight.
    pub fn register(self: &Arc<Self>, offset: usize, len: usize) -> Result<Register> {
        self.register_of::<u64>(offset, len.div_ceil(size_of::<u64>()).max(1))
    }

    fn register_of<Word>(self: &Arc<Self>, offset: usize, words: usize) -> Result<Register> {
        let start = self
            .pages
            .array::<Word>(offset, words)
            .ok_or(Error::Malformed {
                what: "a doorbell register's offset",
                value: offset as u64,
            })?;
        Ok(Register {
            start: start.cast(),
            tapped: self.tap.is_some(),
            page: Arc::clone(self),
        })
    }

    /// The 32-bit register at `offset`.
    pub fn narrow_register(self: &Arc<Self>, offset: usize) -> Result<NarrowRegister> {
        Ok(NarrowRegister(self.register_of::<u32>(offset, 1)?))
    }
}

impl fmt::Debug for RegisterPage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RegisterPage(mmap offset {:#x})", self.mmap_offset)
    }
}

/// A doorbell or BlueFlame register. Barriers and locking are the caller's.
#[derive(Clone, Debug)]
pub struct Register {
    start: NonNull<u64>,
    tapped: bool,
    page: Arc<RegisterPage>,
}

// SAFETY: `page` keeps the mapping alive, and any thread may store to a device register.
unsafe impl Send for Register {}
// SAFETY: the stores are volatile and go to a device; the program never reads them.
unsafe impl Sync for Register {}

impl Register {
    /// The register's address, for a program that stores to it itself.
    pub fn address(&self) -> NonNull<u8> {
        self.start.cast()
    }

    /// The address and the mmap offset of its page.
    pub fn page(&self) -> (NonNull<u8>, u64) {
        (self.page.pages.start(), self.page.mmap_offset)
    }

    /// Its own mmap offset.
    pub fn mmap_offset(&self) -> u64 {
        let (page, offset) = self.page();
        offset.wrapping_add((self.start.addr().get() - page.addr().get()) as u64)
    }

    /// Stores one 64-bit doorbell at the register's start.
    #[inline(always)]
    pub fn ring(&self, value: [u8; 8]) {
        // SAFETY: a register holds at least one word.
        unsafe { self.write(0, value) };
    }

    /// Stores one doorbell at `offset` bytes into the register.
    ///
    /// An emulated adapter is handed it at once instead: some registers are shared and carry
    /// increments, so they could not be read later. That branch is all that hardware pays.
    ///
    /// # Safety
    ///
    /// `offset` is a multiple of eight and less than the register's length.
    #[inline(always)]
    pub unsafe fn write(&self, offset: usize, value: [u8; 8]) {
        // SAFETY: the caller keeps `offset` inside the register.
        let target = unsafe { self.start.byte_add(offset) };
        if self.tapped {
            return self.hand_over(target, value);
        }
        // SAFETY: `target` is an aligned word of a live mapping.
        unsafe { target.write_volatile(u64::from_ne_bytes(value)) };
    }

    /// Whether stores reach an adapter. An emulated one takes only what goes through `write`.
    pub fn is_mapped(&self) -> bool {
        !self.tapped
    }

    /// Copies the 64 bytes at `block` to `offset` bytes into the register.
    ///
    /// They are loaded first and then stored back to back, in ascending order, so that a
    /// write-combining buffer takes them whole. `memcpy` promises neither.
    ///
    /// # Safety
    ///
    /// The block is readable, fits the register at `offset`, and both are aligned to 64 bytes.
    #[inline(always)]
    pub unsafe fn write_block(&self, offset: usize, block: NonNull<u8>) {
        // SAFETY: the caller's promise. The base instruction sets include SSE2 and NEON.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!(
                "movaps {a}, [{from}]",
                "movaps {b}, [{from} + 16]",
                "movaps {c}, [{from} + 32]",
                "movaps {d}, [{from} + 48]",
                "movaps [{to} + {offset}], {a}",
                "movaps [{to} + {offset} + 16], {b}",
                "movaps [{to} + {offset} + 32], {c}",
                "movaps [{to} + {offset} + 48], {d}",
                from = in(reg) block.as_ptr(),
                to = in(reg) self.start.as_ptr(),
                offset = in(reg) offset,
                a = out(xmm_reg) _,
                b = out(xmm_reg) _,
                c = out(xmm_reg) _,
                d = out(xmm_reg) _,
                options(nostack, preserves_flags),
            );
            // One instruction, which some cores need if they are to combine the stores.
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!(
                "ld4 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{from}]",
                "st4 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{to}]",
                from = in(reg) block.as_ptr(),
                to = in(reg) self.start.byte_add(offset).as_ptr(),
                out("v0") _,
                out("v1") _,
                out("v2") _,
                out("v3") _,
                options(nostack, preserves_flags),
            );
        }
    }

    #[cold]
    #[inline(never)]
    fn hand_over(&self, target: NonNull<u64>, value: [u8; 8]) {
        let page = &*self.page;
        let within = target.addr().get() - page.pages.start().addr().get();
        if let Some(tap) = &page.tap {
            tap(page.mmap_offset.wrapping_add(within as u64), value);
        }
    }
}

/// What a write-combining buffer takes whole.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub(crate) struct Block(pub(crate) [u64; 8]);

/// Stores a block in ascending order, from words that are in registers, with `bits` set in the first.
///
/// # Safety
///
/// `target` is aligned and writable.
#[inline(always)]
pub(crate) unsafe fn write_words(target: NonNull<Block>, mut words: [u64; 8], bits: u64) {
    words[0] |= bits;
    #[cfg(target_arch = "x86_64")]
    for (index, word) in words.into_iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { target.cast::<u64>().add(index).write_volatile(word) };
    }
    // One instruction, as in `write_block`. It interleaves the vectors' lanes.
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the caller's promise, and any two words are a vector.
    unsafe {
        use std::arch::aarch64::uint64x2_t;
        let lanes =
            |low: usize| std::mem::transmute::<[u64; 2], uint64x2_t>([words[low], words[low + 4]]);
        std::arch::asm!(
            "st4 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{to}]",
            to = in(reg) target.as_ptr(),
            in("v0") lanes(0),
            in("v1") lanes(1),
            in("v2") lanes(2),
            in("v3") lanes(3),
            options(nostack, preserves_flags),
        );
    }
}

/// The same in half as many stores. It suits a block that comes from memory, or will be copied
/// again: a load that spans two recent stores stalls.
///
/// # Safety
///
/// As for [`write_words`].
#[inline(always)]
pub(crate) unsafe fn write_pairs(target: NonNull<Block>, words: [u64; 8], bits: u64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's promise. Any two words are a vector, and SSE2 is always there.
    unsafe {
        use std::arch::x86_64::{__m128i, _mm_cvtsi64_si128, _mm_or_si128};
        let mut pairs = std::mem::transmute::<[u64; 8], [__m128i; 4]>(words);
        pairs[0] = _mm_or_si128(pairs[0], _mm_cvtsi64_si128(bits.cast_signed()));
        for (index, pair) in pairs.into_iter().enumerate() {
            target.cast::<__m128i>().add(index).write_volatile(pair);
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the caller's promise.
    unsafe {
        write_words(target, words, bits);
    }
}

/// A doorbell register of 32 bits.
#[derive(Debug)]
pub struct NarrowRegister(Register);

impl NarrowRegister {
    /// The register's address, for a program that stores to it itself.
    pub fn address(&self) -> Result<NonNull<u32>> {
        match self.0.tapped {
            true => Err(Error::Unsupported("storing to this emulated doorbell")),
            false => Ok(self.0.start.cast()),
        }
    }

    /// Stores `value`, little-endian. An emulated adapter is handed it, followed by zeros.
    #[inline(always)]
    pub fn ring(&self, value: u32) {
        let Self(register) = self;
        if register.tapped {
            return register.hand_over(register.start, u64::from(value).to_le_bytes());
        }
        // SAFETY: it is an aligned word of a live mapping.
        unsafe { register.start.cast::<u32>().write_volatile(value.to_le()) };
    }
}
