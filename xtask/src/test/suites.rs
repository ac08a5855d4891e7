//! The workspace's tests, by what they need: only Rust, this machine's packages, or the lab.

use std::ffi::OsString;
use std::process::Command;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::binaries::{Binary, Place};
use crate::lab::{Device, Kernel, Script, Series};
use crate::process::Bounded;
use crate::{apt, lab, workspace};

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
    /// Leaves out rdma-core's Python suite.
    #[arg(skip)]
    brief: bool,
}

const GUEST_SECONDS: u64 = 1800;
/// Each may take 3 GiB.
const MOST_GUESTS: usize = 3;

impl KernelArgs {
    /// Every kernel test of `devices`, on `kernels` or else on all that suit each. A `brief` run
    /// takes only the first of those, and leaves out the Python suite.
    pub(super) fn everything_on(devices: &[Device], kernels: &[Kernel], brief: bool) -> Self {
        Self {
            brief,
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
                let most = if self.brief { 1 } else { usize::MAX };
                kernels.extend(
                    device
                        .kernels()
                        .iter()
                        .take(most)
                        .copied()
                        .map(Kernel::Debian),
                );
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
            && !(self.brief && path.contains("python"))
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
    run_guests(std::slice::from_ref(args))
}

/// A guest mostly keeps one CPU busy, so as many run at once as there are CPUs.
fn run_guests(selections: &[KernelArgs]) -> Result<()> {
    let mut guests = Vec::new();
    for args in selections {
        let binaries = build(&args.cargo)?;
        for (kernel, device) in args.guests() {
            match args.script(&binaries, &kernel, device)? {
                Some(script) => guests.push((script, kernel, device, args)),
                None => eprintln!("No selected test is for kernel {kernel} with {device}"),
            }
        }
    }
    ensure!(!guests.is_empty(), "no kernel test was selected");
    apt::install(lab::PACKAGES)?;
    let at_once = match selections.iter().any(|args| args.nocapture) {
        true => 1,
        false => guests
            .len()
            .min(thread::available_parallelism()?.get())
            .min(MOST_GUESTS),
    };
    let waiting = Mutex::new(guests.into_iter());
    let work = || {
        let mut failures = Vec::new();
        while let Some((mut script, kernel, device, args)) =
            waiting.lock().ok().and_then(|mut it| it.next())
        {
            let (guest, start) = (format!("kernel {kernel} with {device}"), Instant::now());
            eprintln!("Booting {guest}");
            script.holds_output = at_once > 1;
            let limit = Duration::from_secs(args.timeout);
            match script.run(&kernel, device, workspace::root(), limit) {
                Ok(0) => eprintln!("Passed in {} s: {guest}", start.elapsed().as_secs()),
                Ok(_) => failures.push(format!("tests failed on {guest}")),
                Err(error) => failures.push(format!("{guest}: {error:#}")),
            }
        }
        failures
    };
    let failures: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..at_once).map(|_| scope.spawn(work)).collect();
        let outcomes = workers.into_iter().map(|worker| worker.join());
        outcomes
            .flat_map(|it| it.unwrap_or_else(|_| vec!["the lab panicked".into()]))
            .collect()
    });
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}

/// Runs the tests of Linux's mlx5 driver on both links, on `kernels` or else on the two newest. The
/// oldest then runs just the tests that are for it alone.
pub(super) fn run_mlx5(kernels: &[Kernel], brief: bool) -> Result<()> {
    let links = [Device::Mlx5Ib, Device::Mlx5Roce];
    let on = |links, series| KernelArgs::everything_on(links, &[Kernel::Debian(series)], false);
    if brief || !kernels.is_empty() {
        return run_kernel(&KernelArgs::everything_on(&links, kernels, brief));
    }
    let oldest = KernelArgs {
        filters: vec!["kernel_5_10".into()],
        ..on(&links[..1], Series::V5_10)
    };
    run_guests(&[on(&links, Series::Odp), on(&links, Series::V6_1), oldest])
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
    let suppressions = crate::workspace::root().join("tests/valgrind.supp");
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
        .arg(format!("--suppressions={}", suppressions.display()))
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
