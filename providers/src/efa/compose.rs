//! Makes a send WQE of a request, as a value that can stay in registers.

#![allow(unsafe_code)]

use std::mem::offset_of;
use std::ptr;

use uverbs_abi::efa::io::{Buffer, INLINE_SIZE, LKEY_MASK, Operation, SEND_SGES, TxMeta, WQE_SIZE};

use crate::{AnyAddress, Data, Destination, Op, Refusal, Remote, Segment, Segments, SendFlags};
use crate::{SendRequest, copy, unlikely};

const WORD: usize = size_of::<u64>();

/// A WQE without its phase, in the words in which it is pushed to the adapter.
pub(super) type Wqe = [u64; WQE_SIZE / WORD];

/// What follows the [`TxMeta`].
type Body = [u64; INLINE_SIZE / WORD];

/// An SGE, in words.
type Entry = [u64; size_of::<Buffer>() / WORD];

/// The words of a struct with these fields. The struct itself would be built in memory.
macro_rules! pack {
    ($type:ty { $($field:ident: $value:expr),+ $(,)? }) => {{
        let mut words = [0; size_of::<$type>() / WORD];
        $(
            let offset = offset_of!($type, $field);
            words[offset / WORD] |= u64::from($value) << (offset % WORD * 8);
        )+
        words
    }};
}

/// The phase, as a bit of a WQE's first word.
pub(super) const PHASE: u64 = (TxMeta::PHASE as u64) << (offset_of!(TxMeta, ctrl2) * 8);

#[inline(always)]
fn entry(length: u32, key: u32, address: u64) -> Entry {
    pack!(Buffer {
        length: length,
        key: key,
        address: address,
    })
}

#[inline(always)]
fn local(segment: Segment) -> Entry {
    entry(segment.len, segment.lkey & LKEY_MASK, segment.address)
}

#[inline(always)]
fn body([a, b]: Entry, [c, d]: Entry) -> Body {
    [a, b, c, d]
}

/// At most a body's worth of `bytes`, and zeros. Copied through memory, they would be loaded in other
/// pieces than they were stored in, which stalls.
#[inline(always)]
fn padded(bytes: &[u8]) -> Body {
    let word = |chunk: &[u8; WORD]| u64::from_le_bytes(*chunk);
    let (whole, rest) = bytes.as_chunks();
    let last = || match bytes.last_chunk() {
        Some(end) => word(end).unbounded_shr(8 * (WORD - rest.len()) as u32),
        None => (rest.iter().rev()).fold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    match whole {
        [a, b, c, d, ..] => [word(a), word(b), word(c), word(d)],
        [a, b, c] => [word(a), word(b), word(c), last()],
        [a, b] => [word(a), word(b), last(), 0],
        [a] => [word(a), last(), 0, 0],
        [] => [last(), 0, 0, 0],
    }
}

/// A send's flags for `ctrl1`, its `length`, and its body.
///
/// # Safety
///
/// Inline pieces are readable, and inline data is at most [`INLINE_SIZE`] bytes.
#[inline(always)]
unsafe fn message(data: Data<'_>) -> Result<(u8, usize, Body), Refusal> {
    Ok(match data {
        Data::Segments(Segments::One(only) | Segments::List(&[only])) => {
            (0, 1, body(local(only), Entry::default()))
        }
        Data::Segments(Segments::List(&[first, second])) => {
            (0, SEND_SGES, body(local(first), local(second)))
        }
        Data::Segments(Segments::List([])) => Default::default(),
        Data::Segments(Segments::List(_)) => return Err(Refusal::Malformed),
        Data::Inline(bytes) => (TxMeta::INLINE, bytes.len(), padded(bytes)),
        Data::InlineSegments(pieces) => {
            let (mut bytes, mut len) = ([0; INLINE_SIZE], 0);
            for piece in pieces {
                let source = ptr::with_exposed_provenance(piece.address as usize);
                // SAFETY: the caller's promises.
                unsafe { copy::short(source, bytes.as_mut_ptr().add(len), piece.len as usize) };
                len += piece.len as usize;
            }
            (TxMeta::INLINE, len, zerocopy::transmute!(bytes))
        }
    })
}

/// The same for a read or a write, which has at most one SGE and no inline data.
#[inline(always)]
fn transfer(remote: Remote, data: Data<'_>) -> Result<(u8, usize, Body), Refusal> {
    let (count, segment) = match data {
        Data::Segments(Segments::One(only) | Segments::List(&[only])) => (1, only),
        Data::Segments(Segments::List([])) | Data::Inline([]) => (0, Segment::default()),
        _ => return Err(Refusal::Malformed),
    };
    let remote = entry(segment.len, remote.rkey, remote.address);
    Ok((0, count, body(remote, local(segment))))
}

/// # Safety
///
/// As for [`SendRing::stage`](crate::SendRing::stage).
#[inline(always)]
pub(super) unsafe fn compose(tag: u32, request: &SendRequest<'_>) -> Result<Wqe, Refusal> {
    if request
        .flags
        .intersects(SendFlags::FENCE | SendFlags::SOLICITED)
    {
        unlikely();
        return Err(Refusal::Flag);
    }
    let Destination::Datagram {
        address: &AnyAddress::Efa(ah),
        qp_number,
        qkey,
    } = request.destination
    else {
        unlikely();
        return Err(Refusal::Address);
    };
    let Ok(qp_number) = u16::try_from(qp_number) else {
        unlikely();
        return Err(Refusal::Malformed);
    };
    let (operation, remote, immediate) = match request.op {
        Op::Send => (Operation::Send, None, None),
        Op::SendWithImmediate(value) => (Operation::Send, None, Some(value)),
        Op::Read(remote) => (Operation::Read, Some(remote), None),
        Op::Write(remote) => (Operation::Write, Some(remote), None),
        Op::WriteWithImmediate(remote, value) => (Operation::Write, Some(remote), Some(value)),
        _ => return Err(Refusal::Unsupported),
    };
    let (flags, length, [e, f, g, h]) = match remote {
        // SAFETY: the caller's promises; no QP is granted more inline data than that.
        None => unsafe { message(request.data) },
        Some(remote) => transfer(remote, request.data),
    }?;
    let has_immediate = immediate.map_or(0, |_| TxMeta::HAS_IMMEDIATE);
    let [a, b, c, d] = pack!(TxMeta {
        req_id: tag as u16,
        ctrl1: TxMeta::META | operation.raw() | flags | has_immediate,
        ctrl2: TxMeta::WHOLE_AND_SIGNALED,
        dest_qp_num: qp_number,
        length: length as u16,
        immediate_data: immediate.unwrap_or(0),
        ah: ah,
        qkey: qkey,
    });
    Ok([a, b, c, d, e, f, g, h])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inline_data_of_any_length_is_padded_with_zeros() {
        let source: [u8; INLINE_SIZE] = std::array::from_fn(|index| !(index as u8));
        for len in 0..=INLINE_SIZE {
            let bytes: [u8; INLINE_SIZE] = zerocopy::transmute!(padded(&source[..len]));
            assert_eq!(
                bytes[..],
                [&source[..len], &[0; INLINE_SIZE][len..]].concat()
            );
        }
    }
}
