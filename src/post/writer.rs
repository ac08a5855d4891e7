//! Holds any send request to its queue's limits, and has the provider write it.

#![allow(unsafe_code)]

use uverbs_providers::{
    AnySendRing, Data, Destination, Ops, Segments, SendFlags, SendRequest, SendRing,
};

use super::checks::inline_len;
use super::request::Header;
use super::{Bounce, Gather, Payload, PostErrorKind};
use crate::{AddressHandle, Level, Transport};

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

#[derive(Debug)]
#[repr(C)]
pub(crate) struct Writer {
    pub(crate) ring: AnySendRing,
    pub(crate) limits: SendLimits,
    pub(crate) gather: Gather,
    pub(crate) lent: Lent,
}

impl Writer {
    /// Stages the WQE of request `number`, and returns its tag.
    ///
    /// # Safety
    /// That is the queue's next request, and it has room. The payload's memory is valid until the
    /// request has completed.
    #[inline(always)]
    pub(crate) unsafe fn write<L: Level, T: Transport, P: Payload<L>>(
        &mut self,
        number: u32,
        header: &Header<'_>,
        flags: SendFlags,
        payload: &P,
    ) -> Result<u32, PostErrorKind> {
        let (room_for_one, pd_id) = (self.gather.check_count(1), self.gather.pd_id());
        let mut data = P::describe(payload, header.extent(), &mut self.gather)?;
        if let Data::Segments(Segments::One(_)) = data {
            room_for_one?;
        }
        if !self.limits.ops.intersects(header.op.flag()) {
            return Err(PostErrorKind::Unsupported);
        }
        header.check::<T>(data)?;
        if let Some(len) = inline_len(data).filter(|&len| len > self.limits.native_inline.into()) {
            let bounced = match (data, &mut self.lent.bounce) {
                (Data::Inline(bytes), Some(bounce)) if T::TYPED => bounce.copy(number, bytes),
                _ => None,
            };
            let limit = self.limits.max_inline;
            let bounced = bounced.ok_or(PostErrorKind::TooMuchInline { len, limit })?;
            data = Data::Segments(Segments::One(bounced));
        }
        let request = SendRequest {
            op: header.op,
            flags,
            data,
            destination: self.lent.destination::<T>(header, number, pd_id)?,
        };
        // SAFETY: the limits hold, and the rest is the caller's promise.
        unsafe { self.ring.stage(number, &request) }.map_err(PostErrorKind::of_refusal)
    }
}

/// What the adapter reads on behalf of requests, besides their own buffers.
#[derive(Debug, Default)]
pub(crate) struct Lent {
    pub(crate) bounce: Option<Bounce>,
    /// The address that each slot used last. Replaced only when it differs, so that sending to
    /// the same peers again touches no reference count.
    pub(crate) addresses: Box<[Option<AddressHandle>]>,
}

impl Lent {
    /// Where request `number` goes, if it is a datagram. A typed queue keeps the address.
    #[inline(always)]
    pub(crate) fn destination<'r, T: Transport>(
        &mut self,
        header: &Header<'r>,
        number: u32,
        pd_id: usize,
    ) -> Result<Option<Destination<'r>>, PostErrorKind> {
        let Some((address, qp_number, qkey)) = header.to else {
            return Ok(None);
        };
        if T::TYPED {
            let index = number as usize & self.addresses.len().wrapping_sub(1);
            let kept = self.addresses.get_mut(index);
            let kept = kept.ok_or(PostErrorKind::Malformed)?;
            if !kept.as_ref().is_some_and(|kept| kept.is(address)) {
                if address.pd().id() != pd_id {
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
