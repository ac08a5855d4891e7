//! What lies under every kind of send queue: checks a request, stages it, fills its slot.

#![allow(unsafe_code)]

use uverbs_providers::{
    AnySendRing, Data, Ops, Provider, QuickRing, QuickSends, Segments, SendRequest, SendRing,
    Service,
};

use super::checks::{Lent, inline_len};
use super::request::Header;
use super::signaling::{Signal, Signaling};
use super::{
    Bounce, Extent, Gather, Payload, PostError, PostErrorKind, Request, declined, is_ordinary,
};
use crate::level::Held;
use crate::slots::{Label, Producer, SendSlot};
use crate::{Level, Transport};

/// What a send queue was granted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SendLimits {
    pub(crate) ops: Ops,
    /// The inline bytes that fit a WQE.
    pub(crate) native_inline: u32,
    /// The inline bytes that the queue takes, with the help of bounce buffers.
    pub(crate) max_inline: u32,
    /// Whether every request asks for a completion.
    pub(crate) signal_all: bool,
}

/// The ring comes first, so that its address takes no register of its own.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Sender<L: Level> {
    pub(super) ring: AnySendRing,
    pub(super) slots: Producer<SendSlot<L::Held>>,
    /// The granted operations that may go the quick way now, with a segment.
    quick_ops: Ops,
    limits: SendLimits,
    signaling: Signaling,
    gather: Gather,
    pub(super) lent: Lent,
}

impl<L: Level> Sender<L> {
    pub(crate) fn new<T: Transport>(
        ring: AnySendRing,
        slots: Producer<SendSlot<L::Held>>,
        limits: SendLimits,
        gather: Gather,
        bounce: Option<Bounce>,
    ) -> Self {
        let addresses = match T::SERVICE {
            Service::Ud => vec![None; slots.depth().next_power_of_two() as usize].into(),
            Service::Rc | Service::Uc => Box::default(),
        };
        let mut sender = Self {
            ring,
            slots,
            quick_ops: Ops::empty(),
            limits,
            signaling: Signaling::new(limits.signal_all),
            gather,
            lent: Lent { bounce, addresses },
        };
        sender.review_quick_ops();
        sender
    }

    #[inline(always)]
    fn review_quick_ops(&mut self) {
        self.quick_ops = match self.gather.check_count(1) {
            Ok(()) => self.limits.ops & self.ring.quick_ops(),
            Err(_) => Ops::empty(),
        };
    }

    /// Stages a common request on provider `A`, or with `ALONE` posts it. At anything else it gives
    /// the payload back, and [`stage`](Self::stage) will do the work or tell what is wrong.
    ///
    /// # Safety
    /// As for `stage`.
    #[inline(always)]
    pub(super) unsafe fn try_quickly<
        A: Provider,
        const ALONE: bool,
        T: Transport,
        P: Payload<L>,
    >(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), P> {
        let (header, payload) = (request.header, request.payload);
        let Some(ring) = A::sends(&mut self.ring) else {
            return declined(payload);
        };
        if !self.quick_ops.intersects(header.op.flag()) {
            return declined(payload);
        }
        let signal = self.signaling.decide::<L, _>(header.flags, &self.slots);
        let Some(slot) = self.slots.vacancy() else {
            return declined(payload);
        };
        if ALONE && !slot.is_first() {
            return declined(payload);
        }
        let (number, pd_id) = (slot.number(), self.gather.pd_id());
        let Ok(data) = P::describe(&payload, header.extent(), &mut self.gather) else {
            return declined(payload);
        };
        let fits = match data {
            Data::Segments(segments) => is_ordinary(segments),
            _ => inline_len(data) <= Some(self.limits.native_inline.into()),
        };
        if !fits {
            return declined(payload);
        }
        if header.check::<T>(data).is_err() {
            return declined(payload);
        }
        let Ok(destination) = self.lent.destination::<T>(&header, number, pd_id) else {
            return declined(payload);
        };
        let request = SendRequest {
            op: header.op,
            flags: signal.flags,
            data,
            destination,
        };
        // SAFETY: as in `write`; `quick_ops` vouches for the operation and for one segment.
        let Some((wqe, tag)) = (unsafe { ring.write(number, &request) }) else {
            return declined(payload);
        };

        let entry = slot_of(&header, &signal, tag, P::hold(payload));
        self.signaling.note(signal);
        // SAFETY: the WQE is the one just written, and with `ALONE` no other is staged.
        unsafe {
            if ALONE {
                slot.fill_and_publish(entry);
                ring.ring_alone(wqe, number);
            } else {
                ring.add(wqe);
                slot.fill(entry);
            }
        }
        Ok(())
    }

