//! Receive queues, a QP's own and shared ones. The kernel looks at them when a message arrives,
//! so they have no doorbell.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::Arc;

use uverbs_abi::rxe::{Dma, MAX_MESSAGE, MapInfo, ModifySrq, RecvWqe};
use zerocopy::IntoBytes;

use super::request_id::RequestId;
use super::ring::Ring;
use super::segments;
use crate::{DriverData, Host, RecvRing, Result, Segments, SharedRing};

/// Maps a ring for `max_wr` receives of `max_sge` segments.
pub(super) fn map_ring(host: &dyn Host, info: MapInfo, max_wr: u32, max_sge: u32) -> Result<Ring> {
    Ring::map(host, info, max_wr, segments::entry_size::<RecvWqe>(max_sge))
}

fn write_wqe(ring: &mut Ring, position: u32, wr_id: u64, list: Segments<'_>) {
    let (count, len) = segments::write::<RecvWqe>(ring, position, list);
    let dma = Dma::new(len.min(MAX_MESSAGE.into()) as u32, count);
    ring.write(
        position,
        0,
        &RecvWqe {
            wr_id,
            dma,
            ..RecvWqe::default()
        },
    );
}

/// Adds a receive, unless the ring is full.
fn post(ring: &mut Ring, wr_id: u64, list: Segments<'_>) -> bool {
    let position = ring.indices().producer();
    let has_room = !ring.indices().is_full_at(position);
    if has_room {
        write_wqe(ring, position, wr_id, list);
        ring.produce(position + 1);
    }
    has_room
}

/// A QP's receive queue.
#[derive(Debug)]
pub struct RecvQueue {
    /// A QP with a shared receive queue has none.
    ring: Option<Ring>,
    /// The position of request number zero: a reset doesn't rewind the kernel's index.
    origin: u32,
}

impl RecvQueue {
    pub(super) fn post(&mut self, wr_id: u64, list: Segments<'_>) -> bool {
        self.ring
            .as_mut()
            .is_some_and(|ring| post(ring, wr_id, list))
    }

    pub(super) fn new(mut ring: Option<Ring>) -> Self {
        Self {
            origin: ring.as_mut().map_or(0, Ring::restart),
            ring,
        }
    }
}

impl RecvRing for RecvQueue {
    unsafe fn stage(&mut self, number: u32, segments: Segments<'_>) -> u32 {
        if let Some(ring) = &mut self.ring {
            write_wqe(
                ring,
                self.origin.wrapping_add(number),
                RequestId::Receive(number).encode(),
                segments,
            );
        }
        number
    }

    unsafe fn ring(&mut self, _count: u32, next: u32) {
        if let Some(ring) = &mut self.ring {
            ring.produce(self.origin.wrapping_add(next));
        }
    }

    unsafe fn reset(&mut self) {
        *self = Self::new(self.ring.take());
    }
}

/// A shared receive queue.
///
/// The kernel copies each WQE out of the ring in order, so a slot is just a name for a request.
#[derive(Debug)]
pub struct SharedQueue {
    ring: Ring,
    host: Arc<dyn Host>,
    max_sge: u32,
    /// The position of the next WQE.
    staged: u32,
    slots: u32,
    /// It has room for every slot, so releasing one never allocates.
    free: Vec<u32>,
}

impl SharedQueue {
    pub(super) fn new(ring: Ring, host: Arc<dyn Host>, max_sge: u32) -> Self {
        let mut queue = Self {
            ring,
            host,
            max_sge,
            staged: 0,
            slots: 0,
            free: Vec::new(),
        };
        queue.follow_ring();
        queue
    }

    pub(super) fn post(&mut self, wr_id: u64, list: Segments<'_>) -> bool {
        post(&mut self.ring, wr_id, list)
    }

    /// Goes on where the kernel left a new ring, with a slot for each request that it holds.
    fn follow_ring(&mut self) {
        self.staged = self.ring.indices().producer();
        let slots = self.slots.max(self.ring.indices().capacity());
        self.free.reserve_exact(slots as usize - self.free.len());
        self.free.extend((self.slots..slots).rev());
        self.slots = slots;
    }
}

impl SharedRing for SharedQueue {
    fn slots(&self) -> u32 {
        self.slots
    }

    unsafe fn stage(&mut self, segments: Segments<'_>) -> u32 {
        let slot = self.free.pop().expect("the caller saw a free slot");
        write_wqe(
            &mut self.ring,
            self.staged,
            RequestId::Shared(slot).encode(),
            segments,
        );
        self.staged = self.staged.wrapping_add(1);
        slot
    }

    unsafe fn ring(&mut self, _count: u32) {
        self.ring.produce(self.staged);
    }

    unsafe fn release(&mut self, slot: u32) {
        self.free.push(slot);
    }

    fn resize(
        &mut self,
        max_wr: u32,
        submit: &mut dyn FnMut(DriverData<'_>) -> Result<()>,
    ) -> Result<u32> {
        // This one answer comes through a pointer in the command, not in the response.
        let info = Cell::new(MapInfo::default());
        let command = ModifySrq {
            mmap_info_addr: info.as_ptr().expose_provenance() as u64,
        };
        submit(DriverData {
            input: command.as_bytes(),
            output: &mut [],
        })?;
        self.ring = map_ring(&*self.host, info.get(), max_wr, self.max_sge)?;
        self.follow_ring();
        Ok(self.ring.indices().capacity())
    }
}
