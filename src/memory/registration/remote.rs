//! What a peer needs to know to reach a buffer.

use std::ops::RangeBounds;

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::memory::{RKey, bounds};
use crate::{Error, ErrorKind, Result};

/// Registered memory on the other side of a connection: the target of a write, read or atomic.
///
/// It is only three numbers, which the owner's adapter checks. Nothing turns one into a pointer.
///
/// ```compile_fail,E0599
/// fn peek(from_the_wire: &[u8]) -> *mut u8 {
///     uverbs::memory::RemoteBuf::from_bytes(from_the_wire).unwrap().as_ptr()
/// }
/// ```
///
/// ```
/// use uverbs::memory::{RKey, RemoteBuf};
///
/// let table = RemoteBuf::new(0x1000, 4096, RKey::new(7));
/// let received = RemoteBuf::from_bytes(&table.to_bytes())?;
/// assert_eq!(received.slice(64..128)?.addr(), 0x1040);
/// # Ok::<(), uverbs::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RemoteBuf {
    addr: u64,
    len: usize,
    rkey: RKey,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Wire {
    addr: U64,
    len: U64,
    rkey: U32,
}

impl RemoteBuf {
    /// The size of the byte form.
    pub const ENCODED_LEN: usize = size_of::<Wire>();

    /// `len` bytes at `addr`, as the peer registered them under `rkey`.
    #[inline]
    pub const fn new(addr: u64, len: usize, rkey: RKey) -> Self {
        Self { addr, len, rkey }
    }

    /// The address of the first byte, as the peer's adapter knows it.
    #[inline]
    pub const fn addr(&self) -> u64 {
        self.addr
    }

    /// The length in bytes.
    #[inline]
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The key that grants access.
    #[inline]
    pub const fn rkey(&self) -> RKey {
        self.rkey
    }

    /// A part of this buffer. Fails if `range` reaches outside it.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = bounds::resolve(range, self.len)?;
        let addr = self.addr.wrapping_add(range.start as u64);
        Ok(Self::new(addr, range.len(), self.rkey))
    }

    /// The byte form: address (8 bytes), length (8) and key (4), each big-endian.
    pub fn to_bytes(&self) -> [u8; Self::ENCODED_LEN] {
        zerocopy::transmute!(Wire {
            addr: self.addr.into(),
            len: (self.len as u64).into(),
            rkey: self.rkey.get().into(),
        })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, and refuses any other length.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let Wire { addr, len, rkey } = Wire::read_from_bytes(bytes).map_err(|_| {
            let (found, wanted) = (bytes.len(), Self::ENCODED_LEN);
            let message = format!("not a remote buffer: it has {found} bytes, not {wanted}");
            Error::new(ErrorKind::InvalidData, message)
        })?;
        let len = usize::try_from(len.get()).unwrap_or(usize::MAX);
        Ok(Self::new(addr.get(), len, RKey::new(rkey.get())))
    }
}
