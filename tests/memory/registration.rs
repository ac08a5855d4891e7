//! Registering regions of each kind, changing and ending that, and what the failures say.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};
use uverbs::emulator::Model;
use uverbs::memory::kind::Volatile;
use uverbs::memory::{Access, DeviceBuf, Region, RemoteBuf, WindowType};
use uverbs::{ErrorKind, Request};

use crate::pages::Pages;
use crate::process::{isolated, limit_memlock};
use crate::rig::{Link, Rig, assert_says};

const READ_WRITE: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);

on_both_devices! {
    &[];
    peers_never_get_to_write_under_a_byte_slice,
    a_region_gains_a_domain_while_its_buffers_are_out,
    peers_address_a_region_from_its_iova,
}

fn volatile(len: usize) -> Region<Volatile> {
    Region::new(len).unwrap().into_volatile().unwrap()
}

fn peers_never_get_to_write_under_a_byte_slice(rig: &Rig) {
    let (pd, mut region) = (&rig.pd, Region::new(8).unwrap());
    let writing = [Access::REMOTE_WRITE, Access::REMOTE_ATOMIC, Access::MW_BIND];
    for access in writing {
        assert_says(&pd.reg_mr(&region, access).unwrap_err(), &["into_volatile"]);
    }
    pd.reg_mr(&region, Access::REMOTE_READ).unwrap();
    for access in writing {
        assert_says(
            &pd.rereg_mr(&mut region, access).unwrap_err(),
            &["into_volatile"],
        );
    }
    pd.dereg_mr(&mut region).unwrap();

    let region = region.into_volatile().unwrap();
    pd.reg_mr(&region, Access::REMOTE_WRITE).unwrap();
    let buf = region.buf();
    let remote = buf.remote(pd).unwrap();
    Link::new(rig).write(b"in time!", remote).unwrap();
    let refused = region.into_bytes().unwrap_err();
    assert_eq!(refused.error().kind(), ErrorKind::Busy);
    drop(buf);
    let bytes = refused
        .into_inner()
        .into_bytes()
        .unwrap()
        .buf_mut()
        .unwrap();
    Link::new(rig).write(b"too late", remote).unwrap_err();
    assert_eq!(*bytes, *b"in time!");
}

fn a_region_gains_a_domain_while_its_buffers_are_out(rig: &Rig) {
    let others = [(); 2].map(|()| Rig::on(rig.pd.context().device()));
    let mut region = Region::new(3).unwrap();
    rig.pd.reg_mr(&region, Access::empty()).unwrap();
    let mut buf = region.buf_mut().unwrap();
    buf.copy_from_slice(b"abc");
    let buf = buf.freeze();
    for other in &others {
        assert_says(&buf.remote(&other.pd).unwrap_err(), &["not registered"]);
        other.pd.reg_mr(&region, Access::empty()).unwrap();
        assert_says(
            &other.pd.reg_mr(&region, Access::empty()).unwrap_err(),
            &["already"],
        );
        assert_eq!(Link::new(other).send(buf.clone()), b"abc");
    }
    assert_eq!(
        rig.pd.dereg_mr(&mut region).unwrap_err().kind(),
        ErrorKind::Busy
    );

    drop(buf);
    others[0].pd.dereg_mr(&mut region).unwrap();
    others[0].pd.dereg_mr(&mut region).unwrap_err();
    for rig in [rig, &others[1]] {
        assert_eq!(Link::new(rig).send(region.buf_mut().unwrap()), b"abc");
    }
}

fn peers_address_a_region_from_its_iova(rig: &Rig) {
    let (pd, region) = (&rig.pd, volatile(100));
    assert_says(
        &pd.reg_mr_at(&region, 1, READ_WRITE).unwrap_err(),
        &["offset within a page"],
    );
    pd.reg_mr_at(&region, 1 << 20, READ_WRITE | Access::RELAXED_ORDERING)
        .unwrap();
    let part = region.buf().slice(10..13).unwrap();
    let remote = part.remote(pd).unwrap();
    assert_eq!(remote.addr(), (1 << 20) + 10);
    let mut link = Link::new(rig);
    link.write(b"abc", remote).unwrap();
    assert_eq!(
        (part.to_vec(), link.send(part)),
        (b"abc".into(), b"abc".into())
    );
}

