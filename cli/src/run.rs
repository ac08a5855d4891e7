//! `uverbs run`: becomes a C program, with the drop-in libraries in place of the system's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use uverbs::internal::parse_emulation;

use crate::message;

const LIBRARIES: [&str; 7] = [
    "libibverbs.so.1",
    "libmlx5.so.1",
    "libefa.so.1",
    "libhns.so.1",
    "libionic.so.1",
    "libmana.so.1",
    "libmlx4.so.1",
];

/// Shows a program the files of emulated devices.
const PRELOAD: &str = "libuverbs-preload.so";
const EMULATE: &str = "UVERBS_EMULATE";

// The shells' statuses for a program that doesn't start.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Add an emulated device: mlx5, mthca-tavor or mthca-arbel, then any settings, as in
    /// mlx5:infiniband, mlx5@ADDRESS or mlx5:name=mlx5_0:loss=1%; may be repeated
    #[arg(long, value_name = "MODEL", value_parser = model)]
    emulate: Vec<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

fn model(text: &str) -> uverbs::Result<String> {
    parse_emulation(text).map(|_| text.to_owned())
}

/// The libraries lie in `lib/uverbs` once installed, and else in the `lib` of `target/dist` or of
/// the release archive. A command in cargo's own folder takes those of `target/dist`.
fn library_folder() -> Result<PathBuf> {
    let mut top = env::current_exe().context("cannot tell where this command is installed")?;
    top.pop();
    let places: &[&str] = if top.ends_with("bin") {
        &["lib/uverbs", "lib"]
    } else {
        &["dist/lib"]
    };
    top.pop();
    // The system's own are links to files with longer names.
    let is_ours = |file: PathBuf| file.symlink_metadata().is_ok_and(|file| file.is_file());
    let mut folders = places.iter().map(|place| top.join(place));
    let Some(folder) = folders.find(|folder| {
        LIBRARIES
            .iter()
            .chain([&PRELOAD])
            .all(|name| is_ours(folder.join(name)))
    }) else {
        let cure = match places[0] {
            "dist/lib" => "run `cargo xtask dist`".to_owned(),
            _ => format!("in the source tree, run `cargo xtask install --prefix {top:?}`"),
        };
        bail!(
            "the drop-in libraries are not in {:?}; {cure}",
            top.join(places[0])
        );
    };
    if folder
        .as_os_str()
        .as_bytes()
        .iter()
        .any(|byte| b":;$".contains(byte))
    {
        bail!("the loader cannot search {folder:?}; move it to a path without ':', ';' or '$'");
    }
    Ok(folder)
}

/// The list in the variable `name`, with `first` put before it and `last` after.
fn surround(first: &OsStr, name: &str, last: &OsStr) -> OsString {
    let old = env::var_os(name).unwrap_or_default();
    let parts: Vec<_> = [first, &old, last]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect();
    parts.join(OsStr::new(":"))
}

/// The drop-in leaves these out of its device list, where nothing would tell why they are missing.
fn warn_of_devices_without_a_provider() {
    // A failure to list is the program's to meet and report.
    let devices = uverbs::devices().unwrap_or_default();
    for device in devices.iter().filter(|device| !device.is_supported()) {
        if let Err(why) = device.open() {
            message::say(format_args!(
                "the program won't see {}: {why}",
                device.name()
            ));
        }
    }
}

/// Returns only if it fails.
pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let folder = library_folder()?;
    warn_of_devices_without_a_provider();
    let (program, none) = (&args.command[0], OsStr::new(""));
    let mut command = Command::new(program);
    command.args(&args.command[1..]);
    command.env(
        "LD_LIBRARY_PATH",
        surround(folder.as_ref(), "LD_LIBRARY_PATH", none),
    );

    let emulates = if args.emulate.is_empty() {
        // A wrong value is the program's to meet and report.
        let list = env::var(EMULATE).unwrap_or_default();
        parse_emulation(&list).is_ok_and(|devices| !devices.is_empty())
    } else {
        let list = args.emulate.join(",");
        command.env(EMULATE, &list);
        !parse_emulation(&list)?.is_empty()
    };

    // A program's own RPATH outranks LD_LIBRARY_PATH, but not a library that is loaded already.
    // LD_PRELOAD splits at spaces, so in such a folder a library can only go by its name.
    let has_space = folder.as_os_str().as_bytes().contains(&b' ');
    let names = LIBRARIES.into_iter().filter(|_| !has_space);
    let preloaded: Vec<OsString> = (names.chain(emulates.then_some(PRELOAD)))
        .map(|name| {
            if has_space {
                name.into()
            } else {
                folder.join(name).into()
            }
        })
        .collect();
    if !preloaded.is_empty() {
        let ours = preloaded.join(OsStr::new(":"));
        command.env("LD_PRELOAD", surround(none, "LD_PRELOAD", &ours));
        // AddressSanitizer refuses to follow a preloaded library, in case that replaces `malloc`.
        command.env(
            "ASAN_OPTIONS",
            surround("verify_asan_link_order=0".as_ref(), "ASAN_OPTIONS", none),
        );
    }
    let cause = command.exec();
    message::say(format_args!("cannot run {program:?}: {cause}"));
    Ok(if cause.kind() == io::ErrorKind::NotFound {
        NOT_FOUND
    } else {
        NOT_EXECUTABLE
    }
    .into())
}
