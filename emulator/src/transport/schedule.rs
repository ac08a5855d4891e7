//! Whose turn it is: one run queue, and a wait queue for each lane that has no room.
//!
//! All are first in, first out, so thousands of queue pairs share a lane fairly, and one that
//! waits costs nothing. A blocked lane holds up no other.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::window::Windows;
use crate::link::{Destination, Lane, Link, Probe};

/// How long a full window may keep a wait queue still before its packets are written off.
const WINDOW_PATIENCE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub(super) enum Turn {
    QueuePair(u32),
    /// The answer to a peer's probe. It queues behind the replies that the peer is owed.
    Echo(Destination, Probe),
}

/// Where a queue pair stands with the wait queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Standing {
    #[default]
    Free,
    Waiting,
    /// It has come to the head of its wait queue, and is taking that turn.
    Admitted,
}

/// One kind of traffic to one destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Flow {
    pub(super) to: Destination,
    pub(super) reliable: bool,
}

impl Flow {
    /// Whether a lane in this state takes more of the flow.
    pub(super) fn fits(self, lane: Lane, windows: &Windows) -> bool {
        match lane {
            Lane::Open | Lane::Dead => true,
            Lane::Full => false,
            Lane::Stalled => !self.reliable,
            Lane::Lossy => !self.reliable || !windows.is_full(self.to),
        }
    }
}

#[derive(Debug, Default)]
struct WaitQueue {
    turns: VecDeque<Turn>,
    /// When the window that blocks it is written off.
    deadline: Option<Instant>,
}

#[derive(Debug, Default)]
pub(super) struct Schedule {
    pub(super) runnable: VecDeque<Turn>,
    /// None of these is empty.
    blocked: FxHashMap<Flow, WaitQueue>,
}

impl Schedule {
    pub(super) fn has_waiters(&self, flow: Flow) -> bool {
        self.blocked.contains_key(&flow)
    }

    pub(super) fn wait(&mut self, flow: Flow, turn: Turn) {
        self.blocked.entry(flow).or_default().turns.push_back(turn);
    }

    pub(super) fn blocked_flows(&self) -> Vec<Flow> {
        self.blocked.keys().copied().collect()
    }

    pub(super) fn is_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// Whether the head of the flow's wait queue may go.
    pub(super) fn can_admit(
        &mut self,
        flow: Flow,
        link: &mut dyn Link,
        windows: &mut Windows,
        now: Instant,
    ) -> bool {
        let Some(queue) = self.blocked.get_mut(&flow) else {
            return false;
        };
        let lane = link.lane(flow.to);
        if queue.deadline.is_some_and(|deadline| deadline <= now) {
            windows.write_off(flow.to);
        }
        let fits = flow.fits(lane, windows);
        queue.deadline =
            (lane == Lane::Lossy && !fits).then(|| queue.deadline.unwrap_or(now + WINDOW_PATIENCE));
        fits
    }

    /// Takes the head of the flow's wait queue.
    pub(super) fn admit(&mut self, flow: Flow) -> Option<Turn> {
        let queue = self.blocked.get_mut(&flow)?;
        let turn = queue.turns.pop_front();
        if queue.turns.is_empty() {
            self.blocked.remove(&flow);
        }
        turn
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let queues = self.blocked.values();
        queues.filter_map(|queue| queue.deadline).min()
    }
}
