//! Runs each fuzz target for a while.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::process::Bounded;
use crate::workspace::cargo;

/// Long enough to show that a target still works. So short a run isn't worth optimising for.
const BRIEF_SECONDS: u64 = 3;

/// How long one input may take before it counts as a hang.
const HANG_SECONDS: u64 = 60;

/// Fuzzes each target briefly, or else an optimised build of it for `seconds`.
pub(super) fn run(seconds: Option<u64>) -> Result<()> {
    if cargo(&["fuzz", "--version"]).run().is_err() {
        eprintln!("Installing cargo-fuzz");
        cargo(&["install", "--locked", "--debug", "cargo-fuzz"]).run()?;
    }
    // Sanitizers need a nightly compiler.
    let build: &[&str] = match seconds {
        None => &["--sanitizer=none", "--dev"],
        Some(_) => &["--sanitizer=none"],
    };
    // A brief run repeats, so that it fails for a change and not by chance. Zero picks a seed.
    let seed = u8::from(seconds.is_none());
    let seconds = seconds.unwrap_or(BRIEF_SECONDS);
    cargo(&["fuzz", "build"]).args(build).run()?;

    let targets = cargo(&["fuzz", "list"]).read()?;
    ensure!(!targets.is_empty(), "there are no fuzz targets");
    let mut failed = Vec::new();
    for target in targets.lines() {
        eprintln!("Fuzzing {target} for {seconds} s");
        let status = cargo(&["fuzz", "run", target])
            .args(build)
            .args([
                "--",
                "-verbosity=0",
                "-print_funcs=0",
                "-print_final_stats=1",
            ])
            .args([
                format!("-seed={seed}"),
                format!("-max_total_time={seconds}"),
                format!("-timeout={HANG_SECONDS}"),
            ])
            .status_within(Duration::from_secs(
                seconds.saturating_add(5 * HANG_SECONDS),
            ))?;
        if !status.success() {
            failed.push(target);
        }
    }
    ensure!(
        failed.is_empty(),
        "findings in {}: see fuzz/artifacts",
        failed.join(", ")
    );
    Ok(())
}
