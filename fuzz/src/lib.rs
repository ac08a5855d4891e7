//! What the fuzz targets share.
//!
//! A target's logic lives with the tests, in a module that has `seeds() -> Vec<Vec<u8>>` and
//! `check(&[u8])`, so that every test run exercises it too.

use std::fs;
use std::path::Path;

#[doc(hidden)]
pub use libfuzzer_sys;

/// Makes a fuzz target of the module in the file at `path`.
#[macro_export]
macro_rules! target {
    ($path:literal) => {
        #[path = $path]
        mod property;

        $crate::libfuzzer_sys::fuzz_target!(
            init: $crate::sow(env!("CARGO_BIN_NAME"), property::seeds()),
            |data: &[u8]| property::check(data)
        );
    };
}

/// Writes `seeds` into the corpus of `target`, which libFuzzer reads next.
pub fn sow(target: &str, seeds: impl IntoIterator<Item = Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("corpus")
        .join(target);
    fs::create_dir_all(&corpus).expect("a writable corpus");
    for (number, seed) in seeds.into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("a writable corpus");
    }
}
