//! An open device: what a descriptor of `/dev/infiniband/uverbsN` is to a program.
//!
//! In a forked child an inherited file refuses everything, and dropping it destroys nothing.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, mem};

use once_cell::race::OnceBox;
use rustix::param::page_size;

use crate::hca::Target;
use crate::kernel::Hca;

use crate::kernel::queues::FileId;
use crate::kernel::uverbs::Session;
use crate::kernel::watcher::Watcher;
use crate::link::{Inherited, Node, lock};
use crate::memory::{Resident, errno};
use crate::transport::Transport;
use crate::{Call, Errno, Mapping, Result};

/// An open device. Dropping it destroys every object made through it, as closing the file does.
pub struct File {
    node: Arc<Node<Hca>>,
    /// Only ever locked under the node's lock, and so never waited for.
    session: Mutex<Session>,
    /// Started for the first queue that the program rings itself.
    watcher: OnceBox<Watcher>,
}

impl From<Inherited> for Errno {
    fn from(Inherited: Inherited) -> Self {
        Self::ACCESS
    }
}

impl File {
    pub(crate) fn new(node: Arc<Node<Hca>>, id: FileId) -> Self {
        let session = Mutex::new(Session::new(id));
        Self {
            node,
            session,
            watcher: OnceBox::new(),
        }
    }

    fn with<R>(
        &self,
        action: impl FnOnce(&mut Session, &mut Hca, &mut Transport) -> R,
    ) -> Result<R, Inherited> {
        self.node.with(|hca, transport| {
            let mut session = lock(&self.session);
            action(&mut session, hca, transport)
        })
    }

    /// Runs `RDMA_VERBS_IOCTL` on `request`: a header and its attributes.
    ///
    /// # Safety
    ///
    /// The device may write to every output buffer, ring and writable region that the request
    /// names, and to the last two for as long as their object lives. Rings and doorbell records
    /// must stay mapped until their queue is destroyed.
    pub unsafe fn ioctl(&self, request: &mut [u8]) -> Result<(), Errno> {
        self.with(|session, hca, transport| {
            hca.front.admit(Call::Command)?;
            session.execute(hca, transport, request)
        })?
    }

    /// Lets the device copy to and from the region `lkey` without a system call, if it lies within
    /// `memory`. This is no command: it doesn't count, and can't fail.
    ///
    /// # Safety
    ///
    /// `memory` stays mapped, readable and writable, for as long as the region is registered.
    pub unsafe fn vouch_for(&self, lkey: u32, memory: Range<u64>) {
        // SAFETY: the caller's promise. The region alone keeps it.
        let memory = unsafe { Resident::new(memory) };
        let _ = self.with(|_, hca, _| {
            let region = hca.memory.keys.region(lkey);
            region.map(|region| region.make_resident(memory))
        });
    }

    /// Lends the calling thread, which found a CQ empty, to the traffic of other processes. Returns
    /// whether to look at the CQ again.
    pub fn poll(&self) -> bool {
        self.node.poll()
    }

    /// Calls `watcher` once [`poll`](Self::poll) has work to do. It must not use the device.
    pub fn watch_peers(&self, watcher: Weak<dyn Fn() + Send + Sync>) {
        self.node.watch_peers(watcher);
    }

    /// Maps pages of the device.
    pub fn mmap(&self, offset: u64, length: usize) -> Result<Mapping, Errno> {
        self.with(|session, hca, _| {
            hca.front.admit(Call::Mmap)?;
            session.driver()?.mmap(offset, length)
        })?
    }

    /// Must come before a load from the adapter's clock, which can't count by itself.
    pub fn mmio_read(&self) {
        // Like a store, a load has no way to fail.
        let _ = self.with(|session, _, _| session.driver().map(|driver| driver.tick()));
    }

    /// Rings a doorbell. `offset` is the page's mmap offset plus the register's within it, and
    /// `value` the first eight bytes stored, in the order of memory.
    pub fn mmio_write(&self, offset: u64, value: [u8; 8]) {
        let value = u64::from_be_bytes(value);
        // A store has no way to fail: one that reaches nothing is lost.
        let rung = self.with(|session, hca, transport| {
            hca.front.counters.doorbells += 1;
            let (target, doorbell) = session.driver().ok()?.route(offset, value)?;
            (hca.owner(target)? == session.id).then(|| hca.ring(transport, target, doorbell))
        });
        if rung == Ok(Some(true)) {
            self.node.expect_sleep();
        }
    }

    /// Has an mlx5 device notice when the program itself stores the doorbell of the queue `number`
    /// to the mapped register at `offset`.
    pub fn watch(&self, offset: u64, number: u32) -> Result<(), Errno> {
        let (file, page) = self.with(|session, hca, _| {
            let (file, driver) = (session.id, session.driver()?);
            // A CQ's doorbell ends in its number, and a QP's in its number and one more byte.
            let routes = [number, number << u8::BITS].map(|word| driver.route(offset, word.into()));
            let is_meant =
                |(Target::Work(named) | Target::Completion(named), _): &(_, _)| *named == number;
            let (target, doorbell) = routes
                .into_iter()
                .flatten()
                .find(is_meant)
                .ok_or(Errno::INVAL)?;
            let page = driver.mmap(offset - doorbell.register as u64, page_size())?;
            let is_own = hca.owner(target) == Some(file);
            is_own
                .then(|| hca.watch(target, doorbell))
                .flatten()
                .ok_or(Errno::INVAL)?;
            Ok::<_, Errno>((file, page))
        })??;
        let node = Arc::clone(&self.node);
        let ring = move || _ = node.with(|hca, transport| hca.ring_watched(transport, file));
        let start = || Watcher::start(ring).map(Box::new).map_err(errno);
        self.watcher.get_or_try_init(start)?.add(page);
        Ok(())
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // An inherited file's objects are the parent's.
        if self.with(Session::close).is_err() {
            // So is the thread.
            mem::forget(mem::take(&mut self.watcher));
        }
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut file = f.debug_struct("File");
        file.field("address", &self.node.address())
            .finish_non_exhaustive()
    }
}
