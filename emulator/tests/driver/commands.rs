//! The checks of the uverbs core, which hold for every driver.

use uverbs_abi::ioctl::method::{self, invoke_write};
use uverbs_abi::ioctl::{AttrId, MethodId, UHW_OUT};
use uverbs_abi::verbs::{
    AllocPd, AttachMcast, DetachMcast, ModifyQp, Mtu, QpAttrMask, QpState, QpType, QueryDevice,
    WriteOpcode,
};
use uverbs_emulator::{Attachment, Call, Errno};

use crate::Loop;
use crate::client::rig::Rig;

#[test]
fn a_file_gets_one_context_and_nothing_before_it() {
    let mut rig = Rig::bare(|_| ());
    let opcode = u64::from(WriteOpcode::QueryDevice.raw());
    let probe = rig
        .call(invoke_write::ID)
        .input(invoke_write::WRITE_CMD, &opcode);
    assert_eq!(probe.run().err(), Some(Errno::NOSPC));
    assert_eq!(rig.write(QueryDevice::default()), Err(Errno::INVAL));
    assert_eq!(rig.file.mmap(0, 4096).err(), Some(Errno::INVAL));
    rig.context(|_| ()).unwrap();
    assert_eq!(rig.context(|_| ()), Err(Errno::INVAL));
    assert_eq!(rig.write(QueryDevice::default()).unwrap().phys_port_cnt, 1);
}

#[test]
fn unknown_methods_attributes_and_surplus_bytes_are_refused() {
    let mut rig = Rig::new(|_| ());
    let unknown = MethodId {
        object: 99,
        method: 0,
    };
    assert_eq!(rig.call(unknown).run().err(), Some(Errno::PROTONOSUPPORT));
    let extra = rig.begin(&AllocPd::default()).handle(AttrId(77), 0);
    assert_eq!(extra.run().err(), Some(Errno::PROTONOSUPPORT));
    for (surplus, refusal) in [(0, None), (1, Some(Errno::OPNOTSUPP))] {
        let call = rig
            .call(invoke_write::ID)
            .output::<u32>(invoke_write::CORE_OUT);
        let call = call.input(
            invoke_write::WRITE_CMD,
            &u64::from(WriteOpcode::AllocPd.raw()),
        );
        let call = call.input(invoke_write::CORE_IN, &[0u64, surplus]);
        assert_eq!(call.output::<u32>(UHW_OUT).run().err(), refusal);
    }
}

#[test]
fn an_object_whose_response_cannot_be_written_is_destroyed_again() {
    let mut rig = Rig::new(|_| ());
    let call = rig
        .call(invoke_write::ID)
        .attr(invoke_write::CORE_OUT, 4, 8);
    let call = call.input(
        invoke_write::WRITE_CMD,
        &u64::from(WriteOpcode::AllocPd.raw()),
    );
    let call = call.input(invoke_write::CORE_IN, &AllocPd::default());
    assert_eq!(call.output::<u32>(UHW_OUT).run().err(), Some(Errno::FAULT));
    assert_eq!(rig.device.counters().objects, 0);
}

#[test]
fn an_object_in_use_stays_and_a_handle_has_one_kind() {
    let Loop {
        mut rig,
        pd,
        cq,
        qp,
        ..
    } = Loop::new(|_| ());
    assert_eq!(rig.destroy(&method::destroy_pd::SPEC, pd), Err(Errno::BUSY));
    assert_eq!(
        rig.destroy(&method::destroy_cq::SPEC, cq.handle),
        Err(Errno::BUSY)
    );
    assert_eq!(
        rig.destroy(&method::destroy_mr::SPEC, qp.handle),
        Err(Errno::INVAL)
    );
    assert_eq!(rig.destroy(&method::destroy_qp::SPEC, qp.handle), Ok(0));
    assert_eq!(
        rig.destroy(&method::destroy_qp::SPEC, qp.handle),
        Err(Errno::NOENT)
    );
    assert_eq!(rig.destroy(&method::destroy_cq::SPEC, cq.handle), Ok(0));
}

