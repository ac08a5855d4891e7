//! The files of emulated devices: what `libuverbs-preload.so` needs of this library.

#[path = "../../preload/src/hooks.rs"]
mod hooks;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::io::{Seek, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};

use hooks::{Hooks, Place};
use once_cell::race::OnceBox;
use rustix::event::epoll;
use rustix::fs::{MemfdFlags, OFlags, SealFlags};
use rustix::io::{DupFlags, Errno, FdFlags};
use uverbs::internal::{self, RequestedDevice};
use uverbs_emulator::cm;
use uverbs_emulator::files::{self, Tree};

use crate::boundary::{Failure, Result, guard, or_errno};

const _: () = assert!(hooks::MANAGER_MODE == libc::S_IFSOCK | cm::FILE_MODE);
const _: () = assert!(hooks::LIVE_MODE == libc::S_IFREG | files::LIVE_MODE);

#[unsafe(no_mangle)]
extern "C" fn uverbs_emulator_hooks() -> &'static Hooks {
    &Hooks {
        locate,
        refresh,
        open_manager,
        command,
        release_tcp_port,
    }
}

struct Files {
    tree: Tree,
    devices: Vec<&'static RequestedDevice>,
}

/// Laid out once, at the first use. A forked child keeps its parent's.
static FILES: OnceBox<Option<Files>> = OnceBox::new();

fn lay_out() -> Option<Files> {
    let devices = RequestedDevice::list()
        .inspect_err(|error| internal::warn(error))
        .ok()?;
    let settings: Vec<_> = devices.iter().map(|it| (it.config(), it.unit())).collect();
    let warn = |cause: &_| {
        internal::warn(&format_args!(
            "the emulated devices have no files; set TMPDIR: {cause}"
        ));
    };
    let tree = (!devices.is_empty()).then(|| Tree::lay_out(&settings))?;
    Some(Files {
        tree: tree.inspect_err(warn).ok()?,
        devices,
    })
}

fn files() -> Option<&'static Files> {
    let first_use = || Box::new(guard(|_| None, || Ok(lay_out())));
    FILES.get_or_init(first_use).as_ref()
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::Quiet(errno.raw_os_error())
    }
}

unsafe extern "C" fn locate(path: *const c_char, root: &mut *const c_char) -> Place {
    // SAFETY: the caller passes a C string, and `getenv` gives one or null.
    let (path, settings) = unsafe {
        let settings = libc::getenv(c"UVERBS_EMULATE".as_ptr()).as_ref();
        let settings = settings.map(|start| CStr::from_ptr(start));
        (
            CStr::from_ptr(path).to_bytes(),
            settings.unwrap_or_default(),
        )
    };
    let may_be_ours = FILES.get().is_some() || files::may_be_emulated(path, settings.to_bytes());
    let Some(Files { tree, .. }) = may_be_ours.then(files).flatten() else {
        return Place::Elsewhere;
    };
    *root = tree.root().as_ptr();
    match tree.locate(path) {
        None => Place::Elsewhere,
        Some(files::Place::Tree) => Place::Tree,
        Some(files::Place::Node) => Place::Node,
        Some(files::Place::Manager) => Place::Manager,
    }
}

/// Makes `fd` name the file of `new`, with the flags that it was opened with.
///
/// # Safety
///
/// `fd` is open, and is the caller's.
unsafe fn replace(fd: c_int, new: &OwnedFd) -> Result<()> {
    // SAFETY: the caller's promise. It is not closed here.
    let mut fd = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(fd) });
    let mut flags = DupFlags::empty();
    flags.set(
        DupFlags::CLOEXEC,
        rustix::io::fcntl_getfd(&*fd)?.contains(FdFlags::CLOEXEC),
    );
    rustix::fs::fcntl_setfl(new, rustix::fs::fcntl_getfl(&*fd)? & OFlags::NONBLOCK)?;
    Ok(rustix::io::dup3(new, &mut fd, flags)?)
}

unsafe extern "C" fn refresh(fd: c_int) -> c_int {
    or_errno(|| {
        let mut key = [0; 512];
        // SAFETY: the caller has just opened it.
        let length = rustix::io::pread(unsafe { BorrowedFd::borrow_raw(fd) }, &mut key, 0);
        let key = str::from_utf8(&key[..length.unwrap_or(0)]).unwrap_or_default();
        let live = files().and_then(|files| Some((files, files.tree.live_file(key)?)));
        let Some((files, (position, read))) = live else {
            return Ok(());
        };
        let device = files.devices[position]
            .device()
            .inspect_err(|error| internal::warn(error))?;
        let contents = match read(&device) {
            Some(text) => sealed(&text)?,
            // Reading this fails with `EINVAL`.
            None => epoll::create(epoll::CreateFlags::CLOEXEC)?,
        };
        // SAFETY: as above.
        unsafe { replace(fd, &contents) }
    })
}

fn sealed(text: &str) -> Result<OwnedFd> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(rustix::fs::memfd_create("uverbs-sysfs", flags)?);
    let filled = file.write_all(text.as_bytes()).and_then(|()| file.rewind());
    filled.map_err(|_| Errno::NOMEM)?;
    rustix::fs::fcntl_add_seals(
        &file,
        SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK,
    )?;
    Ok(file.into())
}

unsafe extern "C" fn open_manager(fd: c_int, number: &mut u64) -> c_int {
    or_errno(|| {
        let devices = RequestedDevice::list()?
            .into_iter()
            .map(RequestedDevice::device);
        let devices = devices
            .collect::<uverbs::Result<_>>()
            .inspect_err(|error| internal::warn(error))?;
        *number = files::manager_number();
        // SAFETY: the caller has just opened it.
        unsafe { replace(fd, &cm::File::open(devices, cm::Caller::C)?.into_fd()) }
    })
}

unsafe extern "C" fn command(fd: c_int, bytes: *const c_void, size: usize) -> c_int {
    // SAFETY: the program answers for where its command points, as it would to the kernel.
    or_errno(|| Ok(unsafe { cm::write(fd, bytes.expose_provenance() as u64, size) }?))
}

extern "C" fn release_tcp_port(port: u16) -> bool {
    guard(|_| false, || Ok(cm::release_tcp_port(port)))
}
