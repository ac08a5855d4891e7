//! What the transport asks of a link: the state of the lane to a destination, and sending on it.

use super::frame::Frame;
use super::path::Destination;

/// The state of the lane to one destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// A network that may lose packets, and has no flow control.
    Lossy,
    /// Lossless, with room for a train.
    Open,
    /// Lossless, with room for acknowledgements and signals only.
    Full,
    /// Full for so long that unreliable traffic should risk a loss, and not wait any more.
    Stalled,
    /// The process at its far end has died.
    Dead,
}

impl Lane {
    /// Whether it keeps order, loses only what injected faults strike, and carries signals.
    pub fn is_lossless(self) -> bool {
        matches!(self, Self::Open | Self::Full | Self::Stalled)
    }
}

/// Names one timeout of one requester.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    /// The requester's queue pair.
    pub qp: u32,
    /// Tells its probes apart.
    pub serial: u32,
}

/// A message between the two ends of a lossless lane. It keeps its place among the frames, and no
/// fault strikes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Asks for an echo.
    Probe(Probe),
    /// Says that every frame before the probe has had its answer, if it is to get one.
    Echo(Probe),
}

/// A port's way out.
pub trait Link {
    /// The state of the lane to `to`. After [`Lane::Full`], the transport is run again when that
    /// changes.
    fn lane(&mut self, to: Destination) -> Lane;

    /// Sends a frame, whatever the state of its lane.
    fn send(&mut self, frame: Frame);

    /// Sends a signal, if the lane is lossless.
    fn signal(&mut self, to: Destination, signal: Signal);

    /// A buffer for a frame: `size` bytes of any value.
    fn buffer(&mut self, size: usize) -> Vec<u8> {
        vec![0; size]
    }
}

/// What a lossless lane carries.
#[derive(Debug)]
pub(super) enum Message {
    Frame(Frame),
    /// With its sender.
    Signal(Destination, Signal),
}

impl Message {
    /// Roughly the memory that it takes.
    pub(super) fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Frame(frame) => frame.bytes.len(),
                Self::Signal(..) => 0,
            }
    }
}
