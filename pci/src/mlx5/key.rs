//! Memory keys, and the device memory that some of them lie in.

use std::collections::HashMap;

use uverbs_abi::mlx5::firmware::{
    AccessMode, AllocDeviceMemory, AllocDeviceMemoryOut, CreateKey, FreeDeviceMemory, KeyContext,
    SpecialKeys,
};
use uverbs_abi::mlx5::wqe::UNIT;
use uverbs_abi::verbs::MwType;
use uverbs_emulator::memory::{Backing, KeyEntry, KeyList, Memory, PageList, Region, Window};
use uverbs_emulator::mlx5::key::{self, NULL_KEY, WINDOW_UNITS};

use super::capabilities::{LOG_DEVICE_MEMORY_BLOCK, LOG_MAX_PARTS};
use super::objects::Kind;
use super::request::{Reply, Request, Result, reply};
use super::{DEVICE_MEMORY, DEVICE_MEMORY_SIZE, Mlx5, in_device_memory};

/// The translations of all keys together, in units: a gibibyte, of which only what is used counts.
const MAX_UNITS: usize = 1 << 26;

/// The keys that the driver has made.
pub(super) struct KeyTables {
    /// The units of translations of each, by its index.
    units: HashMap<u32, usize>,
    total: usize,
    /// The key of the null MR.
    dump_fill: u32,
}

impl KeyTables {
    pub(super) fn new(memory: &mut Memory) -> Self {
        let null = memory.keys.insert(KeyEntry::Region(Region::null()));
        Self {
            units: HashMap::new(),
            total: 0,
            dump_fill: null.expect("an empty table has room"),
        }
    }

    pub(super) fn special(&self) -> Reply {
        reply(&SpecialKeys {
            dump_fill_mkey: self.dump_fill,
            null_mkey: NULL_KEY,
        })
    }
}

impl Mlx5 {
    /// What a context makes of a key, before it has any translations. It has room for `units`.
    fn key_entry(&self, context: &KeyContext, units: usize) -> Result<KeyEntry> {
        let mode = context.access_mode();
        let mode = mode.ok_or_else(|| refusal!(BadParameter, "its access mode was not offered"))?;
        let backing = match mode {
            AccessMode::Physical | AccessMode::DeviceMemory => Backing::Contiguous(Box::new(())),
            AccessMode::Pages => Backing::Paged(PageList::new(units * UNIT / size_of::<u64>(), 0)),
            AccessMode::FixedKeys => Backing::Indirect(KeyList::new(units, Some(0))),
            AccessMode::Keys if context.free && units == WINDOW_UNITS => {
                let kind = if context.en_rinval {
                    MwType::Type2
                } else {
                    MwType::Type1
                };
                return Ok(KeyEntry::Window(Window::new(context.pd, kind)));
            }
            AccessMode::Keys => {
                require!(
                    units <= 1 << LOG_MAX_PARTS,
                    BadParameter,
                    "it has {units} parts"
                );
                Backing::Indirect(KeyList::new(units, None))
            }
        };
        let region = key::region(context, backing);
        let page = context.log_page_size;
        let mut region = region.ok_or_else(|| refusal!(BadParameter, "log_page_size is {page}"))?;
        if mode == AccessMode::DeviceMemory {
            let (start, length) = (context.start_addr, region.extent.length);
            let mut allocations = self.device_memory.range(..=start);
            let fits = allocations
                .next_back()
                .is_some_and(|(_, &end)| start.saturating_add(length) <= end);
            let address = in_device_memory(start).filter(|_| fits);
            let address =
                address.ok_or_else(|| refusal!(BadParameter, "{start:#x} is not allocated"))?;
            // Such a region is always addressed from zero.
            (region.extent.start, region.extent.iova) = (address, 0);
        }
        Ok(KeyEntry::Region(region))
    }

    /// Returns the key's index. Its low byte is the driver's choice.
    pub(super) fn create_key(&mut self, request: Request<'_>) -> Result<u32> {
        let (command, translations) = request.split::<CreateKey>()?;
        let context = command.context;
        require!(
            !context.bsf_en,
            BadParameter,
            "signature offload was not offered"
        );
        self.objects.check(Kind::Pd, context.pd)?;
        // A UMR writes whole basic blocks of translations.
        let units = (context.translations_octword_size as usize).next_multiple_of(WINDOW_UNITS);
        let has_room = units <= MAX_UNITS - self.keys.total;
        require!(
            has_room,
            LimitExceeded,
            "there is no room for {units} units of translations"
        );
        let mut entry = self.key_entry(&context, units)?;

        let given = command.translations_octword_actual_size as usize * UNIT;
        let translations = translations.get(..given);
        let translations =
            translations.ok_or_else(|| refusal!(BadInputLength, "translations are missing"))?;
        let fits = match &mut entry {
            KeyEntry::Region(region) => key::translate(region, 0, translations, command.pg_access),
            KeyEntry::Window(_) => translations.is_empty().then_some(()),
        };
        require!(
            fits.is_some(),
            BadParameter,
            "it has more translations than room for them"
        );

        let keys = &mut self.hca.memory.keys;
        let key = keys
            .insert(entry)
            .map_err(|_| refusal!(LimitExceeded, "there is no room for another key"))?;
        if let Some((tag, _)) = keys.get_by_index(key) {
            *tag = context.mkey_7_0;
        }
        self.keys.units.insert(key >> u8::BITS, units);
        self.keys.total += units;
        Ok(key >> u8::BITS)
    }

    pub(super) fn destroy_key(&mut self, index: u32) -> Result<()> {
        let units = self.keys.units.remove(&index);
        self.keys.total -=
            units.ok_or_else(|| refusal!(BadResource, "there is no key {index:#x}"))?;
        self.hca.memory.keys.remove(index << u8::BITS);
        Ok(())
    }

    /// Takes the start of the range that the driver suggests.
    pub(super) fn alloc_device_memory(&mut self, request: Request<'_>) -> Result<Reply> {
        let command: AllocDeviceMemory = request.read()?;
        let (start, size) = (command.range_start_addr, command.memic_size);
        let end = start.saturating_add(size.into());
        let is_valid = (1..=command.range_size).contains(&size)
            && (start | end).is_multiple_of(1 << LOG_DEVICE_MEMORY_BLOCK)
            && DEVICE_MEMORY <= start
            && end <= DEVICE_MEMORY + u64::from(DEVICE_MEMORY_SIZE);
        require!(
            is_valid,
            BadParameter,
            "{size} bytes can't lie at {start:#x}"
        );
        let before = self.device_memory.range(..end).next_back();
        let is_free = before.is_none_or(|(_, &its_end)| its_end <= start);
        require!(is_free, NoResources, "{start:#x} is taken");
        self.device_memory.insert(start, end);
        Ok(reply(&AllocDeviceMemoryOut {
            memic_start_addr: start,
        }))
    }

    pub(super) fn free_device_memory(&mut self, request: Request<'_>) -> Result<()> {
        let command: FreeDeviceMemory = request.read()?;
        let (start, size) = (command.memic_start_addr, command.memic_size);
        let exists = self
            .device_memory
            .get(&start)
            .is_some_and(|end| end - start == u64::from(size));
        require!(
            exists,
            BadResource,
            "{size} bytes at {start:#x} are not allocated"
        );
        self.device_memory.remove(&start);
        Ok(())
    }
}
