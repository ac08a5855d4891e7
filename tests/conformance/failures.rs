//! Work that fails: the right status, and every buffer back.

use std::time::Duration;

use uverbs::memory::{Access, BufMut, RKey, Region, RemoteBuf};
use uverbs::{AsyncEvent, ConnectOptions, ErrorKind, Operation, PostErrorKind, QpState, Rc};
use uverbs::{Request, Status};

use crate::one_sided::exposed;
use crate::rig::{End, Feature, Rig};
use crate::support::{buffer_of, connect, done, ends, fails_with, next};

on_every_device!(
    a_wrong_key_fails_the_request_and_flushes_the_rest,
    a_write_needs_the_right_and_the_range,
    a_message_longer_than_the_receive_fails_at_both_ends,
    a_peer_that_is_gone_is_named_as_the_cause,
    a_peer_without_a_receive_is_named_as_the_cause,
    a_buffer_of_another_domain_comes_back_unposted,
    every_buffer_returns_after_a_cq_overrun,
);

fn a_wrong_key_fails_the_request_and_flushes_the_rest(rig: &Rig) {
    if rig.skips(Feature::Acknowledgements) {
        return;
    }
    let (mut a, _b) = rig.pair();
    let (_memory, remote) = exposed(rig, 64);
    let wrong = RemoteBuf::new(remote.addr(), 64, RKey::new(remote.rkey().get() ^ 0x5500));
    let write = |n, to| Request::write(buffer_of(&rig.a.pd, &[n]), to).cookie(n.into());
    let mut batch = a.qp.send_queue().batch();
    batch.push(write(0, remote).unsignaled()).unwrap();
    batch.push(write(1, wrong).unsignaled()).unwrap();
    batch.push(write(2, remote).unsignaled()).unwrap();
    batch.push(write(3, remote)).unwrap();
    batch.ring();

    let statuses = [
        Status::Success,
        rig.refused(),
        Status::Flushed,
        Status::Flushed,
    ];
    for (n, status) in (0..).zip(statuses) {
        let mut completion = ends(&mut a.cq, n.into(), status);
        assert_eq!(completion.operation(), Operation::Write);
        let reported = completion.check().err().and_then(|error| error.status());
        assert_eq!(reported.unwrap_or(Status::Success), status);
        assert_eq!(completion.qp_number(), a.qp.number());
        assert_eq!(completion.take::<BufMut>().unwrap()[..], [n]);
    }
    assert_eq!(a.qp.query().unwrap().state(), QpState::Error);
}

fn a_write_needs_the_right_and_the_range(rig: &Rig) {
    if rig.skips(Feature::Acknowledgements) {
        return;
    }
    let mut region = Region::new(4096).unwrap();
    rig.b.pd.reg_mr(&region, Access::REMOTE_READ).unwrap();
    let read_only = region.buf_mut().unwrap();
    let (memory, remote) = exposed(rig, 4096);
    let past_the_end = RemoteBuf::new(remote.addr() + 4094, 4, remote.rkey());
    for target in [read_only.remote(&rig.b.pd).unwrap(), past_the_end] {
        let (mut a, _b) = rig.pair();
        a.qp.post_send(Request::write(b"oops", target)).unwrap();
        ends(&mut a.cq, 0, rig.refused());
    }
    assert!(read_only[..] == [0; 4096] && memory.to_vec() == [0; 4096]);
}

fn a_message_longer_than_the_receive_fails_at_both_ends(rig: &Rig) {
    if rig.skips(Feature::Acknowledgements) {
        return;
    }
    let (mut a, mut b) = rig.pair();
    b.qp.post_recv(1, rig.b.pd.alloc_buf(4).unwrap()).unwrap();
    a.qp.post_send(Request::send(b"too long").cookie(2))
        .unwrap();
    let mut received = next(&mut b.cq);
    assert_eq!(
        (received.cookie(), received.operation()),
        (1, Operation::Recv)
    );
    assert!(received.take::<BufMut>().unwrap().is_empty());
    let statuses = (received.status(), next(&mut a.cq).status());
    if rig.rxe().is_some() {
        // Its statuses for this differ from kernel to kernel.
        assert!(statuses.0 != Status::Success && statuses.1 != Status::Success);
    } else {
        assert_eq!(
            statuses,
            (Status::LocalLength, Status::RemoteInvalidRequest)
        );
    }
}

