//! Hints that keep rare cases out of the fast path.

#![allow(unsafe_code)]

/// Tells the compiler to favour the other branches, when it lays out code and assigns registers.
#[cold]
#[inline]
pub fn unlikely() {
    // A branch with nothing in it would be turned into arithmetic, which the common case pays for.
    // SAFETY: it has no instructions.
    unsafe { std::arch::asm!("", options(nomem, nostack, preserves_flags)) };
}

/// Runs `work` in a function of its own.
#[inline(never)]
pub fn outlined<T>(work: impl FnOnce() -> T) -> T {
    work()
}
