//! Runs each example, which needs no arguments and uses the devices that it finds.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::binaries::Binary;
use super::suites::EVERYTHING;
use crate::lab::{Device, Kernel, Script, Series};
use crate::process::Bounded;
use crate::workspace;

/// The one lab kernel whose rxe delivers multicast.
const KERNEL: Kernel = Kernel::Debian(Series::V6_1);

pub(super) fn run() -> Result<()> {
    let examples = Binary::build_examples(workspace::cargo(&["test"]).args(EVERYTHING))?;
    ensure!(!examples.is_empty(), "there are no examples");

    let mut script = Script::default();
    for example in &examples {
        eprintln!("Running {} on the emulator", example.name);
        example.command().env("UVERBS_EMULATE", "mlx5,mlx5").run()?;
        script.command(
            &example.folder,
            &["echo", "Running", &example.name, "on rxe"],
        );
        script.command(&example.folder, &[&example.path]);
    }
    let status = script.run(
        &KERNEL,
        Device::Rxe,
        workspace::root(),
        Duration::from_secs(600),
    )?;
    ensure!(status == 0, "an example failed on kernel {KERNEL}");
    Ok(())
}
