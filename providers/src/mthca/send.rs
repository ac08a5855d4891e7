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

use std::ptr::with_exposed_provenance;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use uverbs_abi::mthca::{
    ArbelSendDoorbell, ArbelUdSegment, AtomicSegment, DataSegment, InlineHeader, Link, NextSegment,
    Opcode, Register, RemoteSegment, SEGMENT_SIZE, TavorSendDoorbell, TavorUdSegment, WqeFlags,
};
use zerocopy::IntoBytes;

use super::address::{Address, Vector};
use super::context::{Context, Doorbell};
use super::memory::{copy, store};
use super::records::Slot;
use super::wqes::{self, SEGMENT_WORDS, Wqes};
use crate::{
    AnyAddress, Data, Destination, Op, Refusal, Remote, Result, Segment, SendFlags, SendRequest,
    SendRing, barrier,
};

/// What is left of a WQE's body.
type Rest<'a> = &'a [AtomicU64];

/// A QP's send queue. A WQE's tag is its slot.
#[derive(Debug)]
pub struct SendQueue {
    wqes: Wqes,
    qpn: u32,
    /// The slot of the next request.
    next: u32,
    /// The slot of the first staged request, and its description.
    first: Option<(u32, Link)>,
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
        Ok(Self {
            wqes,
            qpn,
            next: 0,
            first: None,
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

    /// Arbel's doorbell counts WQEs in eight bits, so a long batch takes several.
    #[inline(always)]
    fn ring_arbel(&self, record: &Slot, mut first: Link, mut left: u32) {
        let mut counter = self.announced;
        loop {
            let count = left.min(ArbelSendDoorbell::MAX_COUNT) as u8;
            let doorbell = ArbelSendDoorbell {
                qpn: self.qpn,
                counter,
                count,
                first,
            };
            counter = counter.wrapping_add(count.into());
            barrier::to_device();
            record.set(counter.into());
            self.doorbell.ring(doorbell.encode());
            left -= u32::from(count);
            if left == 0 {
                return;
            }
            let last = u32::from(counter.wrapping_sub(1)) & (self.wqes.geometry.slots - 1);
            first = self.wqes.link(last);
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
        let slot = self.next;
        let (header, body) = self.wqes.split(slot);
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
        let link = Link {
            segments: wqes::size(body, rest.ok_or(Refusal::Malformed)?),
            fence: request.flags.contains(SendFlags::FENCE),
            // Tavor takes a doorbell for each chain, and Arbel a count for each WQE.
            needs_doorbell: self.first.is_none() || self.is_arbel(),
            ..self.wqes.link_to(slot, opcode as u8)
        };

        let mut flags = WqeFlags::SEND;
        flags.set(
            WqeFlags::SIGNALED,
            request.flags.contains(SendFlags::SIGNALED),
        );
        flags.set(
            WqeFlags::SOLICITED,
            request.flags.contains(SendFlags::SOLICITED),
        );
        // Tavor stops at an empty link. Arbel stops by count, and its ring stays linked.
        let onward = if self.is_arbel() {
            self.wqes.link(slot)
        } else {
            Link::default()
        };
        store(
            header,
            &NextSegment {
                link: onward.encode().into(),
                flags: flags.bits().into(),
                immediate: immediate.into(),
            },
        );

        match self.first {
            None => self.first = Some((slot, link)),
            Some(_) => self.wqes.set_link(self.wqes.geometry.previous(slot), link),
        }
        self.next = self.wqes.geometry.next(slot);
        Ok(slot)
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32) -> Result<()> {
        let Some((slot, first)) = self.first.take() else {
            return Ok(());
        };
        // A chain that fills Tavor's ring ends in the slot before its start, and must stay ended.
        if self.is_arbel() || count == 1 || count < self.wqes.geometry.slots {
            // A busy adapter may read the WQEs as soon as it sees this link.
            barrier::to_device();
            self.wqes.set_link(self.wqes.geometry.previous(slot), first);
        }
        match &self.record {
            Some(record) => self.ring_arbel(record, first, count),
            None => self.doorbell.ring(
                TavorSendDoorbell {
                    qpn: self.qpn,
                    first,
                }
                .encode(),
            ),
        }
        self.announced = self.announced.wrapping_add(count as u16);
        Ok(())
    }

    fn unstage(&mut self) {
        if let Some((slot, _)) = self.first.take() {
            self.next = slot;
        }
    }

    unsafe fn reset(&mut self) {
        (self.next, self.first, self.announced) = (0, None, 0);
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
    segments
        .iter()
        .try_fold(body, |rest, segment| match segment.len {
            0 => Some(rest),
            len @ ..=DataSegment::MAX_LENGTH => {
                store(rest, &DataSegment::new(segment.address, len, segment.lkey))
            }
            _ => None,
        })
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
