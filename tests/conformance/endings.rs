//! What an abort, a reset or a close leaves of slots, buffers, bytes and events.

use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use uverbs::emulator::Emulator;
use uverbs::internal::prelude::*;
use uverbs::memory::{Access, BufMut, RKey, RemoteBuf};
use uverbs::{AsyncEvent, Endpoint, QueuePair, Rc, Request, Status};
use uverbs_emulator::Faults;

use crate::one_sided::exposed;
use crate::rig::{End, Feature, Rig, mlx5_with};
use crate::support::{buffer_of, connect, done, ends, eventually, next};

on_every_device!(
    a_half_received_message_returns_its_srq_buffer,
    closing_a_cq_returns_its_srq_slots,
    a_cq_as_deep_as_its_queues_survives_resets_and_closes,
    a_reset_keeps_old_bytes_out_of_every_buffer,
    a_failed_or_flushed_fetch_returns_an_empty_buffer,
);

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

    if let Some(emulator) = Emulator::of(rig.a.context.device()) {
        emulator.raw().set_faults(Faults {
            silent_after: Some(1),
            ..Faults::default()
        });
    }

    let expected_psn = || server.query().unwrap().raw().rq_psn;
    let before = expected_psn();
    let message = rig.a.pd.alloc_buf(LONG).unwrap();
    client.qp.post_send(Request::send(message)).unwrap();
    eventually(|| expected_psn() != before);
}

fn a_half_received_message_returns_its_srq_buffer(rig: &Rig) {
    if rig.skips(Feature::ManualStates) {
        return;
    }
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

/// Has a new client deliver `messages` to `server`, where they are not polled.
fn deliver<L: uverbs::Level>(rig: &Rig, server: &QueuePair<Rc, L>, messages: &[&[u8]]) {
    let mut client = rig.a.end::<Rc>(|qp| qp);
    connect(&client.qp, server);
    for &message in messages {
        client.qp.post_send(Request::send(message)).unwrap();
        done(&mut client.cq, 0);
    }
}

fn closing_a_cq_returns_its_srq_slots(rig: &Rig) {
    if rig.skips(Feature::ManualStates) {
        return;
    }
    let (mut srq, pool) = (
        rig.b.pd.create_srq(3, 1).unwrap(),
        rig.b.pd.alloc_pool(8, 8),
    );
    let pool = pool.unwrap();
    for connection in 0..2 * srq.depth() {
        while srq.free_slots() > 0 {
            srq.post(0, pool.get().unwrap()).unwrap();
        }
        let End { qp, cq } = rig.b.end::<Rc>(|qp| qp.srq(&srq));
        let mut cq = Some(cq);
        if connection % 2 == 0 {
            cq = None;
        }
        deliver(rig, &qp, &[b"bye"]);
        qp.close().unwrap();
        cq.into_iter().for_each(|cq| cq.close().unwrap());
        assert_eq!(srq.free_slots(), 1);
    }
}

fn a_cq_as_deep_as_its_queues_survives_resets_and_closes(rig: &Rig) {
    if rig.skips(Feature::ManualStates) {
        return;
    }
    const ROUNDS: usize = 5;
    let mut cq = rig.b.cq(7);
    assert!(cq.poll().is_none());
    let builder = rig.b.pd.qp_builder(&cq).send_depth(0).recv_depth(7);
    let mut qp = builder.build::<Rc>().unwrap();
    for round in 0..ROUNDS {
        if round % 3 == 2 {
            qp = builder.build().unwrap();
        } else {
            qp.reset().and_then(|()| qp.init()).unwrap();
        }
        (0..7).for_each(|cookie| qp.post_recv(cookie, ()).unwrap());
        deliver(rig, &qp, &[&b""[..]; 7]);
    }
    for status in [Status::Cancelled; ROUNDS - 1]
        .into_iter()
        .chain([Status::Success])
    {
        (0..7).for_each(|cookie| drop(ends(&mut cq, cookie, status)));
    }
}

fn a_reset_keeps_old_bytes_out_of_every_buffer(rig: &Rig) {
    if rig.skips(Feature::ManualStates) {
        return;
    }
    let mut cq = rig.b.context.cq_builder(8).raw().build().unwrap();
    let builder = rig.b.pd.qp_builder(&cq).scatter_to_cqe().max_inline(0);
    let mut qp = builder.build::<Rc>().unwrap();
    let mut memory = rig.b.pd.alloc_buf(128).unwrap();
    // SAFETY: the rights are local, and the buffer outlives the registration.
    let mr = unsafe { (rig.b.pd).reg_mr_raw(memory.as_mut_ptr(), 128, Access::LOCAL_WRITE) };
    let mr = mr.unwrap();
    for (start, message) in [(0, &[b'o'; 16][..]), (64, &[b'n'; 48])] {
        qp.reset().and_then(|()| qp.init()).unwrap();
        // SAFETY: the memory is read only after the last completion.
        unsafe { qp.post_recv(start as u64, mr.sge(start..start + 64).unwrap()) }.unwrap();
        deliver(rig, &qp, &[message]);
    }
    done(&mut cq, 64);
    assert_eq!(memory[64..112], [b'n'; 48]);
    if rig.has(Feature::WideEntries) {
        assert_eq!(memory[..16], [0; 16], "it was written after its reset");
    }
}

fn a_failed_or_flushed_fetch_returns_an_empty_buffer(rig: &Rig) {
    let (mut a, _b) = rig.pair();
    let (_memory, remote) = exposed(rig, 16);
    let nowhere = RemoteBuf::new(remote.addr(), 16, RKey::new(remote.rkey().get() ^ 0x5500));
    let used = || buffer_of(&rig.a.pd, b"last user's data");
    let mut batch = a.qp.send_queue().batch();
    batch.push(Request::read(used(), nowhere)).unwrap();
    batch
        .push(Request::read(used(), remote).unsignaled())
        .unwrap();
    if rig.has(Feature::Atomics) {
        batch.push(Request::fetch_add(used(), remote, 1)).unwrap();
    }
    batch.ring();
    for _ in 0..2 + u8::from(rig.has(Feature::Atomics)) {
        let mut failed = next(&mut a.cq);
        assert_ne!(failed.status(), Status::Success);
        assert_eq!(failed.take::<BufMut>().unwrap().len(), 0);
    }
}

#[test]
fn mlx5_closing_does_not_flush_more_sends_than_the_cq_holds() {
    let emulator = mlx5_with(|_| ());
    let context = emulator.open().unwrap();
    let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(3).unwrap());
    let srq = pd.create_srq(1, 1).unwrap();
    let mut qp = pd.qp_builder(&cq).srq(&srq).build::<Rc>().unwrap();
    qp.connect(&qp.endpoint().unwrap()).unwrap();
    emulator.raw().set_paused(true);
    (0..8).for_each(|_| qp.post_send(Request::send(()).unsignaled()).unwrap());
    qp.close().unwrap();
    assert_eq!(context.events().unwrap().try_next().unwrap(), None);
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
