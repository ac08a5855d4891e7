//! A queue pair's state, and what each change of it means for the slots and the CQs.
//!
//! Buffers go back to their owners only once the adapter has let go of them, which a destroy or a
//! move to the reset state guarantees. The error state does not: its flush is asynchronous, and
//! skips unsignalled requests that had succeeded. So an abort goes through both.

use std::any::Any;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use uverbs_abi::verbs::{QpAttrMask, QpType};
use uverbs_providers::{AnyView, Backing, Ops};

use super::binding::Binding;
use super::last_wqe::{self, Failure};
use super::multicast::Groups;
use super::registry::{self, Abort};
use super::{QpAttributes, QpChanges, QpLimits, QpState, explain};
use crate::command::{self, Handle};
use crate::poll::{Ending, Receives, Route};
use crate::slots::{Producer, RecvSlot, SendSlot, Table};
use crate::sys::Epoch;
use crate::sys::lock;
use crate::{Context, CqHandle, Error, ErrorKind, Gid, Level, ObjectId, ProtectionDomain};
use crate::{Result, SrqHandle};

pub(super) type SendSlots<L> = Producer<SendSlot<<L as crate::level::sealed::Level>::Held>>;
pub(super) type RecvSlots<L> = Producer<RecvSlot<<L as crate::level::sealed::Level>::Held>>;

/// What never changes about a queue pair.
#[derive(Debug)]
pub(super) struct Identity<L: Level> {
    pub(super) id: ObjectId,
    pub(super) number: u32,
    pub(super) transport: QpType,
    /// False for the C interface, whose queues take requests in any state.
    pub(super) typed: bool,
    pub(super) limits: QpLimits,
    pub(super) ops: Ops,
    pub(super) view: AnyView,
    pub(super) srq: Option<SrqHandle<L>>,
    pub(super) send_cq: CqHandle<L>,
    pub(super) recv_cq: CqHandle<L>,
    pub(super) pd: ProtectionDomain,
}

/// What the halves and the control handles share.
#[derive(Debug)]
pub(super) struct Shared<L: Level> {
    state: Mutex<State<L>>,
    pub(super) identity: Identity<L>,
    epoch: Epoch,
}

#[derive(Debug)]
pub(super) struct State<L: Level> {
    /// `None` once destroyed.
    live: Option<Live<L>>,
    /// The state that was last set. The adapter may have moved on to an error.
    pub(super) set: QpState,
    /// When the error state was set, until a reset.
    failed_at: Option<Instant>,
    /// Why the queue pair was aborted, until it is reset.
    aborted: Option<Error>,
    pub(super) resets: u64,
    pub(super) binding: Binding,
    groups: Groups,
}

/// The kernel's queue pair, and after it all that must outlive it.
#[derive(Debug)]
struct Live<L: Level> {
    handle: Handle,
    tables: Tables<L>,
    _backing: Backing,
    kept: Option<Box<dyn Any + Send>>,
}

#[derive(Debug)]
struct Tables<L: Level> {
    sends: Arc<Table<SendSlot<L::Held>>>,
    receives: Arc<Table<RecvSlot<L::Held>>>,
}

impl<L: Level> Identity<L> {
    pub(super) fn context(&self) -> &Context {
        self.pd.context()
    }

    fn has_one_cq(&self) -> bool {
        self.send_cq.id() == self.recv_cq.id()
    }

    /// Makes empty slot tables, and tells the pollers of them.
    fn attach(&self) -> (Tables<L>, SendSlots<L>, RecvSlots<L>) {
        let (sends, send_slots, send_end) = Table::new(self.limits.send_depth);
        let (receives, recv_slots, recv_end) = Table::new(self.limits.recv_depth);
        sends.set_open(!self.typed);
        receives.set_open(!self.typed);

        let recv_end = match &self.srq {
            Some(srq) => Receives::Shared(Arc::clone(srq.table())),
            None => Receives::Own(recv_end),
        };
        let announce = |cq: &CqHandle<L>, sends, receives| {
            let route = Route::new(sends, receives, self.view.clone());
            cq.qp_arrived(self.number, route);
        };
        if self.has_one_cq() {
            announce(&self.send_cq, Some(send_end), recv_end);
        } else {
            announce(&self.send_cq, Some(send_end), Receives::Elsewhere);
            announce(&self.recv_cq, None, recv_end);
        }
        (Tables { sends, receives }, send_slots, recv_slots)
    }

    /// The adapter must have let go of the requests.
    fn end(&self, tables: &Tables<L>, ending: Ending) {
        tables.close();
        self.send_cq.qp_ended(self.number, ending);
        if !self.has_one_cq() {
            self.recv_cq.qp_ended(self.number, ending);
        }
    }

