//! Completion channels and asynchronous events, and their acknowledgement.
//!
//! An event hands the program a pointer, so destroying an object waits until each of its events has
//! been acknowledged. An event that is read after that names nothing, and is skipped.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use uverbs::ObjectId;
use uverbs::internal::prelude::*;
use uverbs_abi::verbs::{AsyncEventDesc, CompEventDesc, EventType};
use zerocopy::{FromBytes, IntoBytes};

use crate::boundary::{Failure, guard, or_minus_one, or_null, required};
use crate::c::{self, Link, Out};
use crate::cancel;
use crate::context::Context;
use crate::cq::Cq;
use crate::object::{Doomed, Object, Registry, locked};
use crate::qp::Qp;
use crate::srq::Srq;

/// The events of one object that the program has yet to acknowledge.
pub(crate) struct Events {
    key: u64,
    outstanding: Mutex<u32>,
    /// Whether the object is being destroyed. A notification is a system call, so it waits for this.
    awaited: AtomicBool,
    none_left: Condvar,
    /// Set while a queue pair is destroyed, which raises a last-WQE event that stock would not.
    pub(crate) hides_last_wqe: AtomicBool,
}

impl Events {
    pub(crate) fn new(id: ObjectId) -> Arc<Self> {
        Arc::new(Self {
            key: id.user_handle(),
            outstanding: Mutex::new(0),
            awaited: AtomicBool::new(false),
            none_left: Condvar::new(),
            hides_last_wqe: AtomicBool::new(false),
        })
    }

    /// `completed` is the object's public count.
    fn acknowledge(self: &Arc<Self>, completed: &AtomicU32, count: u32) {
        // The object may be freed as soon as the count is down.
        let events = Arc::clone(self);
        completed.fetch_add(count, Relaxed);
        let mut outstanding = locked(&events.outstanding);
        *outstanding = outstanding.saturating_sub(count);
        if events.awaited.load(Relaxed) {
            events.none_left.notify_all();
        }
    }
}

/// The objects of a context that events can name.
#[derive(Default)]
pub(crate) struct Sources(Mutex<BTreeMap<u64, Source>>);

/// The program's pointer to an object, and its events.
type Source = (Link<()>, Arc<Events>);

impl Sources {
    pub(crate) fn add<T>(&self, object: &T, events: &Arc<Events>) {
        let object = std::ptr::from_ref(object).cast::<()>().into();
        locked(&self.0).insert(events.key, (object, Arc::clone(events)));
    }

    /// Delivers no more of these events, and waits for those that were delivered.
    pub(crate) fn remove(&self, events: &Events) {
        locked(&self.0).remove(&events.key);
        events.awaited.store(true, Relaxed);
        let waited = events
            .none_left
            .wait_while(locked(&events.outstanding), |count| *count > 0);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }

    /// The object that `key` names. It stays alive until the event is acknowledged.
    fn deliver(&self, key: u64, event: Option<EventType>) -> Option<*const ()> {
        let sources = locked(&self.0);
        let (object, events) = sources.get(&key)?;
        if event == Some(EventType::QpLastWqeReached) && events.hides_last_wqe.load(Relaxed) {
            return None;
        }
        let mut outstanding = locked(&events.outstanding);
        *outstanding = outstanding.saturating_add(1);
        Some(object.get())
    }
}

#[repr(C)]
pub(crate) struct Channel {
    pub(crate) c: c::CompChannel,
    pub(crate) channel: uverbs::CompletionChannel,
    registry: Registry,
}

