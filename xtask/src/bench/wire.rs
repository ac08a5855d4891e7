//! The emulator between two processes, beside TCP on loopback in the same run, and how its cost
//! grows with the number of objects. docs/wire.md has the tables.

use std::fmt::Write;
use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::subject::processor;
use crate::apt;
use crate::process::Bounded;
use crate::workspace::{cargo, root, target};

/// Each figure is the median of at most so many rounds.
pub(super) const ROUNDS: u32 = 5;

const LATENCY: &str = "-n 20000";
const BANDWIDTH: &str = "-s 65536 -n 20000 -N --report_gbits";

/// Where perftest prints the mean latency in µs, and the mean bandwidth in Gb/s.
const LATENCY_COLUMN: usize = 5;
const BANDWIDTH_COLUMN: usize = 3;

/// What a row is compared with.
#[derive(Clone, Copy, PartialEq)]
enum Quantity {
    OneWay,
    RoundTrip,
    Bandwidth,
}

/// A title, a program, what it measures, and the target for its ratio to TCP.
const ROWS: [(&str, &str, Quantity, f64); 5] = [
    ("`ib_send_lat`", "ib_send_lat", Quantity::OneWay, 0.5),
    (
        "`ib_write_lat`, which spins on memory",
        "ib_write_lat",
        Quantity::OneWay,
        3.0,
    ),
    (
        "`ib_write_bw`, 64 KiB",
        "ib_write_bw",
        Quantity::Bandwidth,
        1.0,
    ),
    (
        "`ib_read_bw`, 64 KiB",
        "ib_read_bw",
        Quantity::Bandwidth,
        1.0,
    ),
    (
        "`uverbs pingpong --loopback`, round trip",
        "pingpong",
        Quantity::RoundTrip,
        0.15,
    ),
];

/// Builds the programs with this cargo profile, and returns the tables.
pub(super) fn measure(profile: &str, rounds: u32) -> Result<String> {
    apt::install(&["gcc", "libibverbs-dev", "perftest", "qperf"])?;
    cargo(&["xtask", "dist", "--profile", profile]).run()?;
    let folder = tempfile::tempdir()?;
    let scale = folder.path().join("scale");
    Command::new("cc")
        .args(["-O2", "-Wall", "-Werror", "-o"])
        .args([&scale, &root().join("bench/c/scale.c")])
        .arg("-libverbs")
        .run()?;
    let load = fs::read_to_string("/proc/loadavg")?;
    let load = load.split(' ').next().unwrap_or_default();
    Ok(format!(
        "On {} cores of {}, at a load average of {load}.\n\n{}\n{}",
        thread::available_parallelism()?,
        processor()?,
        speed_table(rounds)?,
        scale_table(&scale, rounds.min(3))?
    ))
}

fn speed_table(rounds: u32) -> Result<String> {
    let mut samples = ROWS.map(|_| [Vec::new(), Vec::new()]);
    for _ in 0..rounds {
        let (latency, bandwidth) = tcp()?;
        for ((_, program, quantity, _), [ours, theirs]) in ROWS.iter().zip(&mut samples) {
            let (emulated, plain) = match quantity {
                Quantity::OneWay => (perftest(program, LATENCY, LATENCY_COLUMN)?, latency),
                Quantity::RoundTrip => (pingpong()?, 2.0 * latency),
                Quantity::Bandwidth => {
                    let gigabits = perftest(program, BANDWIDTH, BANDWIDTH_COLUMN)?;
                    (gigabits / 8.0, bandwidth)
                }
            };
            ours.push(emulated);
            theirs.push(plain);
        }
    }
    let mut table = "| | Emulator | TCP | Ratio | Target |\n|---|--:|--:|--:|--:|\n".to_owned();
    for ((title, _, quantity, target), samples) in ROWS.into_iter().zip(samples) {
        let [ours, theirs] = samples.map(median);
        let ratio = ours / theirs;
        let (unit, bound, holds) = match quantity {
            Quantity::Bandwidth => ("GB/s", "≥", ratio >= target),
            _ => ("µs", "≤", ratio <= target),
        };
        let verdict = if holds { "" } else { ", missed" };
        writeln!(
            table,
            "| {title} | {ours:.1} {unit} | {theirs:.1} {unit} | {ratio:.2} | {bound} {target}{verdict} |"
        )?;
    }
    Ok(table)
}

