//! Nodes: their addresses, and their locking.

use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::thread;
use std::time::{Duration, Instant};

use uverbs_emulator::link::{Attachment, Node};
use uverbs_emulator::transport::{Operation, Service};

use crate::remote;
use crate::rig::{MTU, Mock, QP, connect, span, work};

fn node(attachment: Attachment) -> std::io::Result<Node<Mock>> {
    Node::new(attachment, MTU, |_| Mock::new())
}

#[test]
fn two_threads_send_to_each_other_without_deadlock() {
    const MESSAGES: usize = 2000;
    for attachment in [Attachment::InfiniBand, Attachment::Roce(None)] {
        let (a, b) = (node(attachment).unwrap(), node(attachment).unwrap());
        a.with(|_, transport| connect(transport, Service::Rc, b.address()))
            .unwrap();
        b.with(|_, transport| connect(transport, Service::Rc, a.address()))
            .unwrap();
        let post = |node: &Node<Mock>| {
            for _ in 0..MESSAGES {
                node.with(|mock, transport| {
                    mock.sends
                        .push_back(work(Operation::Write(remote(0), None), &[span(1024, 600)]));
                    transport.ring(QP);
                })
                .unwrap();
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| post(&a));
            post(&b);
        });
        let deadline = Instant::now() + Duration::from_secs(60);
        for node in [&a, &b] {
            // A link thread that its timer woke may have taken over the last packets.
            while node.with(|mock, _| mock.sent.len()).unwrap() < MESSAGES {
                assert!(Instant::now() < deadline);
                thread::yield_now();
            }
            assert_eq!(
                node.with(|mock, _| mock.sent.split_off(0)).unwrap(),
                [Ok(600); MESSAGES]
            );
        }
    }
}

#[test]
fn an_address_is_taken_until_its_node_is_dropped() {
    let first = node(Attachment::Roce(None)).unwrap();
    let address = first.address().gid.to_canonical();
    assert!(address.is_loopback());
    let error = node(Attachment::Roce(Some(address))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AddrInUse);
    drop(first);
    node(Attachment::Roce(Some(address))).unwrap();
}

#[test]
fn the_wildcard_address_is_refused() {
    let error = node(Attachment::Roce(Some(Ipv4Addr::UNSPECIFIED.into()))).unwrap_err();
    assert!(
        error.to_string().contains("not a unicast address"),
        "{error}"
    );
}
