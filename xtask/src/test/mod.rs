//! `cargo xtask test`: the steps of the full test run, each of which also runs alone.

mod api;
mod binaries;
mod examples;
mod fuzz;
mod install;
mod portability;
mod steps;
mod suites;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

pub(crate) use api::record as record_api;
pub(crate) use suites::{KernelArgs, run_kernel};

use crate::apt;
use crate::lab::Kernel;
use steps::Step;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run the extra steps too, every kernel, and the Python suite
    #[arg(long, conflicts_with = "steps")]
    all: bool,
    /// The kernels of the `kernel` and `mlx5` steps: 5.10, 6.1, odp or a path [default: Debian's]
    #[arg(short, long)]
    kernel: Vec<Kernel>,
    /// Fuzz an optimised build of each target for this long
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    fuzz_seconds: Option<u64>,
    /// The steps to run [default: all but the extra ones]
    steps: Vec<Step>,
}

impl Args {
    /// Whether neither everything nor any step in particular was asked for.
    fn is_brief(&self) -> bool {
        !self.all && self.steps.is_empty()
    }

    fn steps(&self) -> Vec<Step> {
        if !self.steps.is_empty() {
            return self.steps.clone();
        }
        let every = Step::value_variants().iter().copied();
        every.filter(|step| self.all || !step.is_extra()).collect()
    }
}

/// Runs the steps, all of them even if one fails, and sums up.
pub(crate) fn run(args: &Args) -> Result<()> {
    let steps = args.steps();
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
    if args.is_brief() {
        eprintln!(
            "Skipped: the extra steps, the other kernels and the Python suite. `--all` runs them."
        );
    }
    ensure!(
        failed.is_empty(),
        "to repeat what failed: cargo xtask test {}",
        failed.join(" ")
    );
    Ok(())
}
