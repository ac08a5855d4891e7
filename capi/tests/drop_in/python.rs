//! rdma-core's own Python suite, from Debian's python3-pyverbs, on the stock library and on ours.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::process::Library;

const SUITE: &str = "/usr/share/doc/rdma-core/tests";
const ADAPTER_SPECIFIC: [&str; 3] = ["test_mlx5", "test_efa", "test_cuda"];

/// The suite picks sizes at random. Seeded, it asks the same of both libraries.
const SEEDED: &str = "import random, runpy, sys; random.seed(1); sys.path.insert(0, sys.argv[1]); \
    runpy.run_path(sys.argv.pop(1) + '/run_tests.py', run_name='__main__')";

/// Copies the generic tests into `folder`.
fn unpack(folder: &Path) {
    fs::create_dir(folder).unwrap();
    for entry in fs::read_dir(SUITE).expect("python3-pyverbs is installed, with its documents") {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if !ADAPTER_SPECIFIC
            .iter()
            .any(|prefix| name.starts_with(prefix))
        {
            fs::copy(Path::new(SUITE).join(&name), folder.join(&name)).unwrap();
        }
    }
    assert!(
        Command::new("gunzip")
            .arg("-r")
            .arg(folder)
            .status()
            .unwrap()
            .success()
    );
}

/// Runs the named tests, or all, and returns those that passed and the whole report.
fn run(library: Library, folder: &Path, names: &[&String]) -> (BTreeSet<String>, String) {
    let launch = library
        .launch("/usr/bin/python3")
        .args(["-c", SEEDED])
        .args([folder]);
    let mut python = launch
        .args(["--dev", "rxe0", "--gid", "1", "-v"])
        .args(names)
        .spawn();
    python.finish();
    let report = python.stderr();
    assert!(
        report.contains("\nRan "),
        "the suite crashed: {}",
        python.describe()
    );

    let (mut passed, mut current) = (BTreeSet::new(), None);
    for line in report.lines() {
        if let Some((_, rest)) = line.split_once(" (tests.") {
            current = rest.split(')').next().map(|name| format!("tests.{name}"));
        }
        if line == "ok" || line.ends_with(" ... ok") {
            passed.extend(current.take());
        }
    }
    (passed, report)
}

fn compare() {
    // Without a device everything is skipped, and the suite still says "OK".
    const FEWEST_ON_STOCK: usize = 80;
    const REPEATS: usize = 3;

    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path().join("tests");
    unpack(&folder);
    let (stock, report) = run(Library::Stock, &folder, &[]);
    assert!(stock.len() >= FEWEST_ON_STOCK, "{report}");
    let (ours, report) = run(Library::Ours, &folder, &[]);
    println!(
        "{} pass on stock, and {} of those on ours; {} more pass on ours",
        stock.len(),
        (&stock & &ours).len(),
        (&ours - &stock).len()
    );

    // `test_resize_cq` races with the kernel on either library. A miss is excused only by a repeat
    // in which ours passes too, or stock fails too.
    let mut missed = &stock - &ours;
    for _ in 0..REPEATS {
        let names: Vec<_> = missed.iter().collect();
        if !names.is_empty() {
            println!("repeating {names:?}");
            missed =
                &run(Library::Stock, &folder, &names).0 - &run(Library::Ours, &folder, &names).0;
        }
    }
    assert!(missed.is_empty(), "only stock passes {missed:#?}\n{report}");
}

#[test]
#[ignore = "needs the lab"]
fn on_kernel_6_1_what_passes_on_stock_passes_on_ours() {
    compare();
}

#[test]
#[ignore = "needs the lab"]
fn on_kernel_odp_what_passes_on_stock_passes_on_ours() {
    compare();
}
