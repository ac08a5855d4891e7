//! A queue pair's states, and the device's own queries.

use uverbs::memory::Access;
use uverbs::{AsyncEvent, ErrorKind, PostErrorKind, QpChanges, QpState, QueuePair, Rc, Request};
use uverbs::{Status, Transport, Uc, Ud};

use crate::rig::{Feature, Rig};
use crate::support::{connect, done, ends, fails_with, returned};

on_every_device!(
    a_query_shows_what_connecting_set,
    every_state_can_be_left_for_error_and_for_reset,
    the_error_state_flushes_both_queues,
    a_draining_queue_holds_sends_back,
    an_abort_returns_every_buffer_and_wakes_a_sleeper,
    a_reset_queue_pair_connects_anew,
    ports_gids_and_partitions_are_listed,
    the_documented_features_are_those_of_the_device,
);

fn to(state: QpState) -> QpChanges {
    QpChanges::new().state(state)
}

fn a_query_shows_what_connecting_set(rig: &Rig) {
    if rig.skips(Feature::ManualStates) {
        return;
    }
    let (a, b) = rig.pair();
    let (found, peer) = (a.qp.query().unwrap(), b.qp.endpoint().unwrap());
    let port = rig.a.context.default_port().unwrap();
    assert_eq!(
        (found.state(), found.port()),
        (QpState::ReadyToSend, port.number())
    );
    assert_eq!(found.path_mtu(), Some(port.active_mtu()));
    assert_eq!(
        (found.peer_qp_number(), found.recv_psn()),
        (peer.qp_number(), peer.psn())
    );
    assert_eq!(found.send_psn(), a.qp.endpoint().unwrap().psn());
    assert_eq!(
        (found.timeout(), found.retry_count(), found.rnr_retry()),
        (17, 6, 7)
    );
    assert!(
        found
            .access()
            .contains(Access::REMOTE_READ | Access::REMOTE_WRITE)
    );
    match found.peer_gid() {
        Some(gid) => assert_eq!(gid, peer.gid()),
        None => assert_eq!(found.peer_lid(), peer.lid()),
    }
}

/// The changes that lead from reset to each working state in turn.
fn ladder<T: Transport>(rig: &Rig, qp: &QueuePair<T>, transport: &str) -> [QpChanges; 6] {
    let port = rig.a.context.default_port().unwrap();
    let mut init = to(QpState::Init).port(port.number()).pkey_index(0);
    let (mut receive, mut send) = (
        to(QpState::ReadyToReceive),
        to(QpState::ReadyToSend).send_psn(1),
    );
    if transport == "UD" {
        init = init.qkey(7);
    } else {
        let address = qp.address_of(&qp.endpoint().unwrap()).unwrap();
        init = init.access(Access::empty());
        receive = receive.address(&address).path_mtu(port.active_mtu());
        receive = receive.peer_qp_number(qp.number()).recv_psn(1);
    }
    if transport == "RC" {
        receive = receive.peer_read_depth(1).min_rnr_timer(12);
        send = send.timeout(14).retry_count(7).rnr_retry(7).read_depth(1);
    }
    let stay = to(QpState::ReadyToSend);
    [
        init,
        to(QpState::Init),
        receive,
        send,
        stay,
        to(QpState::SendDraining),
    ]
}

fn climb<T: Transport>(rig: &Rig, transport: &str) {
    use QpState::{Error, Init, ReadyToReceive, ReadyToSend, Reset, SendDraining};
    let mut end = rig.a.end::<T>(|qp| qp.stay_in_reset());
    let steps = ladder(rig, &end.qp, transport);
    let states = [
        Init,
        Init,
        ReadyToReceive,
        ReadyToSend,
        ReadyToSend,
        SendDraining,
    ];
    let top = steps.len() - usize::from(!rig.has(Feature::Draining));
    let state = |qp: &QueuePair<T>| qp.query().unwrap().state();
    for (height, through_error) in (1..=top).flat_map(|height| [(height, false), (height, true)]) {
        assert_eq!(state(&end.qp), Reset);
        for (step, reached) in steps.iter().zip(states).take(height) {
            end.qp.modify(step).unwrap();
            assert_eq!(state(&end.qp), reached, "{transport}");
        }
        if through_error {
            end.qp.modify(&to(Error)).unwrap();
            assert_eq!(state(&end.qp), Error);
        }
        end.qp.reset().unwrap();
    }
}

