//! Admin commands: their form, and those that only hand out numbers.

use uverbs_abi::efa::admin::{
    AnswerHeader, CreateAh, DestroyAh, ENTRY_SIZE, Failure, Header, Named, Numbered, Opcode,
};
use uverbs_abi::verbs::read_extensible;
use uverbs_emulator::hca::Numbers;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Efa, Names};
use crate::function::count;

/// A command, or an answer whose header is yet to be filled in.
pub(super) struct Entry(pub(super) [u8; ENTRY_SIZE]);

impl Default for Entry {
    fn default() -> Self {
        Self([0; ENTRY_SIZE])
    }
}

impl Entry {
    /// `answer` starts with a header.
    pub(super) fn of(answer: &(impl IntoBytes + Immutable)) -> Self {
        Self::at(0, answer)
    }

    /// `body` follows the header.
    pub(super) fn with_body(body: &(impl IntoBytes + Immutable)) -> Self {
        Self::at(size_of::<AnswerHeader>(), body)
    }

    fn at(offset: usize, value: &(impl IntoBytes + Immutable)) -> Self {
        let mut entry = Self::default();
        entry.0[offset..][..size_of_val(value)].copy_from_slice(value.as_bytes());
        entry
    }

    pub(super) fn numbered(number: u32) -> Self {
        Self::of(&Numbered {
            number: number as u16,
            ..Numbered::default()
        })
    }

    pub(super) fn read<T: FromBytes + IntoBytes>(&self) -> T {
        read_extensible(&self.0)
    }

    pub(super) fn header(&self) -> Header {
        self.read()
    }
}

/// Why a command had no effect: for the driver, and for the log.
pub(super) struct Refusal(pub(super) Failure, pub(super) String);

pub(super) type Result<T> = std::result::Result<T, Refusal>;

pub(super) fn illegal(reason: impl Into<String>) -> Refusal {
    Refusal(Failure::IllegalParameter, reason.into())
}

pub(super) fn missing(kind: &str, number: u32) -> Refusal {
    illegal(format!("there is no {kind} {number:#x}"))
}

pub(super) fn no_room(kind: &str) -> Refusal {
    Refusal(
        Failure::NoResources,
        format!("there is no room for another {kind}"),
    )
}

/// Refuses to destroy what `is_used`.
pub(super) fn unused(kind: &str, number: u32, is_used: bool) -> Result<()> {
    match is_used {
        true => Err(Refusal(
            Failure::Busy,
            format!("{kind} {number:#x} is in use"),
        )),
        false => Ok(()),
    }
}

pub(super) fn take(kind: &str, numbers: &mut Numbers) -> Result<u32> {
    let number = numbers.peek().map_err(|_| no_room(kind))?;
    numbers.take(number);
    Ok(number)
}

impl Names {
    fn alloc(&mut self, kind: &str) -> Result<Entry> {
        let number = take(kind, &mut self.numbers)?;
        self.live.insert(number);
        Ok(Entry::numbered(number))
    }

    pub(super) fn check(&self, kind: &str, number: impl Into<u32>) -> Result<u32> {
        let number = number.into();
        (self.live.get(&number).copied()).ok_or_else(|| missing(kind, number))
    }

    fn free(&mut self, kind: &str, number: u32, is_used: bool) -> Result<()> {
        unused(kind, self.check(kind, number)?, is_used)?;
        self.live.remove(&number);
        self.numbers.release(number);
        Ok(())
    }
}

impl Efa {
    /// Returns the status, and the answer.
    pub(super) fn execute(&mut self, command: &Entry) -> (u8, Entry) {
        count(&mut self.counters.commands);
        let code = command.header().opcode;
        let opcode = Opcode::from_raw(code);
        let name = opcode.map_or_else(|| format!("opcode {code:#x}"), |it| format!("{it:?}"));
        log::debug!("{name}");
        let unknown = || Refusal(Failure::BadOpcode, "there is no such command".into());
        match opcode
            .ok_or_else(unknown)
            .and_then(|it| self.dispatch(it, command))
        {
            Ok(answer) => (0, answer),
            Err(Refusal(failure, reason)) => {
                count(&mut self.counters.refused);
                log::warn!("refused {name} with {failure:?}: {reason}");
                (failure.raw(), Entry::default())
            }
        }
    }

    fn dispatch(&mut self, opcode: Opcode, command: &Entry) -> Result<Entry> {
        let Named { number, .. } = command.read();
        let done = |()| Entry::default();
        match opcode {
            Opcode::GetFeature => super::features::get(command.read()),
            Opcode::SetFeature => super::features::set(command.read()).map(done),
            // The counters stay zero.
            Opcode::GetStats => Ok(Entry::default()),
            Opcode::AllocPd => self.pds.alloc("PD"),
            Opcode::DeallocPd => {
                let is_used = self.hca.qps.values().any(|qp| qp.links.pd == number)
                    || self.regions.values().any(|&(pd, _)| pd == number);
                self.pds.free("PD", number, is_used).map(done)
            }
            Opcode::AllocUar => self.uars.alloc("UAR"),
            Opcode::DeallocUar => self.uars.free("UAR", number, false).map(done),
            Opcode::CreateEq => self.hca.front.create_eq(command.read()),
            Opcode::DestroyEq => {
                unused(
                    "EQ",
                    number,
                    self.hca.cqs.values().any(|cq| cq.front == Some(number)),
                )?;
                self.hca.front.destroy_eq(number).map(done)
            }
            Opcode::CreateCq => self.create_cq(command.read()),
            Opcode::DestroyCq => self.destroy_cq(number).map(done),
            Opcode::CreateQp => self.create_qp(command.read()),
            Opcode::ModifyQp => self.modify_qp(command.read()).map(done),
            Opcode::QueryQp => self.query_qp(number),
            Opcode::DestroyQp => self.destroy_qp(number).map(done),
            Opcode::RegMr => self.register(command.read()),
            Opcode::DeregMr => self.deregister(number).map(done),
            Opcode::CreateAh => {
                let CreateAh { dest_addr, pd, .. } = command.read();
                let number = self
                    .addresses
                    .open(self.pds.check("PD", pd)?, dest_addr.into());
                Ok(Entry::numbered(number.ok_or_else(|| no_room("AH"))?.into()))
            }
            Opcode::DestroyAh => {
                let DestroyAh { ah, .. } = command.read();
                let closed = self.addresses.close(ah).then(Entry::default);
                closed.ok_or_else(|| missing("AH", ah.into()))
            }
        }
    }
}
