//! Contexts, CQs and QPs with mlx5's own options.

use crate::boundary::{Failure, Result, known, only, or_null, required};
use crate::c::{self, mlx5dv};
use crate::context::{self, Context};
use crate::cq::{self, Cq};
use crate::device::Device;
use crate::qp::{self, Qp, Scatter};

pub(super) extern "C" fn open_device(
    device: &Device,
    attributes: Option<&mlx5dv::ContextAttr>,
) -> *const Context {
    or_null(|| {
        if let Some(&mlx5dv::ContextAttr {
            flags, comp_mask, ..
        }) = attributes
        {
            known(flags, c::MLX5DV_CONTEXT_FLAGS_DEVX)?;
            known(comp_mask, c::MLX5DV_CONTEXT_ATTR_MASK_FD_ARRAY)?;
            only(flags, 0_u32, "DevX")?;
            only(comp_mask, 0_u64, "a context with capability descriptors")?;
        }
        Ok(context::ibv_open_device(Some(device)))
    })
}

/// Whether the CQ is to have 128-byte entries, if the program says.
fn wide_entries(own: &mlx5dv::CqInitAttr) -> Result<Option<bool>> {
    const DEFINED: u64 = c::MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE
        | c::MLX5DV_CQ_INIT_ATTR_MASK_FLAGS
        | c::MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
    known(own.comp_mask, DEFINED)?;
    let has = |field| own.comp_mask & field != 0;
    if has(c::MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE)
        || has(c::MLX5DV_CQ_INIT_ATTR_MASK_FLAGS) && own.flags != 0
    {
        return Err(Failure::invalid(
            "mlx5dv_query_device offers no compressed or padded CQEs",
        ));
    }
    if !has(c::MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE) {
        return Ok(None);
    }
    match own.cqe_size {
        64 => Ok(Some(false)),
        128 => Ok(Some(true)),
        _ => Err(Failure::invalid("a CQE has 64 or 128 bytes")),
    }
}

pub(super) extern "C" fn create_cq(
    context: &Context,
    attributes: Option<&c::CqInitAttrEx>,
    own: Option<&mlx5dv::CqInitAttr>,
) -> *const Cq {
    or_null(|| {
        let wide = own.map(wide_entries).transpose()?.flatten();
        let direct = cq::Direct {
            wide,
            ..cq::Direct::default()
        };
        cq::create(context, required(attributes)?, direct)
    })
}

/// Which payloads are to arrive in CQEs, if the program says. That is all that we let it choose.
fn scatter(own: &mlx5dv::QpInitAttr, qp_type: u32) -> Result<Option<Scatter>> {
    const DC: u64 = c::MLX5DV_QP_INIT_ATTR_MASK_DC | c::MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS;
    const DEFINED: u64 = DC
        | c::MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS
        | c::MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS;
    const DISABLE: u32 = c::MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
    const ALLOW: u32 = c::MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE;
    const DEFINED_FLAGS: u32 = (c::MLX5DV_QP_CREATE_OOO_DP << 1) - 1;

    known(own.comp_mask, DEFINED)?;
    let has = |field| own.comp_mask & field != 0;
    if has(c::MLX5DV_QP_INIT_ATTR_MASK_DC) {
        return Err(match qp_type {
            c::IBV_QPT_DRIVER => Failure::Unsupported("a DC queue pair"),
            _ => Failure::invalid("a DC queue pair has the type IBV_QPT_DRIVER"),
        });
    }
    if has(c::MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS) {
        only(own.send_ops_flags, 0_u64, "posting through mlx5dv_wr_*")?;
    }
    if !has(c::MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS) {
        return Ok(None);
    }
    known(own.create_flags, DEFINED_FLAGS)?;
    let others = "a flag of mlx5dv_create_qp other than those for scatter to CQE";
    only(own.create_flags, DISABLE | ALLOW, others)?;
    match own.create_flags {
        0 => Ok(None),
        DISABLE => Ok(Some(Scatter::Never)),
        ALLOW => Ok(Some(Scatter::Always)),
        _ => Err(Failure::invalid(
            "scatter to CQE can't be both disabled and allowed",
        )),
    }
}

pub(super) extern "C" fn create_qp(
    context: &Context,
    attributes: Option<&mut c::QpInitAttrEx>,
    own: Option<&mlx5dv::QpInitAttr>,
) -> *const Qp {
    or_null(|| {
        let attributes = required(attributes)?;
        let chosen = own.map(|own| scatter(own, attributes.qp_type));
        let direct = qp::Direct {
            scatter: chosen.transpose()?.flatten(),
            ..qp::Direct::default()
        };
        qp::create_extended(context, attributes, direct)
    })
}
