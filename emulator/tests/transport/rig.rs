//! Two transports with mock adapters, a faulty link between them, and a clock that only jumps.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::time::Instant;

use uverbs_emulator::link::{
    Destination, Faults, Frame, Injector, Lane, Link, Path, PortAddress, Route, Signal,
};
use uverbs_emulator::transport::{
    Access, Adapter, Atomic, Attributes, Data, Denied, Event, Operation, Overrun, RecvCompletion,
    RecvWork, SendCompletion, SendWork, Service, Span, State, Status, Surroundings, Transport,
};

pub(crate) const QP: u32 = 17;
pub(crate) const KEY: u32 = 0x5a5a_1234;
pub(crate) const QKEY: u32 = 0x1111;
pub(crate) const MTU: u32 = 256;
pub(crate) const MEMORY: usize = 1 << 16;
/// So that every test crosses the wrap.
pub(crate) const FIRST_PSN: u32 = 0x00ff_fffd;

/// One queue pair's rings, and one region at address 0.
#[derive(Debug, Default)]
pub(crate) struct Mock {
    pub(crate) memory: Vec<u8>,
    pub(crate) sends: VecDeque<SendWork>,
    pub(crate) receives: VecDeque<RecvWork>,
    pub(crate) sent: Vec<Result<u32, Status>>,
    pub(crate) received: Vec<Result<u32, Status>>,
    pub(crate) events: Vec<Event>,
    /// For each local request, how many requests had completed before it.
    pub(crate) executed: Vec<usize>,
    pub(crate) has_unpolled: bool,
}

impl Mock {
    pub(crate) fn new() -> Self {
        Self {
            memory: vec![0; MEMORY],
            ..Self::default()
        }
    }

    fn locate(span: Span) -> Result<Range<usize>, Denied> {
        let end = span.address.checked_add(span.length.into()).ok_or(Denied)?;
        let allowed = span.key == KEY && end <= MEMORY as u64;
        allowed
            .then_some(span.address as usize..end as usize)
            .ok_or(Denied)
    }
}

impl Adapter for Mock {
    fn fetch_send(&mut self, _: u32) -> Option<SendWork> {
        self.sends.pop_front()
    }

    fn fetch_recv(&mut self, _: u32) -> Option<RecvWork> {
        self.receives.pop_front()
    }

    fn has_unpolled(&mut self, _: u32) -> bool {
        self.has_unpolled
    }

    fn check(&mut self, _: u32, _: Access, span: Span) -> Result<(), Denied> {
        Self::locate(span).map(drop)
    }

    fn read(&mut self, _: u32, _: Access, span: Span, into: &mut [u8]) -> Result<(), Denied> {
        into.copy_from_slice(&self.memory[Self::locate(span)?]);
        Ok(())
    }

    fn write(&mut self, _: u32, _: Access, span: Span, from: &[u8]) -> Result<(), Denied> {
        self.memory[Self::locate(span)?].copy_from_slice(from);
        Ok(())
    }

    fn atomic(&mut self, _: u32, span: Span, atomic: Atomic) -> Result<u64, Denied> {
        let word = self.memory[Self::locate(span)?]
            .first_chunk_mut()
            .ok_or(Denied)?;
        let old = u64::from_ne_bytes(*word);
        *word = atomic.apply(old).to_ne_bytes();
        Ok(old)
    }

    fn invalidate(&mut self, _: u32, _: u32) -> Result<(), Denied> {
        Err(Denied)
    }

    fn execute_local(&mut self, _: u32, _: u64) -> Result<(), Status> {
        self.executed.push(self.sent.len());
        Ok(())
    }

    fn complete_send(&mut self, _: u32, completion: SendCompletion<'_>) -> Result<(), Overrun> {
        self.sent.push(completion.result);
        Ok(())
    }

    fn complete_recv(&mut self, _: u32, completion: RecvCompletion<'_>) -> Result<(), Overrun> {
        self.received
            .push(completion.result.map(|message| message.length));
        Ok(())
    }

    fn report(&mut self, _: u32, event: Event) {
        self.events.push(event);
    }
}

pub(crate) fn span(address: u64, length: u32) -> Span {
    Span {
        key: KEY,
        address,
        length,
    }
}

pub(crate) fn work(operation: Operation, spans: &[Span]) -> SendWork {
    SendWork {
        ticket: 0,
        operation,
        data: Data::Spans(spans.to_vec()),
        datagram: None,
        remote_srq: 0,
        signalled: true,
        solicited: false,
        fence: false,
        inline_response: 0,
    }
}

pub(crate) fn path_to(port: PortAddress) -> Path {
    let route = Route {
        gid: port.gid,
        traffic_class: 0,
        flow_label: 0,
        hop_limit: 64,
    };
    Path {
        lid: port.lid,
        service_level: 0,
        route: Some(route),
    }
}

/// Creates [`QP`], and makes it ready to send to its namesake at `peer`.
pub(crate) fn connect(transport: &mut Transport, service: Service, peer: PortAddress) {
    connect_number(transport, QP, service, peer);
}

