//! Regions, the buffers and pools that are cut from them, and what all buffers have in common.

pub(super) mod allocation;
pub(super) mod allocator;
pub(super) mod bytes;
mod chunks;
pub(super) mod held;
pub(crate) mod list;
pub(super) mod pool;
mod recycler;
pub(super) mod region;
pub(super) mod slice;
pub(super) mod volatile;

use std::fmt::Debug;
use std::ops::RangeBounds;

use super::Slice;
use crate::Result;

/// A part of a [`Region`](super::Region) that can be posted: [`Buf`](super::Buf),
/// [`BufMut`](super::BufMut), [`VolatileBuf`](super::VolatileBuf) or [`DeviceBuf`].
pub trait Buffer: SliceWrapper + Debug + Send + Sync + 'static {}

/// A buffer that the adapter may write to: any but [`Buf`](super::Buf).
pub trait WritableBuffer: Buffer {}

/// Seals [`Buffer`], and converts to and from the form that the queues hold.
pub trait SliceWrapper: Sized {
    #[doc(hidden)]
    fn as_slice(this: &Self) -> &Slice;
    #[doc(hidden)]
    fn into_slice(this: Self) -> Slice;
    /// Gives the slice back if it is of another kind.
    #[doc(hidden)]
    fn from_slice(slice: Slice) -> Result<Self, Slice>;
}

/// Implements [`Buffer`] and the common methods for a newtype round a [`Slice`] of one kind.
macro_rules! buffer {
    ($name:ident, $kind:ident) => {
        impl $crate::memory::Buffer for $name {}

        impl $crate::memory::SliceWrapper for $name {
            #[inline]
            fn as_slice(this: &Self) -> &Slice {
                &this.0
            }

            #[inline]
            fn into_slice(this: Self) -> Slice {
                this.0
            }

            #[inline]
            fn from_slice(slice: Slice) -> Result<Self, Slice> {
                match slice.kind() {
                    $crate::memory::SliceKind::$kind => Ok(Self(slice)),
                    _ => Err(slice),
                }
            }
        }

        impl $name {
            /// The length in bytes: what a send or a write takes from the buffer.
            #[inline]
            pub fn len(&self) -> usize {
                self.0.len()
            }

            /// Whether the length is zero.
            #[inline]
            pub fn is_empty(&self) -> bool {
                self.0.len() == 0
            }

            /// What a peer of `pd` needs to reach the bytes up to the length. The key is the whole
            /// region's. Fails unless the region is registered on `pd`, but not for want of rights:
            /// [`remote_for`](Self::remote_for) checks those.
            pub fn remote(
                &self,
                pd: &$crate::ProtectionDomain,
            ) -> Result<$crate::memory::RemoteBuf> {
                self.0.remote(pd.id())
            }

            /// Like [`remote`](Self::remote), but fails with
            /// [`PermissionDenied`](crate::ErrorKind::PermissionDenied) unless the registration
            /// lets peers do all of `access`.
            pub fn remote_for(
                &self,
                pd: &$crate::ProtectionDomain,
                access: $crate::memory::Access,
            ) -> Result<$crate::memory::RemoteBuf> {
                self.0.remote_for(pd.id(), access)
            }
        }
    };
}

/// Implements [`WritableBuffer`], and the methods that such a buffer has.
macro_rules! writable {
    ($name:ident) => {
        impl $crate::memory::WritableBuffer for $name {}

        impl $name {
            /// The room that a receive offers. Its completion sets the length.
            #[inline]
            pub fn capacity(&self) -> usize {
                self.0.capacity()
            }

            /// Sets the length, and leaves the bytes as they are. Fails past the capacity.
            #[inline]
            pub fn set_len(&mut self, len: usize) -> Result<()> {
                $crate::memory::bounds::resolve(..len, self.capacity())?;
                self.0.set_len(len);
                Ok(())
            }
        }
    };
}

/// Implements `Clone` and slicing, for the kinds whose buffers may overlap.
macro_rules! shareable {
    ($name:ident) => {
        impl Clone for $name {
            #[inline]
            fn clone(&self) -> Self {
                Self(self.0.duplicate())
            }
        }

        impl $name {
            /// A buffer of some of the same bytes. Fails if `range` reaches past the length.
            #[inline]
            pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
                self.0.narrow(range).map(Self)
            }
        }
    };
}

use {buffer, shareable, writable};

/// A buffer that only adapters can reach: GPU memory, a dma-buf, or the adapter's own memory.
#[derive(Debug)]
pub struct DeviceBuf(pub(super) Slice);

buffer!(DeviceBuf, Opaque);
writable!(DeviceBuf);
shareable!(DeviceBuf);
