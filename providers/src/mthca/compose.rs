//! Writes one send WQE: its flags, what its destination and operation need, and then its data.

#![allow(unsafe_code)]

use std::ptr::with_exposed_provenance;
use std::sync::atomic::AtomicU64;

use uverbs_abi::mthca::{
    ArbelUdSegment, AtomicSegment, DataSegment, Generation, InlineHeader, Link, NextSegment,
    Opcode, RemoteSegment, SEGMENT_SIZE, TavorUdSegment, WqeFlags,
};
use zerocopy::IntoBytes;
use zerocopy::big_endian::U32;

use super::address::{Address, Vector};
use super::cursor::{Cursor, Place};
use super::memory::{copy, store};
use super::wqes::{self, SEGMENT_WORDS};
use crate::{
    AnyAddress, Data, Destination, Op, Refusal, Remote, Segment, SendFlags, SendRequest,
    for_each_segment, unlikely,
};

/// A WQE's flags, by the bits of a request's.
const FLAGS: [U32; 8] = {
    let mut all = [U32::ZERO; 8];
    let mut bits = 0;
    while bits < all.len() {
        let (asked, mut flags) = (SendFlags::from_bits_truncate(bits as u8), WqeFlags::SEND);
        if asked.contains(SendFlags::SIGNALED) {
            flags = flags.union(WqeFlags::SIGNALED);
        }
        if asked.contains(SendFlags::SOLICITED) {
            flags = flags.union(WqeFlags::SOLICITED);
        }
        all[bits] = U32::new(flags.bits());
        bits += 1;
    }
    all
};

/// What is left of a WQE's body.
type Rest<'a> = &'a [AtomicU64];

/// A WQE that is in the ring.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    pub(super) place: Place,
    /// The link that would start a chain with it, encoded.
    pub(super) link: u64,
}

/// Writes the WQE of `request` at `cursor`, but for its link to the next.
///
/// # Safety
///
/// The WQE is free, and inline segments are readable.
#[inline(always)]
pub(super) unsafe fn compose(
    cursor: &Cursor,
    generation: Generation,
    request: &SendRequest<'_>,
) -> Result<Written, Refusal> {
    let place = cursor.next();
    // SAFETY: the place is this cursor's.
    let (header, body) = unsafe { cursor.wqe(place) };
    let rest = match request.destination {
        Destination::Peer => body,
        Destination::Datagram {
            address,
            qp_number,
            qkey,
        } => datagram(body, generation, address, qp_number, qkey).ok_or(Refusal::Address)?,
        Destination::Srq(_) => return Err(Refusal::Unsupported),
    };
    let (opcode, immediate, mut rest) = operation(rest, &request.op)?;
    let put = |rest: Option<_>| rest.ok_or(Refusal::Malformed);
    match request.data {
        Data::Segments(list) => for_each_segment!(one in list => rest = put(gather(rest, one))?),
        // SAFETY: a poller reads only links, so the body of a free WQE is this thread's alone.
        Data::Inline(bytes) => rest = put(unsafe { inline(rest, [bytes]) })?,
        // SAFETY: as above, and the caller promises that the segments are readable.
        Data::InlineSegments(list) => unsafe {
            rest = put(inline(rest, list.iter().map(|piece| bytes_of(piece))))?;
        },
    }

    let flags = FLAGS[usize::from(request.flags.bits()) % FLAGS.len()];
    let [_link, own]: [[u8; 8]; 2] = zerocopy::transmute!(NextSegment {
        link: Link::default().encode().into(),
        flags,
        immediate: immediate.into(),
    });
    store(&header[1..], &own);
    let link = Link {
        segments: wqes::size(body, rest),
        fence: request.flags.contains(SendFlags::FENCE),
        needs_doorbell: true,
        offset: place.offset(),
        opcode: opcode as u8,
    }
    .encode();
    Ok(Written { place, link })
}

