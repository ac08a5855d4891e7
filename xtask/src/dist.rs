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
use crate::workspace::{cargo, root, target};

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

const FOLDERS: [&str; 2] = ["bin", "lib"];

/// A post through `ibv_wr_*` is several short calls. Each starts a cache line, or their time would
/// change by a tenth with where the linker happens to put them.
const ALIGN_FUNCTIONS: &str = r#"build.rustflags = ["-Cllvm-args=-align-all-functions=6"]"#;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cargo profile; `dev` builds sooner, and keeps debug information
    #[arg(long, default_value = "dist")]
    profile: String,
    /// Also pack it, with the licences and the manual, as target/uverbs-VERSION-ARCH-linux.tar.gz
    #[arg(long)]
    archive: bool,
}

#[derive(clap::Args)]
pub(crate) struct InstallArgs {
    /// The command goes in DIR/bin, and the libraries in DIR/lib/uverbs, where no loader looks
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
    #[command(flatten)]
    dist: Args,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    // Cargo would build the profile `dist` in the very folder that users take away.
    let (build_folder, settings) = match args.profile.as_str() {
        "dist" => (target().join("shipped"), &["--config", ALIGN_FUNCTIONS][..]),
        _ => (target(), &[][..]),
    };
    let messages = cargo(&["build", "--message-format=json-render-diagnostics"])
        .args([
            "-p",
            "uverbs-cli",
            "-p",
            "uverbs-capi",
            "-p",
            "uverbs-preload",
        ])
        .args(["--profile", &args.profile, "--target-dir"])
        .arg(build_folder)
        .args(settings)
        .read()?;
    let command = artifact(&messages, "uverbs")?;
    let archive = artifact(&messages, "libuverbs_capi.a")?;
    let preload = artifact(&messages, "libuverbs_preload.so")?;

    // Files are made aside and renamed, so that a program that is running keeps its own.
    let dist = root().join("target/dist");
    for folder in FOLDERS {
        fs::create_dir_all(dist.join(folder))?;
    }
    remove_leftovers(&dist)?;
    let staging = tempfile::tempdir_in(target())?;
    let install = |folder: &str, name: &str, make: &dyn Fn(&Path) -> Result<()>| {
        let staged = staging.path().join(name);
        make(&staged)?;
        fs::rename(staged, dist.join(folder).join(name))
            .with_context(|| format!("can't install {name}"))
    };

    install("bin", "uverbs", &|to| Ok(fs::copy(&command, to).map(drop)?))?;
    install("lib", "libuverbs-preload.so", &|to| {
        Ok(fs::copy(&preload, to).map(drop)?)
    })?;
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
    if args.archive {
        eprintln!("Packed {}", pack(&dist)?.display());
    }
    Ok(())
}

/// Removes what else is in `dist`, where earlier releases built.
fn remove_leftovers(dist: &Path) -> Result<()> {
    for entry in fs::read_dir(dist)? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true if FOLDERS.iter().any(|folder| entry.file_name() == *folder) => {}
            true => fs::remove_dir_all(entry.path())?,
            false => fs::remove_file(entry.path())?,
        }
    }
    Ok(())
}

/// The name of the release archive, and of the folder in it.
pub(crate) fn release_name() -> String {
    format!(
        "uverbs-{}-{}-linux",
        env!("CARGO_PKG_VERSION"),
        std::env::consts::ARCH
    )
}

fn pack(dist: &Path) -> Result<PathBuf> {
    let name = release_name();
    let archive = target().join(format!("{name}.tar.gz"));
    Command::new("tar")
        .args([
            "--create",
            "--gzip",
            "--sort=name",
            "--owner=0",
            "--group=0",
            "--numeric-owner",
        ])
        // `S` spares the targets of symbolic links.
        .arg(format!("--transform=s,^,{name}/,S"))
        .arg("--file")
        .arg(&archive)
        .args(["--directory".as_ref(), dist])
        .args(FOLDERS)
        .args(["--directory".as_ref(), root()])
        .args(["README.md", "LICENSE-APACHE", "LICENSE-MIT", "docs"])
        .run()?;
    Ok(archive)
}

/// `cargo xtask install`: builds, and copies the result under a prefix.
pub(crate) fn install(args: &InstallArgs) -> Result<()> {
    // A shell leaves the tilde of `--prefix=~/.local` alone.
    let prefix = match (args.prefix.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => args.prefix.clone(),
    };
    let places = [prefix.join("bin"), prefix.join("lib/uverbs")];
    for place in &places {
        fs::create_dir_all(place).with_context(|| format!("can't create {}", place.display()))?;
    }
    run(&args.dist)?;
    for (folder, place) in FOLDERS.into_iter().zip(places) {
        // Unlinked first, so that a program that is running keeps its own.
        Command::new("cp")
            .args([
                "--recursive",
                "--no-dereference",
                "--remove-destination",
                "--no-target-directory",
                "--",
            ])
            .args([&target().join("dist").join(folder), &place])
            .run()
            .with_context(|| format!("can't install into {}", place.display()))?;
    }
    eprintln!("Installed {}", prefix.join("bin/uverbs").display());
    Ok(())
}

/// The path of the file `name`, from cargo's messages.
pub(crate) fn artifact(messages: &str, name: &str) -> Result<PathBuf> {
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
