//! Making a completion queue.

use std::marker::PhantomData;
use std::sync::Arc;

use uverbs_abi::verbs::CqFlags;
use uverbs_providers::{CqCreated, CqRequest, DriverData, RingAllocator};

use super::handle::Events;
use super::{CompletionChannel, CompletionQueue, CqHandle};
use crate::poll::Reader;
use crate::sys::memlock::pinning_rings;
use crate::{Capabilities, Context, Error, ErrorKind, Level, ObjectId, Raw, Result, Safe, command};

/// The options of a new [`CompletionQueue`], from [`Context::cq_builder`].
#[doc(alias = "ibv_cq_init_attr_ex")]
#[derive(Clone, Debug)]
#[must_use]
pub struct CqBuilder<L: Level = Safe> {
    options: Options,
    level: PhantomData<L>,
}

#[derive(Clone, Debug)]
struct Options {
    context: Context,
    request: CqRequest,
    own_channel: bool,
    channel: Option<CompletionChannel>,
    vector: u32,
    flags: CqFlags,
    allocator: Option<Arc<dyn RingAllocator>>,
}

impl Context {
    /// Makes a CQ of the safe level, for at least `capacity` completions.
    #[doc(alias = "ibv_create_cq")]
    pub fn create_cq(&self, capacity: u32) -> Result<CompletionQueue> {
        self.cq_builder(capacity).build()
    }

    /// Starts on a CQ for at least `capacity` completions.
    #[doc(alias = "ibv_create_cq_ex")]
    pub fn cq_builder(&self, capacity: u32) -> CqBuilder {
        let options = Options {
            context: self.clone(),
            request: CqRequest::new(capacity),
            own_channel: false,
            channel: None,
            vector: 0,
            flags: CqFlags::empty(),
            allocator: None,
        };
        CqBuilder {
            options,
            level: PhantomData,
        }
    }
}

impl<L: Level> CqBuilder<L> {
    /// Makes it a CQ of the [`Raw`] level, as its queue pairs then are.
    pub fn raw(self) -> CqBuilder<Raw> {
        CqBuilder {
            options: self.options,
            level: PhantomData,
        }
    }

    /// Gives it a channel of its own, so that [`wait`](CompletionQueue::wait) sleeps, and tasks
    /// can await it.
    pub fn own_channel(mut self) -> Self {
        (self.options.own_channel, self.options.channel) = (true, None);
        self
    }

    /// Sends its events to a channel that other CQs may share, and that the caller reads.
    pub fn channel(mut self, channel: &CompletionChannel) -> Self {
        (self.options.own_channel, self.options.channel) = (false, Some(channel.clone()));
        self
    }

    /// Chooses the interrupt vector for its events. The default is 0.
    pub fn vector(mut self, vector: u32) -> Self {
        self.options.vector = vector;
        self
    }

    /// Has the adapter stamp each completion with its clock.
    pub fn timestamps(mut self) -> Self {
        self.options.flags |= CqFlags::TIMESTAMP_COMPLETION;
        self
    }

    /// Uses 128-byte entries, in which [64 bytes of payload](crate::QpBuilder::scatter_to_cqe) fit.
    pub fn wide_entries(mut self) -> Self {
        self.options.request.wide_entries = true;
        self
    }

    /// Has the adapter write on when the CQ is full, for a program that reads the ring itself.
    pub(crate) fn ignore_overrun(mut self) -> Self {
        self.options.flags |= CqFlags::IGNORE_OVERRUN;
        self
    }

    pub(crate) fn allocator(mut self, allocator: Arc<dyn RingAllocator>) -> Self {
        self.options.allocator = Some(allocator);
        self
    }

    /// On an EFA, keeps the GIDs of senders for which there is no address handle.
    pub(crate) fn source_gids(mut self) -> Self {
        self.options.request.source_gids = true;
        self
    }

    /// Makes the CQ.
    pub fn build(self) -> Result<CompletionQueue<L>> {
        let mut options = self.options;
        options.request.has_channel = options.own_channel || options.channel.is_some();
        let context = &options.context;
        options.check()?;
        let events = match &options.channel {
            Some(channel) => Events::Shared(channel.clone()),
            None if options.own_channel => Events::Own(context.create_channel()?),
            None => Events::Nowhere,
        };

        let (id, mut handle) = (ObjectId::next(), None);
        let submit = &mut |entries, data: DriverData<'_>| {
            let cq = command::CreateCq {
                id,
                entries,
                comp_channel: events.channel().map(CompletionChannel::kernel_fd),
                comp_vector: options.vector,
                flags: options.flags,
                driver_attribute: context.provider().create_cq_attribute(),
            };
            let (made, entries) = command::create_cq(context.channel(), &cq, data)?;
            let handle = handle.insert(made).id();
            Ok(CqCreated { handle, entries })
        };
        let new = pinning_rings(|| match options.allocator.clone() {
            Some(allocator) => {
                (context.extensions()?).create_lent_cq(&options.request, allocator, submit)
            }
            None => context.provider().create_cq(&options.request, submit),
        })?;
        let handle = handle.ok_or_else(Error::not_submitted)?;

        let reader = Reader::new(new.ring, new.capacity).on(context.channel());
        let state = Arc::clone(reader.gate());
        Ok(CompletionQueue {
            reader,
            capacity: new.capacity,
            handle: CqHandle::new(context, id, handle, new.control.into(), state, events),
        })
    }
}

impl Options {
    fn check(&self) -> Result<()> {
        check_capacity(&self.context, self.request.entries)?;
        let last_vector = self.context.completion_vectors().saturating_sub(1);
        Error::check_limit("the completion vector", self.vector, last_vector)?;
        if self.flags.contains(CqFlags::TIMESTAMP_COMPLETION)
            && !self
                .context
                .attributes()
                .capabilities()
                .contains(Capabilities::TIMESTAMPS)
        {
            return Err(Error::unsupported("stamping completions with the time"));
        }
        match &self.channel {
            Some(channel) => self.context.check_same("the channel", channel.context()),
            None => Ok(()),
        }
    }
}

pub(super) fn check_capacity(context: &Context, capacity: u32) -> Result<()> {
    if capacity == 0 {
        let message = "a completion queue needs a capacity of at least 1";
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    let limit = context.attributes().max_cqe();
    Error::check_limit("the completion queue's capacity", capacity, limit)
}
