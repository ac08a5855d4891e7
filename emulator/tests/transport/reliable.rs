//! RC: segmentation, recovery, flow control, and the ways in which a connection fails.

use std::time::Duration;

use uverbs_abi::roce::{Body, Packet};
use uverbs_emulator::link::{Faults, Frame, Lane, PortAddress};
use uverbs_emulator::transport::{
    Atomic, Data, Event, Operation, Remote, SendWork, Service, Span, State, Status,
};

use crate::rig::{FIRST_PSN, KEY, MEMORY, MTU, QP, Rig, connect_number, span, work};
use crate::{SEND, hostile, remote};

fn body(frame: &Frame) -> Body {
    Packet::parse(&frame.bytes)
        .expect("a sound packet")
        .header
        .body
}

#[test]
fn a_gather_list_may_follow_inline_bytes_of_any_length() {
    for inline in [1, MTU - 1, MTU, MTU + 1, 2 * MTU + 7] {
        let mut rig = Rig::new(Service::Rc);
        rig.a.fill(1);
        let head: Vec<u8> = (0..inline).map(|index| index as u8).collect();
        let expected = [&head, &rig.a.mock.memory[9..309]].concat();
        rig.b.post_recv(&[span(0, 1000)]);
        rig.a.post(SendWork {
            data: Data::Mixed(head, vec![span(9, 100), span(109, 200)]),
            ..work(SEND, &[])
        });
        rig.settle();
        assert_eq!(rig.b.mock.received, [Ok(inline + 300)]);
        assert_eq!(rig.b.mock.memory[..expected.len()], expected);
    }
}

#[test]
fn a_message_is_cut_at_the_mtu_and_its_psns_wrap() {
    let mut rig = Rig::new(Service::Rc);
    rig.a.fill(1);
    rig.b
        .post_recv(&[span(0, 300), span(0, 0), span(300, 1000)]);
    rig.a.post(work(SEND, &[span(0, 5), span(5, 4 * MTU - 2)]));
    let frames = rig.a.emit(rig.now);
    let packets = frames
        .iter()
        .map(|frame| Packet::parse(&frame.bytes).unwrap());
    let seen: Vec<_> = packets
        .map(|packet| (packet.header.psn, packet.payload.len()))
        .collect();
    assert_eq!(
        seen,
        [
            (FIRST_PSN, 256),
            (0xff_fffe, 256),
            (0xff_ffff, 256),
            (0, 256),
            (1, 3)
        ]
    );

    rig.b.absorb(&frames, rig.now);
    rig.settle();
    assert_eq!(
        (&rig.a.mock.sent[..], &rig.b.mock.received[..]),
        (&[Ok(1027)][..], &[Ok(1027)][..])
    );
    assert_eq!(rig.a.mock.memory[..1027], rig.b.mock.memory[..1027]);
}

#[test]
fn every_operation_happens_once_over_a_bad_link() {
    const SLOT: u32 = 40 * MTU;
    const ROUNDS: usize = 25;
    let place = |slot: u32| u64::from(slot * SLOT);
    for seed in 0..24 {
        let mut rig = Rig::on([Lane::Lossy, Lane::Open][seed as usize % 2], Service::Rc);
        let mut random = fastrand::Rng::with_seed(seed);
        for end in [&mut rig.a, &mut rig.b] {
            let delay = Duration::from_micros(random.u64(0..2) * 300);
            end.link.set(Faults {
                seed: random.u64(..),
                loss: 0.05,
                duplication: 0.05,
                reordering: 0.05,
                delay,
                ..Faults::default()
            });
            end.fill(random.u64(..));
        }
        rig.b.mock.memory[..8].fill(0);
        for round in 0..ROUNDS {
            let length = random.u32(0..=SLOT) >> random.u32(0..8);
            rig.b.post_recv(&[span(place(2), SLOT)]);
            rig.a.post(work(
                Operation::Write(remote(place(1)), None),
                &[span(place(1), length)],
            ));
            rig.a.post(work(
                Operation::Read(remote(place(3))),
                &[span(place(3), length)],
            ));
            rig.a.post(work(
                Operation::Atomic(remote(0), Atomic::FetchAdd(1)),
                &[span(0, 8)],
            ));
            rig.a.post(work(SEND, &[span(place(2), length)]));
            rig.settle();
            while rig.a.mock.sent.len() < 4 {
                assert!(rig.tick(), "stuck with seed {seed}");
            }
            let (a, b) = (&mut rig.a.mock, &mut rig.b.mock);
            assert_eq!(
                a.sent.split_off(0),
                [Ok(length), Ok(length), Ok(8), Ok(length)],
                "seed {seed}"
            );
            assert_eq!(b.received.split_off(0), [Ok(length)]);
            assert_eq!(a.memory[..8], (round as u64).to_ne_bytes());
            for slot in 1..=3 {
                let bytes = place(slot) as usize..place(slot) as usize + length as usize;
                assert_eq!(
                    a.memory[bytes.clone()],
                    b.memory[bytes.clone()],
                    "seed {seed}"
                );
                a.memory[bytes].fill(round as u8);
            }
        }
        assert!(rig.a.transport.counters().retransmitted > 0);
    }
}