#[test]
fn reregistering_replaces_the_rights() {
    let (rig, mut region) = (Rig::emulated(), volatile(4));
    rig.pd.reg_mr(&region, Access::REMOTE_READ).unwrap();
    for (access, writable) in [(READ_WRITE, true), (Access::REMOTE_READ, false)] {
        rig.pd.rereg_mr(&mut region, access).unwrap();
        let remote = region.buf().remote(&rig.pd).unwrap();
        assert_eq!(Link::new(&rig).write(b"abcd", remote).is_ok(), writable);
        assert_eq!(Link::new(&rig).read(remote).unwrap(), b"abcd");
    }
}

/// A registered region, which holds a clone of `witness` until its memory is released.
fn witnessed(rig: &Rig, pages: Pages, witness: &Arc<()>) -> Region<Volatile> {
    let start = NonNull::new(pages.start(0)).unwrap();
    // SAFETY: the page stays for ever, and nothing else uses it.
    let region = unsafe { Region::adopt(start, 8, Arc::clone(witness)) }.unwrap();
    rig.pd.reg_mr(&region, READ_WRITE).unwrap();
    region
}

#[test]
fn turning_back_into_bytes_needs_the_kernels_consent() {
    let (rig, witness) = (Rig::emulated(), Arc::new(()));
    let region = witnessed(&rig, Pages::new(1), &witness);
    rig.emulator().fail_command(0, libc::EBUSY).unwrap();
    let region = region.into_bytes().unwrap_err().into_inner();
    region.buf().remote(&rig.pd).unwrap();
    drop(region);
    assert_eq!(
        (
            Arc::strong_count(&witness),
            rig.emulator().counters().regions()
        ),
        (1, 0)
    );
}

#[test]
#[ignore = "needs a kernel with rxe0"]
fn kernel_memory_that_stays_registered_is_leaked_and_stays_marked() {
    isolated(&[("UVERBS_FORK", "always")], || {
        let (rig, pages, witness) = (Rig::rxe(), Pages::new(1), Arc::new(()));
        let region = witnessed(&rig, pages, &witness);
        crate::process::forbid(libc::SYS_ioctl);
        drop(region);
        assert_eq!((Arc::strong_count(&witness), pages.marked()), (2, vec![0]));
    });
}

#[test]
fn a_dma_buf_is_posted_though_the_cpu_cannot_reach_it() {
    let rig = Rig::emulated();
    let file = File::from(memfd_create("dma-buf", MemfdFlags::CLOEXEC).unwrap());
    file.set_len(1 << 16).unwrap();
    let region = Region::from_dmabuf(file.try_clone().unwrap().into(), 5000, 3).unwrap();
    rig.pd.reg_mr(&region, READ_WRITE).unwrap();
    let mut link = Link::new(&rig);
    link.write(b"gpu", region.buf().remote(&rig.pd).unwrap())
        .unwrap();
    let mut landed = [0; 3];
    file.read_exact_at(&mut landed, 5000).unwrap();
    assert_eq!((&landed, link.send(region.buf())), (b"gpu", b"gpu".into()));
}

#[test]
fn device_memory_is_copied_to_and_posted() {
    let rig = Rig::emulated();
    let memory = rig.pd.context().alloc_dm(64, 4).unwrap();
    memory.write_at(8, b"adapter!").unwrap();
    assert_says(&memory.write_at(1, b"four").unwrap_err(), &["aligned"]);
    memory.write_at(64, b"four").unwrap_err();

    let region = Region::from(memory.clone());
    rig.pd.reg_mr(&region, READ_WRITE).unwrap();
    let (part, mut link): (DeviceBuf, _) = (region.buf().slice(8..16).unwrap(), Link::new(&rig));
    assert_eq!(link.send(part.clone()), b"adapter!");
    link.write(b"received", part.remote(&rig.pd).unwrap())
        .unwrap();
    let mut middle = [0; 6];
    memory.read_at(9, &mut middle).unwrap();
    assert_eq!(&middle, b"eceive");

    let refusal = |rig: &Rig, len| rig.pd.context().alloc_dm(len, 4).unwrap_err().kind();
    assert_eq!(refusal(&rig, usize::MAX), ErrorKind::LimitExceeded);
    assert_eq!(
        refusal(&Rig::of_model(Model::MthcaArbel), 64),
        ErrorKind::Unsupported
    );
}

