//! The completion queue.
//!
//! ```text
//! | free | valid | valid | free | … | what the CQ is armed for |
//!          ^ consumed      ^ produced
//! ```

#![allow(unsafe_code)]

use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering, fence};

use uverbs_abi::siw::{self, Cqe, CreateCqResponse, Notify, Opcode, Status, WqeFlags};
use uverbs_abi::verbs::WcStatus;

use super::ring::Ring;
use crate::{
    AnyCompletionRing, AnyView, Arrival, CompletionRing, CqControl, DriverData, Entry, Failure,
    Host, NewCq, Position, Result, SubmitCq,
};

/// What the poller shares with other threads. Aligned, since the poller keeps writing to it.
#[derive(Debug)]
#[repr(align(64))]
struct Shared {
    ring: Ring<Cqe>,
    /// These count an entry before and after its flags are cleared.
    consumed: AtomicU32,
    cleared: AtomicU32,
}

impl Shared {
    fn flags(&self, position: u32) -> &AtomicU8 {
        // SAFETY: the byte lies in the pages, and both sides only load and store it whole.
        unsafe {
            self.ring
                .entry(position)
                .byte_add(offset_of!(Cqe, flags))
                .cast()
                .as_ref()
        }
    }

    fn is_valid(&self, position: u32) -> bool {
        let flags = self.flags(position).load(Ordering::Acquire);
        WqeFlags::from_bits_retain(flags.into()).contains(WqeFlags::VALID)
    }

    fn armed_for(&self) -> &AtomicU32 {
        let offset =
            self.ring.len() as usize * size_of::<Cqe>() + offset_of!(siw::CqControl, flags);
        // SAFETY: the ring was mapped with this trailer, whose word is aligned and stored whole.
        unsafe { self.ring.pages.start().add(offset).cast().as_ref() }
    }
}

impl CqControl for Arc<Shared> {
    fn produced(&self) -> Position {
        loop {
            let cleared = self.cleared.load(Ordering::Acquire);
            let is_valid = |ahead: &u32| self.is_valid(cleared.wrapping_add(*ahead));
            let waiting = (0..self.ring.len()).take_while(is_valid).count() as u32;
            // The scan holds if the poller has touched no entry meanwhile.
            if self.consumed.load(Ordering::Acquire) == cleared {
                return cleared.wrapping_add(waiting).into();
            }
            std::thread::yield_now();
        }
    }
}

/// The poller's side of a CQ.
#[derive(Debug)]
pub struct CompletionQueue(Arc<Shared>);

pub(super) fn create(host: &dyn Host, entries: u32, submit: SubmitCq<'_>) -> Result<NewCq> {
    let mut response = CreateCqResponse::default();
    submit(entries, DriverData::answer_into(&mut response))?;
    let trailer = size_of::<siw::CqControl>();
    let ring = Ring::map(host, response.cq_key, response.num_cqe, entries, trailer)?;
    let shared = Arc::new(Shared {
        ring,
        consumed: AtomicU32::new(0),
        cleared: AtomicU32::new(0),
    });
    Ok(NewCq {
        capacity: shared.ring.len(),
        control: Box::new(Arc::clone(&shared)),
        ring: AnyCompletionRing::Siw(CompletionQueue(shared)),
    })
}

impl CompletionRing for CompletionQueue {
    type Entry<'a> = Completion;

    fn peek(&mut self) -> Option<Completion> {
        let position = self.consumed();
        // SAFETY: the entry lies in the pages, and the kernel leaves a valid one alone.
        let read = || Completion(unsafe { self.0.ring.entry(position).read_volatile() });
        self.0.is_valid(position).then(read)
    }

    /// Hands the entry back at once: there is no index to publish.
    fn consume(&mut self, _view: &AnyView) {
        let position = self.consumed();
        let (shared, next) = (&*self.0, position.wrapping_add(1));
        shared.consumed.store(next, Ordering::Relaxed);
        shared.flags(position).store(0, Ordering::Release);
        shared.cleared.store(next, Ordering::Release);
    }

    fn publish(&mut self) {}

    fn consumed(&self) -> u32 {
        self.0.consumed.load(Ordering::Relaxed)
    }

    /// Always for the next completion: the kernel raises no event for a solicited receive.
    fn arm(&mut self, _solicited_only: bool) -> Result<()> {
        self.0
            .armed_for()
            .store(Notify::all().bits(), Ordering::Relaxed);
        // Either the poll that follows sees a new CQE, or the kernel sees this.
        fence(Ordering::SeqCst);
        Ok(())
    }
}

/// A copy of one CQE.
#[derive(Clone, Copy, Debug)]
pub struct Completion(Cqe);

impl Entry for Completion {
    fn qp_number(&self) -> u32 {
        self.0.qp_id as u32
    }

    fn is_send(&self) -> bool {
        self.0.opcode != Opcode::Receive.raw()
    }

    fn tag(&self) -> u32 {
        self.0.id as u32
    }

    fn failure(&self) -> Option<Failure> {
        let status = match Status::from_raw(self.0.status) {
            Some(Status::Success) => return None,
            Some(Status::LocLenErr) => WcStatus::LocalLength,
            Some(Status::LocProtErr) => WcStatus::LocalProtection,
            Some(Status::LocQpOpErr) => WcStatus::LocalQpOperation,
            Some(Status::WrFlushErr) => WcStatus::Flushed,
            Some(Status::BadRespErr) => WcStatus::BadResponse,
            Some(Status::LocAccessErr) => WcStatus::LocalAccess,
            Some(Status::RemAccessErr) => WcStatus::RemoteAccess,
            Some(Status::RemInvReqErr) => WcStatus::RemoteInvalidRequest,
            Some(Status::GeneralErr) | None => WcStatus::General,
        };
        Some(Failure {
            status: status.raw(),
            vendor_error: 0,
        })
    }

    fn byte_len(&self) -> u32 {
        match Opcode::from_raw(self.0.opcode) {
            Some(Opcode::Read | Opcode::Receive) => self.0.bytes,
            _ => 0,
        }
    }

    /// iWARP has no immediate data, and the kernel doesn't tell user space of an invalidated key.
    fn arrival(&self) -> Arrival {
        Arrival::default()
    }
}
