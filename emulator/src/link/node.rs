//! One device on a link: its lock, and the turns that the program's threads take under it.

use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use super::capture::Capture;
use super::fabric::Fabric;
use super::faults::Faults;
use super::inbox::{Agenda, Inbox, Station};
use super::path::{Attachment, PortAddress};
use super::poller::Poller;
use super::service::{self, Polls};
use super::switch::Switch;
use super::turn::{Sequel, State};
use super::{Counters, Inherited, lock};
use crate::transport::{Adapter, Transport};

/// What a turn costs of a call's budget, beside its packets.
const TURN_COST: usize = 16;

/// How long a thread waits for another to take the lock or to release it, before it goes on.
const PATIENCE: Duration = Duration::from_millis(50);

/// How a port is set up.
#[derive(Clone, Debug)]
pub struct PortConfig {
    /// Its link layer and address.
    pub attachment: Attachment,
    /// Its largest MTU, in bytes.
    pub mtu: u32,
    /// A pcap file for the packets that it sends and receives.
    pub capture: Option<PathBuf>,
    /// It shares no memory with other processes, which leaves UDP on RoCE. LIDs count up from 1.
    pub isolated: bool,
}

/// A device on a link: its one lock, and under it the adapter and the transport.
#[derive(Debug)]
pub struct Node<A> {
    pub(super) shared: Arc<Shared<A>>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
pub(super) struct Shared<A> {
    this: Weak<dyn Station>,
    pub(super) fabric: &'static Fabric,
    address: PortAddress,
    state: Mutex<State<A>>,
    /// How many threads have begun to wait for the lock, and how many of them have got it.
    waited: AtomicU32,
    served: AtomicU32,
    pub(super) poller: Arc<Poller>,
    pub(super) polls: Polls,
    stopping: AtomicBool,
}

impl<A: Adapter> Node<A> {
    /// Attaches a port of at most `mtu` bytes, and builds the adapter once its address is known.
    pub fn new(
        attachment: Attachment,
        mtu: u32,
        adapter: impl FnOnce(PortAddress) -> A,
    ) -> io::Result<Self> {
        let config = PortConfig {
            attachment,
            mtu,
            capture: None,
            isolated: false,
        };
        Self::with_config(&config, adapter)
    }

    /// Like [`new`](Self::new), with every setting.
    pub fn with_config(
        config: &PortConfig,
        adapter: impl FnOnce(PortAddress) -> A,
    ) -> io::Result<Self> {
        let (poller, fabric) = (Arc::new(Poller::new()?), Fabric::current());
        let reservation = fabric.reserve(config)?;
        let address = reservation.address;
        let shared = Arc::new_cyclic(|this: &Weak<Shared<A>>| {
            let this: Weak<dyn Station> = this.clone();
            let inbox = Arc::new(Inbox::new(Weak::clone(&this)));
            let switch = Switch::new(fabric, address, Arc::clone(&poller), inbox);
            let state = State::new(adapter(address), Transport::new(address), switch);
            Shared {
                this,
                fabric,
                address,
                state: Mutex::new(state),
                waited: AtomicU32::new(0),
                served: AtomicU32::new(0),
                poller,
                polls: Polls::default(),
                stopping: AtomicBool::new(false),
            }
        });
        let mut node = Self {
            shared: Arc::clone(&shared),
            thread: None,
        };
        let capture = config.capture.as_ref();
        let capture = capture.map(|path| Capture::open(path, address));
        shared.lock().switch.capture = capture.transpose()?;
        shared.lock().switch.open(reservation)?;
        let serve = move || service::serve(&shared);
        node.thread = Some(service::spawn_without_signals("uverbs-link", serve)?);
        Ok(node)
    }

    /// The port's address.
    pub fn address(&self) -> PortAddress {
        self.shared.address
    }

