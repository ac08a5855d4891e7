//! Memory regions, and the three forms in which their pages are listed.

use std::ops::RangeInclusive;

use uverbs_abi::efa::admin::{CHUNK_SIZE, CommandFlags, ControlBuffer, MrRegistered, RegMr};
use uverbs_abi::verbs::{AccessFlags, read_extensible};
use uverbs_emulator::memory::{Backing, Dma, Extent, KeyEntry, PageList, Region, Validity};
use zerocopy::IntoBytes;

use super::Efa;
use super::admin::{Entry, Result, illegal, missing, no_room};

pub(super) const LOG_PAGE_SIZES: RangeInclusive<u8> = 12..=30;
pub(super) const MAX_REGION_PAGES: u32 = 1 << 22;
/// Of all regions together: their lists then take a gibibyte.
const MAX_PAGES: usize = 1 << 27;
/// A chunk has so many addresses, and then tells where the next one is.
const PER_CHUNK: usize = (CHUNK_SIZE - size_of::<ControlBuffer>()) / size_of::<u64>();

const RIGHTS: AccessFlags = AccessFlags::LOCAL_WRITE
    .union(AccessFlags::REMOTE_READ)
    .union(AccessFlags::REMOTE_WRITE);

impl Efa {
    /// Reads from `offset` in a buffer.
    fn fetch(&self, buffer: ControlBuffer, offset: usize, into: &mut [u8]) -> Result<()> {
        let (address, length) = (u64::from(buffer.address), buffer.length);
        let fits = offset + into.len() <= length as usize;
        match fits
            && self
                .guest
                .read(address.wrapping_add(offset as u64), into)
                .is_ok()
        {
            true => Ok(()),
            false => Err(illegal(format!(
                "its pages aren't listed in {length} bytes at {address:#x}"
            ))),
        }
    }

    fn page_list(&self, command: &RegMr, count: usize) -> Result<Vec<u64>> {
        let flags = CommandFlags::from_bits_truncate(command.header.flags);
        if !flags.contains(CommandFlags::CTRL_DATA) {
            let inline = command.pbl.get(..count).map(<[_]>::to_vec);
            return inline
                .ok_or_else(|| illegal(format!("{count} pages don't fit into the command")));
        }
        let mut buffer: ControlBuffer = read_extensible(command.pbl.as_bytes());
        let mut pages = vec![0; count];
        if !flags.contains(CommandFlags::CTRL_DATA_INDIRECT) {
            self.fetch(buffer, 0, pages.as_mut_bytes())?;
            return Ok(pages);
        }
        for of_chunk in pages.as_mut_bytes().chunks_mut(PER_CHUNK * CHUNK_SIZE) {
            for (index, part) in of_chunk.chunks_mut(CHUNK_SIZE).enumerate() {
                let mut address = 0_u64;
                self.fetch(buffer, index * size_of::<u64>(), address.as_mut_bytes())?;
                let page = ControlBuffer {
                    length: CHUNK_SIZE as u32,
                    address: address.into(),
                };
                self.fetch(page, 0, part)?;
            }
            if of_chunk.len() == PER_CHUNK * CHUNK_SIZE {
                self.fetch(buffer, PER_CHUNK * size_of::<u64>(), buffer.as_mut_bytes())?;
            }
        }
        Ok(pages)
    }

    pub(super) fn register(&mut self, command: RegMr) -> Result<Entry> {
        let RegMr {
            iova,
            mr_length: length,
            flags: log_size,
            permissions,
            ..
        } = command;
        let pd = self.pds.check("PD", command.pd)?;
        let access = AccessFlags::from_bits_retain(permissions.into());
        if !LOG_PAGE_SIZES.contains(&log_size) || !RIGHTS.contains(access) {
            return Err(illegal(format!(
                "it has pages of 2^{log_size} bytes, and {access:?}"
            )));
        }
        let page_size = 1_u64 << log_size;
        let start = iova % page_size;
        let count = start.saturating_add(length).div_ceil(page_size);
        if count > MAX_REGION_PAGES.into() {
            return Err(illegal(format!("it has {count} pages")));
        }
        let count = count as usize;
        if count > MAX_PAGES - self.region_pages {
            return Err(no_room("list of pages"));
        }
        let mut list = PageList::new(count, page_size);
        for (index, address) in self.page_list(&command, count)?.into_iter().enumerate() {
            if !address.is_multiple_of(page_size) {
                return Err(illegal(format!("no page starts at {address:#x}")));
            }
            list.set(index, Some(address), true);
        }
        let region = Region {
            pd,
            access,
            extent: Extent {
                start,
                length,
                iova,
            },
            backing: Backing::Paged(list),
            validity: Validity::Valid,
        };
        let key = self.hca.memory.keys.insert(KeyEntry::Region(region));
        let key = key.map_err(|_| no_room("region"))?;
        self.regions.insert(key, (pd, count));
        self.region_pages += count;
        Ok(Entry::of(&MrRegistered {
            l_key: key,
            r_key: key,
            ..MrRegistered::default()
        }))
    }

    pub(super) fn deregister(&mut self, key: u32) -> Result<()> {
        let (_, count) = self
            .regions
            .remove(&key)
            .ok_or_else(|| missing("region", key))?;
        self.region_pages -= count;
        self.hca.memory.keys.remove(key);
        Ok(())
    }
}
