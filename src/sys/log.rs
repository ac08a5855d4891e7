//! A line for each command, decoded from its very bytes: on standard error with `UVERBS_LOG=trace`,
//! and as an event with the `tracing` feature.

#![allow(unsafe_code)]

use std::fmt;
use std::io::{self, Write};
use std::{ptr, slice};

use uverbs_abi::Errno;
use uverbs_abi::ioctl::{Description, Message};
use uverbs_providers::Pages;

use super::env;
use crate::Result;

const VARIABLE: env::Variable<bool> = env::Variable {
    name: "UVERBS_LOG",
    named: &[("trace", true)],
    on: true,
    off: false,
};

/// Whether a device opened now should print its commands.
pub(crate) fn is_tracing() -> bool {
    let setting = VARIABLE
        .read_trusted()
        .inspect_err(|error| env::warn(error));
    matches!(setting, Ok(Some(true)))
}

/// The log of one open device.
#[derive(Debug)]
pub(super) struct Log {
    device: String,
    to_stderr: bool,
}

impl Log {
    pub(super) fn new(device: &str) -> Self {
        Self {
            device: device.to_owned(),
            to_stderr: is_tracing(),
        }
    }

    #[inline]
    pub(super) fn is_on(&self) -> bool {
        #[cfg(feature = "tracing")]
        if tracing::level_filters::LevelFilter::current() >= tracing::Level::DEBUG {
            return true;
        }
        self.to_stderr
    }

    /// Logs a command that has run.
    ///
    /// # Safety
    ///
    /// Every buffer that the attributes of `request` point to is readable.
    #[cold]
    pub(super) unsafe fn command(&self, request: &[u8], outcome: Result<(), Errno>) {
        let Ok(message) = Message::parse(request) else {
            return;
        };
        let read = |address: u64, len: usize| {
            // SAFETY: `Description` asks only for the buffers that attributes point to.
            unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address as usize), len) }
        };
        let description = Description::new(message, outcome, &read);
        self.print(&description);
        if !description.is_doorbell() {
            self.trace(&description, outcome.is_ok());
        }
    }

    #[cold]
    pub(super) fn mapping(&self, offset: u64, len: usize, outcome: &Result<Pages>) {
        let result = match outcome {
            Ok(pages) => format!("{:p}", pages.start()),
            Err(error) => error.to_string(),
        };
        let call = format!("mmap(offset={offset:#x}, len={len}) = {result}");
        self.print(&call);
        self.trace(&call, outcome.is_ok());
    }

    /// One write for the line, so that those of different threads don't mix.
    fn print(&self, text: &dyn fmt::Display) {
        if self.to_stderr {
            let _ = io::stderr().write_all(format!("uverbs: {}: {text}\n", self.device).as_bytes());
        }
    }

    #[cfg(feature = "tracing")]
    fn trace(&self, text: &dyn fmt::Display, succeeded: bool) {
        let device = self.device.as_str();
        if succeeded {
            tracing::trace!(target: "uverbs", device, "{text}");
        } else {
            tracing::debug!(target: "uverbs", device, "{text}");
        }
    }

    #[cfg(not(feature = "tracing"))]
    fn trace(&self, _: &dyn fmt::Display, _: bool) {}
}
