//! The ring traits on the enums, for the general path.

#![allow(unsafe_code)]

use crate::{
    AnyRecvRing, AnySendRing, AnySharedRing, DriverData, RecvRing, Refusal, Result, Segments,
    SendRequest, SendRing, SharedRing, dispatch, outlined, unlikely,
};

impl SendRing for AnySendRing {
    #[inline(always)]
    unsafe fn stage(
        &mut self,
        number: u32,
        request: &SendRequest<'_>,
    ) -> std::result::Result<u32, Refusal> {
        // SAFETY: the caller's promises are passed on.
        dispatch!(AnySendRing, self, ring: _P => unsafe { ring.stage(number, request) }, else => {
            unlikely();
            // A copy, so that the other arms can keep the original in registers.
            let request = *request;
            // SAFETY: as above.
            outlined(move || unsafe { ring.stage(number, &request) })
        })
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32, next: u32) -> Result<()> {
        // SAFETY: the caller's promises are passed on.
        dispatch!(AnySendRing, self, ring => unsafe { ring.ring(count, next) })
    }

    fn unstage(&mut self) {
        dispatch!(AnySendRing, self, ring => ring.unstage());
    }

    fn forgo_unstaging(&mut self) {
        dispatch!(AnySendRing, self, ring => ring.forgo_unstaging());
    }

    #[inline(always)]
    fn make_room(&mut self) -> bool {
        dispatch!(AnySendRing, self, ring => ring.make_room())
    }

    unsafe fn reset(&mut self) {
        // SAFETY: the caller's promises are passed on.
        dispatch!(AnySendRing, self, ring => unsafe { ring.reset() });
    }
}

impl RecvRing for AnyRecvRing {
    #[inline(always)]
    unsafe fn stage(&mut self, number: u32, segments: Segments<'_>) -> u32 {
        // SAFETY: the caller's promises are passed on.
        dispatch!(AnyRecvRing, self, ring => unsafe { ring.stage(number, segments) })
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32, next: u32) {
        // SAFETY: the caller's promises are passed on.
        dispatch!(AnyRecvRing, self, ring => unsafe { ring.ring(count, next) });
    }

    unsafe fn reset(&mut self) {
        // SAFETY: the caller's promises are passed on.
        dispatch!(AnyRecvRing, self, ring => unsafe { ring.reset() });
    }
}

impl SharedRing for AnySharedRing {
    fn slots(&self) -> u32 {
        dispatch!(AnySharedRing, self, ring => ring.slots())
    }

    #[inline(always)]
    unsafe fn stage(&mut self, segments: Segments<'_>) -> u32 {
        // SAFETY: the caller's promises are passed on.
        dispatch!(AnySharedRing, self, ring => unsafe { ring.stage(segments) })
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32) {
        // SAFETY: the caller's promises are passed on.
        dispatch!(AnySharedRing, self, ring => unsafe { ring.ring(count) });
    }

    #[inline]
    unsafe fn release(&mut self, slot: u32) {
        // SAFETY: the caller's promises are passed on.
        dispatch!(AnySharedRing, self, ring => unsafe { ring.release(slot) });
    }

    unsafe fn stage_again(&mut self, slot: u32) -> Option<u32> {
        // SAFETY: the caller's promises are passed on.
        dispatch!(AnySharedRing, self, ring => unsafe { ring.stage_again(slot) })
    }

    fn resize(
        &mut self,
        max_wr: u32,
        submit: &mut dyn FnMut(DriverData<'_>) -> Result<()>,
    ) -> Result<u32> {
        dispatch!(AnySharedRing, self, ring => ring.resize(max_wr, submit))
    }
}
