//! Ownership of a kernel object.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use uverbs_abi::ioctl::{AttrId, MethodId, Request, method};
use uverbs_abi::verbs::DestroyCqResp;
use uverbs_providers::{DriverObject, KernelObject};

use super::run;
use crate::sys::Channel;
use crate::sys::Epoch;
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
    Xrcd,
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
    abandoned: AtomicBool,
}

impl Handle {
    pub(super) fn new(channel: &Arc<Channel>, kind: Kind, id: u32) -> Self {
        Self {
            channel: Arc::clone(channel),
            kind,
            id,
            owner: Some(Epoch::current()),
            abandoned: AtomicBool::new(false),
        }
    }

    /// Leaves the object to other contexts of the same open file, or else to that file's end.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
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
        if self.owner.is_some_and(Epoch::is_current) && !*self.abandoned.get_mut() {
            match self.submit_destroy() {
                Err(error) if error.kind() != ErrorKind::DeviceGone => return Err(error),
                _ => self.owner = None,
            }
        }
        Ok(())
    }

    /// Destroys the object for `Drop`, which can't report errors and so retries once.
    /// Says whether it is gone.
    pub(crate) fn retire(&mut self) -> bool {
        self.destroy().is_ok() || self.destroy().is_ok()
    }

    fn submit_destroy(&self) -> Result<()> {
        macro_rules! of {
            ($method:ident) => {
                (method::$method::ID, method::$method::HANDLE)
            };
        }
        let (doing, (method, handle)) = match self.kind {
            Kind::Pd => ("free the protection domain", of!(destroy_pd)),
            Kind::Mr => ("deregister the memory region", of!(destroy_mr)),
            Kind::Mw => ("free the memory window", of!(destroy_mw)),
            Kind::Dm => ("free the device memory", of!(free_dm)),
            Kind::Ah => ("destroy the address handle", of!(destroy_ah)),
            Kind::Cq => ("destroy the completion queue", of!(destroy_cq)),
            Kind::Qp => ("destroy the queue pair", of!(destroy_qp)),
            Kind::Srq => ("destroy the shared receive queue", of!(destroy_srq)),
            Kind::Xrcd => ("close the XRC domain", of!(destroy_xrcd)),
            Kind::Driver(driver) => {
                let (object, method) = (driver.object, driver.destroy_method);
                let handle = AttrId(driver.handle_attribute);
                (
                    "destroy the driver's object",
                    (MethodId { object, method }, handle),
                )
            }
        };
        // The kernel insists on telling how many events a queue had: two counts for a CQ, else one.
        let (counts, count) = (&mut DestroyCqResp::default(), &mut 0_u32);
        let mut request = Request::new(method);
        request.handle(handle, self.id);
        let request = match self.kind {
            Kind::Cq => request.output(method::destroy_cq::RESP, counts),
            Kind::Qp => request.output(method::destroy_qp::RESP, count),
            Kind::Srq => request.output(method::destroy_srq::RESP, count),
            _ => &mut request,
        };
        run(&self.channel, doing, request)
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
