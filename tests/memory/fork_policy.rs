//! When regions are marked: the kernel's say, the program's and the environment's.

use uverbs::internal::make_fork_protection_opt_in;
use uverbs::memory::{Access, ForkMode, ForkStatus, Region, fork_init, fork_status, set_fork_mode};

use crate::madvise::madvise_calls;
use crate::pages::Pages;
use crate::process::{forked_while, isolated};
use crate::rig::{Link, Rig, assert_says};

/// What protection amounts to on this kernel.
fn protected() -> ForkStatus {
    match fork_status() {
        ForkStatus::Unneeded => ForkStatus::Unneeded,
        _ => ForkStatus::Enabled,
    }
}

fn registrations_are_marked(rig: &Rig) -> bool {
    let pages = Pages::new(1);
    let _mr = pages.register(&rig.pd, 0..1).unwrap();
    !pages.marked().is_empty()
}

on_both_devices! {
    &[];
    the_default_marks_exactly_where_the_kernel_needs_it,
    fork_init_comes_too_late_after_an_unprotected_registration,
    fork_init_in_time_protects_an_opt_in_program,
}

fn the_default_marks_exactly_where_the_kernel_needs_it(rig: &Rig) {
    assert_eq!(fork_status(), protected());
    assert_eq!(
        registrations_are_marked(rig),
        fork_status() == ForkStatus::Enabled
    );
    fork_init().unwrap();
}

fn fork_init_comes_too_late_after_an_unprotected_registration(rig: &Rig) {
    set_fork_mode(ForkMode::Never).unwrap();
    assert!(!registrations_are_marked(rig));
    if fork_status() == ForkStatus::Unneeded {
        fork_init().unwrap();
    } else {
        assert_eq!(fork_init().unwrap_err().raw_os_error(), Some(libc::EINVAL));
        assert_eq!(fork_status(), ForkStatus::Disabled);
    }
    assert!(!registrations_are_marked(rig));
}

fn fork_init_in_time_protects_an_opt_in_program(rig: &Rig) {
    make_fork_protection_opt_in();
    assert_ne!(fork_status(), ForkStatus::Enabled);
    fork_init().unwrap();
    assert_eq!(fork_status(), protected());
    assert_eq!(
        registrations_are_marked(rig),
        fork_status() == ForkStatus::Enabled
    );
}

#[test]
fn the_variables_of_libibverbs_opt_in() {
    for name in ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"] {
        isolated(&[(name, "1")], || {
            make_fork_protection_opt_in();
            assert_eq!(fork_status(), protected());
        });
        isolated(&[(name, "0")], || {
            make_fork_protection_opt_in();
            assert_ne!(fork_status(), ForkStatus::Enabled);
        });
    }
}

#[test]
fn the_environment_outranks_the_program() {
    isolated(&[("UVERBS_FORK", " Always ")], || {
        set_fork_mode(ForkMode::Never).unwrap();
        assert!(registrations_are_marked(&Rig::emulated()));
    });
    isolated(&[("UVERBS_FORK", "FALSE")], || {
        set_fork_mode(ForkMode::Always).unwrap();
        assert!(!registrations_are_marked(&Rig::emulated()));
    });
    isolated(&[("UVERBS_FORK", "some\ntimes")], || {
        let error = Rig::emulated().pd.alloc_buf(1).unwrap_err();
        assert_says(
            &error,
            &["UVERBS_FORK", "auto, always or never", r"some\ntimes"],
        );
    });
}

/// What a peer sees in a huge-page region that the parent changed from 1 to 2 after a fork.
fn seen_after_a_fork() -> u8 {
    let rig = Rig::kernel();
    let mut region = Region::huge(4096).unwrap();
    rig.pd.reg_mr(&region, Access::empty()).unwrap();
    let mut buf = region.buf_mut().unwrap();
    buf.fill(1);
    forked_while(|| {}, || buf.fill(2));
    Link::new(&rig).send(buf)[0]
}

#[test]
#[ignore = "needs Linux 5.10 with rxe0 and huge pages"]
fn kernel_5_10_keeps_a_pinned_huge_page_across_a_fork_only_if_it_is_marked() {
    isolated(&[], || {
        assert_eq!(
            (fork_status(), seen_after_a_fork()),
            (ForkStatus::Enabled, 2)
        )
    });
    isolated(&[("UVERBS_FORK", "never")], || {
        assert_eq!(
            (fork_status(), seen_after_a_fork()),
            (ForkStatus::Disabled, 1)
        );
    });
}

#[test]
#[ignore = "needs Linux 5.10 with the lab's mlx5 device and huge pages"]
fn kernel_5_10_on_mlx5_keeps_a_pinned_huge_page_only_if_it_is_marked() {
    kernel_5_10_keeps_a_pinned_huge_page_across_a_fork_only_if_it_is_marked();
}

#[test]
#[ignore = "needs Linux 6.1 with rxe0 and huge pages"]
fn kernel_6_1_needs_no_marks() {
    isolated(&[], || {
        let (rig, calls) = (Rig::rxe(), madvise_calls());
        drop(rig.pd.alloc_buf(1 << 20).unwrap());
        assert_eq!(
            (fork_status(), madvise_calls()),
            (ForkStatus::Unneeded, calls)
        );
        assert_eq!(seen_after_a_fork(), 2);
    });
}
