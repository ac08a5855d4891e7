//! The registers: reset, and the two rings of the admin queue.

use std::time::Instant;

use uverbs_abi::efa::admin::{AnswerHeader, CommandFlags, ENTRY_SIZE};
use uverbs_abi::efa::registers::{self, ReadResponse, Register};
use uverbs_emulator::memory::Dma;
use zerocopy::IntoBytes;

use super::Efa;
use super::admin::Entry;
use crate::Function;

/// Of the admin interface, and of the controller: the least that the driver takes.
const VERSION: u32 = 1;
const RESET_TENTHS: u32 = 10;
const DMA_WIDTH: u32 = 48;
const WORD: usize = size_of::<u32>();

/// A 64-bit register, which is written in halves.
#[derive(Clone, Copy, Default)]
struct Wide {
    low: u32,
    high: u32,
}

impl Wide {
    fn get(self) -> u64 {
        u64::from(self.high) << u32::BITS | u64::from(self.low)
    }
}

#[derive(Clone, Copy, Default)]
struct Ring {
    address: Wide,
    shape: u32,
}

impl Ring {
    /// The address and the phase of the entry with this running index, if the ring is usable.
    fn slot(self, index: u16) -> Option<(u64, bool)> {
        let (depth, index) = (registers::DEPTH.get(self.shape), u32::from(index));
        let has_entries = registers::ENTRY_SIZE.get(self.shape) == ENTRY_SIZE as u32;
        let slot = index
            .checked_rem(depth)
            .filter(|_| has_entries && depth.is_power_of_two())?;
        let address = self
            .address
            .get()
            .checked_add(u64::from(slot) * ENTRY_SIZE as u64)?;
        Some((address, index & depth == 0))
    }
}

#[derive(Default)]
pub(super) struct Registers {
    read_response: Wide,
    commands: Ring,
    answers: Ring,
    answered: u16,
    is_masked: bool,
    is_resetting: bool,
}

/// Writes an entry whose first word tells the driver that it is there.
pub(super) fn publish(guest: &impl Dma, address: u64, entry: &[u8]) {
    let (first, rest) = entry.split_at(WORD);
    let written = guest.write(address.wrapping_add(WORD as u64), rest);
    if written.and_then(|()| guest.write(address, first)).is_err() {
        log::warn!("{address:#x} is not in the guest's memory");
    }
}

impl Efa {
    pub(super) fn store(&mut self, offset: u32, value: u32) {
        let registers = &mut self.registers;
        match u16::try_from(offset).ok().and_then(Register::from_raw) {
            Some(Register::CommandsLow) => registers.commands.address.low = value,
            Some(Register::CommandsHigh) => registers.commands.address.high = value,
            Some(Register::CommandsShape) => registers.commands.shape = value,
            Some(Register::AnswersLow) => registers.answers.address.low = value,
            Some(Register::AnswersHigh) => registers.answers.address.high = value,
            Some(Register::AnswersShape) => registers.answers.shape = value,
            Some(Register::ReadResponseLow) => registers.read_response.low = value,
            Some(Register::ReadResponseHigh) => registers.read_response.high = value,
            Some(Register::InterruptMask) => {
                registers.is_masked = registers::MASKED.get(value) != 0
            }
            Some(Register::Control) if registers::RESET.get(value) == 0 => {
                registers.is_resetting = false;
            }
            Some(Register::Control) => {
                *self = Self {
                    counters: self.counters,
                    ..Self::new(&self.guest)
                };
                self.registers.is_resetting = true;
            }
            Some(Register::Read) => self.answer_read(value),
            Some(Register::CommandDoorbell) => self.run_commands(value as u16),
            Some(Register::EqDoorbell) if registers::EQ_ARM.get(value) != 0 => {
                self.hca.front.arm(registers::EQ_NUMBER.get(value));
            }
            // The device has no asynchronous events to tell.
            Some(
                Register::EventsLow
                | Register::EventsHigh
                | Register::EventsShape
                | Register::EventsDoorbell,
            ) => {}
            _ => log::warn!("ignored a store of {value:#x} to register {offset:#x}"),
        }
    }

    fn answer_read(&self, request: u32) {
        let offset = registers::READ_OFFSET.get(request) as u16;
        let value = match Register::from_raw(offset) {
            Some(Register::Version | Register::ControllerVersion) => VERSION,
            Some(Register::Capabilities) => {
                registers::RESET_TIMEOUT.with(RESET_TENTHS) | registers::DMA_WIDTH.with(DMA_WIDTH)
            }
            Some(Register::Status) => {
                let is_resetting = self.registers.is_resetting;
                registers::READY.with(1) | registers::RESETTING.with(is_resetting.into())
            }
            _ => 0,
        };
        let response = ReadResponse {
            req_id: registers::READ_ID.get(request) as u16,
            reg_off: offset,
            reg_val: value,
        };
        publish(
            &*self.guest,
            self.registers.read_response.get(),
            response.as_bytes(),
        );
    }

    fn run_commands(&mut self, produced: u16) {
        // Work that was posted before a command gets its turn first.
        self.advance(Instant::now());
        let Registers {
            commands, answers, ..
        } = self.registers;
        let waiting = produced.wrapping_sub(self.registers.answered);
        if u32::from(waiting) > registers::DEPTH.get(commands.shape) {
            return log::warn!("ignored a doorbell for {waiting} commands");
        }
        for _ in 0..waiting {
            let index = self.registers.answered;
            let mut command = Entry::default();
            let slots = commands.slot(index).zip(answers.slot(index));
            let Some((_, (to, phase))) =
                slots.filter(|((from, _), _)| self.guest.read(*from, &mut command.0).is_ok())
            else {
                return log::warn!("the admin queue has no usable rings");
            };
            self.registers.answered = index.wrapping_add(1);
            let (status, mut answer) = self.execute(&command);
            let header = AnswerHeader {
                command: command.header().command_id,
                status,
                flags: if phase { CommandFlags::PHASE.bits() } else { 0 },
                extended_status: 0,
                sq_head_indx: self.registers.answered,
            };
            answer.0[..size_of::<AnswerHeader>()].copy_from_slice(header.as_bytes());
            publish(&*self.guest, to, &answer.0);
        }
        if !self.registers.is_masked {
            self.guest.interrupt(registers::VECTOR.get(answers.shape));
        }
    }
}
