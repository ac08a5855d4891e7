//! One end's registered memory: an outbox, and an inbox that every posted receive points at.
//!
//! Only one message is under way at a time, so the receives can share it, as the stock tools' do.

use std::ops::Range;

use anyhow::{Result, ensure};
use uverbs::memory::{Access, Advice, AdviseFlags, DeviceBuf, DeviceMemory, Region, VolatileBuf};
use uverbs::{Buffers, GRH_LEN, OdpOperations, ProtectionDomain};

use super::options::{Args, Transport};
use super::pattern::PAGE;
use crate::message;

/// Messages start on a page, as the stock tools' do, but in scarce device memory on one of these.
const CACHE_LINE: usize = 64;

/// Device memory is written in words of this size.
pub(super) const WORD: usize = 4;

/// Which message of a mailbox is meant.
#[derive(Clone, Copy, Debug)]
pub(super) enum Tray {
    Outbox,
    Inbox,
}

enum Memory {
    Host(VolatileBuf),
    Device(DeviceMemory, DeviceBuf),
}

pub(super) struct Mailbox {
    memory: Memory,
    message_size: usize,
    /// Where the inbox's message starts.
    inbox: usize,
    /// The bytes that arrive before each message: a datagram's route header.
    header: usize,
}

impl Mailbox {
    pub(super) fn new(pd: &ProtectionDomain, args: &Args) -> Result<Self> {
        let message_size = args.size();
        let header = if args.transport == Transport::Ud {
            GRH_LEN
        } else {
            0
        };
        let alignment = if args.device_memory { CACHE_LINE } else { PAGE };
        let inbox = (message_size + header).next_multiple_of(alignment);
        let len = inbox + message_size.next_multiple_of(CACHE_LINE);
        let memory = if args.device_memory {
            let memory = pd.context().alloc_dm(len, CACHE_LINE)?;
            let region = Region::from(memory.clone());
            pd.reg_mr(&region, Access::empty())?;
            Memory::Device(memory, region.buf())
        } else if args.on_demand() {
            Memory::Host(on_demand(pd, len, args)?)
        } else {
            Memory::Host(pd.alloc_volatile(len, Access::empty())?)
        };
        Ok(Self {
            memory,
            message_size,
            inbox,
            header,
        })
    }

    /// A message, to send.
    pub(super) fn message(&self, tray: Tray) -> Result<Buffers> {
        let start = self.offset(tray);
        self.buffer(start..start + self.message_size)
    }

    /// The inbox with its header, to receive into.
    pub(super) fn landing(&self) -> Result<Buffers> {
        self.buffer(self.inbox - self.header..self.inbox + self.message_size)
    }

    /// Fails unless a receive of `byte_len` bytes holds a whole message.
    pub(super) fn check_length(&self, byte_len: u32) -> Result<()> {
        let size = (byte_len as usize).saturating_sub(self.header);
        ensure!(
            size == self.message_size,
            "the peer sent {size} bytes, not {}; give both ends the same -s",
            self.message_size
        );
        Ok(())
    }

    pub(super) fn read(&self, tray: Tray, bytes: &mut [u8]) -> uverbs::Result<()> {
        match &self.memory {
            Memory::Host(buffer) => buffer.read_at(self.offset(tray), bytes),
            Memory::Device(memory, _) => memory.read_at(self.offset(tray), bytes),
        }
    }

    /// `words` is a message, padded to whole [`WORD`]s.
    pub(super) fn write(&self, tray: Tray, words: &[u8]) -> uverbs::Result<()> {
        match &self.memory {
            Memory::Host(buffer) => buffer.write_at(self.offset(tray), words),
            Memory::Device(memory, _) => memory.write_at(self.offset(tray), words),
        }
    }

    fn offset(&self, tray: Tray) -> usize {
        match tray {
            Tray::Outbox => 0,
            Tray::Inbox => self.inbox,
        }
    }

    fn buffer(&self, range: Range<usize>) -> Result<Buffers> {
        Ok(match &self.memory {
            Memory::Host(buffer) => buffer.slice(range)?.into(),
            Memory::Device(_, buffer) => buffer.slice(range)?.into(),
        })
    }
}

fn on_demand(pd: &ProtectionDomain, len: usize, args: &Args) -> Result<VolatileBuf> {
    let (name, odp) = (
        pd.context().device().name(),
        pd.context().attributes().odp(),
    );
    let offered = match args.transport {
        Transport::Rc => odp.rc(),
        Transport::Uc => odp.uc(),
        Transport::Ud | Transport::Srd => odp.ud(),
    };
    let receive = if args.srq {
        OdpOperations::SRQ_RECV
    } else {
        OdpOperations::RECV
    };
    ensure!(
        odp.explicit(),
        "{name} has no on-demand paging; leave out -o, -O and -P"
    );
    ensure!(
        offered.contains(OdpOperations::SEND | receive),
        "{name} has no on-demand paging for this kind of queue; leave out -o, -O and -P"
    );
    ensure!(
        odp.implicit() || !args.implicit_odp,
        "{name} has no implicit on-demand paging; use -o instead of -O"
    );

    let region = Region::new(len)?.into_volatile()?;
    if args.implicit_odp {
        pd.reg_mr_implicit(&region)?;
    } else {
        pd.reg_mr(&region, Access::ON_DEMAND)?;
    }
    let buffer = region.buf();
    if args.prefetch
        && let Err(error) = pd.advise_buf(Advice::PrefetchWrite, AdviseFlags::FLUSH, &buffer)
    {
        message::say(format_args!(
            "warning: {error}; going on without the prefetch"
        ));
    }
    Ok(buffer)
}

#[cfg(test)]
mod tests {
    use uverbs::emulator::{Emulator, Model};

    use super::*;

    #[test]
    fn a_failed_prefetch_leaves_a_usable_mailbox() {
        let emulator = Emulator::new(Model::Mlx5).unwrap();
        let pd = emulator.open().unwrap().alloc_pd().unwrap();
        let before = emulator.counters().commands();
        // The registration goes through, and the advice after it fails.
        emulator
            .fail_command(1, rustix::io::Errno::FAULT.raw_os_error())
            .unwrap();
        let mailbox = Mailbox::new(&pd, &Args::of(&["-o", "-P"])).unwrap();
        assert_eq!(emulator.counters().commands() - before, 2);
        assert_eq!(emulator.counters().regions(), 1);
        assert!(mailbox.landing().is_ok());
    }
}