    /// Writes any request's WQE, which the adapter sees at the next [`ring`](Self::ring).
    ///
    /// # Safety
    /// At the raw level, the memory that the request names is valid until it has completed.
    #[inline(always)]
    pub(super) unsafe fn stage<T: Transport, P: Payload<L>>(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), PostError<P>> {
        let (header, payload) = (request.header, request.payload);
        let signal = self.signaling.decide::<L, _>(header.flags, &self.slots);
        let Some(slot) = self.slots.vacancy() else {
            return Err(PostError::no_vacancy(&self.slots, payload));
        };
        let (number, limits, pd_id) = (slot.number(), &self.limits, self.gather.pd_id());
        let room_for_one = self.gather.check_count(1);
        let mut write = || {
            let mut data = P::describe(&payload, header.extent(), &mut self.gather)?;
            if let Data::Segments(Segments::One(_)) = data {
                room_for_one?;
            }
            if !limits.ops.intersects(header.op.flag()) {
                return Err(PostErrorKind::Unsupported);
            }
            header.check::<T>(data)?;
            if let Some(len) = inline_len(data).filter(|&len| len > limits.native_inline.into()) {
                let bounced = match (data, &mut self.lent.bounce) {
                    (Data::Inline(bytes), Some(bounce)) if T::TYPED => bounce.copy(number, bytes),
                    _ => None,
                };
                let limit = limits.max_inline;
                let bounced = bounced.ok_or(PostErrorKind::TooMuchInline { len, limit })?;
                data = Data::Segments(Segments::One(bounced));
            }
            let request = SendRequest {
                op: header.op,
                flags: signal.flags,
                data,
                destination: self.lent.destination::<T>(&header, number, pd_id)?,
            };
            // SAFETY: the slot is vacant and the limits hold. Buffers go into the slot below,
            // where they stay until the request retires; raw memory is the caller's promise.
            unsafe { self.ring.stage(number, &request) }.map_err(PostErrorKind::of_refusal)
        };
        match write() {
            Ok(tag) => slot.fill(slot_of(&header, &signal, tag, P::hold(payload))),
            Err(kind) => return Err(PostError::new(kind, payload)),
        }
        self.signaling.note(signal);
        self.review_quick_ops();
        Ok(())
    }

    /// Hands the staged requests to the poller, and then to the adapter.
    #[inline(always)]
    pub(super) fn ring(&mut self) -> uverbs_providers::Result<()> {
        let next = self.slots.next();
        match self.slots.publish() {
            0 => Ok(()),
            // SAFETY: each staged WQE has one slot.
            count => unsafe { self.ring.ring(count, next) },
        }
    }

    pub(super) fn unstage(&mut self) {
        self.ring.unstage();
        self.slots.unstage();
        self.review_quick_ops();
    }

    /// # Safety
    /// The queue pair is in the reset state.
    pub(super) unsafe fn reset(&mut self, slots: Producer<SendSlot<L::Held>>) {
        // SAFETY: the caller's promise.
        unsafe { self.ring.reset() };
        self.slots = slots;
        self.signaling.reset();
        self.review_quick_ops();
    }
}

#[inline(always)]
fn slot_of<H: Held>(header: &Header<'_>, signal: &Signal, tag: u32, mut held: H) -> SendSlot<H> {
    if let Extent::Exactly(len) = header.extent() {
        // An unsignalled read has no CQE to tell its length.
        H::set_filled(&mut held, len as usize);
    }
    SendSlot {
        cookie: header.cookie,
        label: Label::new(&header.op, tag, signal.wanted),
        held,
    }
}
