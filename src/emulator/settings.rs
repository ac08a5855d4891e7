//! The grammar of `UVERBS_EMULATE`, which docs/emulator.md describes.
//!
//! Every setting goes through a method of [`Builder`], so the two offer the same.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use uverbs_emulator::Config;

use super::builder::{invalid, pci_address};
use super::{Builder, Faults, Model};
use crate::sys::env::{self, SWITCH_VALUES};
use crate::{Error, Mtu, Result};

/// Each device has a thread and a socket, so a runaway list is refused.
const MAX_DEVICES: u32 = 64;

const SHARE: &str = "a share from 0 to 1, or a percentage such as 1%";

/// Gives `None` for a value that is not of the setting's kind.
type Apply = fn(Builder, &str) -> Option<Builder>;

/// Each setting's name, what its value must be, and its effect.
const SETTINGS: &[(&str, &str, Apply)] = &[
    ("name", "a name such as mlx5_0", |it, text| {
        Some(it.name(text))
    }),
    ("link", "infiniband or roce", link),
    ("address", "an IP address", |it, text| {
        Some(it.address(text.trim_matches(['[', ']']).parse().ok()?))
    }),
    ("mtu", "256, 512, 1024, 2048 or 4096", |it, text| {
        Some(it.mtu(mtu(text)?))
    }),
    ("pci", "a PCI address such as 0000:3b:00.0", |it, text| {
        Some(it.pci_address(&pci_address(text)?))
    }),
    ("numa", "the number of a NUMA node", |it, text| {
        Some(it.numa_node(text.parse().ok()?))
    }),
    ("inline", SWITCH_VALUES, |it, text| {
        Some(it.inline(env::switch(text)?))
    }),
    ("odp", SWITCH_VALUES, |it, text| {
        Some(it.on_demand_paging(env::switch(text)?))
    }),
    ("loss", SHARE, |it, text| {
        fault(it, Faults::loss, share(text))
    }),
    ("duplication", SHARE, |it, text| {
        fault(it, Faults::duplication, share(text))
    }),
    ("reordering", SHARE, |it, text| {
        fault(it, Faults::reordering, share(text))
    }),
    (
        "delay",
        "a time of up to an hour, such as 500us, 2ms or 1s",
        |it, text| fault(it, Faults::delay, duration(text)),
    ),
    ("seed", "a whole number", |it, text| {
        fault(it, Faults::reseeded, whole_number(text))
    }),
    ("pcap", "a path", |it, text| {
        (!text.is_empty()).then(|| it.pcap(text))
    }),
];

/// The settings of the devices in a list.
pub fn parse_list(list: &str) -> Result<Vec<Config>> {
    let entries = list
        .split(',')
        .filter_map(|entry| match env::switch(entry) {
            Some(on) => on.then_some("mlx5"),
            None => Some(entry.trim()).filter(|entry| !entry.is_empty()),
        });
    let count = entries.clone().count() as u64;
    Error::check_limit("the number of emulated devices", count, MAX_DEVICES)?;
    let configs = entries.map(|entry| entry.parse::<Builder>()?.checked());
    let configs = configs.collect::<Result<Vec<_>>>()?;
    check_names(configs.iter().filter_map(|config| config.name.as_deref()))?;
    Ok(configs)
}

pub(super) fn check_names<'n>(mut names: impl Iterator<Item = &'n str>) -> Result<()> {
    let mut seen = BTreeSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err(invalid(format!("two devices would be called {name}"))),
        None => Ok(()),
    }
}

impl FromStr for Builder {
    type Err = Error;

    fn from_str(entry: &str) -> Result<Self> {
        let (model, rest) = entry.split_at(entry.find([':', '@']).unwrap_or(entry.len()));
        let model = model
            .parse::<Model>()
            .map_err(|error| match model.contains('=') {
                true => error.with_advice("a setting follows its model after a colon"),
                false => error,
            })?;
        split(rest).into_iter().try_fold(Self::new(model), apply)
    }
}

