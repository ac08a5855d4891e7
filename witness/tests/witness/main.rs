//! Debian's libibverbs and its providers as witnesses: for the emulator, and for our providers.

#![cfg(target_arch = "x86_64")]

mod calls;
#[path = "../../../capi/tests/drop_in/compile.rs"]
mod compile;
mod differences;
mod run;

use std::net::Ipv4Addr;

use run::{Library, Run};

/// The send requests that each comparison covers at least.
const REQUESTS: u32 = 100_000;
/// Enough to meet every service type, and most known differences.
const FEW_REQUESTS: u32 = 1_500;

fn stock_moves_checked_data(model: &str) {
    let stock = Run::new(Library::Stock, model, FEW_REQUESTS).finish();
    for kind in ["rc", "uc", "ud", "srq"] {
        assert!(stock.count(kind) > 0, "no request went over {kind}");
    }
}

/// Runs both libraries, and describes the first line in which their traces differ.
fn compare(model: &str, requests: u32, excused: &[&str]) -> Option<String> {
    // Address vectors hold the port's address, so the two runs take turns at the same one.
    let address = Ipv4Addr::new(
        127,
        fastrand::u8(1..255),
        fastrand::u8(..),
        fastrand::u8(..),
    );
    let run = |library| {
        Run::new(library, model, requests)
            .traced(address, excused)
            .finish()
    };
    // Debian's libefa has no writes.
    let (stock, transports): (_, &[_]) = match model.starts_with("efa") {
        true => (Library::Newest, &["srd", "ud"]),
        false => (Library::Stock, &["rc", "uc", "ud"]),
    };
    let [stock, ours] = [stock, Library::Ours].map(run);
    assert!(transports.iter().map(|kind| ours.count(kind)).sum::<u32>() >= requests);
    run::first_difference(&stock, &ours)
}

fn ours_does_what_stock_does(model: &str) {
    if let Some(difference) = compare(model, REQUESTS, &differences::excused(model)) {
        panic!("{difference}");
    }
}

/// Shows that the comparison can fail, and that the documented list has nothing to spare.
fn every_excused_difference_is_real(model: &str) {
    let all = differences::excused(model);
    for name in &all {
        let others: Vec<_> = all.iter().copied().filter(|other| other != name).collect();
        let differs = |requests| compare(model, requests, &others).is_some();
        assert!(
            differs(FEW_REQUESTS) || differs(REQUESTS / 4),
            "`{name}` makes no difference"
        );
    }
}

mod efa {
    use super::{FEW_REQUESTS, Library, Run};

    #[test]
    #[ignore = "needs a C compiler, libibverbs-dev, `cargo xtask dist` and `cargo xtask peers`"]
    fn each_library_moves_checked_data_out_of_order() {
        for library in [Library::Stock, Library::Newest, Library::Ours] {
            let run = Run::new(library, "efa", FEW_REQUESTS).finish();
            for kind in ["srd", "ud", "rdma"] {
                assert!(run.count(kind) > 0, "{library:?} posted no {kind}");
            }
        }
    }

    #[test]
    #[ignore = "needs the same"]
    fn ours_does_what_stock_does() {
        super::ours_does_what_stock_does("efa-in-order");
    }

    #[test]
    #[ignore = "needs the same"]
    fn every_excused_difference_is_real() {
        super::every_excused_difference_is_real("efa-in-order");
    }
}

macro_rules! models {
    ($($module:ident = $model:literal,)*) => {$(
        mod $module {
            #[test]
            #[ignore = "needs a C compiler, libibverbs-dev and ibverbs-providers"]
            fn stock_moves_checked_data() {
                super::stock_moves_checked_data($model);
            }

            #[test]
            #[ignore = "needs the same, and `cargo xtask dist`"]
            fn ours_does_what_stock_does() {
                super::ours_does_what_stock_does($model);
            }

            #[test]
            #[ignore = "needs the same, and `cargo xtask dist`"]
            fn every_excused_difference_is_real() {
                super::every_excused_difference_is_real($model);
            }
        }
    )*};
}

models! {
    mlx5 = "mlx5",
    mlx5_infiniband = "mlx5-infiniband",
    tavor = "mthca-tavor",
    arbel = "mthca-arbel",
}
