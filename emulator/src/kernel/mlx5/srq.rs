//! The driver's checks of a shared receive queue.

use uverbs_abi::mlx5::command::{CreateSrq, CreateSrqResponse, SrqFlags};
use uverbs_abi::mlx5::wqe::UNIT;

use super::context::Context;
use super::pin_ring;
use super::qp::user_index;
use crate::kernel::host::Host;
use crate::kernel::model::{DriverData, SrqRequest};
use crate::mlx5::SrqRing;
use crate::{Errno, Result};

impl Context {
    pub(super) fn srq_ring(
        &mut self,
        host: &Host,
        request: &mut SrqRequest,
        data: &mut DriverData,
    ) -> Result<SrqRing> {
        let command: CreateSrq = data.read_padded();
        if (command.reserved0, command.reserved1) != (0, 0)
            || !data.is_clear_from(size_of::<CreateSrq>())
            || request.max_wr > u16::MAX.into()
        {
            return Err(Errno::INVAL);
        }
        if command.flags.contains(SrqFlags::SIGNATURE) {
            return Err(Errno::OPNOTSUPP);
        }
        let index = request
            .is_xrc
            .then(|| user_index(command.uidx, self.cqe_version));
        let label = index.transpose()?.flatten().unwrap_or(request.number);
        // One WQE always stays free, to end the list.
        let count = (request.max_wr + 1).next_power_of_two();
        let stride = ((1 + request.max_sge.max(1) as usize) * UNIT).next_power_of_two();
        let ring = pin_ring(host, command.buf_addr, count as usize * stride)?;
        let record = self.records.pin(host, command.db_addr)?;
        request.max_wr = count - 1;
        data.reply_truncated(&CreateSrqResponse {
            srqn: request.number,
            reserved: 0,
        });
        Ok(SrqRing::new(ring, stride, record).labelled(label))
    }
}
