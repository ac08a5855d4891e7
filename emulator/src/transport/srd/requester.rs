//! Serves a send queue: takes its requests, shuffles them, and hands each to the flow of its peer.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::iter;
use std::net::Ipv6Addr;
use std::time::Instant;

use super::flow::Flow;
use super::packet::{Outcome, Packet};
use super::request::{Request, fail};
use super::shuffle::Shuffle;
use super::{Options, wire};
use crate::link::Frame;
use crate::transport::context::{Context, Dropped};
use crate::transport::{SendWork, State, Status};

/// The most UD packets in one turn.
const BURST: usize = 32;

/// A GID and a queue pair's number.
pub(super) type Peer = (Ipv6Addr, u32);

#[derive(Debug)]
pub(super) struct Requester {
    reliable: bool,
    shuffle: Shuffle<SendWork>,
    flows: BTreeMap<Peer, Flow>,
    /// The flows that have requests, so that a turn costs nothing for the others.
    busy: BTreeSet<Peer>,
    /// UD's requests that wait for the link.
    datagrams: VecDeque<Request>,
}

impl Requester {
    pub(super) fn new(options: Options) -> Self {
        Self {
            reliable: options.reliable,
            shuffle: Shuffle::new(options.reorder_seed),
            flows: BTreeMap::new(),
            busy: BTreeSet::new(),
            datagrams: VecDeque::new(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.busy.is_empty() && self.datagrams.is_empty() && self.shuffle.deadline().is_none()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let flows = self.busy.iter().filter_map(|peer| self.flows.get(peer));
        let timers = flows.filter_map(Flow::deadline);
        timers.chain(self.shuffle.deadline()).min()
    }

    /// Takes a turn, and says whether it wants another at once.
    pub(super) fn run(&mut self, cx: &mut Context<'_>) -> bool {
        let posted = match cx.attributes.state {
            State::Rts => iter::from_fn(|| cx.adapter.fetch_send(cx.qp)).collect(),
            _ => Vec::new(),
        };
        for work in self.shuffle.pass(posted, cx.now) {
            match Request::begin(cx, work, self.reliable) {
                Some(request) if self.reliable => self.push(request),
                request => self.datagrams.extend(request),
            }
        }
        self.busy.retain(|peer| {
            self.flows.get_mut(peer).is_some_and(|flow| {
                flow.run(cx);
                !flow.is_idle()
            })
        });
        self.send_datagrams(cx)
    }

    fn push(&mut self, request: Request) {
        let route = request.to.path.route;
        let gid = route.map_or(Ipv6Addr::UNSPECIFIED, |route| route.gid);
        let peer = (gid, request.to.qp);
        self.flows
            .entry(peer)
            .or_insert_with(Flow::new)
            .push(request);
        self.busy.insert(peer);
    }

    fn send_datagrams(&mut self, cx: &mut Context<'_>) -> bool {
        for _ in 0..BURST {
            let next = self.datagrams.front();
            if !next.is_some_and(|request| wire::has_room(cx, request.to.path, false)) {
                return false;
            }
            if let Some(request) = self.datagrams.pop_front() {
                let result = request.transmit(cx, 0, 0);
                request.complete(cx, result);
            }
        }
        true
    }

    pub(super) fn answered(
        &mut self,
        cx: &mut Context<'_>,
        frame: &Frame,
        packet: &Packet<'_>,
        outcome: Outcome,
    ) -> Result<(), Dropped> {
        let peer = (frame.source.gid, packet.header.source_qp);
        let flow = self.flows.get_mut(&peer).ok_or(Dropped)?;
        flow.answered(cx, packet.header.sequence, outcome, packet.payload)
    }

    pub(super) fn flush(&mut self, cx: &mut Context<'_>) {
        while let Some(peer) = self.busy.pop_first() {
            if let Some(flow) = self.flows.get_mut(&peer) {
                flow.fail_all(cx, Status::Flushed);
            }
        }
        for request in self.datagrams.drain(..) {
            request.complete(cx, Err(Status::Flushed));
        }
        for work in self.shuffle.drain() {
            fail(cx, &work, Status::Flushed);
        }
        while let Some(work) = cx.adapter.fetch_send(cx.qp) {
            fail(cx, &work, Status::Flushed);
        }
    }
}
