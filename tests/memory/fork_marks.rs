//! Which pages of users' regions a child inherits.

use std::os::fd::AsFd;

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::MapFlags;
use rustix::param::page_size;
use uverbs::ErrorKind;
use uverbs::internal::{ForkTree, fork_tree_nodes};
use uverbs::memory::{Access, ForkMode, set_fork_mode};

use crate::madvise::{fail_madvise, madvise_calls};
use crate::pages::Pages;
use crate::process::{forked, isolated};
use crate::rig::{Rig, assert_says};

const ALWAYS: &[(&str, &str)] = &[("UVERBS_FORK", "always")];

on_both_devices! {
    super::ALWAYS;
    a_shared_page_stays_marked_until_its_last_region_goes,
    a_failed_registration_undoes_its_marks_and_spares_the_others,
    a_new_mapping_at_a_registered_address_is_marked_too,
}

fn a_shared_page_stays_marked_until_its_last_region_goes(rig: &Rig) {
    let (pages, nodes) = (Pages::new(8), fork_tree_nodes());
    let first = pages.register(&rig.pd, 1..4).unwrap();
    let unaligned = pages.start(3).wrapping_add(100);
    // SAFETY: the rights are local.
    let second = unsafe {
        rig.pd
            .reg_mr_raw(unaligned, 2 * page_size(), Access::empty())
    }
    .unwrap();
    assert_eq!(
        (second.addr(), second.len()),
        (unaligned.addr() as u64, 2 * page_size())
    );
    assert_eq!(pages.marked(), [1, 2, 3, 4, 5]);
    forked(|| assert_eq!(pages.mapped(), [0, 6, 7]));

    first.dereg().unwrap();
    assert_eq!(pages.marked(), [3, 4, 5]);
    forked(|| assert_eq!(pages.mapped(), [0, 1, 2, 6, 7]));
    drop(second);
    assert_eq!((pages.marked(), fork_tree_nodes()), (vec![], nodes));
}

fn a_failed_registration_undoes_its_marks_and_spares_the_others(rig: &Rig) {
    let pages = Pages::new(8);
    let _other = pages.register(&rig.pd, 1..2).unwrap();
    let nodes = fork_tree_nodes();

    pages.unmap(3..4);
    assert_says(&pages.register(&rig.pd, 0..8).unwrap_err(), &["not mapped"]);
    assert_eq!((pages.marked(), fork_tree_nodes()), (vec![1], nodes));

    pages.make_read_only(2..3).unwrap();
    let refused = pages.register(&rig.pd, 0..3).unwrap_err();
    assert_eq!(refused.raw_os_error(), Some(libc::EFAULT));
    assert_says(&refused, &["writable"]);
    assert_eq!((pages.marked(), fork_tree_nodes()), (vec![1], nodes));
}

fn a_new_mapping_at_a_registered_address_is_marked_too(rig: &Rig) {
    let (pages, nodes) = (Pages::new(4), fork_tree_nodes());
    let old = pages.register(&rig.pd, 0..4).unwrap();
    pages.unmap(0..4);
    pages.refill(0..2).unwrap();
    let new = pages.register(&rig.pd, 0..2).unwrap();
    assert_eq!(pages.marked(), [0, 1]);
    old.dereg().unwrap();
    assert_eq!(pages.marked(), [0, 1]);
    new.dereg().unwrap();
    assert_eq!((pages.marked(), fork_tree_nodes()), (vec![], nodes));
}

#[test]
fn a_failed_deregistration_keeps_the_marks() {
    isolated(ALWAYS, || {
        let (rig, pages) = (Rig::emulated(), Pages::new(2));
        let mr = pages.register(&rig.pd, 0..2).unwrap();
        rig.emulator().fail_command(0, libc::EBUSY).unwrap();
        let mr = mr.dereg().unwrap_err().into_inner();
        assert_eq!(pages.marked(), [0, 1]);
        mr.dereg().unwrap();
        assert_eq!(pages.marked(), []);
    });
}

#[test]
fn marks_follow_a_changed_registration() {
    isolated(ALWAYS, || {
        let (rig, pages) = (Rig::emulated(), Pages::new(6));
        let mut mr = pages.register(&rig.pd, 0..3).unwrap();
        let moved = Some((pages.start(2).cast_const(), 3 * page_size()));
        rig.emulator().fail_command(0, libc::EINVAL).unwrap();
        // SAFETY: the rights are local, and nothing is in flight.
        unsafe { mr.rereg(None, moved, None) }.unwrap_err();
        assert_eq!(pages.marked(), [0, 1, 2]);
        // SAFETY: as above.
        unsafe { mr.rereg(None, moved, None) }.unwrap();
        assert_eq!(pages.marked(), [2, 3, 4]);
    });
}

