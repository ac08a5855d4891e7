//! Copies inline data without a call, around which a post would have to save its registers.

#![allow(unsafe_code)]

/// The most that one step copies.
const STRIDE: usize = 64;

/// As [`std::ptr::copy_nonoverlapping`], for the few hundred bytes that fit a WQE.
///
/// # Safety
///
/// The same.
#[inline(always)]
pub unsafe fn short(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: each piece is `size` bytes at an offset of at most `len - size`.
    unsafe {
        let piece = |at, size| {
            target
                .add(at)
                .copy_from_nonoverlapping(source.add(at), size)
        };
        // Two pieces, which may overlap, cover any length up to twice their size.
        macro_rules! both_ends {
            ($size:literal) => {{
                piece(0, $size);
                piece(len - $size, $size);
            }};
        }
        match len {
            33..=STRIDE => both_ends!(32),
            16..=32 => both_ends!(16),
            8..16 => both_ends!(8),
            4..8 => both_ends!(4),
            2..4 => both_ends!(2),
            1 => piece(0, 1),
            0 => {}
            _ => {
                let mut at = 0;
                while at < len - STRIDE {
                    piece(at, STRIDE);
                    at += STRIDE;
                }
                piece(len - STRIDE, STRIDE);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_exactly_the_bytes_of_any_length() {
        let source: Vec<_> = (1..=u8::MAX).cycle().take(5 * STRIDE).collect();
        for len in 0..source.len() {
            let mut target = vec![0; len + 2];
            // SAFETY: both have the room.
            unsafe { short(source.as_ptr(), target.as_mut_ptr().add(1), len) };
            assert_eq!(target, [&[0], &source[..len], &[0]].concat());
        }
    }
}
