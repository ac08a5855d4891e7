//! The reliable traffic of one queue pair to one peer: its window, its timers and its retries.
//!
//! Each packet has a sequence number, and gets an answer of its own. Requests take turns chunk by
//! chunk, so a short one overtakes a long one. A dead peer holds up no other flow.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::time::{Duration, Instant, SystemTime};

use super::history::WINDOW;
use super::packet::Outcome;
use super::request::Request;
use super::wire;
use crate::transport::Status;
use crate::transport::context::{Context, Dropped};

/// The wait for an answer, which doubles with each timeout up to the longest.
const FIRST_TIMEOUT: Duration = Duration::from_millis(10);
const LONGEST_TIMEOUT: Duration = Duration::from_millis(640);
/// The timeouts in a row after which the peer counts as dead: about five seconds.
const MAX_TIMEOUTS: u32 = 13;

/// The wait for a peer to post a receive, likewise.
const FIRST_BACKOFF: Duration = Duration::from_micros(200);
const LONGEST_BACKOFF: Duration = Duration::from_millis(50);
const RNR_RETRY_FOR_EVER: u8 = 7;

fn doubled(first: Duration, times: u32, longest: Duration) -> Duration {
    first.saturating_mul(1 << times.min(16)).min(longest)
}

/// A request, and how far it has come.
#[derive(Debug)]
struct Transfer {
    request: Request,
    next_chunk: u32,
    unanswered: u32,
    /// How often the peer had no receive for it.
    refusals: u32,
    result: Result<(), Status>,
}

impl Transfer {
    fn has_more(&self) -> bool {
        self.result.is_ok() && self.next_chunk < self.request.chunks()
    }

    fn is_ready(&self) -> bool {
        self.has_more() && (self.unanswered == 0 || !self.request.announces(self.next_chunk))
    }
}

#[derive(Debug)]
pub(super) struct Flow {
    /// By the order of their arrival. One that isn't in `ready` or `resting` awaits an answer.
    transfers: BTreeMap<u64, Transfer>,
    arrivals: u64,
    ready: VecDeque<u64>,
    resting: BTreeSet<(Instant, u64)>,
    /// The transfer and the chunk of each unanswered packet.
    in_flight: BTreeMap<u64, (u64, u32)>,
    next_sequence: u64,
    timer: Option<Instant>,
    timeouts: u32,
    has_answered: bool,
}

