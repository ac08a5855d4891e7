//! A random command for each verb. Its flaws are those that the kernel's common layer must catch.

use std::os::fd::{AsFd, AsRawFd};

use uverbs_abi::ioctl::method;
use uverbs_abi::verbs::*;
use uverbs_providers::{CqRequest, DriverData, QpRequest, QpSize, Service, SrqSize};

use super::call::Argument::{self, Fd, Handle, New};
use super::call::{Call, Dice, NO_HANDLE};
use super::rig::{Outcome, Rig};
use crate::Capabilities;
use crate::command::handle::Kind;

/// Gives `None` if the device lacks the verb.
type Attempt = fn(&Rig, &mut Dice) -> Option<Outcome>;

macro_rules! all {
    ($($verb:ident)*) => {
        pub(super) const ALL: &[(&str, Attempt)] = &[$((stringify!($verb), $verb)),*];
    };
}

all! {
    query_device query_port query_gid alloc_pd reg_mr alloc_mw create_cq create_qp create_srq
    create_ah modify_qp query_qp modify_srq query_srq
}

/// A bit that no set of flags has.
const NO_FLAG: u32 = 1 << 18;

fn port(dice: &mut Dice) -> u8 {
    let absent = dice.pick(&[0, 2, u8::MAX]);
    dice.or(1, "no such port", absent)
}

fn pd(rig: &Rig, dice: &mut Dice) -> u32 {
    let other = dice.pick(&[NO_HANDLE, rig.cq.handle().kernel_handle().unwrap()]);
    dice.or(rig.pd.handle(), "no PD", other)
}

fn query_device(rig: &Rig, dice: &mut Dice) -> Option<Outcome> {
    Some(rig.run(Call::write(QueryDevice::default()).garbled(dice)))
}

fn query_port(rig: &Rig, dice: &mut Dice) -> Option<Outcome> {
    use method::query_port::*;
    let arguments = [
        (PORT_NUM, Argument::of(u64::from(port(dice)))),
        (RESP, Argument::room::<QueryPortRespEx>()),
    ];
    Some(rig.run(Call::new(ID, arguments).garbled(dice)))
}

fn query_gid(rig: &Rig, dice: &mut Dice) -> Option<Outcome> {
    use method::query_gid_entry::*;
    let arguments = [
        (PORT, Argument::of(u64::from(port(dice)))),
        (
            GID_INDEX,
            Argument::of(dice.or(0u64, "past the table", 1 << 20)),
        ),
        (FLAGS, Argument::of(dice.or(0, "unknown flag", NO_FLAG))),
        (RESP_ENTRY, Argument::room::<GidEntry>()),
    ];
    Some(rig.run(Call::new(ID, arguments).garbled(dice)))
}

fn alloc_pd(rig: &Rig, dice: &mut Dice) -> Option<Outcome> {
    let call = Call::write(AllocPd::default()).garbled(dice);
    Some(rig.create_with_provider(Kind::Pd, call, |submit| {
        let _ = rig
            .context
            .provider()
            .alloc_pd(&mut |data| Err(submit(data)));
    }))
}

fn reg_mr(rig: &Rig, dice: &mut Dice) -> Option<Outcome> {
    let remote = AccessFlags::REMOTE_READ | AccessFlags::REMOTE_WRITE | AccessFlags::REMOTE_ATOMIC;
    let options = remote | AccessFlags::RELAXED_ORDERING;
    let access = AccessFlags::LOCAL_WRITE.bits() | dice.random.u32(..) & options.bits();
    let access = dice.or(
        access,
        "remote write alone",
        AccessFlags::REMOTE_WRITE.bits(),
    );
    let start = rig.pages.start().addr().get() as u64 + dice.random.u64(..1 << 15);
    let command = RegMr {
        response: 0,
        start,
        length: dice.random.u64(1..1 << 15),
        hca_va: start + dice.or(0, "iova at another page offset", 1),
        pd_handle: pd(rig, dice),
        access_flags: access | dice.or(0, "unknown flag", NO_FLAG),
    };
    Some(rig.create(
        Kind::Mr,
        Call::write(command).garbled(dice),
        DriverData::default(),
    ))
}

fn alloc_mw(rig: &Rig, dice: &mut Dice) -> Option<Outcome> {
    let mw_type = dice.pick(MwType::ALL).raw();
    let command = AllocMw {
        pd_handle: pd(rig, dice),
        mw_type: dice.or(mw_type, "no such type", 3),
        ..AllocMw::default()
    };
    let call = Call::write(command).garbled(dice);
    let capabilities = rig.context.attributes().capabilities();
    capabilities
        .contains(Capabilities::MEMORY_WINDOWS)
        .then(|| {
            rig.create_with_provider(Kind::Mw, call, |submit| {
                let _ = rig
                    .context
                    .provider()
                    .alloc_mw(&mut |data| Err(submit(data)));
            })
        })
}