fn windows_grant_part_of_a_region_and_keep_it(rig: &Rig) {
    for window_type in [WindowType::One, WindowType::Two] {
        let (mut link, mut region) = (Link::new(rig), volatile(100));
        let mut window = rig.pd.alloc_mw(window_type).unwrap();
        let mut bind = |link: &mut Link, buf| {
            let opened = window.bind(link.peer.send_queue(), 9, &buf, Access::REMOTE_WRITE)?;
            link.peer_cq
                .wait(crate::rig::PATIENCE)?
                .check()
                .map(|()| opened)
        };
        let unbindable = rig.pd.alloc_volatile(8, READ_WRITE).unwrap();
        assert_says(&bind(&mut link, unbindable).unwrap_err(), &["MW_BIND"]);

        rig.pd.reg_mr(&region, Access::MW_BIND).unwrap();
        let first = bind(&mut link, region.buf().slice(10..13).unwrap()).unwrap();
        link.write(b"one", first).unwrap();
        if window_type == WindowType::Two {
            link.peer
                .post_send(Request::invalidate(first.rkey()))
                .unwrap();
            link.peer_cq
                .wait(crate::rig::PATIENCE)
                .unwrap()
                .check()
                .unwrap();
        }
        let second = bind(&mut link, region.buf().slice(13..16).unwrap()).unwrap();
        link.write(b"two", second).unwrap();
        link.write(b"old", RemoteBuf::new(second.addr(), 3, first.rkey()))
            .unwrap_err();
        assert_eq!(region.buf().to_vec()[10..16], *b"onetwo");

        assert_eq!(
            rig.pd.dereg_mr(&mut region).unwrap_err().kind(),
            ErrorKind::Busy
        );
        window.close().unwrap();
        rig.pd.dereg_mr(&mut region).unwrap();
    }
}

#[test]
fn a_window_grants_part_of_a_region_and_keeps_it() {
    windows_grant_part_of_a_region_and_keep_it(&Rig::emulated());
}

#[test]
#[ignore = "needs Linux 6.1 with rxe0"]
fn kernel_6_1_a_window_grants_part_of_a_region_and_keeps_it() {
    windows_grant_part_of_a_region_and_keep_it(&Rig::rxe());
}

/// Under a limit of 64 KiB that gives `ENOMEM`, then under one of zero that gives `EPERM`.
fn the_memlock_cures_are_named(open: impl Fn(u64) -> Rig) {
    for (limit, errno) in [(65_536, libc::ENOMEM), (0, libc::EPERM)] {
        limit_memlock(limit);
        let error = open(limit).pd.alloc_buf(1 << 20).unwrap_err();
        let limit = format!("is {limit} bytes");
        let cures = ["ulimit -l", "--ulimit memlock", "LimitMEMLOCK"];
        assert_says(&error, &[&["1048576 bytes", &limit][..], &cures].concat());
        assert_eq!(
            (error.kind(), error.raw_os_error()),
            (ErrorKind::OutOfResources, Some(errno))
        );
    }
}

#[test]
fn a_low_memlock_limit_is_explained() {
    isolated(&[], || {
        the_memlock_cures_are_named(|limit| Rig::configured(|config| config.memlock = Some(limit)));
    });
}

#[test]
#[ignore = "needs a kernel with rxe0"]
fn kernel_a_low_memlock_limit_is_explained() {
    isolated(&[], || the_memlock_cures_are_named(|_| Rig::rxe()));
}

#[test]
fn impossible_registrations_never_reach_the_device() {
    let (rig, start) = (Rig::emulated(), Pages::new(1).start(0));
    let commands = rig.emulator().counters().commands();
    // SAFETY: none of them succeeds.
    let refusal = |len, access| unsafe { rig.pd.reg_mr_raw(start, len, access) }.unwrap_err();
    assert_says(&refusal(8, Access::REMOTE_WRITE), &["LOCAL_WRITE"]);
    assert_says(&refusal(usize::MAX, Access::empty()), &["address space"]);
    rig.pd.alloc_pool(usize::MAX, 2).unwrap_err();
    assert_eq!(rig.emulator().counters().commands(), commands);
}
