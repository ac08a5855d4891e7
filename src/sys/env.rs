//! Environment variables: those that a privileged program must not take, and the values of our own.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Mutex;

use super::{PerProcess, lock};
use crate::{Error, ErrorKind, Result};

/// The value of `name`, unless it is empty or the program runs set-uid, set-gid or with file
/// capabilities.
pub(crate) fn trusted(name: &str) -> Option<OsString> {
    // SAFETY: `getauxval` only reads what the kernel gave the process at its start.
    let privileged = || unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    std::env::var_os(name).filter(|value| !value.is_empty() && !privileged())
}

/// How every setting that is on or off can be written.
pub(crate) const SWITCH_VALUES: &str = "0 or 1, or false or true";

pub(crate) fn switch(text: &str) -> Option<bool> {
    match &*text.trim().to_ascii_lowercase() {
        "1" | "true" => Some(true),
        "0" | "false" => Some(false),
        _ => None,
    }
}

/// A variable that is a switch, and may have names for its values too.
pub(crate) struct Variable<T: 'static> {
    pub(crate) name: &'static str,
    pub(crate) named: &'static [(&'static str, T)],
    pub(crate) on: T,
    pub(crate) off: T,
}

impl<T: Copy> Variable<T> {
    /// Its value, in any letter case and between any spaces. `None` if it is unset or blank.
    pub(crate) fn read(&self) -> Result<Option<T>> {
        self.parse(std::env::var_os(self.name))
    }

    /// The same, for a variable that must be [`trusted`].
    pub(crate) fn read_trusted(&self) -> Result<Option<T>> {
        self.parse(trusted(self.name))
    }

    fn parse(&self, value: Option<OsString>) -> Result<Option<T>> {
        let value = value.unwrap_or_default();
        let text = value.to_string_lossy();
        let named = (self.named.iter()).find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        let switched = switch(&text).map(|on| if on { self.on } else { self.off });
        let found = named.map(|&(_, value)| value).or(switched);
        if found.is_some() || text.trim().is_empty() {
            return Ok(found);
        }
        let names: Vec<_> = self.named.iter().map(|&(name, _)| name).collect();
        let names = match names.split_last() {
            None => String::new(),
            Some((only, [])) => format!("{only}, or "),
            Some((last, others)) => format!("{} or {last}, or ", others.join(", ")),
        };
        let message = format!(
            "{} must be {names}{SWITCH_VALUES}, not {value:?}",
            self.name
        );
        Err(Error::new(ErrorKind::InvalidInput, message))
    }
}

/// Prints a line about a wrong setting that no error can carry, unless it has been printed.
pub fn warn(complaint: &dyn Display) {
    static PRINTED: PerProcess<Mutex<BTreeSet<String>>> = PerProcess::new();
    let line = format!("uverbs: {complaint}\n");
    if lock(PRINTED.get()).insert(line.clone()) {
        // One write keeps the line whole. There is nobody to tell if it fails.
        let _ = io::stderr().write_all(line.as_bytes());
    }
}
