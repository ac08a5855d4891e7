//! What the device and its ports offer to direct verbs.

use std::ffi::c_int;
use std::ptr::NonNull;

use uverbs::internal::mlx5dv as direct;

use crate::boundary::{Failure, or_errno, required, store_sized};
use crate::c::{self, Out, mlx5dv};
use crate::context::Context;

/// # Safety
///
/// `attributes` is null, or has the members that its `comp_mask` asks for. The structure has grown
/// with each release, so no others may be touched.
pub(super) unsafe extern "C" fn query_device(
    context: &Context,
    attributes: *mut mlx5dv::Context,
) -> c_int {
    or_errno(|| {
        let device = direct::device(&context.context)?;
        let out = required(NonNull::new(attributes))?.as_ptr();
        // SAFETY: every release has this member.
        let (asked, mut answered) = (unsafe { (*out).comp_mask }, 0);
        macro_rules! answer {
            ($mask:ident: $($member:ident = $value:expr),+) => {
                if asked & c::$mask != 0 {
                    $(if let Some(value) = $value {
                        // SAFETY: the program asked for this member.
                        unsafe { (*out).$member = value };
                        answered |= c::$mask;
                    })+
                }
            };
        }
        answer!(MLX5DV_CONTEXT_MASK_HCA_CORE_CLOCK: hca_core_clock = device.clock_counter().ok());
        answer!(MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE:
            max_clock_info_update_nsec = device.clock_info().ok().map(|it| it.overflow_period));

        // The adapter may have these, but the verbs that use them are missing here.
        answer!(MLX5DV_CONTEXT_MASK_CQE_COMPRESION: cqe_comp_caps = zero());
        answer!(MLX5DV_CONTEXT_MASK_SWP: sw_parsing_caps = zero());
        answer!(MLX5DV_CONTEXT_MASK_STRIDING_RQ: striding_rq_caps = zero());
        answer!(MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS: tunnel_offloads_caps = zero());
        answer!(MLX5DV_CONTEXT_MASK_DYN_BFREGS: max_dynamic_bfregs = zero());
        answer!(MLX5DV_CONTEXT_MASK_FLOW_ACTION_FLAGS: flow_action_flags = zero());
        answer!(MLX5DV_CONTEXT_MASK_DC_ODP_CAPS: dc_odp_caps = zero());
        answer!(MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD: sig_caps = zero());
        answer!(MLX5DV_CONTEXT_MASK_DCI_STREAMS: dci_streams_caps = zero());
        answer!(MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH: max_wr_memcpy_length = zero());
        answer!(MLX5DV_CONTEXT_MASK_CRYPTO_OFFLOAD: crypto_caps = zero());
        answer!(MLX5DV_CONTEXT_MASK_MAX_DC_RD_ATOM:
            max_dc_rd_atom = zero(), max_dc_init_rd_atom = zero());

        // Without `MLX5DV_CONTEXT_FLAGS_CQE_V1`, CQEs name their QP and SRQ by number.
        let flags = match device.has_blue_flame() {
            true => c::MLX5DV_CONTEXT_FLAGS_BLUEFLAME,
            false => 0,
        };
        // SAFETY: every release has these members.
        unsafe { ((*out).version, (*out).flags, (*out).comp_mask) = (0, flags, answered) };
        Ok(())
    })
}

fn zero<T: Default>() -> Option<T> {
    Some(T::default())
}

/// # Safety
///
/// `info` is null, or `size` bytes may be written there.
pub(super) unsafe extern "C" fn query_port(
    context: &Context,
    port: u32,
    info: *mut u8,
    size: usize,
) -> c_int {
    or_errno(|| {
        let found = direct::device(&context.context)?.query_port(port);
        let found = found.map_err(uverbs::Error::from)?;
        if size < size_of_val(&found) {
            return Err(Failure::invalid("struct mlx5dv_port is too short"));
        }
        // SAFETY: the caller's promise.
        unsafe { store_sized(&found, info, size) }
    })
}

pub(super) extern "C" fn get_clock_info(context: &Context, info: Out<mlx5dv::ClockInfo>) -> c_int {
    or_errno(|| {
        let found = direct::device(&context.context)?.clock_info();
        let found = found.map_err(uverbs::Error::from)?;
        required(info)?.write(mlx5dv::ClockInfo {
            nsec: found.nsec,
            last_cycles: found.cycles,
            frac: found.frac,
            mult: found.mult,
            shift: found.shift,
            mask: found.mask,
        });
        Ok(())
    })
}
