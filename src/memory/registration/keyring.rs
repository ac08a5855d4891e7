//! The registrations of one allocation: at most one for each protection domain.
//!
//! The list only grows while it is shared, so a post reads it with no lock while another thread
//! registers the allocation on one more adapter. The first entry, usually the only one, is inline.

use std::sync::OnceLock;

use uverbs_providers::unlikely;

use crate::memory::{LKey, RKey};

/// How one protection domain's adapter addresses an allocation.
#[derive(Clone, Copy, Debug)]
pub(in crate::memory) struct Keys {
    pub(in crate::memory) pd_id: usize,
    /// The address of the allocation's first byte.
    pub(in crate::memory) iova: u64,
    pub(in crate::memory) lkey: LKey,
    pub(in crate::memory) rkey: RKey,
}

/// Keys, each with the `T` that keeps them valid.
pub(in crate::memory) struct Keyring<T>(OnceLock<Entry<T>>);

struct Entry<T> {
    keys: Keys,
    holder: T,
    rest: Box<Keyring<T>>,
}

impl<T> Keyring<T> {
    pub(in crate::memory) const fn new() -> Self {
        Self(OnceLock::new())
    }

    #[inline(always)]
    pub(in crate::memory) fn find(&self, pd_id: usize) -> Option<(&Keys, &T)> {
        let Some(mut entry) = self.0.get() else {
            unlikely();
            return None;
        };
        if entry.keys.pd_id != pd_id {
            unlikely();
            while entry.keys.pd_id != pd_id {
                entry = entry.rest.0.get()?;
            }
        }
        Some((&entry.keys, &entry.holder))
    }

    /// Gives `holder` back if its protection domain has an entry already.
    pub(in crate::memory) fn add(&self, keys: Keys, holder: T) -> Result<(), T> {
        let rest = Box::new(Self::new());
        let mut new = Entry { keys, holder, rest };
        let mut ring = self;
        while let Err(refused) = ring.0.set(new) {
            match ring.0.get() {
                Some(entry) if entry.keys.pd_id != keys.pd_id => ring = &entry.rest,
                _ => return Err(refused.holder),
            }
            new = refused;
        }
        Ok(())
    }

    pub(in crate::memory) fn find_mut(&mut self, pd_id: usize) -> Option<(&mut Keys, &mut T)> {
        let entry = self.starting_at(pd_id)?.0.get_mut()?;
        Some((&mut entry.keys, &mut entry.holder))
    }

    pub(in crate::memory) fn remove(&mut self, pd_id: usize) -> Option<T> {
        let ring = self.starting_at(pd_id)?;
        let Entry { holder, rest, .. } = ring.0.take()?;
        *ring = *rest;
        Some(holder)
    }

    pub(in crate::memory) fn first_pd(&self) -> Option<usize> {
        Some(self.0.get()?.keys.pd_id)
    }

    fn starting_at(&mut self, pd_id: usize) -> Option<&mut Self> {
        let mut ring = self;
        while ring.first_pd()? != pd_id {
            ring = &mut ring.0.get_mut()?.rest;
        }
        Some(ring)
    }
}