impl Object for Channel {
    fn registry(&self) -> &Registry {
        &self.registry
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_comp_channel(context: Option<&Context>) -> *const Channel {
    or_null(|| {
        let context = required(context)?;
        let channel = context.context.create_kernel_channel()?;
        let c = c::CompChannel {
            context: context.into(),
            fd: channel.as_fd().as_raw_fd(),
            refcnt: 0.into(),
        };
        Ok(context.registry.adopt(Channel {
            c,
            channel,
            registry: context.registry.clone(),
        }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_comp_channel(channel: Doomed<Channel>) -> c_int {
    channel.destroy()
}

/// Reads events from `fd` until `accept` takes one. Returns zero, or -1.
///
/// The thread may be cancelled while it waits, so no frame up to C's may have anything to drop.
fn next_event<E: Copy + FromBytes + IntoBytes>(
    fd: c_int,
    mut accept: impl FnMut(E) -> Option<()>,
) -> c_int {
    const SKIPPED: c_int = 1;
    loop {
        let event = cancel::read::<E>(fd);
        let status = guard(
            |_| -1,
            || match event {
                Ok(event) => Ok(accept(event).map_or(SKIPPED, |()| 0)),
                Err(libc::EIO) => Err(Failure::Errno(
                    libc::EIO,
                    "no more events: the device was removed",
                )),
                Err(errno) => Err(Failure::Quiet(errno)),
            },
        );
        if status != SKIPPED {
            return status;
        }
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ibv_get_cq_event(
    channel: Option<&Channel>,
    cq: Out<*const Cq>,
    cq_context: Out<*const c_void>,
) -> c_int {
    let (Some(channel), Some(cq), Some(cq_context)) = (channel, cq, cq_context) else {
        return or_minus_one(|| required(None));
    };
    next_event(channel.c.fd, |event: CompEventDesc| {
        channel.channel.note_event(event.cq_handle);
        let woken = channel
            .registry
            .sources()
            .deliver(event.cq_handle, None)?
            .cast::<Cq>();
        // SAFETY: only CQs have completion events, and this one now waits for the acknowledgement.
        cq_context.write(unsafe { &*woken }.c.cq_context.get());
        cq.write(woken);
        Some(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_ack_cq_events(cq: *const Cq, count: u32) {
    // SAFETY: the CQ lives at least until this acknowledgement.
    if let Some(cq) = unsafe { cq.as_ref() } {
        cq.events.acknowledge(&cq.c.comp_events_completed, count);
    }
}

/// What an asynchronous event is about.
enum Subject {
    Cq,
    Qp,
    Srq,
    PortOrDevice,
}

fn subject(event_type: u32) -> Subject {
    use EventType::*;
    match EventType::from_raw(event_type) {
        Some(CqErr) => Subject::Cq,
        Some(
            QpFatal | QpReqErr | QpAccessErr | CommEst | SqDrained | PathMig | PathMigErr
            | QpLastWqeReached,
        ) => Subject::Qp,
        Some(SrqErr | SrqLimitReached) => Subject::Srq,
        _ => Subject::PortOrDevice,
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ibv_get_async_event(
    context: Option<&Context>,
    event: Out<c::AsyncEvent>,
) -> c_int {
    let (Some(context), Some(event)) = (context, event) else {
        return or_minus_one(|| required(None));
    };
    next_event(context.c.async_fd, |raw: AsyncEventDesc| {
        let element = match subject(raw.event_type) {
            Subject::PortOrDevice => c::Element {
                port_num: raw.element as c_int,
            },
            _ => c::Element {
                object: (context.registry.sources())
                    .deliver(raw.element, EventType::from_raw(raw.event_type))?,
            },
        };
        event.write(c::AsyncEvent {
            element,
            event_type: raw.event_type,
        });
        Some(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_ack_async_event(event: Option<&c::AsyncEvent>) {
    let Some(event) = event else { return };
    // SAFETY: `ibv_get_async_event` gave this event, so its type tells that of its live object.
    let (events, completed) = unsafe {
        match subject(event.event_type) {
            Subject::Cq => {
                let cq = &*event.element.object.cast::<Cq>();
                (&cq.events, &cq.c.async_events_completed)
            }
            Subject::Qp => {
                let qp = &*event.element.object.cast::<Qp>();
                (&qp.events, &qp.c.qp_base.events_completed)
            }
            Subject::Srq => {
                let srq = &*event.element.object.cast::<Srq>();
                (&srq.events, &srq.c.events_completed)
            }
            Subject::PortOrDevice => return,
        }
    };
    events.acknowledge(completed, 1);
}
