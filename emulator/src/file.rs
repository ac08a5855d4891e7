//! An open device: what a descriptor of `/dev/infiniband/uverbsN` is to a program.

#![allow(unsafe_code)]

use crate::{Errno, Mapping, Result};

/// An open device. Dropping it destroys every object made through it, as closing the file does.
#[derive(Debug)]
pub struct File;

impl File {
    /// Runs `RDMA_VERBS_IOCTL` on `request`: a header and its attributes.
    ///
    /// # Safety
    ///
    /// The device may write to every output buffer, ring and writable region that the request
    /// names, and does so for as long as the object lives. Rings and doorbell records must stay
    /// mapped until their queue is destroyed.
    pub unsafe fn ioctl(&self, _request: &mut [u8]) -> Result<(), Errno> {
        Err(Errno::NOSYS)
    }

    /// Maps pages of the device.
    pub fn mmap(&self, _offset: u64, _length: usize) -> Result<Mapping, Errno> {
        Err(Errno::NOSYS)
    }

    /// Rings a doorbell. `offset` is the page's mmap offset plus the register's within it, and
    /// `value` the first eight bytes stored, in the order of memory.
    pub fn mmio_write(&self, _offset: u64, _value: [u8; 8]) {}
}
