//! A completion ring.

use uverbs_abi::mthca::{CqCommand, CqDoorbell, Cqe, Generation};

use super::records::Counter;
use super::wqe::Region;
use crate::hca::{Arm, CompletionRing, Doorbell, Entry};
use crate::memory::Memory;
use crate::transport::Overrun;

const ENTRY_SIZE: u32 = size_of::<Cqe>() as u32;

pub(crate) struct Cq {
    region: Region,
    capacity: u32,
    /// The next entry. On Arbel it is a running count; Tavor keeps it within the ring.
    producer: u32,
    consumer: Consumer,
}

/// How the adapter knows what software has read.
enum Consumer {
    Tavor { waiting: u32 },
    Arbel { index: Counter, arm: Counter },
}

impl Cq {
    /// `records` are Arbel's: the consumer index and the arming record.
    pub(crate) fn new(region: Region, capacity: u32, records: Option<(Counter, Counter)>) -> Self {
        let consumer = match records {
            Some((index, arm)) => Consumer::Arbel { index, arm },
            None => Consumer::Tavor { waiting: 0 },
        };
        Self {
            region,
            capacity,
            producer: 0,
            consumer,
        }
    }

    /// Goes on in the ring behind `lkey`, unless it is too small. Software moves the entries.
    pub(crate) fn resize(&mut self, lkey: u32, capacity: u32) -> Result<(), Overrun> {
        if self.waiting() > capacity {
            return Err(Overrun);
        }
        (self.region.lkey, self.capacity) = (lkey, capacity);
        if let Consumer::Tavor { .. } = self.consumer {
            self.producer &= capacity;
        }
        Ok(())
    }

    fn waiting(&self) -> u32 {
        match &self.consumer {
            Consumer::Tavor { waiting } => *waiting,
            Consumer::Arbel { index, .. } => self.producer.wrapping_sub(index.get().unwrap_or(0)),
        }
    }
}

impl CompletionRing for Cq {
    fn capacity(&self) -> u32 {
        self.capacity
    }

    fn entry_size(&self) -> usize {
        size_of::<Cqe>()
    }

    fn unpolled(&self) -> u32 {
        self.waiting()
    }

    fn push(&mut self, memory: &mut Memory, entry: &Entry) -> Result<(), Overrun> {
        if self.waiting() >= self.capacity {
            return Err(Overrun);
        }
        let offset = u64::from(self.producer & self.capacity) * u64::from(ENTRY_SIZE);
        let (fields, owner) =
            entry.0[..size_of::<Cqe>()].split_at(std::mem::offset_of!(Cqe, owner));
        self.region.store(memory, offset, fields).ok_or(Overrun)?;
        self.region
            .store(memory, offset + fields.len() as u64, owner)
            .ok_or(Overrun)?;
        self.producer = self.producer.wrapping_add(1);
        if let Consumer::Tavor { waiting } = &mut self.consumer {
            *waiting += 1;
            self.producer &= self.capacity;
        }
        Ok(())
    }

    fn doorbell(&mut self, _: &mut Memory, doorbell: Doorbell) -> Option<Arm> {
        let generation = match self.consumer {
            Consumer::Tavor { .. } => Generation::Tavor,
            Consumer::Arbel { .. } => Generation::Arbel,
        };
        match (
            CqDoorbell::decode(generation, doorbell.value)?.command,
            &mut self.consumer,
        ) {
            (CqCommand::Consumed(count), Consumer::Tavor { waiting }) => {
                // An index that passes the producer's makes the ring look nearly full.
                *waiting = waiting.wrapping_sub(count) & self.capacity;
                None
            }
            (CqCommand::Notify { solicited_only }, _) => Some(Arm {
                solicited_only,
                unseen: 0,
                sequence: None,
            }),
            (CqCommand::Arm(request), Consumer::Arbel { arm, .. }) if arm.holds(request) => {
                Some(Arm {
                    solicited_only: request.solicited_only,
                    unseen: self.producer.wrapping_sub(request.consumed),
                    sequence: Some(request.sequence),
                })
            }
            _ => None,
        }
    }
}
