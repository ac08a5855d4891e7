//! Sizes, registers, and answers of the kernel that make no sense.

use uverbs_abi::mlx5::command::{ContextFeatures, QpFlags};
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
