//! What the device and its objects tell direct verbs.
//!
//! Each function is safe to call if its pointers are null or have `size` bytes.

use std::ffi::c_int;
use std::mem::offset_of;

use uverbs::internal::efadv as direct;
use uverbs_abi::efa::command::Capabilities;

use super::{answer, options};
use crate::ah::Ah;
use crate::boundary::{Failure, Result, only};
use crate::c::{self, efadv};
use crate::context::Context;
use crate::cq::Cq;
use crate::memory::Mr;
use crate::qp::Qp;

pub(super) unsafe fn device(context: &Context, out: *mut u8, size: u32) -> Result<c_int> {
    let limits = direct::limits(&context.context)?;
    let known = [
        (Capabilities::RDMA_READ, c::EFADV_DEVICE_ATTR_CAPS_RDMA_READ),
        (Capabilities::RNR_RETRY, c::EFADV_DEVICE_ATTR_CAPS_RNR_RETRY),
        (
            Capabilities::CQ_WITH_SGID,
            c::EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID,
        ),
        (
            Capabilities::RDMA_WRITE,
            c::EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE,
        ),
    ];
    let offered = known.into_iter().filter(|&(own, _)| limits.has(own));
    let largest = limits.largest_qp(1);
    let attributes = efadv::DeviceAttr {
        comp_mask: 0,
        max_sq_wr: largest.max_send_wr,
        max_rq_wr: largest.max_recv_wr,
        max_sq_sge: largest.max_send_sge as u16,
        max_rq_sge: largest.max_recv_sge as u16,
        inline_buf_size: largest.max_inline as u16,
        inline_buf_size_ex: largest.max_inline as u16,
        device_caps: offered.map(|(_, bit)| bit).sum(),
        max_rdma_size: limits.device.max_rdma_size,
    };
    // SAFETY: the caller's promise.
    unsafe {
        answer(
            attributes,
            out,
            size,
            offset_of!(efadv::DeviceAttr, device_caps),
        )
    }
}

pub(super) unsafe fn ah(ah: &Ah, out: *mut u8, size: u32) -> Result<c_int> {
    let attributes = efadv::AhAttr {
        comp_mask: 0,
        ahn: direct::address_number(&ah.handle)?,
        reserved: Default::default(),
    };
    // SAFETY: the caller's promise.
    unsafe { answer(attributes, out, size, offset_of!(efadv::AhAttr, reserved)) }
}

pub(super) unsafe fn mr(mr: &Mr, out: *mut u8, size: u32) -> Result<c_int> {
    // SAFETY: a context outlives its regions.
    let context = unsafe { &(*mr.c.context.get()).context };
    let [validity, ids @ ..] = direct::query_region(context, mr.c.handle)?;
    let id = |index: usize| ids[index] * (validity >> index & 1);
    let attributes = efadv::MrAttr {
        comp_mask: 0,
        ic_id_validity: validity % (1 << ids.len()),
        recv_ic_id: id(0),
        rdma_read_ic_id: id(1),
        rdma_recv_ic_id: id(2),
    };
    // SAFETY: the caller's promise.
    unsafe { answer(attributes, out, size, size_of::<efadv::MrAttr>()) }
}

pub(super) unsafe fn cq(cq: &Cq, out: *mut u8, size: u32) -> Result<c_int> {
    let ring = cq.with_queue(|queue| direct::completions(queue))?;
    let attributes = efadv::CqAttr {
        comp_mask: 0,
        buffer: ring.start,
        entry_size: ring.entry_size,
        num_entries: ring.entries,
        doorbell: ring.doorbell,
    };
    // SAFETY: the caller's promise.
    unsafe { answer(attributes, out, size, offset_of!(efadv::CqAttr, doorbell)) }
}

pub(super) unsafe fn work_queues(
    qp: &Qp,
    sends: *mut u8,
    receives: *mut u8,
    size: u32,
) -> Result<c_int> {
    let store = |ring: direct::Layout, out| {
        let attributes = efadv::WqAttr {
            comp_mask: 0,
            buffer: ring.start,
            entry_size: ring.entry_size,
            num_entries: ring.entries,
            doorbell: ring.doorbell,
            max_batch: ring.max_batch,
            caps: 0,
            reserved: Default::default(),
        };
        // SAFETY: the caller's promise.
        unsafe { answer(attributes, out, size, offset_of!(efadv::WqAttr, caps)) }
    };
    store(qp.with_send_queue(direct::sends)?, sends)?;
    store(qp.with_recv_queue(direct::receives)?, receives)
}

const TOO_LARGE: Failure = Failure::Errno(libc::EINVAL, "the adapter takes no such requests");

pub(super) unsafe fn max_send_depth(context: &Context, own: *const u8, size: u32) -> Result<c_int> {
    // SAFETY: the caller's promise.
    let asked: efadv::SqDepthAttr = unsafe { options(own, size, size_of::<efadv::SqDepthAttr>()) }?;
    only(asked.flags, 0_u32, "a queue pair for inline writes")?;
    let most = direct::limits(&context.context)?.largest_qp(1);
    let fits = asked.max_send_sge <= most.max_send_sge
        && asked.max_rdma_sge <= 1
        && asked.max_inline_data <= most.max_inline;
    fits.then_some(most.max_send_wr as c_int).ok_or(TOO_LARGE)
}

pub(super) unsafe fn max_recv_depth(context: &Context, own: *const u8, size: u32) -> Result<c_int> {
    // SAFETY: the caller's promise.
    let asked: efadv::RqDepthAttr =
        unsafe { options(own, size, offset_of!(efadv::RqDepthAttr, padding)) }?;
    let most = direct::limits(&context.context)?.largest_qp(asked.max_recv_sge);
    let fits = asked.max_recv_sge <= most.max_recv_sge;
    fits.then_some(most.max_recv_wr as c_int).ok_or(TOO_LARGE)
}
