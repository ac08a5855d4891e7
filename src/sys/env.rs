//! Environment variables that a privileged program must not take from its caller.

#![allow(unsafe_code)]

use std::ffi::OsString;

/// The value of `name`, unless it is empty or the program runs set-uid, set-gid or with file
/// capabilities.
pub(crate) fn trusted(name: &str) -> Option<OsString> {
    // SAFETY: `getauxval` only reads what the kernel gave the process at its start.
    let privileged = || unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    std::env::var_os(name).filter(|value| !value.is_empty() && !privileged())
}
