//! What stands before each frame or signal in a ring. A change here needs a new `VERSION` in the
//! sockets' names.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::ring::Garbage;
use crate::link::lane::Message;
use crate::link::{Frame, MAX_TRAIN, Path, PortAddress, Probe, Route, Signal};

/// The most bytes that follow a record: a train, and room for any headers.
pub(super) const MAX_BYTES: usize = MAX_TRAIN as usize + 256;

const FRAME: u8 = 1;
const ROUTED_FRAME: u8 = 2;
const PROBE: u8 = 3;
const ECHO: u8 = 4;

const SERVICE_LEVEL_MASK: u8 = 0x0f;

/// The fields after `kind` are a frame's. A signal's bytes are its queue pair and serial number.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Record {
    length: u32,
    kind: u8,
    service_level: u8,
    traffic_class: u8,
    hop_limit: u8,
    train_mtu: u16,
    lid: u16,
    flow_label: u32,
    gid: [u8; 16],
}

impl Record {
    pub(super) fn of_frame(frame: &Frame) -> Self {
        let unrouted = Self {
            length: frame.bytes.len() as u32,
            kind: FRAME,
            service_level: frame.path.service_level,
            train_mtu: frame.train_mtu,
            lid: frame.path.lid,
            ..Self::new_zeroed()
        };
        frame.path.route.map_or(unrouted, |route| Self {
            kind: ROUTED_FRAME,
            traffic_class: route.traffic_class,
            hop_limit: route.hop_limit,
            flow_label: route.flow_label,
            gid: route.gid.octets(),
            ..unrouted
        })
    }

    pub(super) fn of_signal(signal: Signal) -> (Self, [u32; 2]) {
        let (kind, Probe { qp, serial }) = match signal {
            Signal::Probe(probe) => (PROBE, probe),
            Signal::Echo(probe) => (ECHO, probe),
        };
        let record = Self {
            length: size_of::<[u32; 2]>() as u32,
            kind,
            ..Self::new_zeroed()
        };
        (record, [qp, serial])
    }

    pub(super) fn length(&self) -> usize {
        self.length as usize
    }

    /// What `source` meant by this record and its bytes.
    pub(super) fn decode(self, bytes: Vec<u8>, source: PortAddress) -> Result<Message, Garbage> {
        let signal = |kind: fn(Probe) -> Signal| {
            let [qp, serial] = <[u32; 2]>::read_from_bytes(&bytes).map_err(|_| Garbage)?;
            let signal = kind(Probe { qp, serial });
            Ok(Message::Signal(source.destination(), signal))
        };
        let route = match self.kind {
            PROBE => return signal(Signal::Probe),
            ECHO => return signal(Signal::Echo),
            _ if !matches!(self.train_mtu, 0 | 256 | 512 | 1024 | 2048 | 4096) => {
                return Err(Garbage);
            }
            FRAME => None,
            ROUTED_FRAME => Some(Route {
                gid: self.gid.into(),
                traffic_class: self.traffic_class,
                flow_label: self.flow_label,
                hop_limit: self.hop_limit,
            }),
            _ => return Err(Garbage),
        };
        let path = Path {
            lid: self.lid,
            service_level: self.service_level & SERVICE_LEVEL_MASK,
            route,
        };
        Ok(Message::Frame(Frame {
            source,
            path,
            train_mtu: self.train_mtu,
            bytes,
        }))
    }
}
