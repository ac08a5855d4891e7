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
mod responses;

use std::collections::VecDeque;
use std::time::Instant;

use uverbs_abi::roce::Service;

use super::attributes::State;
use super::context::{Context, Quota};
use super::sequence;
use super::window::{self, Share, Windows};
use super::work::{SendCompletion, SendWork, Status};
use crate::link::{Destination, Lane};
use recovery::Recovery;
use request::Request;

/// The most unanswered bytes of a queue pair on a lossless lane. A loss costs sending them again.
const LOSSLESS_WINDOW: u32 = 1 << 20;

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
    /// After a loss, the window is small on any lane until this has been answered.
    cautious_until: u64,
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
            cautious_until: 0,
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

    /// Gives up this queue pair's part of its peer's window.
    pub(super) fn release(&mut self, windows: &mut Windows) {
        windows.release(&mut self.share);
    }

    /// Sends what may be sent, and says whether more could follow at once.
    pub(super) fn run(&mut self, context: &mut Context<'_>) -> bool {
        self.expire(context);
        self.retire(context);
        let mut quota = Quota::TURN;
        while is_sending(context) && !quota.is_spent() && self.step(context, &mut quota) {
            self.retire(context);
        }
        match self.cursor > self.answered {
            true => {
                let lane = self.account(context, context.peer());
                self.recovery.watch(context, lane);
            }
            false => self.release(&mut context.port.windows),
        }
        quota.is_spent()
    }

    /// Brings the share of the peer's window up to date, and returns the state of the lane.
    fn account(&mut self, context: &mut Context<'_>, peer: Destination) -> Lane {
        let lane = context.link.lane(peer);
        let counted = match lane {
            Lane::Lossy => (self.cursor - self.answered) as u32,
            _ => 0,
        };
        context.port.windows.update(peer, &mut self.share, counted);
        lane
    }

    /// How many packets may be unanswered on a lane in this state, if no other queue pair has any.
    fn window(&self, context: &Context<'_>, lane: Lane) -> u32 {
        match lane.is_lossless() && self.answered >= self.cautious_until {
            true => LOSSLESS_WINDOW / context.mtu(),
            false => window::PACKETS,
        }
    }

    /// Completes every request, fetched or not, as flushed.
    pub(super) fn flush(&mut self, context: &mut Context<'_>) {
        for request in self.requests.drain(..) {
            complete(context, &request.work, Err(Status::Flushed), None);
        }
        while let Some(work) = context.adapter.fetch_send(context.qp) {
            complete(context, &work, Err(Status::Flushed), None);
        }
        self.release(&mut context.port.windows);
        *self = Self::new(self.psn());
    }

    /// Fetches a request or sends a frame, unless something has to be waited for.
    fn step(&mut self, context: &mut Context<'_>, quota: &mut Quota) -> bool {
        if self.cursor == self.assigned {
            return self.fetch(context);
        }
        let index = self
            .requests
            .partition_point(|request| request.sequences.end <= self.cursor);
        let to = self.requests[index].destination(context);
        let lane = self.account(context, to);
        let window = self.window(context, lane);
        let allowance = match lane {
            Lane::Lossy => context.port.windows.allowance(to, &self.share),
            Lane::Dead => 1,
            _ => window,
        };
        let limit = self.answered + u64::from(self.recovery.limit(allowance));
        let train = context.train(lane).min(window / 2);

        let request = &mut self.requests[index];
        let fenced = request.work.fence && self.cursor == request.sequences.start;
        let depth = usize::from(context.attributes.max_rd_atomic.max(1));
        if self.cursor >= limit
            || request.fault.is_some()
            || (fenced && !self.fetches.is_empty())
            || (request.fetches() && self.fetches.len() >= depth)
        {
            return false;
        }
        let furthest = limit.min(self.cursor + u64::from(train));
        let sequences = self.cursor..request.reach(self.cursor, furthest, window);
        let reach = sequences.end;
        if (reach > limit && self.cursor > self.answered) || !context.admit(to, lane) {
            return false;
        }
        let packets = request.packets_sent_for(&sequences);
        quota.spend(packets as usize * context.mtu() as usize);
        let pause = lane.is_lossless() || reach >= limit || quota.is_spent();
        if request.transmit(context, sequences, pause).is_err() {
            if context
                .adapter
                .awaits_pages(context.qp, Some(request.work.ticket))
            {
                return false;
            }
            request.fault = Some(Status::LocalProtection);
            return true;
        }
        if request.fetches() {
            self.fetches.push_back(reach);
        }
        context.port.counters.retransmitted += packets.min(self.sent - self.cursor);
        self.cursor = reach;
        self.sent = self.sent.max(reach);
        if !context.service.is_reliable() {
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
                Service::Rc | Service::Xrc => State::Error,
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
