//! The one WQE writer under every kind of send queue: checks a request, stages it, fills its slot.

#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;

use uverbs_providers::{
    AnySendRing, Data, Destination, Family, Mlx5, Mthca, Op, Ops, Rxe, Segment, SendFlags,
    SendRequest, SendRing, Service, unlikely,
};

use super::payload::fits;
use super::request::Header;
use super::{Bounce, Extent, Gather, Payload, PostError, PostErrorKind, Request};
use crate::level::Held;
use crate::slots::{Marks, Producer, SendSlot};
use crate::{AddressHandle, Level, Operation, Transport};

/// The size of an atomic's operand.
const ATOMIC_LEN: u64 = 8;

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

/// What the adapter reads on behalf of requests, besides their own buffers.
#[derive(Debug, Default)]
pub(super) struct Lent {
    bounce: Option<Bounce>,
    /// The address that each slot used last. Replaced only when it differs, so that sending to
    /// the same peers again touches no reference count.
    addresses: Box<[Option<AddressHandle>]>,
}

#[derive(Debug)]
pub(crate) struct Sender<L: Level> {
    ring: AnySendRing,
    pub(super) slots: Producer<SendSlot<L::Held>>,
    limits: SendLimits,
    /// The numbers of the latest run of requests that asked for no CQE.
    unreported: Range<u32>,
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
        Self {
            ring,
            slots,
            limits,
            unreported: 0..0,
            gather,
            lent: Lent { bounce, addresses },
        }
    }

    /// As [`stage`](Self::stage), on whichever provider it is. Each gets a copy of its own,
    /// which has fewer values to keep than one with a match in its middle.
    ///
    /// # Safety
    /// As for `stage`.
    #[inline(always)]
    pub(super) unsafe fn stage_any<T: Transport, P: Payload<L>>(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), PostError<P>> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.ring {
                AnySendRing::Mlx5(_) => self.stage::<Mlx5, _, _>(request),
                AnySendRing::Mthca(_) => self.stage::<Mthca, _, _>(request),
                AnySendRing::Rxe(_) => {
                    unlikely();
                    self.stage::<Rxe, _, _>(request)
                }
            }
        }
    }

    /// Writes the request's WQE, which the adapter sees at the next [`ring`](Self::ring).
    ///
    /// # Safety
    /// At the raw level, the memory that the request names is valid until it has completed.
    #[inline(always)]
    pub(super) unsafe fn stage<F: Family, T: Transport, P: Payload<L>>(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), PostError<P>> {
        let Request {
            header, payload, ..
        } = request;
        let Some(ring) = F::send(&mut self.ring) else {
            return Err(PostError::new(PostErrorKind::Unsupported, payload));
        };
        let mut flags = header.flags;
        if self.limits.signal_all {
            flags |= SendFlags::SIGNALED;
        }
        let signaled = flags.contains(SendFlags::SIGNALED);
        let mut unreported = None;
        if L::HOLDS_BUFFERS && !signaled {
            let (number, run) = (self.slots.next(), &self.unreported);
            let first = if run.end == number { run.start } else { number };
            let after = number.wrapping_add(1);
            // Without a CQE, a queue full of unsignalled requests would never empty.
            match after.wrapping_sub(first) >= self.slots.depth() {
                true => flags |= SendFlags::SIGNALED,
                false => unreported = Some(first..after),
            }
        }
        let Some(slot) = self.slots.vacancy() else {
            return Err(PostError::new(no_vacancy(&self.slots), payload));
        };

        let (number, extent) = (slot.number(), extent(&header));
        let (mut single, mut bounced) = (Segment::default(), Segment::default());
        let pd_id = self.gather.pd_id();
        let checked = Checks {
            limits: &self.limits,
            lent: &mut self.lent,
            header: &header,
            number,
            pd_id,
        };
        let request = match P::describe(&payload, extent, &mut self.gather, &mut single) {
            Ok(data) => checked.pass::<T>(data, flags, &mut bounced),
            Err(kind) => Err(kind),
        };
        let staged = match request {
            Ok(request) => {
                // SAFETY: the slot is vacant and the limits hold. Buffers go into the slot below,
                // where they stay until the request retires; raw memory is the caller's promise.
                unsafe { ring.stage(number, &request) }.map_err(PostErrorKind::of_refusal)
            }
            Err(kind) => Err(kind),
        };
        let tag = match staged {
            Ok(tag) => tag,
            Err(kind) => return Err(PostError::new(kind, payload)),
        };

        let mut held = P::hold(payload);
        if let Extent::Exactly(len) = extent {
            // An unsignalled read has no CQE to tell its length.
            Held::set_filled(&mut held, len as usize);
        }
        let mut marks = Marks::empty();
        marks.set(Marks::SIGNALED, signaled);
        marks.set(
            Marks::IMMEDIATE,
            matches!(
                header.op,
                Op::SendWithImmediate(_) | Op::WriteWithImmediate(..)
            ),
        );
        slot.fill(SendSlot {
            cookie: header.cookie,
            tag,
            operation: Operation::of(&header.op),
            marks,
            held,
        });
        if let Some(run) = unreported {
            self.unreported = run;
        }
        Ok(())
    }

    /// Hands the staged requests to the poller, and then to the adapter.
    #[inline(always)]
    pub(super) fn ring<F: Family>(&mut self) -> uverbs_providers::Result<()> {
        let Some(ring) = F::send(&mut self.ring) else {
            return Ok(());
        };
        match self.slots.publish() {
            0 => Ok(()),
            // SAFETY: each staged WQE has one slot.
            count => unsafe { ring.ring(count) },
        }
    }

    pub(super) fn unstage(&mut self) {
        self.ring.unstage();
        self.slots.unstage();
    }

    /// # Safety
    /// The queue pair is in the reset state.
    pub(super) unsafe fn reset(&mut self, slots: Producer<SendSlot<L::Held>>) {
        // SAFETY: the caller's promise.
        unsafe { self.ring.reset() };
        self.slots = slots;
        self.unreported = 0..0;
    }
}

