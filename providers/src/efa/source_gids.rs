//! The GIDs of unknown senders, for a CQ that was asked for them.
//!
//! A completion has no room for a GID, and may be read long after its CQE. So the GID is copied
//! here, and the completion carries a ticket for it in place of the timestamp that an EFA lacks.

use uverbs_abi::efa::io::CqeTail;

#[derive(Debug, Default)]
pub(super) struct SourceGids {
    /// The ticket of the next CQE, or zero for good.
    next: u64,
    kept: Box<[(u64, CqeTail)]>,
}

impl SourceGids {
    /// Keeps the latest `count`.
    pub(super) fn new(count: u32) -> Self {
        Self {
            next: 1,
            kept: vec![Default::default(); count as usize].into(),
        }
    }

    #[inline(always)]
    pub(super) fn ticket(&self) -> u64 {
        self.next
    }

    fn index(&self, ticket: u64) -> Option<usize> {
        (ticket as usize).checked_rem(self.kept.len())
    }

    /// Moves on to the next ticket.
    pub(super) fn keep(&mut self, gid: Option<CqeTail>) {
        if let (Some(index), Some(gid)) = (self.index(self.next), gid) {
            self.kept[index] = (self.next, gid);
        }
        self.next += 1;
    }

    pub(super) fn get(&self, ticket: u64) -> Option<CqeTail> {
        let (owner, gid) = self.kept[self.index(ticket)?];
        (ticket != 0 && owner == ticket).then_some(gid)
    }
}
