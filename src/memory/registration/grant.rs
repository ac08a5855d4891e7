//! A peer's rights to one buffer, which can be taken away while the buffer is in use.

#![allow(unsafe_code)]

use super::register::{own_iova, permitted};
use crate::memory::bounds::invalid;
use crate::memory::{Access, Buffer, Mr, RemoteBuf, Slice, SliceKind};
use crate::{ProtectionDomain, Refused, Result};

/// A key of its own for one buffer. Revoking or dropping it ends the peer's access, and leaves the
/// region's registration, its other buffers and the local work in flight as they are.
///
/// It counts as a clone of the buffer, so a pool or an allocator can't reuse those bytes meanwhile.
///
/// ```
/// # use uverbs::emulator::{Emulator, Model};
/// # let pd = Emulator::new(Model::Mlx5)?.open()?.alloc_pd()?;
/// use uverbs::memory::Access;
///
/// let pages = pd.alloc_volatile(1 << 20, Access::empty())?;
/// let grant = pd.grant(&pages.slice(..4096)?, Access::REMOTE_WRITE)?;
/// let for_the_peer = grant.remote().to_bytes();
///
/// // The peer has stopped answering. After this, none of its writes can land.
/// grant.revoke()?;
/// # Ok::<(), uverbs::Error>(())
/// ```
#[derive(Debug)]
pub struct Grant {
    mr: Mr,
    /// Leaked if the registration can't be ended.
    buffer: Option<Slice>,
}

impl ProtectionDomain {
    /// Lets this domain's peers use the bytes of `buffer`, up to its length, as `access` says.
    ///
    /// It costs a registration, and works on every device, where a
    /// [window](crate::memory::MemoryWindow) doesn't. Fails if `access` would let peers write to a
    /// [`Buf`](crate::memory::Buf).
    pub fn grant<B: Buffer + Clone>(&self, buffer: &B, access: Access) -> Result<Grant> {
        access.check_remote()?;
        let buffer = B::into_slice(buffer.clone());
        if buffer.len() == 0 {
            return Err(invalid("an empty buffer can't be granted"));
        }
        let mut access = permitted(buffer.kind(), access)?;
        // Its pages may be read-only.
        access.set(Access::LOCAL_WRITE, buffer.kind() != SliceKind::Shared);
        let (allocation, offset) = buffer.place();
        let (part, iova) = (offset..offset + buffer.len(), own_iova(allocation, offset));
        // SAFETY: the grant keeps the buffer until it is deregistered, and `permitted` has checked
        // the rights.
        let mr = unsafe { self.register_part(allocation, part, iova, access) }?;
        Ok(Grant {
            mr,
            buffer: Some(buffer),
        })
    }
}

impl Grant {
    /// What the peer needs. Its key reaches these bytes and no others.
    pub fn remote(&self) -> RemoteBuf {
        self.mr.remote()
    }

    /// Ends the access, and reports a failure that a drop would not. A peer that then uses the key
    /// gets a remote access error, which ends its connection.
    pub fn revoke(self) -> Result<(), Refused<Self>> {
        Refused::unless(self, |grant| grant.mr.dereg_in_place()).map(drop)
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if !self.mr.retire() {
            std::mem::forget(self.buffer.take());
        }
    }
}