fn every_state_can_be_left_for_error_and_for_reset(rig: &Rig) {
    if rig.skips(Feature::ManualStates) {
        return;
    }
    climb::<Rc>(rig, "RC");
    climb::<Uc>(rig, "UC");
    climb::<Ud>(rig, "UD");
}

fn the_error_state_flushes_both_queues(rig: &Rig) {
    if rig.skips(Feature::RnrRetry) {
        return;
    }
    let mut receives = rig.a.cq(8);
    let (mut a, b) = (
        rig.a.end::<Rc>(|qp| qp.recv_cq(&receives)),
        rig.b.end(|qp| qp),
    );
    connect(&a.qp, &b.qp);
    // The peer has no receives, so the sends stay outstanding.
    for n in 0..3 {
        a.qp.post_recv(n, rig.a.pd.alloc_buf(8).unwrap()).unwrap();
        a.qp.post_send(Request::send(b"stuck").cookie(n)).unwrap();
    }
    a.qp.modify(&to(QpState::Error)).unwrap();
    for n in 0..3 {
        assert_eq!(
            ends(&mut receives, n, Status::Flushed).into_buffers().len(),
            1
        );
        ends(&mut a.cq, n, Status::Flushed);
    }
    a.qp.post_send(Request::send(b"late").cookie(9)).unwrap();
    ends(&mut a.cq, 9, Status::Flushed);
}

fn a_draining_queue_holds_sends_back(rig: &Rig) {
    if rig.skips(Feature::Draining) {
        return;
    }
    let (mut a, mut b) = rig.pair();
    b.qp.post_recv(1, ()).unwrap();
    a.qp.modify(&to(QpState::SendDraining).notify_drained(true))
        .unwrap();
    a.qp.post_send(Request::send(())).unwrap();
    rig.a.expect_event(AsyncEvent::SendQueueDrained(a.qp.id()));
    assert!(b.cq.poll().is_none());
    a.qp.modify(&to(QpState::ReadyToSend)).unwrap();
    // rxe looks at its queue again only at a doorbell.
    b.qp.post_recv(2, ()).unwrap();
    a.qp.post_send(Request::send(())).unwrap();
    done(&mut b.cq, 1);
    done(&mut b.cq, 2);
}

fn an_abort_returns_every_buffer_and_wakes_a_sleeper(rig: &Rig) {
    if rig.skips(Feature::Unsignaled) {
        return;
    }
    let (mut a, mut b) = rig.pair();
    // This one succeeds without a CQE, so no flush of the adapter's would mention it.
    b.qp.post_recv(0, rig.b.pd.alloc_buf(8).unwrap()).unwrap();
    let quiet = Request::send(rig.a.pd.alloc_buf(8).unwrap()).unsignaled();
    a.qp.post_send(quiet.cookie(1)).unwrap();
    done(&mut b.cq, 0);

    let control = a.qp.control().clone();
    let mut completion = std::thread::scope(|scope| {
        let sleeper = scope.spawn(|| crate::support::next(&mut a.cq));
        control.abort().unwrap();
        sleeper.join().unwrap()
    });
    assert_eq!(
        (completion.cookie(), completion.status()),
        (1, Status::Flushed)
    );
    assert!(completion.take::<uverbs::memory::BufMut>().is_some());

    assert_eq!(a.qp.query().unwrap().state(), QpState::Error);
    let refused = a.qp.post_recv(0, ()).unwrap_err();
    assert_eq!(refused.kind(), PostErrorKind::NotReady);
    fails_with(a.qp.modify(&to(QpState::Init)), &["aborted", "reset"]);
    control.abort().unwrap();
    assert!(a.cq.poll().is_none());
}

