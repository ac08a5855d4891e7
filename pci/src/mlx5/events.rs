//! Event queues, and how the core's events become their entries.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use uverbs_abi::mlx5::NUMBER_MASK;
use uverbs_abi::mlx5::firmware::event::{
    CqErrorEvent, Eqe, EventData, EventType, FaultSubtype, FaultType, QueueEvent, RdmaFault,
    WqeFault,
};
use uverbs_abi::mlx5::firmware::{CreateEq, ResumePageFault};
use uverbs_abi::verbs::EventType as VerbsEvent;
use uverbs_emulator::hca::{Front, PageFault};
use uverbs_emulator::memory::Pinned;
use uverbs_emulator::mlx5::QpRings;
use zerocopy::little_endian::U32;
use zerocopy::{IntoBytes, transmute};

use super::capabilities::LOG_MAX_ENTRIES;
use super::objects::Kind;
use super::port::Port;
use super::qp::Contexts;
use super::request::{Pages, Request, Result};
use super::{Mlx5, VECTORS, count};
use crate::Guest;

/// How many events may wait for room in one queue: one for each completion queue.
const MAX_BACKLOG: usize = 1 << 16;

struct EventQueue {
    ring: Pinned,
    uar: u32,
    vector: u32,
    /// A bit for each type of event that it takes, besides the completions of its own queues.
    types: u64,
    produced: u32,
    consumed: u32,
    is_armed: bool,
    backlog: VecDeque<Eqe>,
}

impl EventQueue {
    fn unread(&self) -> u32 {
        self.produced.wrapping_sub(self.consumed) & NUMBER_MASK
    }

    fn post(&mut self, guest: &Guest, kind: EventType, subtype: u8, data: EventData) {
        if self.backlog.len() == MAX_BACKLOG {
            return log::warn!("lost an event of type {kind:?}: its queue is not being read");
        }
        self.backlog.push_back(Eqe {
            kind: kind.raw(),
            subtype,
            data,
            ..Eqe::default()
        });
        self.advance(guest);
    }

    /// Writes the entries that have room, and interrupts once for each time that it is armed.
    fn advance(&mut self, guest: &Guest) {
        let count = (self.ring.size() / size_of::<Eqe>()) as u32;
        while self.unread() < count
            && let Some(mut entry) = self.backlog.pop_front()
        {
            entry.owner = (self.produced & count != 0).into();
            let offset = (self.produced % count) as usize * size_of::<Eqe>();
            self.ring.write(offset, entry.as_bytes());
            self.produced = self.produced.wrapping_add(1);
        }
        if self.is_armed && self.unread() != 0 {
            self.is_armed = false;
            guest.interrupt(self.vector);
        }
    }
}

pub(super) struct EventQueues {
    guest: Arc<Guest>,
    queues: BTreeMap<u32, EventQueue>,
}

impl EventQueues {
    pub(super) fn takes(&self, kind: EventType) -> bool {
        self.queues
            .values()
            .any(|queue| queue.types >> kind.raw() & 1 != 0)
    }

    /// Posts an event to each queue that takes its type.
    pub(super) fn broadcast(&mut self, kind: EventType, subtype: u8, data: EventData) {
        for queue in self.queues.values_mut() {
            if queue.types >> kind.raw() & 1 != 0 {
                queue.post(&self.guest, kind, subtype, data);
            }
        }
    }

    /// Takes a doorbell, whose `word` has a queue's number and its consumer index.
    pub(super) fn doorbell(&mut self, uar: u32, word: u32, arms: bool) {
        let queue = self.queues.get_mut(&(word >> 24));
        if let Some(queue) = queue.filter(|queue| queue.uar == uar) {
            queue.consumed = word & NUMBER_MASK;
            queue.is_armed |= arms;
            queue.advance(&self.guest);
        }
    }
}

/// The part of the device that the core reports to.
pub(super) struct Firmware {
    pub events: EventQueues,
    pub port: Port,
    pub page_faults: U32,
}

impl Firmware {
    pub(super) fn new(guest: &Arc<Guest>, port: Port) -> Self {
        let (guest, queues) = (Arc::clone(guest), BTreeMap::new());
        Self {
            events: EventQueues { guest, queues },
            port,
            page_faults: U32::ZERO,
        }
    }
}

fn queue_event(number: u32) -> EventData {
    transmute!(QueueEvent {
        number: number.into(),
        ..QueueEvent::default()
    })
}

