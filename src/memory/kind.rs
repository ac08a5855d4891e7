//! The kinds of [`Region`](super::Region): who may touch the memory, and so which buffers it yields.

use super::{BufMut, DeviceBuf, VolatileBuf, WritableBuffer};

/// [`Bytes`], [`Volatile`] or [`Opaque`].
pub trait Kind: sealed::Sealed + Send + Sync + 'static {
    /// The buffer that a region or a pool of this kind hands out.
    type Buffer: WritableBuffer;
}

/// Plain bytes. Peers may be allowed to read them, but never to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bytes {}

/// Memory that peers may be allowed to write to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Volatile {}

/// Memory that the CPU can't reach. Peers may be allowed anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Opaque {}

pub(super) mod sealed {
    pub trait Sealed {
        #[doc(hidden)]
        const SLICE_KIND: crate::memory::SliceKind;
    }
}

macro_rules! kind {
    ($kind:ident, $buffer:ident, $slice:ident) => {
        impl Kind for $kind {
            type Buffer = $buffer;
        }

        impl sealed::Sealed for $kind {
            const SLICE_KIND: super::SliceKind = super::SliceKind::$slice;
        }
    };
}

kind!(Bytes, BufMut, Unique);
kind!(Volatile, VolatileBuf, Volatile);
kind!(Opaque, DeviceBuf, Opaque);
