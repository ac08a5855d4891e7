//! The whole C API, compared: `program/` makes the same seeded calls on rdma-core 44, on
//! rdma-core 65 and on our library, and prints all that comes back.
//!
//! Where the two releases disagree, ours may side with either, unless it then refuses what one of
//! them does. Any other difference needs an entry in [`excuses`].

mod excuses;
mod report;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, thread};

use self::report::{Difference, Report};
use crate::{compile, run};

/// How many differences a failure shows.
const SHOWN: usize = 40;

fn newest_release() -> PathBuf {
    let tree = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/peers/rdma-core-65");
    tree.canonicalize().expect("run `cargo xtask peers` first")
}

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/witness/calls/program");
    let headers = newest_release().join("include");
    compile::program(
        &folder,
        &["-I".as_ref(), headers.as_ref(), "-libverbs".as_ref()],
    )
});

/// What the calls are made on.
#[derive(Clone, Copy)]
enum Device {
    /// A model of the emulator's, which the shim shows as hardware.
    Emulated(&'static str),
    /// The kernel's device of this name, such as `rxe0`.
    Kernel(&'static str),
}

impl Device {
    /// Its driver, as the list of differences names it.
    fn driver(self) -> &'static str {
        let (Self::Emulated(name) | Self::Kernel(name)) = self;
        let is_it = |driver: &&str| name.starts_with(driver);
        ["mlx5", "mthca", "rxe"].into_iter().find(is_it).unwrap()
    }

    /// The program's output with the libraries in a folder, or else with the system's.
    fn transcript(self, libraries: Option<&Path>, rounds: u32) -> String {
        let (mut command, sysfs) = (Command::new(&*PROGRAM), tempfile::tempdir().unwrap());
        command.env_clear().env("MLX5_SCATTER_TO_CQE", "0");
        command.envs(libraries.map(|folder| ("LD_LIBRARY_PATH", folder)));
        match self {
            Self::Kernel(name) => command.arg(name),
            Self::Emulated(model) => command
                .arg("witness0")
                .env(
                    "LD_PRELOAD",
                    env::current_exe()
                        .unwrap()
                        .with_file_name("libuverbs_witness.so"),
                )
                .env("SYSFS_PATH", sysfs.path())
                .env("WITNESS_MODEL", model),
        };
        let seed = env::var("WITNESS_SEED").unwrap_or("1".into());
        let output = command.args([seed, rounds.to_string()]).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let (first, last) = (text.lines().next().unwrap_or(""), text.lines().last());
        let errors = String::from_utf8_lossy(&output.stderr);
        assert_eq!(
            last,
            Some("end"),
            "{first}: {}: {:?}",
            output.status,
            errors.lines().last()
        );
        let is_expected = match libraries {
            Some(folder) => first.contains(folder.to_str().unwrap()),
            None => !first.contains("/target/"),
        };
        assert!(is_expected, "the wrong library was loaded: {first}");
        text
    }
}

/// Fails on a difference that has no excuse, and returns the excuses that were needed.
fn compare(device: Device, rounds: u32) -> BTreeSet<&'static str> {
    let libraries = [
        None,
        Some(newest_release().join("lib")),
        run::Library::Ours.folder(),
    ];
    let texts = libraries.map(|folder| device.transcript(folder.as_deref(), rounds));
    let [oldest, newest, ours] = texts.each_ref().map(|text| Report::parse(text));
    assert!(
        ours.len() > 1000 && ours.len() > newest.len() / 10 * 9,
        "too few probes"
    );

    let (mut needed, mut unexcused) = (BTreeSet::new(), Vec::new());
    for (release, stock, other) in [(44, &oldest, &newest), (65, &newest, &oldest)] {
        let counts = |it: &Difference| it.is_loss() || !other.sides_with_ours(it);
        for difference in stock.differences(&ours).into_iter().filter(counts) {
            match excuses::find(device.driver(), &difference) {
                Some(name) => _ = needed.insert(name),
                None => unexcused.push(format!("{release}: {difference}")),
            }
        }
    }
    let shown = unexcused[..unexcused.len().min(SHOWN)].join("\n");
    assert!(
        unexcused.is_empty(),
        "{} differences:\n{shown}",
        unexcused.len()
    );
    needed
}

/// Also shows that the documented list has nothing to spare for the devices' driver.
fn compare_all(devices: &[Device], rounds: u32) {
    let needed: BTreeSet<_> = thread::scope(|scope| {
        let start = |&device| scope.spawn(move || compare(device, rounds));
        let runs: Vec<_> = devices.iter().map(start).collect();
        runs.into_iter()
            .flat_map(|run| run.join().unwrap())
            .collect()
    });
    if env::var_os("WITNESS_SEED").is_none() {
        assert_eq!(needed, excuses::documented(devices[0].driver()).collect());
    }
}

#[test]
#[ignore = "needs a C compiler, rdma-core, `cargo xtask peers` and `cargo xtask dist`"]
fn every_call_answers_as_stock_does_on_mlx5() {
    compare_all(&["mlx5", "mlx5-infiniband"].map(Device::Emulated), 200);
}

#[test]
#[ignore = "needs a C compiler, rdma-core, `cargo xtask peers` and `cargo xtask dist`"]
fn every_call_answers_as_stock_does_on_mthca() {
    compare_all(&["mthca-tavor", "mthca-arbel"].map(Device::Emulated), 200);
}

/// The shim's InfiniBand model has them, so the comparison isn't one of zeros.
#[test]
#[ignore = "needs a C compiler, rdma-core, `cargo xtask peers` and `cargo xtask dist`"]
fn pci_atomic_capabilities_come_from_the_firmware() {
    let ours =
        Device::Emulated("mlx5-infiniband").transcript(run::Library::Ours.folder().as_deref(), 0);
    for expected in ["fetch_add=3", "swap=1", "compare_swap=6"] {
        assert!(
            ours.contains(&format!(" pci_atomic_caps.{expected} ")),
            "no {expected}"
        );
    }
}

#[test]
#[ignore = "needs the same, and the lab"]
fn on_kernel_6_1_every_call_answers_as_stock_does_on_rxe() {
    compare_all(&[Device::Kernel("rxe0")], 60);
}
