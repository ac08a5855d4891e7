//! Destroying objects: by command, to undo a command that failed, and when their file closes.

use uverbs_abi::ioctl::{AttrId, method};
use uverbs_abi::verbs::DestroyCqResp;

use super::Session;
use super::address::leave_group;
use super::arguments::Command;
use super::driver_methods::{UAR_HANDLE, device_memory_size};
use super::handles::Object;
use crate::kernel::Hca;
use crate::transport::Transport;
use crate::{Errno, Result};

/// How many of an object's events the program has read, and so must acknowledge.
type Reported = DestroyCqResp;

impl Session {
    pub(super) fn destroy(
        &mut self,
        hca: &mut Hca,
        transport: &mut Transport,
        handle: u32,
    ) -> Result<Reported> {
        let object = self.handles.remove(handle)?;
        hca.front.counters.objects -= 1;
        let mut reported = Reported::default();
        let mut events = None;
        match object {
            Object::Pd(number) => hca.front.pd_numbers.release(number),
            Object::Region(key) | Object::Window(key) => hca.memory.keys.remove(key),
            Object::Cq(number) => {
                hca.front.cq_numbers.release(number);
                if let Some(cq) = hca.cqs.remove(&number) {
                    reported.comp_events_reported = cq.front.channel.retire();
                    events = Some(cq.front.events);
                }
            }
            Object::Srq(number) => {
                hca.front.queue_numbers.release(number);
                events = hca.srqs.remove(&number).map(|srq| srq.front.events);
            }
            Object::Xrcd(number) => hca.close_xrcd(number),
            Object::Qp(number) => {
                if let Some(events) = hca.close_shared_qp(number, self.id, handle) {
                    reported.async_events_reported = events;
                    return Ok(reported);
                }
                hca.front.queue_numbers.release(number);
                if let Some(qp) = hca.qps.remove(&number) {
                    for (group, _) in qp.front.groups {
                        leave_group(hca, transport, number, group);
                    }
                    events = Some(qp.front.events);
                }
                transport.destroy(number);
            }
            Object::AddressHandle(number) => {
                hca.front.address_handles -= 1;
                self.driver()?.destroy_ah(number);
            }
            Object::DeviceMemory(memory) => {
                hca.front.device_memory -= device_memory_size(memory.length);
                self.driver()?.withdraw(memory.page_index);
            }
            Object::Uar(id) => self.driver()?.free_uar(id),
        }
        reported.async_events_reported = events.map_or(0, |events| events.retire());
        Ok(reported)
    }

    /// Destroys what is left, children before their parents.
    pub(crate) fn close(&mut self, hca: &mut Hca, transport: &mut Transport) {
        hca.front.counters.files -= 1;
        hca.front.listeners.retain(|(file, _)| *file != self.id);
        // Removal has destroyed everything already.
        while !hca.front.removed {
            let mut unused = self.handles.unused().into_iter().peekable();
            if unused.peek().is_none()
                || !unused.all(|handle| self.destroy(hca, transport, handle).is_ok())
            {
                break;
            }
        }
    }
}

impl Command<'_> {
    /// Destroys the object named by the attribute `id`, which must be of the kind `is_kind`.
    fn destroy(&mut self, id: AttrId, is_kind: fn(&Object) -> bool) -> Result<Reported> {
        let handle = self.handle(id)?;
        if !is_kind(self.session.handles.get(handle)?) {
            return Err(Errno::INVAL);
        }
        self.session.destroy(self.hca, self.transport, handle)
    }

    pub(super) fn destroy_cq(&mut self) -> Result<()> {
        use method::destroy_cq::{HANDLE, RESP};
        let reported = self.destroy(HANDLE, |object| matches!(object, Object::Cq(_)))?;
        self.output(RESP, &reported)
    }

    pub(super) fn destroy_srq(&mut self) -> Result<()> {
        use method::destroy_srq::{HANDLE, RESP};
        let reported = self.destroy(HANDLE, |object| matches!(object, Object::Srq(_)))?;
        self.output(RESP, &reported.async_events_reported)
    }

    pub(super) fn destroy_qp(&mut self) -> Result<()> {
        use method::destroy_qp::{HANDLE, RESP};
        if !self.qp(self.handle(HANDLE)?)?.1.groups.is_empty() {
            return Err(Errno::BUSY);
        }
        let reported = self.destroy(HANDLE, |object| matches!(object, Object::Qp(_)))?;
        self.output(RESP, &reported.async_events_reported)
    }
}

/// Declares the destroy methods that have no response.
macro_rules! plain_destroys {
    ($($name:ident($handle:expr): $kind:pat,)*) => {
        impl Command<'_> {$(
            pub(super) fn $name(&mut self) -> Result<()> {
                self.destroy($handle, |object| matches!(object, $kind)).map(drop)
            }
        )*}
    };
}

plain_destroys! {
    dealloc_pd(method::destroy_pd::HANDLE): Object::Pd(_),
    dereg_mr(method::destroy_mr::HANDLE): Object::Region(_),
    dealloc_mw(method::destroy_mw::HANDLE): Object::Window(_),
    destroy_ah(method::destroy_ah::HANDLE): Object::AddressHandle(_),
    free_dm(method::free_dm::HANDLE): Object::DeviceMemory(_),
    close_xrcd(method::destroy_xrcd::HANDLE): Object::Xrcd(_),
    free_uar(UAR_HANDLE): Object::Uar(_),
}
