//! Catches stores to doorbell pages, one instruction at a time.
//!
//! A page is kept inaccessible and full of a filler. On a fault it is opened and the processor is
//! told to trap after one instruction. Whatever then differs from the filler was stored. Both
//! signals are synchronous, and come from a provider's posting code, so the handlers may allocate.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::{Arc, Mutex, Once, Weak};
use std::{io, mem};

use uverbs_abi::mlx5::doorbell::BLUEFLAME_OFFSET;
use uverbs_emulator::File;

use crate::{WITNESS, die, lock};

pub(crate) const PAGE_SIZE: usize = 4096;
/// Half a BlueFlame register. Only a store to its start is a doorbell; the rest is a copy of a WQE.
pub(crate) const BLUEFLAME_BUFFER: usize = 256;

const FILLER: u8 = 0xa5;
const WORD: usize = size_of::<u64>();
/// The most that one instruction stores.
const WIDEST_STORE: usize = 64;
const TRAP_FLAG: i64 = 1 << 8;

#[derive(Clone)]
struct Page {
    start: usize,
    file: Weak<File>,
    mmap_offset: u64,
}

/// Oldest first, so that an address that was mapped again finds its newest use.
static PAGES: Mutex<Vec<Page>> = Mutex::new(Vec::new());

thread_local! {
    /// The page that is open for one instruction, and where in it that instruction stores.
    static STEP: Cell<Option<(Page, usize)>> = const { Cell::new(None) };
}

/// Sends every store to `page` to `file`.
///
/// # Safety
///
/// `page` is a writable page that holds nothing else.
pub(crate) unsafe fn guard(page: *mut u8, file: &Arc<File>, mmap_offset: u64) {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        handle(libc::SIGSEGV, on_fault);
        handle(libc::SIGTRAP, on_step);
    });
    // SAFETY: the caller's promise.
    unsafe { page.write_bytes(FILLER, PAGE_SIZE) };
    let page = Page {
        start: page.expose_provenance(),
        file: Arc::downgrade(file),
        mmap_offset,
    };
    page.protect(libc::PROT_NONE);
    lock(&PAGES).push(page);
}

impl Page {
    fn protect(&self, protection: c_int) {
        // SAFETY: the page holds registers only, and was just mapped or just stored to.
        if unsafe {
            libc::mprotect(
                with_exposed_provenance_mut(self.start),
                PAGE_SIZE,
                protection,
            )
        } != 0
        {
            die(&io::Error::last_os_error());
        }
    }
}

fn handle(signal: c_int, handler: extern "C" fn(c_int, &libc::siginfo_t, &mut libc::ucontext_t)) {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature for `SA_SIGINFO`.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler as *const c_void as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(signal, &action, null_mut());
    }
}

extern "C" fn on_fault(signal: c_int, info: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    // SAFETY: a fault has an address.
    let address = unsafe { info.si_addr() }.addr();
    let (start, offset) = (address - address % PAGE_SIZE, address % PAGE_SIZE);
    let Some(page) = lock(&PAGES)
        .iter()
        .rfind(|page| page.start == start)
        .cloned()
    else {
        // SAFETY: it is a real crash, which the instruction now repeats without this handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
        return;
    };
    page.protect(libc::PROT_READ | libc::PROT_WRITE);
    STEP.set(Some((page, offset - offset % WORD)));
    context.uc_mcontext.gregs[libc::REG_EFL as usize] |= TRAP_FLAG;
}

extern "C" fn on_step(_: c_int, _: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    context.uc_mcontext.gregs[libc::REG_EFL as usize] &= !TRAP_FLAG;
    let (Some((page, first)), Some(witness)) = (STEP.take(), WITNESS.get()) else {
        return;
    };
    let mut stores = Vec::new();
    for offset in (first..PAGE_SIZE.min(first + WIDEST_STORE)).step_by(WORD) {
        let word = with_exposed_provenance_mut::<[u8; WORD]>(page.start + offset);
        // SAFETY: the word lies in the page, which is open.
        match unsafe { word.replace([FILLER; WORD]) } {
            value if offset == first || value != [FILLER; WORD] => stores.push((offset, value)),
            _ => break,
        }
    }
    page.protect(libc::PROT_NONE);
    for (offset, value) in stores {
        witness.record(|trace| trace.store(offset, value));
        let is_doorbell = offset < BLUEFLAME_OFFSET || offset.is_multiple_of(BLUEFLAME_BUFFER);
        if let Some(file) = page.file.upgrade().filter(|_| is_doorbell) {
            file.mmio_write(page.mmap_offset + offset as u64, value);
        }
    }
}
