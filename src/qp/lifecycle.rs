//! A queue pair's state, and what each change of it means for the slots and the CQs.
//!
//! Buffers go back to their owners only once the adapter has stopped using them, which a destroy or a
//! move to the reset state guarantees. The error state does not: its flush is asynchronous, and
//! skips unsignalled requests that had succeeded. So an abort goes through both.
//! On iWARP the move to the error state is itself synchronous, and final.

use std::any::Any;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use uverbs_abi::verbs::QpAttrMask;
use uverbs_providers::{Backing, Quirks, RateLimit};

use super::binding::Binding;
use super::identity::{Identity, RecvSlots, SendSlots, Tables};
use super::last_wqe::{self, Failure};
use super::multicast::Groups;
use super::registry::{self, Abort};
use super::{QpAttributes, QpChanges, QpState, explain};
use crate::command::{self, Handle};
use crate::poll::Ending;
use crate::sys::{Epoch, lock};
use crate::{Context, CqHandle, Error, ErrorKind, Gid, Level, ObjectId, Result};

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
        self.modify_paced(qp, changes, RateLimit::default())
    }

    /// `limit` counts if the changes' mask says so.
    pub(super) fn modify_paced(
        &mut self,
        qp: &Identity<L>,
        changes: &QpChanges,
        limit: RateLimit,
    ) -> Result<()> {
        self.check_usable()?;
        if changes.new_state() == Some(QpState::Reset) {
            let message = "a reset needs both halves of the queue pair: call QueuePair::reset";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        if qp.typed {
            explain::check_mtu(qp.context(), self.binding.port, changes)?;
        }
        let live = self.live()?;
        qp.submit(&live.handle, changes, limit).map_err(|error| {
            let now = self.query(qp).map_or(self.set, |found| found.state());
            explain::failed_modify(error, qp.context(), qp.transport, now, changes)
        })?;

        if let Some(state) = changes.new_state() {
            self.enter(qp, state)?;
            if state == QpState::Error && qp.has(Quirks::POSTS_ONLY_WHEN_READY) {
                self.live()?.tables.close();
            }
        }
        if changes.mask().contains(QpAttrMask::PORT) {
            self.binding.move_to(changes.0.port_num);
        }
        Ok(())
    }

    /// Sends changes to the kernel, and takes no note of them.
    pub(super) fn submit(&self, qp: &Identity<L>, changes: &QpChanges) -> Result<()> {
        qp.submit(&self.live()?.handle, changes, RateLimit::default())
    }

    /// Records that the QP is in `state`, and opens the queues that take requests there.
    pub(super) fn enter(&mut self, qp: &Identity<L>, state: QpState) -> Result<()> {
        let tables = &self.live()?.tables;
        tables.receives.set_open(true);
        let flushes_sends = qp.typed || !qp.has(Quirks::NO_EARLY_POSTS);
        if state == QpState::ReadyToSend || state == QpState::Error && flushes_sends {
            tables.sends.set_open(true);
        }
        self.set = state;
        if state == QpState::Error {
            self.failed_at.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    pub(super) fn query(&self, qp: &Identity<L>) -> Result<QpAttributes> {
        let wanted = match qp.has(Quirks::ONLY_DATAGRAMS) {
            true => uverbs_abi::efa::command::QUERYABLE,
            false => QpAttrMask::all() - QpAttrMask::RATE_LIMIT,
        };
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
            let fail = Failure::Now(|| {
                qp.has_room_for_flush(&live.tables)
                    && qp.move_to(&live.handle, QpState::Error).is_ok()
            });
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
        let held: Vec<_> = qp
            .cqs()
            .into_iter()
            .map(CqHandle::block_attaching)
            .collect();
        live.handle.destroy()?;
        let unclaimed = qp.detach(&live.tables, Ending::Gone);
        drop((held, unclaimed));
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

    /// Keeps `retained` for as long as the adapter may read it.
    pub(super) fn keep(&self, retained: impl Any + Send) {
        match self.lock() {
            Ok(mut state) => {
                if let Some(live) = &mut state.live {
                    live.kept = Some(Box::new(retained));
                }
            }
            Err(_) => mem::forget(retained),
        }
    }

    /// Resets the queue pair, and lets `restart` give the halves their new slots.
    pub(super) fn reset(&self, restart: impl FnOnce(SendSlots<L>, RecvSlots<L>)) -> Result<()> {
        let (qp, mut state) = (&self.identity, self.lock()?);
        if qp.has(Quirks::IWARP) {
            return match qp.typed {
                true => Err(Error::unsupported("resetting a queue pair")
                    .with_advice("an iWARP queue pair is connected once: make a new one")),
                // The kernel ignores it, so the rings must stay as they are.
                false => qp.move_to(&state.live()?.handle, QpState::Reset),
            };
        }
        let before = state.set;
        state.flush_shared_receives(qp);
        let live = state.live.as_mut().ok_or_else(closed)?;
        let reset = || qp.move_to(&live.handle, QpState::Reset);
        let may_be_draining =
            before == QpState::SendDraining && qp.has(Quirks::NO_RESET_WHILE_DRAINING);
        reset().or_else(|error| match may_be_draining {
            true => qp
                .move_to(&live.handle, QpState::Error)
                .and_then(|()| reset()),
            false => Err(error),
        })?;
        if qp.has(Quirks::NEEDS_SECOND_RESET) {
            // The first has stopped the adapter, so a failure here must not fail the reset.
            let _ = reset();
        }
        qp.detach(&live.tables, Ending::Gone);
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
        // Some drivers let a draining queue pair go to this state only. Some states don't allow it.
        let _ = qp.move_to(&live.handle, QpState::Error);
        let stopped = if qp.has(Quirks::IWARP) {
            QpState::Error
        } else {
            QpState::Reset
        };
        match qp.move_to(&live.handle, stopped) {
            Err(error) if error.kind() != ErrorKind::DeviceGone => return Err(error),
            _ => drop(qp.detach(&live.tables, Ending::Aborted)),
        }
        let message = format!("the queue pair was aborted ({why}), and needs a reset");
        state.aborted = Some(Error::new(ErrorKind::InvalidState, message));
        Ok(())
    }

    fn reports_to(&self, cq: ObjectId) -> bool {
        self.identity.cqs().iter().any(|own| own.id() == cq)
    }

    fn context(&self) -> &Context {
        self.identity.context()
    }
}

impl<L: Level> Drop for Shared<L> {
    fn drop(&mut self) {
        // `Drop` can't report errors, so retry once.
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
