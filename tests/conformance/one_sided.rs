//! Writes, reads and atomics.

use std::sync::atomic::Ordering;

use uverbs::memory::{Access, BufMut, RemoteBuf, VolatileBuf};
use uverbs::{Buffers, Connected, FlushScope, Operation, PostErrorKind, Rc, Request, Uc};

use crate::rig::{Feature, Rig};
use crate::support::{buffer_of, done, pattern, returned};

on_every_device!(
    reliable_writes_land_where_they_should,
    unreliable_writes_land_where_they_should,
    reads_fetch_all_of_the_remote_buffer,
    a_read_is_scattered_over_several_buffers,
    a_fence_waits_for_an_earlier_read,
    atomics_return_the_old_value,
    an_atomic_write_stores_a_word,
    a_flush_follows_a_write,
    what_cannot_fit_is_refused_before_it_is_sent,
);

/// Memory on the second device that a peer may read, write and, where possible, do atomics on.
pub(crate) fn exposed(rig: &Rig, len: usize) -> (VolatileBuf, RemoteBuf) {
    let mut access = Access::REMOTE_READ | Access::REMOTE_WRITE;
    access.set(Access::REMOTE_ATOMIC, rig.has(Feature::Atomics));
    access.set(Access::FLUSH_GLOBAL, rig.has(Feature::Flush));
    let buffer = rig.b.pd.alloc_volatile(len, access).unwrap();
    let remote = buffer.remote(&rig.b.pd).unwrap();
    (buffer, remote)
}

fn writes<T: Connected>(rig: &Rig, len: usize) {
    let (mut a, mut b) = rig.pair_with::<T>(|qp| qp);
    let (target, remote) = exposed(rig, len + 20);
    let bytes = pattern(1, len);
    b.qp.post_recv(9, rig.b.pd.alloc_buf(8).unwrap()).unwrap();
    let large = Request::write(buffer_of(&rig.a.pd, &bytes), remote.slice(10..).unwrap());
    a.qp.post_send(large.cookie(1)).unwrap();
    let small = Request::write_with_immediate(b"tag", remote, 77);
    a.qp.post_send(small.cookie(2)).unwrap();

    let mut notice = done(&mut b.cq, 9);
    assert_eq!(notice.operation(), Operation::RecvWrite);
    assert_eq!((notice.immediate(), notice.byte_len()), (Some(77), 3));
    assert!(notice.take::<BufMut>().unwrap().is_empty());
    assert!(target.to_vec() == [b"tag", &[0; 7][..], &bytes, &[0; 10]].concat());
    for cookie in [1, 2] {
        assert_eq!(done(&mut a.cq, cookie).operation(), Operation::Write);
    }
}

fn reliable_writes_land_where_they_should(rig: &Rig) {
    if rig.skips(Feature::Immediate) {
        return;
    }
    writes::<Rc>(rig, 300_000);
}

fn unreliable_writes_land_where_they_should(rig: &Rig) {
    if rig.skips(Feature::Unreliable) {
        return;
    }
    writes::<Uc>(rig, 9000);
}

fn reads_fetch_all_of_the_remote_buffer(rig: &Rig) {
    let (mut a, _b) = rig.pair();
    let bytes = pattern(2, 100_000);
    let (source, remote) = exposed(rig, bytes.len());
    source.write_at(0, &bytes).unwrap();
    let mut room = rig.a.pd.alloc_buf(200_000).unwrap();
    for range in [0..0, 5..6, 100..4197, 0..100_000] {
        let request = Request::read(room, remote.slice(range.clone()).unwrap());
        a.qp.post_send(request).unwrap();
        let mut completion = done(&mut a.cq, 0);
        assert_eq!(completion.operation(), Operation::Read);
        assert_eq!(completion.byte_len() as usize, range.len());
        room = completion.take().unwrap();
        assert!(room[..] == bytes[range]);
    }
}

fn a_read_is_scattered_over_several_buffers(rig: &Rig) {
    if rig.skips(Feature::ScatteredReads) {
        return;
    }
    let (mut a, _b) = rig.pair_with::<Rc>(|qp| qp.max_send_sge(3));
    let bytes = pattern(3, 3000);
    let (source, remote) = exposed(rig, bytes.len());
    source.write_at(0, &bytes).unwrap();
    let rooms = [1000, 4096, 50].map(|len| rig.a.pd.alloc_buf(len).unwrap());
    let request = Request::read(Buffers::from_iter(rooms), remote);
    a.qp.post_send(request.cookie(1).unsignaled()).unwrap();
    a.qp.post_send(Request::write((), remote).cookie(2))
        .unwrap();

    let mut filled = done(&mut a.cq, 1).into_buffers();
    for part in [&bytes[..1000], &bytes[1000..], &[]] {
        assert_eq!(&filled.take::<BufMut>().unwrap()[..], part);
    }
    done(&mut a.cq, 2);
}

