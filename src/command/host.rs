//! What a provider gets from the process: ring memory, device mappings and a few commands.

#![allow(unsafe_code)]

use std::sync::Arc;

use uverbs_abi::ioctl::{MethodId, Request};
use uverbs_abi::verbs::{AccessFlags, RegMr};
use uverbs_providers::{Attribute, DoorbellTap, DriverData, DriverObject, Host, KernelObject};
use uverbs_providers::{Error, Pages, Protection, Result, RingRegistration};

use super::handle::Kind;
use super::{Handle, alloc_pd, kick_send, reg_mr, req_notify_cq, run_with};
use crate::sys::Channel;
use crate::sys::pages::{Mapping, RingPages};
use crate::sys::{Epoch, memlock};

/// The [`Host`] of one open device.
#[derive(Debug)]
pub(crate) struct ProviderHost {
    channel: Arc<Channel>,
    opener: Epoch,
    rings: RingPages,
}

impl ProviderHost {
    pub(crate) fn new(channel: Arc<Channel>) -> Self {
        let opener = Epoch::current();
        Self {
            channel,
            opener,
            rings: RingPages::default(),
        }
    }
}

impl Host for ProviderHost {
    fn page_size(&self) -> usize {
        crate::sys::page_size()
    }

    fn is_inherited(&self) -> bool {
        !self.opener.is_current()
    }

    fn allocate(&self, len: usize) -> Result<Pages> {
        let pages = match self.channel.fd() {
            Some(_) => self.rings.allocate(len)?,
            // The emulator pins nothing, so a ring takes memory only as it is used, and one that is
            // freed too early faults.
            None => Mapping::unforked(len)?.into_pages(),
        };
        memlock::count_ring(pages.size());
        Ok(pages)
    }

    fn map(&self, offset: u64, len: usize, protection: Protection) -> Result<Pages> {
        Ok(self.channel.map(offset, len, protection)?)
    }

    fn doorbell_tap(&self) -> Option<DoorbellTap> {
        self.channel.doorbell_tap()
    }

    fn watch_register(&self, mmap_offset: u64, number: u32) -> Result<()> {
        Ok(self.channel.watch_register(mmap_offset, number)?)
    }

    fn query_device(&self, data: DriverData<'_>) -> Result<()> {
        Ok(super::query_device(&self.channel, data).map(drop)?)
    }

    fn call(&self, object: u16, method: u16, attributes: &mut [Attribute<'_>]) -> Result<()> {
        let mut request = Request::new(MethodId { object, method });
        Ok(run_with(
            &self.channel,
            "run a command of the driver's",
            &mut request,
            attributes,
        )?)
    }

    fn alloc_pd(&self, data: DriverData<'_>) -> Result<Box<dyn KernelObject>> {
        Ok(Box::new(alloc_pd(&self.channel, data)?))
    }

    fn register(&self, ring: RingRegistration<'_>) -> Result<(Box<dyn KernelObject>, u32)> {
        if ring.len > ring.pages.size() {
            return Err(Error::Invalid("a ring is longer than its pages"));
        }
        let mut access = AccessFlags::empty();
        access.set(AccessFlags::LOCAL_WRITE, ring.local_write);
        let command = RegMr {
            response: 0,
            start: ring.pages.address(),
            length: ring.len as u64,
            hca_va: ring.iova,
            pd_handle: ring.pd_handle,
            access_flags: access.bits(),
        };
        // SAFETY: the range lies in pages that no reference points into, and that the
        // registration keeps until it has been destroyed.
        let region = unsafe { reg_mr(&self.channel, &command, ring.data) }
            .map_err(|error| memlock::explain(error, ring.len))?;
        // SAFETY: as above.
        unsafe { self.channel.vouch_for(region.lkey, command.start, ring.len) };
        let registration = RegisteredRing {
            handle: region.handle,
            pages: Some(ring.pages),
        };
        Ok((Box::new(registration), region.lkey))
    }

    fn adopt(&self, object: DriverObject) -> Box<dyn KernelObject> {
        Box::new(Handle::new(
            &self.channel,
            Kind::Driver(object),
            object.handle,
        ))
    }

    fn kick_send(&self, qp_handle: u32) -> Result<()> {
        Ok(kick_send(&self.channel, qp_handle)?)
    }

    fn arm_cq(&self, cq_handle: u32, solicited_only: bool) -> Result<()> {
        Ok(req_notify_cq(&self.channel, cq_handle, solicited_only)?)
    }
}

#[derive(Debug)]
struct RegisteredRing {
    handle: Handle,
    pages: Option<Arc<Pages>>,
}

impl KernelObject for RegisteredRing {
    fn handle(&self) -> u32 {
        self.handle.id()
    }
}

impl Drop for RegisteredRing {
    fn drop(&mut self) {
        if !self.handle.retire() {
            // The adapter may still use them.
            std::mem::forget(self.pages.take());
        }
    }
}
