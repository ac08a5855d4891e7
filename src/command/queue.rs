//! Commands on completion queues, queue pairs and shared receive queues.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use uverbs_abi::ioctl::method::{create_cq, create_qp, create_srq};
use uverbs_abi::ioctl::{AttrId, Request};
use uverbs_abi::verbs::{CqFlags, ExModifyCq, ExModifyQp, ReqNotifyCq, ResizeCq};
use uverbs_abi::verbs::{ModifyQp, PostSend, QpAttrMask, QpCap, QpCreateFlags, QpType};
use uverbs_abi::verbs::{ModifySrq, QueryQp, QueryQpResp, QuerySrq, QuerySrqResp, SrqType};
use uverbs_providers::{DriverData, SrqSize};

use super::handle::Kind;
use super::{Handle, create, write};
use crate::sys::Channel;
use crate::{ObjectId, Result};

/// The common arguments of [`create_cq`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct CreateCq<'a> {
    pub id: ObjectId,
    pub entries: u32,
    pub comp_channel: Option<BorrowedFd<'a>>,
    pub comp_vector: u32,
    pub flags: CqFlags,
    pub driver_attribute: Option<(u16, u32)>,
}

/// Returns the queue and the entries granted.
pub(crate) fn create_cq(
    channel: &Arc<Channel>,
    cq: &CreateCq<'_>,
    data: DriverData<'_>,
) -> Result<(Handle, u32)> {
    let mut granted = 0;
    let mut request = Request::new(create_cq::ID);
    request
        .value(create_cq::CQE, cq.entries)
        .value(create_cq::USER_HANDLE, cq.id.user_handle())
        .value(create_cq::COMP_VECTOR, cq.comp_vector)
        .output(create_cq::RESP_CQE, &mut granted)
        .driver_data(data.input, data.output);
    if let Some(fd) = cq.comp_channel {
        request.fd(create_cq::COMP_CHANNEL, fd.as_raw_fd());
    }
    if !cq.flags.is_empty() {
        request.value(create_cq::FLAGS, cq.flags.bits());
    }
    if let Some((id, value)) = cq.driver_attribute {
        request.value(AttrId(id), value);
    }
    if let Some(fd) = channel.event_fd() {
        request.fd(create_cq::EVENT_FD, fd);
    }
    let id = create(
        channel,
        "create a completion queue",
        &mut request,
        create_cq::HANDLE,
    )?;
    Ok((Handle::new(channel, Kind::Cq, id), granted))
}

/// Returns the entries granted.
pub(crate) fn resize_cq(
    channel: &Channel,
    cq_handle: u32,
    cqe: u32,
    data: DriverData<'_>,
) -> Result<u32> {
    let command = ResizeCq {
        cq_handle,
        cqe,
        response: 0,
    };
    Ok(write(channel, "resize the completion queue", &command, data)?.cqe)
}

pub(crate) fn modify_cq(channel: &Channel, command: &ExModifyCq) -> Result<()> {
    write(
        channel,
        "moderate the completion queue",
        command,
        DriverData::default(),
    )
}

pub(super) fn req_notify_cq(channel: &Channel, cq_handle: u32, solicited_only: bool) -> Result<()> {
    let command = ReqNotifyCq {
        cq_handle,
        solicited_only: solicited_only.into(),
    };
    write(
        channel,
        "arm the completion queue",
        &command,
        DriverData::default(),
    )
}

/// The common arguments of [`create_qp`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct CreateQp {
    pub id: ObjectId,
    pub transport: QpType,
    pub pd_handle: u32,
    pub send_cq_handle: Option<u32>,
    pub recv_cq_handle: Option<u32>,
    pub srq_handle: Option<u32>,
    pub cap: QpCap,
    pub flags: QpCreateFlags,
}

