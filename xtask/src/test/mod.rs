//! `cargo xtask test`: the steps of the full test run, each of which also runs alone.

mod binaries;
mod suites;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

pub(crate) use suites::{KernelArgs, run_kernel};

use crate::lab::{self, Kernel};
use crate::process::Bounded;
use crate::{apt, workspace::cargo};

/// The C peers, headers and tools that the ignored tests use.
const PEERS: &[&str] = &[
    "binutils",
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

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The kernels of the `kernel` step: 5.10, 6.1, odp or a path [default: all three]
    #[arg(short, long)]
    kernel: Vec<Kernel>,
    /// The steps to run [default: all]
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Step {
    /// rustfmt
    Format,
    /// clippy, with warnings denied
    Clippy,
    /// rustdoc, with warnings denied
    Doc,
    /// The tests that need only Rust
    Plain,
    /// The ignored tests that run on this machine, against Debian's C libraries
    Host,
    /// The ignored tests that run in the lab
    Kernel,
}

impl Step {
    /// The Debian packages that the step needs.
    fn packages(self) -> Vec<&'static str> {
        match self {
            Self::Format | Self::Clippy | Self::Doc | Self::Plain => Vec::new(),
            Self::Host => PEERS.to_vec(),
            Self::Kernel => [PEERS, lab::PACKAGES].concat(),
        }
    }

    fn run(self, args: &Args) -> Result<()> {
        match self {
            Self::Format => cargo(&["fmt", "--all", "--check"]).run(),
            Self::Clippy => cargo(&["clippy", "--workspace", "--all-features", "--all-targets"])
                .args(["--", "--deny=warnings"])
                .run(),
            Self::Doc => cargo(&["doc", "--workspace", "--all-features", "--no-deps"])
                .env("RUSTDOCFLAGS", "--deny=warnings")
                .run(),
            Self::Plain => suites::run_plain(),
            Self::Host => dist().and_then(|()| suites::run_host()),
            Self::Kernel => {
                dist().and_then(|()| run_kernel(&KernelArgs::everything_on(&args.kernel)))
            }
        }
    }

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

fn dist() -> Result<()> {
    cargo(&["xtask", "dist"]).run()
}

/// Runs the steps, all of them even if one fails, and sums up.
pub(crate) fn run(args: &Args) -> Result<()> {
    let steps = if args.steps.is_empty() {
        Step::value_variants()
    } else {
        &args.steps
    };
    let mut packages: Vec<_> = steps.iter().flat_map(|step| step.packages()).collect();
    packages.sort_unstable();
    packages.dedup();
    if !packages.is_empty() {
        apt::install(&packages)?;
    }

    let (mut summary, mut failed) = (String::new(), Vec::new());
    for step in steps {
        let (name, start) = (step.name(), Instant::now());
        eprintln!("\n=== {name}");
        let verdict = step.run(args).map_or_else(
            |error| {
                failed.push(name.clone());
                format!("FAILED: {error:#}")
            },
            |()| "ok".to_owned(),
        );
        let line = format!("{name:<10}{:>5} s  {verdict}\n", start.elapsed().as_secs());
        eprint!("=== {line}");
        summary += &line;
    }
    eprint!("\n{summary}");
    ensure!(
        failed.is_empty(),
        "to repeat what failed: cargo xtask test {}",
        failed.join(" ")
    );
    Ok(())
}
