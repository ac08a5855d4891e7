//! rdma-core's own Python suite, from Debian's python3-pyverbs, on the stock library and on ours.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::process::Library::{self, Ours, Stock};

const SUITE: &str = "/usr/share/doc/rdma-core/tests";

/// Which of its tests to run, and where.
pub(crate) struct Selection<'a> {
    /// The EFA's tests, besides the generic ones.
    pub(crate) of_efa: bool,
    /// Those that choose the device for the stock library.
    pub(crate) flags: &'a str,
    /// Without a device everything is skipped, and the suite still says "OK".
    pub(crate) fewest: usize,
}

const ON_RXE: &str = "--dev rxe0 --gid 1";

/// The suite picks sizes at random. With a seed for each test, it asks the same of both libraries.
const SEEDED: &str = "import random, runpy, sys, unittest; run = unittest.TestCase.run; \
    unittest.TestCase.run = lambda test, *rest: random.seed(test.id()) or run(test, *rest); \
    sys.path.insert(0, sys.argv[1]); \
    runpy.run_path(sys.argv.pop(1) + '/run_tests.py', run_name='__main__')";

/// Raw packet QPs are among the documented limits.
const LIMIT: &str = ".test_create_raw_qp_";

/// Copies the selected tests into `folder`.
fn unpack(folder: &Path, of_efa: bool) {
    fs::create_dir(folder).unwrap();
    for entry in fs::read_dir(SUITE).expect("python3-pyverbs is installed, with its documents") {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let is_wanted = match name.strip_prefix("test_") {
            Some(subject) if subject.starts_with("mlx5") || subject.starts_with("cuda") => false,
            Some(subject) => of_efa || !subject.starts_with("efa"),
            None => true,
        };
        if is_wanted {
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
fn run(
    library: Library,
    (folder, flags): (&Path, &str),
    names: &[&String],
) -> (BTreeSet<String>, String) {
    let launch = library
        .launch("/usr/bin/python3")
        .args(["-c", SEEDED])
        .args([folder]);
    let mut python = launch
        .args(flags.split_whitespace())
        .args(["-v"])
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

/// Each test that passes on stock must pass on each of `ours`, a library and its flags.
pub(crate) fn compare(selection: &Selection<'_>, ours: &[(Library, &str)]) {
    const REPEATS: usize = 3;

    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path().join("tests");
    unpack(&folder, selection.of_efa);
    let on_stock = |names: &[&String]| run(Stock, (&folder, selection.flags), names);
    let (mut stock, report) = on_stock(&[]);
    assert!(stock.len() >= selection.fewest, "{report}");
    stock.retain(|name| !name.contains(LIMIT));
    for &(library, flags) in ours {
        let (passed, report) = run(library, (&folder, flags), &[]);
        let both = (&stock & &passed).len();
        println!(
            "{} pass on stock, and {both} of those on {library:?}",
            stock.len()
        );

        // `test_resize_cq` races with the kernel on either library. A miss is excused only by a
        // repeat in which ours passes too, or stock fails too.
        let mut missed = &stock - &passed;
        for _ in 0..REPEATS {
            let names: Vec<_> = missed.iter().collect();
            if !names.is_empty() {
                println!("repeating {names:?}");
                missed = &on_stock(&names).0 - &run(library, (&folder, flags), &names).0;
            }
        }
        assert!(missed.is_empty(), "only stock passes {missed:#?}\n{report}");
    }
}

fn compare_generic(flags: &str) {
    let selection = Selection {
        of_efa: false,
        flags,
        fewest: 80,
    };
    compare(&selection, &[(Ours, flags)]);
}

#[test]
#[ignore = "needs the lab"]
fn on_kernel_6_1_what_passes_on_stock_passes_on_ours() {
    compare_generic(ON_RXE);
}

#[test]
#[ignore = "needs the lab"]
fn on_kernel_odp_what_passes_on_stock_passes_on_ours() {
    compare_generic(ON_RXE);
}

#[test]
#[ignore = "needs the lab's mlx5 device"]
fn kernel_odp_on_mlx5_what_passes_on_stock_passes_on_ours() {
    let flags = match crate::firmware::is_roce() {
        true => "--dev mlx5_0 --gid 3",
        false => "--dev mlx5_0",
    };
    compare_generic(flags);
}
