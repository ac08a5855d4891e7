//! The test executables that cargo builds, and where each of their ignored tests belongs.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::lab::Series;
use crate::process::Bounded;

/// One executable of cargo's making.
pub(super) struct Binary {
    /// The name of its target.
    pub(super) name: String,
    pub(super) path: PathBuf,
    /// Its package's folder, where cargo would run it.
    pub(super) folder: PathBuf,
}

impl Binary {
    /// Runs `cargo`, a `cargo test` command, as far as building, and returns the tests.
    pub(super) fn build_tests(cargo: &mut Command) -> Result<Vec<Self>> {
        Self::build(cargo, |message| message["profile"]["test"] == true)
    }

    /// Likewise, but returns the examples.
    pub(super) fn build_examples(cargo: &mut Command) -> Result<Vec<Self>> {
        Self::build(cargo, |message| message["target"]["kind"][0] == "example")
    }

    fn build(cargo: &mut Command, wanted: fn(&Value) -> bool) -> Result<Vec<Self>> {
        let messages = cargo
            .args(["--no-run", "--message-format=json-render-diagnostics"])
            .read()?;
        messages
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .filter(|message: &Value| message["executable"].is_string() && wanted(message))
            .map(|message| Self::parse(&message).context("cargo's messages have changed"))
            .collect()
    }

    fn parse(message: &Value) -> Option<Self> {
        Some(Self {
            name: message["target"]["name"].as_str()?.to_owned(),
            path: message["executable"].as_str()?.into(),
            folder: Path::new(message["manifest_path"].as_str()?)
                .parent()?
                .to_owned(),
        })
    }

    /// The arguments that run just those ignored tests whose path, which begins with the target's
    /// name, is `wanted`. `None` if there are no such tests.
    pub(super) fn select_ignored(
        &self,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Option<Vec<String>>> {
        let list = self
            .command()
            .args(["--list", "--ignored", "--format=terse"])
            .read()?;
        let names = list.lines().filter_map(|line| line.strip_suffix(": test"));
        let names: Vec<_> = names
            .filter(|name| wanted(&format!("{}::{name}", self.name)))
            .collect();
        let arguments = ["--ignored", "--exact"].iter().chain(&names);
        Ok((!names.is_empty()).then(|| arguments.map(|word| word.to_string()).collect()))
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command
            .current_dir(&self.folder)
            .env("CARGO_MANIFEST_DIR", &self.folder);
        command
    }
}

/// Where an ignored test runs, as its path tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Host,
    Valgrind,
    EveryKernel,
    Only(Series),
}

impl Place {
    pub(super) fn of(path: &str) -> Self {
        let marked =
            |series: &Series| path.contains(&format!("kernel_{}", series.name().replace('.', "_")));
        match Series::ALL.into_iter().find(marked) {
            Some(series) => Self::Only(series),
            None if path.contains("kernel") => Self::EveryKernel,
            None if path.contains("valgrind") => Self::Valgrind,
            None => Self::Host,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_says_where_a_test_runs() {
        assert_eq!(Place::of("layout::matches_c"), Place::Host);
        assert_eq!(Place::of("dropin::clean_under_valgrind"), Place::Valgrind);
        assert_eq!(Place::of("memory::kernel::pins"), Place::EveryKernel);
        assert_eq!(
            Place::of("memory::kernel::kernel_5_10_tracks"),
            Place::Only(Series::V5_10)
        );
        assert_eq!(
            Place::of("cli::kernel_6_1::refuses"),
            Place::Only(Series::V6_1)
        );
        assert_eq!(
            Place::of("cli::kernel_odp::prefetches"),
            Place::Only(Series::Odp)
        );
    }
}
