//! The kernel lab: a command runs as root on a real kernel under QEMU.
//!
//! The guest sees this machine's files read-only, and one folder writable. It has one kind of RDMA
//! [`Device`], and no network that leads out of it.

mod device;
mod driver;
mod guest;
mod image;
mod initramfs;
mod kernel;
mod pci;
mod unpack;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

pub(crate) use device::Device;
pub(crate) use driver::driver_sources;
pub(crate) use guest::Script;
pub(crate) use kernel::{Kernel, Series, numbers};

/// What building a driver needs besides.
pub(crate) const DRIVER_PACKAGES: &[&str] = &["gcc", "libelf1", "make"];

/// The Debian packages that the lab itself needs.
pub(crate) const PACKAGES: &[&str] = &[
    "busybox-static",
    "cpio",
    "debian-archive-keyring",
    "iproute2",
    "kmod",
    "qemu-system-x86",
    "xz-utils",
    "zstd",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// 5.10, 6.1, 6.12, odp, or the path of a kernel package, an unpacked one, or a kernel image
    /// [default: 6.1, if that has the device's driver]
    #[arg(short, long)]
    kernel: Option<Kernel>,
    /// The guest's RDMA device
    #[arg(short, long, default_value_t)]
    device: Device,
    /// Stop the guest after this many seconds
    #[arg(short, long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u64,
    /// The program and its arguments. It runs in the current folder, which is writable
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Runs the command in the lab, and returns its status.
pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let folder = env::current_dir()?;
    let mut script = Script::default();
    script.command(&folder, &args.command);
    let usual = Kernel::Debian(args.device.kernels()[0]);
    let kernel = args.kernel.as_ref().unwrap_or(&usual);
    let limit = Duration::from_secs(args.timeout);
    let status = script.run(kernel, args.device, &folder, limit)?;
    Ok(ExitCode::from(status))
}
