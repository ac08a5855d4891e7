//! Making sense of a CQE, with the help of a view of its QP.

use uverbs_abi::mthca::{self as abi, Cqe, ErrorCqe, Generation, Opcode, QueueGeometry, Syndrome};
use uverbs_abi::verbs::WcStatus as Status;

use super::wqes::Wqes;
use crate::{AnyView, Arrival, ArrivalFlags, Entry, Failure};

/// The slot of a CQE that names no WQE of its queue.
const NO_SLOT: u32 = u32::MAX;

/// What a poller may know of a QP or an SRQ.
#[derive(Clone, Debug)]
pub struct View {
    /// The QP's own receive queue, or its SRQ.
    pub(super) receive: QueueGeometry,
    /// The queues in which one error CQE stands for a chain of WQEs.
    send_chain: Option<Wqes>,
    receive_chain: Option<Wqes>,
}

impl View {
    pub(super) fn of_srq(receive: QueueGeometry) -> Self {
        Self {
            receive,
            send_chain: None,
            receive_chain: None,
        }
    }

    pub(super) fn of_qp(
        generation: Generation,
        send: &Wqes,
        receive: &Wqes,
        srq: Option<QueueGeometry>,
    ) -> Self {
        let is_tavor = generation == Generation::Tavor;
        Self {
            receive: srq.unwrap_or(receive.geometry),
            send_chain: is_tavor.then(|| send.clone()),
            receive_chain: (is_tavor && srq.is_none()).then(|| receive.clone()),
        }
    }

    /// What a failed CQE turns into once its WQE has been reported, if more WQEs hang on it.
    ///
    /// Tavor writes no CQEs for work that was announced before the failure. It gives the number
    /// of doorbells that it had left, and software walks the links as the adapter would have.
    #[cold]
    pub(super) fn rest_of_chain(&self, failed: ErrorCqe) -> Option<ErrorCqe> {
        let chain = match Cqe::from(failed).is_send() {
            true => self.send_chain.as_ref()?,
            false => self.receive_chain.as_ref()?,
        };
        let link = chain.link(chain.geometry.slot(failed.wqe.get())?);
        let doorbells = failed
            .doorbells
            .get()
            .checked_sub(link.needs_doorbell.into())?;
        (link.segments != 0).then(|| ErrorCqe {
            syndrome: Syndrome::Flushed as u8,
            doorbells: doorbells.into(),
            wqe: link.offset.into(),
            ..failed
        })
    }
}

impl Entry for Cqe {
    #[inline(always)]
    fn qp_number(&self) -> u32 {
        self.qpn.get()
    }

    #[inline(always)]
    fn is_send(&self) -> bool {
        Cqe::is_send(self)
    }

    #[inline(always)]
    fn tag(&self) -> u32 {
        self.wqe.get() & abi::Link::OFFSET_MASK
    }

    #[inline(always)]
    fn names_receive(&self, tag: u32) -> bool {
        // Some firmware gives a failed receive in the last slot the address before the first.
        self.tag() == tag || self.error().is_some() && self.wqe.get().cast_signed() < 0
    }

    #[inline(always)]
    fn shared_slot(&self, view: &AnyView) -> u32 {
        let AnyView::Mthca(view) = view else {
            return NO_SLOT;
        };
        view.receive.slot(self.wqe.get()).unwrap_or(NO_SLOT)
    }

    #[inline(always)]
    fn failure(&self) -> Option<Failure> {
        self.error().map(|error| Failure {
            status: error.syndrome().map_or(Status::General, status) as u8,
            vendor_error: error.vendor_syndrome,
        })
    }

    #[inline(always)]
    fn byte_len(&self) -> u32 {
        use Opcode::{CompareSwap, FetchAdd, Read};
        let fetches = matches!(
            Opcode::from_raw(self.opcode),
            Some(Read | CompareSwap | FetchAdd)
        );
        if fetches || !Cqe::is_send(self) {
            self.length.get()
        } else {
            0
        }
    }

    #[inline(always)]
    fn arrival(&self) -> Arrival {
        let source = self.source();
        // One field holds either the immediate data or the P_Key index.
        let (mut flags, immediate, pkey_index) = match Cqe::arrival(self) {
            abi::Arrival::Send => (ArrivalFlags::empty(), 0, self.pkey_index()),
            abi::Arrival::SendWithImmediate => (ArrivalFlags::IMMEDIATE, self.immediate.get(), 0),
            abi::Arrival::WriteWithImmediate => (
                ArrivalFlags::IMMEDIATE | ArrivalFlags::WRITE,
                self.immediate.get(),
                0,
            ),
        };
        flags.set(ArrivalFlags::GRH, source.has_grh);
        Arrival {
            immediate,
            source_qp: source.qpn,
            source_lid: source.lid,
            pkey_index,
            service_level: source.service_level,
            path_bits: source.path_bits,
            flags,
        }
    }
}

fn status(syndrome: Syndrome) -> Status {
    match syndrome {
        Syndrome::LocalLength => Status::LocalLength,
        Syndrome::LocalQpOperation => Status::LocalQpOperation,
        Syndrome::LocalProtection => Status::LocalProtection,
        Syndrome::Flushed => Status::Flushed,
        Syndrome::WindowBind => Status::WindowBind,
        Syndrome::BadResponse => Status::BadResponse,
        Syndrome::LocalAccess => Status::LocalAccess,
        Syndrome::RemoteInvalidRequest => Status::RemoteInvalidRequest,
        Syndrome::RemoteAccess => Status::RemoteAccess,
        Syndrome::RemoteOperation => Status::RemoteOperation,
        Syndrome::RetryExceeded => Status::RetryExceeded,
        Syndrome::RnrRetryExceeded => Status::RnrRetryExceeded,
        Syndrome::RemoteAborted => Status::RemoteAborted,
    }
}
