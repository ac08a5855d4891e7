//! Memory windows: keys that show a part of a region, with rights of their own.

use uverbs_abi::verbs::{AccessFlags, MwType};

use super::keys::Entry;
use super::{Extent, Memory, Validity};
use crate::transport::Denied;

/// What a window shows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Binding {
    pub lkey: u32,
    /// `start` is an address within the region.
    pub extent: Extent,
    pub access: AccessFlags,
}

/// A memory window.
#[derive(Debug)]
pub struct Window {
    pub(crate) pd: u32,
    kind: MwType,
    pub(super) binding: Option<Binding>,
    /// The queue pair that bound a window of type 2, and alone serves it.
    pub(super) owner: Option<u32>,
}

impl Window {
    /// A window that is not bound.
    pub fn new(pd: u32, kind: MwType) -> Self {
        Self {
            pd,
            kind,
            binding: None,
            owner: None,
        }
    }
}

/// A work request that binds a window, or with no binding frees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rebind {
    /// Names the window, whatever its low byte.
    pub rkey: u32,
    /// The low byte from now on.
    pub tag: Option<u8>,
    pub binding: Option<Binding>,
    pub owner: Option<u32>,
    pub only_if_free: bool,
    pub only_if_owned: bool,
}

impl Memory {
    /// Carries out `request`, which the queue pair `qp` of the domain `pd` posted.
    pub(crate) fn rebind(&mut self, pd: u32, qp: u32, request: Rebind) -> Result<(), Denied> {
        if let Some(binding) = request.binding {
            self.check_binding(pd, binding)?;
        }
        let Some((tag, Entry::Window(window))) = self.keys.get_by_index(request.rkey) else {
            return Err(Denied);
        };
        let wrong_type = request.binding.is_some()
            && request.owner != (window.kind == MwType::Type2).then_some(qp);
        if window.pd != pd
            || wrong_type
            || (request.only_if_free && window.binding.is_some())
            || (request.only_if_owned && window.owner != Some(qp))
        {
            return Err(Denied);
        }
        *tag = request.tag.unwrap_or(*tag);
        (window.binding, window.owner) = (request.binding, request.owner);
        Ok(())
    }

    fn check_binding(&mut self, pd: u32, binding: Binding) -> Result<(), Denied> {
        let region = self.keys.region(binding.lkey).ok_or(Denied)?;
        let writes = AccessFlags::REMOTE_WRITE | AccessFlags::REMOTE_ATOMIC;
        let mut needed = AccessFlags::MW_BIND;
        needed.set(AccessFlags::LOCAL_WRITE, binding.access.intersects(writes));
        let Extent { start, length, .. } = binding.extent;
        let inside = region.extent.translate(start, length).is_some();
        match region.allows(pd, needed) && inside {
            true => Ok(()),
            false => Err(Denied),
        }
    }

    /// Frees the type 2 window or the revocable region `rkey`, as the peer of `qp` asks.
    pub(crate) fn invalidate(&mut self, pd: u32, qp: u32, rkey: u32) -> Result<(), Denied> {
        match self.keys.get(rkey) {
            Some(Entry::Window(window)) if window.owner == Some(qp) => {
                (window.binding, window.owner) = (None, None);
                Ok(())
            }
            Some(Entry::Region(region))
                if (region.pd, region.validity) == (pd, Validity::Revocable) =>
            {
                region.validity = Validity::Free;
                Ok(())
            }
            _ => Err(Denied),
        }
    }
}
