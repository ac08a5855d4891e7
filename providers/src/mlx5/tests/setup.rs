//! Sizes, registers, and answers of the kernel that make no sense.

use uverbs_abi::mlx5::command::{ContextFeatures, CqFlags, CreateCq, CreateCqResponse, QpFlags};
use uverbs_abi::mlx5::mmap::Command;

use super::*;

#[test]
fn the_inline_limit_is_named_and_can_be_had() {
    let device = Device::new();
    for service in [Service::Rc, Service::Ud] {
        let refused = device.create_qp(
            service,
            QpSize {
                max_inline: !0,
                ..SIZE
            },
            None,
            0,
        );
        let Err(Error::Limit {
            what: INLINE_DATA,
            limit,
            ..
        }) = refused
        else {
            panic!("no limit was named");
        };
        let max_inline = limit as u32;
        assert_eq!(
            device
                .qp(service, QpSize { max_inline, ..SIZE })
                .parts
                .size
                .max_inline,
            max_inline
        );
    }
}

#[test]
fn records_have_a_cache_line_each_and_come_back_zeroed() {
    let device = Device::new();
    let mut qps: Vec<_> = (0..70).map(|_| device.qp(Service::Rc, SIZE)).collect();
    let mut lines: Vec<_> = qps.iter().map(|qp| qp.command.db_addr / 64).collect();
    lines.sort_unstable();
    lines.dedup();
    assert_eq!(lines.len(), qps.len());
    let mut last = qps.pop().unwrap();
    last.post(Op::Send, Data::Inline(&[]));
    let address = last.command.db_addr;
    drop(last);
    let next = device.qp(Service::Rc, SIZE);
    assert_eq!((next.command.db_addr, load::<u64>(address)), (address, 0));
}

#[test]
fn a_register_is_used_again_once_its_qp_is_gone() {
    let device = Device::new();
    (0..40).for_each(|_| drop(device.qp(Service::Rc, SIZE)));
    assert_eq!(device.kernel.uars.load(Ordering::Relaxed), 2);
}

#[test]
fn when_uars_run_out_qps_ring_the_registers_at_hand() {
    let with = |limit| {
        Device::on(
            Kernel {
                uar_limit: Some(limit),
                ..Kernel::default()
            },
            connectx(),
        )
    };
    assert!(with(0).is_err());
    // One page for CQs and plain doorbells, then two of dedicated registers, then shared ones.
    for (limit, expected) in [
        (1, [0; 7]),
        (2, [1, 1, 0, 0, 0, 0, 0]),
        (4, [1, 1, 2, 2, 3, 3, 3]),
    ] {
        let device = with(limit).unwrap();
        let mut qps = [(); 7].map(|()| device.qp(Service::Rc, SIZE));
        assert_eq!(qps.each_ref().map(|qp| qp.command.bfreg_index), expected);
        let last = &mut qps[6];
        let tag = last.post(Op::Write(REMOTE), Data::Inline(&[]));
        assert_eq!(
            load::<[u8; 8]>(device.register(last))[..],
            last.fetch(tag, 8)
        );
    }
}

#[test]
fn a_thread_domain_has_a_register_to_itself_for_as_long_as_it_is_used() {
    let mut device = Device::new();
    let mut pages_of_a_new_thread = || {
        device.thread = None;
        device.thread = device.adapter.alloc_td().unwrap();
        let qps = [(); 20].map(|()| device.qp(Service::Rc, SIZE));
        let page = qps[0].command.bfreg_index;
        assert!(qps.iter().all(|qp| qp.command.bfreg_index == page));
        (page, qps)
    };
    let [first, second, third] = [(); 3].map(|()| pages_of_a_new_thread());
    assert_eq!([first.0, second.0, third.0], [1, 1, 2]);
    drop(first);
    assert_eq!(pages_of_a_new_thread().0, 1);
    device.thread = None;
    assert_eq!(device.qp(Service::Rc, SIZE).command.bfreg_index, 3);
}

