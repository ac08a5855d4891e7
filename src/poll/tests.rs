//! The poller against scripted CQs, for the orders of completion that the quirks allow.

use std::collections::VecDeque;
use std::convert::identity;
use std::sync::Arc;

use uverbs_abi::DriverId;
use uverbs_providers::*;

use super::Status::{Flushed, General, Success, Unmatched};
use super::{Completion, Ending, FastPoll, Owner, Poller, Receives, Route, Status};
use crate::Raw;
use crate::slots::{Label, Producer, RecvSlot, SendSlot, SharedTable, Table};

const QP: u32 = 7;
const READ: Op = Op::Read(Remote {
    address: 0,
    rkey: 0,
});

#[derive(Clone, Copy, Debug)]
enum Cqe {
    Sent(u32),
    Failed(u32),
    Received(u32),
    Xrc { srq: u32, slot: u32 },
}

impl Entry for Cqe {
    fn qp_number(&self) -> u32 {
        QP
    }

    fn srq_number(&self) -> Option<u32> {
        match *self {
            Self::Xrc { srq, .. } => Some(srq),
            _ => None,
        }
    }

    fn is_send(&self) -> bool {
        matches!(self, Self::Sent(_) | Self::Failed(_))
    }

    fn tag(&self) -> u32 {
        let (Self::Sent(tag)
        | Self::Failed(tag)
        | Self::Received(tag)
        | Self::Xrc { slot: tag, .. }) = *self;
        tag
    }

    fn failure(&self) -> Option<Failure> {
        let status = Status::General as u8;
        matches!(self, Self::Failed(_)).then_some(Failure {
            status,
            vendor_error: 0,
        })
    }

    fn byte_len(&self) -> u32 {
        0
    }

    fn arrival(&self) -> Arrival {
        Arrival::default()
    }
}

/// A CQ of two rings, of which it prefers the first.
#[derive(Debug, Default)]
struct Script {
    rings: [VecDeque<Cqe>; 2],
    consumed: [u32; 2],
    current: usize,
}

impl Script {
    fn produced(&self) -> Position {
        Position(
            [0, 1]
                .map(|ring| self.consumed[ring] + self.rings[ring].len() as u32)
                .into(),
        )
    }
}

impl CompletionRing for Script {
    type Entry<'a> = Cqe;

    fn peek(&mut self) -> Option<Cqe> {
        if self.rings[self.current].is_empty() {
            self.current ^= 1;
        }
        self.rings[self.current].front().copied()
    }

    fn consume(&mut self, _: &AnyView) {
        self.rings[self.current].pop_front();
        self.consumed[self.current] += 1;
        self.current = 0;
    }

    fn seek_before(&mut self, end: &Position) -> bool {
        let behind = (0..2).find(|&ring| self.consumed[ring] < end.0[ring]);
        behind.map(|ring| self.current = ring).is_some()
    }

    fn publish(&mut self) {}

    fn consumed(&self) -> u32 {
        self.consumed.iter().sum()
    }

    fn arm(&mut self, _: bool) -> Result<()> {
        Ok(())
    }
}

struct Scripted<const QUIRKS: u32>;

impl<const QUIRKS: u32> Provider for Scripted<QUIRKS> {
    const DRIVER: DriverId = DriverId::UNKNOWN;
    const QUIRKS: Quirks = Quirks::from_bits_retain(QUIRKS);

    type Send = AnySendRing;
    type Recv = AnyRecvRing;
    type Shared = AnySharedRing;
    type Cq = Script;
    type Address = ();
    type View = ();

    fn open(_: &OpenRequest, _: Arc<dyn Host>, _: Submit<'_, ()>) -> Result<Box<dyn Adapter>> {
        Err(Error::Unsupported("a scripted device"))
    }
}

const ORDERED: u32 = 0;
const ANY_ORDER: u32 = Quirks::ANY_ORDER.bits();
const IWARP: u32 = Quirks::SENDS_PASS_READS
    .union(Quirks::UNSIGNALED_LINGERS)
    .bits();

/// One QP on one CQ.
struct Rig<const QUIRKS: u32> {
    cq: Script,
    poller: Poller<Raw>,
    sends: Producer<SendSlot<()>>,
    receives: Producer<RecvSlot<()>>,
}

impl<const QUIRKS: u32> Rig<QUIRKS> {
    const QUIRKS: Quirks = Scripted::<QUIRKS>::QUIRKS;

    fn new() -> Self {
        let mut poller = Poller::new();
        let (sends, receives) = Self::attach(&mut poller);
        Self {
            cq: Script::default(),
            poller,
            sends,
            receives,
        }
    }

    fn attach(poller: &mut Poller<Raw>) -> (Producer<SendSlot<()>>, Producer<RecvSlot<()>>) {
        let (send_table, sends, send_end) = Table::new(8, Self::QUIRKS);
        let (recv_table, receives, recv_end) = Table::new(8, Self::QUIRKS);
        send_table.set_open(true);
        recv_table.set_open(true);
        let route = Route::new(
            Some(send_end),
            Some(Receives::Own(recv_end)),
            AnyView::None,
            true,
        );
        poller.attach(Owner::Qp(QP), route);
        (sends, receives)
    }

    fn send(&mut self, cookie: u64, op: Op, signaled: bool) -> u32 {
        let slot = self.sends.vacancy().unwrap();
        let tag = slot.number(Self::QUIRKS);
        slot.fill_and_publish(SendSlot {
            cookie,
            label: Label::new(&op, tag, signaled),
            held: (),
        });
        tag
    }

