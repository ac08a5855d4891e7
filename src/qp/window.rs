//! Binding a memory window, which is a request on a send queue.

#![allow(unsafe_code)]

use std::ops::RangeBounds;

use super::SendQueue;
use crate::memory::{Access, MemoryWindow, Mr, RemoteBuf, VolatileBuf};
use crate::{Connected, Raw, Request, Result};

impl MemoryWindow {
    /// Posts a request that opens the window on `buf`, with the remote rights in `access`. Its
    /// completion carries `cookie`. What is returned may be sent to the peer at once, on that queue.
    ///
    /// The buffer's region must be registered with [`Access::MW_BIND`].
    #[doc(alias = "ibv_bind_mw", alias = "IBV_WR_BIND_MW")]
    pub fn bind<T: Connected>(
        &mut self,
        queue: &mut SendQueue<T>,
        cookie: u64,
        buf: &VolatileBuf,
        access: Access,
    ) -> Result<RemoteBuf> {
        let pd = queue.control().pd().clone();
        let post = |bind| Ok(queue.post(Request::bind_window(bind).cookie(cookie))?);
        self.bind_buffer(&pd, buf, access, post)
    }

    /// As [`bind`](Self::bind), to a range of offsets in a raw registration.
    ///
    /// # Safety
    /// As for [`reg_mr_raw`](crate::ProtectionDomain::reg_mr_raw) with these rights. `mr` must stay registered for as
    /// long as the window is bound to it.
    pub unsafe fn bind_raw<T: Connected>(
        &mut self,
        queue: &mut SendQueue<T, Raw>,
        cookie: u64,
        mr: &Mr,
        range: impl RangeBounds<usize>,
        access: Access,
    ) -> Result<RemoteBuf> {
        let pd = queue.control().pd().clone();
        // SAFETY: the request has no entries.
        let post = |bind| Ok(unsafe { queue.post(Request::bind_window(bind).cookie(cookie)) }?);
        self.bind_range(&pd, mr, mr.remote().slice(range)?, access, post)
    }
}
