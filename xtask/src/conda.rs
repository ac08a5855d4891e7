//! Packages from conda-forge, which has newer releases than Debian.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::Bounded;
use crate::workspace;

/// The prefix of an environment that holds `packages`, cached as `name`.
pub(crate) fn environment(name: &str, packages: &[impl AsRef<OsStr>]) -> Result<PathBuf> {
    workspace::cached(name, |prefix| {
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--override-channels"])
            .args(["--channel=conda-forge", "--prefix"])
            .arg(prefix)
            .args(packages)
            .run()
            .with_context(|| format!("{name} comes from conda-forge, which needs micromamba"))
    })
}
