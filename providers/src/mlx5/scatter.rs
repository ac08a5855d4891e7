//! The memory of a QP or SRQ, and the poller's one use of it: when a small payload arrives inside
//! its CQE, the WQE says where the bytes belong.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::Arc;

use uverbs_abi::mlx5::wqe::{BASIC_BLOCK, Data, Opcode};

use super::compose::{ATOMIC_HEADER_UNITS, RDMA_HEADER_UNITS};
use super::direct::Ring;
use super::extensions::EceOptions;
use super::geometry::{RecvGeometry, SendGeometry};
use super::lender::Purpose;
use super::queues::ProtectionDomain;
use super::receive::SRQ_HEADER_UNITS;
use super::record::Record;
use super::wqes::{Position, RecvWqes, SendWqes, Unit};
use crate::{Host, Pages, Result};

/// The rings and the doorbell record of a QP or SRQ.
#[derive(Debug)]
pub(super) struct Rings {
    pub(super) recv: RecvWqes,
    pub(super) send: SendWqes,
    pub(super) record: Record,
    pub(super) host: Arc<dyn Host>,
    pub(super) ece: EceOptions,
    pub(super) geometry: (RecvGeometry, SendGeometry),
    pages: Pages,
    srq: Option<View>,
}

impl Rings {
    pub(super) fn allocate(
        context: &ProtectionDomain,
        purpose: Purpose,
        recv: RecvGeometry,
        send: SendGeometry,
        srq: Option<View>,
    ) -> Result<Arc<Self>> {
        let len = (recv.bytes() + send.bytes()).max(1);
        let pages = context.lender.ring(&*context.host, len, purpose)?;
        Ok(Arc::new(Self {
            recv: RecvWqes::new(&pages, recv),
            send: SendWqes::new(&pages, recv.bytes(), send),
            record: context.lender.record(context)?,
            ece: EceOptions::default(),
            host: Arc::clone(&context.host),
            geometry: (recv, send),
            pages,
            srq,
        }))
    }

    /// The address, as commands carry it.
    pub(super) fn address(&self) -> u64 {
        self.pages.address()
    }

    pub(super) fn receive_ring(&self) -> Ring {
        let (RecvGeometry { wqes, stride }, _) = self.geometry;
        Ring {
            start: self.recv.wqe(0).cast(),
            entries: wqes,
            stride,
        }
    }

    pub(super) fn send_ring(&self) -> Ring {
        Ring {
            start: self.send.block(Position::of(0)).cast(),
            entries: self.geometry.1.blocks,
            stride: BASIC_BLOCK as u32,
        }
    }
}

/// A poller's access to the WQEs of a QP or SRQ.
#[derive(Clone, Debug)]
pub struct View(pub(super) Arc<Rings>);

impl View {
    pub(super) fn new(rings: Arc<Rings>) -> Self {
        Self(rings)
    }

    /// Delivers the answer to the read or atomic at block `counter`, and says whether it fitted.
    ///
    /// # Safety
    ///
    /// That WQE is outstanding, and its addresses are pointers that may be written.
    pub(super) unsafe fn scatter_answer(&self, counter: u16, payload: &[u8]) -> bool {
        let wqes = self.0.send;
        let position = Position::of(counter.into());
        // SAFETY: the block is mapped, and the poster leaves an outstanding WQE alone.
        let control = unsafe { wqes.control(position) };
        let header = match control.opcode() {
            Some(Opcode::Read) => RDMA_HEADER_UNITS,
            Some(Opcode::CompareSwap | Opcode::FetchAdd) => ATOMIC_HEADER_UNITS,
            _ => return false,
        };
        let entries = (header..control.units()).map(|unit| wqes.unit(position, unit));
        // SAFETY: these are the WQE's data entries, for which the caller vouches.
        unsafe { scatter(entries, payload) }
    }

    /// Delivers a message to receive number `index`, or to that slot of the QP's SRQ.
    ///
    /// # Safety
    ///
    /// As for [`Self::scatter_answer`].
    pub(super) unsafe fn scatter_message(&self, index: u32, payload: &[u8]) -> bool {
        let (wqes, header) = match &self.0.srq {
            Some(srq) => (srq.0.recv, SRQ_HEADER_UNITS),
            None => (self.0.recv, 0),
        };
        let wqe = wqes.wqe(index);
        // SAFETY: these are the WQE's data entries, for which the caller vouches.
        unsafe {
            scatter(
                (header..wqes.units_per_wqe()).map(|unit| wqe.add(unit)),
                payload,
            )
        }
    }
}

/// # Safety
///
/// Up to [`Data::END`], `entries` point to entries that describe writable memory.
unsafe fn scatter(entries: impl Iterator<Item = NonNull<Unit>>, mut payload: &[u8]) -> bool {
    // SAFETY: the caller's promise.
    let entries = entries.map(|entry| unsafe { entry.cast::<Data>().read() });
    for entry in entries.take_while(|entry| *entry != Data::END) {
        let (part, rest) = payload.split_at(payload.len().min(entry.length() as usize));
        let target = ptr::with_exposed_provenance_mut::<u8>(entry.addr.get() as usize);
        // SAFETY: the caller's promise; `part` is no longer than the entry.
        unsafe { target.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
        payload = rest;
        if payload.is_empty() {
            break;
        }
    }
    payload.is_empty()
}
