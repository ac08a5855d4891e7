//! The ways to register memory, and memory windows.

use std::os::unix::fs::FileExt;

use uverbs::memory::{Access, DeviceBuf, MemoryWindow, Region, RemoteBuf, VolatileBuf, WindowType};
use uverbs::{ErrorKind, Operation, Request, Status};

use crate::rig::{End, Feature, Rig};
use crate::support::{done, ends, fails_with, returned};

on_every_device!(
    a_region_answers_at_its_iova,
    relaxed_ordering_is_accepted,
    a_deregistered_key_is_refused,
    reregistering_changes_the_rights,
    device_memory_is_written_by_a_peer,
    a_dma_buf_is_received_into,
    a_type_1_window_moves_with_each_bind,
    a_type_2_window_is_revoked_from_either_end,
);

/// How a write of four bytes to `remote` ends, on a connection of its own.
fn try_write(rig: &Rig, remote: RemoteBuf) -> Status {
    let (mut a, _b) = rig.pair();
    write(&mut a, remote)
}

fn write(end: &mut End, remote: RemoteBuf) -> Status {
    end.qp.post_send(Request::write(b"data", remote)).unwrap();
    crate::support::next(&mut end.cq).status()
}

fn volatile() -> Region<uverbs::memory::kind::Volatile> {
    Region::new(4096).unwrap().into_volatile().unwrap()
}

fn a_region_answers_at_its_iova(rig: &Rig) {
    const IOVA: u64 = 0x7000_0000;
    let region = volatile();
    let registered = rig.b.pd.reg_mr_at(&region, IOVA, Access::REMOTE_WRITE);
    if rig.skips(Feature::Iova) {
        return drop(fails_with(registered, &["not supported on this device"]));
    }
    registered.unwrap();
    let part = region.buf().slice(100..104).unwrap();
    let remote = part.remote(&rig.b.pd).unwrap();
    assert_eq!(remote.addr(), IOVA + 100);
    let (mut a, mut b) = rig.pair();
    assert_eq!(write(&mut a, remote), Status::Success);

    a.qp.post_recv(1, rig.a.pd.alloc_buf(8).unwrap()).unwrap();
    b.qp.post_send(Request::send(part)).unwrap();
    assert_eq!(&returned(&mut a.cq, 1)[..], b"data");
}

fn relaxed_ordering_is_accepted(rig: &Rig) {
    let access = Access::REMOTE_WRITE | Access::RELAXED_ORDERING;
    let memory = rig.b.pd.alloc_volatile(4, access).unwrap();
    assert_eq!(
        try_write(rig, memory.remote(&rig.b.pd).unwrap()),
        Status::Success
    );
    rig.expect_placed(|| memory.to_vec() == b"data");
}

fn a_deregistered_key_is_refused(rig: &Rig) {
    if rig.skips(Feature::Acknowledgements) {
        return;
    }
    let mut region = volatile();
    rig.b.pd.reg_mr(&region, Access::REMOTE_WRITE).unwrap();
    let buffer = region.buf();
    let remote = buffer.remote(&rig.b.pd).unwrap();
    assert_eq!(
        rig.b.pd.dereg_mr(&mut region).unwrap_err().kind(),
        ErrorKind::Busy
    );
    drop(buffer);
    rig.b.pd.dereg_mr(&mut region).unwrap();
    assert_eq!(try_write(rig, remote), rig.refused());
    assert!(region.into_bytes().unwrap().buf_mut().unwrap()[..] == [0; 4096]);
}

fn reregistering_changes_the_rights(rig: &Rig) {
    if rig.skips(Feature::Acknowledgements) {
        return;
    }
    let mut region = volatile();
    rig.b.pd.reg_mr(&region, Access::REMOTE_READ).unwrap();
    let remote = |region: &Region<_>| {
        let buffer: VolatileBuf = Region::<uverbs::memory::kind::Volatile>::buf(region);
        buffer.remote(&rig.b.pd).unwrap()
    };
    assert_eq!(try_write(rig, remote(&region)), rig.refused());
    let changed = rig.b.pd.rereg_mr(&mut region, Access::REMOTE_WRITE);
    if rig.skips(Feature::Rereg) {
        return drop(fails_with(changed, &["not supported on this device"]));
    }
    changed.unwrap();
    assert_eq!(try_write(rig, remote(&region)), Status::Success);
}

