//! Arbitrary packets from a connection's own peer. The `roce_packet` fuzz target runs this too.

use uverbs_abi::roce::Packet;
use uverbs_emulator::link::{Frame, PortAddress};
use uverbs_emulator::transport::{Atomic, Datagram, Extra, Operation, Remote, SendWork, Service};

use crate::rig::{End, KEY, MTU, QKEY, QP, Rig, path_to, span, work};

/// Where the receive and the requests under way may put data.
const LANDING: u32 = 4096;

/// In the first byte: every frame claims to be a train.
pub(crate) const TRAINS: u8 = 0x80;

const SERVICES: [Service; 3] = [Service::Rc, Service::Uc, Service::Ud];

/// Posts a receive and three requests, as far as the service has them.
fn start_work(end: &mut End, peer: PortAddress) {
    let remote = Remote {
        rkey: KEY,
        address: 0,
    };
    let datagram = Some(Datagram {
        path: path_to(peer),
        qp: QP,
        qkey: QKEY,
    });
    end.post_recv(&[span(0, 100), span(200, 500)]);
    end.post(SendWork {
        datagram,
        ..work(Operation::Send(Extra::Immediate(1)), &[span(0, 8)])
    });
    end.post(work(Operation::Read(remote), &[span(1024, 600)]));
    end.post(work(
        Operation::Atomic(remote, Atomic::FetchAdd(1)),
        &[span(2048, 8)],
    ));
}

/// For each service, what a peer might really send: its answers, and requests of its own.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let seed = |(choice, service)| {
        let mut rig = Rig::new(service);
        let write = Operation::Write(
            Remote {
                rkey: KEY,
                address: 0,
            },
            None,
        );
        if service != Service::Ud {
            rig.b.post(work(write, &[span(0, 600)]));
        }
        start_work(&mut rig.a, rig.b.address);
        start_work(&mut rig.b, rig.a.address);
        rig.b.absorb(&rig.a.emit(rig.now), rig.now);
        let mut input = vec![choice];
        for frame in rig.b.emit(rig.now) {
            input.push((frame.bytes.len() / 4) as u8);
            input.extend(frame.bytes);
        }
        input
    };
    (0..).zip(SERVICES).map(seed).collect()
}

/// Gives a queue pair with work under way the packets in `input`: a byte that chooses the service,
/// then each packet after a byte that counts its 4-byte words.
pub(crate) fn check(input: &[u8]) {
    let Some((choice, mut rest)) = input.split_first() else {
        return;
    };
    let mut rig = Rig::new(SERVICES[usize::from(choice & !TRAINS) % SERVICES.len()]);
    start_work(&mut rig.a, rig.b.address);
    rig.a.emit(rig.now);

    let train_mtu = if choice & TRAINS == 0 { 0 } else { MTU as u16 };
    let mut had_key = false;
    while let Some((words, tail)) = rest.split_first() {
        let bytes;
        (bytes, rest) = tail.split_at(tail.len().min(4 * usize::from(*words)));
        had_key |= bytes.windows(4).any(|window| window == KEY.to_be_bytes());
        let frame = Frame {
            source: rig.b.address,
            path: path_to(rig.a.address),
            train_mtu,
            bytes: bytes.to_vec(),
        };
        if let Ok(packet) = Packet::parse(bytes) {
            let again = Frame::new(frame.source, frame.path, &packet.header, packet.payload);
            assert_eq!(Packet::parse(&again.bytes), Ok(packet));
        }
        rig.a.absorb(&[frame], rig.now);
        for answer in rig.a.emit(rig.now) {
            assert!(Packet::parse(&answer.bytes).is_ok());
        }
    }
    rig.b.transport.destroy(QP);
    while rig.a.mock.sent.len() < 3 {
        assert!(rig.tick(), "a request would wait for ever");
    }
    assert_eq!(rig.a.mock.sent.len(), 3);
    let elsewhere = &rig.a.mock.memory[LANDING as usize..];
    assert!(
        had_key || elsewhere == vec![0; elsewhere.len()],
        "memory changed without its key"
    );
}
