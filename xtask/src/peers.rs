//! Programs that are newer than Debian 12's, which the tests run on the drop-in.
//!
//! Each set is unpacked into the user's cache, never installed, and is linked at
//! `target/peers/NAME`. Its programs are in `bin`, and run like any other.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::{apt, conda, lab, workspace};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Peer {
    /// The libraries, headers and tools of rdma-core 65, from conda-forge
    #[value(name = "rdma-core-65")]
    RdmaCore65,
    /// UCX 1.22, from conda-forge
    #[value(name = "ucx-1.22")]
    Ucx122,
    /// Debian 13's perftest, with that release's rdma-core and C library
    #[value(name = "debian-13")]
    Debian13,
    /// The internal headers of Linux 6.12, which describe mlx5's firmware commands
    LinuxHeaders,
    /// Linux 6.12's `drivers/infiniband`, whose headers describe the EFA
    LinuxDrivers,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The sets to fetch [default: all]
    peers: Vec<Peer>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    match &args.peers[..] {
        [] => fetch_all(),
        named => named.iter().try_for_each(|peer| peer.fetch()),
    }
}

pub(crate) fn fetch_all() -> Result<()> {
    Peer::value_variants()
        .iter()
        .try_for_each(|peer| peer.fetch())
}

impl Peer {
    fn fetch(self) -> Result<()> {
        let value = self.to_possible_value().expect("none is skipped");
        let name = value.get_name();
        let tree = match self {
            Self::RdmaCore65 => conda::environment(name, &["rdma-core=65.0"]),
            Self::Ucx122 => conda::environment(name, &["ucx=1.22.0"]),
            Self::Debian13 => workspace::cached(name, |tree| {
                debian("trixie", &["perftest"], tree)?;
                wrap_programs(tree, |program| program.starts_with("ib_"))
            }),
            Self::LinuxHeaders => workspace::cached(name, linux_headers),
            Self::LinuxDrivers => lab::driver_sources(),
        };
        link(&tree.with_context(|| format!("can't fetch {name}"))?, name)
    }
}

fn link(tree: &Path, name: &str) -> Result<()> {
    let folder = workspace::target().join("peers");
    fs::create_dir_all(&folder)?;
    // Made aside and renamed, so that a test that is running never misses it.
    let staging = tempfile::tempdir_in(&folder)?;
    let staged = staging.path().join(name);
    symlink(tree, &staged)?;
    Ok(fs::rename(staged, folder.join(name))?)
}

fn debian(suite: &str, packages: &[&str], tree: &Path) -> Result<()> {
    let state = tempfile::tempdir()?;
    eprintln!("Downloading {} from {suite}", packages.join(" "));
    apt::Suite::open(suite, state.path())?.unpack_with_dependencies(packages, tree)
}

/// Leaves `include` at the top of `tree`.
fn linux_headers(tree: &Path) -> Result<()> {
    let state = tempfile::tempdir()?;
    let suite = apt::Suite::open("trixie", state.path())?;
    let packages = suite.search(r"^linux-headers-6\.12\.[0-9]+\+deb[0-9]+-common$")?;
    let newest = packages.into_iter().max_by_key(|name| lab::numbers(name));
    let newest = newest.context("trixie offers no headers of Linux 6.12")?;
    eprintln!("Downloading {newest} from trixie");
    let include = Path::new("usr/src").join(&newest).join("include");
    suite.unpack(&[newest], tree)?;
    Ok(symlink(include, tree.join("include"))?)
}

/// Another release's programs need its C library, and so its loader. The loader's option replaces
/// `LD_LIBRARY_PATH`, so that is passed on, and comes first.
const WRAPPER: &str = r#"#!/bin/sh
tree=${0%/*}/..
libraries=$tree/usr/lib/x86_64-linux-gnu
exec "$libraries/ld-linux-x86-64.so.2" \
  --library-path "${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$libraries:$libraries/libibverbs" \
  "$tree/usr/bin/${0##*/}" "$@"
"#;

/// Gives each of the `wanted` programs of an unpacked release a script in `bin` that starts it.
fn wrap_programs(tree: &Path, wanted: fn(&str) -> bool) -> Result<()> {
    let scripts = tree.join("bin");
    fs::create_dir(&scripts)?;
    for entry in fs::read_dir(tree.join("usr/bin"))? {
        let name = entry?.file_name();
        if name.to_str().is_some_and(wanted) {
            let script = scripts.join(name);
            fs::write(&script, WRAPPER)?;
            fs::set_permissions(script, fs::Permissions::from_mode(0o755))?;
        }
    }
    Ok(())
}
