//! What an RC requester makes of responses and of their absence: progress, or going back.

use std::time::Instant;

use uverbs_abi::roce::{Body, Nak, Packet, Syndrome};

use super::{Requester, is_sending};
use crate::transport::adapter::Access;
use crate::transport::context::{Context, Dropped};
use crate::transport::sequence;
use crate::transport::work::{Data, Operation, Status};

/// The `rnr_retry` that never gives up.
const RETRY_FOR_EVER: u8 = 7;

/// The specification lets a timeout take up to four times its nominal value. Later attempts use
/// that, for the sake of a peer whose process is waiting for a CPU.
const LONGEST_BACKOFF: u8 = 2;

#[derive(Clone, Copy, Debug, Default)]
enum Timer {
    #[default]
    Stopped,
    /// Waiting for an answer.
    Answer(Instant),
    /// Waiting for the peer to post a receive request.
    NotReady(Instant),
}

/// The attempts made since the last progress.
#[derive(Debug, Default)]
pub(super) struct Recovery {
    timer: Timer,
    retries: u8,
    rnr_retries: u8,
    /// The oldest packet is known to be missing and has been sent again. More news of the same
    /// gap is to be expected, and costs no retry.
    gone_back: bool,
}

impl Recovery {
    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.timer {
            Timer::Stopped => None,
            Timer::Answer(deadline) | Timer::NotReady(deadline) => Some(deadline),
        }
    }

    /// Narrows the window: a peer that wasn't ready gets nothing for a while, and then one packet.
    pub(super) fn limit(&self, allowance: u32) -> u32 {
        match self.timer {
            Timer::NotReady(_) => 0,
            _ if self.rnr_retries > 0 => 1,
            _ => allowance,
        }
    }

    /// Starts the timer if packets are on the link and it isn't running.
    pub(super) fn watch(&mut self, context: &Context<'_>, on_link: bool) {
        if let (Timer::Stopped, true, Some(timeout)) =
            (self.timer, on_link, context.attributes.ack_timeout())
        {
            let backoff = 1 << self.retries.min(LONGEST_BACKOFF);
            self.timer = Timer::Answer(context.now + timeout * backoff);
        }
    }
}

impl Requester {
    /// Acts on a response.
    pub(in crate::transport) fn receive(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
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
                return self.take_response(context, true, &original.to_ne_bytes());
            }
            _ => return self.take_response(context, false, packet.payload),
        }
        Ok(())
    }

    /// Acts on the timer, if it has expired.
    pub(super) fn expire(&mut self, context: &mut Context<'_>) {
        match self.recovery.timer {
            Timer::Answer(deadline) if deadline <= context.now => self.retry(context),
            Timer::NotReady(deadline) if deadline <= context.now => {
                self.recovery.timer = Timer::Stopped
            }
            _ => {}
        }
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
    ) -> Result<(), Dropped> {
        let request = self.requests.front().ok_or(Dropped)?;
        let bytes = request.bytes(self.answered..self.answered + 1);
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
            self.advance(self.answered + 1);
            self.finish(context, Ok(()), Some(payload));
        } else if context
            .scatter(Access::LocalWrite, spans, bytes.start, payload)
            .is_ok()
        {
            self.advance(self.answered + 1);
        } else {
            self.finish(context, Err(Status::LocalProtection), None);
        }
        self.retire(context);
        Ok(())
    }

    fn await_receiver(&mut self, context: &mut Context<'_>, timer: u8) {
        if matches!(self.recovery.timer, Timer::NotReady(_)) {
            return;
        }
        let allowed = context.attributes.rnr_retry;
        if allowed != RETRY_FOR_EVER && self.recovery.rnr_retries >= allowed {
            return self.finish(context, Err(Status::RnrRetryExceeded), None);
        }
        self.go_back();
        self.recovery.retries = 0;
        self.recovery.rnr_retries = self.recovery.rnr_retries.saturating_add(1);
        self.recovery.timer = Timer::NotReady(context.now + Syndrome::rnr_delay(timer));
    }

    fn repair_gap(&mut self, context: &mut Context<'_>) {
        if !self.recovery.gone_back {
            self.retry(context);
        }
    }

    fn retry(&mut self, context: &mut Context<'_>) {
        if self.recovery.retries >= context.attributes.retry_count {
            return self.finish(context, Err(Status::RetryExceeded), None);
        }
        self.go_back();
        self.recovery.retries += 1;
        self.recovery.timer = Timer::Stopped;
    }

    fn go_back(&mut self) {
        self.cursor = self.answered;
        self.fetches.clear();
        self.recovery.gone_back = true;
    }
}
