//! How large rings and WQEs must be for the sizes that a caller asks for.

use uverbs_abi::mlx5::command::AllocContextResponse;
use uverbs_abi::mlx5::wqe::{
    AddressVector, BASIC_BLOCK, Control, InlineHeader, MAX_UNITS, SrqNext, UNIT, XrcTarget,
};

use super::compose::{ATOMIC_HEADER_UNITS, RDMA_HEADER_UNITS};
use super::window;
use crate::{Error, INLINE_DATA, Ops, QpRequest, QpSize, Result, Service, SrqSize};

/// WQEs are counted in 16 bits, and a full ring must differ from an empty one.
const MAX_RING: u32 = 1 << 15;

/// A WQE counts its units in six bits, so it can't quite fill sixteen blocks.
const MAX_WQE: usize = MAX_UNITS * UNIT;

/// What the adapter can do, cut down to what the formats can express.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    send_wqe_bytes: u32,
    recv_wqe_bytes: u32,
    send_blocks: u32,
    recv_wqes: u32,
    srq_wqes: u32,
}

/// The shape of a send ring.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SendGeometry {
    /// Zero or a power of two.
    pub(super) blocks: u32,
    /// How many of the largest WQEs fit.
    pub(super) depth: u32,
    pub(super) max_inline: u32,
    /// Bytes in the largest payload that was granted.
    payload: u32,
    /// Bytes that a WQE has for its [header](header_bytes) and its payload.
    pub(super) room: u32,
}

/// The shape of a ring of receive WQEs.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RecvGeometry {
    /// Zero or a power of two.
    pub(super) wqes: u32,
    /// Bytes in a WQE: zero or a power of two.
    pub(super) stride: u32,
}

/// Bytes in the longest run of segments that one of `ops` has before its payload, on a connection.
pub(super) fn header_bytes(ops: Ops) -> u32 {
    let units = if ops.intersects(Ops::BIND | Ops::LOCAL_INVALIDATE) {
        window::BIND_UNITS
    } else if ops.intersects(Ops::COMPARE_SWAP | Ops::FETCH_ADD) {
        ATOMIC_HEADER_UNITS
    } else if ops.intersects(Ops::WRITE | Ops::WRITE_WITH_IMMEDIATE | Ops::READ) {
        RDMA_HEADER_UNITS
    } else {
        size_of::<Control>() / UNIT
    };
    (units * UNIT) as u32
}

impl SendGeometry {
    /// The operations that fit a WQE with any payload.
    pub(super) fn roomy_ops(self) -> Ops {
        let all = Ops::all().iter();
        all.filter(|&op| header_bytes(op) + self.payload <= self.room)
            .collect()
    }

    pub(super) fn bytes(self) -> usize {
        self.blocks as usize * BASIC_BLOCK
    }
}

impl RecvGeometry {
    pub(super) fn bytes(self) -> usize {
        self.wqes as usize * self.stride as usize
    }

    pub(super) fn units(self) -> u32 {
        self.stride / UNIT as u32
    }
}

fn at_most(what: &'static str, asked: u32, limit: u32) -> Result<()> {
    if asked > limit {
        return Err(Error::Limit {
            what,
            asked: asked.into(),
            limit: limit.into(),
        });
    }
    Ok(())
}

/// The largest power of two that is at most `value`, or zero.
fn floor_power_of_two(value: u32) -> u32 {
    value.checked_ilog2().map_or(0, |log| 1 << log)
}

impl Limits {
    pub(super) fn new(response: &AllocContextResponse) -> Self {
        let whole_blocks = usize::from(response.max_sq_desc_sz) / BASIC_BLOCK * BASIC_BLOCK;
        Self {
            send_wqe_bytes: whole_blocks.min(MAX_WQE.next_multiple_of(BASIC_BLOCK)) as u32,
            recv_wqe_bytes: floor_power_of_two(response.max_rq_desc_sz.into()),
            send_blocks: floor_power_of_two(response.max_send_wqebb.min(MAX_RING)),
            recv_wqes: floor_power_of_two(response.max_recv_wr.min(MAX_RING)),
            srq_wqes: floor_power_of_two(response.max_srq_recv_wr.min(2 * MAX_RING)),
        }
    }

