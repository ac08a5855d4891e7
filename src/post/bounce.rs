//! Inline data that the adapter cannot take in the WQE is sent from a registered copy.
//!
//! Request `n` uses cell `n` modulo the cell count. There are at least as many cells as the queue
//! has slots, so a cell is reused only after its last request has retired, signalled or not.
//! Where requests complete in any order, `n` is a tag that no outstanding request has.

use uverbs_providers::Segment;

use crate::memory::{Access, BufMut, Region, SliceWrapper};
use crate::{ProtectionDomain, Result};

#[derive(Debug)]
pub(crate) struct Bounce {
    cells: BufMut,
    cell_size: usize,
    mask: u32,
    pd_id: usize,
}

impl Bounce {
    pub(crate) fn new(pd: &ProtectionDomain, depth: u32, cell_size: u32) -> Result<Self> {
        let count = depth.next_power_of_two();
        let mut region = Region::unforked(count as usize * cell_size as usize)?;
        pd.reg_mr(&region, Access::empty())?;
        Ok(Self {
            cells: region.buf_mut()?,
            cell_size: cell_size as usize,
            mask: count - 1,
            pd_id: pd.id(),
        })
    }

    /// Copies `bytes` for request `number`, if they fit a cell.
    #[inline(never)]
    pub(super) fn copy(&mut self, number: u32, bytes: &[u8]) -> Option<Segment> {
        let offset = (number & self.mask) as usize * self.cell_size;
        let cell = self.cells.get_mut(offset..offset + self.cell_size)?;
        cell.get_mut(..bytes.len())?.copy_from_slice(bytes);
        let (start, lkey) = BufMut::as_slice(&self.cells).sge(self.pd_id)?;
        Some(Segment {
            address: start + offset as u64,
            len: bytes.len() as u32,
            lkey: lkey.get(),
        })
    }
}