#[inline(always)]
pub(super) fn no_vacancy<E>(slots: &Producer<E>) -> PostErrorKind {
    unlikely();
    if slots.is_open() {
        let depth = slots.depth();
        PostErrorKind::Full { depth }
    } else {
        PostErrorKind::NotReady
    }
}

#[inline(always)]
fn extent(header: &Header<'_>) -> Extent {
    match header.op {
        Op::Read(_) => Extent::Exactly(header.remote_len),
        Op::CompareSwap { .. } | Op::FetchAdd { .. } => Extent::Exactly(ATOMIC_LEN),
        _ => Extent::Filled,
    }
}

/// What stands between a described request and the provider.
struct Checks<'a, 'r> {
    limits: &'a SendLimits,
    lent: &'a mut Lent,
    header: &'a Header<'r>,
    number: u32,
    pd_id: usize,
}

impl<'r> Checks<'_, 'r> {
    #[inline(always)]
    fn pass<T: Transport>(
        mut self,
        data: Data<'r>,
        flags: SendFlags,
        bounced: &'r mut Segment,
    ) -> Result<SendRequest<'r>, PostErrorKind> {
        let op = self.header.op;
        if !self.limits.ops.intersects(op.flag()) {
            return Err(PostErrorKind::Unsupported);
        }
        if T::TYPED {
            self.check_remote(data)?;
        }
        Ok(SendRequest {
            op,
            flags,
            data: self.place_inline::<T>(data, bounced)?,
            destination: self.destination::<T>()?,
        })
    }

    /// Catches here what would otherwise be a fatal error of the connection.
    #[inline(always)]
    fn check_remote(&self, data: Data<'_>) -> Result<(), PostErrorKind> {
        match self.header.op {
            Op::Write(_) | Op::WriteWithImmediate(..) | Op::Read(_) => {
                fits(total_len(data), self.header.remote_len)
            }
            Op::CompareSwap { remote, .. }
            | Op::FetchAdd { remote, .. }
            | Op::AtomicWrite(remote, _) => {
                if !remote.address.is_multiple_of(ATOMIC_LEN) {
                    return Err(PostErrorKind::Malformed);
                }
                fits(ATOMIC_LEN, self.header.remote_len)
            }
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn place_inline<T: Transport>(
        &mut self,
        data: Data<'r>,
        bounced: &'r mut Segment,
    ) -> Result<Data<'r>, PostErrorKind> {
        const CARRY_DATA: Ops = Ops::SEND
            .union(Ops::SEND_WITH_IMMEDIATE)
            .union(Ops::SEND_WITH_INVALIDATE)
            .union(Ops::WRITE)
            .union(Ops::WRITE_WITH_IMMEDIATE);

        if matches!(data, Data::Segments(_)) {
            return Ok(data);
        }
        if !CARRY_DATA.intersects(self.header.op.flag()) {
            return Err(PostErrorKind::Malformed);
        }
        let len = total_len(data);
        if len <= u64::from(self.limits.native_inline) {
            return Ok(data);
        }
        if T::TYPED
            && let Data::Inline(bytes) = data
            && let Some(bounce) = &mut self.lent.bounce
            && let Some(segment) = bounce.copy(self.number, bytes)
        {
            *bounced = segment;
            return Ok(Data::Segments(slice::from_ref(bounced)));
        }
        let limit = self.limits.max_inline;
        Err(PostErrorKind::TooMuchInline { len, limit })
    }

    #[inline(always)]
    fn destination<T: Transport>(&mut self) -> Result<Option<Destination<'r>>, PostErrorKind> {
        let Some((address, qp_number, qkey)) = self.header.to else {
            return Ok(None);
        };
        if T::TYPED {
            let index = self.number as usize & self.lent.addresses.len().wrapping_sub(1);
            let kept = self.lent.addresses.get_mut(index);
            let kept = kept.ok_or(PostErrorKind::Malformed)?;
            if !kept.as_ref().is_some_and(|kept| kept.is(address)) {
                if address.pd().id() != self.pd_id {
                    return Err(PostErrorKind::WrongDomain);
                }
                *kept = Some(address.clone());
            }
        }
        Ok(Some(Destination {
            address: address.for_provider(),
            qp_number,
            qkey,
        }))
    }
}

/// In 64 bits, so that pieces cannot add up to something small.
#[inline(always)]
fn total_len(data: Data<'_>) -> u64 {
    match data {
        Data::Inline(bytes) => bytes.len() as u64,
        Data::Segments(segments) | Data::InlineSegments(segments) => {
            segments.iter().map(|segment| u64::from(segment.len)).sum()
        }
    }
}
