//! `RDMA_VERBS_IOCTL`, the one system call that carries every command.
//!
//! ```text
//! ┌────────┬────────┬────────┬──   The header names an object and one of its methods. An
//! │ Header │ Attr 0 │ Attr 1 │ …   attribute holds a handle, a descriptor, an input of up to
//! └────────┴────────┴────────┴──   eight bytes, or a pointer to a longer input or to an output.
//! ```
//!
//! [`Request`] encodes, [`Message`] decodes, and [`method`] says what each method takes.

mod decode;
mod describe;
mod encode;
pub mod method;
mod spec;

pub use decode::{DecodeError, Input, Message};
pub use describe::{Description, Reader};
pub use encode::{Request, TooLarge};
pub use spec::{AttrKind, AttrSpec, MethodSpec};

/// The request number: `_IOWR(0x1b, 1, Header)`.
pub const RDMA_VERBS_IOCTL: u32 = 0xc018_1b01;

/// Objects, methods and attributes from this number up belong to the driver.
pub const DRIVER_NAMESPACE: u16 = 1 << 12;

/// The driver's private input to a common method.
pub const UHW_IN: AttrId = AttrId(DRIVER_NAMESPACE);

/// The driver's private output from a common method.
pub const UHW_OUT: AttrId = AttrId(DRIVER_NAMESPACE + 1);

/// An input of up to this many bytes travels in the attribute itself.
const INLINE_LEN: usize = size_of::<u64>();

/// An attribute's number, which has a meaning only within its method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttrId(pub u16);

/// A method of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MethodId {
    /// An [`Object`], or one of the driver's.
    pub object: u16,
    /// The method's number within that object.
    pub method: u16,
}

c_enum! {
    /// The kinds of object that all drivers share.
    enum Object: u16 {
        Device = 0,
        Pd = 1,
        CompChannel = 2,
        Cq = 3,
        Qp = 4,
        Srq = 5,
        Ah = 6,
        Mr = 7,
        Mw = 8,
        Xrcd = 10,
        RwqIndTbl = 11,
        Dm = 14,
        AsyncEvent = 16,
    }
}

c_flags! {
    /// The flags of an [`Attr`].
    struct AttrFlags: u16 {
        /// A kernel that doesn't know the attribute must fail rather than ignore it.
        MANDATORY = 1 << 0,
        /// Set by the kernel on an output that it wrote.
        VALID_OUTPUT = 1 << 1,
    }
}

c_struct! {
    /// The start of every request.
    struct Header = "ib_uverbs_ioctl_hdr" {
        /// Bytes in the header and its attributes.
        length: u16,
        object_id: u16,
        method_id: u16,
        num_attrs: u16,
        reserved1: u64,
        driver_id: u32,
        reserved2: u32,
    }

    /// One argument or result.
    struct Attr = "ib_uverbs_attr" {
        attr_id: u16,
        /// Bytes of input or output; 0 for a handle or a descriptor.
        len: u16,
        flags: u16,
        reserved: u16 = "attr_data",
        data: u64,
    }
}

impl Attr {
    /// The attribute's number.
    pub const fn id(&self) -> AttrId {
        AttrId(self.attr_id)
    }

    /// Whether all of `flags` are set.
    pub const fn has(&self, flags: AttrFlags) -> bool {
        AttrFlags::from_bits_retain(self.flags).contains(flags)
    }
}
