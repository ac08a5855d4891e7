//! Reads one CQE.

use uverbs_abi::efa::io::{Cqe, CqeTail, Queue, Status, UNKNOWN_AH};
use uverbs_abi::verbs::WcStatus;

use super::sub_cq::Slot;
use crate::{Arrival, ArrivalFlags, Entry, Failure};

/// A CQE that software owns for `'a`.
#[derive(Clone, Copy, Debug)]
pub struct Completion<'a> {
    slot: &'a Slot,
    /// See [`SourceGids`](super::source_gids::SourceGids).
    ticket: u64,
}

impl<'a> Completion<'a> {
    #[inline(always)]
    pub(super) fn new(slot: &'a Slot, ticket: u64) -> Self {
        Self { slot, ticket }
    }

    pub(super) fn source_gid(&self) -> Option<CqeTail> {
        let Slot { cqe, tail } = self.slot;
        let is_message = self.is_plain() && !self.is_send() && !cqe.is_write();
        (is_message && cqe.ah == UNKNOWN_AH).then_some(*tail)
    }
}

#[cold]
fn failure(status: u8) -> Failure {
    let generic = match Status::from_raw(status) {
        Some(Status::Flushed) => WcStatus::Flushed,
        Some(Status::Internal | Status::UnsupportedOperation | Status::InvalidAh) => {
            WcStatus::LocalQpOperation
        }
        Some(Status::InvalidLkey) => WcStatus::LocalProtection,
        Some(Status::BadLength) => WcStatus::LocalLength,
        Some(Status::RemoteBadAddress) => WcStatus::RemoteAccess,
        Some(Status::RemoteAbort) => WcStatus::RemoteAborted,
        Some(Status::RemoteBadQp) => WcStatus::RemoteInvalidRdRequest,
        Some(Status::RemoteNotReady) => WcStatus::RnrRetryExceeded,
        Some(Status::RemoteBadLength | Status::RemoteFeatureMismatch) => {
            WcStatus::RemoteInvalidRequest
        }
        Some(Status::RemoteBadStatus) => WcStatus::BadResponse,
        Some(Status::Unresponsive | Status::Unreachable) => WcStatus::ResponseTimeout,
        Some(Status::RemoteUnknownPeer) => WcStatus::RemoteOperation,
        Some(Status::Ok) | None => WcStatus::General,
    };
    Failure {
        status: generic.raw(),
        vendor_error: status,
    }
}

impl Entry for Completion<'_> {
    #[inline(always)]
    fn qp_number(&self) -> u32 {
        self.slot.cqe.qp_num.into()
    }

    #[inline(always)]
    fn is_send(&self) -> bool {
        self.slot.cqe.is_of(Queue::Send)
    }

    #[inline(always)]
    fn tag(&self) -> u32 {
        self.slot.cqe.req_id.into()
    }

    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.slot.cqe.status == Status::Ok.raw()
    }

    #[inline(always)]
    fn failure(&self) -> Option<Failure> {
        (!self.is_plain()).then(|| failure(self.slot.cqe.status))
    }

    /// The CQE of a read has no length.
    #[inline(always)]
    fn byte_len(&self) -> u32 {
        let Slot { cqe, tail } = self.slot;
        match () {
            () if self.is_send() => 0,
            () if cqe.is_write() => {
                u32::from(u16::from_le_bytes([tail[0], tail[1]])) << u16::BITS
                    | u32::from(cqe.length)
            }
            () => cqe.length.into(),
        }
    }

    /// In place of the sender's LID is the number of the address handle for it.
    #[inline(always)]
    fn arrival(&self) -> Arrival {
        let cqe = &self.slot.cqe;
        let mut flags = ArrivalFlags::empty();
        flags.set(ArrivalFlags::IMMEDIATE, cqe.flags & Cqe::HAS_IMMEDIATE != 0);
        flags.set(ArrivalFlags::WRITE, cqe.is_write());
        Arrival {
            immediate: cqe.imm,
            source_qp: cqe.src_qp_num.into(),
            source_lid: cqe.ah,
            flags,
            ..Arrival::default()
        }
    }

    #[inline(always)]
    fn timestamp(&self) -> u64 {
        self.ticket
    }
}
