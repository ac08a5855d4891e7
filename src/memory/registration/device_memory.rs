//! Memory on the adapter itself, which it reaches without crossing the PCI bus.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use uverbs_providers::barrier;

use crate::command::{self, Handle};
use crate::memory::bounds::{self, invalid};
use crate::sys::Epoch;
use crate::sys::lock;
use crate::{Context, Error, ErrorKind, Result};

/// The mapping takes loads and stores of this size only.
const WORD: usize = size_of::<u32>();

/// A piece of the adapter's own memory. Clones are the same piece.
///
/// To post it or show it to peers, make it a [`Region`](crate::memory::Region) with `From`.
#[doc(alias = "ibv_dm")]
#[derive(Clone, Debug)]
pub struct DeviceMemory(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// The lock keeps the CPUs' copies from racing with each other.
    mapping: Mutex<uverbs_providers::DeviceMemory>,
    handle: Handle,
    context: Context,
    len: usize,
    epoch: Epoch,
}

impl Context {
    /// Allocates `len` bytes of the adapter's memory, aligned to `alignment`, a power of two.
    #[doc(alias = "ibv_alloc_dm")]
    pub fn alloc_dm(&self, len: usize, alignment: usize) -> Result<DeviceMemory> {
        let limit = self.attributes().max_dm_size();
        if limit == 0 {
            return Err(Error::unsupported("device memory").with_errno(libc::EOPNOTSUPP));
        }
        Error::check_limit("the size of device memory", len as u64, limit)?;
        if len == 0 || !alignment.is_power_of_two() {
            return Err(invalid(
                "device memory needs a length, and a power of two as its alignment",
            ));
        }
        let mut handle = None;
        let mapping = self.provider().alloc_dm(len, &mut |attributes| {
            handle = Some(command::alloc_dm(
                self.channel(),
                len as u64,
                alignment.ilog2(),
                attributes,
            )?);
            Ok(())
        })?;
        Ok(self.device_memory(mapping, handle.ok_or_else(Error::not_submitted)?, len))
    }

    /// Takes charge of device memory that another context of the same open file allocated.
    pub(crate) fn import_dm(&self, handle: u32) -> Result<DeviceMemory> {
        let (mapping, len) = self.extensions()?.import_dm(handle)?;
        Ok(self.device_memory(mapping, command::import_dm(self.channel(), handle), len))
    }

    fn device_memory(
        &self,
        mapping: uverbs_providers::DeviceMemory,
        handle: Handle,
        len: usize,
    ) -> DeviceMemory {
        DeviceMemory(Arc::new(Shared {
            mapping: Mutex::new(mapping),
            handle,
            context: self.clone(),
            len,
            epoch: Epoch::current(),
        }))
    }
}

impl DeviceMemory {
    /// The length in bytes, which is never zero.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// The context that allocated it.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The kernel's handle.
    pub(crate) fn handle(&self) -> u32 {
        self.0.handle.id()
    }

    /// Leaves it to other contexts of the same open file.
    pub(crate) fn abandon(&self) {
        self.0.handle.abandon();
    }

    /// Where it is mapped, and where it starts in the adapter's own memory.
    pub(crate) fn addresses(&self) -> Result<(NonNull<u8>, u64)> {
        let mapping = lock(&self.0.mapping);
        let first = mapping.pages.array(mapping.offset, self.len());
        let first =
            first.ok_or_else(|| command::nonsense("device memory lies outside its mapping"))?;
        Ok((first, mapping.start))
    }

    /// Whether a clone or a registration refers to it.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Fills `target` with the bytes from `offset` on. Fails if they reach past the length.
    #[doc(alias = "ibv_memcpy_from_dm")]
    pub fn read_at(&self, offset: usize, target: &mut [u8]) -> Result<()> {
        self.each_word(offset, target.len(), |word, bytes, done| {
            // SAFETY: `each_word` gives an aligned word of the mapping, under the lock.
            let value = unsafe { word.read_volatile() }.to_ne_bytes();
            target[done..][..bytes.len()].copy_from_slice(&value[bytes]);
        })
    }

    /// Copies `source` to `offset`. Fails if it reaches past the length, or unless the offset and
    /// the length are multiples of four.
    #[doc(alias = "ibv_memcpy_to_dm")]
    pub fn write_at(&self, offset: usize, source: &[u8]) -> Result<()> {
        let ((words, []), 0) = (source.as_chunks::<WORD>(), offset % WORD) else {
            return Err(invalid(
                "device memory is written in aligned words of four bytes",
            ));
        };
        self.each_word(offset, source.len(), |word, _, done| {
            // SAFETY: as in `read_at`.
            unsafe { word.write_volatile(u32::from_ne_bytes(words[done / WORD])) };
        })?;
        // The mapping is write-combining, and the next doorbell must find the bytes there.
        barrier::write_combining();
        Ok(())
    }

    /// Visits the words that hold `len` bytes from `offset`, each with the part of it that is
    /// meant, and the number of bytes before that.
    fn each_word(
        &self,
        offset: usize,
        len: usize,
        mut visit: impl FnMut(*mut u32, Range<usize>, usize),
    ) -> Result<()> {
        let Range { mut start, end } = bounds::span(offset, len, self.len())?;
        if !self.0.epoch.is_current() {
            let cause = "device memory is not mapped in a forked child";
            return Err(Error::new(ErrorKind::InvalidState, cause));
        }
        let mapping = lock(&self.0.mapping);
        let words = mapping
            .pages
            .array::<u32>(mapping.offset, self.len().div_ceil(WORD));
        let words =
            words.ok_or_else(|| command::nonsense("device memory lies outside its mapping"))?;
        while start < end {
            let bytes = start % WORD..WORD.min(start % WORD + end - start);
            visit(
                words.as_ptr().wrapping_add(start / WORD),
                bytes.clone(),
                start - offset,
            );
            start += bytes.len();
        }
        Ok(())
    }
}
