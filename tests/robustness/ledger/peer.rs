//! The other end of each connection, on a device that can die in mid-message.

use std::time::Duration;

use uverbs::emulator::Emulator;
use uverbs::internal::prelude::*;
use uverbs::memory::{Access, BufMut, Pool, RemoteBuf, VolatileBuf};
use uverbs::{Completion, CompletionQueue, Level, ProtectionDomain, QpControl, QueuePair, Status};
use uverbs_emulator::{Config, Faults};

use super::book::{Session, pattern};
use super::custody::ROOM;
use super::wiring::Wiring;

const DEPTH: u32 = 8;
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct FarDevice {
    emulator: Emulator,
    pd: ProtectionDomain,
    pool: Pool,
    readable: VolatileBuf,
}

impl FarDevice {
    pub(crate) fn new(config: Config) -> Self {
        let emulator = Emulator::from_config(config).unwrap();
        let pd = emulator.open().unwrap().alloc_pd().unwrap();
        let readable = pd.alloc_volatile(ROOM, Access::REMOTE_READ).unwrap();
        readable.write_at(0, &pattern(0, ROOM)).unwrap();
        Self {
            pool: pd.alloc_pool(16 * DEPTH as usize, ROOM).unwrap(),
            emulator,
            pd,
            readable,
        }
    }

    /// The last `len` readable bytes, and where they are.
    pub(crate) fn source(&self, len: usize) -> (Vec<u8>, RemoteBuf) {
        let part = self.readable.slice(ROOM - len..).unwrap();
        (part.to_vec(), part.remote(&self.pd).unwrap())
    }

    /// Loses all packets but the next `packets`, or else none.
    pub(crate) fn fall_silent_after(&self, packets: Option<u64>) {
        self.emulator.raw().set_faults(Faults {
            silent_after: packets,
            ..Faults::default()
        });
    }
}

pub(crate) struct Peer<T: Wiring> {
    qp: QueuePair<T>,
    cq: CompletionQueue,
    route: T::Route,
    pool: Pool,
}

impl<T: Wiring> Peer<T> {
    /// A new peer of `near`, and the route to it.
    pub(crate) fn connect<L: Level>(far: &FarDevice, near: &QpControl<T, L>) -> (Self, T::Route) {
        let cq = far.pd.context().create_cq(2 * DEPTH * T::CQ_SCALE).unwrap();
        let builder = far.pd.qp_builder(&cq).send_depth(DEPTH).recv_depth(DEPTH);
        let qp = builder.build::<T>().unwrap();
        let (route, back) = (T::connect(&qp, near), T::connect(near, &qp));
        let pool = far.pool.clone();
        let mut peer = Self {
            qp,
            cq,
            route,
            pool,
        };
        peer.offer_receives();
        (peer, back)
    }

    fn offer_receives(&mut self) {
        while self.qp.recv_queue().free_slots() > 0 {
            self.qp.post_recv(0, self.pool.get().unwrap()).unwrap();
        }
    }

    pub(crate) fn send(&mut self, session: &mut Session, cookie: u64, len: usize) {
        let (mut buffer, bytes) = (self.pool.get().unwrap(), pattern(cookie, len));
        buffer.extend_from_slice(&bytes).unwrap();
        let request = T::send(&self.route, buffer).cookie(cookie);
        if self.qp.post_send(request).is_ok() {
            session.inbound.sent(cookie, bytes);
        }
    }

    /// Waits for the end of its one send, and says whether that succeeded.
    pub(crate) fn is_heard(&mut self) -> bool {
        self.cq.wait(PATIENCE).unwrap().status() == Status::Success
    }

    pub(crate) fn poll(&mut self, session: &mut Session) {
        let mut is_healthy = true;
        self.cq.poll_each(usize::MAX, |mut done: Completion| {
            is_healthy &= done.status() == Status::Success;
            match (done.status(), done.operation().is_recv()) {
                (Status::Success, true) => {
                    let bytes: BufMut = done.take().unwrap();
                    session.outbound.received(&bytes, T::IN_ORDER);
                }
                (Status::Success, false) => session.inbound.acknowledged(done.cookie()),
                _ => {}
            }
        });
        if is_healthy {
            self.offer_receives();
        }
    }
}
