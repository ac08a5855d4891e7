//! What lies under every kind of send queue: checks a request, stages it, fills its slot.

#![allow(unsafe_code)]

use std::mem;

use uverbs_providers::{
    AnySendRing, FastProvider, FastRing, FastSendRing, Op, Ops, Quirks, SendRing, Service, outlined,
};

use super::request::Header;
use super::retained::Retained;
use super::signaling::{Signal, Signaling};
use super::validate::Validator;
use super::{
    Bounce, Extent, Gather, Payload, PostError, PostErrorKind, Request, SendLimits, declined,
};
use crate::memory::Held;
use crate::slots::{Label, Producer, SendSlot};
use crate::{Level, Transport};

/// The ring comes first, so that its address takes no register of its own.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Sender<L: Level> {
    pub(crate) ring: AnySendRing,
    pub(super) validator: Validator,
    pub(crate) slots: Producer<SendSlot<L::Held>>,
    pub(super) signaling: Signaling,
}

impl<L: Level> Sender<L> {
    pub(crate) fn new<T: Transport>(
        mut ring: AnySendRing,
        slots: Producer<SendSlot<L::Held>>,
        limits: SendLimits,
        gather: Gather,
        bounce: Option<Bounce>,
    ) -> Self {
        if T::TYPED {
            ring.forgo_unstaging();
        }
        let addresses = match T::SERVICE {
            Service::Ud | Service::Srd => slots.depth().next_power_of_two() as usize,
            Service::Rc | Service::Uc | Service::Xrc | Service::XrcTarget => 0,
        };
        let mut sender = Self {
            ring,
            validator: Validator {
                limits,
                fast_ops: Ops::empty(),
                gather,
                retained: Retained::new(bounce, addresses),
            },
            slots,
            signaling: Signaling::new(limits.signal_all),
        };
        sender.update_fast_ops();
        sender
    }

    #[inline(never)]
    fn update_fast_ops(&mut self) {
        self.validator.fast_ops = match self.validator.gather.check_count(1) {
            Ok(()) if self.validator.limits.has_fast_path => {
                self.validator.limits.ops & self.ring.fast_ops()
            }
            _ => Ops::empty(),
        };
    }

    /// The fast path: stages a common request on provider `A`, or with `ALONE` posts it. At anything
    /// else it gives the payload back, and [`stage`](Self::stage) does the work or says what is wrong.
    ///
    /// # Safety
    /// As for `stage`. Unless `ALONE`, a typed queue has [made room](Self::make_room) since it
    /// last rang or took the general path.
    #[inline(always)]
    pub(crate) unsafe fn try_fast<
        A: FastProvider,
        const ALONE: bool,
        T: Transport,
        P: Payload<L>,
    >(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), P> {
        let (header, payload) = (request.header, request.payload);
        let Some(ring) = A::send_ring(&mut self.ring) else {
            return declined(payload);
        };
        let signal = self.signaling.decide::<L, _>(header.flags, &self.slots);
        let Some(slot) = self.slots.vacancy() else {
            return declined(payload);
        };
        if ALONE && !slot.is_first() {
            return declined(payload);
        }
        let (number, validator) = (slot.number(A::QUIRKS), &mut self.validator);
        let Ok(request) =
            validator.validate::<true, L, T, P>(A::QUIRKS, number, &header, &signal, &payload)
        else {
            return declined(payload);
        };
        // SAFETY: as in `stage`, and the operation is among the ring's `fast_ops`.
        let Some((wqe, tag)) = (unsafe { ring.write(number, &request) }) else {
            return declined(payload);
        };

        let entry = slot_of::<T, _>(A::QUIRKS, &header, &signal, tag, P::hold(payload));
        self.signaling.note(signal);
        // SAFETY: the WQE is the one just written, and with `ALONE` no other is staged. The typed
        // queues are those that forgo unstaging, and the caller has made room in one.
        unsafe {
            if ALONE {
                slot.fill_and_publish(entry);
                ring.ring_alone(wqe, number);
            } else {
                slot.fill(entry);
                match T::TYPED {
                    true => ring.push(wqe),
                    false => ring.add(wqe),
                }
            }
        }
        // Not before the request, where a call would make it spill its registers.
        if T::TYPED && !ALONE && !ring.make_room() {
            outlined(|| self.make_room::<T>());
        }
        Ok(())
    }

