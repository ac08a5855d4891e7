//! What links need from the process: its id without a system call, descriptors that a fork doesn't
//! pass on, a hook at exit, and a thread that gets a CPU promptly.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use once_cell::race::OnceRef;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// Holds the process id, or zero after a fork.
static ID: OnceRef<'static, AtomicU32> = OnceRef::new();

const WORD_BITS: usize = u64::BITS as usize;
/// A bit for each [`Unforked`] descriptor, up to Linux's default for `fs.nr_open`.
static UNFORKED: [AtomicU64; (1 << 20) / WORD_BITS] = [const { AtomicU64::new(0) }; _];
static UNFORKED_WORDS: AtomicUsize = AtomicUsize::new(0);

/// The id of the calling process.
#[inline]
pub(crate) fn id() -> u32 {
    let word = ID.get_or_init(watch_forks);
    match word.load(Relaxed) {
        0 => {
            let id = std::process::id();
            word.store(id, Relaxed);
            id
        }
        id => id,
    }
}

/// `MADV_WIPEONFORK` covers a raw `clone`, and the handler covers kernels that ignore the advice.
#[cold]
fn watch_forks() -> &'static AtomicU32 {
    static FALLBACK: AtomicU32 = AtomicU32::new(0);
    let (size, protection) = (size_of::<u32>(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the handler is async-signal-safe. The page is new, zeroed and never unmapped.
    unsafe {
        libc::pthread_atfork(None, None, Some(forked));
        match mm::mmap_anonymous(std::ptr::null_mut(), size, protection, MapFlags::PRIVATE) {
            Ok(page) => {
                let _ = mm::madvise(page, size, Advice::LinuxWipeOnFork);
                AtomicU32::from_ptr(page.cast())
            }
            Err(_) => &FALLBACK,
        }
    }
}

extern "C" fn forked() {
    if let Some(word) = ID.get() {
        word.store(0, Relaxed);
    }
    for (index, word) in UNFORKED[..UNFORKED_WORDS.load(Relaxed)].iter().enumerate() {
        let bits = word.swap(0, Relaxed);
        for bit in (0..WORD_BITS).filter(|bit| bits >> bit & 1 != 0) {
            // SAFETY: its owner is part of an inherited device or manager, which a child never uses or drops.
            unsafe { rustix::io::close((index * WORD_BITS + bit) as i32) };
        }
    }
}

/// A socket of a device, which a forked child closes at once. Peers learn of a process's death
/// from its sockets, and a child that kept them would make it look alive.
#[derive(Debug)]
pub(crate) struct Unforked(OwnedFd);

impl Unforked {
    pub(crate) fn new(fd: impl Into<OwnedFd>) -> Self {
        let socket = Self(fd.into());
        if let Some((index, bit)) = socket.place() {
            UNFORKED_WORDS.fetch_max(index + 1, SeqCst);
            UNFORKED[index].fetch_or(bit, SeqCst);
        }
        socket
    }

    fn place(&self) -> Option<(usize, u64)> {
        let fd = self.0.as_raw_fd() as usize;
        (fd / WORD_BITS < UNFORKED.len()).then(|| (fd / WORD_BITS, 1 << (fd % WORD_BITS)))
    }
}

impl AsFd for Unforked {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Unforked {
    fn drop(&mut self) {
        if let Some((index, bit)) = self.place() {
            UNFORKED[index].fetch_and(!bit, SeqCst);
        }
    }
}

pub(super) fn at_exit(hook: extern "C" fn()) {
    // SAFETY: the hook is a safe function, and the C library runs it before unloading its code.
    unsafe { libc::atexit(hook) };
}

/// Asks for a short time slice. From Linux 6.12 on, that lets the calling thread preempt a spinning
/// one when it wakes. It gets no larger share of the CPU, and needs no privilege.
pub(super) fn shorten_time_slice() {
    const SLICE: Duration = Duration::from_micros(100);
    const THIS_THREAD: libc::c_long = 0;
    const NO_FLAGS: libc::c_long = 0;
    let size = size_of::<libc::sched_attr>();
    // SAFETY: zeros are a valid `sched_attr`, and both calls get its address and size.
    unsafe {
        let mut attr: libc::sched_attr = std::mem::zeroed();
        let get = libc::SYS_sched_getattr;
        if libc::syscall(get, THIS_THREAD, &raw mut attr, size, NO_FLAGS) == 0
            && attr.sched_policy == libc::SCHED_OTHER as u32
        {
            attr.sched_runtime = SLICE.as_nanos() as u64;
            let set = libc::SYS_sched_setattr;
            libc::syscall(set, THIS_THREAD, &raw const attr, NO_FLAGS);
        }
    }
}
