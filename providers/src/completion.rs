//! The polling side of the data path.

#![allow(unsafe_code)]

use std::fmt::Debug;

use crate::{AnyView, DriverData, Result};

/// A completion queue's ring. It keeps its own memory alive.
pub trait CompletionRing: Debug + Send {
    /// A CQE that the adapter has handed over.
    type Entry<'a>: Entry
    where
        Self: 'a;

    /// The oldest CQE, if there is one. The device read barrier follows the ownership check.
    fn peek(&mut self) -> Option<Self::Entry<'_>>;

    /// Moves past the CQE that [`peek`](Self::peek) found. `view` is that of the CQE's QP.
    ///
    /// A CQE that stands for a chain of flushed WQEs stays, and names the next of them. For
    /// that, the CQE's own WQE has not been reused yet.
    fn consume(&mut self, view: &AnyView);

    /// Like `consume`, for a CQE that is [plain](Entry::is_plain).
    #[inline(always)]
    fn consume_plain(&mut self) {
        self.consume(&AnyView::None);
    }

    /// Hands the consumed CQEs back to the adapter.
    fn publish(&mut self);

    /// How many CQEs were consumed, as a wrapping count.
    fn consumed(&self) -> u32;

    /// Whether a CQE from before `end` is still waiting. If so, the next `peek` finds such a one.
    ///
    /// A CQ of several rings overrides this, and turns to a ring that is short of `end`.
    fn seek_before(&mut self, end: &Position) -> bool {
        end.total().wrapping_sub(self.consumed()).cast_signed() > 0
    }

    /// Asks for one event at the next completion, or the next solicited or failed one.
    fn arm(&mut self, solicited_only: bool) -> Result<()>;

    /// Moves to a ring of at least `entries`, keeping the CQEs that are waiting, and returns the
    /// new capacity. `submit` takes the count for the command and returns the kernel's answer.
    ///
    /// No [`CqControl::produced`] runs meanwhile, and earlier answers of it are not used again.
    fn resize(
        &mut self,
        _entries: u32,
        _submit: &mut dyn FnMut(u32, DriverData<'_>) -> Result<u32>,
    ) -> Result<u32> {
        Err(crate::Error::Unsupported("resizing a completion queue"))
    }
}

/// A place in a CQ: for each of its rings, the wrapping count of the CQEs before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position(pub Box<[u32]>);

impl Position {
    /// What [`CompletionRing::consumed`] is at this place.
    pub fn total(&self) -> u32 {
        self.0.iter().copied().fold(0, u32::wrapping_add)
    }
}

/// A place in a CQ of one ring.
impl From<u32> for Position {
    fn from(count: u32) -> Self {
        Self(Box::new([count]))
    }
}

/// The part of a CQ that other threads use while it is being polled. It keeps all of the CQ's
/// memory alive, and is dropped only after the kernel has destroyed the CQ.
pub trait CqControl: Debug + Send + Sync {
    /// The place after the last CQE that has been written.
    ///
    /// The CQEs of a QP that was just destroyed or reset all lie before it. It only reads the ring.
    fn produced(&self) -> Position;

    /// Notes that a completion event of this CQ was read, which some adapters count.
    fn event_delivered(&self) {}
}

/// One CQE. Its bytes come from the adapter: any value must be harmless.
pub trait Entry: Copy {
    /// The QP that it belongs to.
    fn qp_number(&self) -> u32;

    /// The SRQ that a receive came from, if the CQE tells. An XRC receive is routed by this, since
    /// its QP may be another process's.
    #[inline(always)]
    fn srq_number(&self) -> Option<u32> {
        None
    }

    /// Whether it hands back a shared receive unused, since its pages were absent.
    #[inline(always)]
    fn lacked_pages(&self) -> bool {
        false
    }

    /// Whether it completes a send request, and not a receive.
    fn is_send(&self) -> bool;

    /// The tag of its WQE.
    fn tag(&self) -> u32;

    /// The slot of a shared receive queue's WQE.
    #[inline(always)]
    fn shared_slot(&self, _view: &AnyView) -> u32 {
        self.tag()
    }

    /// Whether it completes the WQE with this tag in a QP's own receive queue.
    #[inline(always)]
    fn names_receive(&self, tag: u32) -> bool {
        self.tag() == tag
    }

    /// Whether it has neither a failure nor a payload.
    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.failure().is_none() && self.payload().is_none()
    }

    /// Whether it is plain, and completes a send request.
    #[inline(always)]
    fn is_plain_send(&self) -> bool {
        self.is_plain() && self.is_send()
    }

    /// What went wrong, if anything. A CQE that makes no sense is a general error.
    fn failure(&self) -> Option<Failure>;

    /// The bytes received, or fetched by a read or an atomic; zero for other sends.
    fn byte_len(&self) -> u32;

    /// The details of a successful receive.
    fn arrival(&self) -> Arrival;

    /// The adapter's clock at completion, or zero if it has none.
    #[inline(always)]
    fn timestamp(&self) -> u64 {
        0
    }

    /// Received or fetched bytes that came in the CQE, and have yet to reach their buffers.
    #[inline(always)]
    fn payload(&self) -> Option<&[u8]> {
        None
    }

    /// Copies [`payload`](Self::payload) to the addresses in the WQE, and says whether it fitted.
    ///
    /// `index` is the WQE's tag, or its slot in a shared queue.
    ///
    /// # Safety
    ///
    /// That WQE is outstanding, and its addresses are pointers that may be written.
    #[inline(always)]
    unsafe fn scatter(&self, _view: &AnyView, _index: u32) -> bool {
        false
    }
}

/// A failed completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The status, numbered as the kernel's `ib_wc_status`; never zero.
    pub status: u8,
    /// The adapter's own syndrome.
    pub vendor_error: u8,
}

bitflags::bitflags! {
    /// What came with a received message. The low bits are C's `ibv_wc_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ArrivalFlags: u8 {
        /// The buffer starts with a global route header.
        const GRH = 1 << 0;
        /// [`Arrival::immediate`] holds immediate data.
        const IMMEDIATE = 1 << 1;
        /// [`Arrival::immediate`] holds a key that was invalidated.
        const INVALIDATED = 1 << 3;
        /// It was an RDMA write with immediate data, so the buffer is untouched.
        const WRITE = 1 << 7;
    }
}

/// The details of a received message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arrival {
    /// Immediate data or the invalidated key, in host order.
    pub immediate: u32,
    /// The sender's QP number.
    pub source_qp: u32,
    /// The sender's LID.
    pub source_lid: u16,
    /// The P_Key index.
    pub pkey_index: u16,
    /// The service level.
    pub service_level: u8,
    /// The low bits of the LID that it was sent to.
    pub path_bits: u8,
    /// What is valid.
    pub flags: ArrivalFlags,
}
