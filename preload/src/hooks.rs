//! What this library asks of `libibverbs.so.1`, where the emulated devices live. Both include this file.

use std::ffi::{c_char, c_int, c_void};

/// The type and permissions by which `fstat` tells a descriptor of the connection manager.
pub(crate) const MANAGER_MODE: u32 = libc::S_IFSOCK | 0o1666;
/// The same for a file whose contents must come from the device.
pub(crate) const LIVE_MODE: u32 = libc::S_IFREG | 0o1444;

/// What a path leads to.
#[allow(
    dead_code,
    reason = "one side makes the values, and the other reads them"
)]
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) enum Place {
    Elsewhere,
    /// The same path in the folder that holds the emulated files.
    Tree,
    /// A device's node.
    Node,
    /// The connection manager's node.
    Manager,
}

/// The table that `uverbs_emulator_hooks` returns. A `c_int` that is returned is 0 or an errno.
#[allow(
    dead_code,
    reason = "one side makes the values, and the other reads them"
)]
#[repr(C)]
pub(crate) struct Hooks {
    /// Unless the path leads elsewhere, also stores the folder's path, which lasts for good.
    pub(crate) locate: unsafe extern "C" fn(path: *const c_char, root: &mut *const c_char) -> Place,
    /// Replaces the descriptor of a live file with one that has its present contents.
    pub(crate) refresh: unsafe extern "C" fn(fd: c_int) -> c_int,
    /// Replaces a descriptor with a new one of the connection manager, and stores its device number.
    pub(crate) open_manager: unsafe extern "C" fn(fd: c_int, number: &mut u64) -> c_int,
    /// Runs a command of the connection manager, without blocking.
    pub(crate) command: unsafe extern "C" fn(fd: c_int, bytes: *const c_void, size: usize) -> c_int,
    /// Gives up a TCP port, and says whether the connection manager had it.
    pub(crate) release_tcp_port: extern "C" fn(port: u16) -> bool,
}
