//! What a context can map. The driver allocates every ring, and names each by an mmap key.

use std::collections::HashMap;

use rustix::param::page_size;

use crate::efa::{RECEIVE_DOORBELL, SEND_DOORBELL};
use crate::hca::{Doorbell, Target};
use crate::memory::{Mapping, Pinned, WeakMapping};
use crate::{Errno, Result};

/// The bits of a key that are left for an offset into its mapping.
const OFFSET_BITS: u32 = 24;
const KIND_BITS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    SendRing = 1,
    ReceiveRing,
    CompletionRing,
    SendDoorbell,
    ReceiveDoorbell,
    CompletionDoorbell,
}

/// The mmap key of a part of the queue `number`.
pub(super) fn key(kind: Kind, number: u32) -> u64 {
    (u64::from(number) << KIND_BITS | kind as u64) << OFFSET_BITS
}

/// Where in its page the doorbell of the queue `number` lies. It varies, as on the adapter.
pub(super) fn doorbell_offset(number: u32) -> u32 {
    number % 64 * size_of::<u64>() as u32
}

/// Makes a doorbell of a store at an mmap offset.
pub(super) fn route(offset: u64, value: u64) -> Option<(Target, Doorbell)> {
    let number = u32::try_from(offset >> (OFFSET_BITS + KIND_BITS)).ok()?;
    let is = |kind| offset == key(kind, number) + u64::from(doorbell_offset(number));
    let (target, register) = match () {
        () if is(Kind::SendDoorbell) => (Target::Work(number), SEND_DOORBELL),
        () if is(Kind::ReceiveDoorbell) => (Target::Work(number), RECEIVE_DOORBELL),
        () if is(Kind::CompletionDoorbell) => (Target::Completion(number), 0),
        () => return None,
    };
    let doorbell = Doorbell {
        uar: 0,
        register,
        value,
    };
    Some((target, doorbell))
}

/// The rings of a context. Each can be mapped for as long as its queue has it.
#[derive(Default)]
pub(super) struct Pages(HashMap<u64, WeakMapping>);

impl Pages {
    /// Allocates a ring of `length` bytes, which starts `offset` bytes into its mapping.
    pub(super) fn ring(&mut self, key: u64, offset: usize, length: usize) -> Result<Pinned> {
        let pages = Mapping::shared((offset + length).next_multiple_of(page_size()))?;
        self.0.insert(key, pages.downgrade());
        Pinned::join([(pages, offset..offset + length)]).ok_or(Errno::INVAL)
    }

    /// Maps a whole ring, or the page of a doorbell.
    pub(super) fn map(&self, key: u64, length: usize) -> Result<Mapping> {
        let register =
            key.wrapping_add(doorbell_offset((key >> (OFFSET_BITS + KIND_BITS)) as u32).into());
        let pages = match route(register, 0) {
            Some(_) => Some(Mapping::anonymous(page_size())?),
            None => self.0.get(&key).and_then(WeakMapping::upgrade),
        };
        let is_whole = |pages: &Mapping| length.div_ceil(page_size()) == pages.size() / page_size();
        pages.filter(is_whole).ok_or(Errno::INVAL)
    }
}
