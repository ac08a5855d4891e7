//! Queue pairs: their states, attributes and multicast groups.

mod builder;
mod create;
pub(crate) mod fast;
mod post;
mod tuning;
mod unslotted;

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use uverbs::internal::prelude::*;
use uverbs::internal::providers::RateLimit;
use uverbs::internal::{Quirks, Untyped};
use uverbs::{QpChanges, QpControl, QueuePair, Raw};
use uverbs_abi::verbs::{QpAttrMask, QpState, QpType};

use self::builder::Sends;
pub(crate) use self::create::{Direct, Scatter, create, create_extended, create_qp_ex, xrc_target};
pub(crate) use self::post::{bind_mw, for_each, post_recv, post_send};
pub(crate) use self::tuning::modify_qp_rate_limit;
pub(crate) use self::unslotted::post_recv_unslotted;
use crate::boundary::{Failure, Result, only, or_errno, required};
use crate::c::{self, Out};
use crate::cq::Cq;
use crate::domain::Pd;
use crate::event::Events;
use crate::habits::Habits;
use crate::lock::Lock;
use crate::marshal;
use crate::object::{Doomed, Object, Registry};
use crate::srq::Srq;
use crate::xrc::Xrcd;

type SendQueue = uverbs::SendQueue<Untyped, Raw>;
type RecvQueue = uverbs::RecvQueue<Untyped, Raw>;

const RESET: u32 = QpState::Reset.raw() as u32;

#[repr(C)]
pub(crate) struct Qp {
    pub(crate) c: c::QpEx,
    /// Whether `ibv_wr_*` was asked for.
    extended: bool,
    signals_all: bool,
    habits: &'static Habits,
    is_datagram: bool,
    control: QpControl<Untyped, Raw>,
    sends: Lock<Sends>,
    receives: Lock<RecvQueue>,
    pub(crate) events: Arc<Events>,
    parents: Parents,
    registry: Registry,
}

/// What a queue pair keeps from being destroyed. An XRC target has only its domain.
#[derive(Default)]
struct Parents {
    send_cq: Option<Arc<Cq>>,
    recv_cq: Option<Arc<Cq>>,
    srq: Option<Arc<Srq>>,
    pd: Option<Arc<Pd>>,
    _xrcd: Option<Arc<Xrcd>>,
}

impl Qp {
    #[inline(always)]
    fn is_datagram(&self) -> bool {
        self.is_datagram
    }

    /// Whether each request says where it goes. Only RC and UC, the lowest types, have one peer.
    #[inline(always)]
    fn takes_destinations(&self) -> bool {
        self.c.qp_base.qp_type > QpType::Uc.raw().into()
    }

    fn is_xrc(&self) -> bool {
        self.c.qp_base.qp_type == QpType::XrcIni.raw().into()
    }

    pub(crate) fn with_send_queue<T>(&self, action: impl FnOnce(&SendQueue) -> T) -> T {
        action(&self.sends.lock().queue)
    }

    fn expect_visit(&self) {
        let Parents {
            send_cq, recv_cq, ..
        } = &self.parents;
        send_cq
            .iter()
            .chain(recv_cq)
            .for_each(|cq| cq.expect_visit());
    }

    pub(crate) fn with_recv_queue<T>(&self, action: impl FnOnce(&RecvQueue) -> T) -> T {
        action(&self.receives.lock())
    }
}

impl Object for Qp {
    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn retire(&self) -> Result<()> {
        let hide = |hidden| self.events.hides_last_wqe.store(hidden, Relaxed);
        hide(true);
        self.expect_visit();
        self.control.try_close().inspect_err(|_| hide(false))?;
        self.registry().sources().remove(&self.events);
        Ok(())
    }
}

fn capabilities(control: &QpControl<Untyped, Raw>) -> c::QpCap {
    let limits = control.limits();
    c::QpCap {
        max_send_wr: limits.send_depth,
        max_recv_wr: limits.recv_depth,
        max_send_sge: limits.max_send_sge,
        max_recv_sge: limits.max_recv_sge,
        max_inline_data: limits.max_inline,
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_qp_to_qp_ex(qp: Option<&Qp>) -> Option<&Qp> {
    qp.filter(|qp| qp.extended)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_qp(qp: Option<&Qp>, attributes: Option<&c::QpAttr>, mask: u32) -> c_int {
    or_errno(|| {
        let (qp, attributes) = (required(qp)?, required(attributes)?);
        only(mask, QpAttrMask::all().bits(), "an unknown attribute")?;
        let mask = QpAttrMask::from_bits_retain(mask);
        let state = mask
            .contains(QpAttrMask::STATE)
            .then_some(attributes.qp_state);
        if state.is_some_and(|state| state > QpState::Err.raw().into()) {
            return Err(Failure::invalid("a queue pair has no such state"));
        }
        let changes = QpChanges::from_raw(marshal::modify_qp(attributes, mask));
        if state == Some(RESET) {
            if mask != QpAttrMask::STATE {
                qp.control.begin_reset(&changes)?;
            }
            qp.expect_visit();
            QueuePair::reset_halves(&mut qp.sends.lock().queue, &mut qp.receives.lock())?;
        } else {
            let mut limit = RateLimit::default();
            if mask.contains(QpAttrMask::RATE_LIMIT) {
                limit.rate = attributes.rate_limit;
            }
            qp.control.modify_paced(&changes, limit)?;
        }
        if let Some(state) = state {
            qp.c.qp_base.state.store(state, Relaxed);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_qp<'a>(
    qp: Option<&'a Qp>,
    attributes: Out<c::QpAttr>,
    mask: u32,
    initial: Out<c::QpInitAttr<'a>>,
) -> c_int {
    or_errno(|| {
        let (qp, attributes) = (required(qp)?, required(attributes)?);
        let (found, mut cap) = (qp.control.query()?, capabilities(&qp.control));
        // A driver may have rounded these up further.
        cap.max_recv_wr = cap.max_recv_wr.max(found.raw().max_recv_wr);
        cap.max_recv_sge = cap.max_recv_sge.max(found.raw().max_recv_sge);
        if qp
            .control
            .pd()
            .context()
            .quirks()
            .contains(Quirks::UNSLOTTED)
        {
            cap.max_send_wr = cap.max_send_wr.max(found.raw().max_send_wr);
        }
        let state = attributes
            .write(marshal::queried_qp(found.raw(), cap))
            .qp_state;
        if mask & QpAttrMask::STATE.bits() != 0 {
            qp.c.qp_base.state.store(state, Relaxed);
        }
        required(initial)?.write(c::QpInitAttr {
            qp_context: qp.c.qp_base.qp_context.get(),
            send_cq: qp.parents.send_cq.as_deref(),
            recv_cq: qp.parents.recv_cq.as_deref(),
            srq: qp.parents.srq.as_deref(),
            cap,
            qp_type: qp.c.qp_base.qp_type,
            sq_sig_all: qp.signals_all.into(),
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_attach_mcast(qp: Option<&Qp>, gid: Option<&[u8; 16]>, lid: u16) -> c_int {
    or_errno(|| {
        Ok(required(qp)?
            .control
            .attach_multicast((*required(gid)?).into(), lid)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_detach_mcast(qp: Option<&Qp>, gid: Option<&[u8; 16]>, lid: u16) -> c_int {
    or_errno(|| {
        Ok(required(qp)?
            .control
            .detach_multicast((*required(gid)?).into(), lid)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_qp(qp: Doomed<Qp>) -> c_int {
    qp.destroy()
}