#[test]
fn a_gap_is_repaired_without_a_timeout() {
    let mut rig = Rig::new(Service::Rc);
    rig.a
        .post(work(Operation::Write(remote(0), None), &[span(0, 4 * MTU)]));
    let mut frames = rig.a.emit(rig.now);
    frames.remove(1);
    rig.b.absorb(&frames, rig.now);
    rig.settle();
    assert_eq!(rig.a.mock.sent, [Ok(4 * MTU)]);
    assert_eq!(rig.a.transport.counters().retransmitted, 3);
}

#[test]
fn a_read_resumes_where_its_response_broke_off() {
    let mut rig = Rig::new(Service::Rc);
    rig.a
        .post(work(Operation::Read(remote(0)), &[span(0, 4 * MTU)]));
    rig.b.absorb(&rig.a.emit(rig.now), rig.now);
    let mut frames = rig.b.emit(rig.now);
    frames.remove(2);
    rig.a.absorb(&frames, rig.now);
    let again: Vec<_> = rig.a.emit(rig.now).iter().map(body).collect();
    assert_eq!(again, [Body::Read(span((2 * MTU).into(), 2 * MTU))]);
}

#[test]
fn neither_direction_has_more_than_a_window_on_the_link() {
    for operation in [
        Operation::Write(remote(0), None),
        Operation::Read(remote(0)),
    ] {
        let mut rig = Rig::new(Service::Rc);
        rig.a.post(work(operation, &[span(0, MEMORY as u32)]));
        let requests = rig.a.emit(rig.now);
        rig.b.absorb(&requests, rig.now);
        let responses = rig.b.emit(rig.now);
        assert_eq!(requests.len().max(responses.len()), 32);
        assert!(rig.a.emit(rig.now).is_empty() && rig.b.emit(rig.now).is_empty());
    }
}

#[test]
fn queue_pairs_share_a_peers_window_and_silent_ones_do_not_keep_it() {
    let mut rig = Rig::new(Service::Rc);
    let start = rig.now;
    let mut post = |qp, peer: PortAddress| {
        connect_number(&mut rig.a.transport, qp, Service::Rc, peer);
        let write = work(Operation::Write(remote(0), None), &[span(0, 40 * MTU)]);
        rig.a.mock.sends.push_back(write);
        rig.a.emit(start).len()
    };
    let elsewhere = PortAddress {
        gid: std::net::Ipv6Addr::LOCALHOST,
        ..rig.b.address
    };
    assert_eq!(post(100, rig.b.address), 32);
    assert_eq!(post(101, rig.b.address), 0);
    assert_eq!(post(102, elsewhere), 32);
    let deadline = rig.a.transport.deadline().unwrap();
    assert!(deadline - start < Duration::from_nanos(4096 << 14));
    assert_eq!(rig.a.emit(deadline).len(), 32);
}

#[test]
fn waiting_for_a_receive_for_ever_takes_ever_fewer_packets() {
    let mut rig = Rig::new(Service::Rc);
    let start = rig.now;
    rig.a.post(work(SEND, &[]));
    rig.settle();
    while rig.now - start < Duration::from_secs(10) {
        assert!(rig.tick());
    }
    assert!(rig.a.transport.counters().sent < 200);
    let posted = rig.now;
    rig.b.post_recv(&[]);
    while rig.a.mock.sent.is_empty() {
        assert!(rig.tick());
    }
    assert_eq!(rig.a.mock.sent, [Ok(0)]);
    assert!(rig.now - posted <= Duration::from_millis(100));
}

#[test]
fn a_fence_waits_for_reads_and_a_local_request_for_everything() {
    let mut rig = Rig::new(Service::Rc);
    rig.b.fill(2);
    rig.a.post(work(Operation::Read(remote(0)), &[span(0, 64)]));
    rig.a.post(SendWork {
        fence: true,
        ..work(Operation::Write(remote(64), None), &[span(0, 64)])
    });
    rig.a.post(work(Operation::Local, &[]));
    rig.settle();
    assert_eq!(rig.b.mock.memory[..64], rig.b.mock.memory[64..128]);
    assert_eq!(rig.a.mock.executed, [2]);
}

