//! The cache and memory that goes away behind its back.

use std::{fs, thread};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{self, Advice, MapFlags, MremapFlags};
use rustix::param::page_size;
use uverbs::memory::{Invalidation, MrCache};

use crate::allocator::monitor_calls_during;
use crate::pages::Pages;
use crate::process::{forbid, forked, forked_while, isolated, isolated_under};
use crate::rig::{Link, RawLink, Rig, assert_says};

/// Containers may block userfaultfd. The test kernels never do, so there nothing is skipped.
pub(crate) fn is_skipped(rig: &Rig, cache: &MrCache) -> bool {
    let Some(reason) = cache.disabled_reason() else {
        return false;
    };
    assert!(rig.pd.context().device().is_emulated(), "{reason}");
    eprintln!("skipped: {reason}");
    true
}

macro_rules! monitored {
    ($rig:expr) => {
        match MrCache::new(&$rig.pd).unwrap() {
            cache if is_skipped($rig, &cache) => return,
            cache => cache,
        }
    };
}

on_both_devices! {
    &[];
    a_reused_address_misses_and_the_peer_sees_the_new_bytes,
    a_hit_leaves_the_pinned_pages_in_place,
    a_lookup_right_after_munmap_never_hits,
    a_lookup_never_hits_while_another_thread_is_still_in_munmap,
    the_monitor_never_allocates_and_survives_a_flood,
    untouched_pages_of_a_watched_range_fault_as_usual,
    memory_that_can_change_without_an_event_is_not_cached,
    releasing_an_old_entry_leaves_its_successor_watched,
    a_child_neither_hangs_nor_hits_the_parents_entries,
    a_blocked_userfaultfd_switches_the_cache_off,
}

/// The first byte that a peer receives from the second of `pages`.
fn seen(link: &mut RawLink, cache: &MrCache, pages: Pages) -> u8 {
    link.send(cache.lease(pages.bytes(1..2)).unwrap().sge().unwrap())[0]
}

fn a_reused_address_misses_and_the_peer_sees_the_new_bytes(rig: &Rig) {
    let (cache, mut link) = (monitored!(rig), Link::raw(rig));
    let mut check = |how: &str, pages: Pages, replace: &dyn Fn(Pages)| {
        pages.fill(0..2, 1);
        let before = cache.stats();
        assert_eq!([(); 2].map(|()| seen(&mut link, &cache, pages)), [1, 1]);
        replace(pages);
        pages.fill(0..2, 2);
        assert_eq!(seen(&mut link, &cache, pages), 2, "{how}");
        let after = cache.stats();
        let counts = (
            after.hits - before.hits,
            after.invalidations - before.invalidations,
        );
        assert_eq!(counts, (1, 1), "{how}");
    };
    let len = 2 * page_size();

    check("munmap", Pages::new(2), &|pages| pages.renew(0..2));
    check("MAP_FIXED", Pages::new(2), &|pages| {
        pages
            .map(1..2, MapFlags::PRIVATE | MapFlags::FIXED)
            .unwrap()
    });
    check("MADV_DONTNEED", Pages::new(2), &|pages| {
        // SAFETY: the pages are the test's.
        unsafe { mm::madvise(pages.start(0).cast(), len, Advice::LinuxDontNeed) }.unwrap();
    });
    check("mremap", Pages::new(2), &|pages| {
        let (from, to, len) = (
            pages.start(1).cast(),
            Pages::vacant(1).start(0).cast(),
            page_size(),
        );
        // SAFETY: both addresses are the test's.
        unsafe { mm::mremap_fixed(from, len, len, MremapFlags::MAYMOVE, to) }.unwrap();
        pages.refill(1..2).unwrap();
    });
    // SAFETY: only the main thread's allocator moves the break, and that thread is waiting.
    let move_break = |by: isize| unsafe { libc::sbrk(by) }.expose_provenance();
    let extra = (len + page_size()) as isize;
    let start = move_break(extra).next_multiple_of(page_size());
    check("brk", Pages::at(start..start + len), &|_| {
        move_break(-extra);
        move_break(extra);
    });
}

#[test]
#[ignore = "needs a kernel with rxe0"]
fn kernel_without_invalidation_the_peer_sees_stale_bytes() {
    isolated(&[], || {
        let (rig, pages) = (Rig::kernel(), Pages::new(2));
        let cache = MrCache::builder(&rig.pd)
            .invalidation(Invalidation::Explicit)
            .build()
            .unwrap();
        let mut link = Link::raw(&rig);
        pages.fill(0..2, 1);
        assert_eq!(seen(&mut link, &cache, pages), 1);
        pages.renew(0..2);
        pages.fill(0..2, 2);
        assert_eq!(seen(&mut link, &cache, pages), 1);
        cache.invalidate(pages.start(0), 2 * page_size());
        assert_eq!(seen(&mut link, &cache, pages), 2);
    });
}