#[test]
fn a_uar_past_16_bits_reaches_a_cq_as_an_attribute() {
    for (id, field, attribute) in [
        (0xffff, 0xffff, None),
        (0x1_0000, 0, Some((0x1002, 0x1_0000))),
    ] {
        let device = Device::on(
            Kernel {
                uars: id.into(),
                ..Kernel::default()
            },
            connectx(),
        )
        .unwrap();
        let request = CqRequest::new(4);
        let submit = &mut |entries, data: DriverData<'_>| {
            let command: CreateCq = answer(data, CreateCqResponse::default());
            assert_eq!(command.uar_page_index, field);
            assert_eq!(
                command.flags.contains(CqFlags::UAR_PAGE_INDEX),
                attribute.is_none()
            );
            Ok(CqCreated { handle: 1, entries })
        };
        device.adapter.create_cq(&request, submit).unwrap();
        assert_eq!(device.adapter.create_cq_attribute(), attribute);
    }
}

#[test]
fn with_static_uars_the_kernel_assigns_the_register() {
    let device = Device::open(AllocContextResponse {
        tot_bfregs: 16,
        ..connectx()
    })
    .unwrap();
    let mut qp = device
        .create_qp(Service::Rc, SIZE, None, 7 * 4 + 1)
        .unwrap();
    assert!(!qp.command.flags.contains(QpFlags::UAR_PAGE_INDEX));
    let tag = qp.post(Op::Write(REMOTE), Data::Inline(&[]));
    let page = device.page(Command::RegularPage.offset(7, PAGE));
    assert_eq!(
        load::<[u8; 32]>(page + (BLUEFLAME_OFFSET + REGISTER_SIZE) as u64)[..],
        qp.fetch(tag, 32)
    );
    for index in [2, 8 * 4, !0] {
        assert!(matches!(
            device.create_qp(Service::Rc, SIZE, None, index),
            Err(Error::Malformed { .. })
        ));
    }
}

#[test]
fn without_write_combining_only_doorbells_are_written() {
    let device = Device::open(AllocContextResponse {
        bf_reg_size: 0,
        ..connectx()
    })
    .unwrap();
    let mut qp = device.qp(Service::Rc, SIZE);
    for _ in 0..2 {
        let tag = qp.post(Op::Write(REMOTE), Data::Inline(&[]));
        assert_eq!(
            load::<[u8; 16]>(device.register(&qp))[..],
            [qp.fetch(tag, 8), vec![0; 8]].concat()
        );
    }
}

#[test]
fn the_clock_is_read_where_the_kernel_says() {
    assert!(matches!(
        Device::new().adapter.read_clock(),
        Err(Error::Unsupported(_))
    ));
    let comp_mask = ContextFeatures::CORE_CLOCK_OFFSET;
    let device = Device::open(AllocContextResponse {
        comp_mask,
        hca_core_clock_offset: 0x1008,
        ..connectx()
    })
    .unwrap();
    assert_eq!(device.adapter.read_clock().unwrap(), 0);
    store(
        device.page(Command::CoreClock.offset(0, PAGE)) + 8,
        0x1_0000_0002_u64.to_be(),
    );
    assert_eq!(device.adapter.read_clock().unwrap(), 0x1_0000_0002);
}

#[test]
fn absurd_answers_give_an_error_or_rings_that_hold_what_was_granted() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut made = 0;
    for _ in 0..3_000 {
        let mut number = |bits| random.u32(..) >> random.u32(bits..32);
        let mut response = connectx();
        for _ in 0..3 {
            let at = number(0) as usize % (size_of_val(&response) / 4) * 4;
            number(0)
                .write_to_prefix(&mut response.as_mut_bytes()[at..])
                .unwrap();
        }
        let Ok(device) = Device::open(response) else {
            continue;
        };
        let _ = device.adapter.read_clock();
        let size = QpSize {
            max_send_wr: number(24) + 1,
            max_recv_wr: number(16),
            max_send_sge: number(26),
            max_recv_sge: number(26),
            max_inline: number(22),
        };
        let Ok(mut qp) = device.create_qp(Service::Rc, size, None, number(26)) else {
            continue;
        };
        let granted = qp.parts.size;
        assert!(granted.max_send_wr >= size.max_send_wr && granted.max_inline >= size.max_inline);
        let bytes = vec![0xee; granted.max_inline as usize];
        (0..granted.max_send_wr).for_each(|_| _ = qp.post(Op::Write(REMOTE), Data::Inline(&bytes)));
        assert!(qp.post(Op::Send, Data::Inline(&[])) <= qp.command.sq_wqe_count);
        made += 1;
    }
    assert!(made > 500, "only {made} QPs were made");
}
