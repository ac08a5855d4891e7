//! Event queues, through which the core's completion events reach the driver.

use std::collections::BTreeMap;
use std::sync::Arc;

use uverbs_abi::efa::admin::{CreateEq, ENTRY_WORDS, Eqe};
use uverbs_abi::verbs::EventType;
use uverbs_emulator::hca::Front;
use zerocopy::IntoBytes;

use super::VECTORS;
use super::admin::{Entry, Result, illegal, missing, no_room};
use super::queues::SendMemory;
use super::registers::publish;
use crate::Guest;

/// The first vector is the admin queue's.
pub(super) const MAX_EQS: u32 = VECTORS as u32 - 1;
/// More than there are CQs, each of which has one event under way at most.
pub(super) const MAX_EQ_DEPTH: u16 = 1024;

struct Eq {
    address: u64,
    depth: u16,
    vector: u32,
    produced: u16,
    is_armed: bool,
    /// Whether an entry was written since the last interrupt.
    has_news: bool,
}

impl Eq {
    fn interrupt_if_due(&mut self, guest: &Guest) {
        if self.is_armed && self.has_news {
            (self.is_armed, self.has_news) = (false, false);
            guest.interrupt(self.vector);
        }
    }
}

pub(super) struct Firmware {
    guest: Arc<Guest>,
    eqs: BTreeMap<u32, Eq>,
}

impl Firmware {
    pub(super) fn new(guest: &Arc<Guest>) -> Self {
        Self {
            guest: Arc::clone(guest),
            eqs: BTreeMap::new(),
        }
    }

    pub(super) fn check_eq(&self, number: u32) -> Result<u32> {
        let found = self.eqs.contains_key(&number).then_some(number);
        found.ok_or_else(|| missing("EQ", number))
    }

    pub(super) fn create_eq(&mut self, command: CreateEq) -> Result<Entry> {
        let CreateEq {
            depth,
            msix_vec,
            caps,
            ..
        } = command;
        let entry_size = usize::from(caps & ENTRY_WORDS) * size_of::<u32>();
        if !depth.is_power_of_two() || depth > MAX_EQ_DEPTH || entry_size != size_of::<Eqe>() {
            return Err(illegal(format!(
                "it has {depth} entries of {entry_size} bytes"
            )));
        }
        if u16::from(msix_vec) >= VECTORS {
            return Err(missing("vector", msix_vec.into()));
        }
        let number = (0..MAX_EQS).find(|number| !self.eqs.contains_key(number));
        let number = number.ok_or_else(|| no_room("EQ"))?;
        let eq = Eq {
            address: command.ba.into(),
            depth,
            vector: msix_vec.into(),
            produced: 0,
            is_armed: false,
            has_news: false,
        };
        self.eqs.insert(number, eq);
        Ok(Entry::numbered(number))
    }

    pub(super) fn destroy_eq(&mut self, number: u32) -> Result<()> {
        (self.eqs.remove(&number).map(drop)).ok_or_else(|| missing("EQ", number))
    }

    pub(super) fn arm(&mut self, number: u32) {
        if let Some(eq) = self.eqs.get_mut(&number) {
            eq.is_armed = true;
            eq.interrupt_if_due(&self.guest);
        }
    }
}

/// An EFA tells its driver nothing about single queues but their completions.
impl Front for Firmware {
    /// Its event queue, if it raises events.
    type Cq = Option<u32>;
    type Srq = ();
    type Qp = SendMemory;

    fn notify(&mut self, number: u32, eq: &mut Option<u32>) {
        let Some(eq) = eq.and_then(|eq| self.eqs.get_mut(&eq)) else {
            return;
        };
        let entry = Eqe {
            common: (eq.produced & eq.depth == 0).into(),
            cqn: number as u16,
            ..Eqe::default()
        };
        let offset = u64::from(eq.produced % eq.depth) * size_of::<Eqe>() as u64;
        publish(
            &*self.guest,
            eq.address.wrapping_add(offset),
            entry.as_bytes(),
        );
        (eq.produced, eq.has_news) = (eq.produced.wrapping_add(1), true);
        eq.interrupt_if_due(&self.guest);
    }

    fn raise_on_cq(&mut self, number: u32, _: &mut Self::Cq, event: EventType) {
        log::warn!("{event:?} on CQ {number:#x}");
    }

    fn raise_on_srq(&mut self, _: u32, (): &mut (), _: EventType) {}

    fn raise_on_qp(&mut self, _: u32, _: &mut SendMemory, _: EventType) {}
}