#[test]
fn modify_checks_the_transition_and_each_value() {
    use QpState::{Init, Reset, Rtr, Rts};
    let Loop {
        mut rig, pd, cq, ..
    } = Loop::new(|config| config.mtu = 2048);
    let qp = rig.qp(QpType::Rc, (pd, cq, None), |_| ()).unwrap();
    let [init, rtr, rts] = [(Reset, Init), (Init, Rtr), (Rtr, Rts)]
        .map(|(from, to)| rig.step(qp, QpType::Rc, from, to));
    let refuse = |rig: &mut Rig, mut request: ModifyQp, change: fn(&mut ModifyQp)| {
        change(&mut request);
        assert_eq!(rig.write(request), Err(Errno::INVAL), "{request:?}");
    };
    refuse(&mut rig, rtr, |_| ());
    refuse(&mut rig, init, |init| {
        init.attr_mask ^= QpAttrMask::PORT.bits()
    });
    refuse(&mut rig, init, |init| {
        init.attr_mask |= QpAttrMask::QKEY.bits()
    });
    refuse(&mut rig, init, |init| init.port_num = 2);
    refuse(&mut rig, init, |init| init.pkey_index = 1);
    refuse(&mut rig, init, |init| init.qp_state = 7);
    rig.write(init).unwrap();
    refuse(&mut rig, rtr, |rtr| rtr.path_mtu = Mtu::Mtu4096.raw());
    refuse(&mut rig, rtr, |rtr| rtr.max_dest_rd_atomic = 17);
    refuse(&mut rig, rtr, |rtr| rtr.dest.port_num = 0);
    refuse(&mut rig, rtr, |rtr| rtr.dest.sgid_index = 200);
    refuse(&mut rig, rtr, |rtr| rtr.dest.static_rate = 1);
    rig.write(rtr).unwrap();
    refuse(&mut rig, rts, |rts| rts.max_rd_atomic = 17);
    rig.write(rts).unwrap();
}

#[test]
fn roce_needs_a_global_route_from_a_gid_that_reaches_something() {
    let mut rig = Rig::new(|config| {
        config.attachment = Attachment::Roce(None);
        config.full_gid_table = true;
    });
    let (pd, cq) = (rig.pd(), rig.cq(None, |_| ()).unwrap());
    let qp = rig.qp(QpType::Uc, (pd, cq, None), |_| ()).unwrap();
    rig.write(rig.step(qp, QpType::Uc, QpState::Reset, QpState::Init))
        .unwrap();
    let mut rtr = rig.step(qp, QpType::Uc, QpState::Init, QpState::Rtr);
    for (is_global, sgid_index, outcome) in [
        (0, 3, Err(Errno::INVAL)),
        (1, 1, Err(Errno::TIMEDOUT)),
        (1, 4, Err(Errno::NODATA)),
        (1, 3, Ok(())),
    ] {
        (rtr.dest.is_global, rtr.dest.sgid_index) = (is_global, sgid_index);
        assert_eq!(rig.write(rtr), outcome);
    }
}

#[test]
fn a_multicast_group_holds_datagram_queue_pairs_only_and_keeps_them() {
    let Loop {
        mut rig,
        pd,
        cq,
        qp,
        ..
    } = Loop::new(|config| config.limits.max_mcast_groups = 1);
    let qp_handle = rig.qp(QpType::Ud, (pd, cq, None), |_| ()).unwrap().handle;
    let (gid, mlid) = ([0xff; 16], 0xc001);
    let join = AttachMcast {
        gid,
        qp_handle,
        mlid,
        reserved: 0,
    };
    assert_eq!(
        rig.write(AttachMcast {
            qp_handle: qp.handle,
            ..join
        }),
        Err(Errno::INVAL)
    );
    assert_eq!(
        rig.write(AttachMcast { mlid: 1, ..join }),
        Err(Errno::INVAL)
    );
    assert_eq!(
        rig.write(AttachMcast {
            gid: [1; 16],
            ..join
        }),
        Err(Errno::INVAL)
    );
    rig.write(join).unwrap();
    let mut second = join;
    second.gid[15] = 0;
    assert_eq!(rig.write(second), Err(Errno::NOMEM));
    assert_eq!(
        rig.destroy(&method::destroy_qp::SPEC, qp_handle),
        Err(Errno::BUSY)
    );
    let leave = DetachMcast {
        gid,
        qp_handle,
        mlid,
        reserved: 0,
    };
    assert_eq!(
        [rig.write(leave), rig.write(leave)],
        [Ok(()), Err(Errno::INVAL)]
    );
    assert_eq!(rig.destroy(&method::destroy_qp::SPEC, qp_handle), Ok(0));
}

#[test]
fn the_chosen_command_fails_once_and_without_effect() {
    let mut rig = Rig::new(|_| ());
    rig.device.fail(Call::Command, 1, Errno::NOMEM);
    let outcomes = [(); 3].map(|()| rig.write(AllocPd::default()).err());
    assert_eq!(outcomes, [None, Some(Errno::NOMEM), None]);
    assert_eq!(rig.device.counters().objects, 2);
    assert!(!rig.device.cancel_failures());
}

#[test]
fn limits_are_enforced_and_numbers_can_come_back_at_once() {
    let Loop {
        mut rig,
        pd,
        cq,
        qp,
        ..
    } = Loop::new(|config| {
        config.limits.max_qp = 1;
        config.reuse_qp_numbers = true;
    });
    assert_eq!(
        rig.qp(QpType::Rc, (pd, cq, None), |_| ()).err(),
        Some(Errno::NOMEM)
    );
    rig.destroy(&method::destroy_qp::SPEC, qp.handle).unwrap();
    assert_eq!(
        rig.qp(QpType::Rc, (pd, cq, None), |_| ()).unwrap().number,
        qp.number
    );
}
