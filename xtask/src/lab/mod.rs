//! The kernel lab: a command runs as root on a real kernel under QEMU.
//!
//! The guest sees this machine's files read-only, and one folder writable. It has no network card:
//! rxe0 (192.0.2.1) and rxe1 (192.0.2.2) sit on the two ends of a veth pair inside it.

mod guest;
mod image;
mod initramfs;
mod kernel;
mod unpack;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

pub(crate) use guest::Script;
pub(crate) use kernel::{Kernel, Series};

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
    /// 5.10, 6.1, odp, or the path of a kernel package, an unpacked one, or a kernel image
    #[arg(short, long, default_value = "6.1")]
    kernel: Kernel,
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
    let status = script.run(&args.kernel, &folder, Duration::from_secs(args.timeout))?;
    Ok(ExitCode::from(status))
}
