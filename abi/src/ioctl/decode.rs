//! Takes a request apart, refusing what the kernel's ioctl layer refuses, with the same errors.
//!
//! Nothing here follows a pointer or looks a handle up: that is left to the caller.

use zerocopy::{FromBytes, IntoBytes};

use super::{Attr, AttrFlags, AttrId, AttrKind, AttrSpec, Header, INLINE_LEN, MethodId};
use crate::{DriverId, Errno};

/// The kernel takes at most a page; this is the smallest that it runs with.
const MAX_LEN: usize = 4096;

/// Why a request is malformed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum DecodeError {
    #[error("the request is shorter than it claims")]
    Truncated,
    #[error("the header's length is too great, or disagrees with its attribute count")]
    Length,
    #[error("a reserved field of the header is set")]
    ReservedHeader,
    #[error("mandatory attribute {0:?} is unknown")]
    Unknown(AttrId),
    #[error("attribute {0} is given twice")]
    Repeated(&'static str),
    #[error("attribute {0} has the wrong length, or a reserved field set")]
    Malformed(&'static str),
    #[error("attribute {0} is missing")]
    Missing(&'static str),
}

impl From<DecodeError> for Errno {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::Truncated => Self::EFAULT,
            DecodeError::ReservedHeader | DecodeError::Unknown(_) => Self::EPROTONOSUPPORT,
            DecodeError::Length
            | DecodeError::Repeated(_)
            | DecodeError::Malformed(_)
            | DecodeError::Missing(_) => Self::EINVAL,
        }
    }
}

/// Where the bytes of an input attribute are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input<'a> {
    /// In the attribute.
    Inline(&'a [u8]),
    /// In the caller's memory.
    Pointer {
        /// The first byte's address.
        address: u64,
        /// How many there are.
        len: usize,
    },
}

impl Attr {
    /// Where the bytes are, if this attribute is an input.
    pub fn input(&self) -> Input<'_> {
        match usize::from(self.len) {
            len @ ..=INLINE_LEN => Input::Inline(&self.data.as_bytes()[..len]),
            len => Input::Pointer {
                address: self.data,
                len,
            },
        }
    }

    /// The value of an input that holds a number or flags, of four or eight bytes.
    pub fn number(&self) -> Option<u64> {
        let Input::Inline(bytes) = self.input() else {
            return None;
        };
        let narrow = || u32::read_from_bytes(bytes).ok().map(u64::from);
        u64::read_from_bytes(bytes).ok().or_else(narrow)
    }

    fn fits(&self, kind: AttrKind) -> bool {
        let lengths = match kind {
            AttrKind::Input { min, max } | AttrKind::Output { min, max } => min..=max,
            AttrKind::Struct(min) => min..=u16::MAX,
            AttrKind::Handle(_) | AttrKind::NewHandle(_) => 0..=0,
            AttrKind::Fd(_) | AttrKind::NewFd(_) => 0..=0,
        };
        self.reserved == 0 && lengths.contains(&self.len)
    }
}

/// A well-framed request in the bytes `B`. Over mutable bytes, it can be answered.
#[derive(Clone, Copy, Debug)]
pub struct Message<B> {
    header: Header,
    bytes: B,
}

impl<B: AsRef<[u8]>> Message<B> {
    /// Checks the header. The caller then checks the driver, finds the method, and calls
    /// [`check`](Self::check): the kernel's own order.
    pub fn parse(bytes: B) -> Result<Self, DecodeError> {
        let (header, _) =
            Header::read_from_prefix(bytes.as_ref()).map_err(|_| DecodeError::Truncated)?;
        let length = usize::from(header.length);
        let expected = size_of::<Header>() + usize::from(header.num_attrs) * size_of::<Attr>();
        if length > MAX_LEN || length != expected {
            return Err(DecodeError::Length);
        }
        if header.reserved1 != 0 || header.reserved2 != 0 {
            return Err(DecodeError::ReservedHeader);
        }
        if bytes.as_ref().len() < length {
            return Err(DecodeError::Truncated);
        }
        Ok(Self { header, bytes })
    }

    /// The method called.
    pub fn method(&self) -> MethodId {
        MethodId {
            object: self.header.object_id,
            method: self.header.method_id,
        }
    }

    /// The driver that the request is meant for.
    pub fn driver(&self) -> DriverId {
        DriverId(self.header.driver_id)
    }

    /// The attributes, in the order given.
    pub fn attrs(&self) -> impl Iterator<Item = Attr> {
        self.bytes.as_ref()[size_of::<Header>()..self.header.length.into()]
            .chunks_exact(size_of::<Attr>())
            .filter_map(|bytes| Attr::read_from_bytes(bytes).ok())
    }

    /// The attribute with this number.
    pub fn attr(&self, id: AttrId) -> Option<Attr> {
        self.attrs().find(|attr| attr.id() == id)
    }

    /// Checks the attributes against those of the method, and those that the driver adds to it.
    pub fn check(&self, common: &[AttrSpec], driver: &[AttrSpec]) -> Result<(), DecodeError> {
        let specs = || common.iter().chain(driver);
        for (position, attr) in self.attrs().enumerate() {
            let Some(spec) = specs().find(|spec| spec.id == attr.id()) else {
                if attr.has(AttrFlags::MANDATORY) {
                    return Err(DecodeError::Unknown(attr.id()));
                }
                continue;
            };
            if self.position(spec.id) != Some(position) {
                return Err(DecodeError::Repeated(spec.name));
            }
            if !attr.fits(spec.kind) {
                return Err(DecodeError::Malformed(spec.name));
            }
        }
        match specs().find(|spec| spec.required && self.attr(spec.id).is_none()) {
            Some(spec) => Err(DecodeError::Missing(spec.name)),
            None => Ok(()),
        }
    }

    fn position(&self, id: AttrId) -> Option<usize> {
        self.attrs().position(|attr| attr.id() == id)
    }
}

impl<B: AsRef<[u8]> + AsMut<[u8]>> Message<B> {
    /// Hands back a new handle or descriptor, if the caller left a place for it.
    pub fn set_created(&mut self, id: AttrId, value: u32) {
        self.update(id, |attr| attr.data = value.into());
    }

    /// Tells the caller that an output was written, if it gave that output.
    pub fn set_written(&mut self, id: AttrId) {
        self.update(id, |attr| attr.flags |= AttrFlags::VALID_OUTPUT.bits());
    }

    fn update(&mut self, id: AttrId, change: impl FnOnce(&mut Attr)) {
        if let (Some(position), Some(mut attr)) = (self.position(id), self.attr(id)) {
            change(&mut attr);
            let start = size_of::<Header>() + position * size_of::<Attr>();
            self.bytes.as_mut()[start..][..size_of::<Attr>()].copy_from_slice(attr.as_bytes());
        }
    }
}