    pub(super) fn send(&self, request: &QpRequest<'_>) -> Result<SendGeometry> {
        let size = &request.size;
        if size.max_send_wr == 0 {
            return Ok(SendGeometry::default());
        }
        let (before_payload, address) = match request.service {
            Service::Rc | Service::Uc => (header_bytes(request.ops), 0),
            Service::Xrc | Service::XrcTarget => {
                (header_bytes(request.ops), size_of::<XrcTarget>() as u32)
            }
            Service::Ud | Service::Srd => {
                (header_bytes(Ops::SEND), size_of::<AddressVector>() as u32)
            }
        };
        let overhead = before_payload + address;
        let largest = match request.as_stock {
            true => self.send_wqe_bytes,
            false => self.send_wqe_bytes.min(MAX_WQE as u32),
        };
        let (unit, header) = (UNIT as u32, size_of::<InlineHeader>() as u32);
        at_most("the size of a send WQE", overhead, largest)?;
        let room = largest - overhead;
        at_most(
            "the number of segments in a send request",
            size.max_send_sge,
            room / unit,
        )?;
        at_most(INLINE_DATA, size.max_inline, room.saturating_sub(header))?;

        let inline = if size.max_inline == 0 {
            0
        } else {
            header + size.max_inline
        };
        let payload = inline.max(size.max_send_sge * unit);
        let wqe_blocks = (overhead + payload).div_ceil(BASIC_BLOCK as u32);
        at_most(
            "the send queue's depth",
            size.max_send_wr,
            self.send_blocks / wqe_blocks,
        )?;
        let blocks = (size.max_send_wr * wqe_blocks).next_power_of_two();
        let granted_room = room.min(wqe_blocks * BASIC_BLOCK as u32 - overhead);
        Ok(SendGeometry {
            blocks,
            depth: blocks / wqe_blocks,
            max_inline: granted_room.saturating_sub(header),
            payload: granted_room,
            room: (overhead + granted_room).min(MAX_WQE as u32) - address,
        })
    }

    pub(super) fn recv(&self, size: &QpSize) -> Result<RecvGeometry> {
        if size.max_recv_wr == 0 {
            return Ok(RecvGeometry::default());
        }
        at_most(
            "the receive queue's depth",
            size.max_recv_wr,
            self.recv_wqes,
        )?;
        let stride = self.recv_stride(0, size.max_recv_sge)?;
        // The send ring follows, and must start on a block.
        let wqes = size
            .max_recv_wr
            .next_power_of_two()
            .max(BASIC_BLOCK as u32 / stride);
        Ok(RecvGeometry { wqes, stride })
    }

    /// One WQE of an SRQ is never posted: it ends the list of free ones.
    pub(super) fn shared(&self, size: SrqSize) -> Result<RecvGeometry> {
        let depth = size.max_wr.max(1);
        at_most(
            "the shared receive queue's depth",
            depth,
            self.srq_wqes.saturating_sub(1),
        )?;
        Ok(RecvGeometry {
            wqes: (depth + 1).next_power_of_two(),
            stride: self.recv_stride(size_of::<SrqNext>() as u32, size.max_sge)?,
        })
    }

    fn recv_stride(&self, overhead: u32, segments: u32) -> Result<u32> {
        let (unit, segments) = (UNIT as u32, segments.max(1));
        let limit = self.recv_wqe_bytes.saturating_sub(overhead) / unit;
        at_most(
            "the number of segments in a receive request",
            segments,
            limit,
        )?;
        Ok((overhead + segments * unit).next_power_of_two())
    }
}
