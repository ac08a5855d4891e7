//! Where the library meets the operating system: device files, netlink, sysfs, pages and forks.

mod channel;
mod chardev;
pub(crate) mod env;
mod epoch;
mod held_events;
mod idle;
pub(crate) mod interfaces;
mod lock;
pub(crate) mod log;
pub(crate) mod memlock;
pub(crate) mod neighbour;
pub(crate) mod netlink;
pub(crate) mod pages;
#[cfg(feature = "tokio")]
pub(crate) mod reactor;
pub(crate) mod sync;
pub(crate) mod sysfs;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) use channel::Channel;
pub(crate) use chardev::KernelDevice;
pub(crate) use epoch::{Epoch, PerProcess};
pub(crate) use held_events::HeldEvents;
pub(crate) use idle::IdleHook;
pub(crate) use lock::lock;

/// Text from outside, with its control characters escaped so that it is safe to print.
pub(crate) fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for character in String::from_utf8_lossy(bytes).chars() {
        if character.is_control() {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}

/// The size of an ordinary page. Asking libc each time would show in the cost of a registration.
#[inline]
pub(crate) fn page_size() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    // No lock, which a forked child could inherit taken.
    if SIZE.load(Relaxed) == 0 {
        SIZE.store(rustix::param::page_size(), Relaxed);
    }
    SIZE.load(Relaxed)
}
