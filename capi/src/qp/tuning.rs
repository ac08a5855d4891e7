//! A queue pair's rate limit, and its options for enhanced connection establishment (ECE).

use std::ffi::c_int;

use uverbs::QpChanges;
use uverbs::internal::prelude::*;
use uverbs::internal::providers::{Ece, RateLimit};
use uverbs_abi::verbs::{ModifyQp, QpAttrMask};

use super::Qp;
use crate::boundary::{Failure, known, or_errno, required};
use crate::c::{self, Out};

pub(crate) extern "C" fn modify_qp_rate_limit(qp: &Qp, attributes: &c::QpRateLimitAttr) -> c_int {
    or_errno(|| {
        let capabilities = qp.control.pd().context().extra_capabilities()?;
        known(attributes.comp_mask, 0_u32)?;
        let limit = RateLimit {
            rate: attributes.rate_limit,
            burst: attributes.max_burst_sz,
            packet_size: attributes.typical_pkt_sz,
        };
        let has_sizes = limit.burst != 0 || limit.packet_size != 0;
        if has_sizes && (limit.rate == 0 || !capabilities.sizes_bursts) {
            return Err(Failure::invalid(
                "sizes of bursts need a rate, and an adapter that has them",
            ));
        }
        let changes = QpChanges::from_raw(ModifyQp {
            attr_mask: QpAttrMask::RATE_LIMIT.bits(),
            ..ModifyQp::default()
        });
        Ok(qp.control.modify_paced(&changes, limit)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_ece(qp: Option<&Qp>, ece: Out<c::Ece>) -> c_int {
    or_errno(|| {
        // librdmacm asks on every device.
        let found = required(qp)?
            .control
            .ece()
            .map_err(|_| Failure::Quiet(libc::EOPNOTSUPP))?;
        required(ece)?.write(c::Ece {
            vendor_id: found.vendor,
            options: found.options,
            comp_mask: 0,
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_set_ece(qp: Option<&Qp>, ece: Option<&c::Ece>) -> c_int {
    or_errno(|| {
        let (control, ece) = (&required(qp)?.control, required(ece)?);
        if ece.vendor_id == 0 || control.pd().context().extensions().is_err() {
            return Err(Failure::Quiet(libc::EOPNOTSUPP));
        }
        known(ece.comp_mask, 0_u32)?;
        Ok(control.offer_ece(Ece {
            vendor: ece.vendor_id,
            options: ece.options,
        })?)
    })
}
