//! One device's share of the engine: its queues, and the connection to the present peer.

use std::time::Duration;

use uverbs::emulator::{Emulator, Faults};
use uverbs::memory::{Allocator, BufMut};
use uverbs::{
    Completion, CompletionQueue, ConnectOptions, Device, Endpoint, Operation, ProtectionDomain,
    QueuePair, Request, SharedReceiveQueue,
};

use crate::{Call, RAILS, Result};

const DEPTH: u32 = 32;
const LONGEST_CALL: usize = 4096;
/// The cookie of receives. That of every other request is the number of its connection.
const RECEIVE: u64 = u64::MAX;

/// What a completion means to the engine.
pub(crate) enum Event {
    Call(Call),
    /// A page of this transfer has been written here.
    Page(u32),
    /// A request to the present peer failed.
    Failure(uverbs::Error),
    Nothing,
}

pub(crate) struct Rail {
    pub(crate) pd: ProtectionDomain,
    pub(crate) cq: CompletionQueue,
    pub(crate) qp: QueuePair,
    /// How many peers came before the present one.
    pub(crate) connection: u64,
    /// It outlives every peer, and so do the buffers in it.
    srq: SharedReceiveQueue,
    buffers: Allocator,
}

impl Rail {
    pub(crate) fn open_all() -> Result<Vec<Self>> {
        let devices = uverbs::devices()?;
        let too_few = "this needs two devices: try UVERBS_EMULATE=mlx5,mlx5";
        devices
            .get(..RAILS)
            .ok_or(too_few)?
            .iter()
            .map(Self::open)
            .collect()
    }

    fn open(device: &Device) -> Result<Self> {
        if let Some(emulator) = Emulator::of(device) {
            emulator.set_faults(Faults::seeded(1).loss(0.01))?;
        }
        let pd = device.open()?.alloc_pd()?;
        let cq = pd.context().cq_builder(8 * DEPTH).own_channel().build()?;
        let srq = pd.create_srq(DEPTH, 1)?;
        let mut rail = Self {
            qp: pd.qp_builder(&cq).send_depth(DEPTH).srq(&srq).build()?,
            buffers: pd.allocator(4 << 20),
            connection: 0,
            pd,
            cq,
            srq,
        };
        rail.replenish()?;
        Ok(rail)
    }

    pub(crate) fn connect(&mut self, peer: &Endpoint) -> Result<()> {
        // A peer that is silent for about a second and a half counts as dead. One that has no
        // receive posted is only busy, and is asked again after 1.28 ms.
        let options = ConnectOptions::new()
            .ack_timeout(Duration::from_millis(200))
            .retry_count(5)
            .min_rnr_timer(14);
        Ok(self.qp.connect_with(peer, &options)?)
    }

    /// Makes the queue pair ready for another peer. All that it held comes back through the CQ.
    pub(crate) fn disconnect(&mut self) -> Result<()> {
        self.connection += 1;
        Ok(self.qp.reset()?)
    }

    pub(crate) fn call(&mut self, call: &Call) -> Result<()> {
        let mut message = self.buffers.alloc(LONGEST_CALL)?;
        message.clear();
        serde_json::to_writer(&mut message, call)?;
        Ok(self
            .qp
            .post_send(Request::send(message).cookie(self.connection))?)
    }

    pub(crate) fn interpret(&mut self, mut completion: Completion) -> Result<Event> {
        self.replenish()?;
        Ok(match (completion.cookie(), completion.check()) {
            (RECEIVE, Ok(())) if completion.operation() == Operation::Recv => {
                let message: BufMut = completion.take().ok_or("a receive had no buffer")?;
                Event::Call(serde_json::from_slice(&message)?)
            }
            (RECEIVE, Ok(())) => completion.immediate().map_or(Event::Nothing, Event::Page),
            (connection, Err(error)) if connection == self.connection => Event::Failure(error),
            _ => Event::Nothing,
        })
    }

    fn replenish(&mut self) -> Result<()> {
        for _ in 0..self.srq.free_slots() {
            self.srq.post(RECEIVE, self.buffers.alloc(LONGEST_CALL)?)?;
        }
        Ok(())
    }
}

/// This side's endpoints, as a line for the other. A real engine would use a directory service.
pub(crate) fn endpoints(rails: &[Rail]) -> Result<String> {
    let endpoints = rails.iter().map(|rail| rail.qp.endpoint());
    Ok(serde_json::to_string(
        &endpoints.collect::<uverbs::Result<Vec<_>>>()?,
    )?)
}

/// Connects each rail to its like in the other side's line.
pub(crate) fn connect(rails: &mut [Rail], line: &str) -> Result<()> {
    let peers: [Endpoint; RAILS] = serde_json::from_str(line)?;
    rails
        .iter_mut()
        .zip(&peers)
        .try_for_each(|(rail, peer)| rail.connect(peer))
}
