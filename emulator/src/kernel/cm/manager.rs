//! The files and identifiers of a process, and the thread that serves their sockets and timers.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Instant;

use once_cell::race::OnceBox;
use uverbs_abi::cm::{self, EventKind, PortSpace};
use uverbs_abi::verbs::QpType;

use super::address::Address;
use super::file::{Pending, Queue};
use super::id::{Id, Origin, State};
use super::message::{Kind, Message};
use super::offer::counterpart;
use super::poller::{Owner, Poller, Watcher};
use super::stream::Stream;
use crate::kernel::bus::Bus;
use crate::link::{lock, spawn_without_signals};
use crate::{Device, Errno, Result};

/// The most requests that a listener takes before others have their turn.
const ADMISSIONS: usize = 64;

/// The manager of one process, while it has a file. A forked child must not touch its lock.
struct Slot {
    process: u32,
    manager: Mutex<Option<Manager>>,
    forked: OnceBox<Slot>,
}

fn current() -> MutexGuard<'static, Option<Manager>> {
    static FIRST: OnceBox<Slot> = OnceBox::new();
    let process = std::process::id();
    let create = || {
        Box::new(Slot {
            process,
            manager: Mutex::new(None),
            forked: OnceBox::new(),
        })
    };
    let mut slot = FIRST.get_or_init(create);
    while slot.process != process || slot.forked.get().is_some() {
        slot = slot.forked.get_or_init(create);
    }
    lock(&slot.manager)
}

/// Runs `action` once all that has arrived is dealt with, so that it sees what peers did before.
pub(super) fn with<R>(action: impl FnOnce(&mut Manager) -> Result<R>) -> Result<R> {
    let mut current = current();
    let manager = current.as_mut().ok_or(Errno::ACCESS)?;
    manager.catch_up();
    action(manager)
}

pub(super) fn open(origin: Origin, writer: OwnedFd) -> Result<()> {
    let mut current = current();
    let manager = match current.take() {
        Some(manager) => current.insert(manager),
        None => current.insert(Manager::start()?),
    };
    let key = origin.file;
    let queue = Queue::new(origin, &manager.watcher(Owner::File(key)), writer)?;
    manager.files.insert(key, queue);
    Ok(())
}

/// Closes a file. The thread ends with the last one.
pub(super) fn close(key: u64) {
    let idle = current().take_if(|manager| {
        manager.close_file(key);
        manager.files.is_empty()
    });
    if let Some(Manager { poller, thread, .. }) = idle {
        poller.wake();
        let _ = thread.join();
    }
}

/// Stops listening on TCP at `port`, which the program wants for itself. Says whether that helps.
pub fn release_tcp_port(port: u16) -> bool {
    let mut current = current();
    let ids = current
        .iter_mut()
        .flat_map(|manager| manager.ids.values_mut());
    let owners = ids.filter(|id| id.local.is_some_and(|local| local.port() == port));
    let released = owners
        .flat_map(|id| &mut id.listener)
        .flat_map(|listener| listener.tcp.drain(..));
    released.count() != 0
}

/// Tells the identifiers that depend on `device` that it has been unplugged.
pub(crate) fn remove_device(device: &Device) {
    let Some(manager) = &mut *current() else {
        return;
    };
    let is_lost = |id: &&Id| match (&id.adapter, &id.origin.devices[..]) {
        _ if id.state == State::Removed => false,
        (Some(adapter), _) => adapter.device.identity() == device.identity(),
        (None, [only]) => only.identity() == device.identity(),
        (None, _) => false,
    };
    let lost: Vec<_> = manager
        .ids
        .values()
        .filter(is_lost)
        .map(|id| id.number)
        .collect();
    for number in lost {
        manager.change(number, Id::lose_device);
    }
}

/// A membership of a multicast group.
#[derive(Debug)]
pub(super) struct Group {
    pub id: u32,
    pub events_reported: u32,
}

#[derive(Debug)]
pub(super) struct Manager {
    pub bus: Bus,
    pub files: HashMap<u64, Queue>,
    pub ids: HashMap<u32, Id>,
    pub groups: HashMap<u32, Group>,
    last_number: u32,
    timers: BTreeSet<(Instant, u32)>,
    poller: Arc<Poller>,
    thread: JoinHandle<()>,
}

impl Manager {
    /// The caller holds the lock, so the thread finds the manager in place.
    fn start() -> Result<Self> {
        let (bus, poller) = (Bus::new(None)?, Arc::new(Poller::new()?));
        let own = Arc::clone(&poller);
        let serve = move || {
            loop {
                let next = match &mut *current() {
                    Some(manager) if Arc::ptr_eq(&manager.poller, &own) => manager.catch_up(),
                    _ => return,
                };
                own.sleep(next.map(|time| time.saturating_duration_since(Instant::now())));
            }
        };
        Ok(Self {
            bus,
            files: HashMap::new(),
            ids: HashMap::new(),
            groups: HashMap::new(),
            last_number: 0,
            timers: BTreeSet::new(),
            poller,
            thread: spawn_without_signals("uverbs-cm", serve).map_err(|_| Errno::AGAIN)?,
        })
    }

    fn watcher(&self, owner: Owner) -> Watcher {
        let poller = Arc::clone(&self.poller);
        Watcher { poller, owner }
    }

    /// A number for an identifier or a group.
    pub(super) fn next_number(&mut self) -> u32 {
        loop {
            // librdmacm takes the largest for "none".
            self.last_number = (self.last_number + 1) % (u32::MAX - 1);
            let number = self.last_number;
            if !self.ids.contains_key(&number) && !self.groups.contains_key(&number) {
                return number;
            }
        }
    }

