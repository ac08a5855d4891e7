//! What the states of a queue pair do to its work.

use uverbs_emulator::transport::{Event, Operation, Service, State, Status};

use crate::rig::{QP, Rig, span, work};
use crate::{SEND, remote};

#[test]
fn draining_finishes_what_has_begun_and_holds_back_the_rest() {
    let mut rig = Rig::new(Service::Rc);
    rig.a
        .post(work(Operation::Write(remote(0), None), &[span(0, 20_000)]));
    rig.a
        .post(work(Operation::Write(remote(0), None), &[span(0, 1)]));
    rig.b.absorb(&rig.a.emit(rig.now), rig.now);
    rig.a.change(|attributes| attributes.state = State::Sqd);
    assert!(rig.a.transport.is_draining(QP));
    rig.settle();
    assert_eq!(
        (&rig.a.mock.sent[..], &rig.a.mock.events[..]),
        (&[Ok(20_000)][..], &[Event::Drained][..])
    );

    rig.a.change(|attributes| attributes.state = State::Rts);
    rig.settle();
    assert_eq!(rig.a.mock.sent, [Ok(20_000), Ok(1)]);
}

#[test]
fn a_receive_posted_after_the_error_is_flushed_without_a_doorbell() {
    let mut rig = Rig::new(Service::Rc);
    rig.a.change(|attributes| attributes.state = State::Error);
    rig.settle();
    rig.a.post_recv(&[]);
    assert!(rig.tick());
    assert_eq!(rig.a.mock.received, [Err(Status::Flushed)]);
}

#[test]
fn a_shared_receive_queue_is_not_flushed() {
    let mut rig = Rig::new(Service::Rc);
    rig.a.transport.create(QP, Service::Rc, true);
    rig.a.post_recv(&[]);
    rig.a.change(|attributes| attributes.state = State::Error);
    rig.settle();
    assert_eq!(rig.a.mock.events, [Event::LastWqeReached]);
    assert_eq!(rig.a.mock.receives.len(), 1);
}

#[test]
fn a_connection_at_rest_has_no_timer() {
    let mut rig = Rig::new(Service::Rc);
    rig.b.post_recv(&[]);
    rig.a.post(work(SEND, &[]));
    rig.settle();
    rig.tick();
    assert!(!rig.tick());
}

#[test]
fn only_the_peer_is_listened_to() {
    let mut rig = Rig::new(Service::Rc);
    rig.b.post_recv(&[]);
    rig.a.post(work(SEND, &[]));
    let mut frames = rig.a.emit(rig.now);
    frames[0].source = rig.b.address;
    rig.b.absorb(&frames, rig.now);
    assert!(rig.b.mock.received.is_empty() && rig.b.emit(rig.now).is_empty());
    assert_eq!(rig.b.transport.counters().dropped, 1);
}
