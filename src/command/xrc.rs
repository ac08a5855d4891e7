//! Commands on XRC domains, and on the queue pairs that receive for them.

use std::sync::Arc;

use uverbs_abi::ioctl::Request;
use uverbs_abi::ioctl::method::create_qp;
use uverbs_abi::verbs::{OpenQp, OpenXrcd, QpCap, QpType};
use uverbs_providers::DriverData;

use super::handle::Kind;
use super::{Handle, create, write};
use crate::sys::Channel;
use crate::{ObjectId, Result};

pub(crate) fn open_xrcd(channel: &Arc<Channel>, fd: i32, oflags: i32) -> Result<Handle> {
    let command = OpenXrcd {
        response: 0,
        fd,
        oflags,
    };
    let opened = write(
        channel,
        "open the XRC domain",
        &command,
        DriverData::default(),
    )?;
    Ok(Handle::new(channel, Kind::Xrcd, opened.xrcd_handle))
}

/// Returns the queue pair and its number. The kernel passes no private data to the driver.
pub(crate) fn create_xrc_target(
    channel: &Arc<Channel>,
    id: ObjectId,
    xrcd_handle: u32,
) -> Result<(Handle, u32)> {
    let (mut number, asked, mut granted) = (0, QpCap::default(), QpCap::default());
    let mut request = Request::new(create_qp::ID);
    request
        .handle(create_qp::XRCD_HANDLE, xrcd_handle)
        .constant(create_qp::TYPE, QpType::XrcTgt.raw())
        .value(create_qp::USER_HANDLE, id.user_handle())
        .input(create_qp::CAP, &asked)
        .output(create_qp::RESP_CAP, &mut granted)
        .output(create_qp::RESP_QP_NUM, &mut number);
    let handle = create(
        channel,
        "create an XRC target",
        &mut request,
        create_qp::HANDLE,
    )?;
    Ok((Handle::new(channel, Kind::Qp, handle), number))
}

pub(crate) fn open_xrc_target(
    channel: &Arc<Channel>,
    id: ObjectId,
    xrcd_handle: u32,
    qpn: u32,
) -> Result<Handle> {
    let command = OpenQp {
        user_handle: id.user_handle(),
        xrcd_handle,
        qpn,
        qp_type: QpType::XrcTgt.raw(),
        ..OpenQp::default()
    };
    let opened = write(
        channel,
        "open the XRC target",
        &command,
        DriverData::default(),
    )?;
    Ok(Handle::new(channel, Kind::Qp, opened.qp_handle))
}
