//! `UVERBS_LOG=trace`: one line on standard error for each command, decoded from its very bytes.

#![allow(unsafe_code)]

use std::fmt;
use std::io::{self, Write};
use std::{ptr, slice};

use uverbs_abi::Errno;
use uverbs_abi::ioctl::{Description, Message};
use uverbs_providers::Pages;

use super::env;
use crate::Result;

/// Whether a device opened now should log its commands.
pub(super) fn is_tracing() -> bool {
    env::trusted("UVERBS_LOG").is_some_and(|level| level == "trace")
}

/// Logs a command that has run.
///
/// # Safety
///
/// Every buffer that the attributes of `request` point to is readable.
#[cold]
pub(super) unsafe fn command(device: &str, request: &[u8], outcome: Result<(), Errno>) {
    let Ok(message) = Message::parse(request) else {
        return;
    };
    let read = |address: u64, len: usize| {
        // SAFETY: `Description` asks only for the buffers that attributes point to.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address as usize), len) }
    };
    emit(device, Description::new(message, outcome, &read));
}

#[cold]
pub(super) fn mapping(device: &str, offset: u64, len: usize, outcome: &Result<Pages>) {
    let call = format!("mmap(offset={offset:#x}, len={len})");
    match outcome {
        Ok(pages) => emit(device, format_args!("{call} = {:p}", pages.start())),
        Err(error) => emit(device, format_args!("{call} = {error}")),
    }
}

/// One write for the line, so that those of different threads don't mix.
fn emit(device: &str, text: impl fmt::Display) {
    let _ = io::stderr().write_all(format!("uverbs: {device}: {text}\n").as_bytes());
}
