//! Writes a port's packets to a pcap file: RoCEv2 in Ethernet frames, InfiniBand in ERF records.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use uverbs_abi::roce::ICRC_SIZE;
use uverbs_abi::roce::network::{VCRC_SIZE, local_route_header};
use zerocopy::{Immutable, IntoBytes, little_endian, network_endian};

use super::frame::Frame;
use super::path::{PortAddress, mac_address};

/// The magic number of a file whose times have nanoseconds.
const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
const VERSION: [u16; 2] = [2, 4];
const SNAPSHOT_LENGTH: u32 = 1 << 18;
const LINKTYPE_ETHERNET: u32 = 1;
const LINKTYPE_ERF: u32 = 197;
const ERF_TYPE_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 1 << 2;

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct FileHeader {
    magic: u32,
    version: [u16; 2],
    reserved: [u32; 2],
    snapshot_length: u32,
    link_type: u32,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct PacketHeader {
    seconds: u32,
    nanoseconds: u32,
    captured_length: u32,
    original_length: u32,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct ErfHeader {
    /// Seconds, with 32 bits of fraction.
    time: little_endian::U64,
    kind: u8,
    flags: u8,
    record_length: network_endian::U16,
    losses: network_endian::U16,
    wire_length: network_endian::U16,
}

#[derive(Debug)]
pub(super) struct Capture(File);

impl Capture {
    /// Starts the file afresh, unless another device is writing to it: then the two share it.
    pub(super) fn open(path: &Path, port: PortAddress) -> io::Result<Self> {
        Self::try_open(path, port).map_err(|error| {
            let message = format!("can't capture packets in {path:?}: {error}");
            io::Error::new(error.kind(), message)
        })
    }

    fn try_open(path: &Path, port: PortAddress) -> io::Result<Self> {
        let header = FileHeader {
            magic: NANOSECOND_MAGIC,
            version: VERSION,
            reserved: [0; 2],
            snapshot_length: SNAPSHOT_LENGTH,
            link_type: match port.is_roce() {
                true => LINKTYPE_ETHERNET,
                false => LINKTYPE_ERF,
            },
        };
        // Only for its owner, since packets hold keys and data.
        let mut options = OpenOptions::new();
        options.read(true).append(true).create(true).mode(0o600);
        let mut file = options.open(path)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if file.try_lock().is_ok() {
            file.set_len(0)?;
            file.write_all(header.as_bytes())?;
        }
        file.lock_shared()?;
        let mut found = [0; size_of::<FileHeader>()];
        file.read_exact_at(&mut found, 0)?;
        if found != header.as_bytes() {
            let why = "a device of the other link layer is writing to it; give each its own file";
            return Err(io::Error::other(why));
        }
        Ok(Self(file))
    }

    /// Appends each packet in one write, so that none is cut or mixed with another process's.
    pub(super) fn record(&mut self, frame: &Frame) {
        if frame.train_mtu != 0 {
            return frame.split().for_each(|packet| self.record(&packet));
        }
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let packet = match frame.source.is_roce() {
            true => ethernet(frame),
            false => infiniband(frame, time),
        };
        if let Some(packet) = packet {
            let header = PacketHeader {
                seconds: time.as_secs() as u32,
                nanoseconds: time.subsec_nanos(),
                captured_length: packet.len() as u32,
                original_length: packet.len() as u32,
            };
            // A full disk ends the capture, and not the traffic.
            let _ = self.0.write_all(&[header.as_bytes(), &packet].concat());
        }
    }
}

fn ethernet(frame: &Frame) -> Option<Vec<u8>> {
    let envelope = frame.envelope()?;
    let mut packet = [envelope.destination, envelope.source]
        .map(mac_address)
        .concat();
    envelope.ethernet_payload_headers(frame.bytes.len(), |bytes| packet.extend(bytes));
    packet.extend(&frame.bytes);
    packet.extend(frame.icrc()?);
    Some(packet)
}

/// The two CRCs are left zero.
fn infiniband(frame: &Frame, time: Duration) -> Option<Vec<u8>> {
    let (path, grh) = (frame.path, frame.grh());
    let lids = [frame.source.lid, path.lid];
    let lrh = local_route_header(lids, path.service_level, grh.is_some(), frame.bytes.len());
    let grh = grh.as_ref().map_or(&[][..], |grh| grh);
    let packet = [&lrh, grh, &frame.bytes, &[0; ICRC_SIZE + VCRC_SIZE]].concat();
    let fraction = (u64::from(time.subsec_nanos()) << 32) / 1_000_000_000;
    let length = u16::try_from(size_of::<ErfHeader>() + packet.len()).ok()?;
    let header = ErfHeader {
        time: (time.as_secs() << 32 | fraction).into(),
        kind: ERF_TYPE_INFINIBAND,
        flags: ERF_VARYING_LENGTH,
        record_length: length.into(),
        losses: 0.into(),
        wire_length: (packet.len() as u16).into(),
    };
    Some([header.as_bytes(), &packet].concat())
}