fn create_cq(rig: &Rig, dice: &mut Dice) -> Option<Outcome> {
    use method::create_cq::*;
    let request = CqRequest::new((1 << dice.random.u32(1..10)) - 1);
    let mut arguments = vec![
        (HANDLE, New),
        (CQE, Argument::of(request.entries)),
        (USER_HANDLE, Argument::of(dice.random.u64(..))),
        (
            COMP_VECTOR,
            Argument::of(dice.or(0u32, "no such vector", 1 << 20)),
        ),
        (FLAGS, Argument::of(dice.or(0, "unknown flag", NO_FLAG))),
        (RESP_CQE, Argument::room::<u32>()),
    ];
    if dice.random.bool() {
        arguments.push((COMP_CHANNEL, Fd(rig.channel.as_fd().as_raw_fd())));
    }
    let call = Call::new(ID, arguments).garbled(dice);
    Some(rig.create_with_provider(Kind::Cq, call, |submit| {
        let _ = rig
            .context
            .provider()
            .create_cq(&request, &mut |_, data| Err(submit(data)));
    }))
}

fn create_qp(rig: &Rig, dice: &mut Dice) -> Option<Outcome> {
    use method::create_qp::*;
    let (service, transport) = dice.pick(&[
        (Service::Rc, QpType::Rc),
        (Service::Uc, QpType::Uc),
        (Service::Ud, QpType::Ud),
    ]);
    let cap = QpCap {
        max_send_wr: 1 << dice.random.u32(..8),
        max_recv_wr: 1 << dice.random.u32(4..8),
        max_send_sge: dice.random.u32(1..4),
        max_recv_sge: 1 << dice.random.u32(..3),
        max_inline_data: dice.random.u32(..64),
    };
    let flags = dice.random.u32(..) & QpCreateFlags::SQ_SIG_ALL.bits();
    let cq = rig.cq.handle().kernel_handle().unwrap();
    let arguments = [
        (HANDLE, New),
        (PD_HANDLE, Handle(pd(rig, dice))),
        (
            SEND_CQ_HANDLE,
            Handle(dice.or(cq, "a PD for a CQ", rig.pd.handle())),
        ),
        (RECV_CQ_HANDLE, Handle(cq)),
        (USER_HANDLE, Argument::of(dice.random.u64(..))),
        (CAP, Argument::of(cap)),
        (
            TYPE,
            Argument::of(dice.or(u64::from(transport.raw()), "no such type", 77)),
        ),
        (
            FLAGS,
            Argument::of(flags | dice.or(0, "unknown flag", NO_FLAG)),
        ),
        (RESP_CAP, Argument::room::<QpCap>()),
        (RESP_QP_NUM, Argument::room::<u32>()),
    ];
    let request = QpRequest {
        service,
        size: QpSize {
            max_send_wr: cap.max_send_wr,
            max_recv_wr: cap.max_recv_wr,
            max_send_sge: cap.max_send_sge,
            max_recv_sge: cap.max_recv_sge,
            max_inline: cap.max_inline_data,
        },
        ops: uverbs_providers::Ops::all(),
        as_stock: false,
        device_max_sge: rig.context.attributes().max_sge(),
        srq: None,
        scatter_to_cqe: false,
        scatter_answers: false,
        thread: None,
    };
    Some(
        rig.create_with_provider(Kind::Qp, Call::new(ID, arguments).garbled(dice), |submit| {
            let _ = rig
                .pd
                .provider()
                .unwrap()
                .create_qp(&request, &mut |_, data| Err(submit(data)));
        }),
    )
}

fn create_srq(rig: &Rig, dice: &mut Dice) -> Option<Outcome> {
    use method::create_srq::*;
    let size = SrqSize {
        max_wr: (1 << dice.random.u32(2..8)) - 1,
        max_sge: dice.pick(&[1, 3]),
    };
    let arguments = [
        (HANDLE, New),
        (PD_HANDLE, Handle(pd(rig, dice))),
        (
            TYPE,
            Argument::of(dice.or(u64::from(SrqType::Basic.raw()), "no such type", 77)),
        ),
        (USER_HANDLE, Argument::of(dice.random.u64(..))),
        (MAX_WR, Argument::of(size.max_wr)),
        (MAX_SGE, Argument::of(size.max_sge)),
        (LIMIT, Argument::of(0u32)),
        (RESP_MAX_WR, Argument::room::<u32>()),
        (RESP_MAX_SGE, Argument::room::<u32>()),
    ];
    Some(rig.create_with_provider(
        Kind::Srq,
        Call::new(ID, arguments).garbled(dice),
        |submit| {
            let _ = rig
                .pd
                .provider()
                .unwrap()
                .create_srq(size, &mut |_, data| Err(submit(data)));
        },
    ))
}

