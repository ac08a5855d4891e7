//! Who serves the traffic of other processes: the program while it spins on a CQ, and otherwise
//! the device's own thread.
//!
//! Waking a thread costs more than a message, and on a full machine it may not get a CPU. So an
//! empty poll takes a turn. While polls keep coming, peers wake the thread only for one-sided
//! requests, and it looks in every millisecond to see whether they have stopped.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};

use super::inbox::Agenda;
use super::local::Attention;
use super::node::{Node, Shared};
use super::poller::Ready;
use super::process;
use super::turn::{Sequel, State};
use crate::kernel::events;
use crate::transport::Adapter;

/// How often the thread looks in on a program that polls, or on a frame that waits for one.
const TICK: Duration = Duration::from_millis(1);

/// A program spins if it polls at least this often, and has done so a few times.
const POLL_INTERVAL: Duration = Duration::from_micros(20);
const FEWEST_POLLS: u32 = 8;

/// After so many polls that find nothing to do, the CPU is offered to a peer that ran on it. Without
/// such a peer it is offered far more rarely: any other program that takes it keeps it for a slice.
const POLLS_PER_YIELD: u32 = 8;
const POLLS_PER_CONTENDED_YIELD: u32 = 512;
const POLLS_PER_BLIND_YIELD: u32 = 4096;

/// How long the thread stays awake after a turn that took in several messages or a long one, since
/// more are on their way. After a lone short one the program needs the CPU back, and so does a sender
/// that shares it.
const LINGER: Duration = Duration::from_micros(40);
const LONG_MESSAGE: usize = 16 << 10;

/// What empty polls leave behind. Updates may be lost between threads, which does no harm.
#[derive(Debug, Default)]
pub(super) struct Polls {
    /// For how many nanoseconds they have shown the program to be spinning.
    credit: AtomicU64,
    count: AtomicU32,
    /// How many in a row have found nothing to do.
    fruitless: AtomicU32,
}

impl Polls {
    pub(super) fn count(&self) -> u32 {
        self.count.load(Relaxed)
    }

    fn credit(&self, time: Duration) {
        let credit = self.credit.load(Relaxed) + time.as_nanos() as u64;
        self.credit.store(credit, Relaxed);
    }
}

/// Whether the program was spinning, when that was last judged.
#[derive(Debug)]
pub(super) struct Pollers {
    are_spinning: bool,
    judged: Instant,
}

impl Pollers {
    pub(super) fn new() -> Self {
        Self {
            are_spinning: false,
            judged: Instant::now(),
        }
    }

    fn judge(&mut self, polls: &Polls, now: Instant) -> bool {
        let credit = Duration::from_nanos(polls.credit.load(Relaxed));
        let elapsed = now - self.judged;
        let are_spinning = credit >= elapsed.max(FEWEST_POLLS * POLL_INTERVAL);
        if are_spinning || elapsed >= TICK {
            (self.are_spinning, self.judged) = (are_spinning, now);
            polls.credit.store(0, Relaxed);
        }
        self.are_spinning
    }
}

impl<A: Adapter> Node<A> {
    /// Lends the calling thread, which found a CQ empty, to the traffic of other processes. Returns
    /// whether to look at the CQ again. Not after an event: that must find its completion there.
    pub fn poll(&self) -> bool {
        let shared = &*self.shared;
        if shared.fabric.is_inherited() {
            return false;
        }
        let polls = &shared.polls;
        polls.count.store(polls.count().wrapping_add(1), Relaxed);
        polls.credit(POLL_INTERVAL);
        let fruitless = polls.fruitless.load(Relaxed).wrapping_add(1);
        polls.fruitless.store(fruitless, Relaxed);
        let state = (!shared.is_contended()).then(|| shared.try_lock());
        let Some(mut state) = state.flatten() else {
            // The holder may have been preempted on this CPU.
            if fruitless.is_multiple_of(POLLS_PER_CONTENDED_YIELD) {
                thread::yield_now();
            }
            return false;
        };
        let yields = fruitless.is_multiple_of(POLLS_PER_BLIND_YIELD)
            || (fruitless.is_multiple_of(POLLS_PER_YIELD) && state.switch.may_share_cpu());
        if state.switch.has_news() || state.switch.has_deferred() {
            let (mut agenda, mut start) = (Agenda::default(), None);
            let (mut arrivals, mut has_notified) = (0, false);
            shared.take_turn(state, &mut agenda, |state, now, sequel| {
                let events = state.adapter.completion_events();
                state.read_lanes(polls, now, sequel);
                has_notified = state.adapter.completion_events() != events;
                (start, arrivals) = (Some(now), sequel.arrivals);
            });
            agenda.work_off();
            polls.credit(2 * start.map_or(Duration::ZERO, |start| start.elapsed()));
            if arrivals > 0 {
                polls.fruitless.store(0, Relaxed);
                return !has_notified;
            }
        } else {
            drop(state);
        }
        if yields {
            thread::yield_now();
        }
        false
    }

