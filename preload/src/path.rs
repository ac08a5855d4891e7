//! Redirecting the paths of emulated devices.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

use crate::hooks::{LIVE_MODE, Place};
use crate::manager;
use crate::next::{Outcome, errno, hooks, keeping_errno, status};

/// Whether a path begins as those of emulated devices do.
pub(crate) fn is_candidate(path: &CStr) -> bool {
    let bytes = path.to_bytes();
    let mut parts = (bytes.split(|&byte| byte == b'/')).filter(|part| !matches!(*part, [] | b"."));
    let mut next = || parts.next().unwrap_or_default();
    bytes.starts_with(b"/")
        && match (next(), next(), next()) {
            (b"dev", b"infiniband", _) | (b"sys", b"bus", b"pci") => true,
            (b"sys", b"class", b"misc") => next() == b"rdma_cm",
            (b"sys", b"class", class) => class.starts_with(b"infiniband"),
            (b"sys", b"devices", root) => root.starts_with(b"pci"),
            _ => false,
        }
}

/// A path that leads to an emulated file.
#[derive(Clone, Copy)]
pub(crate) struct Emulated<'p> {
    path: &'p CStr,
    root: &'static CStr,
    place: Place,
}

impl<'p> Emulated<'p> {
    /// # Safety
    ///
    /// `path` is null or a C string.
    pub(crate) unsafe fn find(path: *const c_char) -> Option<Self> {
        // SAFETY: the caller's promise.
        let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) });
        let path = path.filter(|path| is_candidate(path))?;
        let (locate, mut root) = (hooks()?.locate, ptr::null());
        // SAFETY: it takes a C string.
        let place = keeping_errno(|| unsafe { locate(path.as_ptr(), &mut root) });
        // SAFETY: in that case it has stored a C string that lasts.
        let root = (place != Place::Elsewhere).then(|| unsafe { CStr::from_ptr(root) })?;
        Some(Self { path, root, place })
    }

    /// The same, after a system call on `path` has had `outcome`. So a pointer that the kernel
    /// refuses is never followed here.
    ///
    /// # Safety
    ///
    /// The call has just been made.
    unsafe fn find_after<R: Outcome>(path: *const c_char, outcome: R) -> Option<Self> {
        let was_read = outcome != R::FAILED
            || matches!(
                errno(),
                libc::ENOENT | libc::EACCES | libc::EPERM | libc::EROFS
            );
        // SAFETY: the kernel has read the path to its end.
        was_read.then(|| unsafe { Self::find(path) })?
    }

    /// Makes `call` on the file that stands for this one. For a node, any character device does.
    #[cold]
    #[inline(never)]
    pub(crate) fn call<R: Outcome>(self, call: impl Fn(*const c_char) -> R) -> R {
        if self.place != Place::Tree {
            return call(c"/dev/null".as_ptr());
        }
        let (root, path) = (self.root.to_bytes(), self.path.to_bytes_with_nul());
        let mut buffer = [0; libc::PATH_MAX as usize];
        let Some(joined) = buffer.get_mut(..root.len() + path.len()) else {
            return R::failure(libc::ENAMETOOLONG);
        };
        joined[..root.len()].copy_from_slice(root);
        joined[root.len()..].copy_from_slice(path);
        call(joined.as_ptr().cast())
    }
}

/// Makes a system call that changes no file, and makes it again if its path is emulated.
///
/// # Safety
///
/// `call` passes its argument to the kernel as a path.
pub(crate) unsafe fn inspect<R: Outcome>(
    path: *const c_char,
    call: impl Fn(*const c_char) -> R,
) -> R {
    let outcome = call(path);
    // SAFETY: the call has just been made.
    unsafe { Emulated::find_after(path, outcome) }.map_or(outcome, |file| file.call(call))
}

/// Calls a function that reads `path` itself.
///
/// # Safety
///
/// `path` is null or a C string.
pub(crate) unsafe fn redirect<R: Outcome>(
    path: *const c_char,
    call: impl Fn(*const c_char) -> R,
) -> R {
    // SAFETY: the caller's promise.
    match unsafe { Emulated::find(path) } {
        Some(file) => file.call(call),
        None => call(path),
    }
}

/// Calls a function that gives the canonical path, and takes the folder out of its result.
///
/// # Safety
///
/// `path` is null or a C string. `call` returns null, or a C string that is the caller's.
pub(crate) unsafe fn resolve(
    path: *const c_char,
    call: impl Fn(*const c_char) -> *mut c_char,
) -> *mut c_char {
    // SAFETY: the caller's promise.
    let Some(file) = (unsafe { Emulated::find(path) }) else {
        return call(path);
    };
    // A node has an empty file in the tree, so that it is listed and resolves to itself.
    let resolved = Emulated {
        place: Place::Tree,
        ..file
    }
    .call(call);
    if !resolved.is_null() {
        // SAFETY: it is a C string.
        let whole = unsafe { CStr::from_ptr(resolved) }.to_bytes_with_nul();
        if let Some(rest @ [b'/', ..]) = whole.strip_prefix(file.root.to_bytes()) {
            let (skipped, length) = (whole.len() - rest.len(), rest.len());
            // SAFETY: both ranges lie in that string.
            unsafe { resolved.copy_from(resolved.add(skipped), length) };
        }
    }
    resolved
}

/// An open file: a descriptor or a stream.
pub(crate) trait Opened: Outcome {
    /// # Safety
    ///
    /// It is open.
    unsafe fn fd(self) -> c_int;

    /// # Safety
    ///
    /// It is open, and is the caller's.
    unsafe fn close(self);
}

impl Opened for c_int {
    unsafe fn fd(self) -> c_int {
        self
    }

    unsafe fn close(self) {
        // SAFETY: the caller's promise.
        unsafe { libc::syscall(libc::SYS_close, self) };
    }
}

impl Opened for *mut libc::FILE {
    unsafe fn fd(self) -> c_int {
        // SAFETY: the caller's promise.
        unsafe { libc::fileno(self) }
    }

    unsafe fn close(self) {
        // SAFETY: the caller's promise.
        unsafe { libc::fclose(self) };
    }
}

/// Opens a file with `call`, and gives an emulated one its contents. Those of sysfs are read-only.
///
/// # Safety
///
/// `call` passes its argument to the kernel as a path.
pub(crate) unsafe fn open<R: Opened>(
    path: *const c_char,
    writes: bool,
    call: impl Fn(*const c_char) -> R,
) -> R {
    let mut opened = call(path);
    // SAFETY: the call has just been made. If it succeeded, `path` is readable and `opened` is ours.
    unsafe {
        let place = match Emulated::find_after(path, opened) {
            Some(file) => {
                if opened != R::FAILED {
                    opened.close();
                }
                if writes && file.place == Place::Tree {
                    return R::failure(libc::EACCES);
                }
                opened = file.call(call);
                file.place
            }
            // It may start from a folder of the tree.
            None if opened != R::FAILED && path.cast::<u8>().read() != b'/' => Place::Tree,
            None => return opened,
        };
        if opened == R::FAILED {
            return opened;
        }
        let is_live = || status(opened.fd()).is_some_and(|status| status.st_mode == LIVE_MODE);
        let failure = keeping_errno(|| match place {
            Place::Manager => manager::open(opened.fd()),
            Place::Tree if is_live() => hooks().map_or(0, |hooks| (hooks.refresh)(opened.fd())),
            _ => 0,
        });
        if failure == 0 {
            return opened;
        }
        opened.close();
        R::failure(failure)
    }
}
