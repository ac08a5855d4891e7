//! Runs a program on one library or the other, and has the loader confirm which it was.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// Whose libibverbs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Library {
    Stock,
    Ours,
    /// Ours, with an emulated device of this model.
    Emulating(&'static str),
    /// The stock one, to which the shim in `witness/` shows an emulated mlx5 as hardware.
    StockOnShim,
}

pub(crate) fn dist() -> PathBuf {
    let dist = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/dist");
    dist.canonicalize().expect("run `cargo xtask dist` first")
}

/// The tree of a set of newer programs, such as `rdma-core-65`.
pub(crate) fn peer(name: &str) -> PathBuf {
    let peers = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/peers");
    peers
        .join(name)
        .canonicalize()
        .expect("run `cargo xtask peers` first")
}

fn shim_variables(folder: &Path) -> [String; 3] {
    let shim = std::env::current_exe()
        .unwrap()
        .with_file_name("libuverbs_witness.so");
    assert!(shim.exists(), "run `cargo test -p uverbs-witness` first");
    let sysfs = folder.join("sys");
    fs::create_dir(&sysfs).unwrap();
    [
        format!("LD_PRELOAD={}", shim.display()),
        format!("SYSFS_PATH={}", sysfs.display()),
        "WITNESS_MODEL=mlx5".to_owned(),
    ]
}

/// Waits for `condition`, for as long as a busy emulated machine may need.
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > Duration::from_secs(600) {
            return false;
        }
        std::thread::sleep((start.elapsed() / 8).min(Duration::from_millis(200)));
    }
    true
}

/// A program that is about to run.
pub(crate) struct Launch {
    library: Library,
    command: Command,
    folder: TempDir,
}

impl Library {
    pub(crate) fn launch(self, program: impl AsRef<OsStr>) -> Launch {
        let mut command = match self {
            Self::Stock | Self::StockOnShim => Command::new("env"),
            _ => Command::new(dist().join("bin/uverbs")),
        };
        let folder = tempfile::tempdir().unwrap();
        match self {
            Self::Stock => command.arg("--"),
            Self::StockOnShim => command.arg("--").args(shim_variables(folder.path())),
            Self::Ours => command.args(["run", "--"]),
            Self::Emulating(model) => command.args(["run", "--emulate", model, "--"]),
        };
        command
            .arg(program)
            .current_dir(&folder)
            .env_remove("LD_LIBRARY_PATH")
            .env("LD_DEBUG", "libs")
            .env("LD_DEBUG_OUTPUT", folder.path().join("loader"))
            .stdin(std::process::Stdio::null())
            .stdout(File::create(folder.path().join("stdout")).unwrap())
            .stderr(File::create(folder.path().join("stderr")).unwrap());
        Launch {
            library: self,
            command,
            folder,
        }
    }
}

impl Launch {
    pub(crate) fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub(crate) fn env(mut self, variables: &[(&str, &str)]) -> Self {
        self.command.envs(variables.iter().copied());
        self
    }

    pub(crate) fn input(mut self, text: &str) -> Self {
        let path = self.folder.path().join("stdin");
        fs::write(&path, text).unwrap();
        self.command.stdin(File::open(path).unwrap());
        self
    }

    pub(crate) fn spawn(mut self) -> Process {
        Process {
            child: self.command.spawn().unwrap(),
            launch: self,
        }
    }

    /// Runs the program, which must succeed, and returns what it printed.
    pub(crate) fn run(self) -> String {
        self.spawn().succeed().stdout()
    }
}

/// A running program. It is killed when dropped.
pub(crate) struct Process {
    child: Child,
    launch: Launch,
}

impl Process {
    fn read(&self, name: impl AsRef<Path>) -> String {
        let bytes = fs::read(self.launch.folder.path().join(name)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub(crate) fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub(crate) fn stderr(&self) -> String {
        self.read("stderr")
    }

    pub(crate) fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// The command and its output, for a failure's message.
    pub(crate) fn describe(&self) -> String {
        let Launch {
            library, command, ..
        } = &self.launch;
        let words: Vec<_> = command.get_args().collect();
        format!("{library:?} {words:?}\n{}{}", self.stdout(), self.stderr())
    }

    /// Checks that the loader initialised the intended libibverbs, and no other.
    pub(crate) fn confirm_library(&self) {
        let log = self.read(format!("loader.{}", self.child.id()));
        let loaded: Vec<_> = log
            .lines()
            .filter_map(|line| Some(Path::new(line.split_once("calling init: ")?.1)))
            .filter(|path| path.ends_with("libibverbs.so.1"))
            .map(|path| path.starts_with(dist()))
            .collect();
        let ours = !matches!(self.launch.library, Library::Stock | Library::StockOnShim);
        assert!(
            !loaded.is_empty() && loaded.iter().all(|&loaded| loaded == ours),
            "the wrong library: {}",
            self.describe()
        );
    }

    /// Waits for its end, whichever library it loaded.
    pub(crate) fn wait(&mut self) -> ExitStatus {
        assert!(
            wait_until(|| self.status().is_some()),
            "it hangs: {}",
            self.describe()
        );
        self.child.wait().unwrap()
    }

    pub(crate) fn finish(&mut self) -> ExitStatus {
        let status = self.wait();
        self.confirm_library();
        status
    }

    pub(crate) fn succeed(mut self) -> Self {
        let status = self.finish();
        assert!(status.success(), "{status}: {}", self.describe());
        self
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
