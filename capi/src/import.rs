//! A second context on an open file, as a program makes it from a duplicate of `cmd_fd`.
//!
//! An emulated device has no file. An empty one stands in for it, within this process.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::Mutex;

use uverbs::internal::prelude::*;

use crate::boundary::{Failure, Result, or_null};
use crate::context::{Context, publish};
use crate::device::Device;
use crate::fork;
use crate::lock::Threading;
use crate::object::locked;

/// The open contexts of emulated devices, each under its stand-in's device and inode.
static EMULATED: Mutex<Vec<((u64, u64), uverbs::Context)>> = Mutex::new(Vec::new());

fn os_failure(error: io::Error) -> Failure {
    Failure::Quiet(error.raw_os_error().unwrap_or(libc::EIO))
}

/// Takes the result of a call that opens a descriptor.
///
/// # Safety
///
/// `fd` is negative, or nobody owns it.
unsafe fn opened(fd: c_int) -> Result<File> {
    if fd < 0 {
        return Err(os_failure(io::Error::last_os_error()));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { File::from_raw_fd(fd) })
}

/// The `cmd_fd` of a new context, if it has none.
pub(crate) fn stand_in_file(context: &uverbs::Context) -> Result<Option<OwnedFd>> {
    if context.command_fd().is_some() {
        return Ok(None);
    }
    // SAFETY: the name is a C string, and the descriptor is new.
    let file = unsafe { opened(libc::memfd_create(c"uverbs".as_ptr(), libc::MFD_CLOEXEC)) }?;
    let status = file.metadata().map_err(os_failure)?;
    locked(&EMULATED).push(((status.dev(), status.ino()), context.clone()));
    Ok(Some(file.into()))
}

pub(crate) fn forget(context: &uverbs::Context) {
    locked(&EMULATED).retain(|(_, open)| open != context);
}

fn import(file: &File) -> Result<uverbs::Context> {
    let status = file.metadata().map_err(os_failure)?;
    if !status.file_type().is_char_device() {
        let (name, mut emulated) = ((status.dev(), status.ino()), locked(&EMULATED));
        let open = emulated.iter().find(|(known, _)| *known == name);
        let (_, open) = open.ok_or(Failure::invalid("the descriptor is no open RDMA device"))?;
        let context = open.import_again()?;
        emulated.push((name, context.clone()));
        return Ok(context);
    }
    let is_it = |device: &uverbs::Device| {
        let node = device.node().and_then(|node| fs::metadata(node).ok());
        node.is_some_and(|node| node.rdev() == status.rdev())
    };
    let device = uverbs::devices()?.into_iter().find(is_it);
    let device = device.ok_or(Failure::Errno(
        libc::ENODEV,
        "the descriptor is no RDMA device",
    ))?;
    Ok(device.import(file.try_clone().map_err(os_failure)?.into())?)
}

/// After a success, the context owns `fd`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_import_device(fd: c_int) -> *const Context {
    or_null(|| {
        fork::prepare();
        if fd < 0 {
            return Err(Failure::invalid("the descriptor is negative"));
        }
        // SAFETY: the program hands the descriptor over, and a failure leaves it open.
        let file = ManuallyDrop::new(unsafe { opened(fd) }?);
        let context = import(&file)?;
        let device = Device::intern(context.device().clone());
        let file = ManuallyDrop::into_inner(file).into();
        Ok(publish(device, context, Threading::LOCKED, Some(file)))
    })
}