    /// Takes in what other processes have sent so far.
    pub(crate) fn catch_up(&self) {
        const MOST_TURNS: usize = 16;
        let shared = &*self.shared;
        for _ in (0..MOST_TURNS).take_while(|_| !shared.fabric.is_inherited()) {
            let (mut agenda, mut arrivals) = (Agenda::default(), 0);
            shared.take_turn(shared.lock_in_turn(), &mut agenda, |state, now, sequel| {
                state.read_lanes(&shared.polls, now, sequel);
                arrivals = sequel.arrivals;
            });
            agenda.work_off();
            if arrivals == 0 {
                break;
            }
        }
    }

    /// Calls `watcher` once another process is in touch, from when on [`poll`](Self::poll) has
    /// work to do. The device is locked during that call.
    pub fn watch_peers(&self, watcher: Weak<dyn Fn() + Send + Sync>) {
        let _ = self.with_state(|state| state.switch.watch_peers(watcher));
    }

    /// Notes that the program has armed a CQ, and so may stop polling.
    pub fn expect_sleep(&self) {
        let _ = self.with_state(|state| {
            self.shared.polls.credit.store(0, Relaxed);
            self.shared.polls.fruitless.store(0, Relaxed);
            state.pollers.are_spinning = false;
            state.moderation.note_arming();
            if state.switch.attention == Attention::Polled {
                state.switch.attend(Attention::Asleep);
                if state.switch.has_news() {
                    self.shared.poller.wake();
                }
            }
        });
    }
}

/// Starts a thread that takes none of the program's signals.
///
/// It waits for the thread's first allocation, which maps an arena: libfabric and UCX go on to
/// rewrite the code of `munmap`, and crash a thread that is in there. The wait is bounded because a
/// thread can't start while its creator is inside `dlopen`.
pub(crate) fn spawn_without_signals(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let (started, has_started) = mpsc::channel();
    let body = move || {
        let _ = started.send(Box::new(0_u8));
        body();
    };
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = thread::Builder::new().name(name.into()).spawn(body);
    mask.thread_set_mask()?;
    let _ = has_started.recv_timeout(Duration::from_secs(1));
    thread
}

/// The life of a device's thread.
pub(super) fn serve<A: Adapter>(shared: &Shared<A>) {
    process::shorten_time_slice();
    let (mut ready, mut linger) = (Ready::new(), Instant::now());
    while !shared.is_stopping() {
        let (mut agenda, mut sequel) = (Agenda::default(), Sequel::default());
        let mut sleep = None;
        events::waking_afterwards(|| {
            let mut state = shared.lock_in_turn();
            let now = Instant::now();
            state.switch.attention = Attention::Awake;
            state.switch.begin(now);
            state.read_sockets(&ready, now, &mut sequel);
            state.read_lanes(&shared.polls, now, &mut sequel);
            state.transport.expire(now);
            let is_busy = state.run(now, &mut agenda, &mut sequel);

            let now = Instant::now();
            let are_spinning = state.pollers.judge(&shared.polls, now);
            let is_stream = sequel.arrivals > 2 || sequel.weight > LONG_MESSAGE;
            if is_stream && !are_spinning && !state.switch.may_share_cpu() {
                linger = now + LINGER;
            }
            state.alarm = match is_busy || now < linger {
                true => Some(now),
                false => rest(&mut state, are_spinning, now),
            };
            sleep = state.alarm.map(|alarm| alarm - now);
        });
        sequel.wake_peers();
        agenda.work_off();
        shared.poller.wait(&mut ready, sleep);
    }
}

/// Tells the peers what to wake the thread for, and returns when it must wake by itself.
fn rest<A: Adapter>(state: &mut State<A>, are_spinning: bool, now: Instant) -> Option<Instant> {
    // Without traffic there is no tick, however the program spins.
    let is_polled = std::mem::take(&mut state.switch.has_traffic) && are_spinning;
    state.switch.attend(match is_polled {
        true => Attention::Polled,
        false => Attention::Asleep,
    });
    if state.switch.has_news() {
        return Some(now);
    }
    let tick = (is_polled || state.switch.has_deferred()).then(|| now + TICK);
    state.deadline().into_iter().chain(tick).min()
}
