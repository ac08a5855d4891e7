//! The C program in `programs/`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::process::{Launch, Library};

/// It is kept between runs, since the lab's guest takes long to compile it.
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/drop_in/programs");
    let mut sources: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    sources.sort();
    let mut hasher = DefaultHasher::new();
    for source in &sources {
        fs::read(source).unwrap().hash(&mut hasher);
    }
    let program =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("verbs-{:x}", hasher.finish()));
    if !program.exists() {
        let unfinished = program.with_extension(std::process::id().to_string());
        let status = Command::new("cc")
            .args(["-g", "-Wall", "-Werror", "-pthread", "-o"])
            .arg(&unfinished)
            .args(
                sources
                    .iter()
                    .filter(|path| path.extension() == Some("c".as_ref())),
            )
            .args(["-libverbs", "-lmlx5", "-lefa"])
            .status();
        assert!(status.unwrap().success());
        fs::rename(unfinished, &program).unwrap();
    }
    program
});

pub(crate) fn path() -> &'static Path {
    &PROGRAM
}

/// The program, about to run the tests with these names.
pub(crate) fn tests(library: Library, names: &[&str]) -> Launch {
    library.launch(path()).args(names)
}
