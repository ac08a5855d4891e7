//! Lossless lanes: trains, credits, and telling a slow peer from a silent or a dead one.

use std::time::Duration;

use uverbs_emulator::link::{Frame, Lane};
use uverbs_emulator::transport::{
    Datagram, Event, Extra, Operation, SendWork, Service, State, Status,
};

use crate::rig::{MEMORY, MTU, QKEY, QP, Rig, path_to, span, work};
use crate::{SEND, remote};

const TIMEOUT: Duration = Duration::from_nanos(4096 << 14);

fn rig(service: Service) -> Rig {
    let mut rig = Rig::on(Lane::Open, service);
    (rig.a.whole, rig.b.whole) = (true, true);
    rig
}

#[test]
fn a_train_is_the_packets_that_a_lossy_lane_would_carry_and_has_their_effect() {
    let operations = [
        Operation::Send(Extra::Immediate(7)),
        Operation::Write(remote(0), None),
        Operation::Write(remote(0), Some(7)),
        Operation::Read(remote(0)),
    ];
    for operation in operations {
        for length in [MTU + 1, 2 * MTU, 16 * MTU - 3] {
            let [(trains, whole), (packets, cut)] =
                [rig(Service::Rc), Rig::new(Service::Rc)].map(|mut rig| {
                    rig.a.fill(1);
                    rig.b.fill(2);
                    rig.b.post_recv(&[span(0, 300), span(300, 16 * MTU)]);
                    rig.a.post(SendWork {
                        solicited: true,
                        ..work(operation, &[span(0, 5), span(5, length - 5)])
                    });
                    let mut frames = rig.a.emit(rig.now);
                    rig.b.absorb(&frames, rig.now);
                    let answers = rig.b.emit(rig.now);
                    rig.a.absorb(&answers, rig.now);
                    if let Operation::Read(_) = operation {
                        frames = answers;
                    }
                    (frames, rig)
                });
            assert!(trains.len() <= 2, "{operation:?}");
            // Only in asking for acknowledgements do they differ.
            let plain = |frame: Frame| [&frame.bytes[..8], &frame.bytes[9..]].concat();
            assert!(
                (trains.iter().flat_map(Frame::split).map(plain))
                    .eq(packets.into_iter().map(plain))
            );
            assert_eq!(whole.a.mock.sent, [Ok(length)]);
            assert_eq!(whole.b.mock.received, cut.b.mock.received);
            assert!(whole.a.mock.memory == cut.a.mock.memory);
            assert!(whole.b.mock.memory == cut.b.mock.memory);
            assert_eq!(whole.a.transport.query(QP), cut.a.transport.query(QP));
            assert_eq!(whole.b.transport.query(QP), cut.b.transport.query(QP));
        }
    }
}

#[test]
fn a_train_does_not_hide_that_the_ends_disagree_on_the_mtu() {
    let mut rig = rig(Service::Rc);
    rig.b.change(|attributes| attributes.mtu = 2 * MTU);
    rig.a
        .post(work(Operation::Write(remote(0), None), &[span(0, 4 * MTU)]));
    rig.settle();
    assert_eq!(rig.a.mock.sent, [Err(Status::RemoteInvalidRequest)]);
    assert_eq!(rig.b.mock.events, [Event::InvalidRequest]);
}

#[test]
fn the_answer_has_left_when_the_receiver_sees_its_completion() {
    for (room, outcome) in [(8, Ok(8)), (7, Err(Status::RemoteInvalidRequest))] {
        let mut rig = rig(Service::Rc);
        rig.b.post_recv(&[span(0, room)]);
        rig.a.post(work(SEND, &[span(0, 8)]));
        rig.b.outlet.lane = Lane::Full;
        rig.b.absorb(&rig.a.emit(rig.now), rig.now);
        assert_eq!(rig.b.mock.received.len(), 1);
        rig.a.absorb(&rig.b.outlet.frames, rig.now);
        assert_eq!(rig.a.mock.sent, [outcome]);
    }
}

