//! The queues under test, and each thing that can be done to them.

use uverbs::emulator::Emulator;
use uverbs::internal::prelude::*;
use uverbs::memory::{RKey, RemoteBuf};
use uverbs::{AsyncEvent, CompletionQueue, ObjectId, ProtectionDomain};
use uverbs::{QueuePair, SharedReceiveQueue};

use super::book::{Book, Messages, Phase, Queue, Session, SessionId, Work, pattern};
use super::custody::{Custody, ROOM};
use super::peer::{FarDevice, Peer};
use super::wiring::Wiring;

/// What a buffer holds before the adapter writes to it.
const STALE: [u8; ROOM] = [0xee; ROOM];

pub(crate) struct Connection<T: Wiring, L: Custody> {
    qp: QueuePair<T, L>,
    route: T::Route,
    /// `None` once it has died.
    peer: Option<Peer<T>>,
    srq: Option<ObjectId>,
    session: SessionId,
}

/// The shape of a new queue pair. Queues are named by their index.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) send_cq: usize,
    pub(crate) recv_cq: usize,
    pub(crate) srq: Option<usize>,
    pub(crate) send_depth: u32,
    pub(crate) recv_depth: u32,
    pub(crate) scatter_to_cqe: bool,
}

pub(crate) struct World<T: Wiring, L: Custody> {
    pub(crate) connections: Vec<Connection<T, L>>,
    pub(crate) srqs: Vec<SharedReceiveQueue<L>>,
    pub(crate) cqs: Vec<CompletionQueue<L>>,
    memory: L::Memory,
    book: Book,
    cookies: u64,
    pd: ProtectionDomain,
    near: Emulator,
    far: FarDevice,
}

impl<T: Wiring, L: Custody> World<T, L> {
    pub(crate) fn new(device: u8) -> Self {
        let mut config = T::device(device);
        config.reuse_qp_numbers = true;
        let near = Emulator::from_config(config).unwrap();
        let pd = near.open().unwrap().alloc_pd().unwrap();
        Self {
            connections: Vec::new(),
            srqs: Vec::new(),
            cqs: Vec::new(),
            memory: L::memory(&pd),
            book: Book::new(T::IN_ORDER),
            cookies: 0,
            pd,
            near,
            far: FarDevice::new(T::device(device)),
        }
    }

    fn cookie(&mut self) -> u64 {
        self.cookies += 1;
        self.cookies
    }

    pub(crate) fn add_cq(&mut self, capacity: u32) -> usize {
        let builder = L::cq(self.pd.context().cq_builder(capacity * T::CQ_SCALE));
        let cq = builder.build().unwrap();
        self.book.pollable.push(cq.id());
        self.cqs.push(cq);
        self.cqs.len() - 1
    }

    /// Its queue pairs, if it has any, go on without a poller.
    pub(crate) fn drop_cq(&mut self, cq: usize) {
        let cq = self.cqs.swap_remove(cq);
        self.book.pollable.retain(|&id| id != cq.id());
        drop(cq.close());
    }

    /// The sum of the depths of the queues that report to a CQ.
    fn load(&self, cq: ObjectId) -> u32 {
        let sessions = &self.book.sessions;
        let receives_here = |it: &Connection<T, L>| sessions[it.session].recv_cq == cq;
        let own = self.connections.iter().map(|it| {
            let (limits, sends_here) = (it.qp.limits(), sessions[it.session].send_cq == cq);
            limits.send_depth * u32::from(sends_here)
                + limits.recv_depth * u32::from(receives_here(it))
        });
        let shared = self.srqs.iter().filter(|srq| {
            let mut users = self.connections.iter();
            users.any(|it| it.srq == Some(srq.id()) && receives_here(it))
        });
        own.chain(shared.map(SharedReceiveQueue::depth)).sum()
    }

    pub(crate) fn resize_cq(&mut self, cq: usize, spare: u32) {
        let capacity = (self.load(self.cqs[cq].id()) + spare).max(1);
        self.cqs[cq].resize(capacity).unwrap();
    }

    pub(crate) fn add_srq(&mut self, depth: u32) {
        self.srqs.push(L::srq(&self.pd, depth));
    }