#[test]
fn a_silent_peer_exhausts_the_retries_and_the_rest_is_flushed() {
    let mut rig = Rig::new(Service::Rc);
    let start = rig.now;
    rig.b.transport.destroy(QP);
    rig.a.post_recv(&[]);
    rig.a.post(work(SEND, &[]));
    rig.a.post(work(SEND, &[]));
    rig.settle();
    while rig.a.mock.sent.is_empty() {
        assert!(rig.tick());
    }
    assert_eq!(
        rig.a.mock.sent,
        [Err(Status::RetryExceeded), Err(Status::Flushed)]
    );
    assert_eq!(rig.a.mock.received, [Err(Status::Flushed)]);
    assert_eq!(rig.b.transport.counters().dropped, 2 * 8);
    let timeout = Duration::from_nanos(4096 << 14);
    assert!((8 * timeout..=32 * timeout).contains(&(rig.now - start)));
}

#[test]
fn a_missing_receive_is_retried_on_the_peers_timer() {
    for (posted_after, outcome) in [(2, Ok(0)), (3, Err(Status::RnrRetryExceeded))] {
        let mut rig = Rig::new(Service::Rc);
        let start = rig.now;
        rig.a.change(|attributes| attributes.rnr_retry = 3);
        rig.a.post(work(SEND, &[]));
        rig.settle();
        (0..posted_after).for_each(|_| assert!(rig.tick()));
        assert_eq!(rig.now - start, posted_after * Duration::from_micros(640));
        rig.b.post_recv(&[]);
        rig.tick();
        assert_eq!(rig.a.mock.sent, [outcome]);
    }
}

#[test]
fn refused_requests_fail_both_ends() {
    let stranger = Remote {
        rkey: !KEY,
        address: 0,
    };
    let access = (Status::RemoteAccess, Event::AccessViolation);
    let cases = [
        (Operation::Write(stranger, None), 8, access),
        (
            Operation::Write(remote(MEMORY as u64 - 300), None),
            301,
            access,
        ),
        (Operation::Read(stranger), 8, access),
        (Operation::Atomic(stranger, Atomic::FetchAdd(1)), 8, access),
        (
            Operation::Atomic(remote(4), Atomic::FetchAdd(1)),
            8,
            (Status::RemoteInvalidRequest, Event::InvalidRequest),
        ),
    ];
    for (operation, length, (status, event)) in cases {
        let mut rig = Rig::new(Service::Rc);
        rig.a.fill(3);
        rig.a
            .post(work(Operation::Read(remote(0)), &[span(4096, 8)]));
        rig.a.post(work(operation, &[span(0, length)]));
        rig.settle();
        assert_eq!(rig.a.mock.sent, [Ok(8), Err(status)]);
        assert_eq!(rig.b.mock.events, [event]);
        assert_eq!((rig.a.state(), rig.b.state()), (State::Error, State::Error));
        assert_eq!(rig.b.mock.memory, vec![0; MEMORY]);
    }
}

#[test]
fn a_bad_receive_request_fails_both_ends() {
    let cases = [
        (
            span(0, 7),
            Status::LocalLength,
            Status::RemoteInvalidRequest,
        ),
        (
            Span {
                key: !KEY,
                ..span(0, 8)
            },
            Status::LocalProtection,
            Status::RemoteOperation,
        ),
    ];
    for (buffer, local, remote) in cases {
        let mut rig = Rig::new(Service::Rc);
        rig.b.post_recv(&[buffer]);
        rig.a.post(work(SEND, &[span(0, 8)]));
        rig.settle();
        assert_eq!(
            (rig.b.mock.received, rig.a.mock.sent),
            (vec![Err(local)], vec![Err(remote)])
        );
    }
}

#[test]
fn mangled_traffic_neither_panics_nor_hangs() {
    let mut random = fastrand::Rng::with_seed(4);
    for seed in hostile::seeds() {
        // Payloads are zeros, so the other bytes, and those near them, are the headers.
        let marks: Vec<_> = (0..seed.len()).filter(|index| seed[*index] != 0).collect();
        for _ in 0..1000 {
            let mut input = seed.clone();
            for _ in 0..random.u8(..4) {
                let index = marks[random.usize(..marks.len())] + random.usize(..4);
                input[index % seed.len()] ^= 1 << random.u8(..8);
            }
            hostile::check(&input);
            input[0] ^= hostile::TRAINS;
            hostile::check(&input);
        }
    }
}
