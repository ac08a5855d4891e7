//! Runs bytes as operations on a registration cache, beside a record of the keys that it gave out.
//!
//! The registrations are on-demand ones, so that prefetching can ask the emulated adapter whether a
//! key really covers a range and allows writing.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use uverbs::ProtectionDomain;
use uverbs::emulator::{Emulator, Model};
use uverbs::memory::{Access, Advice, AdviseFlags, Invalidation, LKey, Lease, MrCache};

const GRAIN: usize = 1024;
const RIGHTS: [Access; 4] = [
    Access::empty(),
    Access::LOCAL_WRITE,
    Access::REMOTE_READ,
    Access::REMOTE_READ.union(Access::LOCAL_WRITE),
];

struct Record {
    pd: ProtectionDomain,
    cache: MrCache,
    memory: Vec<u8>,
    leases: Vec<Lease>,
    /// The requests that each key has served, for as long as it may serve more.
    served: HashMap<LKey, Vec<(Range<usize>, Access)>>,
}

impl Record {
    /// Returns whether it was a hit.
    fn lease(&mut self, range: Range<usize>, access: Access) -> bool {
        let hits = self.cache.stats().hits;
        let start = self.memory[range.clone()].as_ptr();
        // SAFETY: no peer is connected, and `memory` outlives every registration.
        let lease = unsafe {
            self.cache
                .lease_raw(start, range.len(), access | Access::ON_DEMAND)
        };
        let lease = lease.unwrap();
        let hit = self.cache.stats().hits > hits;

        let writes = access.contains(Access::LOCAL_WRITE);
        let advice = if writes {
            Advice::PrefetchWrite
        } else {
            Advice::Prefetch
        };
        self.pd
            .advise_mr(advice, AdviseFlags::FLUSH, &[lease.sge().unwrap()])
            .unwrap();

        if !hit {
            self.served.insert(lease.lkey(), Vec::new());
        }
        let served = self
            .served
            .get_mut(&lease.lkey())
            .expect("a hit on an invalidated entry");
        let is_remote = |access: Access| access.contains(Access::REMOTE_READ);
        for (earlier, rights) in served.iter() {
            assert_eq!(
                is_remote(*rights),
                is_remote(access),
                "remote rights were shared"
            );
            assert!(
                !is_remote(access) || *earlier == range,
                "a remote range was widened"
            );
        }
        served.push((range, access));
        self.leases.push(lease);
        hit
    }

    fn invalidate(&mut self, gone: Range<usize>) {
        self.cache
            .invalidate(self.memory[gone.clone()].as_ptr(), gone.len());
        let untouched = |range: &Range<usize>| range.end <= gone.start || gone.end <= range.start;
        self.served
            .retain(|_, served| served.iter().all(|(range, _)| untouched(range)));
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(2);
    (0..24)
        .map(|_| (0..452).map(|_| random.u8(..)).collect())
        .collect()
}

/// Panics where the cache breaks a promise.
pub(crate) fn check(input: &[u8]) {
    let Some((&[entries, bytes], steps)) = input.split_first_chunk() else {
        return;
    };
    let (max_entries, max_bytes) = (entries % 16, usize::from(bytes) * GRAIN);
    let emulator = Emulator::builder(Model::Mlx5).infiniband().build().unwrap();
    let pd = emulator.open().unwrap().alloc_pd().unwrap();
    let cache = MrCache::builder(&pd)
        .invalidation(Invalidation::Explicit)
        .max_entries(max_entries.into())
        .max_bytes(max_bytes);
    let mut record = Record {
        cache: cache.build().unwrap(),
        pd,
        memory: vec![0; 160 * GRAIN],
        leases: Vec::new(),
        served: HashMap::new(),
    };

    for step in steps.as_chunks::<3>().0 {
        let [operation, a, b] = step.map(usize::from);
        let range = a % 128 * GRAIN..(a % 128 + 1 + b % 16) * GRAIN;
        match operation % 16 {
            0..6 => {
                let access = RIGHTS[b / 64];
                record.lease(range.clone(), access);
                let kept = record.leases.last().unwrap().uncached_reason().is_none();
                assert!(
                    !kept || record.lease(range, access),
                    "a kept entry was not found"
                );
            }
            6..10 => record.leases.clear(),
            10..13 if !record.leases.is_empty() => {
                drop(record.leases.swap_remove(a % record.leases.len()))
            }
            13 | 14 => record.invalidate(range),
            _ => record.cache.evict_idle(),
        }

        let stats = record.cache.stats();
        assert!(
            stats.entries <= max_entries.into() && stats.bytes <= max_bytes,
            "{stats:?}"
        );
        let leased = record
            .leases
            .iter()
            .map(Lease::lkey)
            .collect::<HashSet<_>>()
            .len();
        let regions = emulator.counters().regions() as usize;
        assert!((leased.max(stats.entries)..=leased + stats.entries).contains(&regions));
    }
    record.leases.clear();
    record.cache.evict_idle();
    assert_eq!(
        (emulator.counters().regions(), record.cache.stats().bytes),
        (0, 0)
    );
}
