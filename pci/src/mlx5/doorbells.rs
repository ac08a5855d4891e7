//! Stores to the UARs.
//!
//! A BlueFlame copy begins like a plain send doorbell, and arrives one store at a time. So a send
//! doorbell waits briefly for the rest of its WQE, as it would in a write-combining buffer. A WQE
//! that came whole is executed from the copy, and any other from the ring.

use std::time::{Duration, Instant};

use uverbs_abi::mlx5::doorbell::UAR_SIZE;
use uverbs_abi::mlx5::firmware::registers::{EQ_ARM_OFFSET, EQ_UPDATE_OFFSET};
use uverbs_abi::mlx5::wqe::{Control, Opcode, UNIT};
use uverbs_abi::verbs::read_extensible;
use uverbs_emulator::hca::{Doorbell, Target};
use uverbs_emulator::mlx5::{self, REGISTER_SIZE};

use super::{Mlx5, count};

const PATIENCE: Duration = Duration::from_micros(100);
/// Linux turns BlueFlame on only if the copy of a NOP takes effect, so a busy host mustn't split one.
const NOP_PATIENCE: Duration = Duration::from_millis(100);
const MAX_WAITING: usize = 16;

/// A send doorbell, with as much of its WQE as has come.
pub(super) struct Gathering {
    pub deadline: Instant,
    /// Of its first byte, in the BAR.
    offset: u64,
    queue: u32,
    doorbell: Doorbell,
    bytes: Vec<u8>,
}

impl Gathering {
    fn control(&self) -> Control {
        read_extensible(&self.bytes)
    }

    pub(super) fn is_nop(&self) -> bool {
        self.control().opcode() == Some(Opcode::Nop)
    }

    fn size(&self) -> usize {
        self.control().units() * UNIT
    }

    fn is_whole(&self) -> bool {
        self.bytes.len() >= self.size()
    }

    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

impl Mlx5 {
    pub(super) fn store_to_uar(&mut self, offset: u64, from: &[u8]) {
        let (uar, register) = (
            (offset / UAR_SIZE as u64) as u32,
            offset as usize % UAR_SIZE,
        );
        if let (EQ_ARM_OFFSET | EQ_UPDATE_OFFSET, Ok(word)) = (register, from.try_into()) {
            let (word, arms) = (u32::from_be_bytes(word), register == EQ_ARM_OFFSET);
            return self.hca.front.events.doorbell(uar, word, arms);
        }
        count(&mut self.counters.stores);
        if let Some(begun) = self
            .gathering
            .iter_mut()
            .find(|begun| begun.end() == offset)
        {
            begun.bytes.extend_from_slice(from);
            return self.end_gathering(Gathering::is_whole);
        }
        let Some(value) = from.first_chunk().copied().map(u64::from_be_bytes) else {
            return;
        };
        let doorbell = Doorbell {
            uar,
            register,
            value,
        };
        // What is neither is the padding of a copy, or the rest of one that came too late.
        let Some(target) = mlx5::target(doorbell) else {
            return;
        };
        count(&mut self.counters.doorbells);
        let is_full = self.gathering.len() == MAX_WAITING;
        self.end_gathering(|earlier| is_full || !earlier.is_nop() || earlier.offset == offset);
        let Target::Work(queue) = target else {
            self.hca.ring(&mut self.transport, target, doorbell);
            return;
        };
        let mut gathering = Gathering {
            deadline: Instant::now(),
            offset,
            queue,
            doorbell,
            bytes: from.to_vec(),
        };
        if !gathering.is_whole() && gathering.size() <= REGISTER_SIZE / 2 {
            gathering.deadline += if gathering.is_nop() {
                NOP_PATIENCE
            } else {
                PATIENCE
            };
        }
        self.gathering.push(gathering);
    }

    /// Rings the waiting doorbells that are `due`.
    pub(super) fn end_gathering(&mut self, due: impl Fn(&Gathering) -> bool) {
        while let Some(index) = self.gathering.iter().position(&due) {
            let gathering = self.gathering.remove(index);
            let Gathering {
                queue, doorbell, ..
            } = gathering;
            let pushed = gathering.bytes.get(..gathering.size()).unwrap_or_default();
            if !pushed.is_empty() {
                count(&mut self.counters.pushed_wqes);
            }
            self.hca
                .ring(&mut self.transport, Target::Work(queue), doorbell);
            match self.hca.qps.get_mut(&queue) {
                Some(qp) => qp.rings.push(doorbell, pushed),
                None => _ = self.ring_sq(queue, doorbell.uar, pushed),
            }
        }
    }
}