fn a_fence_waits_for_an_earlier_read(rig: &Rig) {
    const LEN: usize = 50_000;
    let (mut a, _b) = rig.pair();
    let (memory, remote) = exposed(rig, 2 * LEN);
    memory.write_at(0, &pattern(4, LEN)).unwrap();
    let relay = rig.a.pd.alloc_volatile(LEN, Access::empty()).unwrap();

    // The write sends what the read fetches.
    let mut batch = a.qp.send_queue().batch();
    let read = Request::read(relay.clone(), remote.slice(..LEN).unwrap());
    batch.push(read.cookie(1)).unwrap();
    let write = Request::write(relay, remote.slice(LEN..).unwrap());
    batch.push(write.fenced().cookie(2)).unwrap();
    batch.ring();
    done(&mut a.cq, 1);
    done(&mut a.cq, 2);
    rig.expect_placed(|| memory.to_vec()[LEN..] == pattern(4, LEN));
}

fn atomics_return_the_old_value(rig: &Rig) {
    if rig.skips(Feature::Atomics) {
        return;
    }
    let (mut a, _b) = rig.pair();
    let (memory, remote) = exposed(rig, 16);
    let (word, remote) = (memory.atomic_u64(8).unwrap(), remote.slice(8..).unwrap());
    word.store(0x0102_0304_0506_0708, Ordering::SeqCst);
    let room = || rig.a.pd.alloc_buf(64).unwrap();
    let mut run = |request, operation, old: u64, new: u64| {
        a.qp.post_send(request).unwrap();
        let mut completion = done(&mut a.cq, 0);
        assert_eq!(completion.operation(), operation);
        assert_eq!(completion.take::<BufMut>().unwrap()[..], old.to_ne_bytes());
        assert_eq!(word.load(Ordering::SeqCst), new);
    };
    let (first, second) = (0x0102_0304_0506_0708, 0x0102_0304_0506_0808);
    let (add, swap) = (Operation::FetchAdd, Operation::CompareSwap);
    run(
        Request::fetch_add(room(), remote, 0x100),
        add,
        first,
        second,
    );
    run(
        Request::compare_swap(room(), remote, first, 1),
        swap,
        second,
        second,
    );
    run(
        Request::compare_swap(room(), remote, second, 1),
        swap,
        second,
        1,
    );
    run(Request::fetch_add(room(), remote, u64::MAX), add, 1, 0);
}

fn an_atomic_write_stores_a_word(rig: &Rig) {
    let (mut a, _b) = rig.pair();
    let (memory, remote) = exposed(rig, 8);
    let posted =
        a.qp.post_send(Request::atomic_write(remote, 0x1122_3344_5566));
    if rig.skips(Feature::AtomicWrite) {
        return assert_eq!(posted.unwrap_err().kind(), PostErrorKind::Unsupported);
    }
    posted.unwrap();
    assert_eq!(done(&mut a.cq, 0).operation(), Operation::AtomicWrite);
    assert_eq!(memory.to_vec(), 0x1122_3344_5566_u64.to_ne_bytes());
}

fn a_flush_follows_a_write(rig: &Rig) {
    let (mut a, _b) = rig.pair();
    let (memory, remote) = exposed(rig, 4);
    a.qp.post_send(Request::write(b"kept", remote).unsignaled())
        .unwrap();
    let posted = a.qp.post_send(Request::flush(remote, FlushScope::Visible));
    if rig.skips(Feature::Flush) {
        return assert_eq!(posted.unwrap_err().kind(), PostErrorKind::Unsupported);
    }
    posted.unwrap();
    assert_eq!(done(&mut a.cq, 0).operation(), Operation::Flush);
    assert_eq!(memory.to_vec(), b"kept");
}

fn what_cannot_fit_is_refused_before_it_is_sent(rig: &Rig) {
    let (mut a, _b) = rig.pair();
    let (_memory, remote) = exposed(rig, 16);
    let write = Request::write(buffer_of(&rig.a.pd, &[1; 17]), remote);
    let refused = a.qp.post_send(write).unwrap_err().kind();
    assert_eq!(refused, PostErrorKind::TooLong { len: 17, limit: 16 });
    let read = Request::read(rig.a.pd.alloc_buf(15).unwrap(), remote);
    let refused = a.qp.post_send(read).unwrap_err().kind();
    assert_eq!(refused, PostErrorKind::TooLong { len: 16, limit: 15 });
    if rig.has(Feature::Atomics) {
        let askew = remote.slice(1..).unwrap();
        let add = Request::fetch_add(rig.a.pd.alloc_buf(8).unwrap(), askew, 1);
        let refused = a.qp.post_send(add).unwrap_err().kind();
        assert_eq!(refused, PostErrorKind::Malformed);
    }

    let read = Request::read(rig.a.pd.alloc_buf(16).unwrap(), remote);
    a.qp.post_send(read).unwrap();
    assert_eq!(returned(&mut a.cq, 0)[..], [0; 16]);
}
