//! The steps of the test run: what each needs, and what it does.

use anyhow::Result;
use clap::ValueEnum;

use super::suites::{self, KernelArgs};
use super::{Args, api, examples, fuzz, install, portability};
use crate::process::Bounded;
use crate::workspace::cargo;
use crate::{lab, peers};

/// The C peers, headers and tools that the ignored tests use.
const PEERS: &[&str] = &[
    "binutils",
    "debian-archive-keyring",
    "gcc",
    "ibverbs-providers",
    "ibverbs-utils",
    "libc6-dev",
    "libibverbs-dev",
    "librdmacm-dev",
    "libucx-dev",
    "linux-libc-dev",
    "perftest",
    "python3-pyverbs",
    "rdmacm-utils",
    "strace",
    "valgrind",
];

/// What runs on emulated devices besides, and the tools that make its sandbox.
const PROGRAMS: &[&str] = &[
    "infiniband-diags",
    "iproute2",
    "libfabric-bin",
    "libopenmpi-dev",
    "mount",
    "openmpi-bin",
    "tshark",
    "ucx-utils",
    "util-linux",
];

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum Step {
    /// rustfmt
    Format,
    /// clippy, with warnings denied
    Clippy,
    /// rustdoc, with warnings denied
    Doc,
    /// The library without its default features, and what each crate depends on
    Features,
    /// The tests that need only Rust
    Plain,
    /// The ignored tests that run on this machine, against Debian's C libraries
    Host,
    /// The ignored tests that run in the lab
    Kernel,
    /// The conformance suite and more, on Linux's mlx5 driver over the emulated PCI device
    Mlx5,
    /// The conformance suite and the drop-in on software iWARP, in the lab
    Siw,
    /// EFA's conformance suite and the drop-in, on Linux's efa driver over the emulated PCI device
    Efa,
    /// Each example, on the emulator and in the lab
    Examples,
    /// The conformance suite's core and the C drop-in, under valgrind
    Valgrind,
    /// Each fuzz target, briefly (extra)
    Fuzz,
    /// Each way of installing, followed by a ping-pong outside the checkout (extra)
    Install,
    /// The public API against its snapshot (extra)
    Api,
    /// A build with the minimum Rust version (extra)
    Msrv,
    /// The emulator's tests and the conformance suite on aarch64, under qemu-user (extra)
    Aarch64,
}

impl Step {
    /// Whether the step builds everything anew in another way, and so runs only on request.
    pub(super) fn is_extra(self) -> bool {
        matches!(
            self,
            Self::Fuzz | Self::Install | Self::Api | Self::Msrv | Self::Aarch64
        )
    }

    /// The Debian packages that the step needs.
    pub(super) fn packages(self) -> Vec<&'static str> {
        match self {
            Self::Host => [PEERS, PROGRAMS, &["xz-utils"]].concat(),
            Self::Valgrind => PEERS.to_vec(),
            Self::Kernel => [PEERS, lab::PACKAGES].concat(),
            Self::Mlx5 => [PEERS, lab::PACKAGES, &["ucx-utils"]].concat(),
            Self::Siw => [PEERS, lab::PACKAGES, lab::DRIVER_PACKAGES].concat(),
            Self::Efa => [
                PEERS,
                lab::PACKAGES,
                lab::DRIVER_PACKAGES,
                &["libfabric-bin"],
            ]
            .concat(),
            Self::Examples => lab::PACKAGES.to_vec(),
            Self::Fuzz => vec!["g++"],
            Self::Install => vec!["binutils", "ibverbs-utils", "libc6-dev"],
            Self::Aarch64 => vec![
                "gcc-aarch64-linux-gnu",
                "libc6-dev-arm64-cross",
                "qemu-user",
            ],
            _ => Vec::new(),
        }
    }

    pub(super) fn run(self, args: &Args) -> Result<()> {
        if matches!(
            self,
            Self::Host
                | Self::Kernel
                | Self::Mlx5
                | Self::Siw
                | Self::Efa
                | Self::Valgrind
                | Self::Install
        ) {
            cargo(&["xtask", "dist"]).run()?;
        }
        if matches!(self, Self::Host | Self::Kernel | Self::Mlx5 | Self::Efa)
            && let Err(error) = peers::fetch_all()
        {
            eprintln!("{error:#}; the tests that need it will fail");
        }
        let brief = args.is_brief();
        match self {
            Self::Format => {
                cargo(&["fmt", "--all", "--check"]).run()?;
                cargo(&["fmt", "--check", "--manifest-path=fuzz/Cargo.toml"]).run()
            }
            Self::Clippy => cargo(&["clippy", "--workspace", "--all-features", "--all-targets"])
                .args(["--", "--deny=warnings"])
                .run(),
            Self::Doc => cargo(&["doc", "--workspace", "--all-features", "--no-deps"])
                .env("RUSTDOCFLAGS", "--deny=warnings")
                .run(),
            Self::Features => portability::features(),
            Self::Plain => suites::run_plain(),
            Self::Host => suites::run_host(),
            Self::Kernel => suites::run_kernel(&KernelArgs::everything_on(
                &[lab::Device::Rxe],
                &args.kernel,
                brief,
            )),
            Self::Mlx5 => suites::run_mlx5(&args.kernel, brief),
            Self::Siw => {
                suites::run_kernel(&KernelArgs::everything_on(&[lab::Device::Siw], &[], brief))
            }
            Self::Efa => {
                suites::run_kernel(&KernelArgs::everything_on(&[lab::Device::Efa], &[], brief))
            }
            Self::Examples => examples::run(),
            Self::Valgrind => suites::run_valgrind(),
            Self::Fuzz => fuzz::run(args.fuzz_seconds),
            Self::Install => install::run(),
            Self::Api => api::compare(),
            Self::Msrv => portability::minimum_version(),
            Self::Aarch64 => portability::aarch64(),
        }
    }

    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
