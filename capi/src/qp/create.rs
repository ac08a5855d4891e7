//! Making a queue pair.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use uverbs::internal::prelude::*;
use uverbs::internal::{Ops, Service, Untyped};
use uverbs::{QueuePair, Raw};
use uverbs_abi::verbs::{QpCreateFlags, QpType};

use super::builder::{self, Sends};
use super::{Parents, Qp, RESET, capabilities};
use crate::boundary::{Failure, Result, known, only, or_null, required};
use crate::c;
use crate::context::{Context, provider_setting};
use crate::cq::Cq;
use crate::domain::Pd;
use crate::event::Events;
use crate::habits::Habits;
use crate::lock::{Lock, Threading};
use crate::object::{Object, Registry};
use crate::srq::Srq;
use crate::xrc::Xrcd;

fn service(qp_type: u32, direct: Direct) -> Result<Service> {
    match u8::try_from(qp_type).ok().and_then(QpType::from_raw) {
        Some(QpType::Rc) => Ok(Service::Rc),
        Some(QpType::Uc) => Ok(Service::Uc),
        Some(QpType::Ud) => Ok(Service::Ud),
        Some(QpType::Driver) if direct.srd => Ok(Service::Srd),
        Some(QpType::XrcIni) => Ok(Service::Xrc),
        Some(QpType::XrcTgt) => Err(Failure::invalid("IBV_QPT_XRC_RECV needs an XRC domain")),
        Some(_) => Err(Failure::Unsupported("this type of queue pair")),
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

/// What direct verbs can choose about a queue pair.
#[derive(Clone, Copy, Default)]
pub(crate) struct Direct {
    pub(crate) scatter: Option<Scatter>,
    /// `IBV_QPT_DRIVER` means SRD.
    pub(crate) srd: bool,
}

/// Stores what was granted in `attributes`. `send_ops` are those that `ibv_wr_*` must offer.
pub(crate) fn create(
    pd: &Pd,
    attributes: &mut c::QpInitAttr,
    send_ops: Option<u64>,
    flags: QpCreateFlags,
    direct: Direct,
) -> Result<*const Qp> {
    let queue_pair = make(pd, attributes, send_ops, flags, direct)?;
    publish(pd, attributes, send_ops.is_some(), queue_pair)
}

/// The receive CQ and the SRQ. An XRC queue pair has neither, whatever the fields hold.
fn receive_side<'a>(attributes: &c::QpInitAttr<'a>) -> Result<(Option<&'a Cq>, Option<&'a Srq>)> {
    Ok(match attributes.qp_type == QpType::XrcIni.raw().into() {
        true => (None, None),
        false => (Some(required(attributes.recv_cq)?), attributes.srq),
    })
}

/// Some stock providers check the sizes of a receive queue that they don't make.
fn check_unused_receives(context: &uverbs::Context, asked: c::QpCap) -> Result<()> {
    let (depth, entries) = Habits::of(context.device()).checks_unused_receives;
    let limits = context.attributes();
    if depth && asked.max_recv_wr > limits.max_qp_wr()
        || entries && asked.max_recv_sge > limits.max_sge()
    {
        return Err(Failure::invalid(
            "the receive queue's sizes are past the device's limits",
        ));
    }
    Ok(())
}

/// The driver's calls run deep, so this keeps clear of the large frame of [`wrap`].
#[inline(never)]
fn make(
    pd: &Pd,
    attributes: &c::QpInitAttr,
    send_ops: Option<u64>,
    flags: QpCreateFlags,
    direct: Direct,
) -> Result<Box<QueuePair<Untyped, Raw>>> {
    let (domain, asked) = (pd.domain_for_queues(), attributes.cap);
    let service = service(attributes.qp_type, direct)?;
    let send_cq = required(attributes.send_cq)?;
    let mut builder = domain
        .qp_builder(&send_cq.handle()?)
        .thread_domain(pd.thread_domain())
        .send_depth(asked.max_send_wr)
        .recv_depth(asked.max_recv_wr)
        .max_send_sge(asked.max_send_sge)
        .max_recv_sge(asked.max_recv_sge)
        .max_inline(asked.max_inline_data)
        .create_flags(flags);
    if let Some(ops) = send_ops {
        only(ops, Ops::all().bits(), "an operation in send_ops_flags")?;
        builder = builder.send_ops(Ops::from_bits_truncate(ops as u16));
    }
    let (recv_cq, srq) = receive_side(attributes)?;
    send_cq.expect_visit();
    if let Some(recv_cq) = recv_cq {
        recv_cq.expect_visit();
        builder = builder.recv_cq(&recv_cq.handle()?);
    }
    if let Some(srq) = srq {
        check_unused_receives(domain.context(), asked)?;
        builder = builder.srq(&srq.handle()?);
    }
    builder = match direct.scatter {
        Some(Scatter::Always) => builder.scatter_answers_to_cqe(),
        None if provider_setting(domain.context().device(), "MLX5_SCATTER_TO_CQE", "1") => {
            builder.scatter_to_cqe()
        }
        _ => builder,
    };
    let queue_pair = Box::new(builder.build_untyped(service, attributes.sq_sig_all != 0)?);
    let idle_ops = match (service, Habits::of(domain.context().device()).idle_ops) {
        (Service::Rc, (ops, _)) | (Service::Uc, (_, ops)) => ops,
        _ => Ops::empty(),
    };
    only(
        send_ops.unwrap_or(0),
        (queue_pair.ops() | idle_ops).bits(),
        "on this device and transport, an operation in send_ops_flags",
    )?;
    Ok(queue_pair)
}

fn publish(
    pd: &Pd,
    attributes: &mut c::QpInitAttr,
    extended: bool,
    queue_pair: Box<QueuePair<Untyped, Raw>>,
) -> Result<*const Qp> {
    let registry = pd.registry();
    let (recv_cq, srq) = receive_side(attributes)?;
    let parents = Parents {
        send_cq: Some(registry.share(required(attributes.send_cq)?)?),
        recv_cq: recv_cq.map(|cq| registry.share(cq)).transpose()?,
        srq: srq.map(|srq| registry.share(srq)).transpose()?,
        pd: Some(pd.share()?),
        _xrcd: None,
    };
    let asked = std::mem::replace(&mut attributes.cap, capabilities(queue_pair.control()));
    let qp = wrap(
        queue_pair,
        &pd.c.context,
        registry,
        attributes,
        extended,
        parents,
    )?;
    if asked.max_send_wr == 0 && qp.habits.grants_unused_inline {
        attributes.cap.max_inline_data = asked.max_inline_data;
    }
    Ok(adopt(qp))
}

/// Makes the receiving side of XRC, or with a `number` opens one.
pub(crate) fn xrc_target(
    xrcd: Arc<Xrcd>,
    number: Option<u32>,
    qp_context: *const c_void,
) -> Result<*const Qp> {
    let queue_pair = Box::new(xrcd.domain().untyped_target(number)?);
    let attributes = c::QpInitAttr {
        qp_context,
        send_cq: None,
        recv_cq: None,
        srq: None,
        cap: c::QpCap::default(),
        qp_type: QpType::XrcTgt.raw().into(),
        sq_sig_all: 0,
    };
    let parents = Parents {
        _xrcd: Some(Arc::clone(&xrcd)),
        ..Parents::default()
    };
    let qp = wrap(
        queue_pair,
        &xrcd.c.context,
        xrcd.registry(),
        &attributes,
        false,
        parents,
    )?;
    if number.is_some() {
        qp.c.qp_base.state.store(c::IBV_QPS_UNKNOWN, Relaxed);
    }
    Ok(adopt(qp))
}

/// Gives a queue pair its C form.
#[inline(never)]
#[allow(clippy::boxed_local, reason = "it keeps the caller's frame small")]
fn wrap(
    queue_pair: Box<QueuePair<Untyped, Raw>>,
    context: &c::Link<Context>,
    registry: &Registry,
    attributes: &c::QpInitAttr,
    extended: bool,
    parents: Parents,
) -> Result<Arc<Qp>> {
    let control = queue_pair.control().clone();
    let (sends, receives) = queue_pair.split();
    let device = control.pd().context().device();
    let threading = (parents.pd.as_ref()).map_or(Threading::LOCKED, |pd| pd.threading);
    let room = if extended {
        attributes.cap
    } else {
        c::QpCap::default()
    };
    Ok(Arc::new(Qp {
        c: builder::extend(
            c::Qp {
                context: context.clone(),
                qp_context: attributes.qp_context.into(),
                pd: parents.pd.as_deref().into(),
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
            device.provider(),
        ),
        extended,
        signals_all: attributes.sq_sig_all != 0,
        habits: Habits::of(device),
        sends: Lock::new(Sends::new(sends, room), threading),
        receives: Lock::new(receives, threading),
        is_datagram: [QpType::Ud, QpType::Driver]
            .iter()
            .any(|kind| attributes.qp_type == kind.raw().into()),
        events: Events::new(control.id()),
        control,
        parents,
        registry: registry.clone(),
    }))
}

fn adopt(qp: Arc<Qp>) -> *const Qp {
    let registry = qp.registry.clone();
    registry.sources().add(&*qp, &qp.events);
    registry.adopt(qp)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_qp(pd: Option<&Pd>, attributes: Option<&mut c::QpInitAttr>) -> *const Qp {
    or_null(|| {
        create(
            required(pd)?,
            required(attributes)?,
            None,
            QpCreateFlags::empty(),
            Direct::default(),
        )
    })
}

pub(crate) extern "C" fn create_qp_ex(
    context: &Context,
    extended: &mut c::QpInitAttrEx,
) -> *const Qp {
    or_null(|| create_extended(context, extended, Direct::default()))
}

/// The driver judges those that the kernel knows.
fn create_flags(bits: u32) -> Result<QpCreateFlags> {
    let passed_on = (QpCreateFlags::all() - QpCreateFlags::SQ_SIG_ALL).bits();
    known(bits, passed_on | c::IBV_QP_CREATE_SOURCE_QPN)?;
    only(
        bits,
        passed_on,
        "a queue pair that sends under another's number",
    )?;
    Ok(QpCreateFlags::from_bits_truncate(bits))
}

pub(crate) fn create_extended(
    context: &Context,
    extended: &mut c::QpInitAttrEx,
    direct: Direct,
) -> Result<*const Qp> {
    const KNOWN: u32 = c::IBV_QP_INIT_ATTR_PD
        | c::IBV_QP_INIT_ATTR_XRCD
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
        "a queue pair with TSO or receive-side scaling",
    )?;
    let has = |field| comp_mask & field != 0;
    let flags = match has(c::IBV_QP_INIT_ATTR_CREATE_FLAGS) {
        true => create_flags(extended.create_flags)?,
        false => QpCreateFlags::empty(),
    };
    if qp_type == QpType::XrcTgt.raw().into() {
        context.context.require_xrc()?;
        if has(c::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) {
            return Err(Failure::Unsupported("ibv_wr_* on IBV_QPT_XRC_RECV"));
        }
        let xrcd = required(extended.xrcd.filter(|_| has(c::IBV_QP_INIT_ATTR_XRCD)))?;
        return xrc_target(context.registry.share(xrcd)?, None, qp_context);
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
    let qp = create(pd, &mut attributes, send_ops, flags, direct)?;
    extended.cap = attributes.cap;
    Ok(qp)
}
