//! The part of a CQ that its queue pairs share.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use uverbs_abi::verbs::ExModifyCq;
use uverbs_providers::CqControl;

use super::CompletionChannel;
use crate::command::Handle;
use crate::poll::{Backlog, CqState, Ending, Gate, Owner, Route};
use crate::sys::Epoch;
use crate::sys::lock;
use crate::{Context, Error, ErrorKind, Level, ObjectId, Result, Safe};

/// Names a [`CompletionQueue`](crate::CompletionQueue) on any thread, to make queue pairs or to wake
/// its waiter.
#[derive(Debug)]
pub struct CqHandle<L: Level = Safe>(Arc<Shared<L>>);

#[derive(Debug)]
struct Shared<L: Level> {
    id: ObjectId,
    /// `None` once destroyed.
    kernel: Option<(Handle, Arc<dyn CqControl>)>,
    state: Arc<Gate<CqState<L>>>,
    /// Held from before a queue pair is destroyed until it is detached.
    attaching: Mutex<()>,
    /// Whether an XRC domain's queue has ever reported here.
    serves_xrc: AtomicBool,
    events: Events,
    /// Set by `wake`, until a wait has ended for it.
    woken: AtomicBool,
    context: Context,
    epoch: Epoch,
}

/// Where a CQ's events go.
#[derive(Clone, Debug)]
pub(super) enum Events {
    Nowhere,
    /// To a channel that nobody else reads.
    Own(CompletionChannel),
    Shared(CompletionChannel),
}

impl Events {
    pub(super) fn channel(&self) -> Option<&CompletionChannel> {
        match self {
            Self::Nowhere => None,
            Self::Own(channel) | Self::Shared(channel) => Some(channel),
        }
    }
}

impl<L: Level> CqHandle<L> {
    pub(super) fn new(
        context: &Context,
        id: ObjectId,
        handle: Handle,
        control: Arc<dyn CqControl>,
        state: Arc<Gate<CqState<L>>>,
        events: Events,
    ) -> Self {
        if let Some(channel) = events.channel() {
            channel.join(id, &control);
        }
        Self(Arc::new(Shared {
            id,
            kernel: Some((handle, control)),
            state,
            attaching: Mutex::new(()),
            serves_xrc: AtomicBool::new(false),
            events,
            woken: AtomicBool::new(false),
            context: context.clone(),
            epoch: Epoch::current(),
        }))
    }

    /// The name by which events refer to the CQ.
    pub fn id(&self) -> ObjectId {
        self.0.id
    }

    /// The open device.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Ends the CQ's present wait, or else its next one, with
    /// [`Interrupted`](ErrorKind::Interrupted). Calls before that count as one.
    ///
    /// Completions stay in the CQ. A channel that the CQ shares gets an event for it.
    ///
    /// ```
    /// # let (_pool, mut a, _b) = uverbs::doctest::pair()?;
    /// let handle = a.cq.handle().clone();
    /// std::thread::spawn(move || handle.wake());
    /// assert_eq!(a.cq.wait(None).unwrap_err().kind(), uverbs::ErrorKind::Interrupted);
    /// # Ok::<(), uverbs::Error>(())
    /// ```
    pub fn wake(&self) {
        self.0.woken.swap(true, Ordering::Release);
        if let Some(channel) = self.channel() {
            channel.wake(self.0.id);
        }
    }

    /// Fails once for the calls of `wake` so far.
    #[inline]
    pub(crate) fn check_woken(&self) -> Result<()> {
        let woken = &self.0.woken;
        if woken.load(Ordering::Relaxed) && woken.swap(false, Ordering::Acquire) {
            let message = "the wait for a completion was ended by CqHandle::wake";
            return Err(Error::new(ErrorKind::Interrupted, message));
        }
        Ok(())
    }

    /// The kernel's handle.
    pub(crate) fn kernel_handle(&self) -> Result<u32> {
        let closed = || Error::new(ErrorKind::InvalidState, "the completion queue is closed");
        Ok(self.0.kernel.as_ref().ok_or_else(closed)?.0.id())
    }

