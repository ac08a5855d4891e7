//! Completion queue entries.
//!
//! An entry belongs to the adapter until it clears the owner bit, and software sets the bit again
//! once it has read the entry. A failed request gets an [`ErrorCqe`], of the same size.

use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{NUMBER_MASK, Opcode, Syndrome};

/// A completion.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Cqe {
    /// The local QP.
    pub qpn: U32,
    /// For reliable datagrams only.
    pub end_to_end_context: U32,
    /// The remote QP, in the low 24 bits.
    pub source_qpn: U32,
    /// Service level, GRH flag and path bits: see [`Self::source`].
    pub path: U16,
    /// The remote port.
    pub source_lid: U16,
    /// Immediate data; without it, the P_Key index in the high half.
    pub immediate: U32,
    /// Bytes received or read.
    pub length: U32,
    /// The WQE's offset in its region.
    pub wqe: U32,
    /// A send's [`Opcode`], or the wire opcode of a received message's last packet.
    pub opcode: u8,
    /// Says whether the WQE was a send.
    pub queue: u8,
    /// Zero.
    pub reserved: u8,
    /// [`Self::ADAPTER_OWNS`], or zero.
    pub owner: u8,
}

/// The completion of a request that failed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct ErrorCqe {
    /// The local QP.
    pub qpn: U32,
    /// Zero.
    pub reserved1: [U32; 3],
    /// A [`Syndrome`].
    pub syndrome: u8,
    /// The firmware's own code.
    pub vendor_syndrome: u8,
    /// Tavor: doorbells not yet used up. The WQEs behind them get no entries of their own.
    pub doorbells: U16,
    /// Zero.
    pub reserved2: U32,
    /// The WQE's offset in its region.
    pub wqe: U32,
    /// Marks the entry as an error, and says whether the WQE was a send.
    pub opcode: u8,
    /// Zero.
    pub reserved3: [u8; 2],
    /// As [`Cqe::owner`].
    pub owner: u8,
}

/// What kind of message used up a receive WQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// A send.
    Send,
    /// A send with immediate data.
    SendWithImmediate,
    /// An RDMA write with immediate data.
    WriteWithImmediate,
}

/// Where a received message came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// The remote QP.
    pub qpn: u32,
    /// The remote port.
    pub lid: u16,
    /// The service level.
    pub service_level: u8,
    /// The low bits of the LID that the message was sent to.
    pub path_bits: u8,
    /// The message had a global route header.
    pub has_grh: bool,
}

const ERROR_RECEIVE: u8 = 0xfe;
const ERROR_SEND: u8 = 0xff;
const SEND_QUEUE: u8 = 0x80;

const SERVICE_LEVEL_SHIFT: u32 = 12;
const HAS_GRH: u16 = 0x80;
const PATH_BITS: u16 = 0x7f;
const PKEY_INDEX_SHIFT: u32 = 16;

// The operation in a wire opcode, below its transport.
const OPERATION_MASK: u8 = 0x1f;
const SEND_LAST_WITH_IMMEDIATE: u8 = 0x03;
const SEND_ONLY: u8 = 0x04;
const SEND_ONLY_WITH_IMMEDIATE: u8 = 0x05;
const WRITE_LAST_WITH_IMMEDIATE: u8 = 0x09;
const WRITE_ONLY_WITH_IMMEDIATE: u8 = 0x0b;

impl Cqe {
    /// The owner bit.
    pub const ADAPTER_OWNS: u8 = 0x80;

    /// The completion of a send WQE.
    pub fn sent(qpn: u32, wqe: u32, opcode: Opcode, length: u32) -> Self {
        Self {
            qpn: qpn.into(),
            length: length.into(),
            wqe: wqe.into(),
            opcode: opcode as u8,
            queue: SEND_QUEUE,
            ..Self::default()
        }
    }

