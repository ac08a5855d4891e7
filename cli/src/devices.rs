//! `uverbs devices`: one line for each port of each device.

use std::io;
use std::process::ExitCode;

use serde_json::{Value, json};
use uverbs::{Device, PortAttributes};

use crate::{device, message, table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let devices: Vec<_> = device::list()?.iter().map(summary).collect();
    let out = &mut io::stdout().lock();
    if args.json {
        table::print_json(out, devices)?;
        return Ok(ExitCode::SUCCESS);
    }
    let heading = [
        "DEVICE", "GUID", "DRIVER", "PCI", "NUMA", "PORT", "STATE", "LINK", "RATE",
    ];
    let mut lines = vec![heading.map(String::from).to_vec()];
    lines.extend(devices.iter().flat_map(rows));
    table::print(out, "", &lines)?;
    devices
        .iter()
        .filter_map(|device| device["error"].as_str())
        .for_each(message::say);
    Ok(ExitCode::SUCCESS)
}

/// What is known of a device without opening it.
pub(crate) fn identity(device: &Device) -> Value {
    json!({
        "name": device.name(),
        "node_guid": device.guid().to_string(),
        "driver": device.driver(),
        "emulated": device.is_emulated(),
        "pci_address": device.pci_address(),
        "numa_node": device.numa_node(),
    })
}

/// What matters most about a port.
pub(crate) fn link(port: &PortAttributes) -> Value {
    json!({
        "port": port.number(),
        "state": port.state().to_string(),
        "link_layer": port.link_layer().to_string(),
        "rate_mbps": port.megabits_per_second(),
    })
}

/// A device that can't be opened is listed all the same, with the reason.
fn summary(device: &Device) -> Value {
    let ports = device.open().and_then(|context| {
        let numbers = 1..=context.attributes().port_count();
        numbers
            .map(|number| Ok(link(&context.query_port(number)?)))
            .collect::<uverbs::Result<Vec<_>>>()
    });
    let mut summary = identity(device);
    summary["error"] = json!(ports.as_ref().err().map(ToString::to_string));
    summary["ports"] = json!(ports.unwrap_or_default());
    summary
}

fn rows(device: &Value) -> Vec<Vec<String>> {
    let mut identity = ["name", "node_guid", "driver", "pci_address", "numa_node"]
        .map(|key| table::cell(&device[key]));
    if device["emulated"] == true {
        identity[2].push_str(" (emulated)");
    }
    let ports = device["ports"].as_array().filter(|ports| !ports.is_empty());
    let ports = ports.map_or(&[Value::Null][..], Vec::as_slice);
    let row = |port: &Value| {
        let link = ["port", "state", "link_layer"].map(|key| table::cell(&port[key]));
        let rate = port["rate_mbps"]
            .as_f64()
            .map(|rate| format!("{} Gb/s", rate / 1000.0));
        [&identity[..], &link, &[table::cell(&json!(rate))]].concat()
    };
    ports.iter().map(row).collect()
}
