//! The checks that `mlx5_ib` and the firmware make of the driver-private data and mmap offsets.

use rustix::param::page_size;
use uverbs_abi::ioctl::method::{free_dm, get_context};
use uverbs_abi::ioctl::{AttrId, MethodId, UHW_IN};
use uverbs_abi::mlx5::command::{
    AllocContext, AllocMw, ContextFlags, CqFlags, CreateCq, CreateQp, CreateSrq, LibraryCaps,
    ModifyQp, NO_USER_INDEX, QpFlags, ResizeCq,
};
use uverbs_abi::mlx5::ioctl::uar;
use uverbs_abi::mlx5::mmap::Command;
use uverbs_abi::verbs::{self, QpState, QpType};
use uverbs_emulator::Errno;

use crate::Loop;
use crate::client::rig::Rig;

/// A change to valid private data, and how the driver answers it.
type Case<T> = (fn(&mut T), Errno);

fn map(rig: &Rig, command: Command, index: u16) -> Result<(), Errno> {
    rig.file
        .mmap(command.offset(index, page_size()), page_size())
        .map(drop)
}

/// Returns the page id and the mmap offset.
fn alloc_uar(rig: &mut Rig, kind: u64) -> Result<(u32, u64), Errno> {
    let [id, offset] = [uar::ALLOC_PAGE_ID, uar::ALLOC_MMAP_OFFSET].map(AttrId);
    let call = rig.call(MethodId {
        object: uar::OBJECT,
        method: uar::ALLOC,
    });
    let call = call
        .handle(AttrId(uar::ALLOC_HANDLE), 0)
        .input(AttrId(uar::ALLOC_TYPE), &kind);
    let call = call.output::<u32>(AttrId(uar::ALLOC_MMAP_LENGTH));
    let reply = call.output::<u32>(id).output::<u64>(offset).run()?;
    Ok((reply.get(id), reply.get(offset)))
}

#[test]
fn context_requests_are_checked() {
    let mut rig = Rig::bare(|_| ());
    let cases: [Case<AllocContext>; 6] = [
        (|it| it.flags = ContextFlags::DEVX, Errno::OPNOTSUPP),
        (|it| it.comp_mask = 1, Errno::OPNOTSUPP),
        (|it| it.reserved2 = 1, Errno::OPNOTSUPP),
        (|it| it.total_num_bfregs = 0, Errno::INVAL),
        (|it| it.total_num_bfregs = 514, Errno::NOMEM),
        (|it| it.num_low_latency_bfregs = 4, Errno::INVAL),
    ];
    for (case, (change, errno)) in cases.into_iter().enumerate() {
        assert_eq!(rig.context(change), Err(errno), "case {case}");
    }
    let short = rig.call(get_context::ID).input(UHW_IN, &[2u32, 0, 0]);
    assert_eq!(short.run().err(), Some(Errno::INVAL));
    let granted = rig
        .context(|it| (it.total_num_bfregs, it.max_cqe_version) = (3, 9))
        .unwrap();
    assert_eq!((granted.tot_bfregs, granted.cqe_version), (4, 1));
}

#[test]
fn static_uars_map_at_their_offsets_only() {
    let rig = Rig::new(|_| ());
    assert_eq!(map(&rig, Command::RegularPage, 1), Ok(()));
    assert_eq!(map(&rig, Command::NonCachedPage, 2), Err(Errno::INVAL));
    assert_eq!(map(&rig, Command::AllocWriteCombining, 0), Ok(()));
    assert_eq!(
        map(&rig, Command::AllocWriteCombining, 0),
        Err(Errno::INVAL)
    );
    assert_eq!(map(&rig, Command::ClockInfo, 1), Err(Errno::OPNOTSUPP));
    assert_eq!(map(&rig, Command::DeviceMemory, 0), Err(Errno::INVAL));
    assert_eq!(rig.file.mmap(0, 2 * page_size()).err(), Some(Errno::INVAL));
    assert_eq!(rig.file.mmap(8, page_size()).err(), Some(Errno::INVAL));
    let uncombined = Rig::new(|config| config.blue_flame = false);
    assert_eq!(
        map(&uncombined, Command::WriteCombiningPage, 0),
        Err(Errno::PERM)
    );
}

#[test]
fn with_dynamic_uars_every_queue_must_name_one() {
    let mut rig = Rig::bare(|config| config.limits.max_uar_pages = 0);
    let granted = rig
        .context(|it| it.lib_caps = LibraryCaps::DYNAMIC_UAR)
        .unwrap();
    assert_eq!(granted.tot_bfregs, 0);
    assert_eq!(map(&rig, Command::RegularPage, 0), Err(Errno::INVAL));
    assert_eq!(alloc_uar(&mut rig, 2), Err(Errno::OPNOTSUPP));
    let (id, offset) = alloc_uar(&mut rig, uar::Kind::NonCached as u64).unwrap();
    assert_eq!(
        alloc_uar(&mut rig, uar::Kind::BlueFlame as u64),
        Err(Errno::NOMEM)
    );
    rig.file.mmap(offset, page_size()).unwrap();

    assert_eq!(rig.cq(None, |_| ()).err(), Some(Errno::INVAL));
    let named =
        |it: &mut CreateCq| (it.flags, it.uar_page_index) = (CqFlags::UAR_PAGE_INDEX, id as u16);
    let parents = (rig.pd(), rig.cq(None, named).unwrap(), None);
    assert_eq!(
        rig.qp(QpType::Rc, parents, |_| ()).err(),
        Some(Errno::INVAL)
    );
    let named = |it: &mut CreateQp| (it.flags, it.bfreg_index) = (QpFlags::UAR_PAGE_INDEX, id);
    rig.qp(QpType::Rc, parents, named).unwrap();
}

