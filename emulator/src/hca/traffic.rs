//! The device as the transport sees it: work comes from the rings, and results go back to them.

use std::net::Ipv6Addr;
use std::time::Instant;

use uverbs_abi::verbs::{AccessFlags, EventType};

use super::{Entry, Front, Hca};
use crate::memory::Claim;
use crate::transport::{
    Access, Adapter, Atomic, Denied, Event, Overrun, RecvCompletion, RecvWork, SendCompletion,
    SendWork, Span, Status,
};

impl<F: Front> Hca<F> {
    pub(super) fn claim(&mut self, number: u32, access: Access, key: u32) -> Result<Claim, Denied> {
        self.memory.absent = None;
        let qp = self.qps.get(&number).ok_or(Denied)?;
        let (responder, right) = match access {
            Access::LocalRead => (None, AccessFlags::empty()),
            Access::LocalWrite => (None, AccessFlags::LOCAL_WRITE),
            Access::RemoteRead => (Some(number), AccessFlags::REMOTE_READ),
            Access::RemoteWrite => (Some(number), AccessFlags::REMOTE_WRITE),
        };
        // An XRC request has the rights of the SRQ that it names.
        if let Some(srq) = qp.selected_srq {
            let pd = self.srqs.get(&srq).ok_or(Denied)?.pd;
            return Ok(Claim {
                pd,
                responder,
                right,
            });
        }
        // The buffers of a shared receive queue belong to its own domain.
        let shared = qp
            .links
            .srq
            .and_then(|srq| self.srqs.get(&srq))
            .map(|srq| srq.pd);
        let mut holds_key = |&pd: &u32| self.memory.keys.region(key).is_some_and(|mr| mr.pd == pd);
        let shared = shared.filter(|pd| access == Access::LocalWrite && holds_key(pd));
        Ok(Claim {
            pd: shared.unwrap_or(qp.links.pd),
            responder,
            right,
        })
    }

    pub(super) fn fetch_receive(&mut self, qp: u32) -> Option<RecvWork> {
        let qp = self.qps.get_mut(&qp)?;
        let mut work = match qp.srq() {
            Some(srq) => self
                .srqs
                .get_mut(&srq)?
                .fetch(&mut self.front, &mut self.memory),
            None => qp.rings.fetch_recv(&mut self.memory),
        }?;
        work.inline_response = qp.rings.inline_receive();
        Some(work)
    }

    /// Reports to the queue pair's receive CQ, or on XRC to that of the selected queue.
    pub(super) fn complete_receive(
        &mut self,
        number: u32,
        mut entry: Option<Entry>,
        solicited: bool,
    ) -> Result<(), Overrun> {
        let Some(qp) = self.qps.get(&number) else {
            return Ok(());
        };
        let mut cq = qp.links.recv_cq;
        if let Some(srq) = qp.selected_srq.and_then(|srq| self.srqs.get(&srq))
            && let Some(links) = srq.xrc
        {
            entry.iter_mut().for_each(|entry| srq.ring.label(entry));
            cq = links.cq;
        }
        self.complete(number, cq, entry, solicited)
    }

    pub(super) fn complete(
        &mut self,
        number: u32,
        cq_number: u32,
        entry: Option<Entry>,
        solicited: bool,
    ) -> Result<(), Overrun> {
        let (Some(entry), Some(cq)) = (entry, self.cqs.get_mut(&cq_number)) else {
            return Ok(());
        };
        let was_armed = cq.is_armed();
        let pushed = cq.push(&mut self.front, &mut self.memory, &entry, solicited);
        self.completion_events += u64::from(was_armed && !cq.is_armed());
        if let Some(due) = cq.due() {
            self.held_events.insert((due, cq_number));
        }
        if pushed.is_err()
            && let Some(qp) = self.qps.get_mut(&number).filter(|qp| !qp.fatal)
        {
            (qp.fatal, qp.flushing) = (true, true);
            self.front
                .raise_on_qp(number, &mut qp.front, EventType::QpFatal);
        }
        pushed
    }
}

impl<F: Front> Adapter for Hca<F> {
    fn fetch_send(&mut self, qp: u32) -> Option<SendWork> {
        let qp = self.qps.get_mut(&qp)?;
        if self.paused && !qp.flushing {
            return None;
        }
        let mut work = qp.rings.fetch_send(&mut self.memory)?;
        self.front.screen(&qp.front, &mut work);
        Some(work)
    }

    fn has_address_of(&self, qp: u32, gid: Ipv6Addr) -> bool {
        (self.qps.get(&qp)).is_some_and(|qp| qp.rings.has_address_of(gid))
    }

    fn fetch_recv(&mut self, qp: u32) -> Option<RecvWork> {
        match F::TAKES_PAGE_FAULTS {
            true => self.fetch_with_pages(qp),
            false => self.fetch_receive(qp),
        }
    }