    /// The completion of a receive WQE, but for its `length` and `immediate`.
    pub fn received(qpn: u32, wqe: u32, arrival: Arrival, source: Source) -> Self {
        let grh = if source.has_grh { HAS_GRH } else { 0 };
        let level = u16::from(source.service_level) << SERVICE_LEVEL_SHIFT;
        Self {
            qpn: qpn.into(),
            source_qpn: source.qpn.into(),
            path: (level | grh | u16::from(source.path_bits) & PATH_BITS).into(),
            source_lid: source.lid.into(),
            wqe: wqe.into(),
            opcode: match arrival {
                Arrival::Send => SEND_ONLY,
                Arrival::SendWithImmediate => SEND_ONLY_WITH_IMMEDIATE,
                Arrival::WriteWithImmediate => WRITE_ONLY_WITH_IMMEDIATE,
            },
            ..Self::default()
        }
    }

    /// The entry in its other form, if it reports a failure.
    #[inline]
    pub fn error(self) -> Option<ErrorCqe> {
        (self.opcode >= ERROR_RECEIVE).then(|| zerocopy::transmute!(self))
    }

    /// Whether the WQE is in a send queue. Holds for failures too.
    #[inline]
    pub const fn is_send(&self) -> bool {
        match self.opcode {
            ERROR_SEND => true,
            ERROR_RECEIVE => false,
            _ => self.queue & SEND_QUEUE != 0,
        }
    }

    /// What a successful receive got.
    #[inline]
    pub const fn arrival(&self) -> Arrival {
        match self.opcode & OPERATION_MASK {
            SEND_LAST_WITH_IMMEDIATE | SEND_ONLY_WITH_IMMEDIATE => Arrival::SendWithImmediate,
            WRITE_LAST_WITH_IMMEDIATE | WRITE_ONLY_WITH_IMMEDIATE => Arrival::WriteWithImmediate,
            _ => Arrival::Send,
        }
    }

    /// Who sent what a successful receive got.
    #[inline]
    pub const fn source(&self) -> Source {
        let path = self.path.get();
        Source {
            qpn: self.source_qpn.get() & NUMBER_MASK,
            lid: self.source_lid.get(),
            service_level: (path >> SERVICE_LEVEL_SHIFT) as u8,
            path_bits: (path & PATH_BITS) as u8,
            has_grh: path & HAS_GRH != 0,
        }
    }

    /// The P_Key index of a message that has no immediate data.
    #[inline]
    pub const fn pkey_index(&self) -> u16 {
        (self.immediate.get() >> PKEY_INDEX_SHIFT) as u16
    }
}

impl ErrorCqe {
    /// The failure of one WQE.
    pub fn new(qpn: u32, wqe: u32, is_send: bool, syndrome: Syndrome) -> Self {
        Self {
            qpn: qpn.into(),
            syndrome: syndrome as u8,
            wqe: wqe.into(),
            opcode: if is_send { ERROR_SEND } else { ERROR_RECEIVE },
            ..Self::default()
        }
    }

    /// Why the request failed, if the code is a known one.
    pub fn syndrome(&self) -> Option<Syndrome> {
        Syndrome::from_code(self.syndrome)
    }
}

impl From<ErrorCqe> for Cqe {
    fn from(error: ErrorCqe) -> Self {
        zerocopy::transmute!(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receive_keeps_its_source() {
        let source = Source {
            qpn: 0x12_3456,
            lid: 7,
            service_level: 9,
            path_bits: 3,
            has_grh: true,
        };
        let cqe = Cqe::received(1, 64, Arrival::WriteWithImmediate, source);
        assert_eq!(
            cqe.as_bytes()[8..16],
            [0, 0x12, 0x34, 0x56, 0x90, 0x83, 0, 7]
        );
        assert_eq!(
            (cqe.source(), cqe.arrival()),
            (source, Arrival::WriteWithImmediate)
        );
        assert!(!cqe.is_send() && cqe.error().is_none());
    }

    #[test]
    fn a_failure_names_its_queue_in_the_opcode() {
        for is_send in [false, true] {
            let cqe = Cqe::from(ErrorCqe::new(1, 64, is_send, Syndrome::RetryExceeded));
            assert_eq!(cqe.is_send(), is_send);
            assert_eq!(
                cqe.error().unwrap().syndrome(),
                Some(Syndrome::RetryExceeded)
            );
        }
    }
}
