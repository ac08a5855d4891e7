//! SRD queue pairs, and CQs that tell an unknown sender's GID.

use std::mem::offset_of;

use super::options;
use crate::boundary::{Failure, Result, only, required};
use crate::c::{self, efadv};
use crate::context::Context;
use crate::cq::{self, Cq};
use crate::domain::Pd;
use crate::qp::{self, Qp};

/// # Safety
///
/// `own` is null, or has `size` bytes.
pub(super) unsafe fn cq(
    context: &Context,
    attributes: Option<&c::CqInitAttrEx>,
    own: *const u8,
    size: u32,
) -> Result<*const Cq> {
    // SAFETY: the caller's promise.
    let own: efadv::CqInitAttr =
        unsafe { options(own, size, offset_of!(efadv::CqInitAttr, flags)) }?;
    only(
        own.wc_flags,
        c::EFADV_WC_EX_WITH_SGID,
        "a CQ for unsolicited writes",
    )?;
    only(own.flags, 0_u64, "a CQ in the program's own memory")?;
    let direct = cq::Direct {
        source_gids: own.wc_flags != 0,
        ..cq::Direct::default()
    };
    cq::create(context, required(attributes)?, direct)
}

fn srd(qp_type: u32, driver_qp_type: u32) -> Result<qp::Direct> {
    if qp_type != c::IBV_QPT_DRIVER {
        return Err(Failure::invalid(
            "an SRD queue pair has the type IBV_QPT_DRIVER",
        ));
    }
    only(
        driver_qp_type,
        c::EFADV_QP_DRIVER_TYPE_SRD,
        "a driver_qp_type other than SRD",
    )?;
    Ok(qp::Direct {
        srd: true,
        ..qp::Direct::default()
    })
}

pub(super) fn driver_qp(
    pd: &Pd,
    attributes: Option<&mut c::QpInitAttr>,
    driver_qp_type: u32,
) -> Result<*const Qp> {
    let attributes = required(attributes)?;
    let direct = srd(attributes.qp_type, driver_qp_type)?;
    qp::create(
        pd,
        attributes,
        None,
        uverbs_abi::verbs::QpCreateFlags::empty(),
        direct,
    )
}

/// # Safety
///
/// `own` is null, or has `size` bytes.
pub(super) unsafe fn qp(
    context: &Context,
    attributes: Option<&mut c::QpInitAttrEx>,
    own: *const u8,
    size: u32,
) -> Result<*const Qp> {
    // SAFETY: the caller's promise.
    let own: efadv::QpInitAttr =
        unsafe { options(own, size, offset_of!(efadv::QpInitAttr, flags)) }?;
    let attributes = required(attributes)?;
    if own.unused != 0 {
        return Err(Failure::invalid(
            "efadv_qp_init_attr has a reserved bit set",
        ));
    }
    let direct = srd(attributes.qp_type, own.driver_qp_type)?;
    only(
        own.flags,
        0_u16,
        "a queue pair for unsolicited or inline writes",
    )?;
    only(own.sl, 0_u8, "a service level for SRD")?;
    only(own.wr_flags, 0_u64, "a request with processing hints")?;
    qp::create_extended(context, attributes, direct)
}
