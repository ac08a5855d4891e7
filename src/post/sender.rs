//! What lies under every kind of send queue: checks a request, stages it, fills its slot.

#![allow(unsafe_code)]

use uverbs_providers::{
    AnySendRing, Data, Ops, Provider, QuickRing, QuickSends, SendRequest, SendRing, Service,
};

use super::checks::inline_len;
use super::request::Header;
use super::signaling::{Signal, Signaling};
use super::writer::{Lent, Writer};
use super::{
    Bounce, Extent, Gather, Payload, PostError, Request, SendLimits, declined, is_ordinary,
};
use crate::memory::Held;
use crate::slots::{Label, Producer, SendSlot};
use crate::{Level, Transport};

/// The writer comes first, so that its ring's address takes no register of its own.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Sender<L: Level> {
    pub(crate) writer: Writer,
    pub(crate) slots: Producer<SendSlot<L::Held>>,
    /// The granted operations that may go the quick way now, with a segment.
    quick_ops: Ops,
    signaling: Signaling,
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
            writer: Writer {
                ring,
                limits,
                gather,
                lent: Lent { bounce, addresses },
            },
            slots,
            quick_ops: Ops::empty(),
            signaling: Signaling::new(limits.signal_all),
        };
        sender.review_quick_ops();
        sender
    }

    #[inline(never)]
    fn review_quick_ops(&mut self) {
        self.quick_ops = match self.writer.gather.check_count(1) {
            Ok(()) => self.writer.limits.ops & self.writer.ring.quick_ops(),
            Err(_) => Ops::empty(),
        };
    }

    /// Stages a common request on provider `A`, or with `ALONE` posts it. At anything else it gives
    /// the payload back, and [`stage`](Self::stage) will do the work or tell what is wrong.
    ///
    /// # Safety
    /// As for `stage`.
    #[inline(always)]
    pub(crate) unsafe fn try_quickly<
        A: Provider,
        const ALONE: bool,
        T: Transport,
        P: Payload<L>,
    >(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), P> {
        let (header, payload) = (request.header, request.payload);
        let Some(ring) = A::sends(&mut self.writer.ring) else {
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
        let (number, pd_id) = (slot.number(), self.writer.gather.pd_id());
        let Ok(data) = P::describe(&payload, header.extent(), &mut self.writer.gather) else {
            return declined(payload);
        };
        let fits = match data {
            Data::Segments(segments) => is_ordinary(segments),
            _ => inline_len(data) <= Some(self.writer.limits.native_inline.into()),
        };
        if !fits {
            return declined(payload);
        }
        if header.check::<T>(data).is_err() {
            return declined(payload);
        }
        let Ok(destination) = self.writer.lent.destination::<T>(&header, number, pd_id) else {
            return declined(payload);
        };
        let request = SendRequest {
            op: header.op,
            flags: signal.flags,
            data,
            destination,
        };
        // SAFETY: as in `stage`; `quick_ops` vouches for the operation and for one segment.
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
    pub(crate) unsafe fn stage<T: Transport, P: Payload<L>>(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), PostError<P>> {
        let (header, payload) = (request.header, request.payload);
        let signal = self.signaling.decide::<L, _>(header.flags, &self.slots);
        let Some(slot) = self.slots.vacancy() else {
            return Err(PostError::no_vacancy(&self.slots, payload));
        };
        // SAFETY: the slot is vacant. Buffers go into it below, where they stay until the request
        // retires; raw memory is the caller's promise.
        match unsafe {
            self.writer
                .write::<L, T, P>(slot.number(), &header, signal.flags, &payload)
        } {
            Ok(tag) => slot.fill(slot_of(&header, &signal, tag, P::hold(payload))),
            Err(kind) => return Err(PostError::new(kind, payload)),
        }
        self.signaling.note(signal);
        if !self.quick_ops.intersects(header.op.flag()) {
            self.review_quick_ops();
        }
        Ok(())
    }

    /// Hands the staged requests to the poller, and then to the adapter.
    #[inline(always)]
    pub(crate) fn ring(&mut self) -> uverbs_providers::Result<()> {
        let next = self.slots.next();
        match self.slots.publish() {
            0 => Ok(()),
            // SAFETY: each staged WQE has one slot.
            count => unsafe { self.writer.ring.ring(count, next) },
        }
    }

    pub(crate) fn unstage(&mut self) {
        self.writer.ring.unstage();
        self.slots.unstage();
        self.review_quick_ops();
    }

    /// # Safety
    /// The queue pair is in the reset state.
    pub(crate) unsafe fn reset(&mut self, slots: Producer<SendSlot<L::Held>>) {
        // SAFETY: the caller's promise.
        unsafe { self.writer.ring.reset() };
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