#[test]
#[ignore = "needs the lab's mlx5 device"]
fn kernel_on_mlx5_the_peer_sees_stale_bytes_only_without_invalidation() {
    isolated(&[], || {
        kernel_without_invalidation_the_peer_sees_stale_bytes();
        a_reused_address_misses_and_the_peer_sees_the_new_bytes(&Rig::kernel());
    });
}

fn a_hit_leaves_the_pinned_pages_in_place(rig: &Rig) {
    let (cache, mut link, pages) = (monitored!(rig), Link::raw(rig), Pages::new(2));
    for byte in 1..5 {
        pages.fill(0..2, byte);
        assert_eq!(seen(&mut link, &cache, pages), byte);
    }
    assert_eq!(cache.stats().hits, 3);
}

fn a_lookup_right_after_munmap_never_hits(rig: &Rig) {
    let (caches, pages) = ([monitored!(rig), monitored!(rig)], Pages::new(1));
    // The first cache watches the address again, so only the event can warn the second.
    for _ in 0..100 {
        caches
            .iter()
            .for_each(|cache| drop(cache.lease(pages.bytes(0..1)).unwrap()));
        pages.renew(0..1);
    }
    assert_eq!(
        caches.map(|cache| (cache.stats().hits, cache.stats().invalidations)),
        [(0, 100); 2]
    );
}

fn a_lookup_never_hits_while_another_thread_is_still_in_munmap(rig: &Rig) {
    let (cache, pages) = (monitored!(rig), Pages::new(1));
    cache.lease(pages.bytes(0..1)).unwrap();
    for _ in 0..100 {
        thread::scope(|scope| {
            scope.spawn(|| pages.unmap(0..1));
            while pages.refill(0..1).is_err() {
                thread::yield_now();
            }
            cache.lease(pages.bytes(0..1)).unwrap();
        });
        assert_eq!(cache.stats().hits, 0);
        cache.evict_idle();
        cache.lease(pages.bytes(0..1)).unwrap();
    }
}

fn the_monitor_never_allocates_and_survives_a_flood(rig: &Rig) {
    let (cache, flood, last) = (monitored!(rig), Pages::new(1), Pages::new(1));
    for pages in [flood, last] {
        cache.lease(pages.bytes(0..1)).unwrap();
    }
    let calls = monitor_calls_during(|| {
        last.renew(0..1);
        for _ in 0..1500 {
            // SAFETY: the page is the test's.
            unsafe { mm::madvise(flood.start(0).cast(), page_size(), Advice::LinuxDontNeed) }
                .unwrap();
        }
    });
    assert_eq!((calls, cache.stats().entries), (0, 0));
    let impostor = thread::Builder::new().name("uverbs-monitor".into());
    assert_ne!(
        monitor_calls_during(|| drop(impostor.spawn(|| vec![1]).unwrap().join())),
        0
    );
}

fn untouched_pages_of_a_watched_range_fault_as_usual(rig: &Rig) {
    let (cache, pages) = (monitored!(rig), Pages::new(4));
    let _lease = cache.lease(pages.bytes(0..4)).unwrap();
    // SAFETY: the pages are the test's.
    unsafe {
        mm::madvise(
            pages.start(0).cast(),
            4 * page_size(),
            Advice::LinuxDontNeed,
        )
    }
    .unwrap();
    assert_eq!(pages.watched(), [0, 1, 2, 3]);
    pages.fill(0..1, 1);
    assert_eq!(pages.bytes(1..2)[0], 0);
    // SAFETY: the kernel writes within the page.
    assert_eq!(unsafe { libc::getrandom(pages.start(2).cast(), 16, 0) }, 16);
}

