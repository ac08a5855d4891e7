//! What the libraries export, against the stock ones and against the manual.

use std::collections::BTreeSet;
use std::process::Command;

use crate::process::{Library, dist};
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

#[test]
#[ignore = "needs binutils, a C compiler, libibverbs-dev and target/dist"]
fn every_public_symbol_of_the_stock_libraries_resolves_through_dlvsym() {
    let mut wanted = BTreeSet::new();
    for (library, script) in map::LIBRARIES {
        let stock = output(Command::new("cc").arg(format!("-print-file-name={library}.so")));
        let stock = exports(stock.trim());
        assert!(!stock.is_empty());
        for (name, version) in stock.iter().filter_map(|symbol| symbol.split_once("@@")) {
            if !version.contains("PRIVATE") {
                wanted.insert(format!("{library}.so.1 {name} {version}\n"));
            }
        }
        // These are the newer releases' too, and under the name that NCCL tries first.
        wanted.extend(
            map::symbols(script)
                .map(|symbol| format!("{library}.so {} {}\n", symbol.name, symbol.version)),
        );
    }
    let count = wanted.len();
    let resolve = program::tests(Library::Ours, &["symbols"]).input(&String::from_iter(wanted));
    assert_eq!(resolve.run(), format!("{count}\n"));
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
fn the_manual_gives_the_state_of_every_symbol() {
    let manual = include_str!("../../../docs/drop-in.md");
    for symbol in map::LIBRARIES
        .into_iter()
        .flat_map(|(_, script)| map::symbols(script))
    {
        let state = symbol
            .refusal
            .map_or("works".to_owned(), |result| format!("returns {result}"));
        let name = format!("`{}`", symbol.name);
        let found = manual
            .lines()
            .any(|row| row.contains(&name) && row.contains(&format!("| {state} |")));
        assert!(found, "docs/drop-in.md doesn't say that {name} {state}");
    }
}
