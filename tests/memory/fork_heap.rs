//! No safe call hides the allocator's pages from a child, and their bytes survive a fork.

use std::process::Command;

use rustix::mm::MapFlags;
use rustix::param::page_size;
use uverbs::ErrorKind;
use uverbs::memory::{Access, Invalidation, MrCache};

use crate::pages::{Pages, marked_bytes};
use crate::process::{forked_while, isolated};
use crate::rig::{Link, Rig, assert_says};

on_both_devices! {
    &[("UVERBS_FORK", "always")];
    a_child_process_survives_shared_heap_buffers,
    a_parent_that_writes_after_a_fork_keeps_its_pinned_heap_pages,
}

/// With a changed `PATH`, the standard library forks and allocates in the child.
fn spawns() -> bool {
    let mut command = Command::new("true");
    let status = command.env("PATH", "/usr/bin:/bin").status();
    status.unwrap().success()
}

fn a_child_process_survives_shared_heap_buffers(rig: &Rig) {
    let other_pd = rig.pd.context().alloc_pd().unwrap();
    let rings = marked_bytes();
    for invalidation in [Invalidation::Monitored, Invalidation::Explicit] {
        let cache = MrCache::builder(&rig.pd).invalidation(invalidation);
        let cache = cache.build().unwrap();
        let use_heap = |len: usize| {
            let mut adopted = cache.adopt(vec![0; len]).unwrap();
            other_pd.reg_mr(&adopted, Access::empty()).unwrap();
            // rxe has no re-registration before Linux 6.5.
            let _ = other_pd.rereg_mr(&mut adopted, Access::REMOTE_READ);
            let mut bytes = vec![1; len];
            let leases = [cache.lease(&bytes), cache.lease_mut(&mut bytes)];
            let shared = cache.share(vec![7; len]).unwrap();
            (adopted, shared, leases.map(Result::unwrap))
        };
        let held = [16, 24, 200, 5000, 3 * page_size()].map(use_heap);
        assert_eq!(marked_bytes(), rings);
        assert!(spawns(), "while the buffers live");
        drop(held);
        assert!(spawns(), "after they are dropped");
    }
}

fn a_parent_that_writes_after_a_fork_keeps_its_pinned_heap_pages(rig: &Rig) {
    let (cache, mut link) = (MrCache::new(&rig.pd).unwrap(), Link::new(rig));
    for len in [100, 5 * page_size()] {
        let mut buffer = cache.adopt(vec![1; len]).unwrap().buf_mut().unwrap();
        forked_while(|| {}, || buffer.fill(2));
        assert_eq!(link.send(buffer), vec![2; len]);
    }
}

#[test]
#[ignore = "needs Linux 5.10 with rxe0 and huge pages"]
fn kernel_5_10_caches_hugetlb_pages_for_a_raw_lease_only() {
    isolated(&[], || {
        let (rig, count) = (Rig::rxe(), (2 << 20) / page_size());
        let pages = Pages::with(count, MapFlags::PRIVATE | MapFlags::HUGETLB);
        let cache = MrCache::new(&rig.pd).unwrap();
        let refused = cache.lease(pages.bytes(0..1)).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Unsupported);
        assert_says(&refused, &["hugetlbfs", "lease_raw"]);
        assert_eq!(pages.marked(), []);

        // SAFETY: the rights are local.
        let _lease = unsafe { cache.lease_raw(pages.start(0), 8, Access::empty()) }.unwrap();
        assert_eq!(pages.marked().len(), count);
    });
}
