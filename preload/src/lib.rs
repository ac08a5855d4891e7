//! `libuverbs-preload.so`: shows the files of emulated devices to an unchanged program.
//!
//! `uverbs run --emulate` preloads it. It stands in for the functions of libc that take a path, and
//! for `write`, `fstat` and `bind`. Each calls libc's own, and for any other path or descriptor it
//! neither allocates nor locks nor changes `errno`. The devices are in `libibverbs.so.1`.
//!
//! `open` and `openat` are variadic in C. On x86-64 and aarch64 Linux passes their last argument as
//! it would a fixed one.

#![allow(unsafe_code, reason = "the whole crate is a boundary with C")]

#[macro_use]
mod next;
mod glob;
mod hooks;
mod manager;
mod path;

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use manager::{amend, amend_statx};
use next::errno;
use path::{inspect, redirect, resolve};

type Path = *const c_char;
type Status = *mut libc::stat;
/// An argument that is only passed on.
type Opaque = *mut c_void;

fn writes(flags: c_int) -> bool {
    flags & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) != libc::O_RDONLY
}

interpose! {
    [open, open64] (path: Path, flags: c_int, mode: c_uint) -> c_int,
        |next| path::open(path, writes(flags), |path| next(path, flags, mode));
    [__open_2, __open64_2] (path: Path, flags: c_int) -> c_int,
        |next| path::open(path, writes(flags), |path| next(path, flags));
    [openat, openat64] (at: c_int, path: Path, flags: c_int, mode: c_uint) -> c_int,
        |next| path::open(path, writes(flags), |path| next(at, path, flags, mode));
    [__openat_2, __openat64_2] (at: c_int, path: Path, flags: c_int) -> c_int,
        |next| path::open(path, writes(flags), |path| next(at, path, flags));
    [fopen, fopen64] (path: Path, mode: *const c_char) -> *mut libc::FILE, |next| {
        let writes = CStr::from_ptr(mode).to_bytes().iter().any(|letter| b"wa+".contains(letter));
        path::open(path, writes, |path| next(path, mode))
    };

    [opendir] (path: Path) -> Opaque, |next| redirect(path, |path| next(path));
    [scandir, scandir64] (path: Path, list: Opaque, filter: Opaque, order: Opaque) -> c_int,
        |next| redirect(path, |path| next(path, list, filter, order));
    [glob, glob64] (pattern: Path, flags: c_int, on_error: Opaque, into: *mut glob::Glob) -> c_int,
        |next| glob::expand(pattern, flags, into, |flags| next(pattern, flags, on_error, into));
    [chdir] (path: Path) -> c_int, |next| inspect(path, |path| next(path));

    [stat, stat64, lstat, lstat64] (path: Path, into: Status) -> c_int,
        |next| inspect(path, |path| next(path, into));
    [__xstat, __xstat64, __lxstat, __lxstat64] (version: c_int, path: Path, into: Status) -> c_int,
        |next| inspect(path, |path| next(version, path, into));
    [fstatat, fstatat64] (at: c_int, path: Path, into: Status, flags: c_int) -> c_int,
        |next| amend(inspect(path, |path| next(at, path, into, flags)), into);
    [__fxstatat, __fxstatat64] (version: c_int, at: c_int, path: Path, into: Status, flags: c_int) -> c_int,
        |next| amend(inspect(path, |path| next(version, at, path, into, flags)), into);
    [statx] (at: c_int, path: Path, flags: c_int, mask: c_uint, into: *mut libc::statx) -> c_int,
        |next| amend_statx(inspect(path, |path| next(at, path, flags, mask, into)), into);
    [fstat, fstat64] (fd: c_int, into: Status) -> c_int, |next| amend(next(fd, into), into);
    [__fxstat, __fxstat64] (version: c_int, fd: c_int, into: Status) -> c_int,
        |next| amend(next(version, fd, into), into);

    [access, eaccess, euidaccess] (path: Path, mode: c_int) -> c_int,
        |next| inspect(path, |path| next(path, mode));
    [faccessat] (at: c_int, path: Path, mode: c_int, flags: c_int) -> c_int,
        |next| inspect(path, |path| next(at, path, mode, flags));
    [getxattr, lgetxattr] (path: Path, name: Opaque, into: Opaque, size: usize) -> isize,
        |next| inspect(path, |path| next(path, name, into, size));
    [readlink, listxattr, llistxattr] (path: Path, into: Opaque, size: usize) -> isize,
        |next| inspect(path, |path| next(path, into, size));
    [__readlink_chk] (path: Path, into: Opaque, size: usize, room: usize) -> isize,
        |next| inspect(path, |path| next(path, into, size, room));
    [readlinkat] (at: c_int, path: Path, into: Opaque, size: usize) -> isize,
        |next| inspect(path, |path| next(at, path, into, size));
    [__readlinkat_chk] (at: c_int, path: Path, into: Opaque, size: usize, room: usize) -> isize,
        |next| inspect(path, |path| next(at, path, into, size, room));

    [realpath] (path: Path, into: Opaque) -> *mut c_char, |next| resolve(path, |path| next(path, into));
    [__realpath_chk] (path: Path, into: Opaque, room: usize) -> *mut c_char,
        |next| resolve(path, |path| next(path, into, room));
    [canonicalize_file_name] (path: Path) -> *mut c_char, |next| resolve(path, |path| next(path));

    [write] (fd: c_int, bytes: *const c_void, size: usize) -> isize, |next| {
        let earlier_errno = errno();
        match next(fd, bytes, size) {
            -1 => manager::retry_as_command(fd, bytes, size, earlier_errno),
            written => written,
        }
    };
    [bind] (fd: c_int, address: *const libc::sockaddr, size: libc::socklen_t) -> c_int, |next| {
        match next(fd, address, size) {
            -1 if manager::make_room(fd, address) => next(fd, address, size),
            outcome => outcome,
        }
    };
}
