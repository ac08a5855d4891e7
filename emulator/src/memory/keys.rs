//! The table of memory keys.
//!
//! A key is a 24-bit index and a tag in its low byte. Both are drawn from the kernel's random
//! source, so that a peer can't guess one key from another.

use rustc_hash::FxHashMap;
use rustix::rand::{GetRandomFlags, getrandom};

use super::{Backing, Region, Window};
use crate::{Errno, Result};

/// Lower indices are reserved: adapters take the key 0x100 as the end of a scatter list.
const FIRST_INDEX: u32 = 2;
/// Half of the indices stay free, so that a random one soon fits.
const MAX_KEYS: u32 = 1 << 23;

/// What a key stands for.
#[derive(Debug)]
pub enum Entry {
    /// A memory region.
    Region(Region),
    /// A memory window.
    Window(Window),
}

/// The keys of one adapter.
#[derive(Debug)]
pub struct Keys {
    entries: FxHashMap<u32, (u8, Entry)>,
    limit: usize,
    mask: u32,
    seeded: Option<fastrand::Rng>,
}

fn index(key: u32) -> u32 {
    key >> u8::BITS
}

impl Keys {
    pub(super) fn new(limit: u32, seed: Option<u64>) -> Self {
        Self {
            entries: FxHashMap::default(),
            limit: limit.min(MAX_KEYS) as usize,
            mask: u32::MAX,
            seeded: seed.map(fastrand::Rng::with_seed),
        }
    }

    /// Has new keys use only the low bits in `mask`.
    pub fn restrict(&mut self, mask: u32) {
        self.mask = mask;
        self.limit = self.limit.min(index(mask).div_ceil(2) as usize);
    }

    /// Gives `entry` a new key.
    pub fn insert(&mut self, entry: Entry) -> Result<u32> {
        if self.entries.len() >= self.limit {
            return Err(Errno::NOMEM);
        }
        loop {
            let mut random = [0; size_of::<u32>()];
            match &mut self.seeded {
                Some(seeded) => seeded.fill(&mut random),
                None => _ = getrandom(&mut random, GetRandomFlags::empty())?,
            }
            let key = u32::from_ne_bytes(random) & self.mask;
            if index(key) >= FIRST_INDEX && !self.entries.contains_key(&index(key)) {
                self.entries.insert(index(key), (key as u8, entry));
                return Ok(key);
            }
        }
    }

    /// Removes a key, even if its tag has changed since it was made.
    pub fn remove(&mut self, key: u32) {
        self.entries.remove(&index(key));
    }

    pub(crate) fn clear(&mut self) {
        self.entries.clear();
    }

    /// How many regions were registered.
    pub(crate) fn regions(&self) -> usize {
        let is_region = |(_, entry): &&(u8, Entry)| matches!(entry, Entry::Region(region) if !matches!(region.backing, Backing::Null));
        self.entries.values().filter(is_region).count()
    }

    /// The tag and the entry at the index of `key`.
    pub fn get_by_index(&mut self, key: u32) -> Option<&mut (u8, Entry)> {
        self.entries.get_mut(&index(key))
    }

    pub(crate) fn get(&mut self, key: u32) -> Option<&mut Entry> {
        let (tag, entry) = self.get_by_index(key)?;
        (*tag == key as u8).then_some(entry)
    }

    /// The region with exactly this key.
    pub fn region(&mut self, key: u32) -> Option<&mut Region> {
        match self.get(key)? {
            Entry::Region(region) => Some(region),
            Entry::Window(_) => None,
        }
    }
}
