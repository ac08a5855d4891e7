//! Builds the program in `peer/` or `efa_peer/`, and runs it on one library or the other over the shim.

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

static PEER: LazyLock<PathBuf> = LazyLock::new(|| compile("peer", &["-libverbs"]));
static EFA_PEER: LazyLock<PathBuf> =
    LazyLock::new(|| compile("efa_peer", &["peer/support.c", "-lefa", "-libverbs"]));

/// Builds the C files of a folder, with `more`.
fn compile(folder: &str, more: &[&str]) -> PathBuf {
    let here = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/witness"));
    let sources = fs::read_dir(here.join(folder)).unwrap();
    // Guests that run side by side share the folder.
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let name = format!("witness-{folder}-{}", kernel.trim());
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let status = Command::new("cc")
        .current_dir(here)
        .args(["-g", "-O1", "-Wall", "-Werror", "-o"])
        .arg(&program)
        .args(
            sources
                .map(|entry| entry.unwrap().path())
                .filter(|path| path.extension() == Some("c".as_ref())),
        )
        .args(more)
        .status();
    assert!(status.unwrap().success());
    program
}

/// Whose libibverbs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Library {
    /// Debian's.
    Stock,
    /// That of rdma-core 65.
    Newest,
    Ours,
}

impl Library {
    /// Where it lies, unless it is the machine's own.
    pub(crate) fn folder(self) -> Option<PathBuf> {
        let (folder, task) = match self {
            Self::Stock => return None,
            Self::Newest => ("peers/rdma-core-65/lib", "peers"),
            Self::Ours => ("dist/lib", "dist"),
        };
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../target")
            .join(folder);
        Some(
            folder
                .canonicalize()
                .unwrap_or_else(|_| panic!("run `cargo xtask {task}` first")),
        )
    }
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
        let mut command = Command::new(if model.starts_with("efa") {
            &*EFA_PEER
        } else {
            &*PEER
        });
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
        command.envs(library.folder().map(|folder| ("LD_LIBRARY_PATH", folder)));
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
        let loaded = PathBuf::from(self.reported("library"));
        let is_right = match self.library.folder() {
            Some(folder) => loaded.starts_with(folder),
            None => loaded.starts_with("/lib") || loaded.starts_with("/usr"),
        };
        assert!(
            is_right,
            "the wrong library was loaded: {}",
            loaded.display()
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
