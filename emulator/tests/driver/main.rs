//! The uverbs core and the adapter models, driven by raw commands and hand-written WQEs.

mod client;
mod commands;
mod firmware;
mod memory;
mod mthca;
mod queues;

use std::os::fd::{FromRawFd, OwnedFd};

use rustix::net::{RecvFlags, recv};
use uverbs_abi::mlx5::cqe::{Cqe, ErrorCqe, Kind, Syndrome};
use uverbs_abi::mlx5::wqe::Data;
use uverbs_abi::verbs::{AccessFlags, QpType};
use uverbs_emulator::Config;
use zerocopy::{FromBytes, IntoBytes};

use client::objects::{Queue, SLOTS};
use client::rig::Rig;

const DATA_RIGHTS: AccessFlags = AccessFlags::LOCAL_WRITE
    .union(AccessFlags::REMOTE_WRITE)
    .union(AccessFlags::REMOTE_READ);

/// An RC queue pair connected to itself, and a registered page. In-memory traffic is complete
/// when its doorbell returns.
struct Loop {
    rig: Rig,
    pd: u32,
    cq: Queue,
    qp: Queue,
    page: u64,
    key: u32,
    polled: u32,
}

impl Loop {
    fn new(configure: impl FnOnce(&mut Config)) -> Self {
        Self::on(Rig::new(configure), None)
    }

    fn on(mut rig: Rig, channel: Option<u32>) -> Self {
        let (pd, page) = (rig.pd(), rig.pages(1));
        let cq = rig.cq(channel, |_| ()).expect("a CQ");
        let qp = rig.qp(QpType::Rc, (pd, cq, None), |_| ()).expect("a QP");
        rig.connect(qp, QpType::Rc);
        let region = rig.register(pd, page, 4096, DATA_RIGHTS | AccessFlags::MW_BIND);
        let key = region.expect("a region").lkey;
        Self {
            rig,
            pd,
            cq,
            qp,
            page,
            key,
            polled: 0,
        }
    }

    fn entry(&self, offset: u64, length: u32) -> Data {
        Data::new(self.page + offset, length, self.key)
    }

    fn poll(&mut self) -> Option<Cqe> {
        let slot = u64::from(self.polled % SLOTS) * size_of::<Cqe>() as u64;
        let cqe: Cqe = self.rig.load(self.cq.ring + slot);
        if cqe.qp_number() == 0 || cqe.op_own.owner() != (self.polled & SLOTS != 0) {
            return None;
        }
        self.polled += 1;
        self.rig.store(self.cq.record, &self.polled.to_be_bytes());
        Some(cqe)
    }

    /// The outcome of the next send request that completes.
    fn outcome(&mut self) -> Result<(), Syndrome> {
        loop {
            let cqe = self.poll().expect("a completion");
            let error: ErrorCqe = zerocopy::transmute!(cqe);
            match cqe.op_own.kind() {
                Some(Kind::Requester) => return Ok(()),
                Some(Kind::RequesterError) => {
                    return Err(Syndrome::from_code(error.syndrome).expect("a syndrome"));
                }
                _ => {}
            }
        }
    }
}

#[allow(unsafe_code)]
fn own(fd: u32) -> OwnedFd {
    // SAFETY: a command has just opened the descriptor for its caller.
    unsafe { OwnedFd::from_raw_fd(fd.cast_signed()) }
}

fn next_event<E: FromBytes + IntoBytes>(fd: &OwnedFd) -> Option<E> {
    let mut event = E::new_zeroed();
    let (length, _) = recv(fd, event.as_mut_bytes(), RecvFlags::DONTWAIT).ok()?;
    (length != 0).then_some(event)
}

#[test]
fn arbitrary_bytes_neither_crash_the_device_nor_leave_anything_behind() {
    for input in client::seeds() {
        client::check(&input);
    }
}
