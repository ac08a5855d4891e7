//! `cargo xtask bench`: our cost per operation beside the stock library's, in one run.
//!
//! The programs in `bench/` do the timing. This builds them, runs them in alternation
//! on one CPU, and sets out the results. docs/performance.md explains the method. Before
//! that, `wire` times the emulator itself.

mod chart;
mod report;
mod subject;
mod wire;

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::apt;
use crate::workspace::root;
use subject::{Programs, Subject};

const MLX5: &str = "mlx5";
const EFA: &str = "efa";
const MTHCA: [&str; 2] = ["mthca-tavor", "mthca-arbel"];

/// Rounds of each row in one process.
const ROUNDS: u32 = 101;
/// Rows that are slow to set up take part in one of so many passes.
const SLOW_ROWS_EVERY: u32 = 3;

/// An operation, and the most of the stock library's time that we aim to take for it.
struct Row {
    name: &'static str,
    title: &'static str,
    raw: f64,
    safe: f64,
    drop_in: f64,
}

const fn row(name: &'static str, title: &'static str, [raw, safe, drop_in]: [f64; 3]) -> Row {
    Row {
        name,
        title,
        raw,
        safe,
        drop_in,
    }
}

const ROWS: [Row; 7] = [
    row("write", "post one write", [0.5, 0.7, 0.8]),
    row("inline", "post 64 bytes inline", [0.6, 0.7, 0.8]),
    row("batch", "post a batch of 32, each", [0.4, 0.6, 0.8]),
    row("receive", "post a receive", [0.5, 0.9, 0.9]),
    row("poll-1", "poll 1", [0.3, 0.5, 0.7]),
    row("poll-16", "poll 16, each", [0.3, 0.5, 0.6]),
    row("empty", "empty poll", [0.6, 0.7, 0.9]),
];

/// The most of the stock library's time that we aim to take for each of [`FURTHER`].
const FURTHER_TARGET: f64 = 0.75;

/// What else C programs often do, by name and title.
const FURTHER: [(&str, &str); 8] = [
    ("wr-write", "`ibv_wr_*`, one write"),
    ("wr-inline", "`ibv_wr_*`, 64 bytes inline"),
    ("wr-batch", "`ibv_wr_*`, a batch of 32, each"),
    ("datagram", "post one datagram"),
    ("gather", "post one write of two entries"),
    ("atomic", "post one fetch-and-add"),
    ("poll-receives", "poll 16 receives, each"),
    ("start-poll", "`ibv_start_poll` of 16, each"),
];

/// Polling one CQ for a hundred QPs, and for a thousand.
const SPREAD: [&str; 2] = ["qps-100", "qps-1000"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How often each program runs, in turn with the others
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    passes: u32,
    /// A folder with another stock libibverbs.so.1 than the system's
    #[arg(long, value_name = "DIR")]
    stock: Option<PathBuf>,
    /// Put the tables and the chart into docs/
    #[arg(long)]
    record: bool,
    /// Measure only the emulator's wire, which takes under a minute
    #[arg(long)]
    wire: bool,
    /// Measure all but the wire
    #[arg(long, conflicts_with = "wire")]
    data_path: bool,
    /// The cargo profile for the wire
    #[arg(long, default_value = "dist", requires = "wire")]
    profile: String,
    /// Only count instructions, which needs no idle machine
    #[arg(long, conflicts_with = "record")]
    instructions: bool,
}

