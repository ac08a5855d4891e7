//! Builds the program in `peer/`, and runs it on one library or the other over the shim.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, iter};

use tempfile::TempDir;

/// How many equal lines are shown before a difference.
const CONTEXT: usize = 12;

static PEER: LazyLock<PathBuf> = LazyLock::new(|| {
    let sources = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/witness/peer")).unwrap();
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("witness-peer");
    let status = Command::new("cc")
        .args(["-g", "-O1", "-Wall", "-Werror", "-o"])
        .arg(&program)
        .args(
            sources
                .map(|entry| entry.unwrap().path())
                .filter(|path| path.extension() == Some("c".as_ref())),
        )
        .arg("-libverbs")
        .status();
    assert!(status.unwrap().success());
    program
});

/// Whose libibverbs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Library {
    Stock,
    Ours,
}

pub(crate) fn our_libraries() -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/dist/lib");
    folder.canonicalize().expect("run `cargo xtask dist` first")
}

pub(crate) struct Run {
    library: Library,
    command: Command,
    folder: TempDir,
}

impl Run {
    pub(crate) fn new(library: Library, model: &str, requests: u32) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let shim = env::current_exe()
            .unwrap()
            .with_file_name("libuverbs_witness.so");
        let mut command = Command::new(&*PEER);
        command
            .args([
                env::var("WITNESS_SEED").unwrap_or("1".into()),
                requests.to_string(),
            ])
            .env_clear()
            .env("LD_PRELOAD", shim)
            .env("SYSFS_PATH", folder.path())
            .env("WITNESS_MODEL", model)
            .env("MLX5_SCATTER_TO_CQE", "1")
            .stdout(File::create(folder.path().join("stdout")).unwrap())
            .stderr(File::create(folder.path().join("stderr")).unwrap());
        if model == "mlx5-infiniband" {
            command.env("MLX5_CQE_SIZE", "128");
        }
        if library == Library::Ours {
            command.env("LD_LIBRARY_PATH", our_libraries());
        }
        Self {
            library,
            command,
            folder,
        }
    }

    pub(crate) fn traced(mut self, address: Ipv4Addr, excused: &[&str]) -> Self {
        self.command
            .env("WITNESS_ADDRESS", address.to_string())
            .env("WITNESS_TRACE", self.folder.path().join("trace"))
            .env("WITNESS_EXCUSED", excused.join(","));
        self
    }

    /// The program waits for nothing, and ends itself with an alarm if a library hangs.
    pub(crate) fn finish(mut self) -> Self {
        let status = self.command.status().unwrap();
        let errors = self.read("stderr");
        let last_words = errors.lines().last().unwrap_or_default();
        assert!(
            status.success(),
            "{:?}: {status}: {last_words}",
            self.library
        );
        let is_ours = self.reported("library").contains("/target/dist/");
        assert_eq!(
            is_ours,
            self.library == Library::Ours,
            "the wrong library was loaded"
        );
        self
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    /// What the program printed after `label`.
    fn reported(&self, label: &str) -> String {
        let output = self.read("stdout");
        let value = output
            .lines()
            .find_map(|line| line.strip_prefix(label)?.strip_prefix(' '));
        value.unwrap().to_owned()
    }

    /// How many requests of a kind the program posted.
    pub(crate) fn count(&self, kind: &str) -> u32 {
        self.reported(kind).parse().unwrap()
    }

    /// The lines of the trace, and then `None` for ever.
    fn trace(&self) -> impl Iterator<Item = Option<String>> {
        let lines = BufReader::new(File::open(self.folder.path().join("trace")).unwrap()).lines();
        lines
            .map(|line| Some(line.unwrap()))
            .chain(iter::repeat(None))
    }
}

/// The first line in which the traces differ, after those that lead to it.
pub(crate) fn first_difference(stock: &Run, ours: &Run) -> Option<String> {
    let mut before = VecDeque::new();
    for (number, lines) in (1..).zip(stock.trace().zip(ours.trace())) {
        match lines {
            (None, None) => break,
            (Some(stock), Some(ours)) if stock == ours => before.push_back(stock),
            (stock, ours) => {
                let [stock, ours] = [stock, ours].map(Option::unwrap_or_default);
                let before = Vec::from(before).join("\n       ");
                return Some(format!(
                    "line {number}:\n       {before}\nstock: {stock}\n ours: {ours}"
                ));
            }
        }
        if before.len() > CONTEXT {
            before.pop_front();
        }
    }
    assert_eq!(
        before.back().map(String::as_str),
        Some("end"),
        "the traces are cut short"
    );
    None
}
