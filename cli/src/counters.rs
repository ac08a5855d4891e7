//! `uverbs counters`: each port's counters, once or as they change.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use uverbs::{Device, ErrorKind};

use crate::{device, numbers, table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show this device only
    #[arg(short = 'd', long, value_name = "DEVICE")]
    ib_dev: Option<String>,
    /// Show this port only
    #[arg(short = 'i', long, value_name = "PORT")]
    ib_port: Option<u8>,
    /// Go on until interrupted, and show what changed in each interval
    #[arg(short, long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "1", value_parser = numbers::interval)]
    watch: Option<Duration>,
    /// Print JSON; with --watch, one line for each reading
    #[arg(long)]
    json: bool,
}

struct Port {
    number: u8,
    counters: BTreeMap<String, u64>,
}

/// The ports of each device, at one moment.
struct Reading {
    time: Instant,
    devices: Vec<(String, Vec<Port>)>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let devices = match &args.ib_dev {
        Some(name) => vec![device::choose(Some(name))?],
        None => device::list()?,
    };
    let out = &mut io::stdout().lock();
    let mut last = None;
    loop {
        let reading = Reading::take(&devices, args.ib_port)?;
        match (args.json, args.watch, &last) {
            (true, None, _) => table::print_json(out, reading.json())?,
            (true, Some(_), _) => writeln!(out, "{}", Value::Array(reading.json()))?,
            (false, _, None) => table::print(out, "", &reading.totals())?,
            (false, _, Some(last)) => {
                writeln!(out)?;
                table::print(out, "", &reading.changes_since(last))?;
            }
        }
        let Some(interval) = args.watch else {
            return Ok(ExitCode::SUCCESS);
        };
        last = Some(reading);
        thread::sleep(interval);
    }
}

/// The port `only`, or else all.
fn ports(device: &Device, only: Option<u8>) -> uverbs::Result<Vec<Port>> {
    let mut ports = Vec::new();
    for number in only.map_or(1..=u8::MAX, |only| only..=only) {
        match device.counters(number) {
            Ok(counters) => ports.push(Port { number, counters }),
            Err(error) if error.kind() == ErrorKind::NotFound && !ports.is_empty() => break,
            Err(error) => return Err(error),
        }
    }
    Ok(ports)
}

impl Reading {
    fn take(devices: &[Device], port: Option<u8>) -> uverbs::Result<Self> {
        let read = |device: &Device| Ok((device.name().to_owned(), ports(device, port)?));
        Ok(Self {
            time: Instant::now(),
            devices: devices.iter().map(read).collect::<uverbs::Result<_>>()?,
        })
    }

    fn json(&self) -> Vec<Value> {
        let port = |port: &Port| json!({ "port": port.number, "counters": port.counters });
        let device = |(name, ports): &(String, Vec<Port>)| json!({ "name": name, "ports": ports.iter().map(port).collect::<Vec<_>>() });
        self.devices.iter().map(device).collect()
    }

    /// Each value, after its device, port and name.
    fn values(&self) -> impl Iterator<Item = ([String; 3], u64)> {
        self.devices.iter().flat_map(|(device, ports)| {
            ports.iter().flat_map(move |port| {
                port.counters.iter().map(move |(name, &value)| {
                    (
                        [device.clone(), port.number.to_string(), name.clone()],
                        value,
                    )
                })
            })
        })
    }

    fn totals(&self) -> Vec<Vec<String>> {
        let rows = self
            .values()
            .map(|(key, value)| [&key[..], &[value.to_string()]].concat());
        [heading(&[])].into_iter().chain(rows).collect()
    }

    fn changes_since(&self, last: &Self) -> Vec<Vec<String>> {
        let before: BTreeMap<_, _> = last.values().collect();
        let seconds = (self.time - last.time).as_secs_f64();
        let rows = self.values().filter_map(|(key, value)| {
            // Some are levels and fall, and any can be reset.
            let change = i128::from(value) - i128::from(*before.get(&key)?);
            let rate = change as f64 / seconds;
            let figures = [
                value.to_string(),
                format!("{change:+}"),
                format!("{rate:.1}"),
            ];
            (change != 0).then(|| [key, figures].concat())
        });
        [heading(&["CHANGE", "PER SECOND"])]
            .into_iter()
            .chain(rows)
            .collect()
    }
}

fn heading(more: &[&str]) -> Vec<String> {
    let titles = ["DEVICE", "PORT", "COUNTER", "VALUE"].iter().chain(more);
    titles.map(ToString::to_string).collect()
}
