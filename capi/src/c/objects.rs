//! The public part of each object. Ours begin with these, so the pointers are the same.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use super::ContextOps;
use crate::{context, cq, device, domain, memory, srq};

/// A `pthread_mutex_t`, for the program's own use. All zeroes is an unlocked one.
pub(crate) type Mutex = [AtomicU64; size_of::<libc::pthread_mutex_t>() / 8];
/// A `pthread_cond_t`, likewise.
pub(crate) type Cond = [AtomicU64; size_of::<libc::pthread_cond_t>() / 8];

/// A pointer that we only keep, or show to the program.
#[repr(transparent)]
pub(crate) struct Link<T>(AtomicPtr<T>);

impl<T> Link<T> {
    pub(crate) fn get(&self) -> *const T {
        self.0.load(Relaxed)
    }

    pub(crate) fn set(&self, target: *const T) {
        self.0.store(target.cast_mut(), Relaxed);
    }
}

impl<T> Clone for Link<T> {
    fn clone(&self) -> Self {
        self.get().into()
    }
}

impl<T> From<*const T> for Link<T> {
    fn from(target: *const T) -> Self {
        Self(AtomicPtr::new(target.cast_mut()))
    }
}

impl<T> From<&T> for Link<T> {
    fn from(target: &T) -> Self {
        std::ptr::from_ref(target).into()
    }
}

impl<T> From<Option<&T>> for Link<T> {
    fn from(target: Option<&T>) -> Self {
        target.map_or(std::ptr::null(), std::ptr::from_ref).into()
    }
}

structures! {
    struct Context = ibv_context {
        device: Link<device::Device>,
        ops: ContextOps,
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: u32,
        mutex: Mutex,
        abi_compat: usize,
    }

    struct Pd = ibv_pd {
        context: Link<context::Context>,
        handle: u32,
    }

    struct Td = ibv_td {
        context: Link<context::Context>,
    }

    struct Mr = ibv_mr {
        context: Link<context::Context>,
        pd: Link<domain::Pd>,
        addr: AtomicUsize,
        length: AtomicUsize,
        handle: u32,
        lkey: AtomicU32,
        rkey: AtomicU32,
    }

    struct Mw = ibv_mw {
        context: Link<context::Context>,
        pd: Link<domain::Pd>,
        rkey: AtomicU32,
        handle: u32,
        r#type: u32,
    }

    struct Dm = ibv_dm {
        context: Link<context::Context>,
        memcpy_to_dm: unsafe extern "C" fn(&memory::Dm, u64, *const u8, usize) -> c_int,
        memcpy_from_dm: unsafe extern "C" fn(*mut u8, &memory::Dm, u64, usize) -> c_int,
        comp_mask: u32,
        handle: u32,
    }

    struct Ah = ibv_ah {
        context: Link<context::Context>,
        pd: Link<domain::Pd>,
        handle: u32,
    }

    struct CompChannel = ibv_comp_channel {
        context: Link<context::Context>,
        fd: c_int,
        refcnt: AtomicI32,
    }

    struct Srq = ibv_srq {
        context: Link<context::Context>,
        srq_context: Link<c_void>,
        pd: Link<domain::Pd>,
        handle: u32,
        mutex: Mutex,
        cond: Cond,
        events_completed: AtomicU32,
    }

    struct Qp = ibv_qp {
        context: Link<context::Context>,
        qp_context: Link<c_void>,
        pd: Link<domain::Pd>,
        send_cq: Link<cq::Cq>,
        recv_cq: Link<cq::Cq>,
        srq: Link<srq::Srq>,
        handle: u32,
        qp_num: u32,
        state: AtomicU32,
        qp_type: u32,
        mutex: Mutex,
        cond: Cond,
        events_completed: AtomicU32,
    }
}
