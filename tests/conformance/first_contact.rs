//! The mistakes that new users make, and the messages that they get.

use uverbs::memory::Access;
use uverbs::{Buffers, ConnectOptions, Endpoint, ErrorKind, Mtu, QpChanges, QpState, Rc, Request};

use crate::rig::{Feature, Rig, Side, mlx5_with};
use crate::support::{connect, done, fails_with, say_skipped};

on_every_device!(
    each_limit_of_a_queue_has_its_own_error,
    sizes_past_the_device_name_the_limit,
    a_wrong_transition_names_the_attributes,
    a_bad_port_or_gid_index_is_named,
    an_unreachable_gid_shows_both_ends,
    queues_of_another_context_are_refused,
);

fn each_limit_of_a_queue_has_its_own_error(rig: &Rig) {
    let (mut a, _b) = rig.pair_with::<Rc>(|qp| qp.send_depth(1).max_send_sge(2));
    let limits = a.qp.limits();
    let many: Buffers = (0..=limits.max_send_sge)
        .map(|_| rig.a.pd.alloc_buf(1).unwrap())
        .collect();
    let entries = format!(
        "scatter/gather entries, but the queue allows {}",
        limits.max_send_sge
    );
    fails_with(a.qp.post_send(Request::send(many)), &[&entries]);
    let inline = format!(
        "9000 bytes of inline data, but the queue allows {}",
        limits.max_inline
    );
    fails_with(a.qp.post_send(Request::send(&[0; 9000])), &[&inline]);
    a.qp.post_send(Request::send(())).unwrap();
    let full = fails_with(a.qp.post_send(Request::send(())), &["full", "all 1 slots"]);
    assert_eq!(uverbs::Error::from(full).kind(), ErrorKind::QueueFull);
}

fn sizes_past_the_device_name_the_limit(rig: &Rig) {
    let (Side { context, pd }, cq) = (&rig.a, rig.a.cq(1));
    let device = context.attributes();
    let check = |result: uverbs::Result<()>, limit: u32| {
        let error = fails_with(result, &[&format!("limit is {limit}")]);
        assert_eq!(error.kind(), ErrorKind::LimitExceeded);
    };
    let build = |builder: uverbs::QpBuilder| builder.build::<Rc>().map(drop);
    let qp = || pd.qp_builder(&cq);
    check(context.create_cq(u32::MAX).map(drop), device.max_cqe());
    check(build(qp().send_depth(u32::MAX)), device.max_qp_wr());
    check(
        build(qp().recv_depth(device.max_qp_wr() + 1)),
        device.max_qp_wr(),
    );
    check(build(qp().max_send_sge(u32::MAX)), device.max_sge());
    check(build(qp().max_inline(u32::MAX)), 65_536);
    check(pd.create_srq(u32::MAX, 1).map(drop), device.max_srq_wr());
    check(pd.create_srq(1, u32::MAX).map(drop), device.max_srq_sge());
    fails_with(context.create_cq(0), &["at least 1"]);
}

fn a_wrong_transition_names_the_attributes(rig: &Rig) {
    if rig.skips(Feature::ManualStates) {
        return;
    }
    let end = rig.a.end::<Rc>(|qp| qp.stay_in_reset());
    let to = |state| QpChanges::new().state(state);
    let skipped = end.qp.modify(&to(QpState::ReadyToSend));
    let error = fails_with(skipped, &["from RESET to RTS", "no such transition"]);
    assert_eq!(error.raw_os_error(), Some(22));

    let init = to(QpState::Init).port(1).pkey_index(0);
    fails_with(
        end.qp.modify(&init),
        &["from RESET to INIT", "needs ACCESS_FLAGS"],
    );
    let init = init.access(Access::empty());
    fails_with(end.qp.modify(&init.qkey(1)), &["does not take QKEY"]);
    end.qp.modify(&init).unwrap();
}

fn a_bad_port_or_gid_index_is_named(rig: &Rig) {
    let cq = rig.a.cq(1);
    let qp = || rig.a.pd.qp_builder(&cq);
    fails_with(qp().port(77).build::<Rc>(), &["port 77"]);
    fails_with(
        qp().gid_index(9999).build::<Rc>().unwrap().endpoint(),
        &["9999"],
    );
}

fn an_unreachable_gid_shows_both_ends(rig: &Rig) {
    if rig.skips(Feature::ManualStates) {
        return;
    }
    let end = rig.a.end::<Rc>(|qp| qp);
    let own = end.qp.endpoint().unwrap();
    if own.lid() != 0 {
        return say_skipped("InfiniBand resolves no GIDs");
    }
    // Of another address family, so that nothing is sent to look for it.
    let peer = Endpoint::new("fe80::1234".parse().unwrap(), 0, 1, 1);
    let local = own.gid().to_ip().to_string();
    fails_with(
        end.qp.connect(&peer),
        &["INIT to RTR", "fe80::1234", &local],
    );
}

fn queues_of_another_context_are_refused(rig: &Rig) {
    fails_with(rig.a.pd.create_qp(&rig.b.cq(1)), &["another context"]);
    let channel = rig.b.context.create_channel().unwrap();
    let built = rig.a.context.cq_builder(1).channel(&channel).build();
    fails_with(built, &["another context"]);
}

fn side(change: impl FnOnce(&mut uverbs_emulator::Config)) -> Side {
    Side::new(mlx5_with(change).open().unwrap())
}

#[test]
fn mlx5_path_mtu_is_the_smaller_one_and_never_more_than_the_ports() {
    let (small, large) = (
        side(|config| config.mtu = 1024),
        side(|config| config.mtu = 4096),
    );
    let (a, b) = (small.end::<Rc>(|qp| qp), large.end::<Rc>(|qp| qp));
    let options = ConnectOptions::new().mtu(Mtu::Bytes2048);
    fails_with(
        a.qp.connect_with(&b.qp.endpoint().unwrap(), &options),
        &["2048", "1024"],
    );
    connect(&a.qp, &b.qp);
    assert_eq!(b.qp.query().unwrap().path_mtu(), Some(Mtu::Bytes1024));
}

#[test]
fn mlx5_defaults_pass_over_a_dead_port_and_unroutable_gids() {
    let awkward = side(|config| (config.uncabled_first_port, config.full_gid_table) = (true, true));
    let (mut a, mut b) = (awkward.end::<Rc>(|qp| qp), side(|_| ()).end::<Rc>(|qp| qp));
    connect(&a.qp, &b.qp);
    b.qp.post_recv(1, ()).unwrap();
    a.qp.post_send(Request::send(())).unwrap();
    done(&mut b.cq, 1);
    fails_with(
        awkward.end::<Rc>(|qp| qp.port(1)).qp.endpoint(),
        &["port 1", "down"],
    );
}

#[test]
fn mlx5_queues_that_cannot_be_pinned_name_the_memlock_limit() {
    let tight = side(|config| config.memlock = Some(64 << 10));
    let cures = ["memlock", "ulimit", "bytes"];
    fails_with(tight.context.create_cq(10_000), &cures);
    fails_with(
        tight
            .pd
            .qp_builder(&tight.cq(1))
            .send_depth(4096)
            .build::<Rc>(),
        &cures,
    );
    fails_with(tight.pd.create_srq(10_000, 1), &cures);
}
