//! An open device.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, OnceLock, Weak};

use uverbs_providers::{Adapter, DriverData, Provider, Quirks, ThreadDomain, dispatch};

use super::inbox::EventInbox;
use super::port::PortConstants;
use super::{Device, DeviceAttributes};
use crate::Result;
use crate::command::{self, ProviderHost};
use crate::sys::Channel;

/// An open device, from which everything else is made.
///
/// Clones are the same context. It closes once they, and all that was made from them, are dropped.
///
/// ```
/// # use uverbs::emulator::{Emulator, Model};
/// # let device = Emulator::new(Model::Mlx5)?.device();
/// let context = device.open()?;
/// let port = context.default_port()?;
/// let gid = context.default_gid(port.number())?;
/// println!("{} at {} Mb/s", gid.gid(), port.megabits_per_second());
/// # Ok::<(), uverbs::Error>(())
/// ```
#[doc(alias = "ibv_context")]
#[derive(Clone)]
pub struct Context(Arc<Shared>);

struct Shared {
    adapter: Box<dyn Adapter>,
    quirks: Quirks,
    channel: Arc<Channel>,
    events: EventInbox,
    device: Device,
    attributes: DeviceAttributes,
    completion_vectors: u32,
    /// One for each port, from its first query on.
    ports: Box<[OnceLock<PortConstants>]>,
}

impl Context {
    pub(crate) fn open(device: &Device, single_threaded: bool) -> Result<Self> {
        let (provider, mut request) = device.open_request()?;
        request.single_threaded = single_threaded;
        let channel = Arc::new(device.open_channel()?);
        let host = Arc::new(ProviderHost::new(Arc::clone(&channel)));
        let mut completion_vectors = 0;
        let adapter = uverbs_providers::open(&request, host, &mut |data| {
            completion_vectors = command::get_context(&channel, data)?;
            Ok(())
        })?;
        Self::assemble(
            device,
            provider.quirks(),
            channel,
            (adapter, completion_vectors),
        )
    }

    /// A context on an open file that has one already.
    pub(super) fn import(device: &Device, channel: Channel) -> Result<Self> {
        let ((provider, request), channel) = (device.open_request()?, Arc::new(channel));
        let host = Arc::new(ProviderHost::new(Arc::clone(&channel)));
        let imported = dispatch!(AnyProvider, provider, _: P => P::import(&request, host))?;
        let context = Self::assemble(device, provider.quirks(), channel, imported)?;
        context.channel().send_events_to(context.event_fd());
        Ok(context)
    }

    fn assemble(
        device: &Device,
        quirks: Quirks,
        channel: Arc<Channel>,
        (adapter, completion_vectors): (Box<dyn Adapter>, u32),
    ) -> Result<Self> {
        let events = command::open_async_events(&channel)?;
        let mut attributes = command::query_device(&channel, DriverData::default())?;
        if let Some(largest) = adapter.largest_qp() {
            attributes.base.max_qp_wr = attributes.base.max_qp_wr.min(largest.max_send_wr);
        }
        let attributes = DeviceAttributes::new(attributes);
        Ok(Self(Arc::new(Shared {
            ports: (0..attributes.port_count())
                .map(|_| OnceLock::new())
                .collect(),
            events: EventInbox::new(events, !quirks.contains(Quirks::NO_LAST_WQE_EVENT)),
            attributes,
            device: device.clone(),
            adapter,
            quirks,
            channel,
            completion_vectors,
        })))
    }

    /// The device that was opened.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The device's limits and capabilities, as it gave them when it was opened.
    #[doc(alias = "ibv_query_device", alias = "ibv_query_device_ex")]
    pub fn attributes(&self) -> &DeviceAttributes {
        &self.0.attributes
    }

    /// How many interrupts completion queues can be spread over.
    #[doc(alias = "num_comp_vectors")]
    pub fn completion_vectors(&self) -> u32 {
        self.0.completion_vectors
    }

    /// Refuses `what` if it was made on another context.
    pub(crate) fn check_same(&self, what: &str, other: &Self) -> Result<()> {
        if self != other {
            let message = format!("{what} belongs to another context");
            return Err(crate::Error::new(crate::ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    pub(crate) fn alloc_td(&self) -> Result<Option<ThreadDomain>> {
        Ok(self.provider().alloc_td()?)
    }

    pub(super) fn known_port(&self, number: u8) -> Result<&OnceLock<PortConstants>> {
        self.check_port(number)?;
        Ok(&self.0.ports[usize::from(number - 1)])
    }

    pub(crate) fn downgrade(&self) -> WeakContext {
        WeakContext(Arc::downgrade(&self.0))
    }

    pub(crate) fn channel(&self) -> &Arc<Channel> {
        &self.0.channel
    }

    pub(crate) fn provider(&self) -> &dyn Adapter {
        &*self.0.adapter
    }

    pub(crate) fn quirks(&self) -> Quirks {
        self.0.quirks
    }

    /// The open character device. An emulated device has none.
    pub(crate) fn command_fd(&self) -> Option<BorrowedFd<'_>> {
        self.0.channel.fd()
    }

    /// The kernel's descriptor of asynchronous events, for a C program to read.
    pub(crate) fn event_fd(&self) -> BorrowedFd<'_> {
        self.0.events.kernel_fd()
    }

    pub(crate) fn inbox(&self) -> &EventInbox {
        &self.0.events
    }
}

/// A context that isn't kept open.
pub(crate) struct WeakContext(Weak<Shared>);

impl WeakContext {
    pub(crate) fn upgrade(&self) -> Option<Context> {
        self.0.upgrade().map(Context)
    }
}

/// Contexts are equal if they come from the same call of [`Device::open`].
impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Context {}

impl Hash for Context {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context")
            .field(&self.device().name())
            .finish()
    }
}
