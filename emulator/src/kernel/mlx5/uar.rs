//! User access regions: the pages of doorbell registers, and which queue rings through which.
//!
//! A context has static UARs, given when it is made, or it allocates them one by one as objects.
//! With static ones it can have more by mapping them. Each system page holds one UAR.

use std::collections::HashMap;
use std::sync::Arc;

use rustix::param::page_size;
use uverbs_abi::mlx5::command::{AllocContext, LibraryCaps};
use uverbs_abi::mlx5::doorbell::{MAX_STATIC_REGISTERS, REGISTERS_PER_UAR, USER_REGISTERS_PER_UAR};
use uverbs_abi::mlx5::mmap::Command;

use crate::kernel::model::Uar;
use crate::{Config, Errno, Mapping, Result};

const PER_UAR: u32 = USER_REGISTERS_PER_UAR as u32;
/// Static UARs are numbered from 0, and the allocated ones from here.
const FIRST_ALLOCATED: u32 = MAX_STATIC_REGISTERS as u32 / PER_UAR;
/// A completion queue names its UAR in 16 bits.
const MAX_ALLOCATED: u32 = u16::MAX as u32 - FIRST_ALLOCATED;

/// The UAR that is mapped at `offset`.
pub(super) fn id_at(offset: u64) -> Option<u32> {
    let (command, index) = Command::from_offset(offset, page_size())?;
    let index = u32::from(index);
    match command {
        Command::RegularPage | Command::WriteCombiningPage | Command::NonCachedPage => {
            (index < FIRST_ALLOCATED).then_some(index)
        }
        Command::AllocWriteCombining | Command::UarObject => Some(FIRST_ALLOCATED + index),
        _ => None,
    }
}

/// A queue pair's hold on a static BlueFlame register.
#[derive(Debug)]
pub(super) struct Register {
    pub uar: u32,
    /// As the response counts them: four to a UAR.
    pub index: u32,
    pub hold: Arc<()>,
}

#[derive(Debug)]
pub(super) struct Uars {
    /// The UARs that exist, with the pages of those that have been mapped.
    pages: HashMap<u32, Option<Mapping>>,
    /// For each static register, a count of the queue pairs on it. None if UARs are objects.
    registers: Vec<Arc<()>>,
    /// How many of the last static registers serve one queue pair each.
    dedicated: usize,
    max_allocated: u32,
    write_combining: bool,
}

impl Uars {
    pub(super) fn new(config: &Config, request: &AllocContext) -> Result<Self> {
        let total = request.total_num_bfregs.checked_next_multiple_of(PER_UAR);
        let total = total.ok_or(Errno::INVAL)?;
        let are_objects =
            config.dynamic_uars && request.lib_caps.contains(LibraryCaps::DYNAMIC_UAR);
        if request.num_low_latency_bfregs > total.wrapping_sub(1) || (total == 0 && !are_objects) {
            return Err(Errno::INVAL);
        }
        let total = if are_objects { 0 } else { total };
        if total as usize > MAX_STATIC_REGISTERS {
            return Err(Errno::NOMEM);
        }
        Ok(Self {
            pages: (0..total / PER_UAR).map(|id| (id, None)).collect(),
            registers: (0..total).map(|_| Arc::default()).collect(),
            dedicated: request.num_low_latency_bfregs as usize,
            max_allocated: config.limits.max_uar_pages.min(MAX_ALLOCATED),
            write_combining: config.blue_flame,
        })
    }

    pub(super) fn static_registers(&self) -> u32 {
        self.registers.len() as u32
    }

    /// How many more registers a context with static UARs can have by mapping.
    pub(super) fn mappable_registers(&self) -> u32 {
        if self.are_objects() {
            0
        } else {
            self.max_allocated * PER_UAR
        }
    }

    fn are_objects(&self) -> bool {
        self.registers.is_empty()
    }

    pub(super) fn alloc(&mut self, blue_flame: bool) -> Result<Uar> {
        if blue_flame && !self.write_combining {
            return Err(Errno::OPNOTSUPP);
        }
        // One more is there for the uncached UAR that a library takes for its completion queues.
        let count = self.max_allocated + 1;
        let mut ids = (FIRST_ALLOCATED..).take(count as usize);
        let id = ids
            .find(|id| !self.pages.contains_key(id))
            .ok_or(Errno::NOMEM)?;
        self.pages.insert(id, None);
        let mmap_offset = Command::UarObject.offset((id - FIRST_ALLOCATED) as u16, page_size());
        Ok(Uar { id, mmap_offset })
    }

    pub(super) fn free(&mut self, id: u32) {
        self.pages.remove(&id);
    }

    /// Checks a UAR that a queue names by its id.
    pub(super) fn named(&self, id: u32) -> Result<u32> {
        self.pages
            .contains_key(&id)
            .then_some(id)
            .ok_or(Errno::INVAL)
    }

    /// The UAR of a completion queue that names none.
    pub(super) fn first_static(&self) -> Result<u32> {
        self.named(0)
    }

    /// The UAR of a register that came by mapping.
    pub(super) fn of_mapped_register(&self, register: u32) -> Result<u32> {
        if self.are_objects() {
            return Err(Errno::INVAL);
        }
        self.named(FIRST_ALLOCATED + register / PER_UAR)
    }

    /// Chooses a static register as the driver does: a free dedicated one, else the least used of
    /// the shared ones, else the first, which is not for BlueFlame.
    pub(super) fn choose_register(&self) -> Result<Register> {
        let users = |register: &usize| Arc::strong_count(&self.registers[*register]) - 1;
        let total = self.registers.len();
        let first_dedicated = total.saturating_sub(self.dedicated).max(1);
        let dedicated = (first_dedicated..total).find(|register| users(register) == 0);
        let shared = || (1..first_dedicated).min_by_key(users);
        let register = dedicated.or_else(shared).unwrap_or(0);
        let hold = self.registers.get(register).ok_or(Errno::INVAL)?;
        let (uar, within) = (register as u32 / PER_UAR, register as u32 % PER_UAR);
        Ok(Register {
            uar,
            index: uar * REGISTERS_PER_UAR as u32 + within,
            hold: Arc::clone(hold),
        })
    }

    pub(super) fn mmap(&mut self, command: Command, offset: u64) -> Result<Mapping> {
        let combines = matches!(
            command,
            Command::WriteCombiningPage | Command::AllocWriteCombining
        );
        if combines && !self.write_combining {
            return Err(Errno::PERM);
        }
        let id = id_at(offset).ok_or(Errno::INVAL)?;
        if command == Command::AllocWriteCombining {
            let in_range = id - FIRST_ALLOCATED < self.mappable_registers() / PER_UAR;
            if !in_range || self.pages.contains_key(&id) {
                return Err(Errno::INVAL);
            }
            self.pages.insert(id, None);
        }
        match self.pages.get_mut(&id).ok_or(Errno::INVAL)? {
            Some(page) => Ok(page.clone()),
            unmapped => Ok(unmapped.insert(Mapping::anonymous(page_size())?).clone()),
        }
    }
}
