//! The checks of one device: its node, and each port's state, GIDs and MTU.

use uverbs::internal::prelude::*;
use uverbs::{Context, Device, GidEntry, GidType, LinkLayer, PortAttributes};

use super::Finding;
use super::Verdict::{Fault, Healthy, Warning};

/// What an Ethernet frame must hold beside a RoCE packet's payload, rounded up.
const ROCE_HEADROOM: u32 = 104;

pub(super) fn examine(device: &Device) -> Vec<Finding> {
    let name = device.name();
    let context = match device.open() {
        Ok(context) => context,
        Err(error) => return vec![Fault.on(name, error)],
    };
    let place = device
        .node()
        .map_or("the emulator".to_owned(), |node| node.display().to_string());
    let mut findings = vec![Healthy.on(
        name,
        format!("opened through {place} ({})", device.driver()),
    )];

    // A spare port without a cable is no fault.
    let idle = if context.default_port().is_ok() {
        Warning
    } else {
        Fault
    };
    for number in 1..=context.attributes().port_count() {
        let subject = format!("{name}/{number}");
        match context
            .query_port(number)
            .map(|port| (port.trouble(), port))
        {
            Err(error) => findings.push(Fault.on(subject, error)),
            Ok((Some(trouble), _)) => findings.push(idle.on(subject, trouble)),
            Ok((None, port)) => findings.extend(active_port(&context, &port, &subject)),
        }
    }
    findings
}

fn active_port(context: &Context, port: &PortAttributes, subject: &str) -> [Finding; 3] {
    let rate = port.megabits_per_second() as f64 / 1000.0;
    let state = format!("active, {}, {rate} Gb/s", port.link_layer());
    let gid = match context.default_gid(port.number()) {
        Ok(entry) => gid(&entry, &format!("{subject} GID")),
        Err(error) => Fault.on(format!("{subject} GID"), error),
    };
    [
        Healthy.on(subject, state),
        gid,
        mtu(port, &format!("{subject} MTU")),
    ]
}

fn gid(entry: &GidEntry, subject: &str) -> Finding {
    let cure = match entry.gid_type() {
        GidType::RoceV1 => "has no RoCE v2 twin: enable RoCE v2 on the adapter",
        GidType::RoceV2 if entry.gid().is_link_local() => {
            "is link-local: give the interface an address with `ip address add`"
        }
        _ => return Healthy.on(subject, entry),
    };
    Warning.on(
        subject,
        format!("no GID is routable; the best, {entry}, {cure}"),
    )
}

fn mtu(port: &PortAttributes, subject: &str) -> Finding {
    let (active, max) = (port.active_mtu(), port.max_mtu());
    let cure = match port.link_layer() {
        _ if active >= max => return Healthy.on(subject, format!("{active} bytes")),
        LinkLayer::Ethernet => format!(
            "run `ip link set dev INTERFACE mtu {}` here and on the peers, if the switches allow it",
            max.bytes() + ROCE_HEADROOM
        ),
        _ => "raise the MTU of the switch's port".to_owned(),
    };
    Warning.on(
        subject,
        format!("{active} of {max} bytes, which costs bandwidth: {cure}"),
    )
}
