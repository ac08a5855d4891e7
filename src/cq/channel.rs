//! Completion channels: how a thread sleeps until a CQ has something.
//!
//! The kernel's descriptor reports CQEs. Completions that the library makes up, after an abort or
//! a close, have none, so it holds events for those, and an epoll descriptor stands for both.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustix::io::Errno;
use uverbs_abi::verbs::CompEventDesc;
use uverbs_providers::CqControl;

use crate::sys::{HeldEvents, lock};
use crate::{Context, Error, ObjectId, Result, command};

/// Gets an event whenever one of its CQs is [armed](crate::CompletionQueue::arm) and has a new
/// completion. Events may be spurious, and need no acknowledgement.
///
/// Its descriptor is readable while events wait, and suits any event loop: call
/// [`try_next`](Self::try_next) until it gives `None`.
///
/// ```
/// # use uverbs::emulator::{Emulator, Model};
/// # let context = Emulator::new(Model::Mlx5)?.open()?;
/// let channel = context.create_channel()?;
/// let mut cq = context.cq_builder(16).channel(&channel).build()?;
/// # let mut qp = context.alloc_pd()?.create_qp(&cq)?;
/// # qp.connect(&qp.endpoint()?)?;
/// # qp.post_recv(0, ())?;
/// cq.arm()?;
/// qp.post_send(uverbs::Request::send(()))?;
///
/// assert_eq!(channel.wait(None)?, cq.id());
/// assert!(cq.poll().is_some());
/// # Ok::<(), uverbs::Error>(())
/// ```
#[doc(alias = "ibv_comp_channel")]
#[derive(Clone, Debug)]
pub struct CompletionChannel(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    kernel: OwnedFd,
    /// `None` where the caller reads the kernel's descriptor as it is.
    waker: Option<Waker>,
    members: Mutex<HashMap<ObjectId, Weak<dyn CqControl>>>,
    context: Context,
    #[cfg(feature = "tokio")]
    registration: crate::sys::reactor::Registration,
}

#[derive(Debug)]
struct Waker {
    either: OwnedFd,
    woken: Mutex<HeldEvents<ObjectId>>,
}

impl Waker {
    fn new(kernel: &OwnedFd) -> rustix::io::Result<Self> {
        rustix::io::ioctl_fionbio(kernel, true)?;
        let mut woken = HeldEvents::new();
        Ok(Self {
            either: woken.watch_with(kernel.as_fd())?,
            woken: Mutex::new(woken),
        })
    }
}

impl Context {
    /// Makes a completion channel that several CQs can share.
    #[doc(alias = "ibv_create_comp_channel")]
    pub fn create_channel(&self) -> Result<CompletionChannel> {
        let kernel = command::create_comp_channel(self.channel())?;
        let failed = |errno: Errno| Error::os("making a completion channel", errno.raw_os_error());
        let waker = Waker::new(&kernel).map_err(failed)?;
        Ok(CompletionChannel::new(self, kernel, Some(waker)))
    }

    /// A channel whose descriptor is the kernel's own, and blocks until its user says otherwise.
    pub(crate) fn create_kernel_channel(&self) -> Result<CompletionChannel> {
        let kernel = command::create_comp_channel(self.channel())?;
        Ok(CompletionChannel::new(self, kernel, None))
    }
}

impl CompletionChannel {
    fn new(context: &Context, kernel: OwnedFd, waker: Option<Waker>) -> Self {
        Self(Arc::new(Shared {
            kernel,
            waker,
            members: Mutex::default(),
            context: context.clone(),
            #[cfg(feature = "tokio")]
            registration: Default::default(),
        }))
    }

    /// The CQ that the oldest event is about, if there is an event.
    pub fn try_next(&self) -> Result<Option<ObjectId>> {
        if let Some(id) = self.0.waker.as_ref().and_then(|it| lock(&it.woken).pop()) {
            return Ok(Some(id));
        }
        match self.read_event() {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => {
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Sleeps until there is an event, for ever or until [`TimedOut`](crate::ErrorKind::TimedOut).
    #[doc(alias = "ibv_get_cq_event")]
    pub fn wait(&self, timeout: impl Into<Option<Duration>>) -> Result<ObjectId> {
        self.wait_event(timeout.into())?
            .ok_or_else(|| Error::timed_out("completion event"))
    }

    /// Like `wait`, with `None` for a timeout.
    pub(super) fn wait_event(&self, timeout: Option<Duration>) -> Result<Option<ObjectId>> {
        command::wait_for(self.as_fd(), timeout, || self.try_next())
    }

    /// Reads the kernel's descriptor once.
    fn read_event(&self) -> Result<ObjectId> {
        let event: CompEventDesc = command::read_event(self.kernel_fd())?;
        Ok(self.note_event(event.cq_handle))
    }

    /// Accounts for an event that was read from the kernel's descriptor.
    pub(crate) fn note_event(&self, cq_handle: u64) -> ObjectId {
        let id = ObjectId::from_user_handle(cq_handle);
        if let Some(control) = lock(&self.0.members).get(&id).and_then(Weak::upgrade) {
            control.event_delivered();
        }
        id
    }

    /// The open device.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    pub(super) fn kernel_fd(&self) -> BorrowedFd<'_> {
        self.0.kernel.as_fd()
    }

    pub(super) fn join(&self, id: ObjectId, control: &Arc<dyn CqControl>) {
        lock(&self.0.members).insert(id, Arc::downgrade(control));
    }

    pub(super) fn leave(&self, id: ObjectId) {
        lock(&self.0.members).remove(&id);
        if let Some(waker) = &self.0.waker {
            lock(&waker.woken).withdraw(id, |_| true);
        }
    }

    pub(super) fn wake(&self, id: ObjectId) {
        if let Some(waker) = &self.0.waker {
            let mut woken = lock(&waker.woken);
            if !woken.has(id) {
                woken.push(Some(id), id);
            }
        }
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn registration(&self) -> &crate::sys::reactor::Registration {
        &self.0.registration
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.0.waker {
            Some(waker) => waker.either.as_fd(),
            None => self.kernel_fd(),
        }
    }
}
