//! What polling gives.

use std::fmt;

use uverbs_providers::{Arrival, ArrivalFlags};

use super::Status;
use crate::memory::Held;
use crate::memory::{Buffer, RKey};
use crate::slots::{Operation, RecvSlot, SendSlot};
use crate::{Buffers, Error, ErrorKind, Level, Raw, Result, Safe};

/// The end of one request. At the safe level it brings the request's buffers back.
///
/// The cookie, the queue pair's number and the operation are valid whatever the status. A receive,
/// read or atomic that did not succeed brings its buffers back empty.
#[doc(alias = "ibv_wc")]
pub struct Completion<L: Level = Safe> {
    pub(super) cookie: u64,
    pub(super) timestamp: u64,
    pub(super) qp_number: u32,
    pub(super) byte_len: u32,
    pub(super) arrival: Arrival,
    pub(super) status: Status,
    pub(super) operation: Operation,
    pub(super) vendor_error: u8,
    pub(super) signaled: bool,
    pub(super) held: L::Held,
}

impl<L: Level> Completion<L> {
    #[inline(always)]
    pub(super) fn of_recv(qp_number: u32, slot: RecvSlot<L::Held>, status: Status) -> Self {
        Self {
            cookie: slot.cookie,
            timestamp: 0,
            qp_number,
            byte_len: 0,
            arrival: Arrival::default(),
            status,
            operation: Operation::Recv,
            vendor_error: 0,
            signaled: true,
            held: slot.held,
        }
    }

    #[inline(always)]
    pub(super) fn of_send(qp_number: u32, slot: SendSlot<L::Held>, status: Status) -> Self {
        let SendSlot {
            cookie,
            label,
            held,
        } = slot;
        let mut completion = Self::of_recv(
            qp_number,
            RecvSlot {
                cookie,
                tag: 0,
                held,
            },
            status,
        );
        (completion.operation, completion.signaled) = (label.operation, label.is_signaled());
        (completion.arrival.flags).set(ArrivalFlags::IMMEDIATE, label.has_immediate);
        if status != Status::Success {
            completion.fail(status);
        }
        completion
    }

    /// Empties the buffers that the request was to fill, which hold their last user's bytes.
    #[inline(always)]
    pub(super) fn fail(&mut self, status: Status) {
        use Operation::{CompareSwap, FetchAdd, Read};
        (self.status, self.byte_len) = (status, 0);
        if self.operation.is_recv() || matches!(self.operation, Read | CompareSwap | FetchAdd) {
            Held::set_filled(&mut self.held, 0);
        }
    }

    /// Fills in what only a successful receive has. Its length is known already.
    #[inline(always)]
    pub(super) fn arrive(&mut self, arrival: Arrival) {
        self.arrival = arrival;
        let mut filled = self.byte_len as usize;
        if arrival.flags.contains(ArrivalFlags::WRITE) {
            (self.operation, filled) = (Operation::RecvWrite, 0);
        }
        Held::set_filled(&mut self.held, filled);
    }

    /// A receive that got no message.
    pub(super) fn flushed(qp_number: u32, mut slot: RecvSlot<L::Held>) -> Self {
        Held::set_filled(&mut slot.held, 0);
        Self::of_recv(qp_number, slot, Status::Flushed)
    }

    /// Whether the caller has a use for it.
    #[inline(always)]
    pub(super) fn is_wanted(&self) -> bool {
        self.signaled || self.status != Status::Success || !Held::holds_nothing(&self.held)
    }

    #[cold]
    pub(super) fn unmatched(qp_number: u32) -> Self {
        let held = L::Held::default();
        Self::of_recv(
            qp_number,
            RecvSlot {
                cookie: 0,
                tag: 0,
                held,
            },
            Status::Unmatched,
        )
    }

    /// The number that the request was posted with.
    #[doc(alias = "wr_id")]
    #[inline]
    pub fn cookie(&self) -> u64 {
        self.cookie
    }

    /// How the request ended.
    #[inline]
    pub fn status(&self) -> Status {
        self.status
    }

    /// Turns a failure into an [`Error`] of kind [`WorkFailed`](ErrorKind::WorkFailed), which keeps
    /// the [status](Error::status).
    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.status {
            Status::Success => Ok(()),
            status => Err(failure(self.operation, self.qp_number, status)),
        }
    }

    /// What the request was.
    #[inline]
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// The number of the queue pair that it ran on.
    #[doc(alias = "qp_num")]
    #[inline]
    pub fn qp_number(&self) -> u32 {
        self.qp_number
    }

    /// False for an [unsignalled](crate::Request::unsignaled) request, which shows up only to
    /// report a failure or to bring its buffers back.
    #[inline]
    pub fn is_signaled(&self) -> bool {
        self.signaled
    }

    /// The bytes that a receive got, that the peer's write carried, or that a signalled read or
    /// atomic fetched. A datagram's count includes the [route header](crate::GRH_LEN).
    #[inline]
    pub fn byte_len(&self) -> u32 {
        self.byte_len
    }

    /// The immediate data that came with the message.
    #[doc(alias = "imm_data")]
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        let came = self.operation.is_recv() && self.arrival.flags.contains(ArrivalFlags::IMMEDIATE);
        came.then_some(self.arrival.immediate)
    }

    /// The local key that the message revoked.
    #[inline]
    pub fn invalidated(&self) -> Option<RKey> {
        let revoked = self.arrival.flags.contains(ArrivalFlags::INVALIDATED);
        revoked.then_some(RKey::new(self.arrival.immediate))
    }

    /// The number of the queue pair that sent a datagram.
    #[doc(alias = "src_qp")]
    #[inline]
    pub fn source_qp_number(&self) -> u32 {
        self.arrival.source_qp
    }

    /// The adapter's clock at completion, on a CQ with [timestamps](crate::CqBuilder::timestamps).
    #[inline]
    pub fn timestamp(&self) -> u64 {
        self.timestamp
    }

    /// The adapter's own code for a failure.
    #[doc(alias = "vendor_err")]
    #[inline]
    pub fn vendor_error(&self) -> u32 {
        self.vendor_error.into()
    }

    /// All that the CQE says of a received message. A send has the flag for immediate data only.
    #[inline]
    pub(crate) fn arrival(&self) -> &Arrival {
        &self.arrival
    }
}

#[cold]
fn failure(operation: Operation, qp_number: u32, status: Status) -> Error {
    let message = format!("{operation:?} failed on queue pair {qp_number:#x}: {status}");
    Error::new(ErrorKind::WorkFailed, message).with_status_code(status as u8)
}

impl Completion<Safe> {
    /// Takes the request's first buffer of type `B`.
    #[inline]
    pub fn take<B: Buffer>(&mut self) -> Option<B> {
        self.held.take()
    }

    /// Takes all of the request's buffers. Those that nobody takes return to their pools.
    #[inline]
    pub fn into_buffers(self) -> Buffers {
        self.held
    }
}

impl Clone for Completion<Raw> {
    fn clone(&self) -> Self {
        *self
    }
}

impl Copy for Completion<Raw> {}

impl<L: Level> fmt::Debug for Completion<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion")
            .field("cookie", &self.cookie)
            .field("operation", &self.operation)
            .field("status", &self.status)
            .field("qp_number", &self.qp_number)
            .field("byte_len", &self.byte_len)
            .field("signaled", &self.signaled)
            .field("buffers", &self.held)
            .finish_non_exhaustive()
    }
}