#[test]
fn unpinned_regions_are_never_marked() {
    isolated(ALWAYS, || {
        let (rig, pages) = (Rig::emulated(), Pages::new(4));
        let _pinned = pages.register(&rig.pd, 1..2).unwrap();
        let dmabuf = memfd_create("dma-buf", MemfdFlags::CLOEXEC).unwrap();
        ftruncate(&dmabuf, 4096).unwrap();

        let calls = madvise_calls();
        drop(
            pages
                .register_with(&rig.pd, 0..4, Access::ON_DEMAND)
                .unwrap(),
        );
        // SAFETY: the rights are local.
        drop(unsafe { rig.pd.reg_mr_raw_implicit(Access::empty()) }.unwrap());
        drop(
            rig.pd
                .reg_dmabuf_mr(dmabuf.as_fd(), 0, 4096, 0, Access::empty())
                .unwrap(),
        );
        assert_eq!((madvise_calls(), pages.marked()), (calls, vec![1]));
    });
}

#[test]
fn a_region_remembers_whether_it_was_marked() {
    isolated(&[], || {
        let (rig, pages) = (Rig::emulated(), Pages::new(2));
        set_fork_mode(ForkMode::Always).unwrap();
        let marked = pages.register(&rig.pd, 0..1).unwrap();
        set_fork_mode(ForkMode::Never).unwrap();
        drop(pages.register(&rig.pd, 0..2).unwrap());
        assert_eq!(pages.marked(), [0]);
        drop(marked);
        assert_eq!(pages.marked(), []);
    });
}

#[test]
fn either_errno_for_too_many_mappings_names_the_sysctl() {
    isolated(ALWAYS, || {
        let (rig, pages) = (Rig::emulated(), Pages::new(1));
        for errno in [libc::EAGAIN, libc::ENOMEM] {
            fail_madvise(1, errno);
            let error = pages.register(&rig.pd, 0..1).unwrap_err();
            assert_says(&error, &["vm.max_map_count"]);
            assert_eq!(
                (error.kind(), error.raw_os_error()),
                (ErrorKind::OutOfResources, Some(errno))
            );
        }
    });
}

#[test]
#[ignore = "needs a kernel with rxe0, and the default vm.max_map_count"]
fn kernel_6_1_running_out_of_mappings_names_the_sysctl() {
    isolated(ALWAYS, || {
        let (rig, pages, filler) = (Rig::rxe(), Pages::new(3), Pages::new(70_000));
        let mut odd_pages = filler.all().skip(1).step_by(2);
        assert!(odd_pages.any(|page| filler.make_read_only(page..page + 1).is_err()));
        let outcome = pages.register(&rig.pd, 1..2);
        filler.unmap(filler.all());
        assert_says(&outcome.unwrap_err(), &["vm.max_map_count"]);
        assert_eq!(pages.marked(), []);
    });
}

#[test]
fn a_mark_that_the_kernel_will_not_remove_leaves_the_tree() {
    let mut tree = ForkTree::default();
    tree.mark(0x1000..0x8000, |_, _| Ok(())).unwrap();
    tree.unmark(0x1000..0x8000, |_, _| Err(libc::EINVAL));
    assert_eq!(tree.nodes(), 0);
}

/// Linux 7.3 refuses `MADV_DOFORK` on huge pages altogether.
#[test]
#[ignore = "needs Linux 5.10 with rxe0 and huge pages"]
fn kernel_5_10_marks_whole_huge_pages_for_parts_of_them() {
    isolated(ALWAYS, || {
        let (rig, huge) = (Rig::rxe(), (2 << 20) / page_size());
        let pages = Pages::with(3 * huge, MapFlags::PRIVATE | MapFlags::HUGETLB);
        let nodes = fork_tree_nodes();
        let marks = |huge_pages: std::ops::Range<usize>| {
            assert_eq!(
                pages.marked(),
                Vec::from_iter(huge_pages.start * huge..huge_pages.end * huge)
            );
        };

        let first = pages.register(&rig.pd, huge + 5..huge + 7).unwrap();
        marks(1..2);
        let straddling = pages.register(&rig.pd, 2 * huge - 1..2 * huge + 1).unwrap();
        marks(1..3);
        drop(straddling);
        marks(1..2);

        // The kernel takes advice on part of a huge page that is marked already.
        let whole = pages.register(&rig.pd, pages.all()).unwrap();
        drop(first);
        let part = pages.register(&rig.pd, 3..4).unwrap();
        drop(whole);
        marks(0..1);
        drop(part);
        marks(0..0);
        assert_eq!(fork_tree_nodes(), nodes);
    });
}
