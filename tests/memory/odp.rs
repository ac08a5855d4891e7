//! On-demand paging, and prefetching.

use rustix::param::page_size;
use uverbs::memory::{Access, Advice, AdviseFlags, LKey, Mr, Region};
use uverbs::{ErrorKind, Sge};

use crate::pages::Pages;
use crate::rig::{Link, Rig, assert_says};

const WRITABLE: Access = Access::ON_DEMAND.union(Access::LOCAL_WRITE);

fn advise(rig: &Rig, advice: Advice, entry: Sge) -> uverbs::Result<()> {
    rig.pd.advise_mr(advice, AdviseFlags::FLUSH, &[entry])
}

/// The faults that the adapter takes in `traffic`.
fn faults(rig: &Rig, traffic: impl FnOnce()) -> u64 {
    let before = rig.emulator().counters().page_faults();
    traffic();
    rig.emulator().counters().page_faults() - before
}

#[test]
fn prefetching_spares_the_faults_of_its_range() {
    let rig = Rig::emulated();
    let mut link = Link::raw(&rig);
    let mut faults_after = |prepare: &dyn Fn(Pages, &Mr)| {
        let pages = Pages::new(3);
        let mr = pages.register_with(&rig.pd, 0..3, WRITABLE).unwrap();
        prepare(pages, &mr);
        faults(&rig, || drop(link.send(mr.sge(..).unwrap())))
    };
    let prefetch =
        |advice, entry: uverbs::Result<Sge>| advise(&rig, advice, entry.unwrap()).unwrap();

    assert_eq!(faults_after(&|_, _| {}), 3);
    assert_eq!(
        faults_after(&|_, mr| prefetch(Advice::Prefetch, mr.sge(..))),
        0
    );
    assert_eq!(
        faults_after(&|_, mr| prefetch(Advice::Prefetch, mr.sge(page_size()..))),
        1
    );
    let present_pages_only = |pages: Pages, mr: &Mr| {
        pages.fill(0..1, 1);
        prefetch(Advice::PrefetchNoFault, mr.sge(..));
    };
    assert_eq!(faults_after(&present_pages_only), 2);
}

#[test]
fn only_prefetching_for_write_spares_the_faults_of_a_write() {
    let rig = Rig::emulated();
    let mut link = Link::new(&rig);
    for (advice, expected) in [(Advice::Prefetch, 1), (Advice::PrefetchWrite, 0)] {
        let buf = rig
            .pd
            .alloc_volatile(100, Access::ON_DEMAND | Access::REMOTE_WRITE)
            .unwrap();
        rig.pd.advise_buf(advice, AdviseFlags::FLUSH, &buf).unwrap();
        let remote = buf.remote(&rig.pd).unwrap();
        assert_eq!(
            faults(&rig, || link.write(b"x", remote).unwrap()),
            expected,
            "{advice:?}"
        );
    }
}

#[test]
fn one_implicit_key_reaches_memory_that_is_mapped_later() {
    let rig = Rig::emulated();
    assert!(rig.pd.context().attributes().odp().implicit());
    // SAFETY: the rights are local.
    let mr = unsafe { rig.pd.reg_mr_raw_implicit(Access::empty()) }.unwrap();
    let pages = Pages::new(1);
    pages.fill(0..1, 4);
    let addr = pages.start(0).addr();
    assert_eq!(
        Link::raw(&rig).send(mr.sge(addr..addr + 2).unwrap()),
        [4, 4]
    );

    let mut region = Region::new(2).unwrap().into_volatile().unwrap();
    rig.pd.reg_mr_implicit(&region).unwrap();
    assert_says(
        &rig.pd
            .rereg_mr(&mut region, Access::REMOTE_WRITE)
            .unwrap_err(),
        &["implicit"],
    );
    rig.pd
        .advise_buf(Advice::Prefetch, AdviseFlags::FLUSH, &region.buf())
        .unwrap();
    assert_eq!(
        faults(&rig, || assert_eq!(
            Link::new(&rig).send(region.buf()),
            [0, 0]
        )),
        0
    );
}

#[test]
fn bad_advice_keeps_the_kernels_distinct_errors() {
    let (rig, pages) = (Rig::emulated(), Pages::new(2));
    let read_only = pages
        .register_with(&rig.pd, 0..1, Access::ON_DEMAND)
        .unwrap();
    let pinned = pages.register(&rig.pd, 0..1).unwrap();
    let other_pd = rig.pd.context().alloc_pd().unwrap();
    let foreign = pages.register_with(&other_pd, 0..1, WRITABLE).unwrap();
    let beyond = Sge::new(read_only.addr() + page_size() as u64, 8, read_only.lkey());
    for (advice, entry, errno) in [
        (
            Advice::Prefetch,
            Sge::new(0, 8, LKey::new(0xbad)),
            libc::ENOENT,
        ),
        (Advice::Prefetch, pinned.sge(..).unwrap(), libc::ENOENT),
        (Advice::Prefetch, foreign.sge(..).unwrap(), libc::EPERM),
        (
            Advice::PrefetchWrite,
            read_only.sge(..).unwrap(),
            libc::EPERM,
        ),
        (Advice::Prefetch, beyond, libc::EFAULT),
    ] {
        assert_eq!(
            advise(&rig, advice, entry).unwrap_err().raw_os_error(),
            Some(errno),
            "{entry:?}"
        );
    }
    // Without the flush flag, nobody waits to hear of a bad range.
    rig.pd
        .advise_mr(Advice::Prefetch, AdviseFlags::empty(), &[beyond])
        .unwrap();
}

fn on_demand_paging_is_refused(rig: &Rig) {
    assert!(!rig.pd.context().attributes().odp().explicit());
    let error = rig.pd.alloc_volatile(8, Access::ON_DEMAND).unwrap_err();
    assert_says(&error, &["on-demand paging", "not supported"]);
    let pinned = rig.pd.alloc_buf(8).unwrap();
    let error = rig
        .pd
        .advise_buf(Advice::Prefetch, AdviseFlags::FLUSH, &pinned)
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

#[test]
fn a_device_without_it_says_so() {
    on_demand_paging_is_refused(&Rig::configured(|config| config.on_demand_paging = false));
}

#[test]
#[ignore = "needs Linux 6.1 with rxe0"]
fn kernel_6_1_says_that_it_has_none() {
    on_demand_paging_is_refused(&Rig::rxe());
}

#[test]
#[ignore = "needs a kernel whose rxe0 has on-demand paging"]
fn kernel_odp_follows_the_address_space() {
    let (rig, pages) = (Rig::rxe(), Pages::new(3));
    let mr = pages.register_with(&rig.pd, 0..3, WRITABLE).unwrap();
    let middle = mr.sge(page_size()..2 * page_size()).unwrap();
    let mut link = Link::raw(&rig);
    for (byte, advice) in (1..).zip([
        Advice::Prefetch,
        Advice::PrefetchWrite,
        Advice::PrefetchNoFault,
    ]) {
        pages.renew(0..3);
        pages.fill(1..2, byte);
        advise(&rig, advice, middle).unwrap();
        assert_eq!(link.send(middle), pages.bytes(1..2));
    }
    advise(
        &rig,
        Advice::Prefetch,
        Sge::new(mr.addr(), 8, LKey::new(0xbad_0000)),
    )
    .unwrap_err();
}
