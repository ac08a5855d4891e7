//! The cache's rights, limits and counters, which need no monitor.

use std::fs;
use std::sync::Arc;

use rustix::param::page_size;
use uverbs::ErrorKind;
use uverbs::memory::{Access, Invalidation, Lease, MrCache, MrCacheBuilder};

use crate::allocator::calls_in;
use crate::pages::Pages;
use crate::process::isolated;
use crate::rig::{Link, Rig, assert_says};

on_both_devices! {
    &[];
    rights_must_suffice_and_remote_ones_are_never_widened,
    overlapping_entries_merge_unless_a_neighbour_is_gone,
    idle_entries_go_least_recently_used_first,
    an_invalidated_entry_serves_its_leases_to_the_end,
    owned_memory_is_posted_safely,
    a_writable_lease_serves_readers_but_not_the_reverse,
}

fn explicit(rig: &Rig) -> MrCacheBuilder {
    MrCache::builder(&rig.pd).invalidation(Invalidation::Explicit)
}

fn lease(cache: &MrCache, start: *mut u8, len: usize, access: Access) -> Lease {
    // SAFETY: the pages stay, and no test looks at them while a peer writes.
    unsafe { cache.lease_raw(start, len, access) }.unwrap()
}

fn a_writable_lease_serves_readers_but_not_the_reverse(rig: &Rig) {
    let (cache, mut bytes) = (explicit(rig).build().unwrap(), vec![0; 100]);
    let read_only = cache.lease(&bytes).unwrap();
    let writable = cache.lease_mut(&mut bytes).unwrap();
    assert_ne!(writable.lkey(), read_only.lkey());
    assert_eq!(cache.lease(&bytes).unwrap().lkey(), writable.lkey());
}

fn rights_must_suffice_and_remote_ones_are_never_widened(rig: &Rig) {
    let (cache, pages) = (explicit(rig).build().unwrap(), Pages::new(1));
    let key = |offset, len, access| {
        lease(&cache, pages.start(0).wrapping_add(offset), len, access).lkey()
    };
    let remote_write = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ;
    let mut misses = 0;
    let mut is_miss = |offset, len, access| {
        key(offset, len, access);
        std::mem::replace(&mut misses, cache.stats().misses) < misses
    };

    assert!(is_miss(0, 100, remote_write));
    assert!(!is_miss(0, 100, remote_write));
    assert!(is_miss(0, 100, Access::empty()));
    assert!(is_miss(0, 100, Access::LOCAL_WRITE));
    assert!(!is_miss(200, 100, Access::empty()));
    assert!(is_miss(0, 100, Access::REMOTE_READ));
    assert!(is_miss(0, 50, Access::REMOTE_READ));

    let shown = lease(&cache, pages.start(0), 50, Access::REMOTE_READ).remote();
    assert_eq!(Link::new(rig).read(shown).unwrap().len(), 50);
    let wider = uverbs::memory::RemoteBuf::new(shown.addr(), 51, shown.rkey());
    Link::new(rig).read(wider).unwrap_err();
    Link::new(rig).write(b"x", shown).unwrap_err();
}

fn overlapping_entries_merge_unless_a_neighbour_is_gone(rig: &Rig) {
    let (cache, pages) = (explicit(rig).build().unwrap(), Pages::new(6));
    pages.fill(0..6, 9);
    cache.lease(pages.bytes(0..2)).unwrap();
    cache.lease(pages.bytes(1..4)).unwrap();
    cache.lease(pages.bytes(0..4)).unwrap();
    let stats = cache.stats();
    assert_eq!(
        (stats.hits, stats.entries, stats.bytes),
        (1, 1, 4 * page_size())
    );

    pages.unmap(0..1);
    let lease = cache.lease(pages.bytes(3..6)).unwrap();
    assert_eq!(Link::raw(rig).send(lease.sge().unwrap()), pages.bytes(3..6));
    assert_eq!(cache.stats().bytes, 3 * page_size());
}

fn idle_entries_go_least_recently_used_first(rig: &Rig) {
    let pages = Pages::new(16);
    for builder in [
        explicit(rig).max_entries(3),
        explicit(rig).max_bytes(3 * page_size()),
    ] {
        let cache = builder.build().unwrap();
        let page = |page: usize| cache.lease(pages.bytes(page..page + 1)).unwrap();
        for number in [0, 1, 2, 0, 3, 0, 2, 3] {
            page(number);
        }
        let stats = cache.stats();
        assert_eq!(
            (stats.hits, stats.misses, stats.evictions, stats.entries),
            (4, 4, 1, 3)
        );

        let _held = [0, 2, 3].map(page);
        assert_says(page(4).uncached_reason().unwrap(), &["leased"]);
        assert_eq!(cache.stats().evictions, 1);
    }
}

