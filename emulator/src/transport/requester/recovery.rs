//! An RC requester's timer, and its retries.
//!
//! An adapter answers within microseconds, but a process may be stopped or waiting for a CPU. So on
//! a lossless lane a timeout doesn't count at once. The requester sends a probe behind its packets,
//! which the peer echoes behind its replies. Only silence up to the echo is a real timeout.

use std::time::{Duration, Instant};

use uverbs_abi::roce::Syndrome;

use super::Requester;
use crate::link::{Lane, Probe, Signal};
use crate::transport::context::Context;
use crate::transport::work::Status;

/// The `rnr_retry` that never gives up.
const RETRY_FOR_EVER: u8 = 7;

/// The specification lets a timeout take up to four times its nominal value. Later attempts use
/// that, for the sake of a peer that can't be probed.
const LONGEST_BACKOFF: u8 = 2;

/// The longest timeout for a peer that is known to have died. Eight of them take half a second,
/// as they do on an adapter with the usual timeout of 14.
const DEAD_PEER_TIMEOUT: Duration = Duration::from_millis(64);

/// An echo is lost if the lane back is replaced, so a probe is repeated after this long.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// The RNR timer is a minimum. A requester that retries for ever waits this part of the time that
/// it has waited so far, up to a limit, so that thousands of them don't fill a CPU.
const RNR_BACKOFF_DIVISOR: u32 = 8;
const LONGEST_RNR_BACKOFF: Duration = Duration::from_millis(100);

/// How many packets must be answered after a loss before the window is large again.
const CAUTION: u64 = 4096;

/// How long a response that found no page waits to be asked for again.
const PAGE_FAULT_DELAY: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, Default)]
enum Timer {
    #[default]
    Stopped,
    /// Waiting for an answer.
    Answer(Instant),
    /// Waiting for the echo of this probe.
    Echo(Instant, Probe),
    /// The echo came, and no answer before it.
    Expired,
    /// Waiting for the peer to post a receive request.
    NotReady(Instant),
}

/// The attempts made since the last progress.
#[derive(Debug, Default)]
pub(super) struct Recovery {
    timer: Timer,
    retries: u8,
    rnr_retries: u8,
    first_rnr: Option<Instant>,
    /// The oldest packet is known to be missing and has been sent again. More news of the same
    /// gap is to be expected, and costs no retry.
    gone_back: bool,
}

impl Recovery {
    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.timer {
            Timer::Stopped | Timer::Expired => None,
            Timer::Answer(time) | Timer::Echo(time, _) | Timer::NotReady(time) => Some(time),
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

    /// Starts the timer for the packets on a lane in this state, unless it is running.
    pub(super) fn watch(&mut self, context: &Context<'_>, lane: Lane) {
        if let (Timer::Stopped, Some(timeout)) = (self.timer, context.attributes.ack_timeout()) {
            let wait = match lane {
                Lane::Dead => timeout.min(DEAD_PEER_TIMEOUT),
                _ => timeout * (1 << self.retries.min(LONGEST_BACKOFF)),
            };
            self.timer = Timer::Answer(context.now + wait);
        }
    }
}

impl Requester {
    /// Takes an echo, and says whether it was the one awaited.
    pub(in crate::transport) fn echoed(&mut self, echo: Probe) -> bool {
        let awaited = matches!(self.recovery.timer, Timer::Echo(_, probe) if probe == echo);
        if awaited {
            self.recovery.timer = Timer::Expired;
        }
        awaited
    }

    /// Shortens the wait for a peer that has died, and says whether there was one. Its last
    /// answers may still be in their lane.
    pub(in crate::transport) fn hurry(&mut self, now: Instant) -> bool {
        let (Timer::Answer(deadline) | Timer::Echo(deadline, _)) = self.recovery.timer else {
            return false;
        };
        self.recovery.timer = Timer::Answer(deadline.min(now + DEAD_PEER_TIMEOUT));
        true
    }

    /// Acts on the timer, if it has expired.
    pub(super) fn expire(&mut self, context: &mut Context<'_>) {
        match self.recovery.timer {
            Timer::Answer(deadline) if deadline <= context.now => {
                context.port.probes = context.port.probes.wrapping_add(1);
                let (qp, serial) = (context.qp, context.port.probes);
                self.probe(context, Probe { qp, serial }, false);
            }
            Timer::Echo(deadline, probe) if deadline <= context.now => {
                self.probe(context, probe, true)
            }
            Timer::Expired => self.retry(context),
            Timer::NotReady(deadline) if deadline <= context.now => {
                self.recovery.timer = Timer::Stopped
            }
            _ => {}
        }
    }

    fn probe(&mut self, context: &mut Context<'_>, probe: Probe, repeated: bool) {
        let peer = context.peer();
        match context.link.lane(peer) {
            Lane::Lossy | Lane::Dead => return self.retry(context),
            Lane::Full | Lane::Stalled if repeated => {}
            _ => context.link.signal(peer, Signal::Probe(probe)),
        }
        self.recovery.timer = Timer::Echo(context.now + PROBE_INTERVAL, probe);
    }

    pub(super) fn await_receiver(&mut self, context: &mut Context<'_>, timer: u8) {
        if matches!(self.recovery.timer, Timer::NotReady(_)) {
            return;
        }
        let (allowed, mut wait) = (context.attributes.rnr_retry, Syndrome::rnr_delay(timer));
        if allowed == RETRY_FOR_EVER {
            let waited = context.now - *self.recovery.first_rnr.get_or_insert(context.now);
            wait = wait.max(LONGEST_RNR_BACKOFF.min(waited / RNR_BACKOFF_DIVISOR));
        } else if self.recovery.rnr_retries >= allowed {
            return self.finish(context, Err(Status::RnrRetryExceeded), None);
        }
        self.go_back();
        self.recovery.retries = 0;
        self.recovery.rnr_retries = self.recovery.rnr_retries.saturating_add(1);
        self.recovery.timer = Timer::NotReady(context.now + wait);
    }

    /// Drops a response that has nowhere to go yet, and asks for it again after a while.
    pub(super) fn await_pages(&mut self, context: &Context<'_>) {
        self.go_back();
        self.recovery.retries = 0;
        self.recovery.timer = Timer::NotReady(context.now + PAGE_FAULT_DELAY);
    }

    pub(super) fn repair_gap(&mut self, context: &mut Context<'_>) {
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
        self.cautious_until = self.answered + CAUTION;
        self.fetches.clear();
        self.recovery.gone_back = true;
    }
}
