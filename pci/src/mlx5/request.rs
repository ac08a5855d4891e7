//! A command as its handler sees it, and the two ways in which it can end.

use std::sync::Arc;

use uverbs_abi::mlx5::firmware::{Layout, Numbered, Status};
use uverbs_emulator::memory::{Pinned, Record};
use zerocopy::{FromBytes, IntoBytes};

use crate::Guest;

/// The smallest page is 2^12 bytes.
const LOG_PAGE_SIZE: u8 = 12;
/// A ring's offset in its first page is counted in these parts of a page.
const PAGE_PARTS: u64 = 64;

/// Why a command had no effect: for the driver, and for the log.
#[derive(Debug)]
pub(super) struct Refusal {
    pub status: Status,
    pub reason: String,
}

pub(super) type Result<T> = std::result::Result<T, Refusal>;

/// The bytes of a reply. Those that it lacks are zeros, which makes an empty one a success.
pub(super) type Reply = Vec<u8>;

/// A [`Refusal`], from the name of a [`Status`] and a format.
macro_rules! refusal {
    ($status:ident, $($reason:tt)+) => {
        $crate::mlx5::request::Refusal {
            status: uverbs_abi::mlx5::firmware::Status::$status,
            reason: format!($($reason)+),
        }
    };
}

/// Refuses the command unless a condition holds.
macro_rules! require {
    ($condition:expr, $($refusal:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(refusal!($($refusal)+));
        }
    };
}

pub(super) fn reply<T: Layout>(value: &T) -> Reply {
    let mut bytes = vec![0; T::SIZE];
    value.encode(&mut bytes);
    bytes
}

pub(super) fn numbered(number: u32) -> Reply {
    reply(&Numbered { number })
}

#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub bytes: &'a [u8],
    pub modifier: u16,
}

impl<'a> Request<'a> {
    /// The command as a `T`, and the bytes that follow that.
    pub(super) fn split<T: Layout>(self) -> Result<(T, &'a [u8])> {
        let (length, size) = (self.bytes.len(), T::SIZE);
        require!(
            length >= size,
            BadInputLength,
            "it has {length} of {size} bytes"
        );
        Ok((T::decode(self.bytes), &self.bytes[size..]))
    }

    pub(super) fn read<T: Layout>(self) -> Result<T> {
        Ok(self.split()?.0)
    }

    /// The number of the object that it names.
    pub(super) fn number(self) -> Result<u32> {
        Ok(self.read::<Numbered>()?.number)
    }
}

/// The pages that a command names for a ring.
pub(super) struct Pages<'a> {
    /// Big-endian bus addresses.
    pub addresses: &'a [u8],
    pub log_size: u8,
    pub offset: u8,
}

impl Pages<'_> {
    /// The ring of `size` bytes in them.
    pub(super) fn pin(&self, guest: &Guest, size: usize) -> Result<Pinned> {
        let log_size = self.log_size;
        require!(log_size < 32, BadParameter, "log_page_size is {log_size}");
        let page_size = 1_u64 << (LOG_PAGE_SIZE + log_size);
        let mut skipped = u64::from(self.offset) * (page_size / PAGE_PARTS);
        let mut addresses = self.addresses.as_chunks().0.iter().copied();
        let (mut parts, mut left) = (Vec::new(), size);
        while left > 0 {
            let page = addresses.next().map(u64::from_be_bytes);
            let page =
                page.ok_or_else(|| refusal!(BadInputLength, "too few pages for {size} bytes"))?;
            let is_aligned = page.is_multiple_of(1 << LOG_PAGE_SIZE);
            require!(
                is_aligned,
                BadParameter,
                "the page at {page:#x} is not aligned"
            );
            let length = (page_size - skipped).min(left as u64) as usize;
            parts.push((page.saturating_add(skipped), length));
            (skipped, left) = (0, left - length);
        }
        let ring = guest.pin(parts);
        ring.ok_or_else(|| refusal!(BadParameter, "its ring is not in the guest's shared memory"))
    }
}

/// The doorbell record at a bus address.
pub(super) fn record<T: FromBytes + IntoBytes>(guest: &Guest, address: u64) -> Result<Record<T>> {
    let pinned = guest.pin([(address, size_of::<T>())]);
    let record = pinned.map(|pinned| Record::new(Arc::new(pinned), 0));
    record.ok_or_else(|| refusal!(BadParameter, "no doorbell record can lie at {address:#x}"))
}
