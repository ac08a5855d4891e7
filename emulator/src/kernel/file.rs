//! An open device: what a descriptor of `/dev/infiniband/uverbsN` is to a program.
//!
//! In a forked child an inherited file refuses everything, and dropping it destroys nothing.

#![allow(unsafe_code)]

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::kernel::Hca;
use crate::kernel::queues::FileId;
use crate::kernel::uverbs::Session;
use crate::link::{Inherited, Node, lock};
use crate::transport::Transport;
use crate::{Call, Errno, Mapping, Result};

/// An open device. Dropping it destroys every object made through it, as closing the file does.
pub struct File {
    node: Arc<Node<Hca>>,
    /// Only ever locked under the node's lock, and so never waited for.
    session: Mutex<Session>,
}

impl From<Inherited> for Errno {
    fn from(Inherited: Inherited) -> Self {
        Self::ACCESS
    }
}

impl File {
    pub(crate) fn new(node: Arc<Node<Hca>>, id: FileId) -> Self {
        let session = Mutex::new(Session::new(id));
        Self { node, session }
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
        let outcome = self.with(|session, hca, transport| {
            hca.front.admit(Call::Command)?;
            session.execute(hca, transport, request)
        })?;
        // A program that destroys its queue pair and exits must not cut off its last ACK.
        self.node.finish_sending();
        outcome
    }

    /// Maps pages of the device.
    pub fn mmap(&self, offset: u64, length: usize) -> Result<Mapping, Errno> {
        self.with(|session, hca, _| {
            hca.front.admit(Call::Mmap)?;
            session.driver()?.mmap(offset, length)
        })?
    }

    /// Rings a doorbell. `offset` is the page's mmap offset plus the register's within it, and
    /// `value` the first eight bytes stored, in the order of memory.
    pub fn mmio_write(&self, offset: u64, value: [u8; 8]) {
        let value = u64::from_be_bytes(value);
        // A store has no way to fail: one that reaches nothing is lost.
        let _ = self.with(|session, hca, transport| {
            hca.front.counters.doorbells += 1;
            let (target, doorbell) = session.driver().ok()?.route(offset, value)?;
            (hca.owner(target)? == session.id).then(|| hca.ring(transport, target, doorbell))
        });
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // An inherited file's objects are the parent's.
        if self.with(Session::close).is_ok() {
            self.node.finish_sending();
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
