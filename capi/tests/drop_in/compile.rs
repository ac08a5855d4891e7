//! Builds a C program from a folder, once: the lab's guest takes long to compile.

use std::ffi::OsStr;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The program that the C files in `folder` make. `flags` follow them on the command line.
pub(crate) fn program(folder: &Path, flags: &[&OsStr]) -> PathBuf {
    let mut sources: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    sources.sort();
    let mut hasher = DefaultHasher::new();
    flags.hash(&mut hasher);
    for source in &sources {
        fs::read(source).unwrap().hash(&mut hasher);
    }
    let program =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("verbs-{:x}", hasher.finish()));
    if !program.exists() {
        // Guests that run side by side share the folder.
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let unfinished = scratch.path().join("program");
        sources.retain(|path| path.extension() == Some("c".as_ref()));
        let status = Command::new("cc")
            .args(["-g", "-Wall", "-Werror", "-pthread", "-o"])
            .arg(&unfinished)
            .args(sources)
            .args(flags)
            .status();
        assert!(status.unwrap().success());
        fs::rename(unfinished, &program).unwrap();
    }
    program
}
