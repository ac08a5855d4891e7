//! The workspace's tests, by what they need: only Rust, this machine's packages, or the lab.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::binaries::{Binary, Place};
use crate::lab::{Device, Kernel, Script, Series};
use crate::process::Bounded;
use crate::workspace;

/// Every step builds the same, so that nothing is built twice.
pub(super) const EVERYTHING: [&str; 2] = ["--workspace", "--all-features"];

/// Selects the tests on one adapter, less the long ones.
const VALGRIND_CORE: [&str; 4] = ["mlx5::", "--skip=load", "--skip=stress", "--skip=wrap"];

#[derive(clap::Args)]
pub(crate) struct KernelArgs {
    /// 5.10, 6.1, odp or a path, as for `lab`; may be repeated [default: all that suit the device]
    #[arg(short, long)]
    kernel: Vec<Kernel>,
    /// The guest's RDMA device; may be repeated
    #[arg(short, long, default_values_t = [Device::default()])]
    device: Vec<Device>,
    /// Stop a guest after this many seconds
    #[arg(short, long, value_name = "SECONDS", default_value_t = GUEST_SECONDS)]
    timeout: u64,
    /// Show the tests' output as it comes
    #[arg(long)]
    nocapture: bool,
    /// Run only the tests whose path contains one of these
    filters: Vec<String>,
    /// What `cargo test` should build, such as `-p uverbs --test memory` [default: everything]
    #[arg(last = true)]
    cargo: Vec<String>,
}

const GUEST_SECONDS: u64 = 1200;

impl KernelArgs {
    /// Every kernel test of `devices`, on `kernels` or else on all that suit each.
    pub(super) fn everything_on(devices: &[Device], kernels: &[Kernel]) -> Self {
        Self {
            kernel: kernels.to_vec(),
            device: devices.to_vec(),
            timeout: GUEST_SECONDS,
            nocapture: false,
            filters: Vec::new(),
            cargo: Vec::new(),
        }
    }

    /// The boots to make.
    fn guests(&self) -> Vec<(Kernel, Device)> {
        let mut guests = Vec::new();
        for &device in &self.device {
            let mut kernels = self.kernel.clone();
            if kernels.is_empty() {
                kernels.extend(device.kernels().iter().copied().map(Kernel::Debian));
            }
            guests.extend(kernels.into_iter().map(|kernel| (kernel, device)));
        }
        guests
    }

    fn selects(&self, path: &str, kernel: &Kernel, device: Device) -> bool {
        let belongs = match Place::of(path) {
            Place::Host | Place::Valgrind => false,
            Place::EveryKernel => true,
            Place::Only(only) => matches!(kernel, Kernel::Debian(series) if *series == only),
        };
        belongs
            && device.runs(path)
            && (self.filters.is_empty() || self.filters.iter().any(|part| path.contains(part)))
    }

    /// The commands that run the selected tests on `kernel`, if there are any.
    fn script(
        &self,
        binaries: &[Binary],
        kernel: &Kernel,
        device: Device,
    ) -> Result<Option<Script>> {
        let mut script = None::<Script>;
        for binary in binaries {
            let Some(selection) =
                binary.select_ignored(|path| self.selects(path, kernel, device))?
            else {
                continue;
            };
            // One at a time: tests take links down, and count the kernel's objects.
            let mut words = vec![
                binary.path.clone().into_os_string(),
                "--test-threads=1".into(),
            ];
            words.extend(self.nocapture.then(|| "--nocapture".into()));
            words.extend(selection.into_iter().map(OsString::from));
            script
                .get_or_insert_default()
                .command(&binary.folder, &words);
        }
        Ok(script)
    }
}

/// Runs the selected kernel tests, in one boot per kernel and device.
pub(crate) fn run_kernel(args: &KernelArgs) -> Result<()> {
    let binaries = build(&args.cargo)?;
    let limit = Duration::from_secs(args.timeout);
    let (mut booted, mut failed) = (false, Vec::new());
    for (kernel, device) in args.guests() {
        let guest = format!("kernel {kernel} with {device}");
        let Some(script) = args.script(&binaries, &kernel, device)? else {
            eprintln!("No selected test is for {guest}");
            continue;
        };
        eprintln!("Booting {guest}");
        booted = true;
        match script.run(&kernel, device, workspace::root(), limit) {
            Ok(0) => {}
            Ok(_) => failed.push(format!("tests failed on {guest}")),
            Err(error) => failed.push(format!("{guest}: {error:#}")),
        }
    }
    ensure!(booted, "no kernel test was selected");
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(())
}

/// Runs the tests of Linux's mlx5 driver on both links, on `kernels` or else on the two newest. The
/// oldest then runs just the tests that are for it alone.
pub(super) fn run_mlx5(kernels: &[Kernel]) -> Result<()> {
    let links = [Device::Mlx5Ib, Device::Mlx5Roce];
    if !kernels.is_empty() {
        return run_kernel(&KernelArgs::everything_on(&links, kernels));
    }
    let newest = [Series::V6_1, Series::Odp].map(Kernel::Debian);
    let outcome = run_kernel(&KernelArgs::everything_on(&links, &newest));
    outcome.and(run_kernel(&KernelArgs {
        filters: vec!["kernel_5_10".into()],
        ..KernelArgs::everything_on(&links[..1], &[Kernel::Debian(Series::V5_10)])
    }))
}

/// Runs the ignored tests that need no kernel.
pub(super) fn run_host() -> Result<()> {
    run_ignored(&build(&[])?, Place::Host)
}

/// Runs the conformance suite's core under valgrind, and the tests that start valgrind themselves.
pub(super) fn run_valgrind() -> Result<()> {
    let binaries = build(&[])?;
    let suite = binaries.iter().find(|binary| binary.name == "conformance");
    let suite = suite.context("there is no conformance suite")?;
    let report = Command::new("valgrind")
        .args([
            "--quiet",
            "--error-exitcode=1",
            "--fair-sched=yes",
            "--leak-check=full",
        ])
        .args([
            "--show-leak-kinds=definite",
            "--errors-for-leak-kinds=definite",
        ])
        .arg(&suite.path)
        .args(VALGRIND_CORE)
        .current_dir(&suite.folder)
        .read()?;
    print!("{report}");
    ensure!(
        !report.contains("running 0 tests"),
        "the conformance suite has no core"
    );
    run_ignored(&binaries, Place::Valgrind)
}

fn run_ignored(binaries: &[Binary], place: Place) -> Result<()> {
    let (mut ran, mut failed) = (false, Vec::new());
    for binary in binaries {
        if let Some(selection) = binary.select_ignored(|path| Place::of(path) == place)? {
            ran = true;
            eprintln!("Running {}", binary.path.display());
            if let Err(error) = binary.command().args(selection).run() {
                eprintln!("{error:#}");
                failed.push(binary.name.as_str());
            }
        }
    }
    ensure!(ran, "there are no such tests");
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    Ok(())
}

/// Runs the tests that need only Rust.
pub(super) fn run_plain() -> Result<()> {
    workspace::cargo(&["test", "--no-fail-fast"])
        .args(EVERYTHING)
        .run()
}

fn build(selection: &[String]) -> Result<Vec<Binary>> {
    let mut cargo = workspace::cargo(&["test"]);
    if selection.is_empty() {
        cargo.args(EVERYTHING);
    }
    cargo.args(selection);
    Binary::build_tests(&mut cargo)
}
