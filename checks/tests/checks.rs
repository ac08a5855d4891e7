//! Runs the loom models, and the programs in `compile_fail/`.

use uverbs_checks::models;

macro_rules! loom {
    ($($model:ident),+) => {$(
        #[test]
        fn $model() {
            let mut checker = loom::model::Builder::new();
            checker.preemption_bound.get_or_insert(3);
            checker.check(models::$model);
        }
    )+};
}

loom!(
    ordered_slots,
    unordered_slots,
    shared_slots,
    gate,
    pool,
    shared_chunk
);

/// After a change of wording in the compiler, `TRYBUILD=overwrite` rewrites the expected errors.
#[test]
#[ignore = "builds the library again"]
fn unsound_programs_fail_to_compile_for_the_right_reason() {
    trybuild::TestCases::new().compile_fail("tests/compile_fail/*.rs");
}
