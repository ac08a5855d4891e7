//! One device on a link: its lock, its inbox, and the thread behind its socket and timers.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, iter, mem};

use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::fabric::Fabric;
use super::faults::{Faults, Injector};
use super::frame::Frame;
use super::path::{Attachment, PortAddress};
use super::udp::{MAX_DATAGRAM, Socket};
use super::{Agenda, Counters, Inherited, Station, lock};
use crate::kernel::events;
use crate::transport::{Adapter, Transport};

/// The most datagrams taken from the socket before they are answered.
const RECEIVE_BATCH: usize = 16;

/// How long the thread keeps watching the socket after a datagram. The next is often on its way,
/// and waking a thread takes longer than handling it.
const LINGER: Duration = Duration::from_micros(100);

/// A device on a link: its one lock, and under it the adapter and the transport.
#[derive(Debug)]
pub struct Node<A> {
    shared: Arc<Shared<A>>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Shared<A> {
    fabric: &'static Fabric,
    address: PortAddress,
    socket: Option<Socket>,
    state: Mutex<State<A>>,
    inbox: Mutex<Vec<Frame>>,
    /// An eventfd that makes the thread look at `alarm` and `stopping` again.
    waker: OwnedFd,
    stopping: AtomicBool,
}

#[derive(Debug)]
struct State<A> {
    adapter: A,
    transport: Transport,
    injector: Injector,
    /// When the thread wakes at the latest.
    alarm: Option<Instant>,
}

impl<A: Adapter> Node<A> {
    /// Attaches a port of at most `mtu` bytes, and builds the adapter once its address is known.
    pub fn new(
        attachment: Attachment,
        mtu: u32,
        adapter: impl FnOnce(PortAddress) -> A,
    ) -> io::Result<Self> {
        let waker = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let fabric = Fabric::current();
        let (address, socket) = fabric.reserve(attachment, mtu)?;
        let state = State {
            adapter: adapter(address),
            transport: Transport::new(address),
            injector: Injector::new(Faults::default()),
            alarm: None,
        };
        let shared = Arc::new(Shared {
            fabric,
            address,
            socket,
            state: Mutex::new(state),
            inbox: Mutex::default(),
            waker,
            stopping: AtomicBool::new(false),
        });
        fabric.connect(address, Arc::<Shared<A>>::downgrade(&shared));
        let mut node = Self {
            shared: Arc::clone(&shared),
            thread: None,
        };
        node.thread = Some(spawn_without_signals("uverbs-link", move || {
            shared.serve()
        })?);
        Ok(node)
    }

    /// The port's address.
    pub fn address(&self) -> PortAddress {
        self.shared.address
    }

    /// Runs `change` under the device's lock, then all the traffic that follows from it.
    pub fn with<R>(
        &self,
        change: impl FnOnce(&mut A, &mut Transport) -> R,
    ) -> Result<R, Inherited> {
        self.with_state(|state| change(&mut state.adapter, &mut state.transport))
    }

    /// Waits for the datagrams that [`with`](Self::with), which succeeded, left to another thread.
    pub(crate) fn finish_sending(&self) {
        if let Some(socket) = &self.shared.socket {
            socket.finish();
        }
    }

    /// Replaces the faults of the packets that this port sends.
    pub fn set_faults(&self, faults: Faults) -> Result<(), Inherited> {
        self.with_state(|state| state.injector.set(faults))
    }

    /// The port's packet counts.
    pub fn counters(&self) -> Result<Counters, Inherited> {
        self.with(|_, transport| transport.counters())
    }

    fn with_state<R>(&self, change: impl FnOnce(&mut State<A>) -> R) -> Result<R, Inherited> {
        if self.shared.fabric.is_inherited() {
            return Err(Inherited);
        }
        Ok(self.shared.drive(change))
    }
}

impl<A> Drop for Node<A> {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.shared.fabric.is_inherited() {
            // The thread doesn't exist here. Its reference keeps the shared state from being dropped.
            return mem::forget(thread);
        }
        self.shared.fabric.release(self.shared.address);
        self.shared.stopping.store(true, Ordering::Release);
        self.shared.wake();
        if let Some(thread) = thread {
            let _ = thread.join();
        }
    }
}

impl<A> Shared<A> {
    fn wake(&self) {
        let _ = rustix::io::write(&self.waker, &1_u64.to_ne_bytes());
    }

