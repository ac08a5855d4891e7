//! Reads and writes over SRD.

use uverbs::memory::{Access, BufMut};
use uverbs::{Buffers, Operation, PostErrorKind, Sge, Srd, Status};

use super::{all, ends, peer};
use crate::rig::Rig;
use crate::support::{self, buffer_of, done, pattern, returned};

on_efa!(
    writes_and_reads_of_each_size_move_their_bytes,
    a_write_with_immediate_tells_its_whole_length,
    inline_writes_go_through_bounce_buffers,
    the_peer_must_know_the_sender,
    a_refused_access_fails_only_its_request,
    the_raw_level_names_its_requests_by_cookie,
);

const BOTH: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);

/// The largest has more pages than the kernel driver lists in one piece.
fn writes_and_reads_of_each_size_move_their_bytes(rig: &Rig) {
    let (mut a, b, to_b) = ends(rig, |qp| qp);
    let _to_a = peer(&b, &a);
    for len in [1, 9000, 100_000, 5 << 20] {
        let memory = rig.b.pd.alloc_volatile(len, BOTH).unwrap();
        let remote = memory.remote(&rig.b.pd).unwrap();
        let bytes = pattern(len as u64, len);
        a.qp.post_send(to_b.write(buffer_of(&rig.a.pd, &bytes), remote))
            .unwrap();
        assert_eq!(done(&mut a.cq, 0).operation(), Operation::Write);
        assert!(memory.to_vec() == bytes);

        let room = rig.a.pd.alloc_buf(len + 1).unwrap();
        a.qp.post_send(to_b.read(room, remote)).unwrap();
        let mut read = done(&mut a.cq, 0);
        assert_eq!((read.operation(), read.byte_len()), (Operation::Read, 0));
        assert!(read.take::<BufMut>().unwrap()[..] == bytes);
    }
}

fn a_write_with_immediate_tells_its_whole_length(rig: &Rig) {
    const LEN: usize = 70_000;
    let (mut a, mut b, to_b) = ends(rig, |qp| qp);
    let _to_a = peer(&b, &a);
    let memory = rig.b.pd.alloc_volatile(LEN, BOTH).unwrap();
    b.qp.post_recv(1, ()).unwrap();
    let (bytes, remote) = (pattern(1, LEN), memory.remote(&rig.b.pd).unwrap());
    let request = to_b.write_with_immediate(buffer_of(&rig.a.pd, &bytes), remote, 9);
    a.qp.post_send(request).unwrap();
    let came = done(&mut b.cq, 1);
    assert_eq!((came.immediate(), came.byte_len()), (Some(9), LEN as u32));
    assert!(memory.to_vec() == bytes);
}

fn inline_writes_go_through_bounce_buffers(rig: &Rig) {
    let (mut a, b, to_b) = ends(rig, |qp| qp.max_inline(8));
    let _to_a = peer(&b, &a);
    let (memory, bytes) = (rig.b.pd.alloc_volatile(800, BOTH).unwrap(), pattern(2, 800));
    for (piece, at) in bytes.chunks(8).zip((0..).step_by(8)) {
        let remote = memory.slice(at..).unwrap().remote(&rig.b.pd).unwrap();
        a.qp.post_send(to_b.write(piece, remote).cookie(at as u64))
            .unwrap();
    }
    all(&mut a.cq, 100, Status::Success);
    assert_eq!(memory.to_vec(), bytes);
}

fn the_peer_must_know_the_sender(rig: &Rig) {
    let (mut a, b, to_b) = ends(rig, |qp| qp);
    let memory = rig.b.pd.alloc_volatile(2, BOTH).unwrap();
    let remote = memory.remote(&rig.b.pd).unwrap();
    a.qp.post_send(to_b.write(b"hi", remote)).unwrap();
    let refused = support::ends(&mut a.cq, 0, Status::RemoteOperation);
    support::fails_with(refused.check(), &["address handle"]);

    let _to_a = peer(&b, &a);
    a.qp.post_send(to_b.write(b"hi", remote)).unwrap();
    done(&mut a.cq, 0);
}

fn a_refused_access_fails_only_its_request(rig: &Rig) {
    let (mut a, b, to_b) = ends(rig, |qp| qp.max_send_sge(2));
    let _to_a = peer(&b, &a);
    let memory = rig.b.pd.alloc_volatile(4, Access::REMOTE_READ).unwrap();
    memory.write_at(0, b"mine").unwrap();
    let remote = memory.remote(&rig.b.pd).unwrap();
    a.qp.post_send(to_b.write(b"your", remote)).unwrap();
    support::ends(&mut a.cq, 0, Status::RemoteAccess);

    let halves = Buffers::from_iter([2, 2].map(|len| rig.a.pd.alloc_buf(len).unwrap()));
    let refused = a.qp.post_send(to_b.read(halves, remote)).unwrap_err();
    assert_eq!(refused.kind(), PostErrorKind::Malformed);

    a.qp.post_send(to_b.read(rig.a.pd.alloc_buf(4).unwrap(), remote))
        .unwrap();
    assert_eq!(&returned(&mut a.cq, 0)[..], b"mine");
}

fn the_raw_level_names_its_requests_by_cookie(rig: &Rig) {
    let mut cq = rig
        .a
        .context
        .cq_builder(64)
        .own_channel()
        .raw()
        .build()
        .unwrap();
    let mut qp = rig.a.pd.qp_builder(&cq).build::<Srd>().unwrap();
    let b = rig.b.end::<Srd>(|qp| qp);
    let to_b = qp.peer(&b.qp.endpoint().unwrap()).unwrap();
    let _back = b.qp.peer(&qp.endpoint().unwrap()).unwrap();
    let source = rig.b.pd.alloc_volatile(64, BOTH).unwrap();
    source.write_at(0, &pattern(3, 64)).unwrap();

    let mut room = vec![0u8; 64];
    // SAFETY: the rights are local, and the vector outlives the registration.
    let mr = unsafe {
        rig.a
            .pd
            .reg_mr_raw(room.as_mut_ptr(), 64, Access::LOCAL_WRITE)
    }
    .unwrap();
    for at in 0..64 {
        let remote = source.slice(at..=at).unwrap().remote(&rig.b.pd).unwrap();
        let entry: Sge = mr.sge(at..at + 1).unwrap();
        // SAFETY: nothing touches the byte until every read has completed.
        unsafe { qp.post_send(to_b.read(entry, remote).cookie(at as u64)) }.unwrap();
    }
    assert!(all(&mut cq, 64, Status::Success).into_keys().eq(0..64));
    drop(mr);
    assert_eq!(room, pattern(3, 64));
}
