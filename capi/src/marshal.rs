//! Between the kernel's structures and the header's. librdmacm calls the exported functions.

use uverbs::Address;
use uverbs::internal::prelude::*;
use uverbs_abi::verbs as kernel;

use crate::c;

/// Copies the fields that have the same name on both sides, widening or narrowing as C would.
macro_rules! copy {
    ($to:expr, $from:expr; $($field:ident)+) => {
        $($to.$field = $from.$field as _;)+
    };
}
pub(crate) use copy;

/// The fields of an address, in each of its three forms.
macro_rules! copy_address {
    ($to:expr, $to_route:expr, $from:expr, $from_route:expr) => {
        copy!($to, $from; dlid sl src_path_bits static_rate is_global port_num);
        copy!($to_route, $from_route; flow_label sgid_index hop_limit traffic_class);
    };
}

/// The attributes of a QP that both of the kernel's answers have.
macro_rules! copy_qp_attr {
    ($to:expr, $from:expr) => {
        copy!($to, $from; cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num);
        copy!($to, $from; qp_access_flags pkey_index alt_pkey_index max_rd_atomic);
        copy!($to, $from; max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry);
        copy!($to, $from; alt_port_num alt_timeout);
    };
}

macro_rules! copy_path_record {
    ($to:expr, $from:expr) => {
        copy!($to, $from; dlid slid raw_traffic flow_label hop_limit traffic_class reversible);
        copy!($to, $from; numb_path pkey sl mtu_selector mtu rate_selector rate);
        copy!($to, $from; packet_life_time_selector packet_life_time preference);
    };
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn ibv_copy_ah_attr_from_kern(to: &mut c::AhAttr, from: &kernel::AhAttr) {
    copy_address!(to, to.grh, from, from.grh);
    to.grh.dgid.0 = from.grh.dgid;
}

/// Leaves the state alone: librdmacm has set it.
#[unsafe(no_mangle)]
extern "C" fn ibv_copy_qp_attr_from_kern(to: &mut c::QpAttr, from: &c::KernelQpAttr) {
    copy_qp_attr!(to, from);
    copy!(to.cap, from; max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data);
    copy!(to, from; en_sqd_async_notify sq_draining);
    ibv_copy_ah_attr_from_kern(&mut to.ah_attr, &from.ah_attr);
    ibv_copy_ah_attr_from_kern(&mut to.alt_ah_attr, &from.alt_ah_attr);
}

#[unsafe(no_mangle)]
extern "C" fn ibv_copy_path_rec_from_kern(to: &mut c::PathRecord, from: &c::KernelPathRecord) {
    copy_path_record!(to, from);
    (to.dgid.0, to.sgid.0) = (from.dgid, from.sgid);
}

#[unsafe(no_mangle)]
extern "C" fn ibv_copy_path_rec_to_kern(to: &mut c::KernelPathRecord, from: &c::PathRecord) {
    copy_path_record!(to, from);
    (to.dgid, to.sgid) = (from.dgid.0, from.sgid.0);
}

pub(crate) fn address(from: &c::AhAttr) -> Address {
    let mut to = kernel::AhAttr::default();
    copy_address!(to, to.grh, from, from.grh);
    to.grh.dgid = from.grh.dgid.0;
    Address::from_raw(to)
}

fn destination_from_kernel(from: &kernel::QpDest) -> c::AhAttr {
    let mut to = c::AhAttr::default();
    copy_address!(to, to.grh, from, from);
    to.grh.dgid.0 = from.dgid;
    to
}

/// Only the fields in `mask` are read: programs often leave the others uninitialised.
pub(crate) fn modify_qp(from: &c::QpAttr, mask: kernel::QpAttrMask) -> kernel::ModifyQp {
    use kernel::QpAttrMask as Mask;

    let mut to = kernel::ModifyQp {
        attr_mask: mask.bits(),
        ..Default::default()
    };
    macro_rules! copy_masked {
        ($($bit:ident: $($field:ident)+,)+) => {
            $(if mask.contains(Mask::$bit) { copy!(to, from; $($field)+); })+
        };
    }
    copy_masked! {
        STATE: qp_state,
        CUR_STATE: cur_qp_state,
        EN_SQD_ASYNC_NOTIFY: en_sqd_async_notify,
        ACCESS_FLAGS: qp_access_flags,
        PKEY_INDEX: pkey_index,
        PORT: port_num,
        QKEY: qkey,
        PATH_MTU: path_mtu,
        TIMEOUT: timeout,
        RETRY_CNT: retry_cnt,
        RNR_RETRY: rnr_retry,
        RQ_PSN: rq_psn,
        MAX_QP_RD_ATOMIC: max_rd_atomic,
        ALT_PATH: alt_pkey_index alt_port_num alt_timeout,
        MIN_RNR_TIMER: min_rnr_timer,
        SQ_PSN: sq_psn,
        MAX_DEST_RD_ATOMIC: max_dest_rd_atomic,
        PATH_MIG_STATE: path_mig_state,
        DEST_QPN: dest_qp_num,
    }
    if mask.contains(Mask::AV) {
        to.dest = address(&from.ah_attr).qp_dest();
    }
    if mask.contains(Mask::ALT_PATH) {
        to.alt_dest = address(&from.alt_ah_attr).qp_dest();
    }
    to
}

pub(crate) fn queried_qp(from: &kernel::QueryQpResp, cap: c::QpCap) -> c::QpAttr {
    let mut to = c::QpAttr {
        cap,
        ah_attr: destination_from_kernel(&from.dest),
        alt_ah_attr: destination_from_kernel(&from.alt_dest),
        ..Default::default()
    };
    copy_qp_attr!(to, from);
    copy!(to, from; qp_state sq_draining);
    to
}
