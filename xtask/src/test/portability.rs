//! Builds other than the usual one: fewer features, an older compiler, another processor.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::conda;
use crate::process::Bounded;
use crate::workspace::{self, cargo};

const AARCH64: &str = "aarch64-unknown-linux-gnu";

/// A version for which conda-forge has the aarch64 standard library.
const CROSS_VERSION: &str = "1.94.0";

/// The crates through which build scripts compile or link C.
const C_TOOLS: [&str; 4] = ["bindgen", "cc", "cmake", "pkg-config"];

/// The bare library builds and stays lean, and nothing that we ship builds C.
pub(super) fn features() -> Result<()> {
    let bare = ["--package=uverbs", "--no-default-features"];
    cargo(&["clippy"])
        .args(bare)
        .args(["--", "--deny=warnings"])
        .run()?;
    forbid(&bare, &["uverbs-emulator", "tokio", "clap"])?;
    forbid(
        &[
            "--workspace",
            "--exclude=xtask",
            "--exclude=uverbs-checks",
            "--all-features",
        ],
        &C_TOOLS,
    )
}

fn forbid(selection: &[&str], crates: &[&str]) -> Result<()> {
    let tree = cargo(&["tree", "--edges=no-dev", "--prefix=none"])
        .args(selection)
        .read()?;
    for name in tree.lines().filter_map(|line| line.split(' ').next()) {
        ensure!(
            !crates.contains(&name),
            "`{}` depends on {name}",
            selection.join(" ")
        );
    }
    Ok(())
}

/// The workspace builds with the `rust-version` that it declares.
pub(super) fn minimum_version() -> Result<()> {
    let version = env!("CARGO_PKG_RUST_VERSION");
    conda_cargo(&format!("rust-{version}"), &[format!("rust={version}")])?
        .args([
            "check",
            "--locked",
            "--workspace",
            "--exclude=xtask",
            "--all-features",
        ])
        .run()
}

/// What we ship builds for aarch64, and the tests that drive the emulator pass there.
pub(super) fn aarch64() -> Result<()> {
    let packages = [
        format!("rust={CROSS_VERSION}"),
        format!("rust-std-{AARCH64}={CROSS_VERSION}"),
    ];
    let run = |args: &[&str]| {
        let setting = |key, value| format!("--config=target.{AARCH64}.{key}='{value}'");
        conda_cargo("rust-aarch64", &packages)?
            .env("CARGO_BUILD_TARGET", AARCH64)
            .arg(setting("linker", "aarch64-linux-gnu-gcc"))
            .arg(setting("runner", "qemu-aarch64 -L /usr/aarch64-linux-gnu"))
            .args(args)
            .run()
    };
    run(&[
        "build",
        "--package=uverbs-cli",
        "--package=uverbs-capi",
        "--package=uverbs-preload",
    ])?;
    run(&[
        "test",
        "--tests",
        "--package=uverbs-abi",
        "--package=uverbs-providers",
        "--package=uverbs-emulator",
    ])?;
    run(&["test", "--package=uverbs", "--test=conformance"])
}

/// The cargo of a toolchain made of conda-forge's `packages`, cached as `name`.
fn conda_cargo(name: &str, packages: &[String]) -> Result<Command> {
    let programs = conda::environment(name, packages)?.join("bin");
    let mut cargo = Command::new(programs.join("cargo"));
    cargo
        .current_dir(workspace::root())
        .env_remove("LD_LIBRARY_PATH");
    cargo
        .env("RUSTC", programs.join("rustc"))
        .env("RUSTDOC", programs.join("rustdoc"));
    cargo.env("CARGO_TARGET_DIR", workspace::target().join(name));
    Ok(cargo)
}
