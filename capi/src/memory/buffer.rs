//! `ibv_alloc_buf`: whole pages that the program registers, and frees, itself.

use std::ffi::c_int;
use std::ptr;

use uverbs::internal::prelude::*;
use uverbs::internal::providers::Pages;

use crate::boundary::{Failure, Result, guard, or_errno, or_minus_one, required};
use crate::c::Out;
use crate::domain::Pd;

/// It may outlive its context, so it only remembers where its domain was.
pub(crate) struct Buf {
    pages: Pages,
    len: usize,
    pd: usize,
}

impl Buf {
    pub(super) fn check_part(&self, pd: &Pd, start: *const u8, len: usize) -> Result<()> {
        let offset = start.addr().checked_sub(self.pages.start().addr().get());
        let end = offset.and_then(|offset| offset.checked_add(len));
        if ptr::from_ref(pd).addr() != self.pd || end.is_none_or(|end| end > self.len) {
            return Err(Failure::invalid(
                "the range is outside the buffer, or that is another domain's",
            ));
        }
        Ok(())
    }
}

fn allocate(pd: &Pd, len: usize) -> Result<Pages> {
    const UNSPECIFIED_PURPOSE: u64 = 0;
    if len == 0 && pd.domain().context().extensions().is_ok() {
        return Err(Failure::invalid("a buffer can't be empty"));
    }
    let page_size = uverbs::internal::page_size();
    let whole = len.max(1).checked_next_multiple_of(page_size);
    let whole = whole.ok_or(Failure::Errno(libc::ENOMEM, "no buffer is that large"))?;
    if let Some(allocator) = pd.allocator()
        && let Some(lent) = allocator.allocate(whole, page_size, UNSPECIFIED_PURPOSE)?
    {
        return Ok(lent);
    }
    Ok(uverbs::internal::anonymous_pages(whole)?)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_buf(pd: Option<&Pd>, len: usize, buffer: Out<Box<Buf>>) -> *mut u8 {
    guard(
        |_| ptr::null_mut(),
        || {
            let (pd, buffer) = (required(pd)?, required(buffer)?);
            let pages = allocate(pd, len)?;
            let pd = ptr::from_ref(pd).addr();
            Ok(buffer
                .write(Box::new(Buf { pages, len, pd }))
                .pages
                .start()
                .as_ptr())
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn ibv_free_buf(buffer: Option<Box<Buf>>) {
    or_errno(|| required(buffer).map(drop));
}

/// Only the buffers of a confidential guest are dma-bufs.
#[unsafe(no_mangle)]
extern "C" fn ibv_export_buf_dmabuf_fd(_: Option<&Buf>) -> c_int {
    or_minus_one(|| Err(Failure::Quiet(libc::ENODATA)))
}
