//! A receive ring: one descriptor for each SGE, of which a request's first and last are marked.

use uverbs_abi::efa::io::{LKEY_MASK, RxDescriptor};

use super::RECEIVE_SGES;
use crate::memory::Pinned;
use crate::transport::{RecvWork, Span};

#[derive(Debug)]
pub(super) struct ReceiveRing {
    slots: Pinned,
    announced: u16,
    fetched: u16,
}

impl ReceiveRing {
    pub(super) fn new(slots: Pinned) -> Self {
        Self {
            slots,
            announced: 0,
            fetched: 0,
        }
    }

    pub(super) fn doorbell(&mut self, produced: u16) {
        self.announced = produced;
    }

    fn next(&mut self) -> Option<RxDescriptor> {
        let offset = usize::from(self.fetched) * size_of::<RxDescriptor>() % self.slots.size();
        (self.fetched != self.announced).then(|| {
            self.fetched = self.fetched.wrapping_add(1);
            self.slots.read(offset)
        })
    }

    /// A malformed request gets a key that no region has.
    pub(super) fn fetch(&mut self) -> Option<RecvWork> {
        const MARKS: u32 = RxDescriptor::FIRST | RxDescriptor::LAST;
        let mut descriptor = self.next()?;
        let (ticket, mut spans) = (descriptor.req_id.into(), Vec::new());
        let mut is_valid = true;
        loop {
            let marks = descriptor.lkey_ctrl & !LKEY_MASK;
            is_valid &= marks & !MARKS == 0;
            is_valid &= (marks & RxDescriptor::FIRST != 0) == spans.is_empty();
            spans.push(Span {
                key: descriptor.lkey_ctrl & LKEY_MASK,
                address: descriptor.address.into(),
                length: descriptor.length.into(),
            });
            if marks & RxDescriptor::LAST != 0 {
                break;
            }
            let has_room = spans.len() < RECEIVE_SGES.into();
            let Some(next) = has_room.then(|| self.next()).flatten() else {
                is_valid = false;
                break;
            };
            descriptor = next;
        }
        if !is_valid {
            spans.iter_mut().for_each(|span| span.key = 0);
        }
        Some(RecvWork {
            ticket,
            spans,
            inline_response: 0,
        })
    }

    pub(super) fn reset(&mut self) {
        (self.announced, self.fetched) = (0, 0);
    }
}