#[inline(always)]
fn datagram<'a>(
    body: Rest<'a>,
    generation: Generation,
    address: &AnyAddress,
    qp_number: u32,
    qkey: u32,
) -> Option<Rest<'a>> {
    let AnyAddress::Mthca(Address(vector)) = address else {
        return None;
    };
    let (qpn, qkey) = (qp_number.into(), qkey.into());
    match (vector, generation) {
        (&Vector::Arbel(vector), Generation::Arbel) => store(
            body,
            &ArbelUdSegment {
                vector,
                qpn,
                qkey,
                ..Default::default()
            },
        ),
        (Vector::Tavor(vector), Generation::Tavor) => {
            let (lkey, vector_address) = (vector.lkey.into(), vector.address.into());
            store(
                body,
                &TavorUdSegment {
                    lkey,
                    vector_address,
                    qpn,
                    qkey,
                    ..Default::default()
                },
            )
        }
        _ => None,
    }
}

/// Writes the segments that `op` needs before its data. Returns its opcode and immediate data.
#[inline(always)]
fn operation<'a>(body: Rest<'a>, op: &Op) -> Result<(Opcode, u32, Rest<'a>), Refusal> {
    let remote = |remote: Remote| {
        store(
            body,
            &RemoteSegment {
                address: remote.address.into(),
                rkey: remote.rkey.into(),
                reserved: 0.into(),
            },
        )
    };
    let atomic = |target, swap_or_add: u64, compare: u64| {
        store(
            remote(target)?,
            &AtomicSegment {
                swap_or_add: swap_or_add.into(),
                compare: compare.into(),
            },
        )
    };
    let (opcode, immediate, rest) = match *op {
        Op::Send => (Opcode::Send, 0, Some(body)),
        Op::SendWithImmediate(value) => (Opcode::SendWithImmediate, value, Some(body)),
        Op::Write(target) => (Opcode::Write, 0, remote(target)),
        Op::WriteWithImmediate(target, value) => {
            (Opcode::WriteWithImmediate, value, remote(target))
        }
        Op::Read(source) => (Opcode::Read, 0, remote(source)),
        Op::CompareSwap {
            remote,
            compare,
            swap,
        } => (Opcode::CompareSwap, 0, atomic(remote, swap, compare)),
        Op::FetchAdd { remote, add } => (Opcode::FetchAdd, 0, atomic(remote, add, 0)),
        _ => return Err(Refusal::Unsupported),
    };
    Ok((opcode, immediate, rest.ok_or(Refusal::Malformed)?))
}

/// Writes a gather entry, unless it is empty: the adapter would give that 2 GiB.
#[inline(always)]
fn gather(body: Rest<'_>, segment: Segment) -> Option<Rest<'_>> {
    let Segment { address, len, lkey } = segment;
    if segment.is_ordinary() {
        return store(body, &DataSegment::new(address, len, lkey));
    }
    unlikely();
    match len {
        0 => Some(body),
        DataSegment::MAX_LENGTH => store(body, &DataSegment::new(address, len, lkey)),
        _ => None,
    }
}

/// Writes `pieces` behind an inline header.
///
/// # Safety
///
/// No other thread uses `body` meanwhile.
#[inline(always)]
unsafe fn inline<'a, 'b>(
    body: Rest<'a>,
    pieces: impl IntoIterator<Item = &'b [u8]>,
) -> Option<Rest<'a>> {
    const HEADER: usize = size_of::<InlineHeader>();
    let mut end = HEADER;
    for piece in pieces {
        // SAFETY: the caller has `body` to itself.
        end = unsafe { copy(body, end, piece) }?;
    }
    if end == HEADER {
        return Some(body);
    }
    // SAFETY: as above.
    unsafe { copy(body, 0, InlineHeader::new((end - HEADER) as u32).as_bytes()) }?;
    body.get(((end - 1) / SEGMENT_SIZE + 1) * SEGMENT_WORDS..)
}

/// # Safety
///
/// The segment's address is a pointer to its bytes, unless it is empty.
#[inline(always)]
unsafe fn bytes_of<'a>(segment: &Segment) -> &'a [u8] {
    match segment.len as usize {
        0 => &[],
        // SAFETY: the caller's promise.
        len => unsafe {
            std::slice::from_raw_parts(with_exposed_provenance(segment.address as usize), len)
        },
    }
}