/// The token of a page fault is the number of its queue pair.
fn page_fault_event(qp: u32, fault: PageFault) -> (FaultSubtype, EventData) {
    let typed = |kind: FaultType, number: u32| (u32::from(kind.bits()) << 24 | number).into();
    let writing = |write: bool| {
        if write {
            FaultType::WRITE
        } else {
            FaultType::empty()
        }
    };
    let (kind, queue, wqe_index) = match fault {
        PageFault::Send { ticket, write } => (
            FaultType::REQUESTER | writing(write),
            qp,
            QpRings::counter_of(ticket),
        ),
        PageFault::Receive { ticket, srq: None } => (FaultType::WRITE, qp, ticket as u16),
        PageFault::Receive {
            ticket,
            srq: Some(srq),
        } => (FaultType::empty(), srq, ticket as u16),
        PageFault::Remote { span, write } => {
            let event = RdmaFault {
                rkey: span.key.into(),
                length: span.length.into(),
                address: span.address.into(),
                type_and_token: typed(FaultType::RDMA | writing(write), qp),
                ..RdmaFault::default()
            };
            return (FaultSubtype::Rdma, transmute!(event));
        }
    };
    let event = WqeFault {
        wqe_index: wqe_index.into(),
        token: qp.into(),
        type_and_queue: typed(kind, queue),
        ..WqeFault::default()
    };
    (FaultSubtype::Wqe, transmute!(event))
}

impl Front for Firmware {
    /// The event queue of its completion events.
    type Cq = u32;
    type Srq = ();
    type Qp = Box<Contexts>;

    const TAKES_PAGE_FAULTS: bool = true;

    fn notify(&mut self, number: u32, eq: &mut u32) {
        if let Some(queue) = self.events.queues.get_mut(eq) {
            queue.post(
                &self.events.guest,
                EventType::Completion,
                0,
                queue_event(number),
            );
        }
    }

    fn raise_on_cq(&mut self, number: u32, _: &mut u32, _: VerbsEvent) {
        let event = CqErrorEvent {
            number: number.into(),
            syndrome: CqErrorEvent::OVERRUN,
            ..CqErrorEvent::default()
        };
        self.events
            .broadcast(EventType::CqError, 0, transmute!(event));
    }

    fn raise_on_srq(&mut self, number: u32, (): &mut (), _: VerbsEvent) {
        self.events
            .broadcast(EventType::SrqLimit, 0, queue_event(number));
    }

    fn raise_on_qp(&mut self, number: u32, _: &mut Self::Qp, event: VerbsEvent) {
        let kind = match event {
            VerbsEvent::CommEst => EventType::Established,
            VerbsEvent::SqDrained => EventType::Drained,
            VerbsEvent::QpReqErr => EventType::InvalidRequest,
            VerbsEvent::QpAccessErr => EventType::AccessError,
            VerbsEvent::QpLastWqeReached => EventType::LastWqe,
            _ => EventType::QpFatal,
        };
        self.events.broadcast(kind, 0, queue_event(number));
    }

    fn page_fault(&mut self, qp: u32, fault: PageFault) {
        log::debug!("page fault on QP {qp:#x}: {fault:x?}");
        count(&mut self.page_faults);
        let (subtype, data) = page_fault_event(qp, fault);
        self.events
            .broadcast(EventType::PageFault, subtype.raw(), data);
    }
}

impl Mlx5 {
    pub(super) fn create_eq(&mut self, request: Request<'_>) -> Result<u32> {
        let (CreateEq { context, events }, addresses) = request.split()?;
        let (log_size, vector) = (context.log_eq_size, context.intr);
        require!(
            log_size <= LOG_MAX_ENTRIES,
            BadParameter,
            "log_eq_size is {log_size}"
        );
        require!(
            vector < VECTORS,
            BadParameter,
            "there is no vector {vector}"
        );
        self.objects.check(Kind::Uar, context.uar_page)?;
        let pages = Pages {
            addresses,
            log_size: context.log_page_size,
            offset: context.page_offset,
        };
        let queue = EventQueue {
            ring: pages.pin(&self.guest, size_of::<Eqe>() << log_size)?,
            uar: context.uar_page,
            vector: vector.into(),
            types: events,
            produced: 0,
            consumed: 0,
            is_armed: false,
            backlog: VecDeque::new(),
        };
        let number = self.objects.next(Kind::Eq)?;
        self.objects.insert(Kind::Eq, number, Vec::new())?;
        self.hca.front.events.queues.insert(number, queue);
        Ok(number)
    }

    pub(super) fn destroy_eq(&mut self, number: u32) -> Result<()> {
        self.objects.remove(Kind::Eq, number)?;
        self.hca.front.events.queues.remove(&number);
        Ok(())
    }

    /// Ends a page fault. Its queue pair may have been reset or destroyed meanwhile.
    pub(super) fn resume(&mut self, request: Request<'_>) -> Result<()> {
        let ResumePageFault { info } = request.read()?;
        let kind = FaultType::from_bits_retain(info.page_fault_type);
        let is_send = kind.contains(FaultType::REQUESTER);
        self.hca
            .resume(&mut self.transport, info.fault_token, is_send, !info.error);
        Ok(())
    }
}
