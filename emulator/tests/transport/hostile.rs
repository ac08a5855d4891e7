//! Arbitrary packets from a connection's own peer. The `roce_packet` fuzz target runs this too.

use uverbs_abi::roce::Packet;
use uverbs_emulator::link::Frame;
use uverbs_emulator::transport::{Atomic, Extra, Operation, Remote, Service};

use crate::rig::{KEY, QP, Rig, path_to, span, work};

/// Where the receive and the requests under way may put data.
const LANDING: u32 = 4096;

/// Gives a queue pair with work under way the packets in `input`: a byte that chooses the service,
/// then each packet after a byte that counts its 4-byte words.
pub(crate) fn feed(input: &[u8]) {
    let Some((choice, mut rest)) = input.split_first() else {
        return;
    };
    let mut rig = Rig::new([Service::Rc, Service::Uc, Service::Ud][usize::from(choice % 3)]);
    let remote = Remote {
        rkey: KEY,
        address: 0,
    };
    rig.a.post_recv(&[span(0, 100), span(200, 500)]);
    rig.a
        .post(work(Operation::Send(Extra::None), &[span(0, 8)]));
    rig.a
        .post(work(Operation::Read(remote), &[span(1024, 600)]));
    rig.a.post(work(
        Operation::Atomic(remote, Atomic::FetchAdd(1)),
        &[span(2048, 8)],
    ));
    rig.a.emit(rig.now);

    let mut had_key = false;
    while let Some((words, tail)) = rest.split_first() {
        let bytes;
        (bytes, rest) = tail.split_at(tail.len().min(4 * usize::from(*words)));
        had_key |= bytes.windows(4).any(|window| window == KEY.to_be_bytes());
        let frame = Frame {
            source: rig.b.address,
            path: path_to(rig.a.address),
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
