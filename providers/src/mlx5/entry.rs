//! Reads one CQE, field by field and only as far as it is asked.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;

use uverbs_abi::mlx5::NUMBER_MASK;
use uverbs_abi::mlx5::cqe::{Cqe, ErrorCqe, Kind, OpOwn, Scatter, Syndrome};
use uverbs_abi::mlx5::wqe::{ATOMIC_SIZE, Opcode};
use uverbs_abi::verbs::WcStatus;

use crate::{AnyView, Arrival, ArrivalFlags, Entry, Failure};

/// A CQE that software owns for `'a`.
#[derive(Clone, Copy, Debug)]
pub struct Completion<'a> {
    cqe: NonNull<Cqe>,
    /// The byte as the ownership check read it.
    op_own: OpOwn,
    /// Whether another 64 bytes of the same entry lie before `cqe`.
    wide: bool,
    ring: PhantomData<&'a Cqe>,
}

impl Completion<'_> {
    /// # Safety
    ///
    /// The entry stays mapped and unchanged for the lifetime, and is as `wide` says.
    #[inline(always)]
    pub(super) unsafe fn new(cqe: NonNull<Cqe>, op_own: OpOwn, wide: bool) -> Self {
        Self {
            cqe,
            op_own,
            wide,
            ring: PhantomData,
        }
    }

    #[inline(always)]
    fn cqe(&self) -> &Cqe {
        // SAFETY: as promised to `new`; any bytes are a valid `Cqe`.
        unsafe { self.cqe.as_ref() }
    }
}

#[cold]
fn failure(cqe: &Cqe) -> Failure {
    let error: &ErrorCqe = zerocopy::transmute_ref!(cqe);
    if !matches!(
        cqe.op_own.kind(),
        Some(Kind::RequesterError | Kind::ResponderError)
    ) {
        return Failure {
            status: WcStatus::General.raw(),
            vendor_error: 0,
        };
    }
    let status = match Syndrome::from_code(error.syndrome) {
        Some(Syndrome::LocalLength) => WcStatus::LocalLength,
        Some(Syndrome::LocalQpOperation) => WcStatus::LocalQpOperation,
        Some(Syndrome::LocalProtection) => WcStatus::LocalProtection,
        Some(Syndrome::Flushed) => WcStatus::Flushed,
        Some(Syndrome::WindowBind) => WcStatus::WindowBind,
        Some(Syndrome::BadResponse) => WcStatus::BadResponse,
        Some(Syndrome::LocalAccess) => WcStatus::LocalAccess,
        Some(Syndrome::RemoteInvalidRequest) => WcStatus::RemoteInvalidRequest,
        Some(Syndrome::RemoteAccess) => WcStatus::RemoteAccess,
        Some(Syndrome::RemoteOperation) => WcStatus::RemoteOperation,
        Some(Syndrome::RetryExceeded) => WcStatus::RetryExceeded,
        Some(Syndrome::RnrRetryExceeded) => WcStatus::RnrRetryExceeded,
        Some(Syndrome::RemoteAborted) => WcStatus::RemoteAborted,
        None => WcStatus::General,
    };
    Failure {
        status: status.raw(),
        vendor_error: error.vendor_err_synd,
    }
}

impl Entry for Completion<'_> {
    #[inline(always)]
    fn qp_number(&self) -> u32 {
        self.cqe().qp_number()
    }

    #[inline(always)]
    fn srq_number(&self) -> Option<u32> {
        Some(self.cqe().srqn_uidx.get() & NUMBER_MASK).filter(|&number| number != 0)
    }

    #[inline(always)]
    fn lacked_pages(&self) -> bool {
        self.failure().is_some_and(|failure| {
            (failure.status, failure.vendor_error)
                == (WcStatus::RemoteAborted.raw(), ErrorCqe::PAGE_FAULT)
        })
    }

    #[inline(always)]
    fn is_send(&self) -> bool {
        matches!(
            self.op_own.kind(),
            Some(Kind::Requester | Kind::RequesterError)
        )
    }

    #[inline(always)]
    fn tag(&self) -> u32 {
        self.cqe().wqe_counter.get().into()
    }

    #[inline(always)]
    fn names_receive(&self, tag: u32) -> bool {
        self.cqe().wqe_counter.get() == tag as u16
    }

    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.op_own.is_success() && self.op_own.scatter() == Some(Scatter::None)
    }

    #[inline(always)]
    fn is_plain_send(&self) -> bool {
        self.op_own.is_bare(Kind::Requester)
    }

    #[inline(always)]
    fn failure(&self) -> Option<Failure> {
        (!self.is_plain() && self.payload().is_none()).then(|| failure(self.cqe()))
    }

    #[inline(always)]
    fn byte_len(&self) -> u32 {
        let cqe = self.cqe();
        if !self.is_plain_send() && !self.is_send() {
            return cqe.byte_cnt.get();
        }
        match Opcode::from_code(cqe.send_opcode()) {
            Some(Opcode::Read) => cqe.byte_cnt.get(),
            Some(Opcode::CompareSwap | Opcode::FetchAdd) => ATOMIC_SIZE,
            _ => 0,
        }
    }

    #[inline(always)]
    fn arrival(&self) -> Arrival {
        let cqe = self.cqe();
        let mut flags = match self.op_own.kind() {
            Some(Kind::WriteImmediate) => ArrivalFlags::WRITE | ArrivalFlags::IMMEDIATE,
            Some(Kind::SendImmediate) => ArrivalFlags::IMMEDIATE,
            Some(Kind::SendInvalidate) => ArrivalFlags::INVALIDATED,
            _ => ArrivalFlags::empty(),
        };
        let immediate = cqe.imm_inval_pkey.get();
        // A payload of 32 bytes lies over the fields about the sender, which only datagrams need.
        if self.op_own.scatter() == Some(Scatter::Inline32) {
            return Arrival {
                immediate,
                flags,
                ..Arrival::default()
            };
        }
        flags.set(ArrivalFlags::GRH, cqe.has_grh());
        Arrival {
            immediate,
            source_qp: cqe.source_qp(),
            source_lid: cqe.slid.get(),
            pkey_index: immediate as u16,
            service_level: cqe.service_level(),
            path_bits: cqe.path_bits(),
            flags,
        }
    }

    #[inline(always)]
    fn timestamp(&self) -> u64 {
        self.cqe().timestamp.get()
    }

    #[inline(always)]
    fn payload(&self) -> Option<&[u8]> {
        let scatter = self.op_own.scatter()?;
        let before = match scatter {
            Scatter::Inline32 => 0,
            Scatter::Inline64 if self.wide => size_of::<Cqe>(),
            _ => return None,
        };
        let len = self.byte_len() as usize;
        (self.op_own.is_success() && len <= scatter.capacity())
            // SAFETY: the bytes lie within the entry, as just checked.
            .then(|| unsafe {
                slice::from_raw_parts(self.cqe.cast::<u8>().as_ptr().sub(before), len)
            })
    }

    #[inline(always)]
    unsafe fn scatter(&self, view: &AnyView, index: u32) -> bool {
        let (AnyView::Mlx5(view), Some(payload)) = (view, self.payload()) else {
            return false;
        };
        // SAFETY: the caller's promises are passed on.
        unsafe {
            if self.is_send() {
                view.scatter_answer(index as u16, payload)
            } else {
                view.scatter_message(index, payload)
            }
        }
    }
}