    /// Shows that every slot is free or still takes a message, and drops the queue.
    pub(crate) fn retire_srq(&mut self, srq: usize) {
        let id = self.srqs[srq].id();
        while let Some(user) = self.connections.iter().position(|it| it.srq == Some(id)) {
            self.close(user, false);
        }
        self.audit();
        let depth = self.srqs[srq].depth();
        let cq = self.add_cq(depth + 1);
        let probe = self.connect(Shape {
            send_cq: cq,
            recv_cq: cq,
            srq: Some(srq),
            send_depth: 1,
            recv_depth: 0,
            scatter_to_cqe: false,
        });
        let probe = probe.expect("the CQ has room");
        for _ in self.srqs[srq].free_slots()..depth {
            self.peer_sends(probe, 8);
            let peer = self.connections[probe].peer.as_mut().unwrap();
            assert!(peer.is_heard(), "the SRQ has lost a slot");
        }
        self.audit();
        assert_eq!(self.srqs[srq].free_slots(), depth);
        self.book.assert_returned::<L>(id);
        self.close(probe, true);
        self.drop_cq(cq);
        self.srqs.swap_remove(srq);
    }

    /// Adds a connection, if its CQs have room for it or can be given that.
    pub(crate) fn connect(&mut self, shape: Shape) -> Option<usize> {
        let (send_cq, recv_cq) = (&self.cqs[shape.send_cq], &self.cqs[shape.recv_cq]);
        let mut builder = self.pd.qp_builder(send_cq).recv_cq(recv_cq);
        builder = builder.send_depth(shape.send_depth);
        builder = builder.recv_depth(shape.recv_depth);
        let srq = shape.srq.map(|srq| &self.srqs[srq]);
        if let Some(srq) = srq {
            builder = builder.srq(srq);
            let served = self.book.served.entry(srq.id()).or_default();
            served.push(recv_cq.id());
        }
        if shape.scatter_to_cqe {
            builder = builder.scatter_to_cqe();
        }
        let qp = builder.build::<T>().unwrap();
        let (cqs, srq) = ((send_cq.id(), recv_cq.id()), srq.map(|srq| srq.id()));
        let new = self.begin(qp, cqs, srq);
        for cq in [shape.send_cq, shape.recv_cq] {
            if self.load(self.cqs[cq].id()) > self.cqs[cq].capacity() {
                if !T::HAS_SRQ_AND_RESIZE {
                    self.close(new, true);
                    return None;
                }
                self.resize_cq(cq, 0);
            }
        }
        Some(new)
    }

    fn begin(
        &mut self,
        qp: QueuePair<T, L>,
        (send_cq, recv_cq): (ObjectId, ObjectId),
        srq: Option<ObjectId>,
    ) -> usize {
        let (peer, route) = Peer::connect(&self.far, &qp);
        self.book.sessions.push(Session {
            qp_number: qp.number(),
            send_cq,
            recv_cq,
            phase: Phase::Open,
            inbound: Messages::default(),
            outbound: Messages::default(),
        });
        self.connections.push(Connection {
            qp,
            route,
            peer: Some(peer),
            srq,
            session: self.book.sessions.len() - 1,
        });
        self.connections.len() - 1
    }

    pub(crate) fn abort(&mut self, connection: usize) {
        let connection = &self.connections[connection];
        connection.qp.abort().unwrap();
        self.book.sessions[connection.session].phase = Phase::Aborted;
    }

    /// Resets the queue pair, and connects it to a new peer. Returns its new index.
    pub(crate) fn reset(&mut self, connection: usize) -> usize {
        let mut old = self.connections.swap_remove(connection);
        old.peer = None;
        old.qp.reset().unwrap();
        self.book.ended::<L>(old.session);
        let session = &self.book.sessions[old.session];
        self.begin(old.qp, (session.send_cq, session.recv_cq), old.srq)
    }

    pub(crate) fn close(&mut self, connection: usize, explicitly: bool) {
        let old = self.connections.swap_remove(connection);
        self.book.ended::<L>(old.session);
        if explicitly {
            old.qp.close().unwrap();
        }
    }

