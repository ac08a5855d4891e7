//! The ledger: which requests are outstanding, and what their completions must say.

use std::collections::{BTreeMap, HashMap, VecDeque};

use uverbs::{Completion, ObjectId, Status};

use super::custody::Custody;

/// Bytes that differ for each seed.
pub(crate) fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// An index into [`Book::sessions`].
pub(crate) type SessionId = usize;

/// One queue pair, from its connection until its reset or close.
pub(crate) struct Session {
    pub(crate) qp_number: u32,
    pub(crate) send_cq: ObjectId,
    pub(crate) recv_cq: ObjectId,
    pub(crate) phase: Phase,
    pub(crate) inbound: Messages,
    pub(crate) outbound: Messages,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Open,
    Aborted,
    Ended,
}

/// Messages that were sent in one direction, and that no polled receive has shown yet.
#[derive(Default)]
pub(crate) struct Messages(VecDeque<Message>);

struct Message {
    cookie: u64,
    bytes: Vec<u8>,
    acknowledged: bool,
}

impl Messages {
    pub(crate) fn sent(&mut self, cookie: u64, bytes: Vec<u8>) {
        self.0.push_back(Message {
            cookie,
            bytes,
            acknowledged: false,
        });
    }

    pub(crate) fn acknowledged(&mut self, cookie: u64) {
        let waiting = self.0.iter_mut().filter(|it| it.cookie == cookie);
        waiting.for_each(|message| message.acknowledged = true);
    }

    pub(crate) fn received(&mut self, bytes: &[u8], in_order: bool) {
        let position = self.0.iter().position(|message| message.bytes == bytes);
        let position = position.expect("a receive succeeded with bytes that nobody sent");
        assert!(position == 0 || !in_order, "a message was skipped");
        self.0.remove(position);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    Send(SessionId),
    Recv(SessionId),
    Shared(ObjectId),
}

pub(crate) enum Work {
    Send(Vec<u8>),
    /// The bytes that it must fetch.
    Read(Vec<u8>),
    Recv,
}

pub(crate) struct Book {
    pub(crate) sessions: Vec<Session>,
    in_order: bool,
    /// By cookie, which is the order of posting.
    outstanding: BTreeMap<u64, (Queue, Work)>,
    /// The CQs that can still be polled.
    pub(crate) pollable: Vec<ObjectId>,
    /// For each SRQ, the CQs that its receives have reported to.
    pub(crate) served: HashMap<ObjectId, Vec<ObjectId>>,
}

impl Book {
    pub(crate) fn new(in_order: bool) -> Self {
        Self {
            sessions: Vec::new(),
            in_order,
            outstanding: BTreeMap::new(),
            pollable: Vec::new(),
            served: HashMap::new(),
        }
    }

    pub(crate) fn posted(&mut self, cookie: u64, queue: Queue, work: Work) {
        if let (Queue::Send(session), Work::Send(bytes)) = (queue, &work) {
            self.sessions[session].outbound.sent(cookie, bytes.clone());
        }
        self.outstanding.insert(cookie, (queue, work));
    }

    pub(crate) fn ended<L: Custody>(&mut self, session: SessionId) {
        self.sessions[session].phase = Phase::Ended;
        if !L::RETURNS_BUFFERS {
            let own = [Queue::Send(session), Queue::Recv(session)];
            self.outstanding
                .retain(|_, (queue, _)| !own.contains(queue));
        }
    }

    pub(crate) fn completed<L: Custody>(
        &mut self,
        cq: ObjectId,
        memory: &L::Memory,
        mut completion: Completion<L>,
    ) {
        let (cookie, status) = (completion.cookie(), completion.status());
        let Some((queue, work)) = self.outstanding.remove(&cookie) else {
            panic!("{completion:?} was not outstanding");
        };
        // EFA's CQEs don't tell a read's length.
        let unstated = match (&work, status) {
            (Work::Read(source), Status::Success) if !self.in_order => source.len(),
            _ => 0,
        };
        let bytes = L::contents(memory, &mut completion, unstated);
        match (&work, status) {
            (Work::Send(sent), _) => assert!(!L::RETURNS_BUFFERS || bytes == *sent),
            (Work::Read(source), Status::Success) => assert!(bytes == *source, "a wrong read"),
            (Work::Recv, Status::Success) => {}
            _ => assert_eq!(bytes.len(), 0, "{completion:?} failed, and has bytes"),
        }

        let session = match queue {
            Queue::Send(session) | Queue::Recv(session) => session,
            Queue::Shared(_) if status == Status::Cancelled => return,
            Queue::Shared(_) => {
                let takes = |it: &Session| it.qp_number == completion.qp_number();
                self.sessions.iter().rposition(takes).expect("a known QP")
            }
        };
        if self.in_order && !matches!(queue, Queue::Shared(_)) {
            let mut older = self.outstanding.range(..cookie);
            assert!(
                older.all(|(_, it)| it.0 != queue),
                "{completion:?} is early"
            );
        }
        let session = &mut self.sessions[session];
        assert_eq!(completion.qp_number(), session.qp_number);
        assert_eq!(status == Status::Cancelled, session.phase == Phase::Ended);
        assert_eq!(cq, session.cq_of(queue));
        if let (Work::Recv, Status::Success) = (work, status) {
            session.inbound.received(&bytes, self.in_order);
        }
    }

    /// Every CQ has been polled until it was empty.
    pub(crate) fn assert_balanced(&self) {
        for (cookie, &(queue, _)) in &self.outstanding {
            if let Queue::Send(session) | Queue::Recv(session) = queue {
                let session = &self.sessions[session];
                let is_due = session.phase != Phase::Open;
                let is_pollable = self.pollable.contains(&session.cq_of(queue));
                assert!(!(is_due && is_pollable), "request {cookie} is lost");
            }
        }
        let live = self.sessions.iter().filter(|it| it.phase != Phase::Ended);
        for session in live.filter(|it| self.pollable.contains(&it.recv_cq)) {
            let lost = session.inbound.0.iter().find(|it| it.acknowledged);
            assert_eq!(lost.map(|it| it.cookie), None, "a message is lost");
        }
    }

    /// All of the SRQ's slots are free.
    pub(crate) fn assert_returned<L: Custody>(&self, srq: ObjectId) {
        let mut cqs = self.served.get(&srq).into_iter().flatten();
        if L::RETURNS_BUFFERS && cqs.all(|cq| self.pollable.contains(cq)) {
            let mut queues = self.outstanding.values().map(|it| it.0);
            assert!(
                queues.all(|it| it != Queue::Shared(srq)),
                "a receive is lost"
            );
        }
    }
}

impl Session {
    fn cq_of(&self, queue: Queue) -> ObjectId {
        match queue {
            Queue::Send(_) => self.send_cq,
            Queue::Recv(_) | Queue::Shared(_) => self.recv_cq,
        }
    }
}
