//! The `uverbs` crate's public API, one item to a line, against the committed snapshot.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};

use crate::process::Bounded;
use crate::workspace::{self, cargo};

const SNAPSHOT: &str = "tests/public-api.txt";

/// Fails if the API differs from the snapshot in any way.
pub(super) fn compare() -> Result<()> {
    let snapshot = fs::read_to_string(workspace::root().join(SNAPSHOT)).context(SNAPSHOT)?;
    let current = list()?;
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
    Ok(fs::write(workspace::root().join(SNAPSHOT), list()?)?)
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
