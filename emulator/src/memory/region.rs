//! Memory regions, and what they can be made of.

use std::any::Any;

use uverbs_abi::verbs::AccessFlags;

use super::{KeyList, PageList, PageTable, Resident};

/// What lies behind a region, and so what the `start` of its [`Extent`] means.
#[derive(Debug)]
pub enum Backing {
    /// Consecutive bus addresses, with whatever the front needs to keep them valid.
    Contiguous(Box<dyn Any + Send>),
    /// The same, in memory of this process that can be copied directly.
    Resident(Resident, Box<dyn Any + Send>),
    /// Consecutive bus addresses, whose page faults are counted and resolved at once.
    OnDemand(PageTable),
    /// A list of pages, from an offset into the first.
    Paged(PageList),
    /// A list of parts of other regions, from an offset into the first.
    Indirect(KeyList),
    /// Nothing: it reads as zeros and drops what is written, for every protection domain.
    Null,
}

/// Where a region lies, in its backing and for those who use its key.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// The first byte's place in the backing.
    pub start: u64,
    /// The length in bytes.
    pub length: u64,
    /// The address by which requests name the first byte.
    pub iova: u64,
}

impl Extent {
    /// Every address, as itself.
    pub const EVERYTHING: Self = Self {
        start: 0,
        length: u64::MAX,
        iova: 0,
    };

    /// The start of the `length` bytes at `iova`, if they lie inside.
    pub(crate) fn translate(self, iova: u64, length: u64) -> Option<u64> {
        let offset = iova.checked_sub(self.iova)?;
        let end = offset.checked_add(length)?;
        (end <= self.length).then_some(self.start.checked_add(end)? - length)
    }
}

/// Whether a region's key can be used. Only a work request of the kernel's changes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Validity {
    /// It can.
    #[default]
    Valid,
    /// It can, until a peer's send invalidates it.
    Revocable,
    /// It can't.
    Free,
}

/// A memory region.
#[derive(Debug)]
pub struct Region {
    /// Its protection domain.
    pub pd: u32,
    /// What its key allows.
    pub access: AccessFlags,
    /// Where it lies.
    pub extent: Extent,
    /// What it is made of.
    pub backing: Backing,
    /// Whether its key can be used.
    pub validity: Validity,
}

impl Region {
    /// The region behind the null MR.
    pub fn null() -> Self {
        Self {
            pd: 0,
            access: AccessFlags::LOCAL_WRITE,
            extent: Extent::EVERYTHING,
            backing: Backing::Null,
            validity: Validity::Valid,
        }
    }

    pub(super) fn allows(&self, pd: u32, right: AccessFlags) -> bool {
        let is_in_domain = self.pd == pd || matches!(self.backing, Backing::Null);
        is_in_domain && self.access.contains(right) && self.validity != Validity::Free
    }
}