impl Flow {
    pub(super) fn new() -> Self {
        // Counting from the time of day puts a flow ahead of any earlier one between the same
        // two numbers, which the peer may still remember.
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            transfers: BTreeMap::new(),
            arrivals: 0,
            ready: VecDeque::new(),
            resting: BTreeSet::new(),
            in_flight: BTreeMap::new(),
            next_sequence: since_epoch.as_nanos() as u64,
            timer: None,
            timeouts: 0,
            has_answered: false,
        }
    }

    pub(super) fn push(&mut self, request: Request) {
        let transfer = Transfer {
            request,
            next_chunk: 0,
            unanswered: 0,
            refusals: 0,
            result: Ok(()),
        };
        self.arrivals += 1;
        self.transfers.insert(self.arrivals, transfer);
        self.ready.push_back(self.arrivals);
    }

    pub(super) fn is_idle(&self) -> bool {
        self.transfers.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let rested = self.resting.first().map(|&(time, _)| time);
        rested.into_iter().chain(self.timer).min()
    }

    /// Sends what is due, as far as the window and the link allow.
    pub(super) fn run(&mut self, cx: &mut Context<'_>) {
        if self.timer.is_some_and(|timer| timer <= cx.now) {
            self.time_out(cx);
        }
        while let Some(&(_, id)) = self.resting.first().filter(|(time, _)| *time <= cx.now) {
            self.resting.pop_first();
            self.ready.push_back(id);
        }
        while let Some(&id) = self.ready.front().filter(|_| self.window_is_open()) {
            let Some(transfer) = self.transfers.get_mut(&id).filter(|it| it.is_ready()) else {
                self.ready.pop_front();
                continue;
            };
            if !wire::has_room(cx, transfer.request.to.path, true) {
                break;
            }
            self.ready.pop_front();
            let (chunk, sequence) = (transfer.next_chunk, self.next_sequence);
            transfer.result = transfer.request.transmit(cx, chunk, sequence);
            if transfer.result.is_ok() {
                self.next_sequence += 1;
                self.in_flight.insert(sequence, (id, chunk));
                (transfer.next_chunk, transfer.unanswered) = (chunk + 1, transfer.unanswered + 1);
            }
            if transfer.is_ready() {
                self.ready.push_back(id);
            }
            self.settle(cx, id);
        }
        if self.timer.is_none() && !self.in_flight.is_empty() {
            self.timer = Some(cx.now + doubled(FIRST_TIMEOUT, self.timeouts, LONGEST_TIMEOUT));
        }
    }

    /// The peer remembers a window's worth of outcomes, so none may leave it unanswered.
    fn window_is_open(&self) -> bool {
        let oldest = self.in_flight.keys().next();
        oldest.is_none_or(|oldest| self.next_sequence - oldest < WINDOW as u64)
    }

    fn time_out(&mut self, cx: &mut Context<'_>) {
        (self.timer, self.timeouts) = (None, self.timeouts + 1);
        if self.timeouts >= MAX_TIMEOUTS {
            let status = match self.has_answered {
                true => Status::RetryExceeded,
                false => Status::Unreachable,
            };
            return self.fail_all(cx, status);
        }
        for (sequence, (id, chunk)) in self.in_flight.clone() {
            cx.port.counters.retransmitted += 1;
            if let Some(transfer) = self.transfers.get_mut(&id)
                && let Err(status) = transfer.request.transmit(cx, chunk, sequence)
            {
                self.in_flight.remove(&sequence);
                (transfer.result, transfer.unanswered) = (Err(status), transfer.unanswered - 1);
                self.settle(cx, id);
            }
        }
    }

    pub(super) fn answered(
        &mut self,
        cx: &mut Context<'_>,
        sequence: u64,
        outcome: Outcome,
        payload: &[u8],
    ) -> Result<(), Dropped> {
        let (id, chunk) = self.in_flight.remove(&sequence).ok_or(Dropped)?;
        let transfer = self.transfers.get_mut(&id).ok_or(Dropped)?;
        (self.timer, self.timeouts, self.has_answered) = (None, 0, true);
        let was_ready = transfer.is_ready();
        transfer.unanswered -= 1;

        let retries = cx.attributes.rnr_retry;
        let may_retry = retries == RNR_RETRY_FOR_EVER || transfer.refusals < retries.into();
        if outcome == Outcome::NotReady && may_retry && chunk + 1 == transfer.request.chunks() {
            let backoff = doubled(FIRST_BACKOFF, transfer.refusals, LONGEST_BACKOFF);
            (transfer.next_chunk, transfer.refusals) = (chunk, transfer.refusals.saturating_add(1));
            self.resting.insert((cx.now + backoff, id));
            return Ok(());
        }
        transfer.result = (transfer.result.and(outcome.result()))
            .and_then(|()| transfer.request.accept(cx, chunk, payload));
        if transfer.is_ready() && !was_ready {
            self.ready.push_back(id);
        }
        self.settle(cx, id);
        Ok(())
    }

    /// Completes a transfer that has nothing more to send or to wait for.
    fn settle(&mut self, cx: &mut Context<'_>, id: u64) {
        let is_over = |transfer: &Transfer| transfer.unanswered == 0 && !transfer.has_more();
        if self.transfers.get(&id).is_some_and(is_over)
            && let Some(transfer) = self.transfers.remove(&id)
        {
            transfer.request.complete(cx, transfer.result);
        }
    }

    pub(super) fn fail_all(&mut self, cx: &mut Context<'_>, status: Status) {
        self.ready.clear();
        self.resting.clear();
        self.in_flight.clear();
        (self.timer, self.timeouts) = (None, 0);
        for transfer in mem::take(&mut self.transfers).into_values() {
            let result = transfer.result.and(Err(status));
            transfer.request.complete(cx, result);
        }
    }
}
