//! A container in small: a private network, an unprivileged user, and `uverbs run`.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tempfile::{NamedTempFile, TempDir};

/// The sandbox's address besides loopback, as a container has one. Nothing else is on its link.
pub(crate) const ADDRESS: &str = "198.51.100.1";
/// That of its [neighbour](Sandbox::neighbour), if it is given one.
pub(crate) const NEIGHBOUR: &str = "198.51.100.2";

const PATIENCE: Duration = Duration::from_secs(180);
const NOBODY: &str = "65534";

/// Where a server listens.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Port {
    Tcp(u16),
    Udp(u16),
    /// Of the connection manager, in any port space.
    Rdma(u16),
}

/// A network and a mount namespace, and a folder that programs there start in.
pub(crate) struct Sandbox {
    /// Keeps the namespaces until its input is closed.
    holder: Child,
    folder: TempDir,
    uverbs: PathBuf,
    /// These programs spin, so they run one test at a time.
    _turn: Option<MutexGuard<'static, ()>>,
}

fn target() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../target")
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
}

impl Sandbox {
    pub(crate) fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let mut unshare = Command::new("unshare");
        if !geteuid().is_root() {
            unshare.arg("--map-root-user");
        }
        let sandbox = Self::start(unshare, Some(turn));
        sandbox.administer(&format!(
            "ip link add eth0 up type veth peer name eth1; ip link set eth1 up
             ip address add {ADDRESS}/24 dev eth0"
        ));
        sandbox
    }

    /// A second sandbox, at the other end of this one's link.
    pub(crate) fn neighbour(&self) -> Self {
        let mut unshare = self.enter();
        unshare.arg("unshare");
        let neighbour = Self::start(unshare, None);
        self.administer(&format!("ip link set eth1 netns {}", neighbour.holder.id()));
        neighbour.administer(&format!(
            "ip address add {NEIGHBOUR}/24 dev eth1; ip link set eth1 up"
        ));
        neighbour
    }

    fn start(mut unshare: Command, _turn: Option<MutexGuard<'static, ()>>) -> Self {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o1777)).unwrap();
        let setup = "ip link set lo up; mount -t sysfs sysfs /sys || true; echo ready; exec cat";
        unshare.args(["--net", "--mount", "sh", "-ec", setup]);
        unshare.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = unshare.spawn().unwrap();
        let first_line = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(first_line.is_some(), "this needs root, or user namespaces");
        let mut sandbox = Self {
            holder,
            folder,
            uverbs: PathBuf::new(),
            _turn,
        };
        sandbox.uverbs = sandbox.share(&target().join("dist")).join("bin/uverbs");
        sandbox
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// `nsenter`, with what it needs to get in.
    fn enter(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.args([
            "--net",
            "--mount",
            &format!("--target={}", self.holder.id()),
        ]);
        if !geteuid().is_root() {
            command.args(["--user", "--preserve-credentials"]);
        }
        command
    }

    /// Runs a shell command with the right to mount and to change the network.
    pub(crate) fn administer(&self, script: &str) {
        succeed(self.enter().args(["sh", "-ec", script]));
    }

    /// Makes a folder readable inside, though it may lie in somebody's home. Returns its path there.
    pub(crate) fn share(&self, folder: &Path) -> PathBuf {
        let hint = "run `cargo xtask dist` and `cargo xtask peers` first";
        let outside = folder.canonicalize().expect(hint);
        if outside.metadata().unwrap().permissions().mode() & 0o005 != 0o005 {
            succeed(Command::new("chmod").args(["-R", "a+rX"]).arg(&outside));
        }
        let inside = self.folder().join(folder.file_name().unwrap());
        fs::create_dir(&inside).unwrap();
        self.administer(&format!("mount --bind {outside:?} {inside:?}"));
        inside
    }

    /// Shares a set of `cargo xtask peers`, and returns its `bin`.
    pub(crate) fn peer(&self, name: &str) -> String {
        let tree = self.share(&target().join("peers").join(name));
        format!("{}/bin", tree.display())
    }

    /// Builds `c/NAME.c` as `./NAME`. `command` is the compiler and its libraries.
    pub(crate) fn compile(&self, name: &str, command: &[&str]) {
        let source =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/programs/c/{name}.c"));
        let program = self.folder().join(name);
        let mut compiler = Command::new(command[0]);
        compiler.args(["-Wall", "-Werror", "-pthread", "-o"]);
        succeed(compiler.args([&program, &source]).args(&command[1..]));
        fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
    }

    /// Starts `uverbs run --emulate DEVICES -- LINE`, or with no devices plain `uverbs run`. The
    /// shell splits the line into words. Begin it with `env` to set variables.
    pub(crate) fn spawn(&self, devices: &str, line: &str) -> Job {
        let flag = match devices {
            "" => String::new(),
            _ => format!("--emulate '{devices}'"),
        };
        let (uverbs, folder) = (&self.uverbs, self.folder());
        let script = format!("cd {folder:?}; exec {uverbs:?} run {flag} -- {line}");
        let mut command = self.enter();
        if geteuid().is_root() {
            command.args(["--setuid", NOBODY, "--setgid", NOBODY]);
        } else {
            command.args(["unshare", "--map-user", NOBODY, "--map-group", NOBODY]);
        }
        let log = NamedTempFile::new().unwrap();
        let output = File::options().append(true).open(&log).unwrap();
        let child = command
            .args(["sh", "-ec", &script])
            .env_clear()
            .envs([
                ("PATH", "/usr/bin:/bin:/usr/sbin:/sbin"),
                ("IBV_SHOW_WARNINGS", "1"),
            ])
            .envs([("HOME", folder), ("TMPDIR", folder)])
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .process_group(0)
            .spawn();
        Job {
            child: child.unwrap(),
            line: format!("{flag} {line}"),
            log,
        }
    }

    /// Runs a program, which must succeed, and returns what it printed.
    #[track_caller]
    pub(crate) fn run(&self, devices: &str, line: &str) -> String {
        self.spawn(devices, line).succeed()
    }

    fn listens(&self, port: Port) -> bool {
        let table = |name| fs::read_to_string(format!("/proc/{}/net/{name}", self.holder.id()));
        let tables =
            ["tcp", "tcp6", "udp", "udp6", "unix"].map(|name| table(name).unwrap_or_default());
        let mut rows = tables.iter().flat_map(|table| table.lines());
        rows.any(
            |row| match (port, &row.split_whitespace().collect::<Vec<_>>()[..]) {
                (Port::Tcp(port), [_, local, _, "0A", ..])
                | (Port::Udp(port), [_, local, _, "07", ..]) => {
                    local.ends_with(&format!(":{port:04X}"))
                }
                (Port::Rdma(port), [_, _, _, "00010000", .., name]) => {
                    name.starts_with("@uverbs-cm/listener/") && name.contains(&format!("/{port}/"))
                }
                _ => false,
            },
        )
    }

    /// Starts a server, and waits until it listens.
    #[track_caller]
    pub(crate) fn serve(&self, devices: &str, line: &str, port: Port) -> Job {
        let mut server = self.spawn(devices, line);
        server.wait_until(|_| self.listens(port));
        server
    }

    /// Runs a server and its client, which must both succeed, and returns what each printed.
    #[track_caller]
    pub(crate) fn exchange(
        &self,
        devices: &str,
        server: &str,
        port: Port,
        client: &str,
    ) -> [String; 2] {
        let jobs = [
            self.serve(devices, server, port),
            self.spawn(devices, client),
        ];
        succeed_together(jobs)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.holder.wait();
    }
}