    /// Runs `change` under the device's lock, then a bounded amount of the traffic that follows.
    pub fn with<R>(
        &self,
        change: impl FnOnce(&mut A, &mut Transport) -> R,
    ) -> Result<R, Inherited> {
        self.with_state(|state| change(&mut state.adapter, &mut state.transport))
    }

    /// Replaces the faults of the packets that this port sends.
    pub fn set_faults(&self, faults: Faults) -> Result<(), Inherited> {
        self.with_state(|state| state.switch.injector.set(faults))
    }

    /// The port's packet counts.
    pub fn counters(&self) -> Result<Counters, Inherited> {
        self.with(|_, transport| transport.counters())
    }

    pub(super) fn with_state<R>(
        &self,
        change: impl FnOnce(&mut State<A>) -> R,
    ) -> Result<R, Inherited> {
        if self.shared.fabric.is_inherited() {
            return Err(Inherited);
        }
        let (mut state, mut agenda) = (self.shared.lock(), Agenda::default());
        let result = change(&mut state);
        self.shared.take_turn(state, &mut agenda, |_, _, _| ());
        agenda.work_off();
        Ok(result)
    }
}

impl<A> Drop for Node<A> {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.shared.fabric.is_inherited() {
            // The thread doesn't exist here. Its reference keeps the shared state from being dropped.
            return mem::forget(thread);
        }
        self.shared.stopping.store(true, Release);
        self.shared.poller.wake();
        if let Some(thread) = thread {
            let _ = thread.join();
        }
        self.shared.lock().switch.close();
    }
}

impl<A> Shared<A> {
    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Acquire)
    }

    pub(super) fn try_lock(&self) -> Option<MutexGuard<'_, State<A>>> {
        match self.state.try_lock() {
            Ok(state) => Some(state),
            Err(TryLockError::Poisoned(state)) => Some(state.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    fn lock(&self) -> MutexGuard<'_, State<A>> {
        self.try_lock().unwrap_or_else(|| {
            self.waited.fetch_add(1, Relaxed);
            let state = lock(&self.state);
            self.served.fetch_add(1, Relaxed);
            state
        })
    }

    pub(super) fn is_contended(&self) -> bool {
        self.waited.load(Relaxed) != self.served.load(Relaxed)
    }

    /// Locks, after a thread that is waiting already. The mutex isn't fair, so a thread that takes
    /// turn after turn would shut out the program's calls.
    pub(super) fn lock_in_turn(&self) -> MutexGuard<'_, State<A>> {
        let served = self.served.load(Relaxed);
        if self.waited.load(Relaxed) != served {
            yield_until(|| self.served.load(Relaxed) != served);
        }
        self.lock()
    }
}

impl<A: Adapter> Shared<A> {
    /// Takes a turn for one of the program's threads, which begins with `intake`, and unlocks.
    pub(super) fn take_turn(
        &self,
        mut state: MutexGuard<'_, State<A>>,
        agenda: &mut Agenda,
        intake: impl FnOnce(&mut State<A>, Instant, &mut Sequel),
    ) {
        let (now, mut sequel) = (Instant::now(), Sequel::default());
        state.switch.begin(now);
        intake(&mut state, now, &mut sequel);
        if state.run(now, agenda, &mut sequel) {
            agenda.add(&self.this);
        }
        agenda.charge(TURN_COST);
        let deadline = state.deadline();
        let is_early = deadline.is_some_and(|time| state.alarm.is_none_or(|alarm| time < alarm));
        if is_early {
            state.alarm = deadline;
        }
        drop(state);
        sequel.wake_peers();
        if is_early {
            self.poller.wake();
        }
    }
}

impl<A: Adapter> Station for Shared<A> {
    fn turn(&self, agenda: &mut Agenda) {
        self.take_turn(self.lock_in_turn(), agenda, |_, _, _| ());
    }

    fn wake(&self) {
        self.poller.wake();
    }

    fn settle(&self) {
        yield_until(|| self.try_lock().is_some());
    }
}

fn yield_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() && start.elapsed() < PATIENCE {
        thread::yield_now();
    }
}
