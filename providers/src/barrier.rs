//! Ordering between the CPU and a device, named for its purpose and written per architecture.
//!
//! Rust's fences order CPUs against each other and promise nothing about devices. Each barrier
//! here is also a compiler barrier, since an `asm!` block may touch any memory.

#![allow(unsafe_code)]

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("device barriers are written for x86-64 and aarch64 only");

macro_rules! barrier {
    (x86_64: $x86_64:literal, aarch64: $aarch64:literal) => {
        // SAFETY: a barrier instruction changes no register and no memory.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!($x86_64, options(nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!($aarch64, options(nostack, preserves_flags));
        }
    };
}

/// The device sees earlier stores to memory before later ones: a WQE before the doorbell record
/// or link that announces it.
///
/// x86-64 keeps stores to write-back memory in order. aarch64 needs a store barrier over the
/// outer shareable domain, which holds the device.
#[inline(always)]
pub fn to_device() {
    barrier!(x86_64: "", aarch64: "dmb oshst");
}

/// Later loads and stores wait for earlier loads: a CQE's fields and the received bytes are read
/// after its owner bit, and the CQE is read before it is handed back.
///
/// x86-64 lets no load or store pass an earlier load of write-back memory, and DMA is coherent.
/// aarch64 needs a load barrier over the outer shareable domain.
#[inline(always)]
pub fn from_device() {
    barrier!(x86_64: "", aarch64: "dmb oshld");
}

/// Earlier stores are out before later ones where either goes to a write-combining mapping: the
/// doorbell record before a BlueFlame copy, and that copy before the register is used again.
///
/// On both architectures write-combining stores are weakly ordered, and linger in the CPU until
/// they are pushed out.
#[inline(always)]
pub fn write_combining() {
    barrier!(x86_64: "sfence", aarch64: "dsb st");
}
