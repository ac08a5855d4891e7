//! The one place where a send request is checked, for the fast path and the general one.

use uverbs_providers::{
    Data, Destination, Op, Ops, Quirks, Segments, SendFlags, SendRequest, Service,
    for_each_segment, unlikely,
};

use super::payload::fits;
use super::request::Header;
use super::retained::Retained;
use super::signaling::Signal;
use super::{Extent, Gather, Payload, PostErrorKind, is_ordinary};
use crate::{Level, Transport};

/// The size of an atomic's operand.
const ATOMIC_LEN: u64 = 8;

/// The wire has 24 bits for it.
const MAX_SRQ_NUMBER: u32 = (1 << 24) - 1;

/// The operations that may have inline data.
const CARRY_DATA: Ops = Ops::SEND
    .union(Ops::SEND_WITH_IMMEDIATE)
    .union(Ops::SEND_WITH_INVALIDATE)
    .union(WRITES);
const WRITES: Ops = Ops::WRITE.union(Ops::WRITE_WITH_IMMEDIATE);

/// What a send queue was granted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SendLimits {
    pub(crate) ops: Ops,
    pub(crate) quirks: Quirks,
    /// The inline bytes that fit a WQE.
    pub(crate) native_inline: u32,
    /// The inline bytes that the queue takes, with the help of bounce buffers.
    pub(crate) max_inline: u32,
    /// Whether every request asks for a completion.
    pub(crate) signal_all: bool,
    /// False for XRC in the C interface, whose fast path knows no SRQ numbers.
    pub(crate) has_fast_path: bool,
}

/// Turns the requests of one send queue into what its provider takes.
#[derive(Debug)]
pub(super) struct Validator {
    pub(super) limits: SendLimits,
    /// The granted operations that the fast path takes now. None, if the queue takes no SGE.
    pub(super) fast_ops: Ops,
    pub(super) gather: Gather,
    pub(super) retained: Retained,
}

impl Validator {
    /// Checks request `number` against the queue's limits.
    ///
    /// With `FAST`, it also refuses what the fast path can't take, and the error means nothing.
    #[inline(always)]
    pub(super) fn validate<'a, const FAST: bool, L: Level, T: Transport, P: Payload<L>>(
        &'a mut self,
        quirks: Quirks,
        number: u32,
        header: &Header<'a>,
        signal: &Signal,
        payload: &'a P,
    ) -> Result<SendRequest<'a>, PostErrorKind> {
        let ops = if FAST { self.fast_ops } else { self.limits.ops };
        if !ops.intersects(header.op.flag()) {
            unlikely();
            return Err(PostErrorKind::Unsupported);
        }
        if quirks.contains(Quirks::ANY_ORDER) && !signal.wanted {
            unlikely();
            return Err(PostErrorKind::UnsupportedFlag);
        }
        let (room_for_one, pd_id) = (self.gather.check_count(1), self.gather.pd_id());
        let mut data = P::describe(payload, header.extent(), &mut self.gather)?;
        match data {
            Data::Segments(segments)
                if FAST && !quirks.contains(Quirks::ANY_LENGTH) && !is_ordinary(segments) =>
            {
                unlikely();
                return Err(PostErrorKind::Malformed);
            }
            Data::Segments(Segments::One(_)) if !FAST => room_for_one?,
            _ => {}
        }
        header.check::<T>(data)?;
        let (mut native, mut limit) = (self.limits.native_inline, self.limits.max_inline);
        if quirks.contains(Quirks::NO_INLINE_WRITES) && WRITES.intersects(header.op.flag()) {
            (native, limit) = (0, if T::TYPED { limit } else { 0 });
        }
        if let Some(len) = inline_len(data).filter(|&len| len > native.into()) {
            if FAST {
                unlikely();
                return Err(PostErrorKind::Malformed);
            }
            let bounced = match (data, &mut self.retained.bounce) {
                (Data::Inline(bytes), Some(bounce)) if T::TYPED => bounce.copy(number, bytes),
                _ => None,
            };
            let bounced = bounced.ok_or(PostErrorKind::TooMuchInline { len, limit })?;
            data = Data::Segments(Segments::One(bounced));
        }
        let mut flags = signal.flags;
        if T::TYPED && quirks.contains(Quirks::UNSIGNALED_LINGERS) {
            flags |= SendFlags::SIGNALED;
        }
        Ok(SendRequest {
            op: header.op,
            flags,
            data,
            destination: self
                .retained
                .destination::<FAST, T>(quirks, header.to, number, pd_id)?,
        })
    }
}

impl Header<'_> {
    #[inline(always)]
    pub(super) fn extent(&self) -> Extent {
        match self.op {
            Op::Read(_) => Extent::Exactly(self.remote_len),
            Op::CompareSwap { .. } | Op::FetchAdd { .. } => Extent::Exactly(ATOMIC_LEN),
            _ => Extent::Filled,
        }
    }

    /// Whether `data` suits the operation. For typed queues, this catches what would otherwise be
    /// a fatal error of the connection.
    #[inline(always)]
    fn check<T: Transport>(&self, data: Data<'_>) -> Result<(), PostErrorKind> {
        if matches!(T::SERVICE, Service::Xrc)
            && !matches!(self.op, Op::Bind(_) | Op::LocalInvalidate(_))
            && !matches!(self.to, Destination::Srq(..=MAX_SRQ_NUMBER))
        {
            return Err(PostErrorKind::NoSrqNumber);
        }
        match self.op {
            _ if !T::TYPED => {}
            Op::Write(_) | Op::WriteWithImmediate(..) | Op::Read(_) => {
                fits(total_len(data), self.remote_len)?;
            }
            Op::CompareSwap { remote, .. }
            | Op::FetchAdd { remote, .. }
            | Op::AtomicWrite(remote, _) => {
                if !remote.address.is_multiple_of(ATOMIC_LEN) {
                    return Err(PostErrorKind::Malformed);
                }
                fits(ATOMIC_LEN, self.remote_len)?;
            }
            _ => {}
        }
        match inline_len(data) {
            Some(_) if !CARRY_DATA.intersects(self.op.flag()) => Err(PostErrorKind::Malformed),
            _ => Ok(()),
        }
    }
}

/// In 64 bits, so that pieces cannot add up to something small.
#[inline(always)]
fn total_len(data: Data<'_>) -> u64 {
    let segments = match data {
        Data::Inline(bytes) => return bytes.len() as u64,
        Data::Segments(segments) => segments,
        Data::InlineSegments(pieces) => Segments::List(pieces),
    };
    let mut sum = 0;
    for_each_segment!(segment in segments => sum += u64::from(segment.len));
    sum
}

/// The length of `data`, if it is inline.
#[inline(always)]
fn inline_len(data: Data<'_>) -> Option<u64> {
    match data {
        Data::Segments(_) => None,
        Data::Inline(_) | Data::InlineSegments(_) => Some(total_len(data)),
    }
}