/// Waits for programs that depend on each other, and fails as soon as one does.
#[track_caller]
pub(crate) fn succeed_together<const N: usize>(mut jobs: [Job; N]) -> [String; N] {
    let mut statuses = [None; N];
    let failed = |status: &Option<ExitStatus>| status.is_some_and(|status| !status.success());
    let in_time = eventually(|| {
        statuses = jobs.each_mut().map(Job::status);
        statuses.iter().any(failed) || statuses.iter().all(Option::is_some)
    });
    let report = jobs.each_mut().map(Job::describe).join("\n");
    assert!(in_time && !statuses.iter().any(failed), "{report}");
    jobs.map(|job| job.output())
}

fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}

/// Checks that `output` has each of `parts`.
#[track_caller]
pub(crate) fn assert_has(output: &str, parts: &[&str]) {
    for part in parts {
        assert!(output.contains(part), "no {part:?} in:\n{output}");
    }
}

/// A running program. It and its children are killed when this is dropped.
pub(crate) struct Job {
    child: Child,
    line: String,
    log: NamedTempFile,
}

impl Job {
    /// Its standard output and error so far.
    pub(crate) fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    fn describe(&mut self) -> String {
        let status = self
            .status()
            .map_or("still running".into(), |it| it.to_string());
        format!("{} ({status}):\n{}", self.line, self.output())
    }

    /// Waits for a fact, which must come true before the program ends.
    #[track_caller]
    pub(crate) fn wait_until(&mut self, fact: impl Fn(&Self) -> bool) {
        eventually(|| fact(self) || self.status().is_some());
        assert!(fact(self), "{}", self.describe());
    }

    /// Waits for it to end, in whatever way.
    #[track_caller]
    pub(crate) fn finish(mut self) -> (ExitStatus, String) {
        assert!(
            eventually(|| self.status().is_some()),
            "{}",
            self.describe()
        );
        (self.child.wait().unwrap(), self.output())
    }

    #[track_caller]
    pub(crate) fn succeed(self) -> String {
        let [output] = succeed_together([self]);
        output
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Once it has been reaped, its number may be somebody else's.
        if self.status().is_none() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
