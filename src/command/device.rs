//! Commands on the device itself: its context, attributes, ports and GIDs.

use uverbs_abi::ioctl::Request;
use uverbs_abi::ioctl::method::{
    get_context, query_gid_entry, query_gid_table, query_port, query_port_speed,
};
use uverbs_abi::verbs::{ExQueryDevice, ExQueryDeviceResp, GidEntry, QueryDevice, QueryPortRespEx};
use uverbs_providers::DriverData;

use super::{nonsense, run, write};
use crate::sys::Channel;
use crate::{ErrorKind, Result};

/// Creates the context, and returns how many completion vectors it has.
pub(crate) fn get_context(channel: &Channel, data: DriverData<'_>) -> Result<u32> {
    let mut vectors = 0;
    let mut request = Request::new(get_context::ID);
    request
        .output(get_context::NUM_COMP_VECTORS, &mut vectors)
        .driver_data(data.input, data.output);
    match run(channel, "create a context on the device", &mut request) {
        Ok(()) => Ok(vectors),
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            Err(error.with_advice("Linux 5.10 or later is needed"))
        }
        Err(error) => Err(error),
    }
}

/// The device's attributes. Those that the kernel doesn't know are zero.
pub(crate) fn query_device(channel: &Channel, data: DriverData<'_>) -> Result<ExQueryDeviceResp> {
    let doing = "query the device";
    match write(channel, doing, &ExQueryDevice::default(), data) {
        // Until Linux 5.11, each driver had to opt in to the extended command.
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            let base = write(
                channel,
                doing,
                &QueryDevice::default(),
                DriverData::default(),
            )?;
            Ok(ExQueryDeviceResp {
                base,
                ..ExQueryDeviceResp::default()
            })
        }
        outcome => outcome,
    }
}

/// Has the driver fill in its own part of the device's attributes.
pub(crate) fn query_driver(channel: &Channel, data: DriverData<'_>) -> Result<()> {
    write(channel, "query the device", &ExQueryDevice::default(), data).map(drop)
}

/// In units of 100 Mb/s.
pub(crate) fn query_port_speed(channel: &Channel, port: u32) -> Result<u64> {
    let mut speed = 0;
    let mut request = Request::new(query_port_speed::ID);
    request
        .constant(query_port_speed::PORT_NUM, port)
        .output(query_port_speed::RESP, &mut speed);
    run(channel, "query the port's speed", &mut request)?;
    Ok(speed)
}

pub(crate) fn query_port(channel: &Channel, port: u8) -> Result<QueryPortRespEx> {
    let mut response = QueryPortRespEx::default();
    let mut request = Request::new(query_port::ID);
    request
        .constant(query_port::PORT_NUM, port)
        .output(query_port::RESP, &mut response);
    run(channel, "query the port", &mut request)?;
    Ok(response)
}

/// One slot of a GID table. An empty one gives `ENODATA`.
pub(crate) fn query_gid(channel: &Channel, port: u8, index: u32) -> Result<GidEntry> {
    let mut entry = GidEntry::default();
    let mut request = Request::new(query_gid_entry::ID);
    request
        .constant(query_gid_entry::PORT, port)
        .constant(query_gid_entry::GID_INDEX, index)
        .value(query_gid_entry::FLAGS, 0u32)
        .output(query_gid_entry::RESP_ENTRY, &mut entry);
    run(channel, "query the GID", &mut request)?;
    Ok(entry)
}

/// The GIDs in use on all ports.
pub(crate) fn query_gid_table(channel: &Channel) -> Result<Vec<GidEntry>> {
    const USUAL: usize = 32;
    const MOST: usize = u16::MAX as usize / size_of::<GidEntry>();
    // Tables have room for hundreds and hold a handful. Too little room gives `EINVAL`.
    match query_gids(channel, USUAL) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => query_gids(channel, MOST),
        outcome => outcome,
    }
}

fn query_gids(channel: &Channel, room: usize) -> Result<Vec<GidEntry>> {
    let (mut entries, mut count) = (vec![GidEntry::default(); room], 0u64);
    let mut request = Request::new(query_gid_table::ID);
    request
        .constant(query_gid_table::ENTRY_SIZE, size_of::<GidEntry>() as u64)
        .value(query_gid_table::FLAGS, 0u32)
        .output(query_gid_table::RESP_ENTRIES, entries.as_mut_slice())
        .output(query_gid_table::RESP_NUM_ENTRIES, &mut count);
    run(channel, "query the GID table", &mut request)?;
    if count > room as u64 {
        return Err(nonsense(format_args!("{count} GIDs in room for {room}")));
    }
    entries.truncate(count as usize);
    Ok(entries)
}
