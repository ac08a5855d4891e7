//! The command queue: from a doorbell to a command's bytes, and from its reply back to the driver.

use uverbs_abi::mlx5::firmware::DeliveryError;
use uverbs_abi::mlx5::firmware::event::{CommandEvent, EventType};
use uverbs_abi::mlx5::firmware::registers::{Command, MAILBOX_SIZE, MailboxLink};
use uverbs_emulator::memory::Dma;
use uverbs_emulator::transport::Denied;
use zerocopy::{FromZeros, IntoBytes, transmute};

use super::{Mlx5, count};

const SLOTS: u32 = 32;
/// The queue's page, in bytes.
pub(super) const SIZE: u64 = 4096;
/// The low byte of the queue's register.
pub(super) const GEOMETRY: u64 = (SLOTS.ilog2() << 4 | size_of::<Command>().ilog2()) as u64;

/// Bytes of a command or a reply that lie in the slot itself.
const HEAD: usize = 16;
/// The status and the syndrome.
const MIN_LENGTH: usize = 8;
/// Room for two million pages.
const MAX_LENGTH: usize = 16 << 20;

impl Mlx5 {
    /// Runs the command in each of `slots`, which has a bit for each.
    pub(super) fn run_commands(&mut self, slots: u32) {
        for slot in (0..SLOTS).filter(|slot| slots >> slot & 1 != 0) {
            // The driver polls for the command that makes this event queue, and would take an
            // event for it as a second completion.
            let is_awaited = self.hca.front.events.takes(EventType::Command);
            let offset = u64::from(slot) * size_of::<Command>() as u64;
            let Some(entry) = self
                .guest
                .pin([(self.command_queue + offset, size_of::<Command>())])
            else {
                return log::warn!("the command queue is not in the guest's shared memory");
            };
            let mut command: Command = entry.read(0);
            if command.status_own & Command::OWNED == 0 {
                log::warn!("command slot {slot} was rung, but not handed over");
                continue;
            }
            count(&mut self.counters.commands);
            command.status_own = match self.deliver(&mut command) {
                Ok(()) => 0,
                Err(error) => {
                    log::warn!("refused the command in slot {slot}: bad {error:?}");
                    count(&mut self.counters.refused);
                    error.raw() << 1
                }
            };
            // The owner bit is in the last word, which is stored last.
            entry.write(0, command.as_bytes());
            if is_awaited {
                let event = CommandEvent {
                    slots: (1 << slot).into(),
                    ..CommandEvent::default()
                };
                let events = &mut self.hca.front.events;
                events.broadcast(EventType::Command, 0, transmute!(event));
            }
        }
    }

    fn deliver(&mut self, command: &mut Command) -> Result<(), DeliveryError> {
        use DeliveryError::{Descriptor, InputLength, InputPointer, OutputLength, OutputPointer};
        let length = |length: u32, error| {
            let is_valid = (MIN_LENGTH..=MAX_LENGTH).contains(&(length as usize));
            is_valid.then_some(length as usize).ok_or(error)
        };
        if command.kind != Command::OVER_PCI {
            return Err(Descriptor);
        }
        let input_length = length(command.input_length.get(), InputLength)?;
        let output_length = length(command.output_length.get(), OutputLength)?;
        let chain = |first, length, error| self.mailboxes(first, length, command.token, error);
        let inputs = chain(command.input_mailbox.get(), input_length, InputPointer)?;
        let outputs = chain(command.output_mailbox.get(), output_length, OutputPointer)?;

        let mut request = command.input.to_vec();
        request.resize(input_length.max(HEAD), 0);
        for (part, mailbox) in request[HEAD..].chunks_mut(MAILBOX_SIZE).zip(inputs) {
            self.guest
                .read(mailbox, part)
                .map_err(|Denied| InputPointer)?;
        }
        let mut reply = self.execute(&request[..input_length]);
        reply.resize(output_length.max(HEAD), 0);
        command.output.copy_from_slice(&reply[..HEAD]);
        for (part, mailbox) in reply[HEAD..].chunks(MAILBOX_SIZE).zip(outputs) {
            self.guest
                .write(mailbox, part)
                .map_err(|Denied| OutputPointer)?;
        }
        Ok(())
    }

    /// The mailboxes that hold the rest of `length` bytes. One out of reach is `unreachable`.
    fn mailboxes(
        &self,
        mut next: u64,
        length: usize,
        token: u8,
        unreachable: DeliveryError,
    ) -> Result<Vec<u64>, DeliveryError> {
        let count = length.saturating_sub(HEAD).div_ceil(MAILBOX_SIZE);
        let follow = |number| {
            let (mailbox, mut link) = (next, MailboxLink::new_zeroed());
            let end = mailbox.saturating_add(MAILBOX_SIZE as u64);
            let read = self.guest.read(end, link.as_mut_bytes());
            read.map_err(|Denied| unreachable)?;
            next = link.next.get();
            match (link.token == token, link.block_number == number) {
                (false, _) => Err(DeliveryError::Token),
                (_, false) => Err(DeliveryError::BlockNumber),
                _ => Ok(mailbox),
            }
        };
        (0..count as u32).map(follow).collect()
    }
}