/// Returns the queue pair, its number, and the sizes granted.
pub(crate) fn create_qp(
    channel: &Arc<Channel>,
    qp: &CreateQp,
    data: DriverData<'_>,
) -> Result<(Handle, u32, QpCap)> {
    let (mut number, mut granted) = (0, QpCap::default());
    let mut request = Request::new(create_qp::ID);
    request
        .handle(create_qp::PD_HANDLE, qp.pd_handle)
        .constant(create_qp::TYPE, qp.transport.raw())
        .value(create_qp::USER_HANDLE, qp.id.user_handle())
        .input(create_qp::CAP, &qp.cap)
        .output(create_qp::RESP_CAP, &mut granted)
        .output(create_qp::RESP_QP_NUM, &mut number)
        .driver_data(data.input, data.output);
    for (place, handle) in [
        (create_qp::SEND_CQ_HANDLE, qp.send_cq_handle),
        (create_qp::RECV_CQ_HANDLE, qp.recv_cq_handle),
        (create_qp::SRQ_HANDLE, qp.srq_handle),
    ] {
        if let Some(handle) = handle {
            request.handle(place, handle);
        }
    }
    if !qp.flags.is_empty() {
        request.value(create_qp::FLAGS, qp.flags.bits());
    }
    if let Some(fd) = channel.event_fd() {
        request.fd(create_qp::EVENT_FD, fd);
    }
    let id = create(
        channel,
        "create a queue pair",
        &mut request,
        create_qp::HANDLE,
    )?;
    Ok((Handle::new(channel, Kind::Qp, id), number, granted))
}

pub(crate) fn modify_qp(channel: &Channel, command: &ModifyQp) -> Result<()> {
    write(
        channel,
        "modify the queue pair",
        command,
        DriverData::default(),
    )
}

pub(crate) fn modify_qp_ex(
    channel: &Channel,
    command: &ExModifyQp,
    data: DriverData<'_>,
) -> Result<()> {
    write(channel, "modify the queue pair", command, data).map(drop)
}

pub(crate) fn query_qp(channel: &Channel, qp_handle: u32, mask: QpAttrMask) -> Result<QueryQpResp> {
    let command = QueryQp {
        qp_handle,
        attr_mask: mask.bits(),
        response: 0,
    };
    write(
        channel,
        "query the queue pair",
        &command,
        DriverData::default(),
    )
}

/// Posts no request, which makes a software driver look at its ring.
pub(super) fn kick_send(channel: &Channel, qp_handle: u32) -> Result<()> {
    let command = PostSend {
        qp_handle,
        wqe_size: PostSend::WQE_SIZE,
        ..PostSend::default()
    };
    write(
        channel,
        "start the send queue",
        &command,
        DriverData::default(),
    )
    .map(drop)
}

/// The common arguments of [`create_srq`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct CreateSrq {
    pub id: ObjectId,
    pub pd_handle: u32,
    pub size: SrqSize,
    pub limit: u32,
    /// The handles of its XRC domain and its CQ.
    pub xrc: Option<(u32, u32)>,
}

/// Returns the queue, the sizes granted, and an XRC queue's number.
pub(crate) fn create_srq(
    channel: &Arc<Channel>,
    srq: &CreateSrq,
    data: DriverData<'_>,
) -> Result<(Handle, SrqSize, u32)> {
    let (mut granted, mut number) = (srq.size, 0);
    let kind = srq.xrc.map_or(SrqType::Basic, |_| SrqType::Xrc);
    let mut request = Request::new(create_srq::ID);
    request
        .handle(create_srq::PD_HANDLE, srq.pd_handle)
        .constant(create_srq::TYPE, kind.raw())
        .value(create_srq::USER_HANDLE, srq.id.user_handle())
        .value(create_srq::MAX_WR, srq.size.max_wr)
        .value(create_srq::MAX_SGE, srq.size.max_sge)
        .value(create_srq::LIMIT, srq.limit)
        .output(create_srq::RESP_MAX_WR, &mut granted.max_wr)
        .output(create_srq::RESP_MAX_SGE, &mut granted.max_sge)
        .driver_data(data.input, data.output);
    if let Some(fd) = channel.event_fd() {
        request.fd(create_srq::EVENT_FD, fd);
    }
    if let Some((xrcd_handle, cq_handle)) = srq.xrc {
        request
            .handle(create_srq::XRCD_HANDLE, xrcd_handle)
            .handle(create_srq::CQ_HANDLE, cq_handle)
            .output(create_srq::RESP_SRQ_NUM, &mut number);
    }
    let id = create(
        channel,
        "create a shared receive queue",
        &mut request,
        create_srq::HANDLE,
    )?;
    Ok((Handle::new(channel, Kind::Srq, id), granted, number))
}

pub(crate) fn modify_srq(
    channel: &Channel,
    command: &ModifySrq,
    data: DriverData<'_>,
) -> Result<()> {
    write(channel, "modify the shared receive queue", command, data)
}

pub(crate) fn query_srq(channel: &Channel, srq_handle: u32) -> Result<QuerySrqResp> {
    let command = QuerySrq {
        srq_handle,
        ..QuerySrq::default()
    };
    write(
        channel,
        "query the shared receive queue",
        &command,
        DriverData::default(),
    )
}
