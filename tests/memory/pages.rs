//! Pages that a test maps, unmaps and inspects at will.

use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, ptr, slice};

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use rustix::param::page_size;
use uverbs::ProtectionDomain;
use uverbs::memory::{Access, Mr};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Far from where the kernel puts mappings, so that nobody else fills a hole.
static NEXT_ARENA: AtomicUsize = AtomicUsize::new(0x20_0000_0000);

/// A run of pages, which the methods name by number. It stays until the process ends.
#[derive(Clone, Copy)]
pub(crate) struct Pages {
    start: usize,
    count: usize,
}

impl Pages {
    /// Addresses at which nothing is mapped yet.
    pub(crate) fn vacant(count: usize) -> Self {
        let span = (count * page_size() + 1).next_multiple_of(1 << 30);
        Self {
            start: NEXT_ARENA.fetch_add(span, Ordering::Relaxed),
            count,
        }
    }

    /// The pages that hold these bytes, which must not be in use by anything else.
    pub(crate) fn at(bytes: Range<usize>) -> Self {
        Self {
            start: bytes.start,
            count: bytes.len() / page_size(),
        }
    }

    pub(crate) fn new(count: usize) -> Self {
        Self::with(count, MapFlags::PRIVATE)
    }

    pub(crate) fn with(count: usize, flags: MapFlags) -> Self {
        let pages = Self::vacant(count);
        pages
            .map(0..count, flags | MapFlags::FIXED_NOREPLACE)
            .unwrap();
        pages
    }

    pub(crate) fn of_file(count: usize, file: impl AsFd, flags: MapFlags) -> Self {
        let pages = Self::vacant(count);
        let (len, flags) = (count * page_size(), flags | MapFlags::FIXED_NOREPLACE);
        rustix::fs::ftruncate(&file, len as u64).unwrap();
        // SAFETY: it replaces nothing.
        unsafe { mm::mmap(pages.start(0).cast(), len, READ_WRITE, flags, file, 0) }.unwrap();
        pages
    }

    pub(crate) fn start(&self, page: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.start + page * page_size())
    }

    pub(crate) fn all(&self) -> Range<usize> {
        0..self.count
    }

    pub(crate) fn bytes(&self, pages: Range<usize>) -> &[u8] {
        // SAFETY: tests look only at pages that are mapped, and keep no slice across a change.
        unsafe { slice::from_raw_parts(self.start(pages.start), pages.len() * page_size()) }
    }

    pub(crate) fn fill(&self, pages: Range<usize>, byte: u8) {
        // SAFETY: as for `bytes`.
        unsafe {
            self.start(pages.start)
                .write_bytes(byte, pages.len() * page_size())
        };
    }

    pub(crate) fn map(&self, pages: Range<usize>, flags: MapFlags) -> rustix::io::Result<()> {
        let (start, len) = (self.start(pages.start).cast(), pages.len() * page_size());
        // SAFETY: these addresses are the test's.
        unsafe { mm::mmap_anonymous(start, len, READ_WRITE, flags) }.map(drop)
    }

    /// Maps new pages where there are none.
    pub(crate) fn refill(&self, pages: Range<usize>) -> rustix::io::Result<()> {
        self.map(pages, MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE)
    }

    pub(crate) fn unmap(&self, pages: Range<usize>) {
        // SAFETY: these addresses are the test's.
        unsafe { mm::munmap(self.start(pages.start).cast(), pages.len() * page_size()) }.unwrap();
    }

    /// Unmaps the pages, and maps new ones at their address.
    pub(crate) fn renew(&self, pages: Range<usize>) {
        self.unmap(pages.clone());
        self.refill(pages).unwrap();
    }

    pub(crate) fn make_read_only(&self, pages: Range<usize>) -> rustix::io::Result<()> {
        let (start, len) = (self.start(pages.start).cast(), pages.len() * page_size());
        // SAFETY: these addresses are the test's.
        unsafe { mm::mprotect(start, len, MprotectFlags::READ) }
    }

    pub(crate) fn register(
        &self,
        pd: &ProtectionDomain,
        pages: Range<usize>,
    ) -> uverbs::Result<Mr> {
        self.register_with(pd, pages, Access::LOCAL_WRITE)
    }

    pub(crate) fn register_with(
        &self,
        pd: &ProtectionDomain,
        pages: Range<usize>,
        access: Access,
    ) -> uverbs::Result<Mr> {
        // SAFETY: no test holds a reference to pages while a peer writes to them.
        unsafe { pd.reg_mr_raw(self.start(pages.start), pages.len() * page_size(), access) }
    }

    /// The pages that a child does not inherit.
    pub(crate) fn marked(&self) -> Vec<usize> {
        self.flagged("dc")
    }

    /// The pages that a userfaultfd watches.
    pub(crate) fn watched(&self) -> Vec<usize> {
        self.flagged("uw")
    }

    fn flagged(&self, flag: &str) -> Vec<usize> {
        let areas = areas_with(flag);
        let has_flag = |&page: &usize| {
            areas
                .iter()
                .any(|area| area.contains(&self.start(page).addr()))
        };
        self.all().filter(has_flag).collect()
    }

    /// The pages that exist, to see what a child got.
    pub(crate) fn mapped(&self) -> Vec<usize> {
        self.flagged("mr")
    }
}

/// The mappings that have `flag` among the `VmFlags` of `/proc/self/smaps`.
pub(crate) fn areas_with(flag: &str) -> Vec<Range<usize>> {
    let hex = |text| usize::from_str_radix(text, 16).ok();
    let (mut area, mut areas) = (0..0, Vec::new());
    let smaps = fs::read_to_string("/proc/self/smaps").unwrap();
    for line in smaps.lines() {
        let mut words = line.split_whitespace();
        let first = words.next().unwrap();
        if let Some((start, end)) = first.split_once('-') {
            area = hex(start).unwrap()..hex(end).unwrap();
        } else if first == "VmFlags:" && words.any(|word| word == flag) {
            areas.push(area.clone());
        }
    }
    areas
}

/// How many bytes of the process a child does not inherit.
pub(crate) fn marked_bytes() -> usize {
    areas_with("dc").iter().map(Range::len).sum()
}
