//! Child processes, each with a time limit.

use std::fs;
use std::io::{Read, Seek};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// Enough for the slowest build on a small, busy machine.
const LIMIT: Duration = Duration::from_secs(20 * 60);

/// Ways to run a command that can't take for ever.
pub(crate) trait Bounded {
    /// Runs the command, which must succeed.
    fn run(&mut self) -> Result<()>;

    /// Runs the command, which must succeed, and returns its standard output.
    fn read(&mut self) -> Result<String>;

    /// Runs the command, and fails only if it can't start or outlives `limit`.
    fn status_within(&mut self, limit: Duration) -> Result<ExitStatus>;
}

impl Bounded for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status_within(LIMIT)?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let mut file = tempfile::tempfile()?;
        self.stdout(file.try_clone()?).run()?;
        let mut output = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut output)?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    fn status_within(&mut self, limit: Duration) -> Result<ExitStatus> {
        let mut child = self
            .stdin(Stdio::null())
            .spawn()
            .with_context(|| format!("can't start {}", self.get_program().display()))?;
        wait(&mut child, limit).with_context(|| format!("`{}`", describe(self)))
    }
}

/// Waits for `child`. When `limit` has passed, kills it and all that it started.
fn wait(child: &mut Child, limit: Duration) -> Result<ExitStatus> {
    let start = Instant::now();
    while start.elapsed() < limit {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        thread::sleep((start.elapsed() / 10).min(Duration::from_millis(100)));
    }
    kill_tree(Pid::from_child(child));
    child.wait()?;
    bail!("stopped after {} s", limit.as_secs())
}

/// A process group would be simpler, but would hide the children from the terminal's Ctrl-C.
fn kill_tree(pid: Pid) {
    // Stopped, it starts nothing new. A process that has just ended needs neither signal.
    let _ = kill_process(pid, Signal::STOP);
    children(pid).for_each(kill_tree);
    let _ = kill_process(pid, Signal::KILL);
}

fn children(parent: Pid) -> impl Iterator<Item = Pid> {
    let parent_line = format!("\nPPid:\t{}\n", parent.as_raw_nonzero());
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        status.contains(&parent_line).then_some(pid)
    })
}

/// The start of the command line, for messages.
fn describe(command: &Command) -> String {
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    let words: Vec<_> = words.take(6).map(|word| word.to_string_lossy()).collect();
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn a_command_past_its_limit_ends_with_all_that_it_started() {
        let (mut reader, writer) = io::pipe().unwrap();
        let error = Command::new("sh")
            .args(["-c", "(sleep 100; echo survived) & wait"])
            .stdout(writer)
            .status_within(Duration::from_millis(200))
            .unwrap_err();
        assert!(format!("{error:#}").contains("stopped after"));
        let mut output = String::new();
        reader.read_to_string(&mut output).unwrap();
        assert_eq!(output, "");
    }

    #[test]
    fn a_failure_names_the_command() {
        let error = Command::new("sh").args(["-c", "exit 3"]).run().unwrap_err();
        assert_eq!(error.to_string(), "`sh -c exit 3` failed (exit status: 3)");
    }
}
