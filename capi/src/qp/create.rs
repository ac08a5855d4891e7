//! Making a queue pair.

use std::sync::Arc;

use uverbs::internal::prelude::*;
use uverbs::internal::{Quirks, Service};
use uverbs_abi::verbs::QpType;

use super::builder::{self, Sends};
use super::{Qp, RESET, capabilities};
use crate::boundary::{Failure, Result, only, or_null, required};
use crate::c;
use crate::context::{Context, provider_setting};
use crate::domain::Pd;
use crate::event::Events;
use crate::lock::Lock;
use crate::object::Object;

fn service(qp_type: u32) -> Result<Service> {
    match u8::try_from(qp_type).ok().and_then(QpType::from_raw) {
        Some(QpType::Rc) => Ok(Service::Rc),
        Some(QpType::Uc) => Ok(Service::Uc),
        Some(QpType::Ud) => Ok(Service::Ud),
        Some(_) => Err(Failure::Unsupported("a queue pair other than RC, UC or UD")),
        None => Err(Failure::invalid("there is no such type of queue pair")),
    }
}

/// A program's choice of whether small payloads arrive in CQEs, which outranks the environment's.
#[derive(Clone, Copy)]
pub(crate) enum Scatter {
    Never,
    /// The answers to reads and atomics too, even if some requests are unsignalled.
    Always,
}

/// Stores what was granted in `attributes`. `send_ops` are those that `ibv_wr_*` must offer.
fn create(
    pd: &Pd,
    attributes: &mut c::QpInitAttr,
    send_ops: Option<u64>,
    scatter: Option<Scatter>,
) -> Result<*const Qp> {
    let (registry, domain, asked) = (pd.registry(), pd.domain(), attributes.cap);
    let service = service(attributes.qp_type)?;
    let send_cq = registry.share(required(attributes.send_cq)?)?;
    let recv_cq = registry.share(required(attributes.recv_cq)?)?;
    let srq = attributes.srq.map(|srq| registry.share(srq)).transpose()?;
    let signals_all = attributes.sq_sig_all != 0;

    let mut builder = domain
        .qp_builder(&send_cq.handle()?)
        .recv_cq(&recv_cq.handle()?)
        .thread_domain(pd.thread_domain())
        .send_depth(asked.max_send_wr)
        .recv_depth(asked.max_recv_wr)
        .max_send_sge(asked.max_send_sge)
        .max_recv_sge(asked.max_recv_sge)
        .max_inline(asked.max_inline_data);
    if let Some(srq) = &srq {
        builder = builder.srq(&srq.handle()?);
    }
    builder = match scatter {
        Some(Scatter::Always) => builder.scatter_answers_to_cqe(),
        None if provider_setting(domain.context().device(), "MLX5_SCATTER_TO_CQE", "1") => {
            builder.scatter_to_cqe()
        }
        _ => builder,
    };
    let queue_pair = builder.build_untyped(service, signals_all)?;
    let control = queue_pair.control().clone();
    only(
        send_ops.unwrap_or(0),
        control.ops().bits(),
        "on this device and transport, an operation in send_ops_flags",
    )?;

    attributes.cap = capabilities(&control);
    let (sends, receives) = queue_pair.split();
    let quirks = domain.context().quirks();
    let qp = Arc::new(Qp {
        c: builder::extend(
            c::Qp {
                context: pd.c.context.clone(),
                qp_context: attributes.qp_context.into(),
                pd: pd.into(),
                send_cq: attributes.send_cq.into(),
                recv_cq: attributes.recv_cq.into(),
                srq: attributes.srq.into(),
                handle: control.kernel_handle()?,
                qp_num: control.number(),
                state: RESET.into(),
                qp_type: attributes.qp_type,
                mutex: Default::default(),
                cond: Default::default(),
                events_completed: 0.into(),
            },
            domain.context().device().provider(),
        ),
        extended: send_ops.is_some(),
        signals_all,
        refuses_receives_in_reset: quirks.contains(Quirks::NO_RECEIVES_IN_RESET),
        sends: Lock::new(
            Sends::new(sends, send_ops.map(|_| attributes.cap).unwrap_or_default()),
            pd.threading,
        ),
        receives: Lock::new(receives, pd.threading),
        events: Events::new(control.id()),
        control,
        send_cq,
        recv_cq,
        srq,
        pd: pd.share()?,
    });
    registry.sources().add(&*qp, &qp.events);
    Ok(registry.adopt(qp))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_qp(pd: Option<&Pd>, attributes: Option<&mut c::QpInitAttr>) -> *const Qp {
    or_null(|| create(required(pd)?, required(attributes)?, None, None))
}

pub(crate) extern "C" fn create_qp_ex(
    context: &Context,
    extended: &mut c::QpInitAttrEx,
) -> *const Qp {
    or_null(|| create_extended(context, extended, None))
}

pub(crate) fn create_extended(
    _: &Context,
    extended: &mut c::QpInitAttrEx,
    scatter: Option<Scatter>,
) -> Result<*const Qp> {
    const KNOWN: u32 = c::IBV_QP_INIT_ATTR_PD
        | c::IBV_QP_INIT_ATTR_CREATE_FLAGS
        | c::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    let c::QpInitAttrEx {
        qp_context,
        send_cq,
        recv_cq,
        srq,
        cap,
        qp_type,
        sq_sig_all,
        comp_mask,
        ..
    } = *extended;
    only(
        comp_mask,
        KNOWN,
        "a queue pair with XRC, TSO or receive-side scaling",
    )?;
    let has = |field| comp_mask & field != 0;
    if has(c::IBV_QP_INIT_ATTR_CREATE_FLAGS) {
        only(
            extended.create_flags,
            0_u32,
            "a queue pair with create_flags",
        )?;
    }
    let pd = required(extended.pd.filter(|_| has(c::IBV_QP_INIT_ATTR_PD)))?;
    let send_ops = has(c::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS).then_some(extended.send_ops_flags);
    let mut attributes = c::QpInitAttr {
        qp_context,
        send_cq,
        recv_cq,
        srq,
        cap,
        qp_type,
        sq_sig_all,
    };
    let qp = create(pd, &mut attributes, send_ops, scatter)?;
    extended.cap = attributes.cap;
    Ok(qp)
}
