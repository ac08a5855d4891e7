//! Completion queues: making, arming, resizing and destroying them.

mod efadv;
mod poll;

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use uverbs::internal::prelude::*;
use uverbs::{CompletionQueue, CqHandle, Raw};

use self::poll::{Polling, this_thread};
pub(crate) use self::poll::{poll_cq, poll_fast, poll_unslotted};
use crate::boundary::{Failure, Result, known, only, or_errno, or_null, posted, required};
use crate::c;
use crate::context::{Context, provider_setting};
use crate::domain::Pd;
use crate::event::{Channel, Events};
use crate::lock::{Lock, Threading};
use crate::object::{Doomed, Object, Registry, locked};

#[repr(C)]
pub(crate) struct Cq {
    pub(crate) c: c::CqEx,
    polling: Lock<Polling>,
    /// The thread that is between `ibv_start_poll` and `ibv_end_poll`, or zero.
    poller: AtomicUsize,
    /// For new QPs, which must not wait for the poller.
    handle: Mutex<Option<CqHandle<Raw>>>,
    channel: Option<Arc<Channel>>,
    pub(crate) events: Arc<Events>,
    context: uverbs::Context,
    /// Its allocator may have lent the ring.
    _parent_domain: Option<Arc<Pd>>,
    registry: Registry,
    efadv: c::efadv::Cq,
}

impl Cq {
    pub(crate) fn handle(&self) -> Result<CqHandle<Raw>> {
        locked(&self.handle)
            .clone()
            .ok_or(Failure::invalid("the completion queue is being destroyed"))
    }

    /// Reaches the queue, also from within a batch of polls.
    pub(crate) fn with_queue<T>(&self, action: impl FnOnce(&mut CompletionQueue<Raw>) -> T) -> T {
        if self.poller.load(Relaxed) == this_thread() {
            // SAFETY: this thread left the lock held, and is in no other call.
            action(&mut unsafe { self.polling.kept() }.queue)
        } else {
            action(&mut self.polling.lock().queue)
        }
    }

    /// Comes before one of its QPs is made or ended, to spare that a `membarrier`.
    pub(crate) fn expect_visit(&self) {
        if let Some(mut polling) = self.polling.try_lock_unpromised() {
            polling.queue.expect_visit();
        }
    }
}

impl Object for Cq {
    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn retire(&self) -> Result<()> {
        self.with_queue(|queue| {
            let mut handle = locked(&self.handle);
            *handle = None;
            queue
                .try_close()
                .inspect_err(|_| *handle = Some(queue.handle().clone()))
        })?;
        self.registry.sources().remove(&self.events);
        if let Some(channel) = &self.channel {
            channel.c.refcnt.fetch_sub(1, Relaxed);
        }
        Ok(())
    }
}

const STAMPS: u64 =
    c::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | c::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

fn checked_flags(context: &Context, attributes: &c::CqInitAttrEx) -> Result<u32> {
    // Only kinds of queue that we lack would fill these in.
    const BLANK: u64 =
        c::IBV_WC_EX_WITH_CVLAN | c::IBV_WC_EX_WITH_FLOW_TAG | c::IBV_WC_EX_WITH_TM_INFO;
    const MASK: u32 = c::IBV_CQ_INIT_ATTR_MASK_FLAGS | c::IBV_CQ_INIT_ATTR_MASK_PD;
    const FLAGS: u32 = c::IBV_CREATE_CQ_ATTR_SINGLE_THREADED | c::IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
    known(attributes.comp_mask, MASK)?;
    let flags = match attributes.comp_mask & c::IBV_CQ_INIT_ATTR_MASK_FLAGS {
        0 => 0,
        _ => attributes.flags,
    };
    if context.habits.rich_cq {
        known(flags, FLAGS)?;
    }
    let extra = if context.habits.rich_cq {
        STAMPS | BLANK
    } else {
        STAMPS
    };
    only(
        attributes.wc_flags,
        c::IBV_WC_STANDARD_FLAGS | extra,
        "on this device, a field in wc_flags",
    )?;
    Ok(flags)
}

fn parent_domain(context: &Context, attributes: &c::CqInitAttrEx) -> Result<Option<Arc<Pd>>> {
    if attributes.comp_mask & c::IBV_CQ_INIT_ATTR_MASK_PD == 0 {
        return Ok(None);
    }
    // SAFETY: with this flag the program passes null or a live domain.
    match unsafe { attributes.parent_domain.as_ref() }.filter(|pd| pd.is_parent()) {
        Some(parent) => context.registry.share(parent).map(Some),
        None if context.habits.rich_cq => Err(Failure::invalid(
            "a CQ's parent_domain must be a parent domain",
        )),
        None => Ok(None),
    }
}

