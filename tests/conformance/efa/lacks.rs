//! What an EFA lacks fails with a clear error.

use uverbs::memory::{Access, WindowType};
use uverbs::{ErrorKind, PostErrorKind, Rc, Result, Srd, Uc, Ud};

use super::ends;
use crate::rig::{Kind, Rig};
use crate::support::fails_with;

on_efa!(
    missing_verbs_are_not_supported,
    requests_take_no_flags,
    sizes_past_the_adapter_name_the_limit,
);

#[track_caller]
fn is_unsupported<T>(outcome: Result<T>) {
    let error = fails_with(outcome, &["not supported on this device"]);
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

fn missing_verbs_are_not_supported(rig: &Rig) {
    let (pd, mut cq) = (&rig.a.pd, rig.a.cq(16));
    is_unsupported(pd.qp_builder(&cq).build::<Rc>());
    is_unsupported(pd.qp_builder(&cq).build::<Uc>());
    is_unsupported(pd.create_srq(4, 1));
    is_unsupported(pd.alloc_mw(WindowType::One));
    is_unsupported(pd.alloc_volatile(8, Access::REMOTE_ATOMIC));
    is_unsupported(cq.resize(64));
    is_unsupported(cq.arm_solicited());
    let datagrams = pd.qp_builder(&cq).build::<Ud>().unwrap();
    is_unsupported(datagrams.attach_multicast([0xff; 16].into(), 0xc001));
}

fn requests_take_no_flags(rig: &Rig) {
    let (mut a, _b, to_b) = ends(rig, |qp| qp);
    for request in [to_b.send(()).unsignaled(), to_b.send(()).solicited()] {
        let refused = fails_with(a.qp.post_send(request), &["unsignalled, solicited"]);
        assert_eq!(refused.kind(), PostErrorKind::UnsupportedFlag);
    }
    assert_eq!(a.qp.send_queue().free_slots(), a.qp.limits().send_depth);
}

fn sizes_past_the_adapter_name_the_limit(rig: &Rig) {
    let (cq, deepest) = (rig.a.cq(16), rig.a.context.attributes().max_qp_wr());
    let builder = || rig.a.pd.qp_builder(&cq);
    fails_with(
        builder().send_depth(deepest + 1).build::<Srd>(),
        &["send queue", "4096"],
    );
    fails_with(
        builder().max_send_sge(3).build::<Srd>(),
        &["in a send", "2"],
    );
    let wide = builder().max_recv_sge(2);
    fails_with(
        wide.clone().recv_depth(20_000).build::<Srd>(),
        &["receive queue", "16384"],
    );
    wide.recv_depth(2 * deepest).build::<Srd>().unwrap();
}

#[test]
fn other_devices_have_no_srd() {
    for kind in [Kind::Mlx5, Kind::Tavor] {
        let side = Rig::new(kind).a;
        let outcome = side.pd.qp_builder(&side.cq(16)).build::<Srd>();
        fails_with(outcome, &["SRD", "not supported on this device"]);
    }
}
