//! Shared receive queues.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

use uverbs::internal::prelude::*;
use uverbs::internal::providers::SrqSize;
use uverbs::internal::unslotted;
use uverbs::{Raw, SharedReceiveQueue, SrqHandle};
use uverbs_abi::verbs::SrqAttrMask;

use crate::boundary::{Failure, Result, array, or_errno, or_null, posted, required};
use crate::c::{self, Out};
use crate::cq::Cq;
use crate::domain::Pd;
use crate::event::Events;
use crate::habits::Habits;
use crate::lock::Lock;
use crate::object::{Doomed, Object, Registry, locked};
use crate::qp::for_each;
use crate::xrc::Xrcd;

#[repr(C)]
pub(crate) struct Srq {
    pub(crate) c: c::Srq,
    pub(crate) queue: Lock<SharedReceiveQueue<Raw>>,
    /// For the verbs that must not wait for a poster.
    handle: Mutex<Option<SrqHandle<Raw>>>,
    pub(crate) events: Arc<Events>,
    _xrc: Option<(Arc<Xrcd>, Arc<Cq>)>,
    pd: Arc<Pd>,
}

impl Srq {
    pub(crate) fn handle(&self) -> Result<SrqHandle<Raw>> {
        locked(&self.handle).clone().ok_or(Failure::invalid(
            "the shared receive queue is being destroyed",
        ))
    }
}

impl Object for Srq {
    fn registry(&self) -> &Registry {
        self.pd.registry()
    }

    fn retire(&self) -> Result<()> {
        {
            let (mut queue, mut handle) = (self.queue.lock(), locked(&self.handle));
            *handle = None;
            queue
                .try_close()
                .inspect_err(|_| *handle = Some(queue.handle().clone()))?;
        }
        self.registry().sources().remove(&self.events);
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_srq(
    pd: Option<&Pd>,
    attributes: Option<&mut c::SrqInitAttr>,
) -> *const Srq {
    or_null(|| {
        let (pd, attributes) = (required(pd)?, required(attributes)?);
        create(pd, &attributes.srq_context, &mut attributes.attr, None)
    })
}

/// Stores what was granted in `size`.
pub(crate) fn create(
    pd: &Pd,
    srq_context: &c::Link<c_void>,
    size: &mut c::SrqAttr,
    xrc: Option<(Arc<Xrcd>, Arc<Cq>)>,
) -> Result<*const Srq> {
    let (domain, max_wr, max_sge) = (pd.domain_for_queues(), size.max_wr, size.max_sge);
    if max_wr == 0 && !Habits::of(domain.context().device()).takes_empty_srq {
        return Err(Failure::invalid(
            "a shared receive queue needs a depth of at least 1",
        ));
    }
    let queue = match &xrc {
        Some((xrcd, cq)) => {
            (xrcd.domain()).create_srq(&domain, &cq.handle()?, max_wr.max(1), max_sge)?
        }
        None => domain.create_untyped_srq(SrqSize { max_wr, max_sge }, size.srq_limit)?,
    };
    (size.max_wr, size.max_sge) = (queue.depth(), queue.max_sge());
    let srq = Arc::new(Srq {
        c: c::Srq {
            context: pd.c.context.clone(),
            srq_context: srq_context.clone(),
            pd: pd.into(),
            handle: queue.handle().kernel_handle()?,
            mutex: Default::default(),
            cond: Default::default(),
            events_completed: 0.into(),
        },
        handle: Mutex::new(Some(queue.handle().clone())),
        events: Events::new(queue.id()),
        queue: Lock::new(queue, pd.threading),
        _xrc: xrc,
        pd: pd.share()?,
    });
    pd.registry().sources().add(&*srq, &srq.events);
    Ok(pd.registry().adopt(srq))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_srq(
    srq: Option<&Srq>,
    attributes: Option<&mut c::SrqAttr>,
    mask: u32,
) -> c_int {
    or_errno(|| {
        let (srq, attributes) = (required(srq)?, required(attributes)?);
        let mask = SrqAttrMask::from_bits_truncate(mask);
        if mask.contains(SrqAttrMask::MAX_WR) {
            let mut queue = srq.queue.lock();
            if mask.contains(SrqAttrMask::LIMIT) && attributes.srq_limit > queue.depth() {
                return Err(Failure::invalid("the limit is past the present depth"));
            }
            let resized = queue.resize(attributes.max_wr);
            resized.map_err(|error| match error.kind() {
                uverbs::ErrorKind::Unsupported => {
                    Failure::invalid("this device can't resize a shared receive queue")
                }
                _ => error.into(),
            })?;
        }
        if mask.contains(SrqAttrMask::LIMIT) {
            srq.handle()?.set_limit(attributes.srq_limit)?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_srq(srq: Option<&Srq>, attributes: Out<c::SrqAttr>) -> c_int {
    or_errno(|| {
        let srq = required(srq)?;
        let found = srq.handle()?.query()?;
        required(attributes)?.write(c::SrqAttr {
            max_wr: found.max_wr,
            max_sge: found.max_sge,
            srq_limit: found.srq_limit,
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_srq(srq: Doomed<Srq>) -> c_int {
    srq.destroy()
}

pub(crate) unsafe extern "C" fn post_srq_recv(
    srq: &Srq,
    first: *const c::RecvWr,
    bad: *mut *const c::RecvWr,
) -> c_int {
    posted(
        #[inline(always)]
        || {
            let mut queue = srq.queue.lock();
            let mut batch = queue.batch();
            // SAFETY: the program passes a valid list, and keeps its buffers for the adapter.
            unsafe {
                for_each(
                    first,
                    bad,
                    #[inline(always)]
                    |request| {
                        batch.push(
                            request.wr_id,
                            array(request.sg_list, request.num_sge as usize)?,
                        )?;
                        Ok(request.next)
                    },
                )
            }
        },
    )
}

pub(crate) unsafe extern "C" fn post_unslotted(
    srq: &Srq,
    first: *const c::RecvWr,
    bad: *mut *const c::RecvWr,
) -> c_int {
    posted(|| {
        let mut queue = srq.queue.lock();
        // SAFETY: the program passes a valid list, and keeps its buffers for the adapter.
        unsafe {
            for_each(first, bad, |request| {
                let entries = array(request.sg_list, request.num_sge as usize)?;
                unslotted::receive_shared(&mut queue, request.wr_id, entries)?;
                Ok(request.next)
            })
        }
    })
}
