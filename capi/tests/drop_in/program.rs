//! The C program in `programs/`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::compile;
use crate::process::{Launch, Library};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/drop_in/programs");
    compile::program(
        &folder,
        &["-libverbs", "-lmlx5", "-lefa"].map(AsRef::as_ref),
    )
});

pub(crate) fn path() -> &'static Path {
    &PROGRAM
}

/// The program, about to run the tests with these names.
pub(crate) fn tests(library: Library, names: &[&str]) -> Launch {
    library.launch(path()).args(names)
}
