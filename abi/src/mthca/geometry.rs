//! Where the WQEs of a queue lie.
//!
//! No command carries a stride or an offset. The kernel and the provider each derive them from the
//! requested capabilities, and the adapter reads garbage unless they agree, so these rules are ABI.
//!
//! ```text
//! QP region:  | receive WQEs | padding to a send stride | send WQEs |
//! ```

use super::{
    ArbelUdSegment, AtomicSegment, DataSegment, Generation, InlineHeader, NextSegment,
    RemoteSegment, SEGMENT_SIZE,
};

const SEGMENT: u32 = SEGMENT_SIZE as u32;
const NEXT: u32 = size_of::<NextSegment>() as u32;
const INLINE_HEADER: u32 = size_of::<InlineHeader>() as u32;
const ATOMIC_WQE: u32 = NEXT
    + (size_of::<RemoteSegment>() + size_of::<AtomicSegment>() + size_of::<DataSegment>()) as u32;

// So no send queue needs a wider stride for the sake of atomics.
const _: () = assert!(ATOMIC_WQE <= QueueGeometry::MIN_STRIDE);

/// What the shape of a send WQE depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// RC or UC.
    Connected,
    /// UD.
    Datagram,
}

impl Service {
    /// The most bytes that precede the data in a send WQE, but for an atomic's operands.
    const fn header(self) -> u32 {
        NEXT + match self {
            Self::Connected => size_of::<RemoteSegment>() as u32,
            Self::Datagram => size_of::<ArbelUdSegment>() as u32,
        }
    }

    /// How many gather entries fit a send WQE of `size` bytes.
    pub const fn max_entries(self, size: u32) -> u32 {
        size.saturating_sub(self.header()) / SEGMENT
    }

    /// How many inline bytes fit a send WQE of `size` bytes.
    pub const fn max_inline(self, size: u32) -> u32 {
        size.saturating_sub(self.header() + INLINE_HEADER)
    }

    /// The size of a send WQE with room for `entries` gather entries or `inline` bytes.
    pub fn send_size(self, entries: u32, inline: u32) -> u32 {
        let inline_segments = inline.saturating_add(INLINE_HEADER).div_ceil(SEGMENT);
        entries
            .max(inline_segments)
            .saturating_mul(SEGMENT)
            .saturating_add(self.header())
    }
}

/// The WQEs of one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueGeometry {
    /// The offset of the first in the region.
    pub base: u32,
    /// How many there are; perhaps none.
    pub slots: u32,
    /// The logarithm of the distance between them.
    pub shift: u32,
}

impl QueueGeometry {
    /// The smallest distance between two WQEs.
    pub const MIN_STRIDE: u32 = 64;

    /// `None` if the queue wouldn't end within 32-bit offsets.
    fn after(start: u32, generation: Generation, depth: u32, wqe_size: u32) -> Option<Self> {
        let stride = wqe_size.max(Self::MIN_STRIDE).checked_next_power_of_two()?;
        let slots = match generation {
            Generation::Arbel if depth > 0 => depth.checked_next_power_of_two()?,
            _ => depth,
        };
        let base = start.checked_next_multiple_of(stride)?;
        base.checked_add(slots.checked_mul(stride)?)?;
        Some(Self {
            base,
            slots,
            shift: stride.ilog2(),
        })
    }

    /// The size of a receive WQE with room for `entries` scatter entries.
    pub const fn receive_size(entries: u32) -> u32 {
        entries.saturating_mul(SEGMENT).saturating_add(NEXT)
    }

    /// How many scatter entries fit a receive WQE of `size` bytes.
    pub const fn max_receive_entries(size: u32) -> u32 {
        size.saturating_sub(NEXT) / SEGMENT
    }

    /// An SRQ. It has a spare WQE, for the last posted one to link to.
    pub fn shared(generation: Generation, depth: u32, entries: u32) -> Option<Self> {
        Self::after(
            0,
            generation,
            depth.checked_add(1)?,
            Self::receive_size(entries),
        )
    }

    /// The distance between WQEs, in bytes.
    #[inline]
    pub const fn stride(&self) -> u32 {
        1 << self.shift
    }

    /// The offset of a slot in the region.
    #[inline]
    pub const fn offset(&self, slot: u32) -> u32 {
        self.base + (slot << self.shift)
    }

    /// The offset at which the queue ends.
    pub const fn end(&self) -> u32 {
        self.offset(self.slots)
    }

    /// The slot that contains `offset`, if any does.
    #[inline]
    pub fn slot(&self, offset: u32) -> Option<u32> {
        Some(offset.checked_sub(self.base)? >> self.shift).filter(|slot| *slot < self.slots)
    }

    /// The slot that precedes `slot` round the ring.
    #[inline]
    pub const fn previous(&self, slot: u32) -> u32 {
        if slot == 0 {
            self.slots.saturating_sub(1)
        } else {
            slot - 1
        }
    }

    /// The slot that follows `slot` round the ring.
    #[inline]
    pub const fn next(&self, slot: u32) -> u32 {
        if slot + 1 >= self.slots { 0 } else { slot + 1 }
    }
}

/// The two queues of a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpGeometry {
    /// The receive queue.
    pub receive: QueueGeometry,
    /// The send queue, with which the region ends.
    pub send: QueueGeometry,
}

impl QpGeometry {
    /// Lays out queues, each given as its requested depth and the size of its largest WQE.
    pub fn new(generation: Generation, send: (u32, u32), receive: (u32, u32)) -> Option<Self> {
        let receive = QueueGeometry::after(0, generation, receive.0, receive.1)?;
        let send = QueueGeometry::after(receive.end(), generation, send.0, send.1)?;
        Some(Self { receive, send })
    }
}

/// The slots of a CQ for `capacity` completions. One stays free, to tell full from empty.
pub fn cq_entries(capacity: u32) -> Option<u32> {
    capacity.checked_add(1)?.checked_next_power_of_two()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_arbel_rounds_depths_up() {
        let send = (5, Service::Datagram.send_size(1, 0));
        let receive = (3, QueueGeometry::receive_size(1));
        let tavor = QpGeometry::new(Generation::Tavor, send, receive).unwrap();
        assert_eq!(
            tavor.send,
            QueueGeometry {
                base: 256,
                slots: 5,
                shift: 7
            }
        );
        assert_eq!(
            (
                tavor.receive.slots,
                tavor.send.slot(255),
                tavor.send.slot(896)
            ),
            (3, None, None)
        );
        let arbel = QpGeometry::new(Generation::Arbel, send, receive).unwrap();
        assert_eq!((arbel.receive.slots, arbel.send.slots), (4, 8));
    }

    #[test]
    fn sizes_that_overflow_have_no_geometry() {
        let huge = Service::Connected.send_size(u32::MAX, u32::MAX);
        assert_eq!(QpGeometry::new(Generation::Tavor, (1, huge), (0, 0)), None);
        assert_eq!(QueueGeometry::shared(Generation::Arbel, 1 << 30, 1), None);
        assert_eq!(cq_entries(u32::MAX), None);
    }
}