    pub(super) fn new_id(
        &mut self,
        origin: Origin,
        space: PortSpace,
        qp_type: Option<QpType>,
    ) -> Result<Id> {
        let number = self.next_number();
        Id::new(
            number,
            origin,
            self.watcher(Owner::Id(number)),
            space,
            qp_type,
        )
    }

    /// Runs `action` on an identifier, then posts its events and sets its timer.
    pub(super) fn change<R>(
        &mut self,
        number: u32,
        action: impl FnOnce(&mut Id) -> R,
    ) -> Option<R> {
        let id = self.ids.get_mut(&number)?;
        let before = id.deadline;
        let result = action(id);
        if id.deadline != before {
            before.map(|time| self.timers.remove(&(time, number)));
            if let Some(time) = id.deadline {
                self.timers.insert((time, number));
                if self.timers.first() == Some(&(time, number)) {
                    self.poller.wake();
                }
            }
        }
        let queue = self.files.get_mut(&id.origin.file)?;
        for event in id.outbox.drain(..).filter(|event| event.uid != 0) {
            let group = (event.event == EventKind::MulticastJoin.raw()).then_some(event.id);
            queue.post(Pending {
                id: number,
                group,
                event,
            });
        }
        Some(result)
    }

    /// Destroys an identifier and the requests that it has not reported. Gives its count of events.
    pub(super) fn destroy(&mut self, number: u32) -> u32 {
        let Some(id) = self.ids.remove(&number) else {
            return 0;
        };
        id.deadline.map(|time| self.timers.remove(&(time, number)));
        self.groups.retain(|_, group| group.id != number);
        let queue = self.files.get_mut(&id.origin.file);
        let unreported = queue.map(|queue| queue.extract(|pending| pending.id == number));
        for Pending { event, .. } in unreported.unwrap_or_default() {
            if event.event == EventKind::ConnectRequest.raw() {
                self.destroy(event.id);
            }
        }
        id.events_reported
    }

    fn close_file(&mut self, key: u64) {
        self.files.remove(&key);
        let owned = self.ids.values().filter(|id| id.origin.file == key);
        for number in owned.map(|id| id.number).collect::<Vec<_>>() {
            self.destroy(number);
        }
    }

    /// Serves the sockets and timers that are ready, and says when the next timer is due.
    fn catch_up(&mut self) -> Option<Instant> {
        for owner in self.poller.ready() {
            match owner {
                Owner::File(key) => self.close_file(key),
                Owner::Id(number) => {
                    self.change(number, |id| {
                        id.serve_port();
                        id.serve_stream();
                    });
                    self.serve_listener(number);
                }
            }
        }
        let now = Instant::now();
        while let Some(&(time, number)) = self.timers.first()
            && time <= now
        {
            self.timers.pop_first();
            self.change(number, |id| {
                id.deadline = None;
                id.expire();
            });
            self.serve_listener(number);
        }
        self.timers.first().map(|(time, _)| *time)
    }

    /// Takes the requests that a listener has room for.
    pub(super) fn serve_listener(&mut self, number: u32) {
        let next_request = |id: &mut Id| {
            let listener = id.listener.as_mut()?;
            let request = listener.next_request();
            id.deadline = listener.resume_at;
            request
        };
        for _ in 0..ADMISSIONS {
            let Some((stream, request)) = self.change(number, next_request).flatten() else {
                return;
            };
            // A request that isn't admitted loses its stream, which rejects it.
            self.admit(number, stream, &request);
        }
    }

    fn admit(&mut self, number: u32, stream: Stream, request: &Message) -> Option<()> {
        let listening = self.ids.get(&number)?;
        let refuse = |answer: Message| stream.send(&answer).ok().and(None);
        let qp_type = counterpart(QpType::from_raw(request.terms.qp_type)?);
        if request.terms.port_space.get() != listening.space.raw() {
            return refuse(Message::rejection(cm::REJECT_NO_LISTENER, &[]));
        }
        if listening.qp_type.is_some_and(|served| served != qp_type) {
            return None;
        }
        let (local, remote) = addresses(&stream, request, listening.local?)?;
        let adapter = listening.adapter_for(request, local);
        let Some(adapter) = adapter.filter(|it| it.reaches_other_machines() || remote.is_local())
        else {
            return refuse(Message::new(Kind::Apart, &[]));
        };

        let (origin, space, uid) = (listening.origin.clone(), listening.space, listening.uid);
        let mut id = self.new_id(origin, space, Some(qp_type)).ok()?;
        let mut event = id
            .take_request(stream, request, adapter, (local, remote))
            .ok()?;
        event.uid = uid;
        self.files.get_mut(&id.origin.file)?.post(Pending {
            id: number,
            group: None,
            event,
        });
        self.ids.insert(id.number, id);
        self.ids.get_mut(&number)?.listener.as_mut()?.unreported += 1;
        Some(())
    }
}

/// The two ends of a request to a listener at `bound`. Over TCP only the peer's port is its to tell.
fn addresses(stream: &Stream, request: &Message, bound: Address) -> Option<(Address, Address)> {
    let (to, from) = (request.terms.destination.get(), request.terms.source.get());
    if stream.is_tcp {
        let (own, peer) = stream.tcp_addresses()?;
        let port = from.map_or(peer.port(), Address::port);
        return Some((own.into(), Address::from(peer).with_port(port)));
    }
    let local = if bound.is_wildcard() { to? } else { bound };
    Some((local.with_port(bound.port()), from?)).filter(|(to, from)| to.is_gid == from.is_gid)
}