    fn has_unpolled(&mut self, qp: u32) -> bool {
        let cq = self.qps.get(&qp).map(|qp| qp.links.recv_cq);
        let cq = cq.and_then(|cq| self.cqs.get(&cq));
        cq.is_some_and(|cq| cq.ring.unpolled() > 0)
    }

    fn completion_events(&self) -> u64 {
        self.completion_events
    }

    fn select_srq(&mut self, qp: u32, srq: u32) -> Result<(), Denied> {
        let qp = self.qps.get_mut(&qp).ok_or(Denied)?;
        let domain = self.srqs.get(&srq).and_then(|srq| Some(srq.xrc?.xrcd));
        qp.selected_srq = (domain.is_some() && domain == qp.xrcd).then_some(srq);
        qp.selected_srq.map(drop).ok_or(Denied)
    }

    fn check(&mut self, qp: u32, access: Access, span: Span) -> Result<(), Denied> {
        let claim = self.claim(qp, access, span.key)?;
        match access {
            // One page fault then covers all of a peer's request.
            Access::RemoteRead => self.memory.probe(claim, span, false),
            Access::RemoteWrite => self.memory.probe(claim, span, true),
            Access::LocalRead | Access::LocalWrite => self.memory.check(claim, span),
        }
    }

    fn awaits_pages(&mut self, qp: u32, send: Option<u64>) -> bool {
        self.fault(qp, send)
    }

    fn read(&mut self, qp: u32, access: Access, span: Span, into: &mut [u8]) -> Result<(), Denied> {
        let claim = self.claim(qp, access, span.key)?;
        self.memory.read(claim, span, into)
    }

    fn write(&mut self, qp: u32, access: Access, span: Span, from: &[u8]) -> Result<(), Denied> {
        let claim = self.claim(qp, access, span.key)?;
        self.memory.write(claim, span, from)
    }

    fn atomic(&mut self, qp: u32, span: Span, atomic: Atomic) -> Result<u64, Denied> {
        let claim = Claim {
            right: AccessFlags::REMOTE_ATOMIC,
            ..self.claim(qp, Access::RemoteWrite, span.key)?
        };
        self.memory.atomic(claim, span, atomic)
    }

    fn invalidate(&mut self, qp: u32, rkey: u32) -> Result<(), Denied> {
        let pd = self.qps.get(&qp).ok_or(Denied)?.links.pd;
        self.memory.invalidate(pd, qp, rkey)
    }

    fn execute_local(&mut self, qp: u32, ticket: u64) -> Result<(), Status> {
        let qp = self.qps.get_mut(&qp).ok_or(Status::Flushed)?;
        qp.rings.execute_local(&mut self.memory, ticket)
    }

    fn complete_send(&mut self, number: u32, done: SendCompletion<'_>) -> Result<(), Overrun> {
        let Some(qp) = self.qps.get_mut(&number) else {
            return Ok(());
        };
        qp.flushing |= done.result.is_err();
        let (cq, entry) = (
            qp.links.send_cq,
            qp.rings.complete_send(&mut self.memory, &done),
        );
        self.complete(number, cq, entry, done.result.is_err())
    }

    fn complete_recv(&mut self, number: u32, done: RecvCompletion<'_>) -> Result<(), Overrun> {
        let Some(qp) = self.qps.get_mut(&number) else {
            return Ok(());
        };
        qp.flushing |= done.result.is_err();
        let entry = qp.rings.complete_recv(&mut self.memory, &done);
        let solicited = done.result.map_or(true, |received| received.solicited);
        self.complete_receive(number, entry, solicited)
    }

    fn deadline(&self) -> Option<Instant> {
        self.held_events.first().map(|(due, _)| *due)
    }

    fn expire(&mut self, now: Instant) {
        while let Some(&(due, number)) = self.held_events.first().filter(|(due, _)| *due <= now) {
            self.held_events.pop_first();
            if let Some(cq) = self.cqs.get_mut(&number).filter(|cq| cq.due() == Some(due)) {
                cq.notify(&mut self.front);
            }
        }
    }

    fn report(&mut self, number: u32, event: Event) {
        let Some(qp) = self.qps.get_mut(&number) else {
            return;
        };
        qp.flushing |= !matches!(event, Event::Established | Event::Drained);
        let event = match event {
            Event::Established => EventType::CommEst,
            Event::Drained => EventType::SqDrained,
            Event::InvalidRequest => EventType::QpReqErr,
            Event::AccessViolation => EventType::QpAccessErr,
            Event::LastWqeReached => EventType::QpLastWqeReached,
        };
        self.front.raise_on_qp(number, &mut qp.front, event);
    }
}