fn an_invalidated_entry_serves_its_leases_to_the_end(rig: &Rig) {
    let (cache, pages) = (explicit(rig).build().unwrap(), Pages::new(2));
    pages.fill(0..2, 3);
    let lease = cache.lease(pages.bytes(0..2)).unwrap();
    cache.invalidate(pages.start(1), 1);
    assert_eq!((cache.stats().invalidations, cache.stats().entries), (1, 0));
    drop(cache);
    assert_eq!(Link::raw(rig).send(lease.sge().unwrap()), pages.bytes(0..2));
}

fn owned_memory_is_posted_safely(rig: &Rig) {
    let mut link = Link::new(rig);
    let message: Arc<[u8]> = vec![5; 3000].into();
    for cache in [
        MrCache::new(&rig.pd).unwrap(),
        explicit(rig).build().unwrap(),
    ] {
        assert_eq!(
            link.send(cache.share(Arc::clone(&message)).unwrap()),
            *message
        );
        assert_eq!(Arc::strong_count(&message), 1);

        let source = rig.pd.alloc_volatile(4, Access::REMOTE_READ).unwrap();
        source.write_at(0, b"data").unwrap();
        let mut region = cache.adopt(vec![0; 4]).unwrap();
        link.read_into(region.buf_mut().unwrap(), source.remote(&rig.pd).unwrap())
            .unwrap();
        assert_eq!(region.into_owner::<Vec<u8>>().unwrap(), b"data");
        assert_eq!(
            cache.lease(&[]).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}

/// With room to pin eight pages.
fn idle_entries_make_way(rig: &Rig) {
    let (cache, pages) = (
        explicit(rig).max_bytes(usize::MAX).build().unwrap(),
        Pages::new(32),
    );
    for page in 0..16 {
        cache.lease(pages.bytes(page..page + 1)).unwrap();
    }
    let _held = cache.lease(pages.bytes(16..24)).unwrap();
    assert_eq!((cache.stats().evictions, cache.stats().entries), (16, 1));
    let error = cache.lease(pages.bytes(24..25)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfResources);
}

#[test]
fn idle_entries_make_way_at_the_memlock_limit() {
    isolated(&[], || {
        idle_entries_make_way(&Rig::configured(|config| {
            config.memlock = Some(8 * page_size() as u64)
        }));
    });
}

#[test]
#[ignore = "needs a kernel with rxe0"]
fn kernel_idle_entries_make_way_at_the_memlock_limit() {
    isolated(&[], || {
        crate::process::limit_memlock(8 * page_size() as u64);
        idle_entries_make_way(&Rig::rxe());
    });
}

#[test]
fn a_hit_allocates_nothing() {
    isolated(&[], || {
        let (rig, pages) = (Rig::emulated(), Pages::new(200));
        let monitored = MrCache::new(&rig.pd).unwrap();
        for cache in [explicit(&rig).build().unwrap(), monitored] {
            if crate::cache_monitor::is_skipped(&rig, &cache) {
                continue;
            }
            let sweep = || {
                pages
                    .all()
                    .for_each(|page| drop(cache.lease(pages.bytes(page..page + 1))))
            };
            sweep();
            assert_eq!(calls_in(sweep), 0);
            assert_eq!(cache.stats().hits, 200);
        }
    });
}

#[test]
fn a_cache_that_is_switched_off_opens_no_monitor_and_leaks_nothing() {
    isolated(&[("UVERBS_MR_CACHE", "0")], || {
        let (rig, pages) = (Rig::emulated(), Pages::new(4));
        let census = || {
            ["fd", "task"].map(|part| fs::read_dir(format!("/proc/self/{part}")).unwrap().count())
        };
        let before = census();
        let cache = MrCache::new(&rig.pd).unwrap();
        assert_says(cache.disabled_reason().unwrap(), &["UVERBS_MR_CACHE=0"]);
        for _ in 0..1000 {
            let _lease = cache.lease(pages.bytes(0..4)).unwrap();
            assert_eq!(rig.emulator().counters().regions(), 1);
        }
        assert_eq!(
            (cache.stats().misses, rig.emulator().counters().regions()),
            (1000, 0)
        );
        assert_eq!((census(), pages.marked()), (before, vec![]));
    });
    isolated(&[("UVERBS_MR_CACHE", "off")], || {
        assert_says(&MrCache::new(&Rig::emulated().pd).unwrap_err(), &["0 or 1"]);
    });
}
