//! The send queue.
//!
//! ```text
//!  announced          staged                free
//! | ... | last | ==> | first | --> | --> | | next | ... |
//!               ^ this link is written only with the doorbell
//! ```
//!
//! An adapter that is still busy follows links and ignores what the doorbell says of the first
//! WQE; an idle one goes by the doorbell. So both must describe it.

#![allow(unsafe_code)]

use std::mem;
use std::ptr::with_exposed_provenance;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use uverbs_abi::mthca::{
    ArbelSendDoorbell, ArbelUdSegment, AtomicSegment, DataSegment, InlineHeader, Link, NextSegment,
    Opcode, Register, RemoteSegment, SEGMENT_SIZE, TavorSendDoorbell, TavorUdSegment, WqeFlags,
};
use zerocopy::IntoBytes;
use zerocopy::big_endian::U32;

use super::address::{Address, Vector};
use super::context::{Context, Doorbell};
use super::cursor::{Cursor, Lead};
use super::memory::{copy, store};
use super::records::Slot;
use super::wqes::{self, SEGMENT_WORDS, Wqes};
use crate::{
    AnyAddress, Data, Destination, Op, Refusal, Remote, Result, Segment, SendFlags, SendRequest,
    SendRing, barrier, unlikely,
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

/// A QP's send queue. A WQE's tag is its offset.
#[derive(Debug)]
pub struct SendQueue {
    cursor: Cursor,
    qpn: u32,
    /// The link to the first staged request, encoded, or zero if there is none; and its place.
    first: u64,
    first_lead: Lead,
    doorbell: Doorbell,
    /// Arbel's count of announced WQEs, and its record.
    announced: u16,
    record: Option<Arc<Slot>>,
}

impl SendQueue {
    pub(super) fn new(
        context: &Context,
        qpn: u32,
        wqes: Wqes,
        record: Option<Arc<Slot>>,
    ) -> Result<Self> {
        if record.is_some() {
            for slot in 0..wqes.geometry.slots {
                wqes.set_link(slot, wqes.link_to(wqes.geometry.next(slot), 0));
            }
        }
        let cursor = Cursor::new(wqes);
        Ok(Self {
            first_lead: cursor.lead(),
            cursor,
            qpn,
            first: 0,
            doorbell: context.doorbell(Register::Send)?,
            announced: 0,
            record,
        })
    }

    #[inline(always)]
    fn is_arbel(&self) -> bool {
        self.record.is_some()
    }

    #[inline(always)]
    fn destination<'a>(&self, body: Rest<'a>, to: &Destination<'_>) -> Option<Rest<'a>> {
        let AnyAddress::Mthca(Address(vector)) = to.address else {
            return None;
        };
        let (qpn, qkey) = (to.qp_number.into(), to.qkey.into());
        match (vector, self.is_arbel()) {
            (&Vector::Arbel(vector), true) => store(
                body,
                &ArbelUdSegment {
                    vector,
                    qpn,
                    qkey,
                    ..Default::default()
                },
            ),
            (Vector::Tavor(vector), false) => {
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

    /// Announces `count` WQEs to Arbel, after the `counter` that it knows of.
    #[inline(always)]
    fn ring_arbel(&self, record: &Slot, counter: u16, count: u8, first: Link) {
        let doorbell = ArbelSendDoorbell {
            qpn: self.qpn,
            counter,
            count,
            first,
        }
        .encode();
        barrier::to_device();
        record.set(counter.wrapping_add(count.into()).into());
        self.doorbell.ring(doorbell);
    }

    /// Arbel's doorbell counts WQEs in eight bits, so a long batch takes several.
    #[cold]
    #[inline(never)]
    fn ring_arbel_repeatedly(&self, record: &Slot, mut counter: u16, mut left: u32) {
        let wqes = self.cursor.wqes();
        while left != 0 {
            let count = left.min(ArbelSendDoorbell::MAX_COUNT) as u8;
            let first = wqes.link(u32::from(counter.wrapping_sub(1)) & (wqes.geometry.slots - 1));
            self.ring_arbel(record, counter, count, first);
            counter = counter.wrapping_add(count.into());
            left -= u32::from(count);
        }
    }
}

impl SendRing for SendQueue {
    #[inline(always)]
    unsafe fn stage(
        &mut self,
        _: u32,
        request: &SendRequest<'_>,
    ) -> std::result::Result<u32, Refusal> {
        let (offset, lead) = (self.cursor.offset(), self.cursor.lead());
        let (is_first, is_arbel) = (self.first == 0, self.is_arbel());
        let (header, body) = self.cursor.wqe();
        let rest = match &request.destination {
            Some(to) => self.destination(body, to).ok_or(Refusal::Address)?,
            None => body,
        };
        let (opcode, immediate, rest) = operation(rest, &request.op)?;
        let rest = match request.data {
            Data::Segments(segments) => gather(rest, segments),
            // SAFETY: a poller reads only links, so the body of a free WQE is this thread's alone.
            Data::Inline(bytes) => unsafe { inline(rest, [bytes]) },
            // SAFETY: as above, and the caller promises that the segments are readable.
            Data::InlineSegments(segments) => unsafe {
                inline(rest, segments.iter().map(|segment| bytes_of(segment)))
            },
        };
        let segments = wqes::size(body, rest.ok_or(Refusal::Malformed)?);
        // Tavor takes a doorbell for each chain, and Arbel a count for each WQE.
        let link = |needs_doorbell| Link {
            segments,
            fence: request.flags.contains(SendFlags::FENCE),
            needs_doorbell,
            offset,
            opcode: opcode as u8,
        };

        let flags = FLAGS[usize::from(request.flags.bits()) % FLAGS.len()];
        let words: [[u8; 8]; 2] = zerocopy::transmute!(NextSegment {
            link: Link::default().encode().into(),
            flags,
            immediate: immediate.into(),
        });
        store(&header[1..], &words[1]);
        // Tavor stops at an empty link. Arbel stops by count, and its ring stays linked.
        if !is_arbel {
            store(header, &words[0]);
        }

        if is_first {
            (self.first, self.first_lead) = (link(true).encode(), lead);
        } else {
            // SAFETY: the lead is this cursor's.
            unsafe { self.cursor.set_link(lead, link(is_arbel)) };
        }
        self.cursor.advance();
        Ok(offset)
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32) -> Result<()> {
        let (first, lead) = (Link::decode(mem::take(&mut self.first)), self.first_lead);
        // A chain that fills Tavor's ring ends in the slot before its start, and must stay ended.
        if count == 1 || self.is_arbel() || count < self.cursor.wqes().geometry.slots {
            // A busy adapter may read the WQEs as soon as it sees this link.
            barrier::to_device();
            // SAFETY: the lead is this cursor's.
            unsafe { self.cursor.set_link(lead, first) };
        }
        match &self.record {
            Some(record) => {
                let counter = self.announced;
                self.announced = counter.wrapping_add(count as u16);
                match u8::try_from(count) {
                    Ok(count) => self.ring_arbel(record, counter, count, first),
                    Err(_) => self.ring_arbel_repeatedly(record, counter, count),
                }
            }
            None => self.doorbell.ring(
                TavorSendDoorbell {
                    qpn: self.qpn,
                    first,
                }
                .encode(),
            ),
        }
        Ok(())
    }

    fn unstage(&mut self) {
        let first = mem::take(&mut self.first);
        let geometry = self.cursor.wqes().geometry;
        if let Some(slot) = geometry
            .slot(Link::decode(first).offset)
            .filter(|_| first != 0)
        {
            self.cursor.move_to(slot);
        }
    }

    unsafe fn reset(&mut self) {
        (self.first, self.announced) = (0, 0);
        self.cursor.move_to(0);
        if let Some(record) = &self.record {
            record.set(0);
        }
    }
}

/// Writes the segments that `op` needs before its data. Returns its opcode and immediate data.
#[inline(always)]
fn operation<'a>(body: Rest<'a>, op: &Op) -> std::result::Result<(Opcode, u32, Rest<'a>), Refusal> {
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

/// Writes a gather list without its empty entries, to which the adapter would give 2 GiB.
#[inline(always)]
fn gather<'a>(body: Rest<'a>, segments: &[Segment]) -> Option<Rest<'a>> {
    match segments {
        [only] => gather_one(body, only),
        _ => segments.iter().try_fold(body, gather_one),
    }
}

#[inline(always)]
fn gather_one<'a>(body: Rest<'a>, segment: &Segment) -> Option<Rest<'a>> {
    let Segment { address, len, lkey } = *segment;
    if (1..DataSegment::MAX_LENGTH).contains(&len) {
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
    // SAFETY: the caller has `body` to itself.
    let put = |offset, bytes: &[u8]| unsafe { copy(body, offset, bytes) };
    let end = pieces.into_iter().try_fold(HEADER, put)?;
    if end == HEADER {
        return Some(body);
    }
    put(0, InlineHeader::new((end - HEADER) as u32).as_bytes())?;
    body.get(end.div_ceil(SEGMENT_SIZE) * SEGMENT_WORDS..)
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
