//! Regions, buffers and pools, with no device.

use std::io::Write;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;
use std::thread;

use uverbs::ErrorKind;
use uverbs::memory::kind::Volatile;
use uverbs::memory::{Pool, RKey, Region, RemoteBuf};

use crate::allocator::calls_in;
use crate::rig::assert_says;

#[test]
fn a_region_lends_its_bytes_to_one_buffer_at_a_time() {
    let mut region = Region::new(10).unwrap();
    let mut head = region.buf_mut().unwrap();
    head.copy_from_slice(b"0123456789");
    let tail = head.split_off(4).unwrap().freeze();
    let middle = tail.slice(1..=2).unwrap();
    assert_eq!(
        (&*head, &*tail, &*middle),
        (&b"0123"[..], &b"456789"[..], &b"56"[..])
    );

    drop((head, tail));
    assert_eq!(region.buf_mut().unwrap_err().kind(), ErrorKind::Busy);
    let mut region = region.into_volatile().unwrap_err().into_inner();
    drop(middle);
    assert_eq!(*region.buf_mut().unwrap(), *b"0123456789");
}

#[test]
fn a_buffer_never_grows_past_its_capacity() {
    let mut buf = Region::new(8).unwrap().buf_mut().unwrap();
    buf.clear();
    buf.extend_from_slice(b"abcde").unwrap();
    buf.extend_from_slice(b"fghi").unwrap_err();
    buf.set_len(9).unwrap_err();
    buf.split_off(9).unwrap_err();
    assert_eq!(buf.write(b"fghi").unwrap(), 3);
    buf.truncate(6);
    let spare = buf.split_off(7).unwrap();
    assert_eq!(
        (&*buf, buf.capacity(), spare.len(), spare.capacity()),
        (&b"abcdef"[..], 7, 0, 1)
    );
    buf.freeze().slice(..=usize::MAX).unwrap_err();
}

#[test]
fn absurd_sizes_are_refused() {
    for len in [0, usize::MAX, usize::MAX / 2, 1 << 60] {
        assert_says(&Region::new(len).unwrap_err(), &[&len.to_string()]);
    }
    assert_says(&Region::huge(1 << 45).unwrap_err(), &["cannot map"]);
    for chunk_size in [0, 11] {
        let refused = Pool::new(Region::new(10).unwrap(), chunk_size).unwrap_err();
        assert_eq!(refused.error().kind(), ErrorKind::InvalidInput);
        let pool = Pool::new(refused.into_inner(), 5).unwrap();
        assert_eq!(pool.into_region().buf_mut().unwrap().len(), 10);
    }
}

#[test]
fn a_chunk_returns_with_its_last_part_and_without_allocating() {
    let pool = Pool::new(Region::new(25).unwrap(), 10).unwrap();
    assert_eq!((pool.chunk_count(), pool.chunk_size()), (2, 10));
    let calls = calls_in(|| {
        let (mut first, second) = (pool.get().unwrap(), pool.get().unwrap());
        let nothing = first.split_off(10).unwrap();
        let tail = first.split_off(5).unwrap().freeze();
        let copy = tail.clone();
        drop((first, tail));
        assert!(pool.get().is_none());
        drop(copy);
        let again = pool.get().unwrap();
        drop(nothing);
        assert_eq!((again.len(), again.capacity()), (0, 10));
        assert!(pool.get().is_none());
        drop(second);
    });
    assert_eq!(calls, 0);
}

#[test]
fn no_two_threads_ever_hold_the_same_chunk() {
    let pool = Pool::new(Region::new(3 * 8).unwrap(), 8).unwrap();
    thread::scope(|scope| {
        for id in 0..4 {
            let pool = pool.clone();
            scope.spawn(move || {
                for mut buf in (0..20_000).filter_map(|_| pool.get()) {
                    buf.extend_from_slice(&[id; 8]).unwrap();
                    assert_eq!(*std::hint::black_box(&buf).as_ref(), [id; 8]);
                }
            });
        }
    });
    assert_eq!(
        std::iter::from_fn(|| pool.get())
            .take(4)
            .collect::<Vec<_>>()
            .len(),
        3
    );
}

#[test]
fn volatile_copies_are_exact_at_every_alignment() {
    let whole = Region::new(43).unwrap().into_volatile().unwrap().buf();
    let (buf, mut mirror) = (whole.slice(3..).unwrap(), [0; 43]);
    let mut random = fastrand::Rng::with_seed(3);
    for (offset, len) in (0..=40).flat_map(|offset| (0..=40 - offset).map(move |len| (offset, len)))
    {
        let (written, mut read) = (&mut mirror[3 + offset..][..len], vec![0; len]);
        written.fill_with(|| random.u8(..));
        buf.write_at(offset, written).unwrap();
        buf.read_at(offset, &mut read).unwrap();
        assert_eq!(read, written);
        assert_eq!(whole.to_vec(), mirror);
    }
    buf.write_at(40, &[0]).unwrap_err();
    buf.read_at(usize::MAX, &mut [0]).unwrap_err();

    assert_says(&buf.atomic_u64(0).unwrap_err(), &["aligned"]);
    whole.atomic_u64(40).unwrap_err();
    buf.atomic_u64(5)
        .unwrap()
        .store(u64::MAX, Ordering::Relaxed);
    assert_eq!(whole.to_vec()[8..16], [0xff; 8]);
}

#[test]
fn adopted_memory_goes_back_to_its_owner() {
    let adopt = |len| {
        let mut words = vec![0u64; 2];
        let start = NonNull::from(words.as_mut_slice()).cast();
        // SAFETY: the vector keeps its elements in place, and nothing else uses them.
        unsafe { Region::<Volatile>::adopt(start, len, words) }
    };
    assert_says(&adopt(15).unwrap_err(), &["multiples of 8"]);
    let region = adopt(16).unwrap();
    region.buf().write_at(8, &7u64.to_ne_bytes()).unwrap();
    let region = region.into_owner::<String>().unwrap_err().into_inner();
    assert_eq!(region.into_owner::<Vec<u64>>().unwrap(), [0, 7]);
}

#[test]
fn a_remote_buffer_has_a_fixed_byte_form() {
    let remote = RemoteBuf::new(0x0102_0304_0506_0708, 0x1112, RKey::new(0x2122_2324));
    let bytes = [
        1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 0, 0, 0, 0x11, 0x12, 0x21, 0x22, 0x23, 0x24,
    ];
    assert_eq!(
        (remote.to_bytes(), RemoteBuf::from_bytes(&bytes).unwrap()),
        (bytes, remote)
    );
    assert_eq!(
        RemoteBuf::from_bytes(&[0xff; 20])
            .unwrap()
            .slice(2..3)
            .unwrap()
            .addr(),
        1
    );
    assert_says(
        &RemoteBuf::from_bytes(&bytes[1..]).unwrap_err(),
        &["19 bytes"],
    );
    assert_eq!(RKey::new(0x1ff).next(), RKey::new(0x100));
}
