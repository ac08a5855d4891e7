//! The driver's checks of a queue pair.

use std::mem::offset_of;

use uverbs_abi::mlx5::NUMBER_MASK;
use uverbs_abi::mlx5::command::{CreateQp, CreateQpResponse, NO_USER_INDEX, QpFlags};
use uverbs_abi::mlx5::wqe::Data;

use super::context::{Context, ECE_OPTIONS};
use super::pin_ring;
use crate::kernel::host::Host;
use crate::kernel::model::{DriverData, QpRequest};
use crate::mlx5::{Geometry, Privilege, QpContext, cq};
use crate::transport::Service;
use crate::{Errno, Result};

/// The `bfreg_index` of a response when the caller chose the register.
const NO_REGISTER: u32 = 1 << 31;

/// What a CQE of version 1 names a queue pair or an XRC queue by. `None` under version 0.
pub(super) fn user_index(uidx: u32, cqe_version: u8) -> Result<Option<u32>> {
    match (cqe_version, uidx) {
        (0, NO_USER_INDEX) => Ok(None),
        (1, index @ ..NUMBER_MASK) => Ok(Some(index)),
        _ => Err(Errno::INVAL),
    }
}

impl Context {
    pub(super) fn qp_context(
        &mut self,
        host: &Host,
        request: &mut QpRequest,
        data: &mut DriverData,
    ) -> Result<QpContext> {
        let command: CreateQp = data.read_padded();
        let placement = QpFlags::UAR_PAGE_INDEX | QpFlags::BFREG_INDEX;
        let known = placement | QpFlags::SCATTER_CQE | QpFlags::ALLOW_SCATTER_CQE;
        if data.input.len() < offset_of!(CreateQp, ece_options)
            || !data.is_clear_from(offset_of!(CreateQp, reserved))
            || !known.contains(command.flags)
            || command.flags.contains(placement)
        {
            return Err(Errno::INVAL);
        }
        let index = user_index(command.uidx, self.cqe_version)?;
        let has_receives = request.srq.is_none() && request.service != Service::Xrc;
        let receives = if has_receives {
            command.rq_wqe_count
        } else {
            0
        };
        let (shift, blocks) = (command.rq_wqe_shift, command.sq_wqe_count);
        let geometry = Geometry::new(receives, shift, blocks, self.limits.max_qp_wr);
        let geometry = geometry.ok_or(Errno::INVAL)?;
        let (uar, register) = if command.flags.contains(QpFlags::UAR_PAGE_INDEX) {
            (self.uars.named(command.bfreg_index)?, None)
        } else if command.flags.contains(QpFlags::BFREG_INDEX) {
            (self.uars.of_mapped_register(command.bfreg_index)?, None)
        } else {
            let register = self.uars.choose_register()?;
            (register.uar, Some(register))
        };
        let size = geometry.size();
        let buffer = (size != 0).then(|| pin_ring(host, command.buf_addr, size));
        request.capacity.max_recv_wr = receives;
        request.capacity.max_recv_sge = match receives {
            0 => 0,
            _ => (1 << shift) / size_of::<Data>() as u32,
        };
        data.reply_truncated(&CreateQpResponse {
            bfreg_index: register
                .as_ref()
                .map_or(NO_REGISTER, |register| register.index),
            ece_options: command.ece_options & ECE_OPTIONS,
            ..CreateQpResponse::default()
        });
        request.register = register.map(|register| register.hold);

        let scatters = command.flags.contains(QpFlags::SCATTER_CQE)
            && matches!(request.service, Service::Rc | Service::Uc);
        // A response can go into a CQE only if there is sure to be one.
        let signalled = request.signal_all || command.flags.contains(QpFlags::ALLOW_SCATTER_CQE);
        let capacity = |applies, size| {
            if applies {
                cq::inline_capacity(size)
            } else {
                0
            }
        };
        Ok(QpContext {
            number: request.number,
            pd: request.pd,
            service: request.service,
            is_roce: self.is_roce,
            signal_all: request.signal_all,
            privilege: Privilege::Windows,
            buffer: buffer.transpose()?,
            geometry,
            record: self.records.pin(host, command.db_addr)?,
            uar,
            labels: (index.unwrap_or(0), index.or(request.srq).unwrap_or(0)),
            inline_response: capacity(scatters && signalled, request.send_cqe_size),
            inline_receive: capacity(scatters, request.recv_cqe_size),
        })
    }
}
