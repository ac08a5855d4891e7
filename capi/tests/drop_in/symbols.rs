//! What the libraries export, against the stock ones and against the manual.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::process::{Library, dist, peer};
use crate::{map, program};

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The functions that a library defines, as `name@version`, or with `@@` if that is the default.
fn exports(library: impl AsRef<std::ffi::OsStr>) -> Vec<String> {
    let listing = output(
        Command::new("nm")
            .args(["--dynamic", "--defined-only"])
            .arg(library),
    );
    listing
        .lines()
        .filter_map(|line| Some(line.split_once(" T ")?.1.to_owned()))
        .collect()
}

/// Has `dlvsym` find each line's `LIBRARY NAME VERSION`.
fn resolve(wanted: &str) {
    let found = program::tests(Library::Ours, &["symbols"]).input(wanted);
    assert_eq!(found.run(), format!("{}\n", wanted.lines().count()));
}

#[test]
#[ignore = "needs binutils, a C compiler, libibverbs-dev, target/dist and target/peers"]
fn every_public_symbol_of_rdma_core_44_and_65_resolves_through_dlvsym() {
    let mut wanted = BTreeSet::new();
    for (library, script) in map::LIBRARIES {
        let installed = output(Command::new("cc").arg(format!("-print-file-name={library}.so")));
        // Release 44 lacks some of the libraries.
        let installed = Some(Path::new(installed.trim())).filter(|path| path.is_absolute());
        let mut stock = exports(peer("rdma-core-65").join(format!("lib/{library}.so")));
        assert!(!stock.is_empty());
        stock.extend(installed.into_iter().flat_map(exports));
        for (name, version) in stock.iter().filter_map(|symbol| symbol.split_once("@@")) {
            if !version.contains("PRIVATE") {
                wanted.insert(format!("{library}.so.1 {name} {version}\n"));
            }
        }
        // NCCL tries this name first.
        wanted.extend(
            map::symbols(script)
                .map(|symbol| format!("{library}.so {} {}\n", symbol.name, symbol.version)),
        );
    }
    resolve(&String::from_iter(wanted));
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn every_released_symbol_is_still_exported_in_its_version() {
    resolve(include_str!("../../../tests/released/c-symbols.txt"));
}

#[test]
#[ignore = "needs a C compiler, target/dist and target/peers"]
fn a_program_that_is_linked_with_every_provider_library_starts() {
    let stock = peer("rdma-core-65").join("lib");
    let providers = fs::read_dir(stock.join("libibverbs")).unwrap();
    // A provider that programs can link to is a link to a library in the folder above.
    let libraries: Vec<_> = providers
        .filter_map(|entry| fs::read_link(entry.unwrap().path()).ok())
        .map(|target| stock.join(target.file_name().unwrap()))
        .collect();
    assert_eq!(libraries.len() + 1, map::LIBRARIES.len());

    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("main.c"), folder.path().join("main"));
    fs::write(&source, "int main(void) { return 0; }").unwrap();
    // Its RPATH names the stock libraries, and outranks LD_LIBRARY_PATH.
    output(
        Command::new("cc")
            .arg(&source)
            .arg("-o")
            .arg(&program)
            .args([
                "-Wl,--no-as-needed,--disable-new-dtags",
                "-Xlinker",
                "-rpath",
                "-Xlinker",
            ])
            .arg(&stock)
            .args(libraries),
    );
    Library::Ours.launch(program).run();
}

#[test]
#[ignore = "needs binutils and target/dist"]
fn nothing_else_is_exported() {
    for (library, script) in map::LIBRARIES {
        let exported = exports(dist().join(format!("lib/{library}.so.1")));
        let exported: BTreeSet<_> = exported
            .iter()
            .map(|symbol| symbol.replace("@@", "@"))
            .collect();
        let listed =
            map::symbols(script).map(|symbol| format!("{}@{}", symbol.name, symbol.version));
        let aliases = include_str!("../../symbols/libibverbs.ld")
            .lines()
            .filter(|_| library == "libibverbs");
        let aliases = aliases.filter_map(|line| Some(line.split('"').nth(1)?.to_owned()));
        assert_eq!(exported, listed.chain(aliases).collect());
    }
}

#[test]
fn the_manual_lists_the_symbols_that_work_and_no_stub_among_them() {
    let manual = include_str!("../../../docs/symbols.md");
    let (working, stubs) = manual.split_once("\n## Stubs").unwrap();
    for (library, script) in map::LIBRARIES {
        for symbol in map::symbols(script) {
            let listed = working.contains(&format!("`{}`", symbol.name));
            assert_eq!(
                listed,
                symbol.refusal.is_none(),
                "docs/symbols.md on {}",
                symbol.name
            );
        }
        let has_stubs = map::symbols(script).any(|symbol| symbol.refusal.is_some());
        assert_eq!(
            stubs.contains(&format!("| `{library}.so.1` |")),
            has_stubs,
            "{library}"
        );
    }
}
