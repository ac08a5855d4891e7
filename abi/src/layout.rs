//! Declares mirrors of C types, and records what a C compiler must confirm about them.
//!
//! Fields and variants keep the kernel's names, so that its headers document them. A comment
//! stands only where the name leaves something out.

/// Where a field lies in its struct.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// The member's designator in C.
    pub name: &'static str,
    /// Bytes from the start of the struct.
    pub offset: usize,
    /// Bytes that the field takes.
    pub size: usize,
}

/// A struct that mirrors one of a C header.
pub trait CStruct: Sized {
    /// The struct's tag in C.
    const C_NAME: &'static str;
    /// Every field, in order.
    const FIELDS: &'static [Field];
}

/// Declares `#[repr(C)]` structs without padding, as `struct Name = "c_tag" { field: Type, }`.
///
/// A field that C names otherwise is written `field: Type = "c.designator"`, and one that is
/// padding there, `field: Type = ""`.
macro_rules! c_struct {
    ($(
        $(#[$meta:meta])*
        struct $name:ident = $c_name:literal {
            $($(#[$field_meta:meta])* $field:ident: $type:ty $(= $c_field:literal)?,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[doc(alias = $c_name)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes)]
        #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
        #[allow(missing_docs)]
        #[repr(C)]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        impl $crate::layout::CStruct for $name {
            const C_NAME: &'static str = $c_name;
            const FIELDS: &'static [$crate::layout::Field] = &[$($crate::layout::Field {
                name: [$($c_field,)? stringify!($field)][0],
                offset: core::mem::offset_of!($name, $field),
                size: size_of::<$type>(),
            },)*];
        }
    )*};
}

/// Declares closed sets of numbers, as `enum Name: u8 { Variant = 1, }`.
macro_rules! c_enum {
    ($(
        $(#[$meta:meta])*
        enum $name:ident: $repr:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $value:expr,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[allow(missing_docs)]
        #[repr($repr)]
        pub enum $name {
            $($(#[$variant_meta])* $variant = $value,)*
        }

        impl $name {
            /// Every variant.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The variant that `raw` stands for, if there is one.
            pub const fn from_raw(raw: $repr) -> Option<Self> {
                $(if raw == Self::$variant as $repr {
                    return Some(Self::$variant);
                })*
                None
            }

            /// The number that stands for this variant.
            pub const fn raw(self) -> $repr {
                self as $repr
            }
        }
    )*};
}

/// Declares sets of flags, as `struct Name: u32 { FLAG = 1 << 0, }`.
macro_rules! c_flags {
    ($(
        $(#[$meta:meta])*
        struct $name:ident: $repr:ty {
            $($(#[doc = $doc:literal])* $flag:ident = $value:expr,)*
        }
    )*) => {$(
        bitflags::bitflags! {
            $(#[$meta])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            pub struct $name: $repr {
                $($(#[doc = $doc])* #[allow(missing_docs)] const $flag = $value;)*
            }
        }
    )*};
}
