//! What the adapter reads on behalf of send requests, besides their own buffers.

use uverbs_providers::{AnyAddress, Destination};

use super::{Bounce, PostErrorKind};
use crate::{AddressHandle, Transport};

/// It must outlive the requests, and so the kernel's QP.
#[derive(Debug, Default)]
pub(crate) struct Retained {
    pub(super) bounce: Option<Bounce>,
    /// The address that each slot used last. Replaced only when it differs, so that sending to
    /// the same peers again touches no reference count.
    pub(super) addresses: Box<[Option<AddressHandle>]>,
}

impl Retained {
    /// Where request `number` goes, in the provider's terms. A typed queue keeps the address.
    #[inline(always)]
    pub(super) fn destination<'r, T: Transport>(
        &mut self,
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
            let index = number as usize & self.addresses.len().wrapping_sub(1);
            let kept = self.addresses.get_mut(index);
            let kept = kept.ok_or(PostErrorKind::Malformed)?;
            if !kept.as_ref().is_some_and(|kept| kept.is(address)) {
                if address.pd().id() != pd_id {
                    return Err(PostErrorKind::WrongDomain);
                }
                *kept = Some(address.clone());
            }
        }
        Ok(Destination::Datagram {
            address: address.for_provider(),
            qp_number,
            qkey,
        })
    }
}
