//! The structures and constants of `<infiniband/verbs.h>`, from rdma-core 44 to 65.
//!
//! Fields keep their C names. Those of an object that may change while the program holds a pointer
//! to it are atomics, whose relaxed accesses are the plain loads and stores that C makes. A pointer
//! that the program passes in, to a single value, is an `Option<&T>`.

/// Declares C structures, and lists their fields for the C compiler to check.
///
/// A field marked `#[newer]` is missing from some of the headers that we support.
macro_rules! structures {
    ($(
        $(#[$meta:meta])*
        struct $name:ident $(<$life:lifetime>)? = $c_name:ident {
            $($(#[$age:ident])? $field:ident: $type:ty,)*
        }
    )*) => {
        $(
            #[doc = concat!("`struct ", stringify!($c_name), "`.")]
            $(#[$meta])*
            #[repr(C)]
            pub(crate) struct $name $(<$life>)? {
                $(pub(crate) $field: $type,)*
            }
        )*

        #[cfg(test)]
        pub(super) const STRUCTURES: &[super::check::Structure] = &[$(super::check::Structure {
            name: stringify!($c_name),
            size: size_of::<$name>(),
            fields: &[$(super::check::Field {
                name: stringify!($field),
                offset: std::mem::offset_of!($name, $field),
                size: super::check::size_of_field(|it: &$name| &raw const it.$field),
                newer: !stringify!($($age)?).is_empty(),
            },)*],
        },)*];
    };
}

mod attributes;
#[cfg(test)]
mod check;
mod constants;
mod device;
pub(crate) mod efadv;
pub(crate) mod mlx5dv;
mod objects;
mod tables;
mod work;
mod xrc;

pub(crate) use self::{
    attributes::*, constants::*, device::*, objects::*, tables::*, work::*, xrc::*,
};

/// `union ibv_gid`.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub(crate) struct Gid(pub(crate) [u8; 16]);

/// A C string in an array, cut short if it doesn't fit.
pub(crate) fn text<const N: usize>(text: &[u8]) -> [u8; N] {
    let mut array = [0; N];
    let length = text.len().min(N - 1);
    array[..length].copy_from_slice(&text[..length]);
    array
}
