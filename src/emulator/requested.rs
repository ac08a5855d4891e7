//! The devices that `UVERBS_EMULATE` asks for.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Mutex;

use super::Builder;
use crate::sys::PerProcess;
use crate::sys::env;
use crate::sys::lock;
use crate::{Device, Error, Result};

const VARIABLE: &str = "UVERBS_EMULATE";

/// Each device has a thread and a socket, so a runaway list is refused.
const MAX_DEVICES: u32 = 64;

/// The devices made so far, by their entry and by how many equal entries came before it.
static MADE: PerProcess<Mutex<BTreeMap<(String, usize), Device>>> = PerProcess::new();

/// Reads the variable afresh, since programs set it late, but makes each device only once.
pub(crate) fn requested_devices() -> Result<Vec<Device>> {
    let Some(list) = env::trusted(VARIABLE) else {
        return Ok(Vec::new());
    };
    make(&list.to_string_lossy())
        .map_err(|error| error.with_advice(format_args!("check {VARIABLE}")))
}

fn make(list: &str) -> Result<Vec<Device>> {
    let entries: Vec<_> = list
        .split(',')
        .map(str::trim)
        .filter(|entry| !entry.is_empty())
        .collect();
    Error::check_limit(
        "the number of emulated devices",
        entries.len() as u64,
        MAX_DEVICES,
    )?;
    let builders = entries
        .iter()
        .map(|entry| entry.parse())
        .collect::<Result<Vec<Builder>>>()?;

    let mut made = lock(MADE.get());
    let mut devices = Vec::with_capacity(entries.len());
    for (position, (&entry, builder)) in entries.iter().zip(builders).enumerate() {
        let repeats = entries[..position]
            .iter()
            .filter(|&&earlier| earlier == entry)
            .count();
        devices.push(match made.entry((entry.to_owned(), repeats)) {
            Entry::Occupied(slot) => slot.get().clone(),
            Entry::Vacant(slot) => slot.insert(builder.build()?.device()).clone(),
        });
    }
    Ok(devices)
}