fn a_reset_queue_pair_connects_anew(rig: &Rig) {
    if rig.skips(Feature::ManualStates) {
        return;
    }
    let (mut a, mut b) = rig.pair_with::<Rc>(|qp| qp.send_depth(4).recv_depth(4));
    let refused = a.qp.modify(&to(QpState::Reset));
    assert_eq!(
        fails_with(refused, &["QueuePair::reset"]).kind(),
        ErrorKind::InvalidInput
    );
    for round in 0..5 {
        // One completes but is not polled, and one never completes.
        b.qp.post_recv(1, rig.b.pd.alloc_buf(8).unwrap()).unwrap();
        b.qp.post_recv(2, rig.b.pd.alloc_buf(8).unwrap()).unwrap();
        a.qp.post_send(Request::send(b"old")).unwrap();
        done(&mut a.cq, 0);
        // The peer has no receive for this one.
        b.qp.post_send(Request::send(b"stuck").unsignaled())
            .unwrap();
        if round % 2 == 1 {
            b.qp.abort().unwrap();
        }
        a.qp.reset().unwrap();
        b.qp.reset().unwrap();
        connect(&a.qp, &b.qp);

        // The new completion lies behind the old one in the ring, under the same numbers.
        b.qp.post_recv(3, rig.b.pd.alloc_buf(8).unwrap()).unwrap();
        a.qp.post_send(Request::send(&[round])).unwrap();
        done(&mut a.cq, 0);
        for old in [1, 2] {
            assert_eq!(
                ends(&mut b.cq, old, Status::Cancelled).into_buffers().len(),
                1
            );
        }
        assert_eq!(returned(&mut b.cq, 3)[..], [round]);
        a.qp.post_recv(4, rig.a.pd.alloc_buf(8).unwrap()).unwrap();
        b.qp.post_send(Request::send(b"fresh").cookie(5)).unwrap();
        assert_eq!(&returned(&mut a.cq, 4)[..], b"fresh");
        done(&mut b.cq, 5);
    }
}

fn ports_gids_and_partitions_are_listed(rig: &Rig) {
    let context = &rig.a.context;
    let port = context.default_port().unwrap();
    assert!(port.megabits_per_second() > 0 && port.active_mtu() <= port.max_mtu());
    let table = context.gid_table(port.number()).unwrap();
    assert!(table.contains(&context.default_gid(port.number()).unwrap()));
    for entry in table {
        assert_eq!(
            context.query_gid(port.number(), entry.index()).unwrap(),
            entry
        );
    }
    if !rig.is_iwarp() {
        assert_eq!(
            context.query_pkey(port.number(), 0).unwrap() & 0x7fff,
            0x7fff
        );
    }
    fails_with(
        context.query_pkey(port.number(), port.pkey_table_len()),
        &["P_Key"],
    );
    fails_with(context.query_port(99), &["99"]);
}

fn the_documented_features_are_those_of_the_device(rig: &Rig) {
    let Some(column) = rig.documented_as() else {
        return crate::support::say_skipped("docs/devices.md has no column for this device");
    };
    let cells = |line: &'static str| line.split('|').map(str::trim).collect::<Vec<_>>();
    let rows: Vec<_> = include_str!("../../docs/devices.md")
        .lines()
        .map(cells)
        .collect();
    let header = rows
        .iter()
        .find(|row| row.get(1) == Some(&"Feature"))
        .unwrap();
    let column = header.iter().position(|&cell| cell == column).unwrap();
    // Only the emulator takes a plain file for a dma-buf.
    let can_try = |(feature, _): &(Feature, &str)| {
        *feature != Feature::DmaBuf || rig.kind != crate::rig::Kind::Kernel
    };
    for (feature, title) in Feature::TITLES.iter().copied().filter(can_try) {
        let row = rows.iter().find(|row| row.get(1) == Some(&title));
        let cell = row.unwrap_or_else(|| panic!("no row for {title}"))[column];
        assert_eq!(cell == "yes", rig.has(feature), "{title}");
    }
}