    /// Prepares a typed queue to stage a request, by ringing for those before it if need be.
    #[inline(always)]
    pub(crate) fn make_room<T: Transport>(&mut self) {
        while T::TYPED && !self.ring.make_room() {
            // Only a software device's doorbell can fail, and those always have room.
            _ = self.ring();
        }
    }

    /// The general path: writes any request's WQE, which the adapter sees at the next
    /// [`ring`](Self::ring).
    ///
    /// # Safety
    /// At the raw level, the memory that the request names is valid until it has completed.
    #[inline(always)]
    pub(crate) unsafe fn stage<T: Transport, P: Payload<L>>(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), PostError<P>> {
        let (header, payload) = (request.header, request.payload);
        self.make_room::<T>();
        let signal = self.signaling.decide::<L, _>(header.flags, &self.slots);
        let Some(slot) = self.slots.vacancy() else {
            return Err(PostError::no_vacancy(&self.slots, payload));
        };
        let (quirks, validator) = (self.validator.limits.quirks, &mut self.validator);
        let number = slot.number(quirks);
        let valid =
            validator.validate::<false, L, T, P>(quirks, number, &header, &signal, &payload);
        let staged = match valid {
            // SAFETY: the slot is vacant and the limits hold. Buffers go into the slot below, where
            // they stay until the request retires; raw memory is the caller's promise.
            Ok(request) => unsafe { self.ring.stage(number, &request) },
            Err(kind) => return Err(PostError::new(kind, payload)),
        };
        match staged {
            Ok(tag) => slot.fill(slot_of::<T, _>(
                quirks,
                &header,
                &signal,
                tag,
                P::hold(payload),
            )),
            Err(why) => return Err(PostError::new(PostErrorKind::of_refusal(why), payload)),
        }
        self.signaling.note(signal);
        if !self.validator.fast_ops.intersects(header.op.flag()) {
            self.update_fast_ops();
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
            count => unsafe { self.ring.ring(count, next) },
        }
    }

    /// Like [`ring`](Self::ring), with provider `A`'s code alone.
    #[inline(always)]
    pub(crate) fn ring_fast<A: FastProvider>(&mut self) -> uverbs_providers::Result<()> {
        let (next, Some(ring)) = (self.slots.next(), A::send_ring(&mut self.ring)) else {
            return Err(uverbs_providers::Error::Invalid(
                "the queue is another provider's",
            ));
        };
        match self.slots.publish() {
            0 => Ok(()),
            // SAFETY: as above.
            count => unsafe { ring.ring(count, next) },
        }
    }

    /// Gives up what must outlive the requests in flight.
    pub(crate) fn take_retained(&mut self) -> Retained {
        mem::take(&mut self.validator.retained)
    }

    pub(crate) fn unstage(&mut self) {
        self.ring.unstage();
        self.slots.unstage();
        self.update_fast_ops();
    }

    /// # Safety
    /// The queue pair is in the reset state.
    pub(crate) unsafe fn reset(&mut self, slots: Producer<SendSlot<L::Held>>) {
        // SAFETY: the caller's promise.
        unsafe { self.ring.reset() };
        self.slots = slots;
        self.signaling.reset();
        self.update_fast_ops();
    }
}

#[inline(always)]
fn slot_of<T: Transport, H: Held>(
    quirks: Quirks,
    header: &Header<'_>,
    signal: &Signal,
    tag: u32,
    mut held: H,
) -> SendSlot<H> {
    if let Extent::Exactly(len) = header.extent() {
        // An unsignalled read has no CQE to tell its length.
        H::set_filled(&mut held, len as usize);
    }
    let reported = match header.op {
        op if T::TYPED || !quirks.contains(Quirks::TERSE_COMPLETIONS) => op,
        Op::Read(_) | Op::SendWithImmediate(_) => Op::Send,
        Op::WriteWithImmediate(remote, _) => Op::Write(remote),
        op => op,
    };
    SendSlot {
        cookie: header.cookie,
        label: Label::new(&reported, tag, signal.wanted),
        held,
    }
}