    fn submit(&self, live: &Live<L>, changes: &QpChanges) -> Result<()> {
        let mut command = changes.0;
        command.qp_handle = live.handle.id();
        command::modify_qp(self.context().channel(), &command)
    }

    fn move_to(&self, live: &Live<L>, state: QpState) -> Result<()> {
        self.submit(live, &QpChanges::new().state(state))
    }
}

impl<L: Level> Tables<L> {
    fn close(&self) {
        self.sends.set_open(false);
        self.receives.set_open(false);
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::InvalidState, "the queue pair is closed")
}

impl<L: Level> State<L> {
    fn live(&self) -> Result<&Live<L>> {
        self.live.as_ref().ok_or_else(closed)
    }

    pub(super) fn check_usable(&self) -> Result<()> {
        self.live()?;
        self.aborted.clone().map_or(Ok(()), Err)
    }

    pub(super) fn kernel_handle(&self) -> Result<u32> {
        Ok(self.live()?.handle.id())
    }

    /// Any change but to the reset state.
    pub(super) fn modify(&mut self, qp: &Identity<L>, changes: &QpChanges) -> Result<()> {
        self.check_usable()?;
        if changes.new_state() == Some(QpState::Reset) {
            let message = "a reset needs both halves of the queue pair: call QueuePair::reset";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        if qp.typed {
            explain::check_mtu(qp.context(), self.binding.port, changes)?;
        }
        let live = self.live()?;
        qp.submit(live, changes).map_err(|error| {
            let now = self.query(qp).map_or(self.set, |found| found.state());
            explain::failed_modify(error, qp.context(), qp.transport, now, changes)
        })?;

        if let Some(state) = changes.new_state() {
            live.tables.receives.set_open(true);
            if matches!(state, QpState::ReadyToSend | QpState::Error) {
                live.tables.sends.set_open(true);
            }
            self.set = state;
            if state == QpState::Error {
                self.failed_at.get_or_insert_with(Instant::now);
            }
        }
        if changes.mask().contains(QpAttrMask::PORT) {
            self.binding.move_to(changes.0.port_num);
        }
        Ok(())
    }

    pub(super) fn query(&self, qp: &Identity<L>) -> Result<QpAttributes> {
        let wanted = QpAttrMask::all() - QpAttrMask::RATE_LIMIT;
        let mut found = command::query_qp(qp.context().channel(), self.kernel_handle()?, wanted)?;
        if self.aborted.is_some() {
            found.qp_state = QpState::Error.raw().raw();
        }
        Ok(QpAttributes(found))
    }

    pub(super) fn join_group(&mut self, qp: &Identity<L>, gid: Gid, lid: u16) -> Result<()> {
        // C programs join in the IP network themselves, through the connection manager.
        let source = qp.typed.then(|| self.binding.source(qp.context()));
        let handle = self.kernel_handle()?;
        self.groups
            .attach(qp.context(), handle, (gid, lid), source.transpose()?)
    }

    pub(super) fn leave_group(&mut self, qp: &Identity<L>, gid: Gid, lid: u16) -> Result<()> {
        self.groups
            .detach(qp.context(), self.kernel_handle()?, (gid, lid))
    }

    /// Has the adapter complete what the queue pair took from its SRQ, if it may have taken any.
    fn flush_shared_receives(&self, qp: &Identity<L>) {
        let can_receive = !matches!(self.set, QpState::Reset | QpState::Init);
        if let (Some(live), Some(_), None) = (&self.live, &qp.srq, &self.aborted)
            && can_receive
        {
            let fail = Failure::Now(|| qp.move_to(live, QpState::Error).is_ok());
            let failure = self.failed_at.map_or(fail, Failure::Since);
            last_wqe::flush(qp.context(), qp.id, qp.typed, failure);
        }
    }

    pub(super) fn destroy(&mut self, qp: &Identity<L>) -> Result<()> {
        // The kernel refuses to destroy a group's member, which must then go on working.
        if self.groups.is_empty() {
            self.flush_shared_receives(qp);
        }
        let Some(live) = &mut self.live else {
            return Ok(());
        };
        // In a fixed order, since another queue pair may have the same two CQs the other way round.
        let mut cqs = [&qp.send_cq, &qp.recv_cq];
        cqs.sort_by_key(|cq| cq.id());
        let held = (
            cqs[0].hold_arrivals(),
            (!qp.has_one_cq()).then(|| cqs[1].hold_arrivals()),
        );
        live.handle.destroy()?;
        qp.end(&live.tables, Ending::Gone);
        drop(held);
        self.live = None;
        qp.context().inbox().withdraw(qp.id);
        if qp.typed {
            registry::remove(qp.id);
        }
        Ok(())
    }
}

impl<L: Level> Shared<L> {
    pub(super) fn new(
        identity: Identity<L>,
        handle: Handle,
        backing: Backing,
        binding: Binding,
    ) -> (Arc<Self>, SendSlots<L>, RecvSlots<L>) {
        let (tables, send_slots, recv_slots) = identity.attach();
        let state = State {
            live: Some(Live {
                handle,
                tables,
                _backing: backing,
                kept: None,
            }),
            set: QpState::Reset,
            failed_at: None,
            aborted: None,
            resets: 0,
            binding,
            groups: Groups::default(),
        };
        let shared = Arc::new(Self {
            state: Mutex::new(state),
            identity,
            epoch: Epoch::current(),
        });
        if shared.identity.typed {
            registry::insert(shared.identity.id, Arc::downgrade(&shared) as _);
        }
        (shared, send_slots, recv_slots)
    }

