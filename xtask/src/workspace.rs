//! Where things are: the checkout, its build folder and the user's cache.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// The top of the checkout.
pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask lies in the workspace")
}

/// The folder for what the tasks build.
pub(crate) fn target() -> PathBuf {
    root().join("target")
}

/// A cargo command that runs at the top of the checkout.
pub(crate) fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root()).args(args);
    command
}

/// The folder `name` of the user's cache, which `fill` makes if it is missing.
///
/// Concurrent callers wait for one another. `fill` gets a path that doesn't exist yet, and what it
/// leaves there counts only once it has succeeded.
pub(crate) fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?
        .join("uverbs");
    fs::create_dir_all(&cache).with_context(|| format!("can't create {}", cache.display()))?;

    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    let (entry, complete) = (cache.join(name), cache.join(name).join(".complete"));
    if !complete.exists() {
        if entry.exists() {
            fs::remove_dir_all(&entry)?;
        }
        fill(&entry)?;
        File::create(complete)?;
    }
    Ok(entry)
}
