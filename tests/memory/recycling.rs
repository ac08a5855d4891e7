//! The allocator, and buffers that become whole or writable again.

use std::sync::Arc;
use std::thread;

use uverbs::ErrorKind;
use uverbs::memory::{Access, Allocator, Buf, BufMut, MrCache, Pool, Region};

use crate::rig::{Link, Rig, assert_says};

const MIB: usize = 1 << 20;

/// A buffer of 256 bytes from each source, beside a neighbour in the same region if it has any.
fn sources() -> Vec<(BufMut, Option<BufMut>)> {
    let pool = Pool::new(Region::new(512).unwrap(), 256).unwrap();
    let allocator = Allocator::new(MIB, Region::new);
    vec![
        (Region::new(256).unwrap().buf_mut().unwrap(), None),
        (pool.get().unwrap(), pool.get()),
        (allocator.alloc(256).unwrap(), allocator.alloc(256).ok()),
    ]
}

#[test]
fn an_allocator_grows_to_its_limit_and_gives_all_of_it_again() {
    let allocator = Allocator::new(8 * MIB + 100, Region::new);
    assert_eq!(allocator.reserved(), 0);
    let held: Vec<_> = std::iter::from_fn(|| allocator.alloc(64 << 10).ok()).collect();
    assert_eq!((held.len(), allocator.reserved()), (128, 8 * MIB));
    let error = allocator.alloc(101).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfResources);
    assert_says(&error, &["101", "8388708"]);
    for len in [8 * MIB + 101, usize::MAX] {
        assert_eq!(
            allocator.alloc(len).unwrap_err().kind(),
            ErrorKind::LimitExceeded
        );
    }
    assert_eq!(allocator.alloc(100).unwrap().len(), 100);
    assert!(allocator.alloc(0).unwrap().is_empty());

    drop(held);
    assert_eq!(allocator.alloc(8 * MIB + 100).unwrap().len(), 8 * MIB + 100);
    assert_eq!(allocator.reserved(), 8 * MIB + 100);
}

#[test]
fn bytes_return_only_with_the_last_part_of_their_buffer() {
    let allocator = Allocator::new(4096, Region::new);
    let mut head = allocator.alloc(4096).unwrap();
    head.fill(7);
    let part = head
        .split_off(1000)
        .unwrap()
        .freeze()
        .slice(2000..2001)
        .unwrap();
    drop(head);
    allocator.alloc(1).unwrap_err();
    assert_eq!(*part.clone(), [7]);
    drop(part);
    let last = allocator.alloc(4096).unwrap();
    drop(allocator);
    assert_eq!(*last, [7; 4096]);
}

#[test]
fn threads_never_get_the_same_bytes() {
    let allocator = Allocator::new(64 * MIB, Region::new);
    thread::scope(|scope| {
        for seed in 0..4_u8 {
            let allocator = allocator.clone();
            scope.spawn(move || {
                let (mut random, mut held) =
                    (fastrand::Rng::with_seed(seed.into()), Vec::<Buf>::new());
                for _ in 0..3000 {
                    let mut buf = allocator.alloc(random.usize(2..20_000)).unwrap();
                    buf.fill(seed);
                    held.push(buf.split_off(buf.len() / 2).unwrap().freeze());
                    if held.len() > 50 {
                        let buf = held.swap_remove(random.usize(..50));
                        assert_eq!(*buf, *vec![seed; buf.len()]);
                    }
                }
            });
        }
    });
    assert_eq!(allocator.alloc(64 * MIB).unwrap().len(), 64 * MIB);
}

#[test]
fn a_region_that_fails_or_is_wrong_is_reported_and_reserves_nothing() {
    let short = Allocator::new(MIB, |_| Region::new(64));
    assert_says(&short.alloc(1000).unwrap_err(), &["1048576", "one of 64"]);

    let rig = Rig::emulated();
    let allocator = rig.pd.allocator(MIB);
    rig.emulator().fail_command(0, libc::EPIPE).unwrap();
    assert_eq!(
        allocator.alloc(1).unwrap_err().raw_os_error(),
        Some(libc::EPIPE)
    );
    assert_eq!((short.reserved(), allocator.reserved()), (0, 0));

    // What the locked-memory limit gives.
    rig.emulator().fail_command(0, libc::ENOMEM).unwrap();
    allocator.alloc(1).unwrap();
    assert_eq!(allocator.reserved(), rustix::param::page_size());
}