type Key = (&'static str, Subject, String);

/// What was measured, by adapter model, subject and row.
#[derive(Default)]
struct Results {
    samples: HashMap<Key, Vec<f64>>,
    instructions: HashMap<Key, f64>,
}

impl Results {
    fn add(&mut self, model: &'static str, subject: Subject, output: &str) -> Result<()> {
        for line in output.lines() {
            let mut words = line.split(' ');
            let key = (model, subject, words.next().unwrap_or_default().to_owned());
            let samples = self.samples.entry(key).or_default();
            for word in words {
                samples.push(
                    word.parse()
                        .with_context(|| format!("{subject:?} printed {line:?}"))?,
                );
            }
        }
        Ok(())
    }

    fn minimum(&self, model: &'static str, subject: Subject, row: &str) -> f64 {
        self.samples[&(model, subject, row.to_owned())][0]
    }

    fn median(&self, model: &'static str, subject: Subject, row: &str) -> f64 {
        let samples = &self.samples[&(model, subject, row.to_owned())];
        samples[samples.len() / 2]
    }

    fn instructions(&self, subject: Subject, row: &str) -> f64 {
        self.instructions[&(MLX5, subject, row.to_owned())]
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    if !args.instructions && !args.data_path {
        let tables = wire::measure(&args.profile, args.passes.min(wire::ROUNDS))?;
        println!("{tables}");
        if args.record {
            record("docs/wire.md", &tables)?;
        }
    }
    if args.wire {
        return Ok(());
    }
    apt::install(&["gcc", "libibverbs-dev", "ibverbs-providers", "valgrind"])?;
    let programs = Programs::build(args.stock.clone())?;
    let mut results = Results::default();
    count_instructions(&programs, &mut results)?;
    if args.instructions {
        print!("{}", report::render_instructions(&results)?);
        return Ok(());
    }

    let mut one_cpu = CpuSet::new();
    one_cpu.set(sched_getcpu());
    sched_setaffinity(None, &one_cpu)?;

    measure(&programs, args.passes, &mut results)?;
    let report = report::render(&results, &programs.describe()?)?;
    print!("{report}");
    if args.record {
        fs::write(
            root().join("docs/performance.svg"),
            chart::render(&results)?,
        )?;
        record("docs/performance.md", &report)?;
    }
    Ok(())
}

fn measure(programs: &Programs, passes: u32, results: &mut Results) -> Result<()> {
    let rows = ROWS.map(|row| row.name);
    for pass in 1..=passes {
        eprint!("\rPass {pass} of {passes}");
        let mut time = |model, subject, rows: &[&str]| {
            results.add(
                model,
                subject,
                &programs.time_data_path(model, subject, rows)?,
            )
        };
        for subject in Subject::ALL {
            time(MLX5, subject, &rows)?;
        }
        for subject in report::FURTHER_SUBJECTS {
            time(MLX5, subject, &FURTHER.map(|(name, _)| name))?;
        }
        for model in MTHCA.into_iter().chain([EFA]) {
            for subject in report::LOCKING_SUBJECTS {
                time(model, subject, &rows)?;
            }
        }
        if (pass - 1) % SLOW_ROWS_EVERY != 0 {
            continue;
        }
        for subject in report::SPREAD_SUBJECTS {
            time(MLX5, subject, &SPREAD)?;
        }
        for row in ["open", "memory", "register"] {
            for subject in [Subject::Stock, Subject::DropIn] {
                results.add(MLX5, subject, &programs.time_set_up(subject, row)?)?;
            }
        }
    }
    for samples in results.samples.values_mut() {
        samples.sort_by(f64::total_cmp);
    }
    eprintln!();
    Ok(())
}

fn count_instructions(programs: &Programs, results: &mut Results) -> Result<()> {
    eprintln!("Counting instructions");
    for subject in Subject::ALL {
        let mut rows = ROWS.map(|row| row.name).to_vec();
        if report::FURTHER_SUBJECTS.contains(&subject) {
            rows.extend(FURTHER.map(|(name, _)| name));
        }
        let keys = rows.iter().map(|&row| (MLX5, subject, row.to_owned()));
        results
            .instructions
            .extend(keys.zip(programs.count_instructions(subject, &rows)?));
    }
    Ok(())
}

/// Replaces the part of the manual between its two marks.
fn record(page: &str, report: &str) -> Result<()> {
    const MARK: &str = "<!-- cargo xtask bench --record -->\n";
    let path = root().join(page);
    let manual = fs::read_to_string(&path)?;
    let [before, _, after] = manual.split(MARK).collect::<Vec<_>>()[..] else {
        anyhow::bail!("{} should hold the line {MARK:?} twice", path.display());
    };
    Ok(fs::write(&path, [before, report, after].join(MARK))?)
}
