//! The uverbs core: what Linux does with a request before a driver sees it, with the same errors.

mod address;
mod arguments;
mod cq;
mod destroy;
mod dispatch;
mod driver_methods;
mod handles;
mod import;
mod modify;
mod qp;
mod query;
mod region;
mod srq;
mod xrc;

use std::os::fd::{AsFd, IntoRawFd};
use std::sync::Arc;

use arguments::Command;
use handles::Handles;
use uverbs_abi::ioctl::method::{async_event_alloc, get_context};
use uverbs_abi::ioctl::{AttrId, DecodeError, Message};
use uverbs_abi::verbs::CoreSupport;

pub(crate) use self::xrc::Xrcd;
use crate::kernel::Hca;
use crate::kernel::events::{EventFile, EventQueue, Subscriber};
use crate::kernel::model::{Driver, DriverData};
use crate::kernel::queues::FileId;
use crate::transport::Transport;
use crate::{Errno, Result};

/// Interrupt vectors that a completion queue can choose from.
const COMPLETION_VECTORS: u32 = 4;

/// The kernel's state for one open file.
pub(crate) struct Session {
    pub id: FileId,
    /// There from the file's first command on, which must ask for a context.
    driver: Option<Box<dyn Driver>>,
    handles: Handles,
    channels: Vec<EventFile>,
    async_files: Vec<EventFile>,
    /// Where the events go of an object that names no descriptor: to the first one opened.
    default_events: Option<Arc<EventQueue>>,
}

fn refusal(error: DecodeError) -> Errno {
    Errno::from_raw_os_error(uverbs_abi::Errno::from(error).0)
}

impl Session {
    pub(crate) fn new(id: FileId) -> Self {
        Self {
            id,
            driver: None,
            handles: Handles::default(),
            channels: Vec::new(),
            async_files: Vec::new(),
            default_events: None,
        }
    }

    pub(crate) fn driver(&mut self) -> Result<&mut dyn Driver> {
        Ok(self.driver.as_mut().ok_or(Errno::INVAL)?.as_mut())
    }

    pub(crate) fn execute(
        &mut self,
        hca: &mut Hca,
        transport: &mut Transport,
        request: &mut [u8],
    ) -> Result<()> {
        let had_context = self.driver.is_some();
        let mut command = Command {
            session: self,
            hca,
            transport,
            message: Message::parse(request).map_err(refusal)?,
            data: DriverData::default(),
            created: None,
            opened: None,
        };
        let outcome = command.run();
        let Command {
            created, opened, ..
        } = command;
        if outcome.is_ok() {
            // The descriptor is the caller's now.
            let _ = opened.map(IntoRawFd::into_raw_fd);
        } else if let Some(handle) = created {
            self.destroy(hca, transport, handle)?;
        } else if !had_context {
            self.driver = None;
        }
        outcome
    }
}

impl Command<'_> {
    fn get_context(&mut self) -> Result<()> {
        let support = CoreSupport::OPTIONAL_MR_ACCESS.bits();
        self.output(get_context::NUM_COMP_VECTORS, &COMPLETION_VECTORS)?;
        self.output(get_context::CORE_SUPPORT, &support)?;
        if self.session.driver.is_some() {
            return Err(Errno::INVAL);
        }
        let open = self.hca.front.config.model.profile().open;
        self.session.driver = Some(open(
            &self.hca.front.config,
            &self.hca.front.host,
            &mut self.data,
        )?);
        Ok(())
    }

    fn alloc_async_events(&mut self) -> Result<()> {
        self.session.driver()?;
        let (mut file, reader) = EventFile::new()?;
        let queue = file.queue(reader.as_fd())?;
        self.session.async_files.push(file);
        self.session
            .default_events
            .get_or_insert_with(|| Arc::clone(&queue));
        self.hca.front.listeners.push((self.session.id, queue));
        let fd = self.hand_over(reader);
        self.message.set_created(async_event_alloc::FD_HANDLE, fd);
        Ok(())
    }

    /// Where a new object's asynchronous events go, by its descriptor and name attributes.
    fn subscriber(&mut self, fd: AttrId, user_handle: AttrId) -> Result<Subscriber> {
        let queue = match self.fd(fd)? {
            Some(fd) => Some(EventFile::find(&mut self.session.async_files, fd)?),
            None => self.session.default_events.clone(),
        };
        Ok(Subscriber::new(queue, self.number(user_handle)?))
    }
}
