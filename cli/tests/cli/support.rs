//! Starting programs, and waiting for them within a deadline.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

pub(crate) const UVERBS: &str = env!("CARGO_BIN_EXE_uverbs");
pub(crate) const DEADLINE: Duration = Duration::from_secs(60);

/// `uverbs`, with the words of `line`, on the devices that this machine has.
pub(crate) fn on_real_devices(line: &str) -> Command {
    let mut command = Command::new(UVERBS);
    command
        .args(line.split_whitespace())
        .env_remove("UVERBS_EMULATE");
    command
}

/// `uverbs`, with the words of `line`, as on a machine that has no RDMA device.
pub(crate) fn uverbs(line: &str) -> Command {
    let mut command = on_real_devices(line);
    command.env("SYSFS_PATH", env!("CARGO_MANIFEST_DIR"));
    command
}

/// Polls until `probe` finds what it is looking for.
pub(crate) fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A program that was started. Dropping it kills it.
pub(crate) struct Running {
    child: Child,
    line: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

pub(crate) fn start(command: &mut Command) -> Running {
    let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
    command
        .stdin(Stdio::null())
        .stdout(stdout.reopen().unwrap())
        .stderr(stderr.reopen().unwrap());
    let line = format!("{command:?}");
    let child = command
        .spawn()
        .unwrap_or_else(|error| panic!("{line}: {error}"));
    Running {
        child,
        line,
        stdout,
        stderr,
    }
}

pub(crate) fn run(command: &mut Command) -> Outcome {
    start(command).wait()
}

impl Running {
    /// Waits for a line of output that starts with `prefix`, and returns the rest of it.
    pub(crate) fn await_line(&mut self, prefix: &str) -> String {
        eventually(prefix, || {
            let ended = self.child.try_wait().unwrap().is_some();
            let text = text(&self.stdout);
            let found = text
                .lines()
                .find_map(|line| line.trim_start().strip_prefix(prefix));
            assert!(
                found.is_some() || !ended,
                "it ended early: {:#?}",
                self.wait()
            );
            found.map(str::to_owned)
        })
    }

    /// The TCP port on which a `uverbs pingpong` server says that it listens.
    pub(crate) fn port(&mut self) -> u16 {
        self.await_line("listening on ")
            .rsplit(':')
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }

    pub(crate) fn wait(&mut self) -> Outcome {
        let status = eventually(&self.line, || self.child.try_wait().unwrap());
        Outcome {
            line: self.line.clone(),
            status: status.code(),
            stdout: text(&self.stdout),
            stderr: text(&self.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

/// How a program ended.
#[derive(Debug)]
pub(crate) struct Outcome {
    line: String,
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Outcome {
    /// Asserts a success whose output has `text`.
    #[track_caller]
    pub(crate) fn printed(&self, text: &str) -> &Self {
        assert!(
            self.status == Some(0) && self.stdout.contains(text),
            "expected {text:?}: {self:#?}"
        );
        self
    }

    /// Asserts a failure that is explained in one line, which has all of `parts`.
    #[track_caller]
    pub(crate) fn refused(&self, parts: &[&str]) {
        let lines = self
            .stderr
            .lines()
            .filter(|line| !line.contains("using the emulated"));
        let explained = match lines.collect::<Vec<_>>()[..] {
            [line] => {
                line.starts_with("uverbs: ")
                    && !line.contains(char::is_control)
                    && parts.iter().all(|part| line.contains(part))
            }
            _ => false,
        };
        assert!(
            explained && matches!(self.status, Some(1 | 2)),
            "expected {parts:?} of {}: {self:#?}",
            self.line
        );
    }
}
