//! What kind of memory lies at an address, as `/proc/self` tells.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

use linux_raw_sys::general::{PROCFS_IOCTL_MAGIC, procmap_query};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

const PROCMAP_QUERY: Opcode = opcode::read_write::<procmap_query>(PROCFS_IOCTL_MAGIC, 17);

/// A line of `/proc/self/maps`.
struct Area {
    range: Range<usize>,
    /// Shared anonymous memory has a file too, as have huge pages.
    has_file: bool,
}

/// Whether all of `pages` is mapped, private and anonymous.
///
/// Only that kind can't change without a userfaultfd event: truncating a memfd, or detaching SysV
/// memory, takes pages away silently.
pub(crate) fn is_private_anonymous(pages: Range<usize>) -> io::Result<bool> {
    let maps = File::open("/proc/self/maps")?;
    match covered(pages.clone(), |addr| query(&maps, addr)) {
        // Before Linux 6.11 there is only the text.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NOTTY) => {
            let mut lines = BufReader::new(maps).split(b'\n');
            covered(pages, |addr| scan(&mut lines, addr))
        }
        outcome => outcome,
    }
}

/// Whether any of `pages` is a private mapping of hugetlbfs.
pub(crate) fn has_private_hugetlb(pages: Range<usize>) -> io::Result<bool> {
    // Reading smaps walks the page tables, so the common answer comes from maps.
    Ok(!is_private_anonymous(pages.clone())?
        && shows_private_hugetlb(BufReader::new(File::open("/proc/self/smaps")?), pages)?)
}

fn shows_private_hugetlb(smaps: impl BufRead, pages: Range<usize>) -> io::Result<bool> {
    let mut overlaps = false;
    for line in smaps.split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if let Some(flags) = line.strip_prefix("VmFlags:") {
            let has = |wanted| flags.split_ascii_whitespace().any(|flag| flag == wanted);
            if overlaps && has("ht") && !has("sh") {
                return Ok(true);
            }
        } else if let Some(Area { range, .. }) = parse(&line) {
            if range.start >= pages.end {
                break;
            }
            overlaps = range.end > pages.start;
        }
    }
    Ok(false)
}

/// `area_at` is asked for ascending addresses.
fn covered(
    mut pages: Range<usize>,
    mut area_at: impl FnMut(usize) -> io::Result<Option<Area>>,
) -> io::Result<bool> {
    while !pages.is_empty() {
        match area_at(pages.start)? {
            Some(area) if !area.has_file && area.range.contains(&pages.start) => {
                pages.start = area.range.end;
            }
            _ => return Ok(false),
        }
    }
    Ok(true)
}

fn query(maps: &File, addr: usize) -> io::Result<Option<Area>> {
    // SAFETY: the struct is made of integers.
    let mut query: procmap_query = unsafe { std::mem::zeroed() };
    query.size = size_of_val(&query) as u64;
    query.query_addr = addr as u64;
    // SAFETY: the argument is this ioctl's, and names no buffer to fill.
    match unsafe { ioctl(maps, Updater::<PROCMAP_QUERY, _>::new(&mut query)) } {
        Ok(()) => Ok(Some(Area {
            range: query.vma_start as usize..query.vma_end as usize,
            has_file: (query.dev_major, query.dev_minor, query.inode) != (0, 0, 0),
        })),
        Err(Errno::NOENT) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

/// The first area that ends after `addr`.
fn scan(
    lines: &mut impl Iterator<Item = io::Result<Vec<u8>>>,
    addr: usize,
) -> io::Result<Option<Area>> {
    for line in lines {
        let area = parse(&String::from_utf8_lossy(&line?)).ok_or(io::ErrorKind::InvalidData)?;
        if area.range.end > addr {
            return Ok(Some(area));
        }
    }
    Ok(None)
}

/// Reads "start-end permissions offset device inode path".
fn parse(line: &str) -> Option<Area> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let hex = |text| usize::from_str_radix(text, 16).ok();
    // The first SysV segment has inode 0, so the device counts too.
    let (device, inode) = (fields.nth(2)?, fields.next()?);
    Some(Area {
        range: hex(start)?..hex(end)?,
        has_file: (device, inode) != ("00:00", "0"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPS: &[u8] = b"\
1000-3000 rw-p 00000000 00:00 0                          [heap]
3000-4000 r--p 00000000 00:00 0
5000-6000 rw-p 00000000 00:00 0
6000-7000 rw-s 00000000 00:01 0                          /SYSV00000000 (deleted)
7000-8000 rw-p 00000000 00:01 1027                       /memfd:\xff (deleted)
";

    #[test]
    fn the_text_of_maps_shows_holes_and_files() {
        let anonymous = |pages| {
            let mut lines = BufRead::split(MAPS, b'\n');
            covered(pages, |addr| scan(&mut lines, addr)).unwrap()
        };
        assert!(anonymous(0x2000..0x4000));
        assert!(anonymous(0x5000..0x6000));
        for pages in [
            0x3000..0x6000,
            0x5000..0x7000,
            0x7000..0x8000,
            0x8000..0x9000,
        ] {
            assert!(!anonymous(pages.clone()), "{pages:x?}");
        }
    }
}
