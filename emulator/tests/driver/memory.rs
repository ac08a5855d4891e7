//! Keys, pinning, on-demand paging and windows.

use rustix::param::page_size;
use uverbs_abi::mlx5::cqe::Syndrome;
use uverbs_abi::mlx5::umr::{KeyAccess, KeyContext, KeyMask, Translation, UmrControl, UmrFlags};
use uverbs_abi::mlx5::wqe::{Data, Opcode, RemoteAddress};
use uverbs_abi::verbs::{AccessFlags as Access, Advice, AllocMw, ReregFlags, ReregMr, Sge};
use uverbs_emulator::Errno;
use zerocopy::IntoBytes;

use crate::client::rig::{ARENA, Rig};
use crate::{DATA_RIGHTS, Loop};

impl Loop {
    fn write_to(&mut self, address: u64, rkey: u32, from: Data) -> Result<(), Syndrome> {
        let remote = RemoteAddress::new(address, rkey);
        self.rig.post(
            self.qp,
            Opcode::Write,
            0,
            &[remote.as_bytes(), from.as_bytes()],
        );
        self.outcome()
    }

    /// Binds a type 2 window, writable and zero-based, to 64 bytes from `offset` into the page.
    fn bind(&mut self, rkey: u32, offset: u64) -> Result<(), Syndrome> {
        let control = UmrControl {
            flags: UmrFlags::INLINE | UmrFlags::CHECK_FREE,
            klm_octowords: 4.into(),
            mkey_mask: KeyMask::all().bits().into(),
            ..UmrControl::default()
        };
        let key = KeyContext {
            access_flags: KeyAccess::REMOTE_WRITE,
            qpn_mkey: KeyContext::owner_and_tag(self.qp.number, rkey as u8),
            len: 64.into(),
            ..KeyContext::default()
        };
        let translation = Translation {
            byte_count: 64.into(),
            mkey: self.key.into(),
            address: (self.page + offset).into(),
        };
        let segments = [control.as_bytes(), key.as_bytes(), translation.as_bytes()];
        self.rig.post(self.qp, Opcode::Umr, rkey, &segments);
        self.outcome()
    }

    fn with_window() -> (Self, u32) {
        let mut it = Self::new(|_| ());
        let request = AllocMw {
            pd_handle: it.pd,
            mw_type: 2,
            ..AllocMw::default()
        };
        let rkey = it.rig.write(request).expect("a window").rkey;
        (it, rkey)
    }
}

#[test]
fn registration_checks_rights_range_and_the_memlock_limit() {
    let page = page_size() as u64;
    let mut rig = Rig::new(|config| config.memlock = Some(2 * page));
    let (pd, start, local) = (rig.pd(), rig.pages(1), Access::LOCAL_WRITE);
    for (start, length, access, errno) in [
        (start, 1, Access::REMOTE_WRITE, Errno::INVAL),
        (start, 1, Access::from_bits_retain(1 << 12), Errno::INVAL),
        (start, 1, Access::FLUSH_GLOBAL, Errno::OPNOTSUPP),
        (start, 0, local, Errno::INVAL),
        (start, u64::MAX, local, Errno::INVAL),
        (page, 1, local, Errno::FAULT),
        (start + 1, 2 * page, local, Errno::NOMEM),
    ] {
        assert_eq!(
            rig.register(pd, start, length, access),
            Err(errno),
            "{length} {access:?}"
        );
    }
    rig.register(pd, start, 2 * page, local | Access::RELAXED_ORDERING)
        .unwrap();
    rig.register(pd, start, 9 * page, Access::ON_DEMAND)
        .unwrap();

    let mut rig = Rig::new(|config| config.memlock = Some(0));
    let (pd, start) = (rig.pd(), rig.pages(1));
    assert_eq!(rig.register(pd, start, 1, local), Err(Errno::PERM));
}

#[test]
fn a_peer_needs_the_very_key_its_domain_bounds_and_rights() {
    type AddressAndKey = (u64, u32);
    let cases: [fn(&mut Loop) -> AddressAndKey; 4] = [
        |it| (it.page, it.key ^ 1),
        |it| (it.page + 4089, it.key),
        |it| {
            (
                it.page,
                it.rig
                    .register(it.pd, it.page, 8, Access::LOCAL_WRITE)
                    .unwrap()
                    .rkey,
            )
        },
        |it| {
            let other = it.rig.pd();
            (
                it.page,
                it.rig
                    .register(other, it.page, 8, DATA_RIGHTS)
                    .unwrap()
                    .rkey,
            )
        },
    ];
    for case in cases {
        let mut it = Loop::new(|_| ());
        it.rig.store(it.page + 8, b"12345678");
        assert_eq!(it.write_to(it.page + 4088, it.key, it.entry(8, 8)), Ok(()));
        let (address, rkey) = case(&mut it);
        // The responder is the same queue pair, and may flush the request before its NAK arrives.
        assert!(it.write_to(address, rkey, it.entry(8, 8)).is_err());
        assert_eq!(it.rig.load::<u64>(it.page), 0);
        assert_eq!(&it.rig.load::<[u8; 8]>(it.page + 4088), b"12345678");
    }
}

#[test]
#[allow(unsafe_code)]
fn memory_that_has_gone_gives_an_error_completion() {
    use rustix::mm::{MprotectFlags, mprotect};
    let mut it = Loop::new(|_| ());
    let page = std::ptr::with_exposed_provenance_mut(it.page as usize);
    // SAFETY: the page is the rig's own, and this test doesn't touch it again.
    unsafe { mprotect(page, page_size(), MprotectFlags::empty()) }.unwrap();
    assert_eq!(
        it.write_to(it.page, it.key, it.entry(8, 8)),
        Err(Syndrome::LocalProtection)
    );
}