    /// Lets an event wait for `count` completions or `period` microseconds.
    pub(crate) fn moderate(&self, mask: u32, count: u16, period: u16) -> Result<()> {
        let change = ExModifyCq {
            cq_handle: self.kernel_handle()?,
            attr_mask: mask,
            cq_count: count,
            cq_period: period,
            reserved: 0,
        };
        crate::command::modify_cq(self.context().channel(), &change)
    }

    pub(super) fn channel(&self) -> Option<&CompletionChannel> {
        self.0.events.channel()
    }

    pub(crate) fn own_channel(&self) -> Option<&CompletionChannel> {
        self.channel()
            .filter(|_| matches!(self.0.events, Events::Own(_)))
    }

    /// Blocks [`attach`](Self::attach). The kernel can give a number out again the moment that it
    /// is free, and the old owner must be detached first.
    pub(crate) fn block_attaching(&self) -> MutexGuard<'_, ()> {
        lock(&self.0.attaching)
    }

    pub(crate) fn attach(&self, owner: Owner, route: Route<L::Held>) {
        let in_turn = self.block_attaching();
        let _unclaimed = match owner {
            Owner::Srq(_) => {
                self.0.serves_xrc.store(true, Ordering::Relaxed);
                None
            }
            // An XRC target, of any process, may have had the number and left CQEs behind.
            Owner::Qp(_) if self.0.serves_xrc.load(Ordering::Relaxed) => {
                self.detach(owner, Ending::Aborted)
            }
            Owner::Qp(_) => None,
        };
        self.0.state.visit().poller.attach(owner, route);
        // Dropping buffers runs the caller's code, which may make a queue pair.
        drop(in_turn);
    }

    /// Takes the owner's CQEs out of the ring, and completes the rest of its requests, which the
    /// adapter must have stopped using. Returns [what nobody will poll](CqState::take_unclaimed).
    pub(crate) fn detach(&self, owner: Owner, ending: Ending) -> Option<Backlog<L>> {
        let (_, control) = self.0.kernel.as_ref()?;
        let mut state = self.0.state.visit();
        state.detach(&control.produced(), owner, ending);
        let unclaimed = state.take_unclaimed();
        drop(state);
        // The completions that this brings have no CQE to wake a sleeper.
        if let Some(channel) = self.channel()
            && (L::HOLDS_BUFFERS || ending == Ending::Aborted)
        {
            channel.wake(self.0.id);
        }
        unclaimed
    }

    /// Empties the ring, and returns how many CQEs it can take.
    pub(crate) fn make_room(&self) -> u32 {
        let mut state = self.0.state.visit();
        if let Some((_, control)) = &self.0.kernel {
            state.drain_to(&control.produced());
        }
        state.capacity
    }

    /// Frees the slots and buffers of what was not polled, since it never will be.
    pub(super) fn abandon(&self) {
        if self.0.epoch.is_current() {
            self.make_room();
            let mut state = self.0.state.visit();
            state.is_abandoned = true;
            let unclaimed = state.take_unclaimed();
            drop((state, unclaimed));
        }
    }

    pub(super) fn destroy(&mut self) -> Result<()> {
        let busy = || Error::in_use("the completion queue", "handles or queue pairs");
        Arc::get_mut(&mut self.0).ok_or_else(busy)?.destroy()
    }
}

impl<L: Level> Shared<L> {
    fn destroy(&mut self) -> Result<()> {
        if let Some((handle, _)) = &mut self.kernel
            && self.epoch.is_current()
        {
            handle.destroy()?;
            self.context.inbox().withdraw(self.id);
            if let Some(channel) = self.events.channel() {
                channel.leave(self.id);
            }
            self.kernel = None;
        }
        Ok(())
    }
}

impl<L: Level> Drop for Shared<L> {
    fn drop(&mut self) {
        // `Drop` can't report errors, so retry once.
        let _ = self.destroy().or_else(|_| self.destroy());
        // If it is still there, the adapter may write to its ring, or the ring is the parent's.
        mem::forget(self.kernel.take());
    }
}

impl<L: Level> Clone for CqHandle<L> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<L: Level> AsRef<Self> for CqHandle<L> {
    fn as_ref(&self) -> &Self {
        self
    }
}
