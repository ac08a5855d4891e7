//! Sends and receives on connections.

use uverbs::memory::{Buf, BufMut};
use uverbs::{Buffers, Connected, Operation, PostErrorKind, Rc, Request, Uc};

use crate::rig::{Feature, Rig};
use crate::support::{buffer_of, done, pattern, returned};

on_every_device!(
    reliable_messages_of_every_size_arrive_whole,
    unreliable_messages_arrive_whole,
    immediate_data_is_in_host_order,
    requests_need_no_buffer,
    inline_data_is_copied_at_once,
    several_buffers_are_gathered_and_scattered,
    a_batch_arrives_in_order,
    cookies_need_not_be_unique,
    unsignalled_sends_give_their_buffers_back,
    a_queue_of_unsignalled_sends_still_empties,
    a_full_queue_returns_the_buffer,
    receives_can_be_posted_before_connecting,
);

fn exchange<T: Connected>(rig: &Rig, sizes: &[usize]) {
    let (mut a, mut b) = rig.pair_with::<T>(|qp| qp);
    let mut room = rig.b.pd.alloc_buf(1 << 20).unwrap();
    for (n, &len) in (0..).zip(sizes) {
        let message = pattern(n, len);
        b.qp.post_recv(n, room).unwrap();
        let request = Request::send(buffer_of(&rig.a.pd, &message));
        a.qp.post_send(request.cookie(100 + n)).unwrap();

        let mut sent = done(&mut a.cq, 100 + n);
        assert_eq!(sent.operation(), Operation::Send);
        assert_eq!(sent.qp_number(), a.qp.number());
        assert_eq!(sent.take::<BufMut>().unwrap()[..], message);

        let mut received = done(&mut b.cq, n);
        assert_eq!(received.operation(), Operation::Recv);
        assert_eq!(received.qp_number(), b.qp.number());
        assert_eq!(
            (received.byte_len() as usize, received.immediate()),
            (len, None)
        );
        room = received.take().unwrap();
        assert!(room[..] == message, "{len} bytes differ");
    }
}

fn reliable_messages_of_every_size_arrive_whole(rig: &Rig) {
    exchange::<Rc>(rig, &[0, 1, 63, 1023, 1024, 1025, 4096, 4097, 1 << 20]);
}

fn unreliable_messages_arrive_whole(rig: &Rig) {
    if rig.skips(Feature::Unreliable) {
        return;
    }
    exchange::<Uc>(rig, &[0, 1, 1024, 1025, 10_000]);
}

fn immediate_data_is_in_host_order(rig: &Rig) {
    if rig.skips(Feature::Immediate) {
        return;
    }
    let (mut a, mut b) = rig.pair();
    b.qp.post_recv(1, rig.b.pd.alloc_buf(64).unwrap()).unwrap();
    let request = Request::send_with_immediate(b"hi", 0x0102_0304);
    a.qp.post_send(request).unwrap();
    assert_eq!(done(&mut b.cq, 1).immediate(), Some(0x0102_0304));
    assert_eq!(done(&mut a.cq, 0).immediate(), None);
}

fn requests_need_no_buffer(rig: &Rig) {
    if rig.skips(Feature::Immediate) {
        return;
    }
    let (mut a, mut b) = rig.pair();
    b.qp.post_recv(1, ()).unwrap();
    let request = Request::send_with_immediate((), 5).cookie(2);
    a.qp.post_send(request).unwrap();
    let received = done(&mut b.cq, 1);
    assert_eq!((received.byte_len(), received.immediate()), (0, Some(5)));
    assert!(done(&mut a.cq, 2).into_buffers().is_empty());
}

fn inline_data_is_copied_at_once(rig: &Rig) {
    // More than any adapter takes in a WQE, so both ways are used.
    let (mut a, mut b) = rig.pair_with::<Rc>(|qp| qp.send_depth(8).max_inline(3000));
    let limits = a.qp.limits();
    assert!((1..limits.max_inline).contains(&limits.native_inline));
    let native = limits.native_inline as usize;
    let mut stack = [0; 3000];
    for (n, len) in (0..).zip([0, 1, 28, 60, native, native + 1, 3000]) {
        stack[..len].copy_from_slice(&pattern(n, len));
        let mut offer = || {
            b.qp.post_recv(n, rig.b.pd.alloc_buf(4096).unwrap())
                .unwrap()
        };
        if !rig.has(Feature::RnrRetry) {
            offer();
        }
        a.qp.post_send(Request::send(&stack[..len])).unwrap();
        stack.fill(0xee);
        if rig.has(Feature::RnrRetry) {
            // Only now can the message be taken.
            offer();
        }
        assert_eq!(returned(&mut b.cq, n)[..], pattern(n, len));
    }
}

fn several_buffers_are_gathered_and_scattered(rig: &Rig) {
    let (mut a, mut b) = rig.pair_with::<Rc>(|qp| qp.max_send_sge(4).max_recv_sge(3));
    let message = pattern(1, 5000);
    let mut source = Buffers::new();
    source.push(buffer_of(&rig.a.pd, &message[..7]));
    source.push(buffer_of(&rig.a.pd, &[]));
    source.push(buffer_of(&rig.a.pd, &message[7..3000]).freeze());
    source.push(buffer_of(&rig.a.pd, &message[3000..]));
    let rooms = [10, 6000, 100].map(|len| rig.b.pd.alloc_buf(len).unwrap());
    b.qp.post_recv(1, Buffers::from_iter(rooms)).unwrap();
    a.qp.post_send(Request::send(source).cookie(2)).unwrap();

    let mut filled = done(&mut b.cq, 1).into_buffers();
    for part in [&message[..10], &message[10..], &[]] {
        assert_eq!(&filled.take::<BufMut>().unwrap()[..], part);
    }
    let source = done(&mut a.cq, 2).into_buffers();
    assert_eq!(source.len(), 4);

    let mut shared = Buffers::new();
    shared.push(buffer_of(&rig.b.pd, b"shared").freeze());
    let refused = b.qp.post_recv(3, shared).unwrap_err();
    assert_eq!(refused.kind(), PostErrorKind::ReadOnly);
    assert!(refused.into_payload().take::<Buf>().is_some());
}

