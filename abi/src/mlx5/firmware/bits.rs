//! Structs of big-endian bit fields.

use crate::layout::Field;

/// A value that lies in `width` bits from bit `at`, counted from the top of the first byte.
///
/// Bytes that a slice lacks read as zeros, and are not written.
pub trait Bits {
    /// Reads it.
    fn load(bytes: &[u8], at: usize, width: usize) -> Self;

    /// Writes as many of its low bits as fit.
    fn store(&self, bytes: &mut [u8], at: usize, width: usize);
}

/// A struct that mirrors one of `mlx5_ifc.h`.
pub trait Layout: Bits + Sized {
    /// The struct's tag in C.
    const C_NAME: &'static str;
    /// Its size in bits.
    const BITS: usize;
    /// Its fields, with offsets and sizes in bits.
    const FIELDS: &'static [Field];
    /// Its size in bytes.
    const SIZE: usize = Self::BITS / 8;

    /// Reads it from the start of `bytes`.
    fn decode(bytes: &[u8]) -> Self {
        Self::load(bytes, 0, Self::BITS)
    }

    /// Writes its fields at the start of `bytes`, and leaves the bits between them.
    fn encode(&self, bytes: &mut [u8]) {
        self.store(bytes, 0, Self::BITS);
    }
}

impl Bits for u64 {
    fn load(bytes: &[u8], at: usize, width: usize) -> Self {
        let end = at + width;
        let covering = (at / 8..end.div_ceil(8)).map(|index| bytes.get(index).map_or(0, |b| *b));
        let word = covering.fold(0, |word, byte| word << 8 | u128::from(byte));
        (word >> (end.next_multiple_of(8) - end) & ((1 << width) - 1)) as Self
    }

    fn store(&self, bytes: &mut [u8], at: usize, width: usize) {
        let end = at + width;
        let shift = end.next_multiple_of(8) - end;
        let (mut mask, mut word) = (((1u128 << width) - 1) << shift, u128::from(*self) << shift);
        for index in (at / 8..end.div_ceil(8)).rev() {
            if let Some(byte) = bytes.get_mut(index) {
                *byte = *byte & !mask as u8 | (word & mask) as u8;
            }
            (mask, word) = (mask >> 8, word >> 8);
        }
    }
}

macro_rules! narrower {
    ($($type:ty: $narrow:expr,)*) => {$(
        impl Bits for $type {
            fn load(bytes: &[u8], at: usize, width: usize) -> Self {
                $narrow(u64::load(bytes, at, width))
            }

            fn store(&self, bytes: &mut [u8], at: usize, width: usize) {
                u64::from(*self).store(bytes, at, width);
            }
        }
    )*};
}

narrower! {
    bool: |word| word != 0,
    u8: |word| word as u8,
    u16: |word| word as u16,
    u32: |word| word as u32,
}

impl<const N: usize> Bits for [u8; N] {
    fn load(bytes: &[u8], at: usize, _: usize) -> Self {
        core::array::from_fn(|index| u8::load(bytes, at + 8 * index, 8))
    }

    fn store(&self, bytes: &mut [u8], at: usize, _: usize) {
        for (index, byte) in self.iter().enumerate() {
            byte.store(bytes, at + 8 * index, 8);
        }
    }
}

/// Declares a [`Layout`], as `struct Name = "c_tag" [bits] { field: Type [offset; width], }`.
///
/// A field that C names otherwise is followed by `= "c.designator"`.
macro_rules! ifc_struct {
    ($(
        $(#[$meta:meta])*
        struct $name:ident = $c_name:literal [$bits:literal] {
            $($field:ident: $type:ty [$at:literal; $width:literal] $(= $c_field:literal)?,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[doc(alias = $c_name)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl super::Bits for $name {
            fn load(bytes: &[u8], at: usize, _: usize) -> Self {
                Self {
                    $($field: super::Bits::load(bytes, at + $at, $width),)*
                }
            }

            fn store(&self, bytes: &mut [u8], at: usize, _: usize) {
                $(super::Bits::store(&self.$field, bytes, at + $at, $width);)*
            }
        }

        impl super::Layout for $name {
            const C_NAME: &'static str = $c_name;
            const BITS: usize = $bits;
            const FIELDS: &'static [$crate::layout::Field] = &[$($crate::layout::Field {
                name: [$($c_field,)? stringify!($field)][0],
                offset: $at,
                size: $width,
            },)*];
        }
    )*};
}

#[cfg(test)]
mod tests {
    use super::Bits;

    #[test]
    fn a_field_crosses_bytes_and_spares_its_neighbours() {
        let mut bytes = [0xff; 3];
        0xf0a5_u16.store(&mut bytes, 6, 12);
        assert_eq!(bytes, [0xfc, 0x29, 0x7f]);
        assert_eq!(u16::load(&bytes, 6, 12), 0x0a5);
        assert_eq!(u64::load(&bytes, 16, 64), 0x7f << 56);
    }
}