#[test]
fn prefetching_takes_the_fault_count_to_zero() {
    let page = page_size() as u64;
    // Two pages are read and two written.
    for (advice, faults) in [
        (None, 4),
        (Some(Advice::Prefetch), 2),
        (Some(Advice::PrefetchWrite), 0),
    ] {
        for implicit in [false, true] {
            let mut it = Loop::new(|_| ());
            let addr = it.rig.pages(4 * page_size());
            let (start, length) = if implicit {
                (0, u64::MAX)
            } else {
                (addr, 4 * page)
            };
            let access = DATA_RIGHTS | Access::ON_DEMAND;
            let lkey = it.rig.register(it.pd, start, length, access).unwrap().lkey;
            if let Some(advice) = advice {
                let range = Sge {
                    addr,
                    length: 4 * page as u32,
                    lkey,
                };
                it.rig
                    .advise(it.pd, advice.raw().into(), true, range)
                    .unwrap();
            }
            let from = Data::new(addr, 2 * page as u32, lkey);
            for _ in 0..2 {
                assert_eq!(it.write_to(addr + 2 * page, lkey, from), Ok(()));
                assert_eq!(it.rig.device.counters().page_faults, faults);
            }
        }
    }
}

#[test]
fn prefetching_without_faults_maps_only_the_pages_that_are_there() {
    let mut it = Loop::new(|_| ());
    // One page is touched, and one lies further off than a huge page reaches.
    let (length, far) = (ARENA as u32 - (1 << 16), 3 << 20);
    let access = DATA_RIGHTS | Access::ON_DEMAND;
    let lkey = it
        .rig
        .register(it.pd, it.page, length.into(), access)
        .unwrap()
        .lkey;
    it.rig.store(it.page, &1u8);
    let range = Sge {
        addr: it.page,
        length,
        lkey,
    };
    it.rig
        .advise(it.pd, Advice::PrefetchNoFault.raw().into(), true, range)
        .unwrap();
    for (offset, faults) in [(8, 0), (far, 1)] {
        assert_eq!(
            it.write_to(it.page + offset, lkey, Data::new(it.page, 8, lkey)),
            Ok(())
        );
        assert_eq!(it.rig.device.counters().page_faults, faults);
    }
}

#[test]
fn advice_fails_with_the_drivers_distinct_errors() {
    let Loop {
        mut rig,
        pd,
        page,
        key,
        ..
    } = Loop::new(|_| ());
    let (other, outside) = (rig.pd(), rig.base() + ARENA as u64);
    let lkey = rig.register(pd, page, 64, Access::ON_DEMAND).unwrap().lkey;
    let range = Sge {
        addr: page,
        length: 64,
        lkey,
    };
    assert_eq!(
        rig.advise(pd, 0, true, Sge { lkey: key, ..range }),
        Err(Errno::NOENT)
    );
    assert_eq!(rig.advise(other, 0, true, range), Err(Errno::PERM));
    assert_eq!(rig.advise(pd, 1, false, range), Err(Errno::PERM));
    assert_eq!(rig.advise(pd, 3, true, range), Err(Errno::OPNOTSUPP));
    assert_eq!(
        rig.advise(
            pd,
            0,
            true,
            Sge {
                addr: outside,
                ..range
            }
        ),
        Err(Errno::FAULT)
    );
    assert_eq!(
        rig.advise(
            pd,
            0,
            false,
            Sge {
                addr: outside,
                ..range
            }
        ),
        Ok(())
    );
    assert_eq!(rig.advise(pd, 2, true, range), Ok(()));
}

#[test]
fn reregistration_cannot_make_read_only_pages_writable() {
    let Loop {
        mut rig, pd, page, ..
    } = Loop::new(|_| ());
    let region = rig.register(pd, page, 64, Access::empty()).unwrap();
    let mut request = ReregMr {
        mr_handle: region.mr_handle,
        flags: ReregFlags::ACCESS.bits(),
        access_flags: Access::LOCAL_WRITE.bits(),
        start: page,
        hca_va: page,
        length: 64,
        ..ReregMr::default()
    };
    assert_eq!(rig.write(request), Err(Errno::ACCESS));
    request.flags |= ReregFlags::TRANSLATION.bits();
    assert_ne!(rig.write(request).unwrap().lkey, region.lkey);
    assert_eq!(rig.device.counters().regions, 2);
}

#[test]
fn a_window_shows_its_part_of_a_region_and_binds_only_when_free() {
    let (mut it, rkey) = Loop::with_window();
    it.rig.store(it.page, b"12345678");
    assert_eq!(it.bind(rkey ^ 1, 128), Ok(()));
    assert_eq!(it.write_to(56, rkey ^ 1, it.entry(0, 8)), Ok(()));
    assert_eq!(&it.rig.load::<[u8; 8]>(it.page + 128 + 56), b"12345678");
    assert_eq!(it.bind(rkey, 128), Err(Syndrome::WindowBind));

    let (mut it, rkey) = Loop::with_window();
    assert_eq!(it.bind(rkey, 4090), Err(Syndrome::WindowBind));

    let (mut it, rkey) = Loop::with_window();
    assert_eq!(it.bind(rkey, 128), Ok(()));
    assert!(it.write_to(57, rkey, it.entry(0, 8)).is_err());
}