fn a_batch_arrives_in_order(rig: &Rig) {
    // Longer than the 256 WQEs that one Tavor or Arbel doorbell can announce.
    const COUNT: u64 = 300;
    let (mut a, mut b) = rig.pair_with::<Rc>(|qp| qp.send_depth(300).recv_depth(300));
    let pool = rig.b.pd.alloc_pool(300, 64).unwrap();
    let mut receives = b.qp.recv_queue().batch();
    (0..COUNT).for_each(|n| receives.push(n, pool.get().unwrap()).unwrap());
    receives.ring();
    let mut sends = a.qp.send_queue().batch();
    for n in 0..COUNT {
        let bytes = n.to_le_bytes();
        sends.push(Request::send(&bytes).cookie(n)).unwrap();
    }
    drop(sends);
    for n in 0..COUNT {
        assert_eq!(returned(&mut b.cq, n)[..], n.to_le_bytes());
        done(&mut a.cq, n);
    }
}

fn cookies_need_not_be_unique(rig: &Rig) {
    let (mut a, mut b) = rig.pair();
    for n in 0..3 {
        b.qp.post_recv(u64::MAX, rig.b.pd.alloc_buf(8).unwrap())
            .unwrap();
        let request = Request::send(buffer_of(&rig.a.pd, &[n]));
        a.qp.post_send(request.cookie(u64::MAX)).unwrap();
    }
    for n in 0..3 {
        assert_eq!(returned(&mut a.cq, u64::MAX)[..], [n]);
        assert_eq!(returned(&mut b.cq, u64::MAX)[..], [n]);
    }
}

fn unsignalled_sends_give_their_buffers_back(rig: &Rig) {
    let (mut a, mut b) = rig.pair();
    (0..4).for_each(|n| b.qp.post_recv(n, rig.b.pd.alloc_buf(8).unwrap()).unwrap());
    let owned = |n| Request::send(buffer_of(&rig.a.pd, &[n])).cookie(n.into());
    a.qp.post_send(owned(0).unsignaled()).unwrap();
    a.qp.post_send(Request::send(&[1]).unsignaled()).unwrap();
    a.qp.post_send(owned(2).unsignaled()).unwrap();
    (0..3).for_each(|n| drop(done(&mut b.cq, n)));
    assert!(!rig.has(Feature::Unsignaled) || a.cq.poll().is_none());

    a.qp.post_send(owned(3)).unwrap();
    for n in [0, 2, 3] {
        let mut completion = done(&mut a.cq, n.into());
        assert_eq!(completion.is_signaled(), n == 3);
        assert_eq!(completion.take::<BufMut>().unwrap()[..], [n]);
    }
    assert_eq!(a.qp.send_queue().free_slots(), 128);
}

fn a_queue_of_unsignalled_sends_still_empties(rig: &Rig) {
    let (mut a, mut b) = rig.pair_with::<Rc>(|qp| qp.send_depth(3));
    for n in 0..20 {
        b.qp.post_recv(n, ()).unwrap();
        crate::support::eventually(|| {
            assert!(a.cq.poll().is_none(), "nobody asked for a completion");
            a.qp.post_send(Request::send(()).unsignaled()).is_ok()
        });
        done(&mut b.cq, n);
    }
}

fn a_full_queue_returns_the_buffer(rig: &Rig) {
    let (mut a, mut b) = rig.pair_with::<Rc>(|qp| qp.send_depth(3).recv_depth(3));
    for n in 0..3 {
        assert_eq!(a.qp.send_queue().free_slots(), 3 - n);
        assert_eq!(b.qp.recv_queue().free_slots(), 3 - n);
        b.qp.post_recv(0, ()).unwrap();
        a.qp.post_send(Request::send(())).unwrap();
    }
    let refused =
        b.qp.post_recv(0, buffer_of(&rig.b.pd, b"room"))
            .unwrap_err();
    assert_eq!(refused.kind(), PostErrorKind::Full { depth: 3 });
    assert_eq!(&refused.into_payload()[..], b"room");
    let request = Request::send(buffer_of(&rig.a.pd, b"mine"));
    let refused = a.qp.post_send(request).unwrap_err();
    assert!(refused.is_full());
    assert_eq!(&refused.into_payload()[..], b"mine");
    let refused = std::io::Error::from(a.qp.post_send(Request::send(())).unwrap_err());
    assert_eq!(refused.kind(), std::io::ErrorKind::WouldBlock);

    done(&mut a.cq, 0);
    assert_eq!(a.qp.send_queue().free_slots(), 1);
}

fn receives_can_be_posted_before_connecting(rig: &Rig) {
    let (mut a, mut b) = (rig.a.end::<Rc>(|qp| qp), rig.b.end::<Rc>(|qp| qp));
    b.qp.post_recv(1, rig.b.pd.alloc_buf(8).unwrap()).unwrap();
    let early = a.qp.post_send(Request::send(b"early")).unwrap_err();
    assert_eq!(early.kind(), PostErrorKind::NotReady);

    crate::support::connect(&a.qp, &b.qp);
    a.qp.post_send(Request::send(b"now")).unwrap();
    assert_eq!(&returned(&mut b.cq, 1)[..], b"now");
}
