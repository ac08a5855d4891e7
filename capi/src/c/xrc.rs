//! XRC's structures.

use std::ffi::{c_int, c_void};

use super::{Link, SrqAttr};
use crate::context::Context;
use crate::cq::Cq;
use crate::domain::Pd;
use crate::xrc;

structures! {
    struct Xrcd = ibv_xrcd {
        context: Link<Context>,
    }

    struct XrcdInitAttr = ibv_xrcd_init_attr {
        comp_mask: u32,
        fd: c_int,
        oflags: c_int,
    }

    struct QpOpenAttr<'a> = ibv_qp_open_attr {
        comp_mask: u32,
        qp_num: u32,
        xrcd: Option<&'a xrc::Xrcd>,
        qp_context: *const c_void,
        qp_type: u32,
    }

    struct SrqInitAttrEx<'a> = ibv_srq_init_attr_ex {
        srq_context: Link<c_void>,
        attr: SrqAttr,
        comp_mask: u32,
        srq_type: u32,
        pd: Option<&'a Pd>,
        xrcd: Option<&'a xrc::Xrcd>,
        cq: Option<&'a Cq>,
        tm_cap: [u32; 2],
    }
}
