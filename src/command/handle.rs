//! Ownership of a kernel object.

use std::sync::Arc;

use uverbs_abi::ioctl::{AttrId, MethodId, Request, method};
use uverbs_abi::verbs::DestroyCqResp;
use uverbs_providers::{DriverObject, KernelObject};

use super::run;
use crate::memory::Epoch;
use crate::sys::Channel;
use crate::{ErrorKind, Result};

/// The kinds of object, which differ in how they are destroyed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Pd,
    Mr,
    Mw,
    Dm,
    Ah,
    Cq,
    Qp,
    Srq,
    Driver(DriverObject),
}

/// A kernel object, which is destroyed on drop. It keeps its device open.
#[derive(Debug)]
pub(crate) struct Handle {
    channel: Arc<Channel>,
    kind: Kind,
    id: u32,
    /// The process that must destroy the object, until that is done.
    owner: Option<Epoch>,
}

impl Handle {
    pub(super) fn new(channel: &Arc<Channel>, kind: Kind, id: u32) -> Self {
        Self {
            channel: Arc::clone(channel),
            kind,
            id,
            owner: Some(Epoch::current()),
        }
    }

    /// The number by which commands name the object.
    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    pub(crate) fn channel(&self) -> &Arc<Channel> {
        &self.channel
    }

    /// Destroys the object. After a failure it still exists, and this can be called again.
    ///
    /// Nothing is left to do after a success, once the device has been removed, or in a forked
    /// child, where the object is the parent's.
    pub(crate) fn destroy(&mut self) -> Result<()> {
        if self.owner.is_some_and(Epoch::is_current) {
            match self.submit_destroy() {
                Err(error) if error.kind() != ErrorKind::DeviceGone => return Err(error),
                _ => self.owner = None,
            }
        }
        Ok(())
    }

    /// Destroys the object where nobody can be told of a failure, which therefore gets a second try.
    /// Says whether it is gone.
    pub(crate) fn retire(&mut self) -> bool {
        self.destroy().is_ok() || self.destroy().is_ok()
    }

    fn submit_destroy(&self) -> Result<()> {
        let id = self.id;
        let call = |method: MethodId, handle: AttrId| {
            let mut request = Request::new(method);
            request.handle(handle, id);
            request
        };
        macro_rules! call {
            ($method:ident $(, $response:expr)?) => {{
                #[allow(unused_mut)]
                let mut request = call(method::$method::ID, method::$method::HANDLE);
                $(request.output(method::$method::RESP, $response);)?
                request
            }};
        }
        // The kernel insists on telling how many events a queue had: two counts for a CQ, else one.
        let events = &mut DestroyCqResp::default();
        let (doing, mut request) = match self.kind {
            Kind::Pd => ("free the protection domain", call!(destroy_pd)),
            Kind::Mr => ("deregister the memory region", call!(destroy_mr)),
            Kind::Mw => ("free the memory window", call!(destroy_mw)),
            Kind::Dm => ("free the device memory", call!(free_dm)),
            Kind::Ah => ("destroy the address handle", call!(destroy_ah)),
            Kind::Cq => ("destroy the completion queue", call!(destroy_cq, events)),
            Kind::Qp => (
                "destroy the queue pair",
                call!(destroy_qp, &mut events.async_events_reported),
            ),
            Kind::Srq => (
                "destroy the shared receive queue",
                call!(destroy_srq, &mut events.async_events_reported),
            ),
            Kind::Driver(driver) => {
                let (object, method) = (driver.object, driver.destroy_method);
                let request = call(MethodId { object, method }, AttrId(driver.handle_attribute));
                ("destroy the driver's object", request)
            }
        };
        run(&self.channel, doing, &mut request)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // What can't be destroyed now goes when the device is closed.
        let _ = self.destroy();
    }
}

impl KernelObject for Handle {
    fn handle(&self) -> u32 {
        self.id
    }
}
