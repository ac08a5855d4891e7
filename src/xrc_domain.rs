//! XRC domains.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use uverbs_abi::verbs::OpenXrcd;

use crate::command::{self, Handle};
use crate::{Capabilities, Context, Error, ProtectionDomain, Result};

/// A group of shared receive queues, all of which a peer reaches over one connection.
///
/// The peer's [`Xrc`](crate::Xrc) queue pair connects to an [`XrcTarget`](crate::XrcTarget) of the
/// domain, and each request [names](crate::Request::to_srq) a queue. Clones are the same domain.
///
/// ```
/// # use uverbs::emulator::{Emulator, Model};
/// # let context = Emulator::new(Model::Mlx5)?.open()?;
/// use uverbs::{Request, Xrc};
/// # let (pd, cq, mut arrivals) = (context.alloc_pd()?, context.create_cq(4)?, context.create_cq(4)?);
///
/// let domain = context.create_xrc_domain()?;
/// let mut srq = domain.create_srq(&pd, &arrivals, 16, 1)?;
/// srq.post(7, pd.alloc_buf(64)?)?;
///
/// let (target, mut sender) = (domain.create_target()?, pd.qp_builder(&cq).build::<Xrc>()?);
/// target.connect(&sender.endpoint()?)?;
/// sender.connect(&target.endpoint()?)?;
///
/// sender.post_send(Request::send(b"hello").to_srq(srq.number().unwrap()))?;
/// assert_eq!(arrivals.wait(None)?.cookie(), 7);
/// # Ok::<(), uverbs::Error>(())
/// ```
#[doc(alias = "ibv_xrcd")]
#[derive(Clone, Debug)]
pub struct XrcDomain(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    handle: Handle,
    /// A provider makes every queue pair in a PD. The domain's targets have no use for theirs.
    pd: ProtectionDomain,
}

impl Context {
    /// Makes an XRC domain that no other context can open.
    pub fn create_xrc_domain(&self) -> Result<XrcDomain> {
        self.open_xrcd(OpenXrcd::NO_FILE, libc::O_CREAT)
    }

    /// Opens the XRC domain that `file` stands for on this device, making it if there is none.
    ///
    /// All processes that pass the same file get the same domain. The file's contents don't matter,
    /// and it may be closed at once.
    #[doc(alias = "ibv_open_xrcd")]
    pub fn open_xrc_domain(&self, file: impl AsFd) -> Result<XrcDomain> {
        self.open_xrcd(file.as_fd().as_raw_fd(), libc::O_CREAT)
    }

    /// With the kernel's own arguments.
    pub(crate) fn open_xrcd(&self, fd: i32, oflags: i32) -> Result<XrcDomain> {
        self.require_xrc()?;
        Ok(XrcDomain(Arc::new(Shared {
            handle: command::open_xrcd(self.channel(), fd, oflags)?,
            pd: self.alloc_pd()?,
        })))
    }

    pub(crate) fn require_xrc(&self) -> Result<()> {
        match self.attributes().capabilities().contains(Capabilities::XRC) {
            true => Ok(()),
            false => Err(Error::unsupported("XRC").with_errno(libc::EOPNOTSUPP)),
        }
    }
}

impl XrcDomain {
    /// The open device.
    pub fn context(&self) -> &Context {
        self.0.pd.context()
    }

    /// Closes this handle now, and reports a failure that dropping it would not.
    ///
    /// Fails with [`Busy`](crate::ErrorKind::Busy) if clones, queues or targets still use it. It
    /// then goes with the last of them.
    #[doc(alias = "ibv_close_xrcd")]
    pub fn close(mut self) -> Result<()> {
        self.try_close()
    }

    /// Like `close`, but a busy domain stays usable.
    pub(crate) fn try_close(&mut self) -> Result<()> {
        let busy = || Error::in_use("the XRC domain", "clones, queues or targets");
        Arc::get_mut(&mut self.0).ok_or_else(busy)?.handle.destroy()
    }

    /// The kernel's handle.
    pub(crate) fn handle(&self) -> u32 {
        self.0.handle.id()
    }

    pub(crate) fn pd(&self) -> &ProtectionDomain {
        &self.0.pd
    }
}