    /// The state. A forked child gets none: the queue pair is its parent's, and so is the lock.
    pub(super) fn lock(&self) -> Result<MutexGuard<'_, State<L>>> {
        if !self.epoch.is_current() {
            let message = "the queue pair belongs to the process that this one was forked from";
            return Err(Error::new(ErrorKind::InvalidState, message));
        }
        Ok(lock(&self.state))
    }

    /// Keeps `lent` for as long as the adapter may read it.
    pub(super) fn keep(&self, lent: impl Any + Send) {
        match self.lock() {
            Ok(mut state) => {
                if let Some(live) = &mut state.live {
                    live.kept = Some(Box::new(lent));
                }
            }
            Err(_) => mem::forget(lent),
        }
    }

    /// Resets the queue pair, and lets `restart` give the halves their new slots.
    pub(super) fn reset(&self, restart: impl FnOnce(SendSlots<L>, RecvSlots<L>)) -> Result<()> {
        let (qp, mut state) = (&self.identity, self.lock()?);
        let before = state.set;
        state.flush_shared_receives(qp);
        let live = state.live.as_mut().ok_or_else(closed)?;
        let reset = || qp.move_to(live, QpState::Reset);
        // rxe lets a queue pair that is still draining go to the error state only.
        reset().or_else(|error| match before {
            QpState::SendDraining => qp.move_to(live, QpState::Error).and_then(|()| reset()),
            _ => Err(error),
        })?;
        if qp.context().provider().needs_second_reset() {
            // The adapter has let go already, so the reset must be seen through.
            let _ = reset();
        }
        qp.end(&live.tables, Ending::Gone);
        let (tables, send_slots, recv_slots) = qp.attach();
        live.tables = tables;
        restart(send_slots, recv_slots);
        (state.set, state.failed_at, state.aborted) = (QpState::Reset, None, None);
        qp.context().inbox().restart(qp.id);
        state.resets += 1;
        state.binding.renew_psn();
        Ok(())
    }

    pub(super) fn leave_groups_and_destroy(&self) -> Result<()> {
        let Ok(mut state) = self.lock() else {
            return Ok(());
        };
        if let Ok(handle) = state.kernel_handle() {
            state.groups.detach_all(self.identity.context(), handle);
        }
        state.destroy(&self.identity)
    }
}

impl<L: Level> Abort for Shared<L> {
    fn abort(&self, why: &dyn std::fmt::Display) -> Result<()> {
        let (qp, mut state) = (&self.identity, self.lock()?);
        let Some(live) = state.live.as_ref().filter(|_| state.aborted.is_none()) else {
            return Ok(());
        };
        live.tables.close();
        state.flush_shared_receives(qp);
        // rxe lets a queue pair that is draining go to this state only. Others don't allow it.
        let _ = qp.move_to(live, QpState::Error);
        match qp.move_to(live, QpState::Reset) {
            Err(error) if error.kind() != ErrorKind::DeviceGone => return Err(error),
            _ => qp.end(&live.tables, Ending::Aborted),
        }
        let message = format!("the queue pair was aborted ({why}), and needs a reset");
        state.aborted = Some(Error::new(ErrorKind::InvalidState, message));
        Ok(())
    }

    fn reports_to(&self, cq: ObjectId) -> bool {
        [self.identity.send_cq.id(), self.identity.recv_cq.id()].contains(&cq)
    }

    fn context(&self) -> &Context {
        self.identity.context()
    }
}

impl<L: Level> Drop for Shared<L> {
    fn drop(&mut self) {
        // Nobody hears of a failure here, so a passing one gets a second try.
        let destroy = || self.leave_groups_and_destroy();
        let _ = destroy().or_else(|_| destroy());
        let state = self.state.get_mut();
        // If it is still there, the adapter may use its memory, or that memory is the parent's.
        mem::forget(
            state
                .unwrap_or_else(|poisoned| poisoned.into_inner())
                .live
                .take(),
        );
    }
}