fn connected_with(rig: &Rig, options: ConnectOptions) -> (End, End) {
    let (a, b) = (rig.a.end::<Rc>(|qp| qp), rig.b.end::<Rc>(|qp| qp));
    a.qp.connect_with(&b.qp.endpoint().unwrap(), &options)
        .unwrap();
    b.qp.connect(&a.qp.endpoint().unwrap()).unwrap();
    (a, b)
}

fn a_peer_that_is_gone_is_named_as_the_cause(rig: &Rig) {
    if rig.skips(Feature::Acknowledgements) {
        return;
    }
    let brief = ConnectOptions::new().ack_timeout(Duration::from_millis(5));
    let (mut a, b) = connected_with(rig, brief.retry_count(2));
    drop(b);
    a.qp.post_send(Request::send(b"anyone?")).unwrap();
    let failed = ends(&mut a.cq, 0, Status::RetryExceeded);
    let error = fails_with(failed.check(), &["the peer didn't answer", "check"]);
    assert_eq!(error.kind(), ErrorKind::WorkFailed);
}

fn a_peer_without_a_receive_is_named_as_the_cause(rig: &Rig) {
    if rig.skips(Feature::RnrRetry) {
        return;
    }
    let (mut a, _b) = connected_with(rig, ConnectOptions::new().rnr_retry(1));
    a.qp.post_send(Request::send(b"ready?")).unwrap();
    let failed = ends(&mut a.cq, 0, Status::RnrRetryExceeded);
    fails_with(failed.check(), &["the peer posted no receive", "rnr_retry"]);
}

fn a_buffer_of_another_domain_comes_back_unposted(rig: &Rig) {
    let (mut a, mut b) = rig.pair();
    let foreign = buffer_of(&rig.a.context.alloc_pd().unwrap(), b"foreign");
    let refused = a.qp.post_send(Request::send(foreign)).unwrap_err();
    assert_eq!(refused.kind(), PostErrorKind::Unregistered);
    let refused = b.qp.post_recv(0, refused.into_payload()).unwrap_err();
    assert_eq!(refused.kind(), PostErrorKind::Unregistered);
    assert_eq!(&refused.into_payload()[..], b"foreign");

    b.qp.post_recv(1, ()).unwrap();
    a.qp.post_send(Request::send(())).unwrap();
    done(&mut b.cq, 1);
}

fn every_buffer_returns_after_a_cq_overrun(rig: &Rig) {
    let mut cq = rig.a.context.create_cq(3).unwrap();
    let count = cq.capacity() + 8;
    let mut qp = rig
        .a
        .pd
        .qp_builder(&cq)
        .send_depth(count)
        .build::<Rc>()
        .unwrap();
    let peer = rig.b.end::<Rc>(|qp| qp);
    connect(&qp, &peer.qp);
    let (_memory, remote) = exposed(rig, 8);
    let mut batch = qp.send_queue().batch();
    for n in 0..count {
        let request = Request::write(buffer_of(&rig.a.pd, b"x"), remote);
        batch.push(request.cookie(n.into())).unwrap();
    }
    batch.ring();

    rig.a.expect_event(AsyncEvent::CqError(cq.id()));
    for n in 0..count {
        let completion = next(&mut cq);
        assert_eq!(completion.cookie(), n.into());
        assert_eq!(completion.into_buffers().len(), 1);
    }
    assert!(cq.poll().is_none());
    fails_with(qp.connect(&peer.qp.endpoint().unwrap()), &["overran"]);
}
