//! Asynchronous events: what happens to ports and queues outside any request.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use uverbs_abi::verbs::{AsyncEventDesc, EventType};

use crate::qp::registry;
use crate::{Context, Error, ObjectId, Result, command};

/// Something that happened to a device, to one of its ports, or to a queue.
///
/// A port is named by its number, and a queue by its [`ObjectId`]. No event needs acknowledging.
#[doc(alias = "ibv_async_event", alias = "ibv_event_type")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AsyncEvent {
    /// The device failed or was removed. Drop everything that was made on it.
    DeviceFatal,
    /// The port became active.
    PortActive(u8),
    /// The port stopped being active.
    PortDown(u8),
    /// The port's LID changed.
    LidChanged(u8),
    /// The port's GID table changed.
    GidChanged(u8),
    /// The port's P_Key table changed.
    PkeyChanged(u8),
    /// Another subnet manager took the port over.
    SubnetManagerChanged(u8),
    /// The subnet manager asks the port's users to renew their subscriptions.
    ClientReregister(u8),
    /// The completion queue overran or failed, and is of no further use.
    CqError(ObjectId),
    /// The queue pair failed in a way that no completion could report.
    QpFatal(ObjectId),
    /// The peer sent the queue pair an invalid request.
    QpRequestError(ObjectId),
    /// The peer asked the queue pair for memory that it has no right to.
    QpAccessError(ObjectId),
    /// The queue pair got its first packet while not yet ready to send.
    CommunicationEstablished(ObjectId),
    /// The queue pair's send queue has drained.
    SendQueueDrained(ObjectId),
    /// The queue pair moved to its alternate path.
    PathMigrated(ObjectId),
    /// The queue pair could not move to its alternate path.
    PathMigrationError(ObjectId),
    /// The failed queue pair will take nothing more from its shared receive queue.
    LastWqeReached(ObjectId),
    /// The shared receive queue failed.
    SrqError(ObjectId),
    /// The shared receive queue fell below the limit that it was armed with.
    SrqLimitReached(ObjectId),
}

impl AsyncEvent {
    /// `None` for a kind of event that only a later kernel or another kind of object has.
    fn decode(raw: &AsyncEventDesc) -> Option<Self> {
        // The kernel writes a port's number into the element's low byte.
        let port = raw.element as u8;
        let object = ObjectId::from_user_handle(raw.element);
        Some(match EventType::from_raw(raw.event_type)? {
            EventType::DeviceFatal => Self::DeviceFatal,
            EventType::PortActive => Self::PortActive(port),
            EventType::PortErr => Self::PortDown(port),
            EventType::LidChange => Self::LidChanged(port),
            EventType::GidChange => Self::GidChanged(port),
            EventType::PkeyChange => Self::PkeyChanged(port),
            EventType::SmChange => Self::SubnetManagerChanged(port),
            EventType::ClientReregister => Self::ClientReregister(port),
            EventType::CqErr => Self::CqError(object),
            EventType::QpFatal => Self::QpFatal(object),
            EventType::QpReqErr => Self::QpRequestError(object),
            EventType::QpAccessErr => Self::QpAccessError(object),
            EventType::CommEst => Self::CommunicationEstablished(object),
            EventType::SqDrained => Self::SendQueueDrained(object),
            EventType::PathMig => Self::PathMigrated(object),
            EventType::PathMigErr => Self::PathMigrationError(object),
            EventType::QpLastWqeReached => Self::LastWqeReached(object),
            EventType::SrqErr => Self::SrqError(object),
            EventType::SrqLimitReached => Self::SrqLimitReached(object),
            EventType::WqFatal | EventType::DeviceSpeedChange => return None,
        })
    }
}

/// The asynchronous events of a context, from the moment that it was opened.
///
/// Each event goes to one reader, however many of these there are. The descriptor is readable
/// while an event waits, so any event loop can watch it.
///
/// ```
/// use uverbs::AsyncEvent;
/// use uverbs::emulator::{Emulator, Model};
///
/// let emulator = Emulator::new(Model::Mlx5)?;
/// let events = emulator.open()?.events()?;
/// emulator.set_port_up(false);
/// assert_eq!(events.wait(None)?, AsyncEvent::PortDown(1));
/// # Ok::<(), uverbs::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct AsyncEvents(pub(crate) Context);

impl AsyncEvents {
    /// The next event, if one is waiting.
    ///
    /// # Errors
    ///
    /// Once the device has been removed and its last event read. So do the calls that wait.
    pub fn try_next(&self) -> Result<Option<AsyncEvent>> {
        while let Some(raw) = self.0.inbox().try_next()? {
            let Some(event) = AsyncEvent::decode(&raw) else {
                continue;
            };
            match event {
                AsyncEvent::CqError(cq) => registry::on_cq_overrun(cq),
                AsyncEvent::DeviceFatal => registry::on_device_failure(&self.0),
                _ => {}
            }
            return Ok(Some(event));
        }
        Ok(None)
    }

    /// Sleeps until there is an event, for ever or until [`TimedOut`](crate::ErrorKind::TimedOut).
    #[doc(alias = "ibv_get_async_event")]
    pub fn wait(&self, timeout: impl Into<Option<Duration>>) -> Result<AsyncEvent> {
        command::wait_for(self.as_fd(), timeout.into(), || self.try_next())?
            .ok_or_else(|| Error::timed_out("asynchronous event"))
    }
}

impl AsFd for AsyncEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.inbox().as_fd()
    }
}

impl Context {
    /// A reader of this context's asynchronous events.
    ///
    /// # Errors
    ///
    /// If the process is out of descriptors.
    pub fn events(&self) -> Result<AsyncEvents> {
        self.inbox().open_for_reading()?;
        Ok(AsyncEvents(self.clone()))
    }
}
