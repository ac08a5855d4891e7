//! Stands in for a provider that is not written yet.

#![allow(unsafe_code, unused, missing_docs)]

use crate::*;

#[derive(Clone, Debug)]
pub struct Pending(pub(crate) ());

pub(crate) fn open(
    _: &OpenRequest,
    _: std::sync::Arc<dyn Host>,
    _: Submit<'_, ()>,
) -> Result<Box<dyn Adapter>> {
    Err(Error::Unsupported("this provider"))
}
impl SendRing for Pending {
    unsafe fn stage(&mut self, _: u32, _: &SendRequest<'_>) -> std::result::Result<u32, Refusal> {
        unreachable!()
    }
    unsafe fn ring(&mut self, _: u32) -> Result<()> {
        unreachable!()
    }
    fn unstage(&mut self) {}
    unsafe fn reset(&mut self) {}
}
#[derive(Debug)]
pub struct PendingRecv(());
impl RecvRing for PendingRecv {
    unsafe fn stage(&mut self, _: u32, _: &[Segment]) {}
    unsafe fn ring(&mut self, _: u32, _: u32) {}
    unsafe fn reset(&mut self) {}
}
#[derive(Debug)]
pub struct PendingShared(());
impl SharedRing for PendingShared {
    fn slots(&self) -> u32 {
        0
    }
    unsafe fn stage(&mut self, _: &[Segment]) -> u32 {
        0
    }
    unsafe fn ring(&mut self, _: u32) {}
    unsafe fn release(&mut self, _: u32) {}
}
impl CompletionRing for Pending {
    type Entry<'a> = Pending;
    fn peek(&self) -> Option<Pending> {
        None
    }
    fn consume(&mut self, _: &AnyView) {}
    fn publish(&mut self) {}
    fn consumed(&self) -> u32 {
        0
    }
    fn arm(&mut self, _: bool) -> Result<()> {
        unreachable!()
    }
    fn resize(
        &mut self,
        _: u32,
        _: &mut dyn FnMut(u32, DriverData<'_>) -> Result<u32>,
    ) -> Result<u32> {
        unreachable!()
    }
}
impl Entry for Pending {
    fn qp_number(&self) -> u32 {
        0
    }
    fn is_send(&self) -> bool {
        false
    }
    fn tag(&self, _: &AnyView) -> u32 {
        0
    }
    fn failure(&self) -> Option<Failure> {
        None
    }
    fn byte_len(&self) -> u32 {
        0
    }
    fn arrival(&self) -> Arrival {
        unreachable!()
    }
}