#[test]
fn completion_rings_are_checked() {
    let mut rig = Rig::new(|_| ());
    let cases: [Case<CreateCq>; 8] = [
        (|it| it.cqe_size = 32, Errno::INVAL),
        (
            |it| it.flags = CqFlags::from_bits_retain(1 << 9),
            Errno::INVAL,
        ),
        (|it| it.reserved1 = 1, Errno::INVAL),
        (|it| it.buf_addr += 32, Errno::INVAL),
        (|it| it.buf_addr = 0, Errno::FAULT),
        (|it| it.db_addr += 4, Errno::INVAL),
        (|it| it.db_addr = 0, Errno::FAULT),
        (|it| it.cqe_comp_en = 1, Errno::OPNOTSUPP),
    ];
    for (case, (change, errno)) in cases.into_iter().enumerate() {
        assert_eq!(rig.cq(None, change).err(), Some(errno), "case {case}");
    }
    assert_eq!(rig.device.counters().pinned_bytes, 0);

    let (cq_handle, buf_addr) = (rig.cq(None, |_| ()).unwrap().handle, rig.pages(1));
    for (cqe, reserved0, errno) in [
        (0, 0, Some(Errno::INVAL)),
        (1 << 22, 0, Some(Errno::INVAL)),
        (31, 1, Some(Errno::INVAL)),
        (31, 0, None),
    ] {
        let private = ResizeCq {
            buf_addr,
            cqe_size: 64,
            reserved0,
            reserved1: 0,
        };
        let call = rig.begin(&verbs::ResizeCq {
            response: 0,
            cq_handle,
            cqe,
        });
        assert_eq!(call.input(UHW_IN, &private).run().err(), errno);
    }
}

#[test]
fn work_rings_are_checked() {
    let Loop {
        mut rig, pd, cq, ..
    } = Loop::new(|_| ());
    let cases: [Case<CreateQp>; 12] = [
        (|it| it.sq_wqe_count = 12, Errno::INVAL),
        (|it| it.sq_wqe_count = 1 << 16, Errno::INVAL),
        (|it| it.rq_wqe_count = 12, Errno::INVAL),
        (|it| it.rq_wqe_shift = 3, Errno::INVAL),
        (|it| it.rq_wqe_shift = 64, Errno::INVAL),
        (|it| it.flags = QpFlags::TUNNEL_OFFLOADS, Errno::INVAL),
        (|it| it.flags = QpFlags::BFREG_INDEX, Errno::INVAL),
        (
            |it| it.flags = QpFlags::BFREG_INDEX | QpFlags::UAR_PAGE_INDEX,
            Errno::INVAL,
        ),
        (|it| it.uidx = 5, Errno::INVAL),
        (|it| it.reserved = 1, Errno::INVAL),
        (|it| it.buf_addr += 16, Errno::INVAL),
        (|it| it.buf_addr = 64, Errno::FAULT),
    ];
    for (case, (change, errno)) in cases.into_iter().enumerate() {
        assert_eq!(
            rig.qp(QpType::Rc, (pd, cq, None), change).err(),
            Some(errno),
            "case {case}"
        );
    }
    assert_eq!(rig.srq(pd, 1 << 15, |_| ()).err(), Some(Errno::INVAL));
    let cases: [Case<CreateSrq>; 2] = [
        (|it| it.reserved0 = 1, Errno::INVAL),
        (|it| it.db_addr = 0, Errno::FAULT),
    ];
    for (change, errno) in cases {
        assert_eq!(rig.srq(pd, 7, change).err(), Some(errno));
    }
}

#[test]
fn cqe_version_1_needs_a_user_index() {
    let mut rig = Rig::bare(|_| ());
    rig.context(|it| it.max_cqe_version = 1).unwrap();
    let parents = (rig.pd(), rig.cq(None, |_| ()).unwrap(), None);
    for (uidx, errno) in [
        (NO_USER_INDEX, Some(Errno::INVAL)),
        (1 << 24, Some(Errno::INVAL)),
        (5, None),
    ] {
        assert_eq!(
            rig.qp(QpType::Rc, parents, |it| it.uidx = uidx).err(),
            errno
        );
    }
}

#[test]
fn optional_private_data_must_be_whole_and_known() {
    let Loop {
        mut rig, pd, qp, ..
    } = Loop::new(|_| ());
    let modify = rig.step(qp, QpType::Rc, QpState::Rts, QpState::Rts);
    assert_eq!(
        rig.begin(&modify).input(UHW_IN, &0u32).run().err(),
        Some(Errno::INVAL)
    );
    let private = ModifyQp {
        comp_mask: 2,
        ..ModifyQp::default()
    };
    assert_eq!(
        rig.begin(&modify).input(UHW_IN, &private).run().err(),
        Some(Errno::OPNOTSUPP)
    );
    let window = verbs::AllocMw {
        pd_handle: pd,
        mw_type: 1,
        ..verbs::AllocMw::default()
    };
    let private = AllocMw {
        reserved1: 1,
        ..AllocMw::default()
    };
    assert_eq!(
        rig.begin(&window).input(UHW_IN, &private).run().err(),
        Some(Errno::OPNOTSUPP)
    );
}

#[test]
fn device_memory_runs_out_and_comes_back() {
    let mut rig = Rig::new(|config| config.limits.device_memory = 128);
    assert_eq!(rig.device_memory(0), Err(Errno::INVAL));
    let memory = rig.device_memory(65).unwrap();
    assert_eq!(map(&rig, Command::DeviceMemory, 0), Ok(()));
    assert_eq!(rig.device_memory(1), Err(Errno::NOMEM));
    rig.destroy(&free_dm::SPEC, memory).unwrap();
    rig.device_memory(128).unwrap();
}
