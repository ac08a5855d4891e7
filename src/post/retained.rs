//! What the adapter reads on behalf of send requests, besides their own buffers.

use std::mem;

use uverbs_providers::{AnyAddress, Destination, Quirks, unlikely};

use super::{Bounce, PostErrorKind};
use crate::{AddressHandle, Transport};

/// How many addresses the fast path replaces before the general path drops them.
const MAX_REPLACED: usize = 64;

/// It must outlive the requests in flight, and so goes to the queue pair if their queue is dropped.
#[derive(Debug, Default)]
pub(crate) struct Retained {
    pub(super) bounce: Option<Bounce>,
    /// The address that each slot used last. Replaced only when it differs, so that sending to
    /// the same peers again touches no reference count. The first address fills them all.
    addresses: Vec<AddressHandle>,
    /// A power of two, for which `addresses` has room.
    slots: usize,
    /// Dropping an address is a call, around which every post would have to save its registers.
    /// So the first `replacements` of these hold those that the fast path has replaced.
    replaced: Box<[Option<AddressHandle>]>,
    replacements: usize,
}

impl Retained {
    /// `slots` is zero for a queue whose requests have no address.
    pub(super) fn new(bounce: Option<Bounce>, slots: usize) -> Self {
        Self {
            bounce,
            addresses: Vec::with_capacity(slots),
            slots,
            replaced: vec![None; slots.min(MAX_REPLACED)].into(),
            replacements: 0,
        }
    }

    /// Where request `number` goes, in the provider's terms. A typed queue keeps the address.
    ///
    /// With `FAST`, it refuses one that it can't keep without a call.
    #[inline(always)]
    pub(super) fn destination<'r, const FAST: bool, T: Transport>(
        &mut self,
        quirks: Quirks,
        to: Destination<&'r AddressHandle>,
        number: u32,
        pd_id: usize,
    ) -> Result<Destination<&'r AnyAddress>, PostErrorKind> {
        let (address, qp_number, qkey) = match to {
            Destination::Peer => return Ok(Destination::Peer),
            Destination::Srq(number) => return Ok(Destination::Srq(number)),
            Destination::Datagram {
                address,
                qp_number,
                qkey,
            } => (address, qp_number, qkey),
        };
        if T::TYPED {
            let index = match quirks.contains(Quirks::ANY_ORDER) {
                true => number as usize,
                false => number as usize & self.addresses.len().wrapping_sub(1),
            };
            let kept = self.addresses.get_mut(index);
            if !kept.as_ref().is_some_and(|kept| kept.is(address)) {
                unlikely();
                if address.pd().id() != pd_id {
                    return Err(PostErrorKind::WrongDomain);
                }
                match (kept, self.replaced.get_mut(self.replacements)) {
                    _ if !FAST => self.keep(index, address),
                    (Some(kept), Some(empty)) => {
                        self.replacements += 1;
                        mem::forget(empty.replace(mem::replace(kept, address.clone())));
                    }
                    _ => return Err(PostErrorKind::Malformed),
                }
            }
        }
        Ok(Destination::Datagram {
            address: address.for_provider(),
            qp_number,
            qkey,
        })
    }

    #[inline(never)]
    fn keep(&mut self, index: usize, address: &AddressHandle) {
        self.replaced[..mem::take(&mut self.replacements)].fill(None);
        match self.addresses.get_mut(index) {
            Some(kept) => *kept = address.clone(),
            None => self.addresses.resize(self.slots, address.clone()),
        }
    }
}