    /// Sends the datagrams that are queued. The caller doesn't hold the device's lock.
    fn flush(&self) {
        if let Some(socket) = &self.socket {
            socket.flush();
        }
    }

    /// Sleeps until a datagram arrives, `alarm` comes, or [`wake`](Self::wake) is called.
    fn sleep(&self, alarm: Option<Instant>) {
        let timeout = alarm.and_then(|alarm| {
            Timespec::try_from(alarm.saturating_duration_since(Instant::now())).ok()
        });
        let waker = PollFd::new(&self.waker, PollFlags::IN);
        let socket = self
            .socket
            .as_ref()
            .map(|socket| PollFd::new(socket, PollFlags::IN));
        let mut sources: Vec<_> = iter::once(waker).chain(socket).collect();
        if poll(&mut sources, timeout.as_ref()).is_ok() && !sources[0].revents().is_empty() {
            let _ = rustix::io::read(&self.waker, &mut [0; size_of::<u64>()]);
        }
    }
}

impl<A: Adapter> Shared<A> {
    /// The thread's life.
    fn serve(self: Arc<Self>) {
        let mut buffer = vec![0; MAX_DATAGRAM];
        let mut last_arrival = None::<Instant>;
        while !self.stopping.load(Ordering::Acquire) {
            let mut arrivals = 0;
            while arrivals < RECEIVE_BATCH
                && let Some(socket) = &self.socket
                && let Some(frame) = socket.receive(self.address, &mut buffer)
            {
                self.deliver(frame);
                arrivals += 1;
            }
            if arrivals == 0 && last_arrival.is_some_and(|last| last.elapsed() < LINGER) {
                thread::yield_now();
                continue;
            }
            let mut agenda = Agenda::default();
            let ring_alarm =
                |state: &mut State<A>| state.alarm.take_if(|alarm| *alarm <= Instant::now());
            events::waking_afterwards(|| _ = self.step(ring_alarm, &mut agenda));
            self.flush();
            agenda.work_off();
            if arrivals == 0 {
                let alarm = lock(&self.state).alarm;
                self.sleep(alarm);
            } else {
                last_arrival = Some(Instant::now());
            }
        }
    }

    fn drive<R>(self: &Arc<Self>, change: impl FnOnce(&mut State<A>) -> R) -> R {
        let mut agenda = Agenda::default();
        let result = self.step(change, &mut agenda);
        self.flush();
        agenda.work_off();
        result
    }

    /// The part of a turn that is under the lock.
    fn step<R>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State<A>) -> R,
        agenda: &mut Agenda,
    ) -> R {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        self.advance(&mut state, agenda);
        result
    }

    /// Takes in what has arrived and queues what follows. Doing so under the lock keeps the order.
    fn advance(self: &Arc<Self>, state: &mut State<A>, agenda: &mut Agenda) {
        let now = Instant::now();
        let arrivals = mem::take(&mut *lock(&self.inbox));
        for frame in arrivals {
            state.transport.receive(&mut state.adapter, &frame, now);
        }
        let departures = state.transport.run(&mut state.adapter, now);
        for frame in state.injector.pass(departures, now) {
            self.forward(frame, agenda);
        }
        if state.transport.is_busy() {
            agenda.add(Arc::<Self>::clone(self));
        }
        let deadline = state
            .transport
            .deadline()
            .into_iter()
            .chain(state.injector.deadline())
            .min();
        if deadline.is_some_and(|deadline| state.alarm.is_none_or(|alarm| deadline < alarm)) {
            state.alarm = deadline;
            self.wake();
        }
    }

    fn forward(&self, frame: Frame, agenda: &mut Agenda) {
        if frame.path.group().is_some() {
            for station in self.fabric.neighbours(self.address) {
                station.deliver(frame.clone());
                agenda.add(station);
            }
        } else if let Some(station) = self.fabric.find(&frame) {
            station.deliver(frame);
            agenda.add(station);
        } else if let Some(socket) = &self.socket {
            socket.submit(frame);
        }
    }
}

impl<A: Adapter> Station for Shared<A> {
    fn deliver(&self, frame: Frame) {
        lock(&self.inbox).push(frame);
    }

    fn turn(self: Arc<Self>, agenda: &mut Agenda) {
        self.advance(&mut lock(&self.state), agenda);
        self.flush();
    }
}

/// Starts a thread that takes none of the program's signals.
pub(crate) fn spawn_without_signals(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = thread::Builder::new().name(name.into()).spawn(body);
    mask.thread_set_mask()?;
    thread
}
