//! Work requests and completions.

use std::ffi::c_int;

pub(crate) use uverbs::Sge;

use crate::ah::Ah;
use crate::memory::{Mr, Mw};

structures! {
    struct DataBuf = ibv_data_buf {
        addr: *const u8,
        length: usize,
    }

    struct RecvWr = ibv_recv_wr {
        wr_id: u64,
        next: *const RecvWr,
        sg_list: *const Sge,
        num_sge: c_int,
    }

    /// `imm_data` shares its place with `invalidate_rkey`.
    struct SendWr = ibv_send_wr {
        wr_id: u64,
        next: *const SendWr,
        sg_list: *const Sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data: u32,
        wr: Target,
        qp_type: u32,
        bind_mw: BindMw,
    }

    struct MwBindInfo = ibv_mw_bind_info {
        mr: *const Mr,
        addr: u64,
        length: u64,
        mw_access_flags: u32,
    }

    struct MwBind = ibv_mw_bind {
        wr_id: u64,
        send_flags: u32,
        bind_info: MwBindInfo,
    }

    /// `imm_data` shares its place with `invalidated_rkey`.
    #[derive(Clone, Copy, Default)]
    struct Wc = ibv_wc {
        wr_id: u64,
        status: u32,
        opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        imm_data: u32,
        qp_num: u32,
        src_qp: u32,
        wc_flags: u32,
        pkey_index: u16,
        slid: u16,
        sl: u8,
        dlid_path_bits: u8,
    }
}

/// The union `ibv_send_wr::wr`.
#[repr(C)]
pub(crate) union Target {
    pub(crate) rdma: Rdma,
    pub(crate) atomic: Atomic,
    pub(crate) ud: Datagram,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Rdma {
    pub(crate) remote_addr: u64,
    pub(crate) rkey: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Atomic {
    pub(crate) remote_addr: u64,
    pub(crate) compare_add: u64,
    pub(crate) swap: u64,
    pub(crate) rkey: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Datagram {
    pub(crate) ah: *const Ah,
    pub(crate) remote_qpn: u32,
    pub(crate) remote_qkey: u32,
}

#[repr(C)]
pub(crate) struct BindMw {
    pub(crate) mw: *const Mw,
    pub(crate) rkey: u32,
    pub(crate) bind_info: MwBindInfo,
}

/// The members whose types have no C name, or other names than ours.
#[cfg(test)]
pub(super) const UNION_MEMBERS: &[(&str, &str, usize)] = {
    use std::mem::offset_of;

    // `Sge` is a transparent wrapper of this.
    use uverbs_providers::Segment;

    macro_rules! send {
        ($($member:ident).+) => {
            ("ibv_send_wr", stringify!($($member).+), offset_of!(SendWr, $($member).+))
        };
    }
    &[
        send!(wr.rdma.remote_addr),
        send!(wr.rdma.rkey),
        send!(wr.atomic.remote_addr),
        send!(wr.atomic.compare_add),
        send!(wr.atomic.swap),
        send!(wr.atomic.rkey),
        send!(wr.ud.ah),
        send!(wr.ud.remote_qpn),
        send!(wr.ud.remote_qkey),
        send!(bind_mw.mw),
        send!(bind_mw.rkey),
        send!(bind_mw.bind_info),
        ("ibv_sge", "addr", offset_of!(Segment, address)),
        ("ibv_sge", "length", offset_of!(Segment, len)),
        ("ibv_sge", "lkey", offset_of!(Segment, lkey)),
        ("ibv_cq", "cq_context", offset_of!(super::CqEx, cq_context)),
        ("ibv_cq", "cqe", offset_of!(super::CqEx, cqe)),
        (
            "ibv_cq",
            "async_events_completed",
            offset_of!(super::CqEx, async_events_completed),
        ),
    ]
};
