//! Creates what belongs to a protection domain: QPs, SRQs and addresses.

use std::ops::Deref;
use std::sync::Arc;

use uverbs_abi::mlx5::NUMBER_MASK;
use uverbs_abi::mlx5::command::{
    ContextFeatures, CreateQp, CreateQpResponse, CreateSrq, CreateSrqResponse, ECE_VERSION_1,
    QpFlags,
};

use super::context::Context;
use super::lender::{Lender, Purpose};
use super::scatter::Rings;
use super::{Address, RecvQueue, SendQueue, SharedQueue, View, check, exchange};
use crate::{
    AnyAddress, AnyRecvRing, AnySendRing, AnySharedRing, AnyView, Domain, Error, NewQp, NewSrq,
    Ops, Path, QpRequest, QpSize, Result, Service, SrqSize, Submit, SubmitQp, SubmitSrq,
};

fn operations(service: Service) -> Ops {
    let datagram = Ops::SEND | Ops::SEND_WITH_IMMEDIATE;
    let connected = datagram
        | Ops::WRITE
        | Ops::WRITE_WITH_IMMEDIATE
        | Ops::SEND_WITH_INVALIDATE
        | Ops::BIND
        | Ops::LOCAL_INVALIDATE;
    match service {
        Service::Ud | Service::Srd => datagram,
        Service::Uc => connected,
        Service::Rc | Service::Xrc | Service::XrcTarget => {
            connected | Ops::READ | Ops::COMPARE_SWAP | Ops::FETCH_ADD
        }
    }
}

#[derive(Debug)]
pub(super) struct ProtectionDomain {
    pub(super) context: Arc<Context>,
    pub(super) number: u32,
    pub(super) lender: Lender,
}

/// A PD's queues need nothing of it but its context.
impl Deref for ProtectionDomain {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

impl Domain for ProtectionDomain {
    fn create_qp(&self, request: &QpRequest<'_>, submit: SubmitQp<'_>) -> Result<NewQp> {
        let srq = match request.srq {
            None => None,
            Some(AnyView::Mlx5(srq)) => Some(srq.clone()),
            Some(_) => return Err(Error::Invalid("the SRQ belongs to another adapter")),
        };
        let mut asked = request.size;
        if srq.is_some() {
            (asked.max_recv_wr, asked.max_recv_sge) = (0, 0);
        }
        let send = self.limits.send(request)?;
        let recv = self.limits.recv(&asked)?;
        let rings = Rings::allocate(self, Purpose::Qp, recv, send, srq)?;
        let chosen = match request
            .thread
            .map(|thread| Arc::clone(&thread.0).downcast())
        {
            Some(Ok(register)) => Some(register),
            Some(Err(_)) => return Err(Error::Invalid("the thread domain is another adapter's")),
            None if request.service == Service::XrcTarget => self.uars.plain(),
            None => self.uars.choose(&*self.host)?,
        };
        let uar_id = chosen.as_ref().and_then(|register| register.uar_id);

        let mut flags = QpFlags::empty();
        flags.set(QpFlags::SCATTER_CQE, request.scatter_to_cqe);
        flags.set(QpFlags::ALLOW_SCATTER_CQE, request.scatter_answers);
        flags.set(QpFlags::UAR_PAGE_INDEX, uar_id.is_some());
        let has_ece = self.features.contains(ContextFeatures::ECE);
        let command = CreateQp {
            buf_addr: rings.address(),
            db_addr: rings.record.address(),
            sq_wqe_count: send.blocks,
            rq_wqe_count: recv.wqes,
            rq_wqe_shift: recv.stride.checked_ilog2().unwrap_or(0),
            flags,
            uidx: self.user_index,
            bfreg_index: uar_id.unwrap_or(0),
            ece_options: if has_ece { ECE_VERSION_1 } else { 0 },
            ..CreateQp::default()
        };
        asked.max_inline = send.max_inline;
        let (created, response): (_, CreateQpResponse) =
            exchange(&command, |data| submit(asked, data))?;
        let number = check("a QP's number", created.number, |number| {
            number <= NUMBER_MASK
        })?;
        rings.ece.agree(response.ece_options);
        let register = match chosen {
            Some(register) => register,
            None => self.uars.assigned(response.bfreg_index)?,
        };

        Ok(NewQp {
            send: AnySendRing::Mlx5(SendQueue::new(
                Arc::clone(&rings),
                Arc::clone(&register),
                number,
            )),
            recv: AnyRecvRing::Mlx5(RecvQueue::new(Arc::clone(&rings))),
            view: AnyView::Mlx5(View::new(Arc::clone(&rings))),
            backing: Box::new((rings, register)),
            size: QpSize {
                max_send_wr: send.depth,
                max_recv_wr: recv.wqes,
                max_send_sge: asked.max_send_sge,
                max_recv_sge: recv.units(),
                max_inline: send.max_inline,
            },
            ops: operations(request.service),
        })
    }

    fn create_srq(&self, size: SrqSize, submit: SubmitSrq<'_>) -> Result<NewSrq> {
        // The kernel reads no user index of a basic queue.
        self.shared_queue(size, 0, submit)
    }

    fn create_xrc_srq(&self, size: SrqSize, submit: SubmitSrq<'_>) -> Result<NewSrq> {
        self.shared_queue(size, uverbs_abi::mlx5::command::NO_USER_INDEX, submit)
    }

    fn create_ah(&self, path: &Path, submit: Submit<'_, ()>) -> Result<AnyAddress> {
        Address::new(path, submit).map(AnyAddress::Mlx5)
    }
}

impl ProtectionDomain {
    fn shared_queue(&self, size: SrqSize, uidx: u32, submit: SubmitSrq<'_>) -> Result<NewSrq> {
        let geometry = self.limits.shared(size)?;
        let rings = Rings::allocate(self, Purpose::Srq, geometry, Default::default(), None)?;
        let mut ring = SharedQueue::new(Arc::clone(&rings));
        let is_empty = size.max_wr == 0;
        let mut size = SrqSize {
            max_wr: geometry.wqes - 1,
            max_sge: geometry.units() - 1,
        };
        let command = CreateSrq {
            buf_addr: rings.address(),
            db_addr: rings.record.address(),
            uidx,
            ..CreateSrq::default()
        };
        let (_, response): (_, CreateSrqResponse) = exchange(&command, |data| submit(size, data))?;
        ring.number = check("an SRQ's number", response.srqn, |number| {
            number <= NUMBER_MASK
        })?;
        if is_empty {
            size.max_wr = 0;
        }
        Ok(NewSrq {
            ring: AnySharedRing::Mlx5(ring),
            view: AnyView::Mlx5(View::new(Arc::clone(&rings))),
            backing: Box::new(rings),
            size,
        })
    }
}
