//! The `uverbs` crate's public API, one item to a line, against the committed snapshot.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};

use crate::process::Bounded;
use crate::workspace::{self, cargo};

const SNAPSHOT: &str = "tests/public-api.txt";
/// What has been released. Nothing rewrites it, and a line never leaves it.
const RELEASED: &str = "tests/released/rust-api.txt";

/// Fails if the API differs from the snapshot in any way.
pub(super) fn compare() -> Result<()> {
    let snapshot = fs::read_to_string(workspace::root().join(SNAPSHOT)).context(SNAPSHOT)?;
    let current = list()?;
    keeps_what_was_released(&current)?;
    let (old, new): (BTreeSet<_>, BTreeSet<_>) =
        (snapshot.lines().collect(), current.lines().collect());
    old.difference(&new).for_each(|item| eprintln!("-{item}"));
    new.difference(&old).for_each(|item| eprintln!("+{item}"));
    ensure!(
        old.is_subset(&new),
        "the public API lost or changed the items marked -, which breaks its users"
    );
    ensure!(
        old == new,
        "the public API grew; if that is meant, run `cargo xtask api`"
    );
    Ok(())
}

/// Rewrites the snapshot.
pub(crate) fn record() -> Result<()> {
    let current = list()?;
    fs::write(workspace::root().join(SNAPSHOT), &current)?;
    keeps_what_was_released(&current)
}

fn keeps_what_was_released(api: &str) -> Result<()> {
    let released = fs::read_to_string(workspace::root().join(RELEASED)).context(RELEASED)?;
    let present: BTreeSet<_> = api.lines().collect();
    let lost: Vec<_> = released
        .lines()
        .filter(|item| !present.contains(item))
        .collect();
    ensure!(
        lost.is_empty(),
        "the public API lost or changed these released items:\n{}",
        lost.join("\n")
    );
    Ok(())
}

fn list() -> Result<String> {
    // rustdoc's JSON is unstable, and asking for it would rebuild what is in the usual folder.
    let target = workspace::target().join("api");
    cargo(&[
        "rustdoc",
        "--package=uverbs",
        "--lib",
        "--all-features",
        "--target-dir",
    ])
    .arg(&target)
    .args(["-Zunstable-options", "--output-format=json"])
    .env("RUSTC_BOOTSTRAP", "1")
    .run()?;
    cargo(&[
        "run",
        "--quiet",
        "--package=xtask",
        "--features=public-api",
        "--bin=list-api",
    ])
    .arg(target.join("doc/uverbs.json"))
    .read()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_snapshot_holds_every_released_item_and_a_loss_is_named() {
        let snapshot = fs::read_to_string(workspace::root().join(SNAPSHOT)).unwrap();
        keeps_what_was_released(&snapshot).unwrap();
        let without = snapshot.replace("uverbs::devices()", "uverbs::adapters()");
        let error = keeps_what_was_released(&without).unwrap_err();
        assert!(error.to_string().contains("uverbs::devices()"), "{error}");
    }
}
