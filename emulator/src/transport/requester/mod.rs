//! The requester: turns a send queue into packets, and completes its requests in order.
//!
//! ```text
//!   answered        cursor           sent          assigned
//!      | on the link  | to send again | not yet sent |
//! ```
//! Going back, after a loss, is moving `cursor` to `answered`. On UC and UD a packet counts as
//! answered when it leaves.

mod recovery;
mod request;

use std::collections::VecDeque;
use std::time::Instant;

use uverbs_abi::roce::Service;

use super::attributes::State;
use super::context::{BURST, Context};
use super::sequence;
use super::window::{Share, Window};
use super::work::{SendCompletion, SendWork, Status};
use recovery::Recovery;
use request::Request;

#[derive(Debug)]
pub(super) struct Requester {
    requests: VecDeque<Request>,
    answered: u64,
    cursor: u64,
    sent: u64,
    assigned: u64,
    /// Where the response to each read or atomic on the link ends.
    fetches: VecDeque<u64>,
    share: Share,
    recovery: Recovery,
}

impl Requester {
    pub(super) fn new(psn: u32) -> Self {
        let start = sequence::start(psn);
        Self {
            requests: VecDeque::new(),
            answered: start,
            cursor: start,
            sent: start,
            assigned: start,
            fetches: VecDeque::new(),
            share: Share::default(),
            recovery: Recovery::default(),
        }
    }

    /// The PSN of the next new packet.
    pub(super) fn psn(&self) -> u32 {
        sequence::psn(self.sent)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.recovery.deadline()
    }

    /// Gives up this queue pair's part of the port's window.
    pub(super) fn release(&mut self, window: &mut Window) {
        window.update(&mut self.share, 0);
    }

    /// Sends what may be sent, and says whether more could follow at once.
    pub(super) fn run(&mut self, context: &mut Context<'_>) -> bool {
        self.expire(context);
        let allowance = match context.service {
            Service::Rc => self
                .recovery
                .limit(context.port.window.allowance(&self.share)),
            Service::Uc | Service::Ud => BURST,
        };
        let limit = self.answered + u64::from(allowance);
        self.retire(context);
        while is_sending(context) && self.cursor < limit && self.step(context, limit) {
            self.retire(context);
        }
        let on_link = (self.cursor - self.answered) as u32;
        context.port.window.update(&mut self.share, on_link);
        self.recovery.watch(context, on_link > 0);
        context.service != Service::Rc && self.cursor == limit
    }

    /// Completes every request, fetched or not, as flushed.
    pub(super) fn flush(&mut self, context: &mut Context<'_>) {
        for request in self.requests.drain(..) {
            complete(context, &request.work, Err(Status::Flushed), None);
        }
        while let Some(work) = context.adapter.fetch_send(context.qp) {
            complete(context, &work, Err(Status::Flushed), None);
        }
        self.release(&mut context.port.window);
        *self = Self::new(self.psn());
    }

    /// Fetches a request or sends a packet, unless something has to be waited for.
    fn step(&mut self, context: &mut Context<'_>, limit: u64) -> bool {
        if self.cursor == self.assigned {
            return self.fetch(context);
        }
        let index = self
            .requests
            .partition_point(|request| request.sequences.end <= self.cursor);
        let request = &mut self.requests[index];
        let reach = request.reach(self.cursor);
        let fenced = request.work.fence && self.cursor == request.sequences.start;
        let depth = usize::from(context.attributes.max_rd_atomic.max(1));
        if request.fault.is_some()
            || (fenced && !self.fetches.is_empty())
            || (request.fetches() && self.fetches.len() >= depth)
            || (reach > limit && self.cursor > self.answered)
        {
            return false;
        }
        if request
            .transmit(context, self.cursor, reach >= limit)
            .is_err()
        {
            request.fault = Some(Status::LocalProtection);
            return true;
        }
        if request.fetches() {
            self.fetches.push_back(reach);
        }
        context.port.counters.retransmitted += u64::from(self.cursor < self.sent);
        self.cursor = reach;
        self.sent = self.sent.max(reach);
        if context.service != Service::Rc {
            self.answered = reach;
        }
        true
    }

    fn fetch(&mut self, context: &mut Context<'_>) -> bool {
        if context.attributes.state != State::Rts
            || self.requests.back().is_some_and(Request::is_barrier)
        {
            return false;
        }
        let Some(work) = context.adapter.fetch_send(context.qp) else {
            return false;
        };
        let request = Request::new(context, work, self.assigned);
        self.assigned = request.sequences.end;
        self.requests.push_back(request);
        true
    }

    /// Completes the oldest requests, for as long as they wait for nothing.
    fn retire(&mut self, context: &mut Context<'_>) {
        while let Some(request) = self.requests.front().filter(|_| is_sending(context)) {
            let result = match request.fault {
                Some(status) => Err(status),
                None if request.sequences.end > self.answered => return,
                None if request.sequences.is_empty() => context
                    .adapter
                    .execute_local(context.qp, request.work.ticket),
                None => Ok(()),
            };
            self.finish(context, result, None);
        }
    }

    /// Completes the oldest request. A failure stops the send queue, and on RC the queue pair.
    fn finish(
        &mut self,
        context: &mut Context<'_>,
        result: Result<(), Status>,
        inline: Option<&[u8]>,
    ) {
        if result.is_err() {
            context.attributes.state = match context.service {
                Service::Rc => State::Error,
                Service::Uc | Service::Ud => State::Sqe,
            };
        }
        if let Some(request) = self.requests.pop_front() {
            complete(
                context,
                &request.work,
                result.map(|()| request.length),
                inline,
            );
        }
    }
}

fn is_sending(context: &Context<'_>) -> bool {
    matches!(context.attributes.state, State::Rts | State::Sqd)
}

fn complete(
    context: &mut Context<'_>,
    work: &SendWork,
    result: Result<u32, Status>,
    inline: Option<&[u8]>,
) {
    context.complete_send(SendCompletion {
        work,
        result,
        inline,
    });
}
