//! Completion queues: sub-CQs that lie one after another, each with a phase of its own.

use uverbs_abi::efa::io::{CqDoorbell, Cqe, CqeTail, WIDE_CQE_SIZE};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{MAX_CQES, SUB_CQS, stored};
use crate::hca::{Arm, CompletionRing, Doorbell, Entry};
use crate::memory::{Memory, Pinned};
use crate::transport::Overrun;

/// What an [`Entry`] starts with.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Completion {
    pub(super) cqe: Cqe,
    pub(super) tail: CqeTail,
    pub(super) sub_cq: u32,
}

impl From<Completion> for Entry {
    fn from(completion: Completion) -> Self {
        let mut entry = Self(FromZeros::new_zeroed());
        entry.0[..size_of::<Completion>()].copy_from_slice(completion.as_bytes());
        entry
    }
}

/// What a completion queue is made of.
#[derive(Clone, Copy, Debug)]
pub struct CqContext {
    /// The entries in each sub-CQ.
    pub depth: u32,
    /// The bytes in an entry.
    pub entry_size: usize,
    /// Whether receives from unknown peers report their GID.
    pub source_gids: bool,
    /// Whether it has a doorbell. Without one it can't tell an overrun, and overwrites.
    pub has_doorbell: bool,
}

impl CqContext {
    /// The bytes of all sub-CQs together, if the adapter takes such a queue.
    pub fn ring_size(&self) -> Option<usize> {
        let is_narrow = self.entry_size == size_of::<Cqe>() && !self.source_gids;
        let is_valid = (is_narrow || self.entry_size == WIDE_CQE_SIZE)
            && self.depth.is_power_of_two()
            && self.depth <= MAX_CQES;
        is_valid.then(|| usize::from(SUB_CQS) * self.depth as usize * self.entry_size)
    }
}

/// The ring of a completion queue.
#[derive(Debug)]
pub struct CqRing {
    context: CqContext,
    slots: Pinned,
    produced: [u32; SUB_CQS as usize],
    /// As the last doorbell said.
    consumed: u16,
}

impl CqRing {
    /// An empty ring in `slots`, which has the context's [size](CqContext::ring_size).
    pub fn new(context: CqContext, slots: Pinned) -> Self {
        Self {
            context,
            slots,
            produced: Default::default(),
            consumed: 0,
        }
    }

    fn pending(&self) -> u32 {
        let produced = self.produced.into_iter().fold(0, u32::wrapping_add);
        (produced as u16).wrapping_sub(self.consumed).into()
    }
}

impl CompletionRing for CqRing {
    fn capacity(&self) -> u32 {
        self.context.depth
    }

    fn entry_size(&self) -> usize {
        self.context.entry_size
    }

    fn push(&mut self, _: &mut Memory, entry: &Entry) -> Result<(), Overrun> {
        const FIRST_WORD: usize = size_of::<u32>();
        let CqContext {
            depth, entry_size, ..
        } = self.context;
        if self.context.has_doorbell && self.pending() >= depth {
            return Err(Overrun);
        }
        let (mut completion, _) = Completion::read_from_prefix(&entry.0).map_err(|_| Overrun)?;
        if !self.context.source_gids && !completion.cqe.is_write() {
            completion.tail.zero();
        }
        let produced = &mut self.produced[completion.sub_cq as usize];
        if *produced & depth == 0 {
            completion.cqe.flags |= Cqe::PHASE;
        }
        let offset = (completion.sub_cq * depth + *produced % depth) as usize * entry_size;
        *produced = produced.wrapping_add(1);

        // The phase is in the first word, which is stored last.
        let (first, rest) = completion.as_bytes()[..entry_size].split_at(FIRST_WORD);
        self.slots.write(offset + FIRST_WORD, rest);
        self.slots.write(offset, first);
        Ok(())
    }

    fn doorbell(&mut self, _: &mut Memory, doorbell: Doorbell) -> Option<Arm> {
        let doorbell = CqDoorbell::decode(stored(doorbell));
        self.consumed = doorbell.consumed;
        (doorbell.arm && self.context.has_doorbell).then(|| Arm {
            solicited_only: false,
            unseen: self.pending(),
            sequence: Some(doorbell.sequence),
        })
    }
}
