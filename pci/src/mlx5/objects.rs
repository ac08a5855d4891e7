//! The objects that exist, by kind and number, and which of them use which.

use std::collections::HashMap;

use uverbs_abi::mlx5::doorbell::UAR_SIZE;
use uverbs_emulator::hca::Numbers;

use super::capabilities::{LOG_MAX_EQS, LOG_MAX_OBJECTS, MAX_COUNTER_SETS};
use super::request::Result;
use super::{DEVICE_MEMORY, UARS};

/// The first number that [`Numbers`] hands out, which is that of the first UAR.
const FIRST: u32 = (UARS / UAR_SIZE as u64) as u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Pd,
    Uar,
    Xrcd,
    CounterSet,
    Eq,
    Cq,
    Qp,
    Srq,
    XrcSrq,
    Sq,
    Rq,
    TransportDomain,
    Tis,
    Tir,
    Rqt,
    FlowTable,
    FlowGroup,
}

impl Kind {
    /// The kind whose numbers it shares. A doorbell or an event names a work queue by number alone.
    fn numbering(self) -> Self {
        match self {
            Self::Srq | Self::XrcSrq | Self::Sq | Self::Rq => Self::Qp,
            _ => self,
        }
    }
}

#[derive(Debug)]
struct Object {
    /// The objects that it keeps from being destroyed.
    parents: Vec<(Kind, u32)>,
    users: u32,
}

#[derive(Debug)]
pub(super) struct Objects {
    log_max_queues: u8,
    numbers: HashMap<Kind, Numbers>,
    counts: HashMap<Kind, u32>,
    live: HashMap<(Kind, u32), Object>,
}

impl Objects {
    pub(super) fn new(log_max_queues: u8) -> Self {
        Self {
            log_max_queues,
            numbers: HashMap::new(),
            counts: HashMap::new(),
            live: HashMap::new(),
        }
    }

    fn numbers(&mut self, kind: Kind) -> &mut Numbers {
        let kind = kind.numbering();
        let limit = match kind {
            // Providers index a table of 2^log_max_qp by the number.
            Kind::Qp => (1_u32 << self.log_max_queues).saturating_sub(FIRST),
            Kind::Uar => ((DEVICE_MEMORY - UARS) / UAR_SIZE as u64) as u32,
            Kind::Eq => 1 << LOG_MAX_EQS,
            Kind::CounterSet => MAX_COUNTER_SETS.into(),
            _ => 1 << LOG_MAX_OBJECTS,
        };
        let numbers = || Numbers::new(limit, kind != Kind::Qp, Some(0));
        self.numbers.entry(kind).or_insert_with(numbers)
    }

    /// The number that the next object of a kind should get.
    pub(super) fn next(&mut self, kind: Kind) -> Result<u32> {
        let number = self.numbers(kind).peek();
        number.map_err(|_| refusal!(LimitExceeded, "there is no room for another {kind:?}"))
    }

    pub(super) fn count(&self, kind: Kind) -> u32 {
        self.counts.get(&kind).copied().unwrap_or(0)
    }

    pub(super) fn check(&self, kind: Kind, number: u32) -> Result<()> {
        let exists = self.live.contains_key(&(kind, number));
        require!(exists, BadResource, "there is no {kind:?} {number:#x}");
        Ok(())
    }

    /// Adds an object, if its number is free and its parents exist.
    pub(super) fn insert(
        &mut self,
        kind: Kind,
        number: u32,
        parents: Vec<(Kind, u32)>,
    ) -> Result<()> {
        let is_free = !self.live.contains_key(&(kind, number));
        require!(is_free, ResourceBusy, "{kind:?} {number:#x} exists");
        for &(kind, number) in &parents {
            self.check(kind, number)?;
        }
        self.count_users(&parents, 1);
        self.live
            .insert((kind, number), Object { parents, users: 0 });
        *self.counts.entry(kind).or_default() += 1;
        if number >= FIRST {
            self.numbers(kind).take(number);
        }
        Ok(())
    }

    /// Removes an object, unless others use it.
    pub(super) fn remove(&mut self, kind: Kind, number: u32) -> Result<()> {
        self.check(kind, number)?;
        let users = self.live[&(kind, number)].users;
        require!(
            users == 0,
            ResourceBusy,
            "{kind:?} {number:#x} has {users} users"
        );
        if let Some(object) = self.live.remove(&(kind, number)) {
            self.count_users(&object.parents, -1);
        }
        *self.counts.entry(kind).or_default() -= 1;
        self.numbers(kind).release(number);
        Ok(())
    }

    fn count_users(&mut self, parents: &[(Kind, u32)], change: i32) {
        for parent in parents {
            if let Some(parent) = self.live.get_mut(parent) {
                parent.users = parent.users.wrapping_add_signed(change);
            }
        }
    }
}