    fn receive(&mut self, cookie: u64) -> u32 {
        let slot = self.receives.vacancy().unwrap();
        let tag = slot.number(Self::QUIRKS);
        slot.fill_and_publish(RecvSlot {
            cookie,
            tag,
            held: (),
        });
        tag
    }

    fn detach(&mut self, ending: Ending) {
        let end = self.cq.produced();
        (self.poller).detach::<Scripted<QUIRKS>>(&mut self.cq, &end, Owner::Qp(QP), ending);
    }

    /// Writes `cqes`, and polls on the general path until nothing is left.
    fn after(&mut self, cqes: &[Cqe]) -> Vec<(u64, Status)> {
        self.cq.rings[0].extend(cqes);
        let next = || {
            self.poller
                .next_of_any_kind::<Scripted<QUIRKS>, true>(&mut self.cq)
        };
        std::iter::from_fn(next)
            .map(|it| (it.cookie(), it.status()))
            .collect()
    }

    /// Writes `cqe`, and polls once on the fast path.
    fn fast(&mut self, cqe: Cqe) -> Option<u64> {
        assert_eq!(self.after(&[]), []);
        self.cq.rings[0].push_back(cqe);
        match self
            .poller
            .try_fast::<Scripted<QUIRKS>, true, Completion<Raw>>(&mut self.cq, identity)
        {
            FastPoll::Found(completion) => Some(completion.cookie()),
            FastPoll::Empty | FastPoll::Declined => None,
        }
    }
}

#[test]
fn a_receive_cqe_for_another_wqe_frees_nothing() {
    let mut rig = Rig::<ORDERED>::new();
    let [first, second] = [1, 2].map(|cookie| rig.receive(cookie));
    assert_eq!(rig.fast(Cqe::Received(second)), None);
    assert_eq!(rig.after(&[Cqe::Received(99)]), [(0, Unmatched); 2]);
    assert_eq!(rig.fast(Cqe::Received(first)), Some(1));
    assert_eq!(
        rig.after(&[Cqe::Received(first), Cqe::Received(second)]),
        [(0, Unmatched), (2, Success)]
    );
}

#[test]
fn in_any_order_each_request_waits_for_its_own_cqe() {
    let mut rig = Rig::<ANY_ORDER>::new();
    let sends = [1, 2, 3].map(|cookie| rig.send(cookie, Op::Send, true));
    let receives = [4, 5, 6].map(|cookie| rig.receive(cookie));
    assert_eq!(rig.fast(Cqe::Sent(sends[2])), Some(3));
    assert_eq!(rig.fast(Cqe::Received(receives[2])), Some(6));
    let cqes = [
        Cqe::Failed(sends[1]),
        Cqe::Sent(sends[2]),
        Cqe::Received(receives[1]),
    ];
    assert_eq!(
        rig.after(&cqes),
        [(2, General), (0, Unmatched), (5, Success)]
    );
    assert_eq!((rig.sends.free(), rig.receives.free()), (7, 7));
    rig.detach(Ending::Aborted);
    assert_eq!(rig.after(&[]), [(1, Flushed), (4, Flushed)]);
}

#[test]
fn a_new_qp_keeps_the_cqes_that_follow_the_old_ones_in_each_ring() {
    let mut rig = Rig::<ANY_ORDER>::new();
    let old = rig.send(1, Op::Send, true);
    rig.cq.rings[1].push_back(Cqe::Failed(old));
    rig.detach(Ending::Gone);
    (rig.sends, rig.receives) = Rig::<ANY_ORDER>::attach(&mut rig.poller);
    let new = rig.send(2, Op::Send, true);
    assert_eq!(rig.after(&[Cqe::Sent(new)]), [(2, Success)]);
}

#[test]
fn an_xrc_receive_is_routed_by_its_srq() {
    let mut rig = Rig::<ORDERED>::new();
    rig.detach(Ending::Gone);
    let (table, mut slots) = SharedTable::new(4);
    let poster = std::sync::Weak::new();
    let shared = super::SharedReceives { table, poster };
    let route = Route::new(None, Some(Receives::Shared(shared)), AnyView::None, true);
    // QPs and SRQs may have the same numbers.
    rig.poller.attach(Owner::Srq(QP), route);
    slots.fill(
        2,
        RecvSlot {
            cookie: 9,
            tag: 2,
            held: (),
        },
    );
    let cqes = [
        Cqe::Received(2),
        Cqe::Xrc { srq: 1, slot: 2 },
        Cqe::Xrc { srq: QP, slot: 2 },
    ];
    assert_eq!(
        rig.after(&cqes),
        [(0, Unmatched), (0, Unmatched), (9, Success)]
    );
}

#[test]
fn a_send_that_passes_a_read_completes_after_it() {
    let mut rig = Rig::<IWARP>::new();
    let requests = [
        (READ, true),
        (Op::Send, true),
        (READ, false),
        (Op::Send, true),
    ];
    let mut cookies = 1..;
    let tags = requests.map(|(op, signaled)| rig.send(cookies.next().unwrap(), op, signaled));
    assert_eq!(rig.after(&[Cqe::Sent(tags[1]), Cqe::Sent(tags[3])]), []);
    assert_eq!(
        rig.after(&[Cqe::Sent(tags[0])]),
        [(1, Success), (2, Success)]
    );
    assert_eq!(rig.after(&[Cqe::Sent(tags[2])]), [(4, Success)]);
    assert_eq!(rig.sends.free(), 8);
}

#[test]
fn a_failure_that_passes_a_read_flushes_it() {
    let mut rig = Rig::<IWARP>::new();
    rig.send(1, READ, false);
    let send = rig.send(2, Op::Send, true);
    assert_eq!(
        rig.after(&[Cqe::Failed(send)]),
        [(1, Flushed), (2, General)]
    );
}