fn memory_that_can_change_without_an_event_is_not_cached(rig: &Rig) {
    let cache = monitored!(rig);
    let memfd = memfd_create("shared", MemfdFlags::CLOEXEC).unwrap();
    let sysv = Pages::vacant(2);
    // SAFETY: a new segment, attached where nothing is.
    unsafe {
        let id = libc::shmget(libc::IPC_PRIVATE, 2 * page_size(), 0o600);
        assert_eq!(
            libc::shmat(id, sysv.start(0).cast(), 0),
            sysv.start(0).cast()
        );
        libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
    }
    let mixed = Pages::of_file(2, &memfd, MapFlags::SHARED);
    mixed.renew(0..1);
    let files = [MapFlags::SHARED, MapFlags::PRIVATE].map(|flags| Pages::of_file(2, &memfd, flags));

    for pages in [
        files[0],
        files[1],
        sysv,
        mixed,
        Pages::with(2, MapFlags::SHARED),
    ] {
        pages.fill(0..2, 1);
        let lease = cache.lease(pages.bytes(0..2)).unwrap();
        assert_says(lease.uncached_reason().unwrap(), &["private anonymous"]);
        assert_eq!((cache.stats().entries, pages.watched()), (0, vec![]));
    }
}

fn releasing_an_old_entry_leaves_its_successor_watched(rig: &Rig) {
    let (old_cache, cache, pages) = (monitored!(rig), monitored!(rig), Pages::new(3));
    let old = old_cache.lease(pages.bytes(0..3)).unwrap();
    pages.renew(0..3);
    cache.lease(pages.bytes(1..2)).unwrap();
    drop((old, old_cache));
    assert_eq!(pages.watched(), [1]);
    pages.renew(0..3);
    assert_eq!(cache.stats().invalidations, 1);

    cache.lease(pages.bytes(0..3)).unwrap();
    drop(cache);
    assert_eq!(pages.watched(), []);
}

fn a_child_neither_hangs_nor_hits_the_parents_entries(rig: &Rig) {
    let (mut cache, pages, own) = (Some(monitored!(rig)), Pages::new(2), Pages::new(2));
    let mut link = Link::raw(rig);
    seen(&mut link, cache.as_ref().unwrap(), pages);
    forked(|| {
        pages.renew(0..2);
        let inherited = cache.take().unwrap();
        assert_says(
            &inherited.lease(pages.bytes(1..2)).unwrap_err(),
            &["parent"],
        );
        drop(inherited);

        let rig = Rig::on(rig.pd.context().device());
        let cache = MrCache::new(&rig.pd).unwrap();
        cache.lease(own.bytes(0..2)).unwrap();
        own.renew(0..2);
        assert_eq!(cache.stats().invalidations, 1);
    });
    let cache = cache.unwrap();
    forked_while(|| {}, || pages.fill(0..2, 7));
    assert_eq!((seen(&mut link, &cache, pages), cache.stats().hits), (7, 1));
    assert_eq!(pages.watched(), [1]);
}

fn a_blocked_userfaultfd_switches_the_cache_off(rig: &Rig) {
    forbid(libc::SYS_userfaultfd);
    let (cache, mut link, pages) = (
        MrCache::new(&rig.pd).unwrap(),
        Link::raw(rig),
        Pages::new(2),
    );
    assert_says(
        cache.disabled_reason().unwrap(),
        &["userfaultfd", "seccomp"],
    );
    for byte in [1, 2] {
        pages.renew(0..2);
        pages.fill(0..2, byte);
        assert_eq!(seen(&mut link, &cache, pages), byte);
    }
}

#[test]
#[ignore = "needs strace and a kernel with rxe0"]
fn kernel_6_1_a_hit_makes_one_system_call_or_none() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    let traced = isolated_under(&["strace", "-f", "-o", path], &[], || {
        let (rig, pages) = (Rig::rxe(), Pages::new(1));
        for invalidation in [Invalidation::Monitored, Invalidation::Explicit] {
            let cache = MrCache::builder(&rig.pd)
                .invalidation(invalidation)
                .build()
                .unwrap();
            cache.lease(pages.bytes(0..1)).unwrap();
            let _ = fs::metadata("trace-marker");
            (0..50).for_each(|_| drop(cache.lease(pages.bytes(0..1))));
            let _ = fs::metadata("trace-marker");
            assert_eq!(cache.stats().hits, 50);
        }
    });
    if traced {
        let trace = fs::read_to_string(path).unwrap();
        let is_marker = |line: &&str| line.contains("trace-marker");
        let thread = trace
            .lines()
            .find(is_marker)
            .unwrap()
            .split(' ')
            .next()
            .unwrap();
        let is_call =
            |line: &&str| line.split(' ').next() == Some(thread) && !line.contains("resumed>");
        let calls: Vec<_> = trace.lines().filter(is_call).collect();
        let stretches: Vec<_> = calls.split(is_marker).map(<[_]>::len).collect();
        assert_eq!((stretches[1], stretches[3]), (50, 0));
    }
}
