//! `cargo xtask dist`: the command and the drop-in libraries, in `target/dist`.
//!
//! C programs ask for each symbol by version, which rustc can't give a `cdylib`. So `capi` is a
//! static library, and is linked here once per version script, keeping what that script exports.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::Bounded;
use crate::workspace::{cargo, root};

/// libibverbs, and each provider library of rdma-core that programs link to. The stock ones need
/// libibverbs' private symbols, and so can't be loaded beside ours.
const LIBRARIES: [&str; 7] = [
    "libibverbs",
    "libmlx5",
    "libefa",
    "libhns",
    "libionic",
    "libmana",
    "libmlx4",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cargo profile; `dev` builds sooner, and keeps debug information
    #[arg(long, default_value = "dist")]
    profile: String,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let messages = cargo(&["build", "--message-format=json-render-diagnostics"])
        .args(["-p", "uverbs-cli", "-p", "uverbs-capi"])
        .args(["--profile", &args.profile])
        .read()?;
    let command = artifact(&messages, "uverbs")?;
    let archive = artifact(&messages, "libuverbs_capi.a")?;

    // Files are made aside and renamed, so that a program that is running keeps its own.
    let dist = root().join("target/dist");
    for folder in ["bin", "lib"] {
        fs::create_dir_all(dist.join(folder))?;
    }
    let staging = tempfile::tempdir_in(&dist)?;
    let install = |folder: &str, name: &str, make: &dyn Fn(&Path) -> Result<()>| {
        let staged = staging.path().join(name);
        make(&staged)?;
        fs::rename(staged, dist.join(folder).join(name))
            .with_context(|| format!("can't install {name}"))
    };

    install("bin", "uverbs", &|to| Ok(fs::copy(&command, to).map(drop)?))?;
    for library in LIBRARIES {
        let soname = format!("{library}.so.1");
        install("lib", &soname, &|to| {
            link(&archive, library, args.profile != "dev", to)
        })?;
        // For `-l`, and for programs that `dlopen` this name first.
        install("lib", &format!("{library}.so"), &|to| {
            Ok(symlink(&soname, to)?)
        })?;
    }
    eprintln!("Laid out {}", dist.display());
    Ok(())
}

/// The path of the file `name`, from cargo's messages.
fn artifact(messages: &str, name: &str) -> Result<PathBuf> {
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter_map(|message| message["filenames"].as_array().cloned())
        .flatten()
        .filter_map(|file| file.as_str().map(PathBuf::from))
        .find(|path| path.ends_with(name))
        .with_context(|| format!("cargo built no {name}"))
}

/// Links through `cc`, as rustc itself does.
fn link(archive: &Path, library: &str, strip: bool, output: &Path) -> Result<()> {
    let scripts = root().join("capi/symbols");
    let aliases = Some(scripts.join(format!("{library}.ld"))).filter(|path| path.exists());
    Command::new("cc")
        .current_dir(&scripts)
        .args(aliases)
        .args(["-shared", "-o"])
        .args([output, "-Wl,--whole-archive".as_ref(), archive])
        .arg("-Wl,--no-whole-archive,--gc-sections,--as-needed")
        .args(["-lgcc_s", "-lpthread", "-ldl", "-lm"])
        .arg(format!(
            "-Wl,-soname,{library}.so.1,--version-script={library}.map"
        ))
        .arg("-Wl,--no-undefined,--no-undefined-version,-Bsymbolic-functions")
        // Never unloaded: its threads and fork handlers outlive a `dlclose`.
        .arg("-Wl,-z,nodelete,-z,relro,-z,now,-z,noexecstack")
        .args(strip.then_some("-Wl,--strip-debug"))
        .run()
}
