//! Datagrams that no sound peer would send, from a plain socket.

use std::net::{Ipv4Addr, UdpSocket};

use uverbs::emulator::{Emulator, Model};
use uverbs::{Endpoint, QpState};
use uverbs_abi::roce::{Body, Header, ICRC_SIZE, Position, Service, Span, Syndrome, UDP_PORT};

use crate::{End, eventually};

const PSN: u32 = 1000;
const PAYLOAD: [u8; 8] = *b"trespass";

/// A socket that can play a RoCE port, at a loopback address that nothing else has.
fn port() -> UdpSocket {
    let candidate = |_| {
        UdpSocket::bind((
            Ipv4Addr::new(127, 0, fastrand::u8(1..), fastrand::u8(..)),
            UDP_PORT,
        ))
        .ok()
    };
    (0..100)
        .find_map(candidate)
        .expect("a free loopback address")
}

fn datagram(header: Header, payload: &[u8]) -> Vec<u8> {
    [
        header.encode(payload.len()).as_bytes(),
        payload,
        &[0; ICRC_SIZE],
    ]
    .concat()
}

#[test]
fn malformed_and_unsolicited_packets_are_dropped_counted_and_touch_nothing() {
    let emulator = Emulator::new(Model::Mlx5).unwrap();
    let mut end = End::new(&emulator.device());
    let (peer, stranger) = (port(), port());
    end.qp
        .connect(&Endpoint::new(
            peer.local_addr().unwrap().ip().into(),
            0,
            5,
            PSN,
        ))
        .unwrap();
    let own = end.qp.endpoint().unwrap();
    let (memory, remote) = end.expose(PAYLOAD.len());
    end.qp.post_recv(0, memory.clone()).unwrap();

    let target = Span {
        key: remote.rkey().get(),
        address: remote.addr(),
        length: 8,
    };
    let write = Header {
        service: Service::Rc,
        dest_qp: own.qp_number(),
        psn: PSN,
        solicited: false,
        ack_request: true,
        srq: 0,
        body: Body::Write {
            position: Position::Only,
            target: Some(target),
            immediate: None,
        },
    };
    let sound = datagram(write, &PAYLOAD);
    let with_byte = |offset: usize, byte| {
        let mut bytes = sound.clone();
        bytes[offset] = byte;
        bytes
    };
    let answer = |body| Header {
        psn: own.psn(),
        body,
        ..write
    };
    let noise = [
        ("empty", &peer, Vec::new()),
        ("cut within its headers", &peer, sound[..24].to_vec()),
        ("not whole words", &peer, sound[..sound.len() - 1].to_vec()),
        ("reserved opcode", &peer, with_byte(0, 0x15)),
        ("transport version 1", &peer, with_byte(1, 0x41)),
        ("another partition", &peer, with_byte(3, 0x01)),
        (
            "another service",
            &peer,
            datagram(
                Header {
                    service: Service::Uc,
                    ..write
                },
                &PAYLOAD,
            ),
        ),
        (
            "no such queue pair",
            &peer,
            datagram(
                Header {
                    dest_qp: own.qp_number() ^ 1,
                    ..write
                },
                &PAYLOAD,
            ),
        ),
        (
            "ahead of the sequence",
            &peer,
            datagram(
                Header {
                    psn: PSN + 1,
                    ..write
                },
                &PAYLOAD,
            ),
        ),
        (
            "duplicate of no read",
            &peer,
            datagram(
                Header {
                    psn: PSN - 1,
                    body: Body::Read(target),
                    ..write
                },
                &[],
            ),
        ),
        (
            "ACK of nothing",
            &peer,
            datagram(
                answer(Body::Acknowledge {
                    syndrome: Syndrome::Ack,
                    msn: 1,
                }),
                &[],
            ),
        ),
        (
            "response to no read",
            &peer,
            datagram(
                answer(Body::ReadResponse {
                    position: Position::Only,
                    msn: 1,
                }),
                &PAYLOAD,
            ),
        ),
        ("from another address", &stranger, sound.clone()),
    ];
    let device = (own.gid().to_ip(), UDP_PORT);
    for (count, (what, socket, bytes)) in (1..).zip(&noise) {
        socket.send_to(bytes, device).unwrap();
        eventually(|| emulator.counters().packets_received() == count);
        assert_eq!(emulator.counters().packets_dropped(), count, "{what}");
        assert_eq!(memory.to_vec(), [0; 8], "{what}");
    }
    assert!(end.cq.poll().is_none());
    assert_eq!(end.qp.query().unwrap().state(), QpState::ReadyToSend);

    peer.send_to(&sound, device).unwrap();
    eventually(|| memory.to_vec() == PAYLOAD);
}