fn device_memory_is_written_by_a_peer(rig: &Rig) {
    let allocated = rig.b.context.alloc_dm(256, 64);
    if rig.skips(Feature::DeviceMemory) {
        return drop(fails_with(allocated, &["not supported on this device"]));
    }
    let memory = allocated.unwrap();
    memory.write_at(0, b"ours").unwrap();
    let region = Region::from(memory.clone());
    rig.b.pd.reg_mr(&region, Access::REMOTE_WRITE).unwrap();
    let buffer = region.buf();
    let (mut a, mut b) = rig.pair();
    let remote = buffer.remote(&rig.b.pd).unwrap().slice(4..).unwrap();
    assert_eq!(write(&mut a, remote), Status::Success);
    let mut bytes = [0; 8];
    memory.read_at(0, &mut bytes).unwrap();
    assert_eq!(&bytes, b"oursdata");

    a.qp.post_recv(1, rig.a.pd.alloc_buf(8).unwrap()).unwrap();
    b.qp.post_send(Request::send(buffer.slice(..8).unwrap()))
        .unwrap();
    assert_eq!(&returned(&mut a.cq, 1)[..], b"oursdata");
}

/// The emulator takes any file that can be mapped for a dma-buf.
fn a_dma_buf_is_received_into(rig: &Rig) {
    let file = tempfile::tempfile().unwrap();
    file.set_len(8192).unwrap();
    let region = Region::from_dmabuf(file.try_clone().unwrap().into(), 4096, 4096).unwrap();
    let registered = rig.b.pd.reg_mr(&region, Access::empty());
    if rig.skips(Feature::DmaBuf) {
        return assert!(registered.is_err());
    }
    registered.unwrap();
    let (mut a, mut b) = rig.pair();
    b.qp.post_recv(1, region.buf()).unwrap();
    a.qp.post_send(Request::send(b"pixels")).unwrap();
    assert_eq!(done(&mut b.cq, 1).take::<DeviceBuf>().unwrap().len(), 6);
    let mut bytes = [0; 6];
    file.read_exact_at(&mut bytes, 4096).unwrap();
    assert_eq!(&bytes, b"pixels");
}

fn bind(end: &mut End, window: &mut MemoryWindow, part: &VolatileBuf) -> RemoteBuf {
    let remote = window
        .bind(end.qp.send_queue(), 5, part, Access::REMOTE_WRITE)
        .unwrap();
    assert_eq!(done(&mut end.cq, 5).operation(), Operation::Bind);
    remote
}

fn a_type_1_window_moves_with_each_bind(rig: &Rig) {
    let allocated = rig.b.pd.alloc_mw(WindowType::One);
    if rig.skips(Feature::Windows) {
        return drop(fails_with(allocated, &["not supported on this device"]));
    }
    let mut window = allocated.unwrap();
    let memory = rig.b.pd.alloc_volatile(12, Access::MW_BIND).unwrap();
    let (_a, mut b) = rig.pair();
    let first = bind(&mut b, &mut window, &memory.slice(..4).unwrap());
    assert_eq!(try_write(rig, first), Status::Success);
    let beyond = RemoteBuf::new(first.addr() + 4, 4, first.rkey());
    if !rig.skips(Feature::WindowBounds) {
        assert_eq!(try_write(rig, beyond), rig.refused());
    }

    let second = bind(&mut b, &mut window, &memory.slice(8..).unwrap());
    assert_eq!(try_write(rig, first), rig.refused());
    assert_eq!(try_write(rig, second), Status::Success);
    assert_eq!(memory.to_vec(), b"data\0\0\0\0data");
}

fn a_type_2_window_is_revoked_from_either_end(rig: &Rig) {
    if rig.skips(Feature::Type2Windows) {
        return;
    }
    let mut window = rig.b.pd.alloc_mw(WindowType::Two).unwrap();
    let memory = rig.b.pd.alloc_volatile(4, Access::MW_BIND).unwrap();
    let (mut a, mut b) = rig.pair();

    let remote = bind(&mut b, &mut window, &memory);
    assert_eq!(write(&mut a, remote), Status::Success);
    b.qp.post_send(Request::invalidate(remote.rkey())).unwrap();
    assert_eq!(done(&mut b.cq, 0).operation(), Operation::Invalidate);

    // Only a window that is not bound can be bound.
    let remote = bind(&mut b, &mut window, &memory);
    assert_eq!(write(&mut a, remote), Status::Success);
    b.qp.post_recv(1, rig.b.pd.alloc_buf(8).unwrap()).unwrap();
    a.qp.post_send(Request::send_with_invalidate(b"done", remote.rkey()))
        .unwrap();
    done(&mut a.cq, 0);
    assert_eq!(done(&mut b.cq, 1).invalidated(), Some(remote.rkey()));
    a.qp.post_send(Request::write(b"late", remote)).unwrap();
    ends(&mut a.cq, 0, rig.refused());
    assert_eq!(memory.to_vec(), b"data");
}
