//! Memory windows: remote rights to part of a region, granted and revoked by work requests.

use uverbs_abi::verbs::MwType;
use uverbs_providers::Bind;

use crate::command::{self, Handle};
use crate::memory::bounds::invalid;
use crate::memory::buffer::allocation::Holder;
use crate::memory::buffer::slice::unregistered;
use crate::memory::{Access, Mr, RKey, RemoteBuf, Slice, VolatileBuf};
use crate::{Capabilities, Error, ProtectionDomain, Refused, Result};

/// The two types of [`MemoryWindow`].
#[doc(alias = "ibv_mw_type")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WindowType {
    /// Any queue pair of the domain serves it. Binding again revokes the last key, and binding to
    /// an empty buffer grants no new one.
    One,
    /// Only the queue pair that bound it serves it. Its key must be
    /// [invalidated](crate::Request::invalidate), by either side, before it is bound again.
    Two,
}

/// Gives peers a key to part of a region, with no system call.
///
/// It keeps the buffer that it was last bound to. It also keeps every region that it was ever bound
/// to registered, since it can't tell when a later bind has taken effect.
///
/// ```
/// # let (_, mut a, mut b) = uverbs::doctest::pair()?;
/// # let pd = b.qp.pd().clone();
/// use uverbs::Request;
/// use uverbs::memory::{Access, WindowType};
///
/// let memory = pd.alloc_volatile(4096, Access::MW_BIND)?;
/// let inbox = memory.slice(64..69)?;
/// let mut window = pd.alloc_mw(WindowType::Two)?;
/// let remote = window.bind(b.qp.send_queue(), 0, &inbox, Access::REMOTE_WRITE)?;
/// b.cq.wait(None)?.check()?;
///
/// a.qp.post_send(Request::write(b"hello", remote))?;
/// a.cq.wait(None)?.check()?;
/// assert_eq!(inbox.to_vec(), b"hello");
/// # Ok::<(), uverbs::Error>(())
/// ```
#[doc(alias = "ibv_mw")]
#[derive(Debug)]
pub struct MemoryWindow {
    handle: Handle,
    pd: ProtectionDomain,
    window_type: WindowType,
    rkey: RKey,
    /// One slice of each region, empty but for the last.
    held: Vec<Slice>,
}

impl ProtectionDomain {
    /// Allocates a memory window, which grants nothing until it is bound.
    #[doc(alias = "ibv_alloc_mw")]
    pub fn alloc_mw(&self, window_type: WindowType) -> Result<MemoryWindow> {
        let (raw_type, capability) = match window_type {
            WindowType::One => (MwType::Type1, Capabilities::MEMORY_WINDOWS),
            WindowType::Two => (MwType::Type2, Capabilities::MEMORY_WINDOWS_TYPE_2),
        };
        let context = self.context();
        if !context.attributes().capabilities().contains(capability) {
            return Err(
                Error::unsupported("this type of memory window").with_errno(libc::EOPNOTSUPP)
            );
        }
        let mut made = None;
        context.provider().alloc_mw(&mut |data| {
            made = Some(command::alloc_mw(
                context.channel(),
                self.handle(),
                raw_type,
                data,
            )?);
            Ok(())
        })?;
        let (handle, rkey) = made.ok_or_else(Error::not_submitted)?;
        Ok(MemoryWindow {
            handle,
            pd: self.clone(),
            window_type,
            rkey: RKey::new(rkey),
            held: Vec::new(),
        })
    }
}

impl MemoryWindow {
    /// The key that the last bind gave it.
    pub fn rkey(&self) -> RKey {
        self.rkey
    }

    /// Its type.
    pub fn window_type(&self) -> WindowType {
        self.window_type
    }

    /// The kernel's handle.
    pub(crate) fn handle(&self) -> u32 {
        self.handle.id()
    }

    /// Has `post` post the request that binds the window to `buf`, on a QP of `queue_pd`.
    pub(crate) fn bind_buffer(
        &mut self,
        queue_pd: &ProtectionDomain,
        buf: &VolatileBuf,
        access: Access,
        post: impl FnOnce(Bind) -> Result<()>,
    ) -> Result<RemoteBuf> {
        let Holder::Own(mr) = buf.0.holder(self.pd.id()).ok_or_else(unregistered)? else {
            return Err(not_bindable());
        };
        let opened = self.bind_range(queue_pd, mr, buf.remote(&self.pd)?, access, post)?;

        if let Some(last) = self.held.last_mut() {
            *last = last.narrow(..0)?;
        }
        self.held.retain(|slice| !slice.shares_region(&buf.0));
        self.held.push(buf.0.duplicate());
        Ok(opened)
    }

    /// The same for `target` in `mr`, which the window does not keep.
    pub(crate) fn bind_range(
        &mut self,
        queue_pd: &ProtectionDomain,
        mr: &Mr,
        target: RemoteBuf,
        access: Access,
        post: impl FnOnce(Bind) -> Result<()>,
    ) -> Result<RemoteBuf> {
        let tied_to_qp = self.window_type == WindowType::Two;
        let mut allowed = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        allowed.set(Access::ZERO_BASED, tied_to_qp);
        if *queue_pd != self.pd || *mr.pd() != self.pd {
            return Err(invalid(
                "a window, its queue pair and its region must share a domain",
            ));
        } else if !mr.access().contains(Access::MW_BIND) {
            return Err(not_bindable());
        } else if !allowed.contains(access) {
            return Err(invalid(
                "a window grants remote read, write and atomics; type 2 may be zero-based",
            ));
        } else if tied_to_qp && target.is_empty() {
            return Err(invalid(
                "a type 2 window can't be empty: invalidate its key to revoke it",
            ));
        }
        let rkey = self.rkey.next();
        post(Bind {
            window_rkey: self.rkey.get(),
            new_rkey: rkey.get(),
            tied_to_qp,
            region_lkey: mr.lkey().get(),
            address: target.addr(),
            len: target.len() as u64,
            access: access.bits(),
        })?;
        self.rkey = rkey;
        let addr = if access.contains(Access::ZERO_BASED) {
            0
        } else {
            target.addr()
        };
        Ok(RemoteBuf::new(addr, target.len(), rkey))
    }

    /// Frees the window, which revokes its key, as dropping it does.
    #[doc(alias = "ibv_dealloc_mw")]
    pub fn close(self) -> Result<(), Refused<Self>> {
        Refused::unless(self, Self::close_in_place).map(drop)
    }

    /// After a success, the value is good for dropping only.
    pub(crate) fn close_in_place(&mut self) -> Result<()> {
        self.handle.destroy()
    }
}

impl Drop for MemoryWindow {
    fn drop(&mut self) {
        if !self.handle.retire() {
            // Peers can still write there.
            std::mem::forget(std::mem::take(&mut self.held));
        }
    }
}

fn not_bindable() -> Error {
    invalid("a window can only be bound to a region that is registered with MW_BIND")
}
