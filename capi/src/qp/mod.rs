//! Queue pairs: their states, attributes and multicast groups.

mod builder;
mod create;
pub(crate) mod fast;
mod post;

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use uverbs::internal::Untyped;
use uverbs::internal::prelude::*;
use uverbs::{QpChanges, QpControl, QueuePair, Raw};
use uverbs_abi::verbs::{QpAttrMask, QpState, QpType};

use self::builder::Sends;
pub(crate) use self::create::{Scatter, create_extended, create_qp_ex};
pub(crate) use self::post::{bind_mw, for_each, post_recv, post_send};
use crate::boundary::{Failure, Result, only, or_errno, required};
use crate::c::{self, Out};
use crate::cq::Cq;
use crate::domain::Pd;
use crate::event::Events;
use crate::lock::Lock;
use crate::marshal;
use crate::object::{Doomed, Object, Registry};
use crate::srq::Srq;

type SendQueue = uverbs::SendQueue<Untyped, Raw>;
type RecvQueue = uverbs::RecvQueue<Untyped, Raw>;

const RESET: u32 = QpState::Reset.raw() as u32;

#[repr(C)]
pub(crate) struct Qp {
    pub(crate) c: c::QpEx,
    /// Whether `ibv_wr_*` was asked for.
    extended: bool,
    signals_all: bool,
    /// Of the stock providers, only rxe's refuses them, and programs rely on either habit.
    refuses_receives_in_reset: bool,
    control: QpControl<Untyped, Raw>,
    sends: Lock<Sends>,
    receives: Lock<RecvQueue>,
    pub(crate) events: Arc<Events>,
    send_cq: Arc<Cq>,
    recv_cq: Arc<Cq>,
    srq: Option<Arc<Srq>>,
    pd: Arc<Pd>,
}

impl Qp {
    #[inline(always)]
    fn is_datagram(&self) -> bool {
        self.c.qp_base.qp_type == QpType::Ud.raw().into()
    }

    pub(crate) fn with_send_queue<T>(&self, action: impl FnOnce(&SendQueue) -> T) -> T {
        action(&self.sends.lock().queue)
    }
}

impl Object for Qp {
    fn registry(&self) -> &Registry {
        self.pd.registry()
    }

    fn retire(&self) -> Result<()> {
        let hide = |hidden| self.events.hides_last_wqe.store(hidden, Relaxed);
        hide(true);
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
        only(
            mask,
            (QpAttrMask::all() - QpAttrMask::RATE_LIMIT).bits(),
            "a rate limit, or an unknown attribute,",
        )?;
        let mask = QpAttrMask::from_bits_retain(mask);
        let state = mask
            .contains(QpAttrMask::STATE)
            .then_some(attributes.qp_state);
        if state.is_some_and(|state| state > QpState::Err.raw().into()) {
            return Err(Failure::invalid("a queue pair has no such state"));
        }
        if state == Some(RESET) {
            QueuePair::reset_halves(&mut qp.sends.lock().queue, &mut qp.receives.lock())?;
        } else {
            qp.control
                .modify(&QpChanges::from_raw(marshal::modify_qp(attributes, mask)))?;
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
        let cap = capabilities(&qp.control);
        let state = attributes
            .write(marshal::queried_qp(qp.control.query()?.raw(), cap))
            .qp_state;
        if mask & QpAttrMask::STATE.bits() != 0 {
            qp.c.qp_base.state.store(state, Relaxed);
        }
        required(initial)?.write(c::QpInitAttr {
            qp_context: qp.c.qp_base.qp_context.get(),
            send_cq: Some(&qp.send_cq),
            recv_cq: Some(&qp.recv_cq),
            srq: qp.srq.as_deref(),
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
