//! The function tables through which the header's inline verbs call us.
//!
//! A slot of type `usize` is one that we leave null. For those the header itself answers
//! `EOPNOTSUPP`, or never calls them.

#![allow(non_snake_case, reason = "the fields keep their C names")]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::{
    AllocDmAttr, Cond, CqInitAttrEx, DataBuf, DeviceAttr, Link, Mutex, MwBind, MwBindInfo,
    ParentDomainInitAttr, QpInitAttrEx, RecvWr, SendWr, Sge, Wc,
};
use crate::context::Context;
use crate::cq::Cq;
use crate::domain::{Pd, Td};
use crate::event::Channel;
use crate::memory::{Dm, Mr, Mw};
use crate::object::Doomed;
use crate::qp::Qp;
use crate::srq::Srq;
use crate::xrc::Xrcd;

/// Where a verb stores a result.
pub(crate) type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Posts a list of requests, and points at the first that failed.
type Post<Queue, Request> =
    unsafe extern "C" fn(&Queue, *const Request, *mut *const Request) -> c_int;

/// Reads a field of the current completion.
type Read<T> = unsafe extern "C" fn(&Cq) -> T;

structures! {
    #[derive(Default)]
    struct ContextOps = ibv_context_ops {
        _compat_query_device: Option<extern "C" fn(Option<&Context>, Out<DeviceAttr>) -> c_int>,
        _compat_query_port: Option<unsafe extern "C" fn(Option<&Context>, u8, *mut u8) -> c_int>,
        _compat_alloc_pd: usize,
        _compat_dealloc_pd: usize,
        _compat_reg_mr: usize,
        _compat_rereg_mr: usize,
        _compat_dereg_mr: usize,
        alloc_mw: Option<extern "C" fn(&Pd, u32) -> *const Mw>,
        bind_mw: Option<unsafe extern "C" fn(&Qp, &Mw, &MwBind) -> c_int>,
        dealloc_mw: Option<extern "C" fn(Doomed<Mw>) -> c_int>,
        _compat_create_cq: usize,
        poll_cq: Option<unsafe extern "C" fn(&Cq, c_int, *mut Wc) -> c_int>,
        req_notify_cq: Option<extern "C" fn(&Cq, c_int) -> c_int>,
        _compat_cq_event: usize,
        _compat_resize_cq: usize,
        _compat_destroy_cq: usize,
        _compat_create_srq: usize,
        _compat_modify_srq: usize,
        _compat_query_srq: usize,
        _compat_destroy_srq: usize,
        post_srq_recv: Option<Post<Srq, RecvWr>>,
        _compat_create_qp: usize,
        _compat_query_qp: usize,
        _compat_modify_qp: usize,
        _compat_destroy_qp: usize,
        post_send: Option<Post<Qp, SendWr>>,
        post_recv: Option<Post<Qp, RecvWr>>,
        _compat_create_ah: usize,
        _compat_destroy_ah: usize,
        _compat_attach_mcast: usize,
        _compat_detach_mcast: usize,
        _compat_async_event: usize,
    }

    /// All of it that lies before the context. It grows at its front, and a program looks only at
    /// the slots that its own header has.
    #[derive(Default)]
    struct ExtendedOps = verbs_context {
        #[newer] free_buf: usize,
        #[newer] alloc_buf: usize,
        #[newer] dm_export_dmabuf_fd: usize,
        #[newer] reg_mr_ex: usize,
        #[newer] dealloc_dmah: usize,
        #[newer] alloc_dmah: usize,
        query_port: Option<unsafe extern "C" fn(&Context, u8, *mut u8, usize) -> c_int>,
        advise_mr: Option<unsafe extern "C" fn(&Pd, u32, u32, *const Sge, u32) -> c_int>,
        alloc_null_mr: Option<extern "C" fn(&Pd) -> *const Mr>,
        read_counters: usize,
        attach_counters_point_flow: usize,
        create_counters: usize,
        destroy_counters: usize,
        reg_dm_mr: Option<extern "C" fn(&Pd, Option<&Dm>, u64, usize, u32) -> *const Mr>,
        alloc_dm: Option<extern "C" fn(&Context, Option<&AllocDmAttr>) -> *const Dm>,
        free_dm: Option<extern "C" fn(Doomed<Dm>) -> c_int>,
        modify_flow_action_esp: usize,
        destroy_flow_action: usize,
        create_flow_action_esp: usize,
        modify_qp_rate_limit: Option<extern "C" fn(&Qp, &super::QpRateLimitAttr) -> c_int>,
        alloc_parent_domain: Option<extern "C" fn(&Context, Option<&ParentDomainInitAttr>) -> *const Pd>,
        dealloc_td: Option<extern "C" fn(Doomed<Td>) -> c_int>,
        alloc_td: Option<extern "C" fn(&Context, Option<&u32>) -> *const Td>,
        modify_cq: Option<extern "C" fn(&Cq, &super::ModifyCqAttr) -> c_int>,
        post_srq_ops: usize,
        destroy_rwq_ind_table: usize,
        create_rwq_ind_table: usize,
        destroy_wq: usize,
        modify_wq: usize,
        create_wq: usize,
        query_rt_values: Option<extern "C" fn(&Context, &mut super::ValuesEx) -> c_int>,
        create_cq_ex: Option<extern "C" fn(&Context, Option<&CqInitAttrEx>) -> *const Cq>,
        r#priv: usize,
        query_device_ex: Option<unsafe extern "C" fn(&Context, Option<&u32>, *mut u8, usize) -> c_int>,
        ibv_destroy_flow: usize,
        ABI_placeholder2: usize,
        ibv_create_flow: usize,
        ABI_placeholder1: usize,
        open_qp: Option<extern "C" fn(&Context, Option<&super::QpOpenAttr>) -> *const Qp>,
        create_qp_ex: Option<extern "C" fn(&Context, &mut QpInitAttrEx) -> *const Qp>,
        get_srq_num: Option<extern "C" fn(&Srq, Out<u32>) -> c_int>,
        create_srq_ex: Option<extern "C" fn(&Context, Option<&mut super::SrqInitAttrEx>) -> *const Srq>,
        open_xrcd: Option<extern "C" fn(&Context, Option<&super::XrcdInitAttr>) -> *const Xrcd>,
        close_xrcd: Option<extern "C" fn(Doomed<Xrcd>) -> c_int>,
        _ABI_placeholder3: u64,
        sz: usize,
    }

    struct QpEx = ibv_qp_ex {
        qp_base: super::Qp,
        comp_mask: u64,
        wr_id: AtomicU64,
        wr_flags: AtomicU32,
        wr_atomic_cmp_swp: unsafe extern "C" fn(&Qp, u32, u64, u64, u64),
        wr_atomic_fetch_add: unsafe extern "C" fn(&Qp, u32, u64, u64),
        wr_bind_mw: unsafe extern "C" fn(&Qp, &Mw, u32, &MwBindInfo),
        wr_local_inv: unsafe extern "C" fn(&Qp, u32),
        wr_rdma_read: unsafe extern "C" fn(&Qp, u32, u64),
        wr_rdma_write: unsafe extern "C" fn(&Qp, u32, u64),
        wr_rdma_write_imm: unsafe extern "C" fn(&Qp, u32, u64, u32),
        wr_send: unsafe extern "C" fn(&Qp),
        wr_send_imm: unsafe extern "C" fn(&Qp, u32),
        wr_send_inv: unsafe extern "C" fn(&Qp, u32),
        wr_send_tso: unsafe extern "C" fn(&Qp),
        wr_set_ud_addr: unsafe extern "C" fn(&Qp, *const crate::ah::Ah, u32, u32),
        wr_set_xrc_srqn: unsafe extern "C" fn(&Qp, u32),
        wr_set_inline_data: unsafe extern "C" fn(&Qp, *const u8, usize),
        wr_set_inline_data_list: unsafe extern "C" fn(&Qp, usize, *const DataBuf),
        wr_set_sge: unsafe extern "C" fn(&Qp, u32, u64, u32),
        wr_set_sge_list: unsafe extern "C" fn(&Qp, usize, *const Sge),
        wr_start: extern "C" fn(&Qp),
        wr_complete: unsafe extern "C" fn(&Qp) -> c_int,
        wr_abort: unsafe extern "C" fn(&Qp),
        wr_atomic_write: unsafe extern "C" fn(&Qp, u32, u64, &[u8; 8]),
        #[newer] wr_flush: unsafe extern "C" fn(&Qp, u32, u64, usize, u8, u8),
    }

    /// It begins as `struct ibv_cq` does, and stands for that too.
    struct CqEx = ibv_cq_ex {
        context: Link<Context>,
        channel: Link<Channel>,
        cq_context: Link<c_void>,
        handle: u32,
        cqe: AtomicU32,
        mutex: Mutex,
        cond: Cond,
        comp_events_completed: AtomicU32,
        async_events_completed: AtomicU32,
        comp_mask: u32,
        status: AtomicU32,
        wr_id: AtomicU64,
        start_poll: extern "C" fn(&Cq, Option<&u32>) -> c_int,
        next_poll: Read<c_int>,
        end_poll: Read<()>,
        read_opcode: Read<u32>,
        read_vendor_err: Read<u32>,
        read_byte_len: Read<u32>,
        read_imm_data: Read<u32>,
        read_qp_num: Read<u32>,
        read_src_qp: Read<u32>,
        read_wc_flags: Read<u32>,
        read_slid: Read<u32>,
        read_sl: Read<u8>,
        read_dlid_path_bits: Read<u8>,
        read_completion_ts: Read<u64>,
        read_cvlan: Read<u16>,
        read_flow_tag: Read<u32>,
        read_tm_info: extern "C" fn(&Cq, &mut MaybeUninit<super::WcTmInfo>),
        read_completion_wallclock_ns: Read<u64>,
    }
}