pub(crate) fn connect_number(
    transport: &mut Transport,
    qp: u32,
    service: Service,
    peer: PortAddress,
) {
    transport.create(qp, service, false);
    for state in [State::Init, State::Rtr, State::Rts] {
        let attributes = Attributes {
            state,
            remote_write: true,
            remote_read: true,
            remote_atomic: true,
            qkey: QKEY,
            path: path_to(peer),
            mtu: MTU,
            dest_qp: qp,
            rq_psn: FIRST_PSN,
            sq_psn: FIRST_PSN,
            max_rd_atomic: 4,
            max_dest_rd_atomic: 4,
            min_rnr_timer: 12,
            timeout: 14,
            retry_count: 7,
            rnr_retry: 7,
        };
        transport.modify(qp, attributes);
    }
}

/// Collects what a transport sends. Every lane is in the same state.
#[derive(Debug)]
pub(crate) struct Outlet {
    pub(crate) lane: Lane,
    pub(crate) frames: Vec<Frame>,
    pub(crate) signals: Vec<Signal>,
}

impl Link for Outlet {
    fn lane(&mut self, _: Destination) -> Lane {
        self.lane
    }

    fn send(&mut self, frame: Frame) {
        self.frames.push(frame);
    }

    fn signal(&mut self, _: Destination, signal: Signal) {
        self.signals.push(signal);
    }
}

#[derive(Debug)]
pub(crate) struct End {
    pub(crate) address: PortAddress,
    pub(crate) transport: Transport,
    pub(crate) mock: Mock,
    pub(crate) outlet: Outlet,
    pub(crate) link: Injector,
    /// Whether trains stay whole.
    pub(crate) whole: bool,
}

impl End {
    pub(crate) fn post(&mut self, work: SendWork) {
        self.mock.sends.push_back(work);
        self.transport.ring(QP);
    }

    pub(crate) fn post_recv(&mut self, spans: &[Span]) {
        self.mock.receives.push_back(RecvWork {
            ticket: 0,
            spans: spans.to_vec(),
            inline_response: 0,
        });
    }

    pub(crate) fn split(&mut self, now: Instant) -> (&mut Transport, Surroundings<'_>) {
        let (adapter, link) = (&mut self.mock, &mut self.outlet);
        (&mut self.transport, Surroundings { adapter, link, now })
    }

    /// The frames that reach the other end by `now`.
    pub(crate) fn emit(&mut self, now: Instant) -> Vec<Frame> {
        let (transport, mut around) = self.split(now);
        transport.expire(now);
        transport.run(&mut around);
        let mut frames = self.outlet.frames.split_off(0);
        if !self.whole {
            frames = frames.iter().flat_map(Frame::split).collect();
        }
        self.link.pass(frames, now)
    }

    pub(crate) fn absorb(&mut self, frames: &[Frame], now: Instant) {
        let (transport, mut around) = self.split(now);
        for frame in frames {
            transport.receive(&mut around, frame);
        }
    }

    /// Runs, and gives `peer` all that comes of it.
    pub(crate) fn pass_to(&mut self, peer: &mut Self, now: Instant) {
        peer.absorb(&self.emit(now), now);
        for signal in self.outlet.signals.drain(..) {
            peer.transport.signal(self.address.destination(), signal);
        }
    }
}

#[derive(Debug)]
pub(crate) struct Rig {
    pub(crate) a: End,
    pub(crate) b: End,
    pub(crate) now: Instant,
}

impl Rig {
    pub(crate) fn new(service: Service) -> Self {
        Self::on(Lane::Lossy, service)
    }

    pub(crate) fn on(lane: Lane, service: Service) -> Self {
        let port = |host| PortAddress {
            lid: 0,
            gid: Ipv4Addr::new(192, 0, 2, host).to_ipv6_mapped(),
            mtu: MTU,
        };
        let [a, b] = [(1, 2), (2, 1)].map(|(own, peer)| {
            let mut transport = Transport::new(port(own));
            connect(&mut transport, service, port(peer));
            End {
                address: port(own),
                transport,
                mock: Mock::new(),
                outlet: Outlet {
                    lane,
                    frames: Vec::new(),
                    signals: Vec::new(),
                },
                link: Injector::new(Faults::default()),
                whole: false,
            }
        });
        Self {
            a,
            b,
            now: Instant::now(),
        }
    }

    /// Exchanges packets until the link is quiet, without time passing.
    pub(crate) fn settle(&mut self) {
        loop {
            self.a.pass_to(&mut self.b, self.now);
            self.b.pass_to(&mut self.a, self.now);
            if !self.a.transport.is_busy() && !self.b.transport.is_busy() {
                return;
            }
        }
    }

    /// Jumps to the next deadline, if there is one, and settles.
    pub(crate) fn tick(&mut self) -> bool {
        let deadlines =
            [&self.a, &self.b].map(|end| [end.transport.deadline(), end.link.deadline()]);
        let next = deadlines.into_iter().flatten().flatten().min();
        self.now = next.unwrap_or(self.now);
        self.settle();
        next.is_some()
    }
}
