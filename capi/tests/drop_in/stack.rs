//! How much stack each verb takes. Programs call them from coroutines and small threads.

use crate::process::Library;
use crate::program;

const KIB: usize = 1024;

/// Runs every verb on a painted stack, and fails if one took more than `limit` bytes.
///
/// The limits are for an optimised build, as `cargo xtask dist` makes by default.
pub(crate) fn every_verb_fits(library: Library) {
    let limit = match library {
        Library::Emulating(_) => 16 * KIB,
        _ => 8 * KIB,
    };
    // Lazy binding would count the loader's frames too.
    let report = program::tests(library, &["stack"])
        .env(&[("LD_BIND_NOW", "1")])
        .run();
    let bytes = |line: &str| line.split(' ').next().unwrap().parse::<usize>().unwrap();
    let excesses: Vec<_> = report.lines().filter(|line| bytes(line) > limit).collect();
    assert!(report.lines().count() > 40, "{report}");
    assert!(
        excesses.is_empty(),
        "over {limit} bytes (is target/dist optimised?): {excesses:#?}"
    );
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn no_verb_takes_more_than_16_kib_on_an_emulated_device() {
    for model in ["mlx5", "mthca-tavor", "mthca-arbel"] {
        every_verb_fits(Library::Emulating(model));
    }
}
