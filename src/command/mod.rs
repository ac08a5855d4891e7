//! The verbs as commands: one plain function each, over a [`Channel`].
//!
//! A verb uses the kernel's own method where Linux 5.10 has one, and `INVOKE_WRITE` otherwise.
//! Nothing is checked here but that the answer makes sense. Every error keeps its errno, so that
//! the caller, who knows more, can explain it better.

mod address;
mod device;
mod event;
mod handle;
mod host;
mod memory;
mod queue;
#[cfg(all(test, feature = "emulator"))]
mod tests;
mod xrc;

pub(crate) use address::*;
pub(crate) use device::*;
pub(crate) use event::*;
pub(crate) use handle::Handle;
pub(crate) use host::ProviderHost;
pub(crate) use memory::*;
pub(crate) use queue::*;
pub(crate) use xrc::*;

use uverbs_abi::Errno;
use uverbs_abi::ioctl::{AttrId, Request};
use uverbs_abi::verbs::WriteCommand;
use uverbs_providers::{Attribute, DriverData};
use zerocopy::FromZeros;

use crate::sys::Channel;
use crate::{Error, ErrorKind, Result};

/// Runs a method. `doing` completes "cannot …".
fn run(channel: &Channel, doing: &str, request: &mut Request<'_>) -> Result<()> {
    channel
        .submit(request)
        .map_err(|errno| failure(channel, doing, errno))
}

/// Runs a command of the `write` interface.
fn write<C: WriteCommand>(
    channel: &Channel,
    doing: &str,
    command: &C,
    data: DriverData<'_>,
) -> Result<C::Response> {
    let mut response = C::Response::new_zeroed();
    let mut request = Request::write(command, &mut response);
    run(channel, doing, request.driver_data(data.input, data.output))?;
    Ok(response)
}

/// Runs a method that makes an object or opens a descriptor, and returns its number.
fn create(channel: &Channel, doing: &str, request: &mut Request<'_>, place: AttrId) -> Result<u32> {
    run(channel, doing, request.create(place))?;
    created(request, place)
}

fn created(request: &Request<'_>, place: AttrId) -> Result<u32> {
    request
        .created(place)
        .ok_or_else(|| nonsense("a new object's handle is out of range"))
}

/// Runs `request` with a driver's own attributes added.
fn run_with<'a>(
    channel: &Channel,
    doing: &str,
    request: &mut Request<'a>,
    attributes: &'a mut [Attribute<'_>],
) -> Result<()> {
    let mut places = Vec::new();
    for attribute in attributes {
        match attribute {
            Attribute::Input(id, bytes) => request.input(AttrId(*id), &**bytes),
            Attribute::Output(id, bytes) => request.output(AttrId(*id), &mut **bytes),
            Attribute::Object(id, handle) => request.handle(AttrId(*id), *handle),
            Attribute::NewObject(id, handle) => {
                places.push((AttrId(*id), handle));
                request.create(AttrId(*id))
            }
        };
    }
    run(channel, doing, request)?;
    for (place, handle) in places {
        **handle = created(request, place)?;
    }
    Ok(())
}

#[cold]
fn failure(channel: &Channel, doing: &str, errno: Errno) -> Error {
    let (kind, cause) = match errno {
        Errno::EIO if channel.is_gone() => (ErrorKind::DeviceGone, "the device was removed"),
        Errno::EIO => (
            ErrorKind::Other,
            "the adapter failed the command; see dmesg",
        ),
        Errno::EOPNOTSUPP => (ErrorKind::Unsupported, "not supported on this device"),
        // The ioctl layer's word for a method or attribute that it doesn't know.
        Errno::EPROTONOSUPPORT => {
            let message = format!("cannot {doing}: not supported on this device or kernel");
            return Error::new(ErrorKind::Unsupported, message).with_errno(libc::EOPNOTSUPP);
        }
        Errno::EBUSY => (ErrorKind::Busy, "it is still in use"),
        Errno::E2BIG => (ErrorKind::LimitExceeded, "the arguments exceed 64 KiB"),
        _ => return Error::os(format_args!("cannot {doing}"), errno.0),
    };
    Error::new(kind, format!("cannot {doing}: {cause}")).with_errno(errno.0)
}

/// The error for an answer that can't be right.
#[cold]
pub(crate) fn nonsense(what: impl std::fmt::Display) -> Error {
    let message = format!("the kernel's answer makes no sense: {what}");
    Error::new(ErrorKind::InvalidData, message).with_errno(libc::EPROTO)
}
