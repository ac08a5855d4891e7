//! The completion queue, whose entries are the kernel's own work completions.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use uverbs_abi::rxe::{Cqe, CqeOpcode, MapInfo};
use uverbs_abi::verbs::WcStatus;

use super::request_id::RequestId;
use super::ring::{Indices, Ring};
use crate::{
    AnyCompletionRing, AnyView, Arrival, ArrivalFlags, CompletionRing, CqControl, DriverData,
    Entry, Failure, Host, NewCq, Position, Result, SubmitCq,
};

/// The poller's side of a CQ.
#[derive(Debug)]
pub struct CompletionQueue {
    ring: Ring,
    /// The position of the next CQE.
    consumed: u32,
    progress: Arc<Progress>,
    host: Arc<dyn Host>,
    handle: u32,
}

/// What other threads see of a CQ.
#[derive(Debug)]
struct Progress {
    /// Those of the current ring.
    indices: Mutex<Indices>,
    /// The whole position of which the kernel was last told the low bits.
    published: AtomicU32,
}

impl Progress {
    fn indices(&self) -> MutexGuard<'_, Indices> {
        self.indices.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CqControl for Arc<Progress> {
    fn produced(&self) -> Position {
        let indices = self.indices();
        // The producer is less than a lap ahead of `published`, but only while that stands still.
        loop {
            let published = self.published.load(Ordering::Acquire);
            let ahead = indices.produced_since(published);
            if self.published.load(Ordering::Acquire) == published {
                return published.wrapping_add(ahead).into();
            }
        }
    }
}

pub(super) fn create(host: &Arc<dyn Host>, entries: u32, submit: SubmitCq<'_>) -> Result<NewCq> {
    let mut info = MapInfo::default();
    let created = submit(entries, DriverData::answer_into(&mut info))?;
    let ring = Ring::map(&**host, info, entries, size_of::<Cqe>())?;
    let consumed = ring.indices().consumer();
    let progress = Arc::new(Progress {
        indices: Mutex::new(ring.indices().clone()),
        published: AtomicU32::new(consumed),
    });
    Ok(NewCq {
        capacity: ring.indices().capacity(),
        control: Box::new(progress.clone()),
        ring: AnyCompletionRing::Rxe(CompletionQueue {
            ring,
            consumed,
            progress,
            host: host.clone(),
            handle: created.handle,
        }),
    })
}

impl CompletionQueue {
    pub(super) fn take(&mut self) -> Option<Cqe> {
        let Completion(cqe) = self.peek()?;
        self.consume(&AnyView::None);
        Some(cqe)
    }
}

impl CompletionRing for CompletionQueue {
    type Entry<'a> = Completion;

    fn peek(&mut self) -> Option<Completion> {
        let waiting = self.ring.indices().produced_since(self.consumed);
        (waiting != 0).then(|| Completion(self.ring.read(self.consumed)))
    }

    fn consume(&mut self, _view: &AnyView) {
        self.consumed = self.consumed.wrapping_add(1);
        // At once, as the stock provider does: it costs only a store.
        self.publish();
    }

    fn publish(&mut self) {
        // In this order, so that the kernel never gets a lap ahead of `published`.
        self.progress
            .published
            .store(self.consumed, Ordering::Release);
        self.ring.consume(self.consumed);
    }

    fn consumed(&self) -> u32 {
        self.consumed
    }

    fn arm(&mut self, solicited_only: bool) -> Result<()> {
        self.host.arm_cq(self.handle, solicited_only)
    }

    fn resize(
        &mut self,
        entries: u32,
        submit: &mut dyn FnMut(u32, DriverData<'_>) -> Result<u32>,
    ) -> Result<u32> {
        // The kernel itself moves the waiting CQEs: those that it doesn't know to be consumed.
        self.publish();
        let mut info = MapInfo::default();
        submit(entries, DriverData::answer_into(&mut info))?;

        // If the new ring can't be mapped, they wait there until another resize succeeds, and
        // must not be read from the old ring as well.
        let moved = self.ring.indices().produced_since(self.consumed);
        self.consumed = self.consumed.wrapping_add(moved);
        self.publish();

        self.ring = Ring::map(&*self.host, info, entries, size_of::<Cqe>())?;
        *self.progress.indices() = self.ring.indices().clone();
        self.consumed = self.ring.indices().consumer();
        self.publish();
        Ok(self.ring.indices().capacity())
    }
}

/// A copy of one CQE.
#[derive(Clone, Copy, Debug)]
pub struct Completion(Cqe);

impl Completion {
    fn id(&self) -> Option<RequestId> {
        RequestId::decode(self.0.wr_id)
    }

    fn opcode(&self) -> Option<CqeOpcode> {
        CqeOpcode::from_raw(self.0.opcode)
    }
}

impl Entry for Completion {
    fn qp_number(&self) -> u32 {
        self.0.qp_num
    }

    fn is_send(&self) -> bool {
        // What names no request counts as a send, whose tag the poller checks.
        matches!(self.id(), Some(RequestId::Send(_)) | None)
    }

    fn tag(&self) -> u32 {
        match self.id() {
            Some(RequestId::Send(tag) | RequestId::Receive(tag) | RequestId::Shared(tag)) => tag,
            None => u32::MAX,
        }
    }

    fn failure(&self) -> Option<Failure> {
        let status = u8::try_from(self.0.status)
            .ok()
            .filter(|_| self.id().is_some());
        let status = status.unwrap_or(WcStatus::General.raw());
        (status != 0).then_some(Failure {
            status,
            vendor_error: self.0.vendor_err as u8,
        })
    }

    fn byte_len(&self) -> u32 {
        use CqeOpcode::{CompSwap, FetchAdd, RdmaRead};
        let fetched = matches!(self.opcode(), Some(RdmaRead | CompSwap | FetchAdd));
        if fetched || !self.is_send() {
            self.0.byte_len
        } else {
            0
        }
    }

    fn arrival(&self) -> Arrival {
        let cqe = &self.0;
        // The kernel's own flags, which agree with libibverbs' in the two lowest bits only.
        const WITH_INVALIDATE: u32 = 1 << 2;
        let mut flags = ArrivalFlags::from_bits_truncate(cqe.wc_flags as u8)
            & (ArrivalFlags::GRH | ArrivalFlags::IMMEDIATE);
        flags.set(
            ArrivalFlags::INVALIDATED,
            cqe.wc_flags & WITH_INVALIDATE != 0,
        );
        flags.set(
            ArrivalFlags::WRITE,
            self.opcode() == Some(CqeOpcode::RecvRdmaWithImm),
        );
        Arrival {
            immediate: if flags.contains(ArrivalFlags::IMMEDIATE) {
                u32::from_be(cqe.ex)
            } else {
                cqe.ex
            },
            source_qp: cqe.src_qp,
            source_lid: cqe.slid,
            pkey_index: cqe.pkey_index,
            service_level: cqe.sl,
            path_bits: cqe.dlid_path_bits,
            flags,
        }
    }
}
