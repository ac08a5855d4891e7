//! Each way of getting the product ends in a ping-pong, run far from the checkout.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::dist;
use crate::process::Bounded;
use crate::workspace::{self, cargo};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CLI: &str = "uverbs-cli";
const LIBRARIES: [&str; 4] = [
    "uverbs-abi",
    "uverbs-providers",
    "uverbs-emulator",
    "uverbs",
];

/// Puts the command somewhere in the given empty folder, and returns its path.
type Way = fn(&Path) -> Result<PathBuf>;

pub(super) fn run() -> Result<()> {
    let ways: [(&str, Way); 6] = [
        ("the last commit", from_git),
        ("the packaged crates", from_packages),
        ("a static binary", static_binary),
        ("the dist tree, moved", moved_dist),
        ("the release archive", from_archive),
        ("under a prefix", under_prefix),
    ];
    for (name, way) in ways {
        eprintln!("Installing {name}");
        let folder = tempfile::tempdir()?;
        way(folder.path())
            .and_then(|program| {
                isolated(&program)
                    .args(["pingpong", "--loopback", "-c"])
                    .run()
            })
            .with_context(|| format!("installing {name}"))?;
    }
    Ok(())
}

/// A command that nothing in our environment can lead back to the checkout.
fn isolated(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir("/");
    command
}

/// A build folder apart from the tests', in which the ways share the dependencies.
fn build_folder() -> PathBuf {
    workspace::target().join("install")
}

fn install(cargo_install: &mut Command, folder: &Path) -> Result<PathBuf> {
    cargo_install.args(["--debug", "--root"]).arg(folder);
    cargo_install
        .arg("--target-dir")
        .arg(build_folder())
        .run()?;
    Ok(folder.join("bin/uverbs"))
}

fn from_git(folder: &Path) -> Result<PathBuf> {
    let url = format!("file://{}", workspace::root().display());
    let program = install(
        &mut cargo(&["install", "--locked", "--git", &url, CLI]),
        folder,
    )?;
    let said = isolated(&program)
        .args(["run", "--", "true"])
        .output()?
        .stderr;
    let said = String::from_utf8_lossy(&said);
    ensure!(
        said.lines().count() == 1 && said.contains("cargo xtask install --prefix"),
        "without the libraries, `uverbs run` says: {said}"
    );
    Ok(program)
}

fn from_packages(folder: &Path) -> Result<PathBuf> {
    let crates = || LIBRARIES.into_iter().chain([CLI]);
    // Installing from them is the verification.
    cargo(&["package", "--allow-dirty", "--no-verify", "--target-dir"])
        .arg(build_folder())
        .args(crates().flat_map(|name| ["--package", name]))
        .run()?;
    for name in crates() {
        let archive = build_folder().join(format!("package/{name}-{VERSION}.crate"));
        Command::new("tar")
            .arg("-xf")
            .arg(archive)
            .current_dir(folder)
            .run()?;
    }

    let unpacked = |name| folder.join(format!("{name}-{VERSION}"));
    let mut command = cargo(&["install", "--path"]);
    command.arg(unpacked(CLI));
    for name in LIBRARIES {
        command.arg(format!(
            "--config=patch.crates-io.{name}.path={:?}",
            unpacked(name)
        ));
    }
    install(&mut command, folder)
}

fn static_binary(folder: &Path) -> Result<PathBuf> {
    cargo(&["rustc", "--package", CLI, "--bin", "uverbs", "--target-dir"])
        .arg(build_folder())
        .args(["--", "-Ctarget-feature=+crt-static"])
        .run()?;
    let program = folder.join("uverbs");
    fs::copy(build_folder().join("debug/uverbs"), &program)?;
    let headers = Command::new("readelf")
        .args(["--segments", "--dynamic"])
        .arg(&program)
        .read()?;
    ensure!(
        !headers.contains("INTERP") && !headers.contains("NEEDED"),
        "it is linked dynamically"
    );
    Ok(program)
}

fn moved_dist(folder: &Path) -> Result<PathBuf> {
    Command::new("cp")
        .arg("-a")
        .args([&workspace::target().join("dist"), folder])
        .run()?;
    ensure!(
        names_in(&folder.join("dist"))? == ["bin", "lib"],
        "it holds more than what ships"
    );
    with_libraries(&folder.join("dist"), "lib")
}

fn from_archive(folder: &Path) -> Result<PathBuf> {
    cargo(&["xtask", "dist", "--archive"]).run()?;
    let archive = workspace::target().join(format!("{}.tar.gz", dist::release_name()));
    Command::new("tar")
        .arg("-xf")
        .arg(archive)
        .current_dir(folder)
        .run()?;
    with_libraries(&folder.join(dist::release_name()), "lib")
}

fn under_prefix(folder: &Path) -> Result<PathBuf> {
    // The second time is an upgrade.
    for _ in 0..2 {
        cargo(&["xtask", "install", "--prefix"]).arg(folder).run()?;
    }
    ensure!(
        names_in(&folder.join("lib"))? == ["uverbs"],
        "it would shadow the system's libraries"
    );
    with_libraries(folder, "lib/uverbs")
}

fn names_in(folder: &Path) -> Result<Vec<OsString>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// The command under `top`, once it has run a C program on the libraries in `libraries` there.
fn with_libraries(top: &Path, libraries: &str) -> Result<PathBuf> {
    let program = top.join("bin/uverbs");
    let run = |words: &[&str]| {
        isolated(&program)
            .args(["run", "--emulate", "mlx5", "--"])
            .args(words)
            .read()
    };
    let moved_library = top.canonicalize()?.join(libraries).join("libibverbs.so.1");
    let libraries = run(&["/usr/bin/ldd", "/usr/bin/ibv_devinfo"])?;
    ensure!(
        libraries.contains(&*moved_library.to_string_lossy()),
        "C programs load\n{libraries}"
    );
    run(&["/usr/bin/ibv_devinfo"])?;
    Ok(program)
}