/// The names and values in `:NAME=VALUE`, `:LINK` and `@ADDRESS`, in any number and order.
fn split(mut text: &str) -> Vec<(String, &str)> {
    let mut settings = Vec::new();
    while let Some(rest) = text.get(1..) {
        let name_end = rest.find([':', '@', '=']).unwrap_or(rest.len());
        let (name, rest) = match rest[name_end..].strip_prefix('=') {
            _ if text.starts_with('@') => ("address", rest),
            Some(value) => (&rest[..name_end], value),
            None => ("", rest),
        };
        let name = name.trim().to_ascii_lowercase();
        // No name is made of what an IPv6 or a PCI address is, so these can keep their colons.
        let is_numeric = |part: &str| {
            part.chars()
                .all(|c| c.is_ascii_hexdigit() || "[]. ".contains(c))
        };
        let ends_value = |(at, character): &(usize, char)| match (character, &*name) {
            (':', "address" | "pci") => !rest[at + 1..]
                .split([':', '@'])
                .next()
                .is_some_and(is_numeric),
            ('@', "pcap") => false,
            _ => matches!(character, ':' | '@'),
        };
        let end = rest
            .char_indices()
            .find(ends_value)
            .map_or(rest.len(), |(at, _)| at);
        settings.push((name, rest[..end].trim()));
        text = &rest[end..];
    }
    settings
}

fn apply(builder: Builder, (name, value): (String, &str)) -> Result<Builder> {
    if let Some((_, wanted, apply)) = SETTINGS.iter().find(|(known, ..)| *known == name) {
        let refusal = || invalid(format!("{name} must be {wanted}, not {value:?}"));
        return apply(builder, value).ok_or_else(refusal);
    }
    let word = if name.is_empty() { value } else { &name };
    (name.is_empty().then(|| link(builder, value)).flatten()).ok_or_else(|| {
        let names: Vec<_> = SETTINGS
            .iter()
            .map(|(name, ..)| format!("{name}="))
            .collect();
        let names = names.join(", ");
        invalid(format!(
            "{word:?} is not a setting; there are infiniband, roce, {names}"
        ))
    })
}

fn link(builder: Builder, text: &str) -> Option<Builder> {
    match &*text.to_ascii_lowercase() {
        "infiniband" | "ib" => Some(builder.infiniband()),
        "roce" | "ethernet" => Some(builder.roce()),
        _ => None,
    }
}

fn fault<T>(builder: Builder, set: fn(Faults, T) -> Faults, value: Option<T>) -> Option<Builder> {
    let faults = set(builder.present_faults(), value?);
    faults.checked().ok().map(|_| builder.faults(faults))
}

/// A number, and the unit after it in lower case.
fn measure(text: &str) -> Option<(f64, String)> {
    let number = text.trim_end_matches(|c: char| c.is_alphabetic() || c == '%');
    Some((
        number.trim().parse().ok()?,
        text[number.len()..].to_lowercase(),
    ))
}

fn share(text: &str) -> Option<f64> {
    let (number, unit) = measure(text)?;
    match &*unit {
        "" => Some(number),
        "%" => Some(number / 100.0),
        _ => None,
    }
}

fn duration(text: &str) -> Option<Duration> {
    let (number, unit) = measure(text)?;
    let per_second = match &*unit {
        "ns" => 1e9,
        "us" | "µs" => 1e6,
        "ms" => 1e3,
        "s" => 1.0,
        "" if number == 0.0 => 1.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number / per_second).ok()
}

fn mtu(text: &str) -> Option<Mtu> {
    let (number, unit) = measure(text)?;
    let bytes = match &*unit {
        "" => number,
        "k" | "kb" | "kib" => number * 1024.0,
        _ => return None,
    };
    Mtu::from_bytes(bytes as u32).filter(|mtu| f64::from(mtu.bytes()) == bytes)
}

fn whole_number(text: &str) -> Option<u64> {
    match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
