//! The driver's checks of a completion queue.

use std::mem::offset_of;
use std::sync::Arc;

use uverbs_abi::mlx5::NUMBER_MASK;
use uverbs_abi::mlx5::command::{CqFlags, CreateCq, ResizeCq};
use uverbs_abi::mlx5::cqe::Cqe;

use super::context::Context;
use super::pin_ring;
use crate::hca::{CompletionRing, Entry};
use crate::kernel::host::Host;
use crate::kernel::model::{CqRequest, DriverData};
use crate::mlx5::{CqContext, CqRing};
use crate::{Errno, Result};

fn slot_count(entries: u32) -> Result<u32> {
    let count = entries.saturating_add(1).checked_next_power_of_two();
    count
        .filter(|&count| count <= NUMBER_MASK)
        .ok_or(Errno::INVAL)
}

impl Context {
    pub(super) fn cq_context(
        &mut self,
        host: &Host,
        request: &CqRequest,
        data: &mut DriverData,
    ) -> Result<CqContext> {
        let command: CreateCq = data.read_padded();
        let entry_size = command.cqe_size as usize;
        if data.input.len() < offset_of!(CreateCq, flags)
            || !CqFlags::all().contains(command.flags)
            || ![size_of::<Cqe>(), size_of::<Entry>()].contains(&entry_size)
            || (command.reserved0, command.reserved1) != (0, 0)
        {
            return Err(Errno::INVAL);
        }
        let count = slot_count(request.entries)?;
        let slots = pin_ring(host, command.buf_addr, count as usize * entry_size)?;
        let record = self.records.pin(host, command.db_addr)?;
        let uar = match command.flags.contains(CqFlags::UAR_PAGE_INDEX) {
            true => self.uars.named(command.uar_page_index.into())?,
            false => self.uars.first_static()?,
        };
        // The device offers no compression, padding or real-time stamps.
        if command.cqe_comp_en == 1 || !(command.flags - CqFlags::UAR_PAGE_INDEX).is_empty() {
            return Err(Errno::OPNOTSUPP);
        }
        data.reply(&request.number)?;
        Ok(CqContext {
            slots,
            entry_size,
            record,
            uar,
            ignore_overrun: request.ignore_overrun,
            clock: Arc::clone(&self.clock),
        })
    }
}

pub(super) fn resize(
    host: &Host,
    ring: &mut CqRing,
    entries: u32,
    data: &DriverData,
) -> Result<()> {
    let count = slot_count(entries)?;
    if count == ring.capacity() + 1 {
        return Ok(());
    }
    let command: ResizeCq = data.read()?;
    if usize::from(command.cqe_size) != ring.entry_size()
        || (command.reserved0, command.reserved1) != (0, 0)
        || !ring.can_resize(count)
    {
        return Err(Errno::INVAL);
    }
    let size = count as usize * ring.entry_size();
    ring.resize(pin_ring(host, command.buf_addr, size)?);
    Ok(())
}
