//! What an adapter can do, and the sizes of rings that follow from it.

use uverbs_abi::efa::command::{AllocContextResponse, Capabilities, QueryDeviceResponse};
use uverbs_abi::efa::io::{INLINE_SIZE, SEND_SGES, WQE_SIZE};

use crate::{Error, INLINE_DATA, Ops, QpSize, Result, Service};

/// The most entries in a work queue's ring, which 16-bit counters can still tell from none.
const MAX_RING: u32 = 1 << 15;

/// The driver's two answers about the adapter.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// To opening it.
    pub context: AllocContextResponse,
    /// To querying it.
    pub device: QueryDeviceResponse,
}

/// The rings of a QP.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    /// Its send depth is a power of two.
    pub(super) size: QpSize,
    /// The descriptors in the receive ring, a power of two.
    pub(super) descriptors: u32,
    /// The most WQEs that one doorbell may announce.
    pub(super) max_batch: u32,
}

/// The largest ring of at most `entries`.
fn ring_within(entries: u32) -> u32 {
    entries
        .min(MAX_RING)
        .checked_ilog2()
        .map_or(0, |log| 1 << log)
}

impl Limits {
    /// Whether it has `capability`.
    pub fn has(&self, capability: Capabilities) -> bool {
        Capabilities::from_bits_retain(self.device.device_caps).contains(capability)
    }

    /// The largest QP whose receives have `recv_sge` segments.
    pub fn largest_qp(&self, recv_sge: u32) -> QpSize {
        let Self { context, device } = self;
        QpSize {
            max_send_wr: ring_within(device.max_sq_wr.min(context.max_llq_size / WQE_SIZE as u32)),
            max_recv_wr: ring_within(device.max_rq_wr) / recv_sge.max(1),
            max_send_sge: device.max_sq_sge.min(SEND_SGES as u16).into(),
            max_recv_sge: device.max_rq_sge.into(),
            max_inline: context.inline_buf_size.min(INLINE_SIZE as u16).into(),
        }
    }

    pub(super) fn geometry(&self, asked: QpSize) -> Result<Geometry> {
        let most = self.largest_qp(asked.max_recv_sge);
        let sends = asked.max_send_wr.max(self.context.min_sq_wr.into());
        for (what, asked, limit) in [
            ("the send queue's depth", sends, most.max_send_wr),
            (
                "the number of entries in a send",
                asked.max_send_sge,
                most.max_send_sge,
            ),
            (
                "the number of entries in a receive",
                asked.max_recv_sge,
                most.max_recv_sge,
            ),
            (
                "the receive queue's depth",
                asked.max_recv_wr,
                most.max_recv_wr,
            ),
            (INLINE_DATA, asked.max_inline, most.max_inline),
        ] {
            if asked > limit {
                let (asked, limit) = (asked.into(), limit.into());
                return Err(Error::Limit { what, asked, limit });
            }
        }
        let (sends, recv_sge) = (sends.next_power_of_two(), asked.max_recv_sge.max(1));
        let descriptors = (asked.max_recv_wr * recv_sge).next_power_of_two();

        // An adapter that has a least depth can't take a whole ring at once.
        let mut max_batch = sends - u32::from(self.context.min_sq_wr != 0);
        if self.context.max_tx_batch != 0 {
            max_batch = max_batch.min(self.context.max_tx_batch.into());
        }
        Ok(Geometry {
            size: QpSize {
                max_send_wr: sends,
                max_recv_wr: descriptors / recv_sge,
                ..asked
            },
            descriptors,
            max_batch: max_batch.max(1),
        })
    }

    pub(super) fn operations(&self, service: Service) -> Result<Ops> {
        let mut ops = Ops::SEND | Ops::SEND_WITH_IMMEDIATE;
        match service {
            Service::Ud => {}
            Service::Srd => {
                ops.set(Ops::READ, self.has(Capabilities::RDMA_READ));
                let writes = Ops::WRITE | Ops::WRITE_WITH_IMMEDIATE;
                ops.set(writes, self.has(Capabilities::RDMA_WRITE));
            }
            _ => return Err(Error::Unsupported("a transport other than SRD and UD")),
        }
        Ok(ops)
    }
}