#[test]
fn a_peer_that_is_stopped_for_an_hour_is_waited_for() {
    let mut rig = rig(Service::Rc);
    let start = rig.now;
    rig.a.post(work(Operation::Read(remote(0)), &[span(0, 8)]));
    let mut waiting = Vec::new();
    while rig.now - start < Duration::from_secs(3600) {
        waiting.extend(rig.a.emit(rig.now));
        rig.now = rig.a.transport.deadline().unwrap();
    }
    assert_eq!(waiting.len(), 1);
    rig.b.absorb(&waiting, rig.now);
    rig.settle();
    assert_eq!(rig.a.mock.sent, [Ok(8)]);
}

#[test]
fn a_response_that_waits_for_room_costs_no_retry() {
    let mut rig = rig(Service::Rc);
    let length = MEMORY as u32;
    rig.a.change(|attributes| attributes.retry_count = 0);
    rig.b.outlet.lane = Lane::Full;
    rig.a
        .post(work(Operation::Read(remote(0)), &[span(0, length)]));
    rig.settle();
    (0..20).for_each(|_| assert!(rig.tick()));
    assert_eq!(rig.b.transport.counters().sent, 0);
    rig.b.outlet.lane = Lane::Open;
    rig.settle();
    assert_eq!(rig.a.mock.sent, [Ok(length)]);
}

#[test]
fn a_live_peer_without_the_queue_pair_exhausts_the_retries_in_the_usual_time() {
    let mut rig = rig(Service::Rc);
    let start = rig.now;
    rig.b.transport.destroy(QP);
    rig.a.post(work(SEND, &[]));
    rig.settle();
    while rig.a.mock.sent.is_empty() {
        assert!(rig.tick());
    }
    assert_eq!(rig.a.mock.sent, [Err(Status::RetryExceeded)]);
    assert!((8 * TIMEOUT..=32 * TIMEOUT).contains(&(rig.now - start)));
}

#[test]
fn a_death_is_reported_within_a_second_whatever_the_timeout() {
    let mut rig = rig(Service::Rc);
    let start = rig.now;
    rig.a.change(|attributes| attributes.timeout = 31);
    rig.a.post(work(SEND, &[]));
    rig.a.emit(rig.now);
    rig.a.outlet.lane = Lane::Dead;
    (rig.a.transport).peer_died(rig.b.address.destination(), rig.now);
    while rig.a.state() != State::Error {
        rig.a.emit(rig.now);
        rig.now = rig.a.transport.deadline().unwrap();
    }
    assert_eq!(rig.a.mock.sent, [Err(Status::RetryExceeded)]);
    assert!(rig.now - start < Duration::from_secs(1));
}

fn post_datagram(rig: &mut Rig) {
    let (path, qp, qkey) = (path_to(rig.b.address), QP, QKEY);
    rig.a.post(SendWork {
        datagram: Some(Datagram { path, qp, qkey }),
        ..work(SEND, &[span(0, 8)])
    });
}

#[test]
fn datagrams_wait_for_room_until_the_lane_stalls() {
    let mut rig = rig(Service::Ud);
    rig.a.outlet.lane = Lane::Full;
    post_datagram(&mut rig);
    assert!(rig.a.emit(rig.now).is_empty() && rig.a.mock.sent.is_empty());
    rig.a.outlet.lane = Lane::Stalled;
    assert_eq!(rig.a.emit(rig.now).len(), 1);
}

#[test]
fn a_datagram_waits_for_a_receive_only_briefly_and_only_while_the_program_lags() {
    let mut rig = rig(Service::Ud);
    post_datagram(&mut rig);
    let frame = rig.a.emit(rig.now).remove(0);
    let mut defers = |has_unpolled, after| {
        rig.b.mock.has_unpolled = has_unpolled;
        let (transport, mut around) = rig.b.split(rig.now + after);
        transport.defers(&mut around, &frame)
    };
    assert!(!defers(false, Duration::ZERO));
    assert!(defers(true, Duration::ZERO));
    assert!(!defers(true, Duration::from_secs(1)));
}
