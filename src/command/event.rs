//! Event descriptors: opening them, and reading one event.

#![allow(unsafe_code)]

use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use uverbs_abi::ioctl::Request;
use uverbs_abi::ioctl::method::async_event_alloc;
use uverbs_abi::verbs::CreateCompChannel;
use uverbs_providers::DriverData;
use zerocopy::{FromBytes, IntoBytes};

use super::{create, nonsense, write};
use crate::sys::Channel;
use crate::{Error, ErrorKind, Result};

/// Opens a descriptor for asynchronous events. The first one gets those of every later queue.
pub(crate) fn open_async_events(channel: &Channel) -> Result<OwnedFd> {
    let mut request = Request::new(async_event_alloc::ID);
    let doing = "open a descriptor for asynchronous events";
    let fd = create(channel, doing, &mut request, async_event_alloc::FD_HANDLE)?;
    // SAFETY: the command has just opened it for us.
    unsafe { adopt(fd) }
}

/// Opens a completion channel.
pub(crate) fn create_comp_channel(channel: &Channel) -> Result<OwnedFd> {
    let command = CreateCompChannel::default();
    let response = write(
        channel,
        "create a completion channel",
        &command,
        DriverData::default(),
    )?;
    // SAFETY: the command has just opened it for us.
    unsafe { adopt(response.fd) }
}

/// # Safety
///
/// Nothing else owns `fd`.
unsafe fn adopt(fd: u32) -> Result<OwnedFd> {
    let fd = RawFd::try_from(fd).map_err(|_| nonsense(format_args!("descriptor {fd}")))?;
    // SAFETY: by the caller's promise.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Takes one event with exactly one `read`, whose `EAGAIN` and `EINTR` come back as errors.
pub(crate) fn read_event<T: FromBytes + IntoBytes>(fd: BorrowedFd<'_>) -> Result<T> {
    let mut event = T::new_zeroed();
    match rustix::io::read(fd, event.as_mut_bytes()) {
        Ok(len) if len == size_of::<T>() => Ok(event),
        Ok(0) | Err(rustix::io::Errno::IO) => {
            let message = "cannot read an event: the device was removed";
            Err(Error::new(ErrorKind::DeviceGone, message).with_errno(libc::EIO))
        }
        Ok(len) => Err(nonsense(format_args!("an event of {len} bytes"))),
        Err(errno) => Err(Error::os("cannot read an event", errno.raw_os_error())),
    }
}

/// Calls `try_next` whenever `fd` is readable, until it gives something or the timeout has passed.
pub(crate) fn wait_for<T>(
    fd: BorrowedFd<'_>,
    timeout: Option<Duration>,
    mut try_next: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let start = Instant::now();
    loop {
        let next = try_next()?;
        let left = timeout
            .unwrap_or(Duration::MAX)
            .saturating_sub(start.elapsed());
        if next.is_some() || left.is_zero() {
            return Ok(next);
        }
        let left = Timespec::try_from(left).ok();
        match poll(&mut [PollFd::new(&fd, PollFlags::IN)], left.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(errno) => return Err(Error::os("cannot wait for an event", errno.raw_os_error())),
        }
    }
}
