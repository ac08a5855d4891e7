//! What an RC requester makes of a response: progress, data, or a reason to go back.

use uverbs_abi::roce::{Body, Nak, Packet, Syndrome};

use super::recovery::Recovery;
use super::{Requester, is_sending};
use crate::transport::adapter::Access;
use crate::transport::context::{Context, Dropped};
use crate::transport::sequence;
use crate::transport::work::{Data, Operation, Status};

impl Requester {
    /// Whether a response of so many packets is the next part of the oldest request's.
    pub(in crate::transport) fn awaits(&self, packet: &Packet<'_>, packets: u32) -> bool {
        let end = self.answered + u64::from(packets);
        let oldest = self.requests.front();
        packet.header.psn == sequence::psn(self.answered)
            && oldest.is_some_and(|request| end <= self.sent.min(request.sequences.end))
    }

    /// Acts on a response, or on a train of so many `packets`.
    pub(in crate::transport) fn receive(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
        packets: u32,
    ) -> Result<(), Dropped> {
        let sequence = sequence::widen(packet.header.psn, self.answered);
        if sequence >= self.sent || !is_sending(context) {
            return Err(Dropped);
        }
        if sequence < self.answered {
            return Ok(());
        }
        let body = packet.header.body;
        let is_ack = matches!(
            body,
            Body::Acknowledge {
                syndrome: Syndrome::Ack,
                ..
            }
        );
        let done = sequence + u64::from(is_ack);
        self.acknowledge(context, done);
        if !is_sending(context) {
            return Ok(());
        }
        if self.answered < done {
            // The peer is past a read or an atomic whose response never came.
            self.repair_gap(context);
            return Ok(());
        }
        match body {
            Body::Acknowledge { syndrome, .. } => self.heed(context, syndrome),
            Body::AtomicAcknowledge { original, .. } => {
                return self.take_response(context, true, &original.to_ne_bytes(), 1);
            }
            _ => return self.take_response(context, false, packet.payload, packets),
        }
        Ok(())
    }

    /// Takes the sends and writes before `done` as answered, up to the first read or atomic.
    fn acknowledge(&mut self, context: &mut Context<'_>, done: u64) {
        while self.answered < done && is_sending(context) {
            match self.requests.front() {
                Some(request) if !request.fetches() => {
                    self.advance(done.min(request.sequences.end))
                }
                _ => return,
            }
            self.retire(context);
        }
    }

    fn advance(&mut self, answered: u64) {
        self.answered = answered;
        self.cursor = self.cursor.max(answered);
        self.fetches.retain(|end| *end > answered);
        self.recovery = Recovery::default();
    }

    fn heed(&mut self, context: &mut Context<'_>, syndrome: Syndrome) {
        let status = match syndrome {
            Syndrome::Ack => return,
            Syndrome::NotReady(timer) => return self.await_receiver(context, timer),
            Syndrome::Nak(Nak::Sequence) => return self.repair_gap(context),
            Syndrome::Nak(Nak::InvalidRequest) => Status::RemoteInvalidRequest,
            Syndrome::Nak(Nak::RemoteAccess) => Status::RemoteAccess,
            Syndrome::Nak(Nak::RemoteOperation) => Status::RemoteOperation,
        };
        self.finish(context, Err(status), None);
    }

    /// Stores the next part of the oldest request's response.
    fn take_response(
        &mut self,
        context: &mut Context<'_>,
        atomic: bool,
        payload: &[u8],
        packets: u32,
    ) -> Result<(), Dropped> {
        let request = self.requests.front().ok_or(Dropped)?;
        let end = self.answered + u64::from(packets);
        let bytes = request.bytes(self.answered..end);
        let spans = match (&request.work.data, request.work.operation, atomic) {
            (Data::Spans(spans), Operation::Read(_), false)
            | (Data::Spans(spans), Operation::Atomic(..), true)
                if payload.len() == bytes.len() =>
            {
                spans
            }
            _ => {
                self.finish(context, Err(Status::BadResponse), None);
                return Err(Dropped);
            }
        };
        if request.work.signalled && (1..=request.work.inline_response).contains(&request.length) {
            self.advance(end);
            self.finish(context, Ok(()), Some(payload));
        } else if context
            .scatter(Access::LocalWrite, spans, bytes.start, payload)
            .is_ok()
        {
            self.advance(end);
        } else if context
            .adapter
            .awaits_pages(context.qp, Some(request.work.ticket))
        {
            self.await_pages(context);
        } else {
            self.finish(context, Err(Status::LocalProtection), None);
        }
        self.retire(context);
        Ok(())
    }
}
