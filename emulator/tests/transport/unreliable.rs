//! UC and UD: what is lost stays lost, and the next message still arrives.

use std::net::Ipv4Addr;

use uverbs_abi::roce::MULTICAST_QP;
use uverbs_emulator::link::PortAddress;
use uverbs_emulator::transport::{Datagram, SendWork, Service, State, Status};

use crate::SEND;
use crate::rig::{MTU, QKEY, QP, Rig, path_to, span, work};

fn datagram(to: PortAddress, qp: u32, qkey: u32, length: u32) -> SendWork {
    SendWork {
        datagram: Some(Datagram {
            path: path_to(to),
            qp,
            qkey,
        }),
        ..work(SEND, &[span(0, length)])
    }
}

#[test]
fn a_broken_uc_message_leaves_its_receive_to_the_next() {
    for lost in 0..3 {
        let mut rig = Rig::new(Service::Uc);
        rig.b.post_recv(&[span(0, 3 * MTU)]);
        rig.a.post(work(SEND, &[span(0, 3 * MTU)]));
        rig.a.post(work(SEND, &[span(0, MTU + 1)]));
        let mut frames = rig.a.emit(rig.now);
        frames.remove(lost);
        rig.b.absorb(&frames, rig.now);
        assert_eq!(rig.a.mock.sent, [Ok(3 * MTU), Ok(MTU + 1)]);
        assert_eq!(rig.b.mock.received, [Ok(MTU + 1)]);
    }
}

#[test]
fn a_datagram_needs_the_qkey_and_arrives_behind_its_ip_header() {
    let mut rig = Rig::new(Service::Ud);
    rig.a.fill(1);
    rig.b.post_recv(&[span(0, 100)]);
    rig.a.post(datagram(rig.b.address, QP, QKEY + 1, 9));
    rig.a.post(datagram(rig.b.address, QP, 1 << 31, 8));
    rig.settle();
    assert_eq!(rig.b.mock.received, [Ok(48)]);
    assert_eq!(rig.b.transport.counters().dropped, 1);
    let ip = [
        0x45, 0, 0, 60, 0, 0, 0x40, 0, 64, 17, 0xb6, 0xad, 192, 0, 2, 1, 192, 0, 2, 2,
    ];
    assert_eq!(rig.b.mock.memory[20..40], ip);
    assert_eq!(rig.b.mock.memory[40..48], rig.a.mock.memory[..8]);
}

#[test]
fn only_members_get_a_groups_datagrams() {
    let mut rig = Rig::new(Service::Ud);
    let group = PortAddress {
        gid: Ipv4Addr::new(239, 1, 2, 3).to_ipv6_mapped(),
        ..rig.b.address
    };
    for (length, member) in [(1, false), (2, true), (3, false)] {
        if member {
            rig.b.transport.attach(QP, group.gid);
        } else {
            rig.b.transport.detach(QP, group.gid);
        }
        rig.b.post_recv(&[span(0, 100)]);
        rig.a.post(datagram(group, MULTICAST_QP, QKEY, length));
        rig.settle();
    }
    assert_eq!(rig.b.mock.received, [Ok(42)]);
}

#[test]
fn a_failed_send_stops_only_the_send_queue() {
    let mut rig = Rig::new(Service::Ud);
    rig.a.post_recv(&[span(0, 100)]);
    rig.a.post(datagram(rig.b.address, QP, QKEY, MTU + 1));
    rig.a.post(datagram(rig.b.address, QP, QKEY, 1));
    rig.b.post(datagram(rig.a.address, QP, QKEY, 1));
    rig.settle();
    assert_eq!(rig.a.state(), State::Sqe);
    assert_eq!(rig.a.mock.received, [Ok(41)]);

    rig.a.change(|attributes| attributes.state = State::Rts);
    rig.a.post(datagram(rig.b.address, QP, QKEY, 1));
    rig.settle();
    assert_eq!(
        rig.a.mock.sent,
        [Err(Status::LocalLength), Err(Status::Flushed), Ok(1)]
    );
}
