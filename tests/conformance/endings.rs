//! What an abort, a reset or a close leaves of slots, buffers, bytes and events.

use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use uverbs::internal::prelude::*;
use uverbs::memory::BufMut;
use uverbs::{AsyncEvent, Endpoint, QueuePair, Rc, Request, Status};

use crate::rig::{End, Feature, Rig, mlx5_with};
use crate::support::{connect, ends, eventually};

on_every_device!(a_half_received_message_returns_its_srq_buffer);

/// More than any requester sends without an acknowledgement.
const LONG: usize = 2 << 20;

/// Leaves `server` with the start of a message, whose sender has gone.
fn send_half_a_message(rig: &Rig, server: &QueuePair) {
    let [mut client, deaf] = [(); 2].map(|()| rig.a.end::<Rc>(|qp| qp));
    // The acknowledgements go to another queue pair.
    let from = client.qp.endpoint().unwrap();
    let misdirected = Endpoint::new(from.gid(), from.lid(), deaf.qp.number(), from.psn());
    server.connect(&misdirected.with_mtu(from.mtu())).unwrap();
    client.qp.connect(&server.endpoint().unwrap()).unwrap();

    let expected_psn = || server.query().unwrap().raw().rq_psn;
    let before = expected_psn();
    let message = rig.a.pd.alloc_buf(LONG).unwrap();
    client.qp.post_send(Request::send(message)).unwrap();
    eventually(|| expected_psn() != before);
}

fn a_half_received_message_returns_its_srq_buffer(rig: &Rig) {
    let mut srq = rig.b.pd.create_srq(1, 1).unwrap();
    let depth = srq.depth();
    let mut buffer = rig.b.pd.alloc_buf(LONG).unwrap();
    for ending in ["abort", "reset", "close", "drop"] {
        srq.post(1, buffer).unwrap();
        let End { mut qp, mut cq } = rig.b.end::<Rc>(|qp| qp.srq(&srq));
        send_half_a_message(rig, &qp);
        match ending {
            "abort" => qp.abort().unwrap(),
            "reset" => qp.reset().unwrap(),
            "close" => qp.close().unwrap(),
            _ => drop(qp),
        }
        if !rig.has(Feature::SrqFlush) {
            assert!(cq.poll().is_none(), "the device has lost its gap");
            return assert_eq!(srq.free_slots(), depth - 1);
        }
        let status = match ending {
            "abort" => Status::Flushed,
            _ => Status::Cancelled,
        };
        buffer = ends(&mut cq, 1, status).take::<BufMut>().unwrap();
        assert_eq!((buffer.len(), srq.free_slots()), (0, depth), "{ending}");
    }
}

#[test]
fn mlx5_events_that_come_before_the_last_wqe_event_are_kept() {
    let emulator = mlx5_with(|_| ());
    let context = emulator.open().unwrap();
    let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(4).unwrap());
    let srq = pd.create_srq(1, 1).unwrap();
    let [closed, aborted] = [(); 2].map(|()| pd.qp_builder(&cq).srq(&srq).build::<Rc>().unwrap());
    connect(&closed, &aborted);
    emulator.set_port_up(false);
    closed.close().unwrap();
    aborted.abort().unwrap();
    emulator.set_port_up(true);

    let events = context.events().unwrap();
    let is_readable = || {
        let fd = events.as_fd();
        let now = Timespec::default();
        poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&now)) == Ok(1)
    };
    for expected in [
        AsyncEvent::PortDown(1),
        AsyncEvent::LastWqeReached(aborted.id()),
        AsyncEvent::PortActive(1),
    ] {
        assert!(is_readable());
        assert_eq!(events.try_next().unwrap(), Some(expected));
    }
    assert!(!is_readable());
}
