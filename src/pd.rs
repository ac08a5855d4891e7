//! Protection domains.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use uverbs_providers::{Domain, RingAllocator};

use crate::command::{self, Handle};
use crate::{Context, Error, ErrorKind, Result};

/// The scope within which queue pairs may use registered memory.
///
/// Clones are the same domain. It lasts until they and all that was made in it are gone.
///
/// ```
/// # use uverbs::emulator::{Emulator, Model};
/// # let context = Emulator::new(Model::Mlx5)?.open()?;
/// let pd = context.alloc_pd()?;
/// let mut qp = pd.create_qp(&context.create_cq(16)?)?;
/// qp.post_recv(0, pd.alloc_buf(4096)?)?;
///
/// let foreign = context.alloc_pd()?.alloc_buf(4096)?;
/// assert!(qp.post_recv(0, foreign).is_err());
/// # Ok::<(), uverbs::Error>(())
/// ```
#[doc(alias = "ibv_pd")]
#[derive(Clone, Debug)]
pub struct ProtectionDomain(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// It may have registrations of its own in the domain, so it goes first.
    provider: Option<Box<dyn Domain>>,
    handle: Handle,
    context: Context,
}

impl Context {
    /// Makes a protection domain.
    #[doc(alias = "ibv_alloc_pd")]
    pub fn alloc_pd(&self) -> Result<ProtectionDomain> {
        let mut handle = None;
        let provider = self.provider().alloc_pd(&mut |data| {
            Ok(handle.insert(command::alloc_pd(self.channel(), data)?).id())
        })?;
        Ok(self.domain(provider, handle.ok_or_else(Error::not_submitted)?))
    }

    /// Takes charge of a domain that another context of the same open file made.
    pub(crate) fn import_pd(&self, handle: u32) -> Result<ProtectionDomain> {
        let provider = self.extensions()?.import_pd(handle)?;
        Ok(self.domain(provider, command::import_pd(self.channel(), handle)))
    }

    fn domain(&self, provider: Box<dyn Domain>, handle: Handle) -> ProtectionDomain {
        ProtectionDomain(Arc::new(Shared {
            provider: Some(provider),
            handle,
            context: self.clone(),
        }))
    }
}

impl ProtectionDomain {
    /// The open device.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Destroys the domain now, and reports a failure that dropping it would not.
    ///
    /// Fails with [`Busy`](ErrorKind::Busy) if clones, queues or regions still use it. It then
    /// goes with the last of them.
    #[doc(alias = "ibv_dealloc_pd")]
    pub fn close(mut self) -> Result<()> {
        self.try_close()
    }

    /// Like `close`, but a busy domain stays usable.
    pub(crate) fn try_close(&mut self) -> Result<()> {
        let busy = || Error::in_use("the protection domain", "clones, queues or regions");
        let shared = Arc::get_mut(&mut self.0).ok_or_else(busy)?;
        if shared.context.extensions().is_ok() {
            // An importer may keep it busy, and then it must stay whole.
            shared.handle.destroy()?;
        }
        shared.provider = None;
        shared.handle.destroy()
    }

    /// Leaves the kernel's domain to other contexts of the same open file.
    pub(crate) fn abandon(&self) {
        self.0.handle.abandon();
    }

    /// A stand-in whose queues get their rings from `allocator`. It doesn't keep this domain.
    pub(crate) fn with_allocator(&self, allocator: Arc<dyn RingAllocator>) -> Result<Self> {
        let context = self.context();
        let provider = context
            .extensions()?
            .lend_to_domain(self.provider()?, allocator)?;
        let handle = command::import_pd(context.channel(), self.handle());
        handle.abandon();
        Ok(context.domain(provider, handle))
    }

    /// The kernel's handle.
    pub(crate) fn handle(&self) -> u32 {
        self.0.handle.id()
    }

    /// Tells this domain from all others that exist.
    #[inline]
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn provider(&self) -> Result<&dyn Domain> {
        let closed = || Error::new(ErrorKind::InvalidState, "the protection domain is closed");
        self.0.provider.as_deref().ok_or_else(closed)
    }
}

/// Domains are equal if they come from the same call of [`Context::alloc_pd`].
impl PartialEq for ProtectionDomain {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for ProtectionDomain {}

impl Hash for ProtectionDomain {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}