fn scale_table(program: &Path, rounds: u32) -> Result<String> {
    let outputs = (0..rounds).map(|_| emulated().arg(program).read());
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    let mut table = "| Objects | N | CPU for each of N | Cost of 10 N, over N's (target ≤ 20) |\n\
                     |---|--:|--:|--:|\n"
        .to_owned();
    for row in 0..outputs[0].lines().count() {
        let fields = |output: &'_ String, column| -> Option<String> {
            Some(output.lines().nth(row)?.split('\t').nth(column)?.into())
        };
        let number = |column| -> Result<f64> {
            let values = outputs.iter().map(|it| fields(it, column)?.parse().ok());
            Ok(median(values.collect::<Option<_>>().context("no figure")?))
        };
        let name = fields(&outputs[0], 0).unwrap_or_default();
        let (count, few, many) = (number(1)?, number(2)?, number(3)?);
        let (each, ratio) = (few / count * 1e6, many / few);
        writeln!(table, "| {name} | {count} | {each:.0} µs | {ratio:.1} |")?;
    }
    Ok(table)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn uverbs() -> Command {
    let mut command = Command::new(target().join("dist/bin/uverbs"));
    command.env("UVERBS_EMULATE", "mlx5");
    command
}

/// Runs the program that follows on an emulated mlx5.
fn emulated() -> Command {
    let mut command = uverbs();
    command.args(["run", "--emulate", "mlx5", "--"]);
    command
}

/// The number that comes `offset` words after `word`.
fn figure(output: &str, word: &str, offset: usize) -> Result<f64> {
    let mut words = output.split_whitespace().skip_while(|it| *it != word);
    let figure = words.nth(offset).and_then(|it| it.parse().ok());
    figure.with_context(|| format!("no figure after {word:?} in:\n{output}"))
}

/// qperf's one-way latency in µs, and its bandwidth in GB/s.
fn tcp() -> Result<(f64, f64)> {
    let qperf = |port: &str| {
        let mut command = Command::new("qperf");
        command.args(["--listen_port", port]);
        command
    };
    let output = exchange(qperf, "--time 1 --unify_units 127.0.0.1 tcp_lat tcp_bw")?;
    let (nanoseconds, bytes) = (figure(&output, "latency", 2)?, figure(&output, "bw", 2)?);
    Ok((nanoseconds / 1e3, bytes / 1e9))
}

fn perftest(program: &str, flags: &str, column: usize) -> Result<f64> {
    let end = |port: &str| {
        let mut command = emulated();
        command.args([program, "-F", "-d", "mlx5_emu0", "-p", port]);
        command.args(flags.split(' '));
        command
    };
    // The row of results begins with the size and the number of iterations.
    figure(&exchange(end, "127.0.0.1")?, "20000", column - 1)
}

/// The mean time of a whole round in µs, with the checking of every byte.
fn pingpong() -> Result<f64> {
    let mut command = uverbs();
    command.args(["pingpong", "-d", "mlx5_emu0", "--loopback", "-n", "100000"]);
    figure(&command.read()?, "iters", 5)
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs `end` as a server on a free TCP port, then as its client, and returns the client's output.
fn exchange(end: impl Fn(&str) -> Command, client_flags: &str) -> Result<String> {
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut server = end(&port.to_string());
    let _server = Server(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    let start = Instant::now();
    while !is_listening(port) {
        ensure!(start.elapsed().as_secs() < 30, "{server:?} doesn't listen");
        thread::sleep(Duration::from_millis(5));
    }
    end(&port.to_string()).args(client_flags.split(' ')).read()
}

fn is_listening(port: u16) -> bool {
    const LISTEN: &str = "0A";
    let local = format!(":{port:04X}");
    let is_ours = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        matches!(fields[..], [_, address, _, LISTEN, ..] if address.ends_with(&local))
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    tables.iter().flatten().any(|it| it.lines().any(is_ours))
}
