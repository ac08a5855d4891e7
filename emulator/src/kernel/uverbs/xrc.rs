//! XRC domains, and their receiving queue pairs. Any file of the device can open either, and each
//! lasts as long as a handle to it does.

use std::mem;
use std::os::fd::{OwnedFd, RawFd};

use rustix::fs::{Mode, OFlags};
use uverbs_abi::ioctl::AttrId;
use uverbs_abi::ioctl::method::create_qp;
use uverbs_abi::verbs::{OpenQp, OpenQpResp, OpenXrcd, OpenXrcdResp, QpCap, QpType};

use super::arguments::Command;
use super::handles::{Found, Object};
use crate::hca::{Qp, QpLinks};
use crate::kernel::Hca;
use crate::kernel::events::{Subscriber, inode_of};
use crate::kernel::model::Features;
use crate::kernel::queues::{FileId, KernelQp};
use crate::transport::Service;
use crate::{Errno, Result};

/// An XRC domain.
pub(crate) struct Xrcd {
    handles: u32,
    /// The device and inode that name it.
    inode: Option<(u64, u64)>,
    /// Keeps a deleted file's inode number from going to another file.
    _hold: Option<OwnedFd>,
}

/// Closing a duplicate of `fd` would release the program's locks on the file. Closing this doesn't.
fn hold(fd: RawFd) -> Option<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    rustix::fs::open(format!("/proc/self/fd/{fd}"), flags, Mode::empty()).ok()
}

impl Command<'_> {
    pub(super) fn xrcd(&self, id: AttrId) -> Result<Found> {
        self.session.handles.xrcd(self.handle(id)?)
    }

    pub(super) fn open_xrcd(&mut self, request: OpenXrcd) -> Result<OpenXrcdResp> {
        self.require(Features::XRC)?;
        let file = Some(request.fd).filter(|&fd| fd != OpenXrcd::NO_FILE);
        let inode = file.map(inode_of).transpose()?;
        let flags = OFlags::from_bits_retain(request.oflags.cast_unsigned());
        let kernel = &mut self.hca.front;
        let mut xrcds = kernel.xrcds.iter();
        let number = match xrcds.find(|(_, xrcd)| inode.is_some() && xrcd.inode == inode) {
            Some(_) if flags.contains(OFlags::EXCL) => return Err(Errno::INVAL),
            Some((&number, _)) => number,
            None if inode.is_some() && !flags.contains(OFlags::CREATE) => return Err(Errno::AGAIN),
            None => (kernel.xrcds.last_key_value()).map_or(0, |(last, _)| last + 1),
        };
        let new = || Xrcd {
            handles: 0,
            inode,
            _hold: file.and_then(hold),
        };
        kernel.xrcds.entry(number).or_insert_with(new).handles += 1;
        let xrcd_handle = self.create(Object::Xrcd(number), Vec::new());
        Ok(OpenXrcdResp { xrcd_handle })
    }

    /// The kernel makes it on objects of its own, and ignores the sizes and the driver's data.
    pub(super) fn create_xrc_target(&mut self) -> Result<()> {
        use create_qp::*;
        let capacity: QpCap = self.input(CAP)?;
        let foreign = [PD_HANDLE, SEND_CQ_HANDLE, RECV_CQ_HANDLE, IND_TABLE_HANDLE];
        if foreign.into_iter().any(|id| self.has(id)) {
            return Err(Errno::INVAL);
        }
        let xrcd = self.xrcd(XRCD_HANDLE)?;
        let signal_all = self.signals_all(Service::Xrc)?;
        let events = self.subscriber(EVENT_FD, USER_HANDLE)?;
        self.check_room(QpCap::default())?;
        let number = self.hca.front.queue_numbers.peek()?;
        let rings = self.session.driver()?.create_xrc_target(number)?;

        let handle = self.create(Object::Qp(number), vec![xrcd.handle]);
        self.message.set_created(HANDLE, handle);
        let (file, kind) = (self.session.id, QpType::XrcTgt);
        let mut front = KernelQp::new(file, kind, events, QpCap::default(), signal_all);
        front.first_handle = Some(handle);
        let mut qp = Qp::new(QpLinks::NONE, rings, front);
        qp.xrcd = Some(xrcd.number);
        self.hca.front.queue_numbers.take(number);
        self.hca.qps.insert(number, qp);
        self.transport.create(number, Service::Xrc, true);
        self.output_struct(RESP_CAP, &capacity)?;
        self.output(RESP_QP_NUM, &number)
    }

    pub(super) fn open_qp(&mut self, request: OpenQp) -> Result<OpenQpResp> {
        self.require(Features::XRC)?;
        let xrcd = self.session.handles.xrcd(request.xrcd_handle);
        let (xrcd, qpn) = (xrcd.map_err(|_| Errno::INVAL)?, request.qpn);
        let qp = self.hca.qps.get_mut(&qpn).ok_or(Errno::INVAL)?;
        if request.qp_type != QpType::XrcTgt.raw() || qp.xrcd != Some(xrcd.number) {
            return Err(Errno::INVAL);
        }
        // Linux gives an opened queue pair no event file, so only the creator's handle gets events.
        qp.front.other_handles += 1;
        let qp_handle = self.create(Object::Qp(qpn), vec![xrcd.handle]);
        Ok(OpenQpResp {
            qp_handle,
            qpn,
            ..OpenQpResp::default()
        })
    }
}

impl Hca {
    pub(super) fn close_xrcd(&mut self, number: u32) {
        if let Some(xrcd) = self.front.xrcds.get_mut(&number) {
            xrcd.handles -= 1;
            if xrcd.handles == 0 {
                self.front.xrcds.remove(&number);
            }
        }
    }

    /// Forgets a handle to the queue pair `number`, unless it is the last. Returns how many events
    /// were read through it.
    pub(super) fn close_shared_qp(
        &mut self,
        number: u32,
        file: FileId,
        handle: u32,
    ) -> Option<u32> {
        let qp = &mut self.qps.get_mut(&number)?.front;
        qp.other_handles = qp.other_handles.checked_sub(1)?;
        let first = (qp.first_handle).take_if(|first| (qp.file, *first) == (file, handle));
        let retire = |_| mem::replace(&mut qp.events, Subscriber::new(None, 0)).retire();
        Some(first.map_or(0, retire))
    }
}
