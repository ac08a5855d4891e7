//! Debian packages: installing the missing ones, and downloading from other releases.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::process::Bounded;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Installs those of `packages` that are missing, saying which. Off Debian, lists them.
pub(crate) fn install(packages: &[&str]) -> Result<()> {
    if !Path::new("/etc/debian_version").exists() {
        let list = packages.join(" ");
        eprintln!("Not on Debian: this needs the equivalents of these packages: {list}");
        return Ok(());
    }
    let known = Command::new("dpkg-query")
        .args(["--show", "--showformat=${Package} ${db:Status-Status}\n"])
        .read()?;
    let installed = |name| {
        known
            .lines()
            .any(|line| line.split_once(' ') == Some((name, "installed")))
    };
    let missing: Vec<_> = packages
        .iter()
        .copied()
        .filter(|name| !installed(name))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let list = missing.join(" ");
    eprintln!("Installing the missing Debian packages: {list}");
    // One unreachable third-party source fails the update, but needn't fail the installation.
    if let Err(error) = apt_get_as_root().arg("update").run() {
        eprintln!("{error:#}; going on with the package lists at hand");
    }
    apt_get_as_root()
        .args(["install", "--no-install-recommends"])
        .args(&missing)
        .run()
        .with_context(|| format!("run `apt-get install {list}` as root, then try again"))
}

fn apt_get_as_root() -> Command {
    let root = rustix::process::geteuid().is_root();
    let mut command = Command::new(if root { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    command.args(["-oDPkg::Lock::Timeout=300", "-oAcquire::Retries=3"]);
    command
}

/// One Debian suite, seen through a private apt state, so that the machine's own stays as it is.
pub(crate) struct Suite {
    state: PathBuf,
}

impl Suite {
    /// Fetches the suite's package lists into the folder `state`, from the machine's own mirror.
    pub(crate) fn open(name: &str, state: &Path) -> Result<Self> {
        Self::open_all(&[name], state)
    }

    /// Likewise for a suite of backports, with the release that they depend on.
    pub(crate) fn open_with_release(name: &str, state: &Path) -> Result<Self> {
        Self::open_all(&[name.trim_end_matches("-backports"), name], state)
    }

    fn open_all(names: &[&str], state: &Path) -> Result<Self> {
        let mut sources = String::new();
        // Backports have no security updates.
        let pockets = names
            .iter()
            .flat_map(|name| [(name, ""), (name, "-security")]);
        for (name, pocket) in
            pockets.filter(|(name, pocket)| pocket.is_empty() || !name.contains('-'))
        {
            match mirror(pocket)? {
                Some(uri) => {
                    sources += &format!("deb [signed-by={KEYRING}] {uri} {name}{pocket} main\n")
                }
                None if pocket.is_empty() => bail!("apt's sources name no Debian mirror"),
                None => {}
            }
        }
        fs::create_dir_all(state.join("lists/partial"))?;
        fs::write(state.join("sources.list"), sources)?;
        let suite = Self {
            state: state.to_owned(),
        };
        // A release's security updates leave the mirrors before the release does.
        if let Err(error) = suite.tool("apt-get").args(["-qq", "update"]).run() {
            eprintln!("{error:#}; going on with the package lists that came");
        }
        Ok(suite)
    }

    /// The names of the packages that match the regular expression `pattern`.
    pub(crate) fn search(&self, pattern: &str) -> Result<Vec<String>> {
        let found = self
            .tool("apt-cache")
            .args(["search", "--names-only", pattern])
            .read()?;
        let names = found.lines().filter_map(|line| line.split(' ').next());
        Ok(names.map(str::to_owned).collect())
    }

    /// Downloads `packages` and unpacks them into `tree`, installing nothing.
    pub(crate) fn unpack(&self, packages: &[String], tree: &Path) -> Result<()> {
        self.tool("apt-get")
            .args(["-qq", "download"])
            .args(packages)
            .run()?;
        unpack_all(&self.state, tree)
    }

    /// Likewise, with all that they depend on, as if this machine had no package at all.
    pub(crate) fn unpack_with_dependencies(&self, packages: &[&str], tree: &Path) -> Result<()> {
        let (archives, status) = (self.state.join("archives"), self.state.join("status"));
        fs::create_dir_all(archives.join("partial"))?;
        fs::write(&status, "")?;
        self.tool("apt-get")
            .arg(format!("-oDir::State::status={}", status.display()))
            .args([
                "-qq",
                "install",
                "--download-only",
                "--no-install-recommends",
            ])
            .args(packages)
            .run()?;
        unpack_all(&archives, tree)
    }

    fn tool(&self, program: &str) -> Command {
        let state = self.state.display();
        let mut command = Command::new(program);
        command.current_dir(&self.state).args([
            &format!("-oDir::Etc::SourceList={state}/sources.list"),
            "-oDir::Etc::SourceParts=-",
            &format!("-oDir::State::Lists={state}/lists"),
            &format!("-oDir::Cache={state}"),
            "-oAcquire::Languages=none",
            "-oAcquire::Retries=3",
        ]);
        command
    }
}

/// Whether `path` is named like a Debian package.
pub(crate) fn is_package(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "deb")
}

/// Unpacks the files of the package at `path` into `tree`.
pub(crate) fn unpack(path: &Path, tree: &Path) -> Result<()> {
    Command::new("dpkg-deb")
        .arg("--extract")
        .args([path, tree])
        .run()
}

fn unpack_all(folder: &Path, tree: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if is_package(&path) {
            unpack(&path, tree)?;
        }
    }
    Ok(())
}

/// The address from which apt takes this machine's own release, with `pocket` after its name.
fn mirror(pocket: &str) -> Result<Option<String>> {
    let os = fs::read_to_string("/etc/os-release")?;
    let field = |name| os.lines().find_map(|line| line.strip_prefix(name));
    ensure!(
        field("ID=") == Some("debian"),
        "only Debian can download Debian's packages; for the lab, name a kernel of your own with --kernel PATH"
    );
    let release = field("VERSION_CODENAME=").context("/etc/os-release names no release")?;
    let uris = Command::new("apt-get")
        .args([
            "indextargets",
            "--no-release-info",
            "--format",
            "$(REPO_URI)",
        ])
        .args([&format!("Release: {release}{pocket}"), "Component: main"])
        .read()?;
    Ok(uris.lines().next().map(str::to_owned))
}
