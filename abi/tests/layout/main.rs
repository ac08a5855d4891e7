//! The C compiler confirms every layout and number that has an installed header.
//!
//! Each module makes its claims in `claims()`, and has a line in `areas!` below.

#[macro_use]
mod oracle;

use std::fs;
use std::path::Path;

use oracle::Oracle;

macro_rules! areas {
    ($($area:ident),* $(,)?) => {
        $(
            #[test]
            #[ignore = "needs a C compiler and the RDMA headers"]
            fn $area() {
                $area::claims().confirm();
            }
        )*

        fn covered() -> Vec<&'static str> {
            [$($area::claims().covered),*].concat()
        }
    };
}

mod cm;
mod common;
mod efa;
mod efa_driver;
mod firmware;
mod mlx5;
mod mthca;
mod rxe;
mod siw;

areas! {
    cm,
    common,
    efa,
    efa_driver,
    firmware,
    mlx5,
    mthca,
    rxe,
    siw,
}

/// The tags of the `struct Name = "c_tag"` declarations under `path`.
fn declared(path: &Path) -> Vec<String> {
    if let Ok(entries) = fs::read_dir(path) {
        return entries
            .flat_map(|entry| declared(&entry.unwrap().path()))
            .collect();
    }
    let source = fs::read_to_string(path).unwrap();
    let lines = source
        .lines()
        .filter(|line| line.trim_start().starts_with("struct "));
    lines
        .filter_map(|line| Some(line.split('"').nth(1)?.to_owned()))
        .collect()
}

#[test]
#[ignore = "belongs with the tests that need a C compiler"]
fn no_declared_struct_goes_unchecked() {
    let covered = covered();
    let mut declared = declared(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    assert!(declared.iter().any(|tag| tag == "ib_uverbs_attr"));
    declared.retain(|tag| !covered.contains(&tag.as_str()));
    assert!(declared.is_empty(), "no claims about {declared:?}");
}

#[test]
#[ignore = "needs a C compiler and the RDMA headers"]
fn false_claims_are_disputed() {
    let mut oracle = Oracle::new(&["rdma/ib_user_verbs.h"]);
    oracle.size("ib_uverbs_sge", 16);
    oracle.size("ib_uverbs_sge", 12);
    oracle.value("IB_USER_VERBS_ABI_VERSION", 5u8);
    oracle.recent(&["IB_USER_VERBS_ABI_VERSION", "NOT_YET_INVENTED"]);
    oracle.value("NOT_YET_INVENTED", 1u8);
    assert_eq!(oracle.disputed().len(), 2);
}