fn create_ah(rig: &Rig, dice: &mut Dice) -> Option<Outcome> {
    let mut attr = rig.address.traffic_class(dice.random.u8(..)).raw();
    attr.port_num = port(dice);
    attr.is_global = dice.or(1, "RoCE without a GID", 0);
    attr.grh.sgid_index = dice.or(attr.grh.sgid_index, "empty GID slot", 7);
    let command = CreateAh {
        pd_handle: pd(rig, dice),
        attr,
        ..CreateAh::default()
    };
    let data = DriverData {
        input: &[],
        output: &mut [0; 32],
    };
    Some(rig.create(Kind::Ah, Call::write(command).garbled(dice), data))
}

fn modify_qp(rig: &Rig, dice: &mut Dice) -> Option<Outcome> {
    use QpState::{Err, Init, Reset, Rtr, Rts};
    let (transport, qp) = &rig.qps[dice.random.usize(..rig.qps.len())];
    let command = |to: QpState, mask: QpAttrMask, dice: &mut Dice| ModifyQp {
        dest: rig.address.qp_dest(),
        qp_handle: qp.kernel_handle().unwrap(),
        attr_mask: (mask | QpAttrMask::STATE).bits(),
        qkey: dice.random.u32(..1 << 31),
        rq_psn: dice.random.u32(..1 << 24),
        sq_psn: dice.random.u32(..1 << 24),
        dest_qp_num: dice.random.u32(2..1 << 24),
        qp_state: to.raw(),
        path_mtu: dice.pick(&[Mtu::Mtu256, Mtu::Mtu512, Mtu::Mtu1024]).raw(),
        max_rd_atomic: dice.random.u8(..=4),
        // Never varied: when this grows on a reused QP, the rxe of Linux 5.10 can crash.
        max_dest_rd_atomic: 4,
        min_rnr_timer: dice.random.u8(..32),
        port_num: 1,
        timeout: dice.random.u8(..32),
        retry_cnt: dice.random.u8(..8),
        rnr_retry: dice.random.u8(..8),
        ..ModifyQp::default()
    };

    let mut from = Reset;
    for &to in &[Reset, Init, Rtr, Rts][..dice.random.usize(1..=4)] {
        let required = transition(*transport, from, to).unwrap().required;
        rig.run(Call::write(command(to, required, dice))).unwrap();
        from = to;
    }

    let to = dice.pick(&[Reset, Init, Rtr, Rts, Err]);
    let rule = transition(*transport, from, to).unwrap_or_else(|| {
        dice.flaw = Some(format!("{from:?} to {to:?}"));
        Transition::default()
    });
    // Whether a second path can be had is up to the driver.
    let optional = rule.optional - QpAttrMask::ALT_PATH - QpAttrMask::PATH_MIG_STATE;
    let mut mask = rule.required | optional & QpAttrMask::from_bits_retain(dice.random.u32(..));
    let stray = dice.pick(&Vec::from_iter(rule.forbidden(QpAttrMask::all())));
    if dice.spoil(&format!("{stray:?} too")) {
        mask |= stray;
    } else if let Some(needed) = dice.random.choice(Vec::from_iter(rule.required))
        && dice.spoil(&format!("without {needed:?}"))
    {
        mask -= needed;
    }
    let mut command = ModifyQp {
        cur_qp_state: from.raw(),
        ..command(to, mask, dice)
    };
    command.qp_state = dice.or(command.qp_state, "no such state", 9);
    if mask.contains(QpAttrMask::PORT) {
        command.port_num = port(dice);
    }
    Some(rig.run(Call::write(command).garbled(dice)))
}

fn query_qp(rig: &Rig, dice: &mut Dice) -> Option<Outcome> {
    let qp = &rig.qps[dice.random.usize(..rig.qps.len())].1;
    let command = QueryQp {
        response: 0,
        qp_handle: dice.or(
            qp.kernel_handle().unwrap(),
            "a PD for a QP",
            rig.pd.handle(),
        ),
        attr_mask: dice.random.u32(..) & (QpAttrMask::all() - QpAttrMask::RATE_LIMIT).bits(),
    };
    Some(rig.run(Call::write(command).garbled(dice)))
}

fn srq(rig: &Rig, dice: &mut Dice) -> u32 {
    dice.or(
        rig.srq.handle().kernel_handle().unwrap(),
        "a PD for an SRQ",
        rig.pd.handle(),
    )
}

fn modify_srq(rig: &Rig, dice: &mut Dice) -> Option<Outcome> {
    let limit = dice.random.u32(..8);
    let command = ModifySrq {
        srq_handle: srq(rig, dice),
        attr_mask: SrqAttrMask::LIMIT.bits(),
        max_wr: 0,
        srq_limit: dice.or(limit, "limit past the depth", 1 << 20),
    };
    let data = DriverData {
        input: rig.context.provider().modify_srq_input(),
        output: &mut [],
    };
    Some(
        Call::write(command)
            .garbled(dice)
            .submit(rig.context.channel(), data)
            .map(drop),
    )
}

fn query_srq(rig: &Rig, dice: &mut Dice) -> Option<Outcome> {
    let command = QuerySrq {
        srq_handle: srq(rig, dice),
        ..QuerySrq::default()
    };
    Some(rig.run(Call::write(command).garbled(dice)))
}
