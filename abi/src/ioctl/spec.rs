//! The vocabulary in which a method declares its attributes, as the kernel's own tables do.

use super::{AttrId, MethodId, Object};

/// What an attribute carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttrKind {
    /// The handle of an existing object of this kind.
    Handle(u16),
    /// A place for the handle of the object that the method makes.
    NewHandle(u16),
    /// An open descriptor of this kind of object.
    Fd(u16),
    /// A place for the descriptor that the method opens.
    NewFd(u16),
    /// Bytes for the kernel to read.
    Input {
        /// The least length.
        min: u16,
        /// The greatest length.
        max: u16,
    },
    /// A struct for the kernel to read. A newer, longer form passes if the surplus is zero.
    Struct(u16),
    /// Room for the kernel to write.
    Output {
        /// The least length.
        min: u16,
        /// The greatest length.
        max: u16,
    },
}

impl AttrKind {
    /// An enum's value, which always travels as eight bytes.
    pub const CONSTANT: Self = Self::input::<u64>();
    /// Flags, in four or eight bytes.
    pub const FLAGS: Self = Self::Input { min: 4, max: 8 };

    /// The handle of an existing `object`.
    pub const fn handle(object: Object) -> Self {
        Self::Handle(object.raw())
    }

    /// A place for the handle of a new `object`.
    pub const fn new_handle(object: Object) -> Self {
        Self::NewHandle(object.raw())
    }

    /// The descriptor of an open `object`.
    pub const fn fd(object: Object) -> Self {
        Self::Fd(object.raw())
    }

    /// An input of exactly one `T`.
    pub const fn input<T>() -> Self {
        let len = size_of::<T>() as u16;
        Self::Input { min: len, max: len }
    }

    /// An input of one `T` or more bytes.
    pub const fn input_from<T>() -> Self {
        let min = size_of::<T>() as u16;
        Self::Input { min, max: u16::MAX }
    }

    /// Room for exactly one `T`.
    pub const fn output<T>() -> Self {
        let len = size_of::<T>() as u16;
        Self::Output { min: len, max: len }
    }

    /// Room for one `T` or more bytes.
    pub const fn output_from<T>() -> Self {
        let min = size_of::<T>() as u16;
        Self::Output { min, max: u16::MAX }
    }
}

/// One attribute of a method.
#[derive(Clone, Copy, Debug)]
pub struct AttrSpec {
    /// Its number.
    pub id: AttrId,
    /// The end of its name in the kernel's header.
    pub name: &'static str,
    /// What it carries.
    pub kind: AttrKind,
    /// Whether the method fails without it.
    pub required: bool,
}

/// A method and the attributes that it takes.
#[derive(Clone, Copy, Debug)]
pub struct MethodSpec {
    /// Its object and number.
    pub id: MethodId,
    /// Its name, for logs.
    pub name: &'static str,
    /// Its attributes.
    pub attrs: &'static [AttrSpec],
}

impl MethodSpec {
    /// The attribute with this number.
    pub fn attr(&self, id: AttrId) -> Option<&'static AttrSpec> {
        self.attrs.iter().find(|attr| attr.id == id)
    }
}
