//! The C symbols: those of libc that lead to a device, and three for test programs.
//!
//! Whatever doesn't concern the device goes straight to the kernel. `open` and `ioctl` are
//! variadic in C, which on x86-64 passes their arguments as a fixed list would.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_long, c_uint, c_ulong, c_void};
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;

use uverbs_abi::ioctl::{Header, RDMA_VERBS_IOCTL};
use uverbs_abi::mlx5::mmap::Command as Mlx5Page;
use uverbs_emulator::{Errno, File, Model};

use crate::trace::Command;
use crate::{WITNESS, Witness, die, lock, sysfs, trap};

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

extern "C" fn start() {
    let witness = Witness::from_environment().unwrap_or_else(|error| die(&error));
    WITNESS.get_or_init(|| witness);
}

fn fail(errno: Errno) -> c_int {
    // SAFETY: libc gives each thread an errno of its own.
    unsafe { *libc::__errno_location() = errno.raw_os_error() };
    -1
}

/// `path`, or its stand-in if it names the device.
///
/// # Safety
///
/// `path` is null or a C string.
unsafe fn redirect(path: *const c_char) -> *const c_char {
    // SAFETY: the caller's promise.
    let is_node = !path.is_null() && unsafe { CStr::from_ptr(path) } == sysfs::NODE;
    if is_node {
        sysfs::STAND_IN.as_ptr()
    } else {
        path
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stat(path: *const c_char, into: *mut libc::stat) -> c_int {
    // SAFETY: the caller's arguments, under libc's contract.
    unsafe { libc::fstatat(libc::AT_FDCWD, redirect(path), into, 0) }
}

/// `stat`, in libraries that were built for a glibc before 2.33.
#[unsafe(no_mangle)]
unsafe extern "C" fn __xstat(_version: c_int, path: *const c_char, into: *mut libc::stat) -> c_int {
    // SAFETY: the same function; x86-64 has had only one layout.
    unsafe { stat(path, into) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn statx(
    directory: c_int,
    path: *const c_char,
    flags: c_int,
    mask: c_uint,
    into: *mut c_void,
) -> c_int {
    // SAFETY: the caller's arguments, under libc's contract.
    unsafe {
        libc::syscall(
            libc::SYS_statx,
            directory,
            redirect(path),
            flags,
            mask,
            into,
        ) as c_int
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the caller's arguments, under libc's contract.
    let (target, fd) = unsafe {
        (
            redirect(path),
            libc::openat(libc::AT_FDCWD, redirect(path), flags, mode),
        )
    };
    let Some(witness) = WITNESS.get().filter(|_| target != path && fd >= 0) else {
        return fd;
    };
    let file = witness
        .device
        .open()
        .unwrap_or_else(|errno| die(&errno.into()));
    lock(&witness.files).insert(fd, Arc::new(file));
    fd
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the same function.
    unsafe { open(path, flags, mode) }
}

#[unsafe(no_mangle)]
extern "C" fn dup(fd: c_int) -> c_int {
    // SAFETY: no memory is involved.
    note_copy(fd, unsafe { libc::syscall(libc::SYS_dup, fd) as c_int })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fcntl(fd: c_int, command: c_int, argument: c_ulong) -> c_int {
    // SAFETY: the caller's arguments.
    let result = unsafe { libc::syscall(libc::SYS_fcntl, fd, command, argument) as c_int };
    match command {
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => note_copy(fd, result),
        _ => result,
    }
}

fn note_copy(fd: c_int, copy: c_int) -> c_int {
    if let Some((witness, file)) = device_file(fd).filter(|_| copy >= 0) {
        lock(&witness.files).insert(copy, file);
    }
    copy
}

#[unsafe(no_mangle)]
unsafe extern "C" fn close(fd: c_int) -> c_int {
    let file = WITNESS
        .get()
        .map(|witness| lock(&witness.files).remove(&fd));
    drop(file);
    // SAFETY: the caller's descriptor.
    unsafe { libc::syscall(libc::SYS_close, fd) as c_int }
}

/// Refuses RDMA netlink, which would list the machine's own devices.
#[unsafe(no_mangle)]
extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    if (domain, protocol) == (libc::AF_NETLINK, libc::NETLINK_RDMA) {
        return fail(Errno::PROTONOSUPPORT);
    }
    // SAFETY: no memory is involved.
    unsafe { libc::syscall(libc::SYS_socket, domain, kind, protocol) as c_int }
}

fn device_file(fd: c_int) -> Option<(&'static Witness, Arc<File>)> {
    let witness = WITNESS.get()?;
    Some((witness, witness.file(fd)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, number: c_ulong, argument: *mut c_void) -> c_int {
    let Some((witness, file)) = device_file(fd).filter(|_| number as u32 == RDMA_VERBS_IOCTL)
    else {
        // SAFETY: the caller's arguments, under libc's contract.
        return unsafe { libc::syscall(libc::SYS_ioctl, fd, number, argument) as c_int };
    };
    // SAFETY: this ioctl's argument is a header that states its length, attributes included.
    let request = unsafe {
        let length = argument.cast::<Header>().read_unaligned().length;
        std::slice::from_raw_parts_mut(argument.cast(), length.into())
    };
    let is_watched = witness.trace.is_some() || witness.paused.is_some();
    let command = is_watched.then(|| Command::before(request)).flatten();
    // SAFETY: the caller has made the kernel the very same promises.
    if let Err(errno) = unsafe { file.ioctl(request) } {
        return fail(errno);
    }
    if let Some(command) = command.and_then(|command| command.after(request)) {
        if let Some(paused) = &witness.paused {
            lock(paused).command(&command);
        }
        witness.record(|trace| trace.command(&command));
    }
    0
}

/// A page of the device is a private copy: enough for doorbells and the clock's constants, but not
/// for device memory. An EFA's rings are shared.
#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    hint: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: c_long,
) -> *mut c_void {
    let map = |protection: c_int, flags: c_int, fd: c_int, offset: c_long| {
        let (protection, flags, fd) = (
            c_long::from(protection),
            c_long::from(flags),
            c_long::from(fd),
        );
        // SAFETY: the caller's address and length, under libc's contract.
        let address =
            unsafe { libc::syscall(libc::SYS_mmap, hint, length, protection, flags, fd, offset) };
        with_exposed_provenance_mut::<c_void>(address as usize)
    };
    let Some((witness, file)) = device_file(fd).filter(|_| flags & libc::MAP_ANONYMOUS == 0) else {
        return map(protection, flags, fd, offset);
    };
    let original = match file.mmap(offset as u64, length) {
        Ok(original) => original,
        Err(errno) => return with_exposed_provenance_mut(fail(errno) as usize),
    };
    if witness.device.config().model == Model::Efa {
        // SAFETY: with no old size this maps shared pages a second time, and fails for others.
        let ring =
            unsafe { libc::mremap(original.as_ptr().cast(), 0, length, libc::MREMAP_MAYMOVE) };
        if ring != libc::MAP_FAILED {
            witness.mapped(offset as u64, ring.expose_provenance() as u64);
            return ring;
        }
    }
    let copy = map(
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        -1,
        0,
    );
    if copy == libc::MAP_FAILED {
        return copy;
    }
    let is_data = witness.device.config().model == Model::Mlx5
        && matches!(
            Mlx5Page::from_offset(offset as u64, trap::PAGE_SIZE),
            Some((
                Mlx5Page::CoreClock | Mlx5Page::ClockInfo | Mlx5Page::DeviceMemory,
                _
            ))
        );
    // SAFETY: `copy` is new, and `length` bytes long; so is a page of registers.
    unsafe {
        if is_data {
            copy.cast::<u8>()
                .copy_from(original.as_ptr(), length.min(original.size()));
        } else if witness.paused.is_none() {
            trap::guard(copy.cast(), &file, offset as u64);
        }
    }
    copy
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    hint: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: c_long,
) -> *mut c_void {
    // SAFETY: the same function.
    unsafe { mmap(hint, length, protection, flags, fd, offset) }
}

/// Adds a line to the trace.
#[unsafe(no_mangle)]
unsafe extern "C" fn witness_note(line: *const c_char) {
    if let Some(witness) = WITNESS.get() {
        // SAFETY: the caller passes a C string.
        let line = unsafe { CStr::from_ptr(line) }.to_string_lossy();
        witness.record(|trace| trace.note(&line));
    }
}

/// Adds to the trace all that has changed in the rings and records.
#[unsafe(no_mangle)]
extern "C" fn witness_look() {
    if let Some(witness) = WITNESS.get() {
        witness.record(crate::trace::Trace::look);
    }
}

/// Completes the next `count` sends or receives of a QP, in place of an adapter whose doorbells
/// are ignored. False if there is no such QP.
///
/// # Safety
///
/// The QP and its CQ exist, the requests were posted, and the CQ has room.
#[unsafe(no_mangle)]
unsafe extern "C" fn witness_complete(qp_number: u32, sends: bool, count: u32) -> bool {
    let Some(paused) = WITNESS.get().and_then(|witness| witness.paused.as_ref()) else {
        return false;
    };
    let mut paused = lock(paused);
    // SAFETY: the caller's promise.
    (0..count).all(|_| unsafe { paused.complete(qp_number, sends) }.is_some())
}