fn an_allocators_buffers_are_posted_as_any_other(rig: &Rig) {
    let (allocator, mut link) = (rig.pd.allocator(4 * MIB), Link::new(rig));
    let _first = allocator.alloc(MIB - 64).unwrap();
    for len in [1, 64, 5000] {
        let mut buf = allocator.alloc(len).unwrap();
        buf.fill(len as u8);
        assert_eq!(link.send(buf), vec![len as u8; len]);
    }
}

on_both_devices!(&[]; an_allocators_buffers_are_posted_as_any_other);

#[test]
fn a_pool_counts_its_free_chunks() {
    let pool = Pool::new(Region::new(300).unwrap(), 100).unwrap();
    let mut held = Vec::new();
    for free in (1..=3).rev() {
        assert_eq!(pool.free_count(), free);
        held.push(pool.get().unwrap());
    }
    let tail = held[0].split_off(10).unwrap();
    assert_eq!(pool.free_count(), 0);
    drop(held);
    assert_eq!(pool.free_count(), 2);
    drop(tail);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..20_000).for_each(|_| drop((pool.get(), pool.get()))));
        }
    });
    assert_eq!(pool.free_count(), 3);
}

#[test]
fn unsplit_joins_only_what_was_split() {
    for (mut buf, neighbour) in sources() {
        buf.set_len(256).unwrap();
        buf.iter_mut()
            .zip(0..=255)
            .for_each(|(byte, value)| *byte = value);
        let mut middle = buf.split_off(4).unwrap();
        let tail = middle.split_off(4).unwrap();
        let tail = buf.unsplit(tail).unwrap_err().into_inner();
        buf.truncate(2);
        buf.unsplit(middle).unwrap();
        assert_eq!((&*buf, buf.capacity()), (&[0, 1, 4, 5, 6, 7][..], 8));
        buf.unsplit(tail).unwrap();
        assert_eq!((buf.len(), buf.capacity(), buf[253]), (254, 256, 255));

        for at in [0, 256] {
            let tail = buf.split_off(at).unwrap();
            buf.unsplit(tail).unwrap();
            assert_eq!((buf.len(), buf.capacity()), (254, 256));
        }
        let stranger = neighbour.unwrap_or_else(|| Region::new(8).unwrap().buf_mut().unwrap());
        assert_says(
            buf.unsplit(stranger).unwrap_err().error(),
            &["not split off"],
        );
    }
}

#[test]
fn a_buffer_is_writable_again_once_it_is_alone() {
    for (mut buf, _neighbour) in sources() {
        buf.set_len(100).unwrap();
        let buf = buf.freeze();
        let part = buf.slice(50..60).unwrap();
        let (buf, part) = (
            buf.try_into_mut().unwrap_err(),
            part.try_into_mut().unwrap_err(),
        );
        drop(part);
        let buf = buf.try_into_mut().unwrap();
        assert_eq!((buf.len(), buf.capacity()), (100, 256));
    }
}

#[test]
fn a_region_that_lives_on_is_not_taken_for_a_clone_nor_a_clone_for_it() {
    let mut region = Region::new(8)
        .unwrap()
        .into_volatile()
        .unwrap()
        .into_bytes()
        .unwrap();
    let buf = region
        .buf_mut()
        .unwrap()
        .freeze()
        .try_into_mut()
        .unwrap()
        .freeze();
    let clone = buf.clone();
    let buf = buf.try_into_mut().unwrap_err();
    drop(region);
    let buf = buf.try_into_mut().unwrap_err();
    drop(clone);
    buf.try_into_mut().unwrap();
}

#[test]
fn borrowed_memory_never_becomes_writable() {
    let cache = MrCache::new(&Rig::emulated().pd).unwrap();
    let owner: Arc<[u8]> = Arc::from([1; 100]);
    cache
        .share(Arc::clone(&owner))
        .unwrap()
        .try_into_mut()
        .unwrap_err();
}

#[test]
fn an_allocator_serves_memory_that_peers_write() {
    let rig = Rig::emulated();
    let pd = rig.pd.clone();
    let allocator = Allocator::new(MIB, move |len| {
        let region = Region::new(len)?.into_volatile()?;
        pd.reg_mr(&region, Access::REMOTE_WRITE)?;
        Ok(region)
    });
    let (_first, second) = (allocator.alloc(3).unwrap(), allocator.alloc(5).unwrap());
    Link::new(&rig)
        .write(b"hello", second.remote(&rig.pd).unwrap())
        .unwrap();
    assert_eq!(second.to_vec(), b"hello");
}
