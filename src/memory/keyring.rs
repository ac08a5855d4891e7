//! The registrations of one allocation: at most one for each protection domain.
//!
//! The list only grows while it is shared, so a post reads it with no lock while another thread
//! registers the allocation on one more adapter. The first entry, usually the only one, is inline.

use std::sync::OnceLock;

use super::{LKey, RKey};

/// How one protection domain's adapter addresses an allocation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keys {
    pub(crate) pd_id: usize,
    /// The address of the allocation's first byte.
    pub(crate) iova: u64,
    pub(crate) lkey: LKey,
    pub(crate) rkey: RKey,
}

/// Keys, each with the `T` that keeps them valid.
pub(super) struct Keyring<T>(OnceLock<Entry<T>>);

struct Entry<T> {
    keys: Keys,
    holder: T,
    rest: Box<Keyring<T>>,
}

impl<T> Keyring<T> {
    pub(super) const fn new() -> Self {
        Self(OnceLock::new())
    }

    #[inline]
    pub(super) fn find(&self, pd_id: usize) -> Option<(&Keys, &T)> {
        let mut entry = self.0.get()?;
        while entry.keys.pd_id != pd_id {
            entry = entry.rest.0.get()?;
        }
        Some((&entry.keys, &entry.holder))
    }

    /// Gives `holder` back if its protection domain has an entry already.
    pub(super) fn add(&self, keys: Keys, holder: T) -> Result<(), T> {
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

    /// Removes the first entry that `wanted` accepts.
    pub(super) fn remove(&mut self, wanted: impl Fn(&Keys, &T) -> bool) -> Option<(Keys, T)> {
        let entry = self.0.get_mut()?;
        if !wanted(&entry.keys, &entry.holder) {
            return entry.rest.remove(wanted);
        }
        let Entry { keys, holder, rest } = self.0.take()?;
        *self = *rest;
        Some((keys, holder))
    }
}