    /// Offers one more receive, on the queue pair or its SRQ.
    pub(crate) fn offer(&mut self, connection: usize) -> Option<()> {
        let (cookie, it) = (self.cookie(), &mut self.connections[connection]);
        let room = L::lend(&mut self.memory, cookie, &STALE)?;
        let (taken, queue) = match self.srqs.iter_mut().find(|srq| Some(srq.id()) == it.srq) {
            Some(srq) => (L::share(srq, cookie, room), Queue::Shared(srq.id())),
            None => (L::recv(&mut it.qp, cookie, room), Queue::Recv(it.session)),
        };
        taken.then(|| self.book.posted(cookie, queue, Work::Recv))
    }

    pub(crate) fn send(&mut self, connection: usize, len: usize, signaled: bool) -> Option<()> {
        let (cookie, it) = (self.cookie(), &mut self.connections[connection]);
        let bytes = pattern(cookie, len);
        let mut request = T::send(&it.route, L::lend(&mut self.memory, cookie, &bytes)?);
        if !signaled && L::RETURNS_BUFFERS && T::IN_ORDER {
            request = request.unsignaled();
        }
        let queue = Queue::Send(it.session);
        L::send(&mut it.qp, request.cookie(cookie))
            .then(|| self.book.posted(cookie, queue, Work::Send(bytes)))
    }

    pub(crate) fn read(&mut self, connection: usize, len: usize, with_key: bool) -> Option<()> {
        let (cookie, it) = (self.cookie(), &mut self.connections[connection]);
        let (bytes, mut remote) = self.far.source(len);
        if !with_key {
            remote = RemoteBuf::new(remote.addr(), len, RKey::new(!remote.rkey().get()));
        }
        let target = L::lend(&mut self.memory, cookie, &STALE[..len])?;
        let request = T::read::<L, _>(&it.route, target, remote).cookie(cookie);
        let queue = Queue::Send(it.session);
        L::send(&mut it.qp, request).then(|| self.book.posted(cookie, queue, Work::Read(bytes)))
    }

    pub(crate) fn peer_sends(&mut self, connection: usize, len: usize) {
        let (cookie, it) = (self.cookie(), &mut self.connections[connection]);
        if let Some(peer) = &mut it.peer {
            peer.send(&mut self.book.sessions[it.session], cookie, len);
        }
    }

    /// The peer gets only `packets` out during `traffic`, and is gone afterwards.
    pub(crate) fn peer_dies(
        &mut self,
        connection: usize,
        packets: u64,
        traffic: impl FnOnce(&mut Self),
    ) {
        self.far.fall_silent_after(Some(packets));
        traffic(self);
        self.connections[connection].peer = None;
        self.far.fall_silent_after(None);
    }

    pub(crate) fn poll_peers(&mut self) {
        for it in &mut self.connections {
            if let Some(peer) = &mut it.peer {
                peer.poll(&mut self.book.sessions[it.session]);
            }
        }
    }

    pub(crate) fn poll(&mut self, cq: usize, most: usize) {
        let id = self.cqs[cq].id();
        self.cqs[cq].poll_each(most, |done| self.book.completed(id, &self.memory, done));
    }

    /// Polls everything, and checks that nothing is missing.
    pub(crate) fn audit(&mut self) {
        self.poll_peers();
        (0..self.cqs.len()).for_each(|cq| self.poll(cq, usize::MAX));
        let events = self.pd.context().events().unwrap();
        while let Some(event) = events.try_next().unwrap() {
            assert!(!matches!(event, AsyncEvent::CqError(_)), "a CQ overran");
        }
        self.book.assert_balanced();
        for it in &mut self.connections {
            let (session, limits) = (&self.book.sessions[it.session], it.qp.limits());
            let is_pollable = |cq| self.book.pollable.contains(cq);
            if session.phase == Phase::Aborted
                && [&session.send_cq, &session.recv_cq].map(is_pollable) == [true; 2]
            {
                assert_eq!(it.qp.send_queue().free_slots(), limits.send_depth);
                assert_eq!(it.qp.recv_queue().free_slots(), limits.recv_depth);
            }
        }
    }

    pub(crate) fn finish(mut self) {
        while !self.srqs.is_empty() {
            self.retire_srq(0);
        }
        while !self.connections.is_empty() {
            self.close(0, false);
        }
        self.audit();
        self.cqs.clear();
        L::assert_all_free(&self.memory);
        drop((self.memory, self.pd));
        assert_eq!(self.near.counters().objects(), 0);
    }
}
