//! Unreliable datagrams, address handles and multicast.

use uverbs::memory::BufMut;
use uverbs::{Address, AddressHandle, DEFAULT_QKEY, GRH_LEN, Gid, LinkLayer, PostErrorKind};
use uverbs::{MULTICAST_QP_NUMBER, Request, Ud};

use crate::rig::{End, Feature, Rig, Side};
use crate::support::{buffer_of, done, pattern, returned};

on_every_device!(
    a_datagram_is_answered_through_its_completion,
    a_datagram_with_another_qkey_is_dropped,
    the_queue_keeps_addresses_alive,
    an_address_of_another_domain_is_refused,
    a_group_reaches_its_members_until_they_leave,
);

fn ends(rig: &Rig) -> (End<Ud>, End<Ud>, AddressHandle) {
    let (a, b) = (rig.a.end(|qp| qp), rig.b.end(|qp| qp));
    let address = a.qp.address_of(&b.qp.endpoint().unwrap()).unwrap();
    (a, b, rig.a.pd.create_ah(&address).unwrap())
}

fn offer(side: &Side, end: &mut End<Ud>, cookie: u64) {
    let room = side.pd.alloc_buf(GRH_LEN + 1024).unwrap();
    end.qp.post_recv(cookie, room).unwrap();
}

fn a_datagram_is_answered_through_its_completion(rig: &Rig) {
    if rig.skips(Feature::Unreliable) {
        return;
    }
    let (mut a, mut b, to_b) = ends(rig);
    offer(&rig.a, &mut a, 1);
    offer(&rig.b, &mut b, 2);
    let question = buffer_of(&rig.a.pd, &pattern(1, 1024));
    let request = Request::send_to(question, &to_b, b.qp.number(), DEFAULT_QKEY);
    a.qp.post_send(request.with_immediate(6)).unwrap();
    done(&mut a.cq, 0);

    let mut came = done(&mut b.cq, 2);
    let received: BufMut = came.take().unwrap();
    assert_eq!(received[GRH_LEN..], pattern(1, 1024));
    assert_eq!(
        (came.source_qp_number(), came.immediate()),
        (a.qp.number(), Some(6))
    );
    let port = b.qp.query().unwrap().port();
    let back = rig.b.context.reply_address(port, &came, &received).unwrap();
    let to_a = rig.b.pd.create_ah(&back).unwrap();
    let answer = Request::send_to(b"answer", &to_a, came.source_qp_number(), DEFAULT_QKEY);
    b.qp.post_send(answer).unwrap();
    assert_eq!(&returned(&mut a.cq, 1)[GRH_LEN..], b"answer");
}

fn a_datagram_with_another_qkey_is_dropped(rig: &Rig) {
    if rig.skips(Feature::Unreliable) {
        return;
    }
    let (mut a, mut b, to_b) = ends(rig);
    offer(&rig.b, &mut b, 1);
    for (bytes, qkey) in [(b"wrong", DEFAULT_QKEY + 1), (b"right", DEFAULT_QKEY)] {
        let request = Request::send_to(bytes, &to_b, b.qp.number(), qkey);
        a.qp.post_send(request).unwrap();
        done(&mut a.cq, 0);
    }
    assert_eq!(&returned(&mut b.cq, 1)[GRH_LEN..], b"right");
}

fn the_queue_keeps_addresses_alive(rig: &Rig) {
    if rig.skips(Feature::Unreliable) {
        return;
    }
    let (mut a, mut b, _) = ends(rig);
    let address = a.qp.address_of(&b.qp.endpoint().unwrap()).unwrap();
    (0..20).for_each(|n| offer(&rig.b, &mut b, n));
    let mut batch = a.qp.send_queue().batch();
    for n in 0..20 {
        let (brief, byte) = (rig.a.pd.create_ah(&address).unwrap(), [n]);
        let request = Request::send_to(&byte, &brief, b.qp.number(), DEFAULT_QKEY);
        batch.push(request).unwrap();
    }
    batch.ring();
    for n in 0..20 {
        assert_eq!(returned(&mut b.cq, n.into())[GRH_LEN..], [n]);
    }
}

fn an_address_of_another_domain_is_refused(rig: &Rig) {
    if rig.skips(Feature::Unreliable) {
        return;
    }
    let (mut a, b, _) = ends(rig);
    let address = a.qp.address_of(&b.qp.endpoint().unwrap()).unwrap();
    let foreign = rig
        .a
        .context
        .alloc_pd()
        .unwrap()
        .create_ah(&address)
        .unwrap();
    let request = Request::send_to((), &foreign, b.qp.number(), DEFAULT_QKEY);
    let refused = a.qp.post_send(request).unwrap_err();
    assert_eq!(refused.kind(), PostErrorKind::WrongDomain);
}

fn a_group_reaches_its_members_until_they_leave(rig: &Rig) {
    if rig.skips(Feature::Multicast) {
        return;
    }
    let port = rig.a.context.default_port().unwrap();
    let (group, lid): (Gid, _) = match port.link_layer() {
        LinkLayer::Ethernet => ("::ffff:239.1.2.3".parse().unwrap(), 0),
        _ => ("ff12:401b:ffff::1234".parse().unwrap(), 0xc001),
    };
    let source = rig.a.context.default_gid(port.number()).unwrap().index();
    let address = Address::new(port.number())
        .lid(lid)
        .gid(group, source as u8);
    let to_group = rig.a.pd.create_ah(&address).unwrap();

    let (mut sender, mut stays, to_b) = ends(rig);
    let mut leaves = rig.b.end::<Ud>(|qp| qp);
    for member in [&mut stays, &mut leaves] {
        member.qp.attach_multicast(group, lid).unwrap();
        (0..2).for_each(|n| offer(&rig.b, member, n));
    }
    let mut send = |bytes: &[u8], to: &AddressHandle, number| {
        let request = Request::send_to(bytes, to, number, DEFAULT_QKEY);
        sender.qp.post_send(request).unwrap();
        done(&mut sender.cq, 0);
    };
    send(b"all", &to_group, MULTICAST_QP_NUMBER);
    for member in [&mut stays, &mut leaves] {
        assert_eq!(&returned(&mut member.cq, 0)[GRH_LEN..], b"all");
    }

    leaves.qp.detach_multicast(group, lid).unwrap();
    send(b"the rest", &to_group, MULTICAST_QP_NUMBER);
    assert_eq!(&returned(&mut stays.cq, 1)[GRH_LEN..], b"the rest");
    send(b"you alone", &to_b, leaves.qp.number());
    assert_eq!(&returned(&mut leaves.cq, 1)[GRH_LEN..], b"you alone");
    // Closing leaves the group, which the kernel insists on.
    stays.qp.close().unwrap();
}
