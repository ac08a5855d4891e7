//! The things that are measured, and how each is built and run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{EFA, MLX5, ROUNDS};
use crate::process::Bounded;
use crate::workspace::{cargo, root, target};

/// The operations in one round of either benchmark program.
const ROUND: f64 = 256.0;

/// A library, and the way it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Floor,
    StockSingleThreaded,
    Raw,
    Safe,
    DropInSingleThreaded,
    Stock,
    DropIn,
}

impl Subject {
    pub(super) const ALL: [Self; 7] = [
        Self::Floor,
        Self::StockSingleThreaded,
        Self::Raw,
        Self::Safe,
        Self::DropInSingleThreaded,
        Self::Stock,
        Self::DropIn,
    ];

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Floor => "floor",
            Self::StockSingleThreaded => "stock, no locks",
            Self::Raw => "raw Rust",
            Self::Safe => "safe Rust",
            Self::DropInSingleThreaded => "C drop-in, no locks",
            Self::Stock => "stock",
            Self::DropIn => "C drop-in",
        }
    }
}

/// The machine's processor.
pub(super) fn processor() -> Result<String> {
    let cpu = fs::read_to_string("/proc/cpuinfo")?;
    let [name, family, model, speed] =
        ["model name", "cpu family", "model", "cpu MHz"].map(|name| {
            let value = cpu
                .lines()
                .find_map(|line| line.strip_prefix(name)?.trim_start().strip_prefix(": "));
            value.unwrap_or("unknown")
        });
    Ok(format!(
        "{name} (family {family}, model {model}) at {speed} MHz"
    ))
}

/// The benchmark programs, and the libraries that they load.
pub(super) struct Programs {
    c: PathBuf,
    rust: PathBuf,
    shim: PathBuf,
    stock: Option<PathBuf>,
}

impl Programs {
    pub(super) fn build(stock: Option<PathBuf>) -> Result<Self> {
        cargo(&["xtask", "dist"]).run()?;
        cargo(&[
            "build",
            "--release",
            "-p",
            "uverbs-witness",
            "-p",
            "uverbs-bench",
        ])
        .run()?;

        let c = target().join("release/data-path-c");
        let sources = [
            "main.c",
            "queues.c",
            "further.c",
            "srd.c",
            "floor.c",
            "setup.c",
        ];
        Command::new("cc")
            .current_dir(root().join("bench/c"))
            .args(["-O2", "-Wall", "-Werror", "-o"])
            .arg(&c)
            .args(sources)
            .args(["-libverbs", "-lefa"])
            .run()?;
        Ok(Self {
            c,
            rust: target().join("release/data-path"),
            shim: target().join("release/libuverbs_witness.so"),
            stock: stock.map(fs::canonicalize).transpose().context("--stock")?,
        })
    }

    /// The machine, and the stock library's file.
    pub(super) fn describe(&self) -> Result<String> {
        let mut ldd = Command::new("ldd");
        let libraries = ldd
            .arg(&self.c)
            .envs(self.stock.iter().map(|dir| ("LD_LIBRARY_PATH", dir)))
            .read()?;
        let library = libraries
            .split_whitespace()
            .find(|word| word.contains("/libibverbs"));
        let library = fs::canonicalize(library.context("no stock libibverbs was found")?)?;
        Ok(format!(
            "{}; stock is {}",
            processor()?,
            library.file_name().unwrap_or_default().display(),
        ))
    }

    /// Runs the rows under `wrapper`, in a scratch folder that stands in for sysfs.
    fn run(&self, run: &Run<'_>, wrapper: &[&str], folder: &Path) -> Result<String> {
        let (program, level) = match run.subject {
            Subject::Raw => (&self.rust, Some("raw")),
            Subject::Safe => (&self.rust, Some("safe")),
            _ => (&self.c, None),
        };
        let prefix = match run.subject {
            Subject::Floor => "floor:",
            _ if run.model == EFA && level.is_none() => "srd:",
            _ => "",
        };
        let libraries = match run.subject {
            Subject::DropIn | Subject::DropInSingleThreaded => Some(root().join("target/dist/lib")),
            _ => self.stock.clone(),
        };
        let mut words = wrapper.iter().map(Path::new).chain([program.as_path()]);
        let mut command = Command::new(words.next().unwrap_or(program));
        command
            .args(words)
            .args(level)
            .arg(run.rounds.to_string())
            .args(run.rows.iter().map(|row| format!("{prefix}{row}")))
            .current_dir(folder)
            .env("SYSFS_PATH", folder)
            .env("LD_PRELOAD", &self.shim)
            .env("WITNESS_MODEL", run.model)
            .env(
                "WITNESS_DOORBELLS",
                if run.paused { "ignored" } else { "caught" },
            )
            .env("LD_LIBRARY_PATH", libraries.unwrap_or_default())
            .env_remove("MLX5_SINGLE_THREADED");
        if matches!(
            run.subject,
            Subject::StockSingleThreaded | Subject::DropInSingleThreaded
        ) {
            command.env("MLX5_SINGLE_THREADED", "1");
        }
        command.read()
    }

    pub(super) fn time_data_path(
        &self,
        model: &str,
        subject: Subject,
        rows: &[&str],
    ) -> Result<String> {
        let run = Run {
            model,
            subject,
            rows,
            rounds: ROUNDS,
            paused: true,
        };
        self.run(&run, &[], tempfile::tempdir()?.path())
    }

    pub(super) fn time_set_up(&self, subject: Subject, row: &str) -> Result<String> {
        let run = Run {
            model: MLX5,
            subject,
            rows: &[row],
            rounds: ROUNDS,
            paused: false,
        };
        self.run(&run, &[], tempfile::tempdir()?.path())
    }

    /// The instructions per operation of each row, the benchmark's own loop included.
    pub(super) fn count_instructions(&self, subject: Subject, rows: &[&str]) -> Result<Vec<f64>> {
        const CALLGRIND: [&str; 6] = [
            "valgrind",
            "--quiet",
            "--tool=callgrind",
            "--toggle-collect=counted_part",
            "--dump-after=end_of_row",
            "--callgrind-out-file=counts",
        ];
        let run = Run {
            model: MLX5,
            subject,
            rows,
            rounds: 4,
            paused: true,
        };
        let folder = tempfile::tempdir()?;
        self.run(&run, &CALLGRIND, folder.path())?;
        let count = |dump| {
            let counts = fs::read_to_string(folder.path().join(format!("counts.{dump}")))?;
            let total = counts
                .lines()
                .find_map(|line| line.strip_prefix("totals: "));
            let total: f64 = total.context("callgrind gave no total")?.parse()?;
            ensure!(total > 0.0, "callgrind counted nothing");
            Ok(total / ROUND / f64::from(run.rounds))
        };
        (1..=rows.len()).map(count).collect()
    }
}

/// One process of a benchmark.
struct Run<'a> {
    model: &'a str,
    subject: Subject,
    rows: &'a [&'a str],
    rounds: u32,
    /// Whether doorbells land in ordinary memory.
    paused: bool,
}
