//! Access by key: domain, rights and bounds are checked before each copy.

use uverbs_abi::verbs::AccessFlags;

use super::keys::Entry;
use super::region::Backing;
use super::{Memory, Region, pages_of};
use crate::transport::{Atomic, Denied, Span};

/// Who touches memory, and by what right.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub pd: u32,
    /// The queue pair that serves a peer's request. Only peers can use a window.
    pub responder: Option<u32>,
    /// Nothing, for a local read.
    pub right: AccessFlags,
}

impl Claim {
    const fn local(pd: u32, right: AccessFlags) -> Self {
        Self {
            pd,
            responder: None,
            right,
        }
    }
}

impl Memory {
    /// The region that `span` leads to, and its address in the process.
    fn resolve(&mut self, claim: Claim, span: Span) -> Option<(&mut Region, u64)> {
        let length = span.length.into();
        let (lkey, iova, right) = match self.keys.get(span.key)? {
            Entry::Region(_) => (span.key, span.address, claim.right),
            Entry::Window(window) => {
                let (binding, responder) = (window.binding?, claim.responder?);
                let allowed = window.pd == claim.pd
                    && window.owner.is_none_or(|owner| owner == responder)
                    && binding.access.contains(claim.right);
                let iova = binding.extent.translate(span.address, length);
                // The region may have lost rights since the window was bound.
                let mut right = AccessFlags::MW_BIND;
                right.set(
                    AccessFlags::LOCAL_WRITE,
                    claim.right != AccessFlags::REMOTE_READ,
                );
                (binding.lkey, iova.filter(|_| allowed)?, right)
            }
        };
        let region = self.keys.region(lkey)?;
        let address = region.extent.translate(iova, length)?;
        (region.pd == claim.pd && region.access.contains(right)).then_some((region, address))
    }

    /// Resolves `span` for a copy, taking the page faults that this brings.
    fn reach(&mut self, claim: Claim, span: Span, write: bool) -> Result<u64, Denied> {
        let (region, address) = self.resolve(claim, span).ok_or(Denied)?;
        if let Backing::OnDemand(table) = &mut region.backing {
            let length = span.length.into();
            let faults = table.map(pages_of(address, length).ok_or(Denied)?, write);
            self.page_faults += faults;
            self.bus.admit(address, length).map_err(|_| Denied)?;
        }
        Ok(address)
    }

    pub(crate) fn check(&mut self, claim: Claim, span: Span) -> Result<(), Denied> {
        self.resolve(claim, span).map(drop).ok_or(Denied)
    }

    pub(crate) fn read(&mut self, claim: Claim, span: Span, into: &mut [u8]) -> Result<(), Denied> {
        let into = into.get_mut(..span.length as usize).ok_or(Denied)?;
        let address = self.reach(claim, span, false)?;
        self.bus.read_admitted(address, into).map_err(|_| Denied)
    }

    pub(crate) fn write(&mut self, claim: Claim, span: Span, from: &[u8]) -> Result<(), Denied> {
        let from = from.get(..span.length as usize).ok_or(Denied)?;
        let address = self.reach(claim, span, true)?;
        self.bus.write_admitted(address, from).map_err(|_| Denied)
    }

    /// Atomic among the device's own accesses, which is what `IBV_ATOMIC_HCA` promises.
    pub(crate) fn atomic(
        &mut self,
        claim: Claim,
        span: Span,
        atomic: Atomic,
    ) -> Result<u64, Denied> {
        let mut word = [0; size_of::<u64>()];
        let span = Span {
            length: word.len() as u32,
            ..span
        };
        let address = self.reach(claim, span, true)?;
        let bus = &self.bus;
        bus.read_admitted(address, &mut word).map_err(|_| Denied)?;
        let old = u64::from_ne_bytes(word);
        let new = atomic.apply(old);
        if new != old {
            let word = new.to_ne_bytes();
            bus.write_admitted(address, &word).map_err(|_| Denied)?;
        }
        Ok(old)
    }

    /// Reads by lkey, as an adapter reads a ring that was registered in the domain `pd`.
    pub(crate) fn fetch(&mut self, pd: u32, span: Span, into: &mut [u8]) -> Result<(), Denied> {
        self.read(Claim::local(pd, AccessFlags::empty()), span, into)
    }

    /// Writes by lkey. Bytes written by an earlier call are visible before these.
    pub(crate) fn store(&mut self, pd: u32, span: Span, from: &[u8]) -> Result<(), Denied> {
        std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
        self.write(Claim::local(pd, AccessFlags::LOCAL_WRITE), span, from)
    }
}
