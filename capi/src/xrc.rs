//! XRC domains, and the verbs that make or open their queues.

use std::ffi::c_int;
use std::sync::Mutex;

use uverbs::XrcDomain;
use uverbs::internal::mlx5dv;
use uverbs::internal::prelude::*;
use uverbs_abi::verbs::{QpType, SrqType};

use crate::boundary::{Failure, Result, only, or_errno, or_null, required};
use crate::c::{self, Out};
use crate::context::Context;
use crate::object::{Doomed, Object, Registry, locked};
use crate::qp::{self, Qp};
use crate::srq::{self, Srq};

#[repr(C)]
pub(crate) struct Xrcd {
    pub(crate) c: c::Xrcd,
    domain: Mutex<XrcDomain>,
    registry: Registry,
}

impl Xrcd {
    pub(crate) fn domain(&self) -> XrcDomain {
        locked(&self.domain).clone()
    }
}

impl Object for Xrcd {
    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn retire(&self) -> Result<()> {
        Ok(locked(&self.domain).try_close()?)
    }
}

/// Refuses a `comp_mask` that lacks some of the `needed` bits.
fn all(comp_mask: u32, needed: u32) -> Result<()> {
    match comp_mask & needed == needed {
        true => Ok(()),
        false => Err(Failure::invalid("comp_mask lacks a member that XRC needs")),
    }
}

pub(crate) extern "C" fn open_xrcd(
    context: &Context,
    attributes: Option<&c::XrcdInitAttr>,
) -> *const Xrcd {
    const MEMBERS: u32 = c::IBV_XRCD_INIT_ATTR_FD | c::IBV_XRCD_INIT_ATTR_OFLAGS;
    or_null(|| {
        context.context.require_xrc()?;
        let attributes = required(attributes)?;
        only(
            attributes.comp_mask,
            MEMBERS,
            "this comp_mask of ibv_open_xrcd",
        )?;
        all(attributes.comp_mask, MEMBERS)?;
        let domain = (context.context).open_xrcd(attributes.fd, attributes.oflags)?;
        Ok(context.registry.adopt(Xrcd {
            c: c::Xrcd {
                context: context.into(),
            },
            domain: Mutex::new(domain),
            registry: context.registry.clone(),
        }))
    })
}

pub(crate) extern "C" fn close_xrcd(xrcd: Doomed<Xrcd>) -> c_int {
    xrcd.destroy()
}

pub(crate) extern "C" fn open_qp(
    context: &Context,
    attributes: Option<&c::QpOpenAttr>,
) -> *const Qp {
    const NEEDED: u32 =
        c::IBV_QP_OPEN_ATTR_NUM | c::IBV_QP_OPEN_ATTR_XRCD | c::IBV_QP_OPEN_ATTR_TYPE;
    or_null(|| {
        context.context.require_xrc()?;
        let attributes = required(attributes)?;
        let known = NEEDED | c::IBV_QP_OPEN_ATTR_CONTEXT;
        only(attributes.comp_mask, known, "this comp_mask of ibv_open_qp")?;
        all(attributes.comp_mask, NEEDED)?;
        if attributes.qp_type != QpType::XrcTgt.raw().into() {
            return Err(Failure::invalid("only IBV_QPT_XRC_RECV can be opened"));
        }
        let xrcd = context.registry.share(required(attributes.xrcd)?)?;
        qp::xrc_target(xrcd, Some(attributes.qp_num), attributes.qp_context)
    })
}

pub(crate) extern "C" fn create_srq_ex(
    context: &Context,
    attributes: Option<&mut c::SrqInitAttrEx>,
) -> *const Srq {
    const NEEDED: u32 =
        c::IBV_SRQ_INIT_ATTR_PD | c::IBV_SRQ_INIT_ATTR_XRCD | c::IBV_SRQ_INIT_ATTR_CQ;
    or_null(|| {
        // The header passes a plain request for a basic queue to `ibv_create_srq` itself.
        context.context.require_xrc()?;
        let attributes = required(attributes)?;
        let kind = match attributes.comp_mask & c::IBV_SRQ_INIT_ATTR_TYPE {
            0 => Some(SrqType::Basic),
            _ => SrqType::from_raw(attributes.srq_type),
        };
        let xrc = match kind.ok_or(Failure::invalid("there is no such type of SRQ"))? {
            SrqType::Basic => None,
            SrqType::TagMatching => return Err(Failure::Unsupported("tag matching")),
            SrqType::Xrc => {
                let known = NEEDED | c::IBV_SRQ_INIT_ATTR_TYPE | c::IBV_SRQ_INIT_ATTR_TM;
                only(
                    attributes.comp_mask,
                    known,
                    "this comp_mask of ibv_create_srq_ex",
                )?;
                all(attributes.comp_mask, NEEDED)?;
                Some((
                    context.registry.share(required(attributes.xrcd)?)?,
                    context.registry.share(required(attributes.cq)?)?,
                ))
            }
        };
        srq::create(
            required(attributes.pd)?,
            &attributes.srq_context,
            &mut attributes.attr,
            xrc,
        )
    })
}

/// As in libmlx5, a basic queue has a number too.
pub(crate) extern "C" fn get_srq_num(srq: &Srq, number: Out<u32>) -> c_int {
    or_errno(|| {
        required(number)?.write(mlx5dv::srq(&mut srq.queue.lock())?.number);
        Ok(())
    })
}