/// What direct verbs can choose about a CQ.
#[derive(Clone, Copy, Default)]
pub(crate) struct Direct {
    /// 128-byte entries or not, in place of `MLX5_CQE_SIZE`.
    pub(crate) wide: Option<bool>,
    pub(crate) source_gids: bool,
}

pub(crate) fn create(
    context: &Context,
    attributes: &c::CqInitAttrEx,
    direct: Direct,
) -> Result<*const Cq> {
    let flags = checked_flags(context, attributes)?;
    let threading = match flags & c::IBV_CREATE_CQ_ATTR_SINGLE_THREADED {
        0 => context.threading,
        // SAFETY: that is what the flag promises.
        _ => unsafe { Threading::promised() },
    };
    let parent_domain = parent_domain(context, attributes)?;
    let channel = attributes
        .channel
        .map(|channel| context.registry.share(channel))
        .transpose()?;
    let mut builder = context
        .context
        .cq_builder(attributes.cqe)
        .raw()
        .vector(attributes.comp_vector);
    if let Some(channel) = &channel {
        builder = builder.channel(&channel.channel);
    }
    if attributes.wc_flags & STAMPS != 0 {
        builder = builder.timestamps();
    }
    if attributes.wc_flags & c::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK != 0 {
        // This maps the clock's page, so that reading a completion can't fail.
        context.context.extensions()?.time_of_day(0)?;
    }
    if flags & c::IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN != 0 {
        builder = builder.ignore_overrun();
    }
    if let Some(allocator) = parent_domain.as_deref().and_then(Pd::allocator) {
        builder = builder.allocator(allocator);
    }
    if direct.source_gids {
        builder = builder.source_gids();
    }
    if direct
        .wide
        .unwrap_or_else(|| provider_setting(context.context.device(), "MLX5_CQE_SIZE", "128"))
    {
        builder = builder.wide_entries();
    }
    let queue = builder.build()?;

    let cq = Arc::new(Cq {
        c: poll::public_part(
            context,
            attributes,
            queue.handle().kernel_handle()?,
            queue.capacity(),
        ),
        poller: AtomicUsize::new(0),
        handle: Mutex::new(Some(queue.handle().clone())),
        channel,
        events: Events::new(queue.id()),
        polling: Lock::new(Polling::new(queue), threading),
        context: context.context.clone(),
        _parent_domain: parent_domain,
        registry: context.registry.clone(),
        efadv: efadv::PUBLIC_PART,
    });
    if let Some(channel) = &cq.channel {
        channel.c.refcnt.fetch_add(1, Relaxed);
    }
    context.registry.sources().add(&*cq, &cq.events);
    Ok(context.registry.adopt(cq))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_cq(
    context: Option<&Context>,
    cqe: u32,
    cq_context: *const c_void,
    channel: Option<&Channel>,
    comp_vector: u32,
) -> *const Cq {
    let attributes = c::CqInitAttrEx {
        cqe,
        cq_context,
        channel,
        comp_vector,
        wc_flags: 0,
        comp_mask: 0,
        flags: 0,
        parent_domain: std::ptr::null(),
    };
    or_null(|| create(required(context)?, &attributes, Direct::default()))
}

pub(crate) extern "C" fn create_cq_ex(
    context: &Context,
    attributes: Option<&c::CqInitAttrEx>,
) -> *const Cq {
    or_null(|| create(context, required(attributes)?, Direct::default()))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_resize_cq(cq: Option<&Cq>, capacity: u32) -> c_int {
    or_errno(|| {
        let cq = required(cq)?;
        cq.with_queue(|queue| {
            queue.resize(capacity)?;
            cq.c.cqe.store(queue.capacity(), Relaxed);
            Ok(())
        })
    })
}

pub(crate) extern "C" fn modify_cq(cq: &Cq, attributes: &c::ModifyCqAttr) -> c_int {
    or_errno(|| {
        cq.context.extensions()?;
        known(attributes.attr_mask, c::IBV_CQ_ATTR_MODERATE)?;
        let [count, period] = attributes.moderate;
        Ok(cq.handle()?.moderate(attributes.attr_mask, count, period)?)
    })
}

pub(crate) extern "C" fn req_notify_cq(cq: &Cq, solicited_only: c_int) -> c_int {
    let arm = if solicited_only == 0 {
        CompletionQueue::arm
    } else {
        CompletionQueue::arm_solicited
    };
    posted(|| Ok(cq.with_queue(arm)?))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_cq(cq: Doomed<Cq>) -> c_int {
    cq.destroy()
}
