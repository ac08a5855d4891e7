//! Set-up: each command's answer says where to map the rings, and is held to what they can take.

use std::sync::Arc;

use uverbs_abi::rxe::{
    ABI_VERSIONS, CreateQpResponse, CreateSrqResponse, MAX_INLINE_DATA, ModifySrq, RecvWqe, SendWqe,
};

use super::ring::Ring;
use super::{Address, RecvQueue, SendQueue, SharedQueue, completion, receive, segments};
use crate::{
    Adapter, AnyAddress, AnyRecvRing, AnySendRing, AnySharedRing, AnyView, CqRequest, Domain,
    DriverData, Error, Host, INLINE_DATA, NewCq, NewQp, NewSrq, OpenRequest, Ops, Path, QpRequest,
    QpSize, Result, Service, SrqSize, Submit, SubmitCq, SubmitQp, SubmitSrq,
};

/// A context, and equally a protection domain: a domain adds no state.
#[derive(Clone, Debug)]
struct Device {
    host: Arc<dyn Host>,
    node_guid: u64,
}

pub(super) fn open(
    request: &OpenRequest,
    host: Arc<dyn Host>,
    submit: Submit<'_, ()>,
) -> Result<Box<dyn Adapter>> {
    if !ABI_VERSIONS.contains(&request.abi_version) {
        return Err(Error::Unsupported("this version of the rxe driver's ABI"));
    }
    submit(DriverData::default())?;
    Ok(Box::new(Device {
        host,
        node_guid: request.node_guid,
    }))
}

impl Adapter for Device {
    fn alloc_pd(&self, submit: Submit<'_, u32>) -> Result<Box<dyn Domain>> {
        submit(DriverData::default())?;
        Ok(Box::new(self.clone()))
    }

    fn create_cq(&self, request: &CqRequest, submit: SubmitCq<'_>) -> Result<NewCq> {
        if request.wide_entries {
            return Err(Error::Unsupported("a CQ with 128-byte entries"));
        }
        completion::create(&self.host, request.entries, submit)
    }

    fn modify_srq_input(&self) -> &[u8] {
        &[0; size_of::<ModifySrq>()]
    }
}

impl Domain for Device {
    fn create_qp(&self, request: &QpRequest<'_>, submit: SubmitQp<'_>) -> Result<NewQp> {
        // Without room for a segment, the kernel also fails inline sends and atomic writes.
        let asked = QpSize {
            max_send_sge: request.size.max_send_sge.max(1),
            ..request.size
        };
        if asked.max_inline > MAX_INLINE_DATA {
            return Err(Error::Limit {
                what: INLINE_DATA,
                asked: asked.max_inline.into(),
                limit: MAX_INLINE_DATA.into(),
            });
        }
        let mut response = CreateQpResponse::default();
        let created = submit(asked, DriverData::answer_into(&mut response))?;
        let offered = created.size;

        let wqe_size = segments::entry_size::<SendWqe>(asked.max_send_sge)
            .max(size_of::<SendWqe>() + asked.max_inline as usize);
        let send = Ring::map(&*self.host, response.sq_mi, asked.max_send_wr, wqe_size)?;
        let mut size = QpSize {
            max_send_wr: grant(
                asked.max_send_wr,
                offered.max_send_wr,
                send.indices().capacity(),
            ),
            max_send_sge: grant(
                asked.max_send_sge,
                offered.max_send_sge,
                segments::capacity::<SendWqe>(&send),
            ),
            max_inline: grant(
                asked.max_inline,
                offered.max_inline,
                send.room_after::<SendWqe>(),
            ),
            ..QpSize::default()
        };

        let mut recv = None;
        if request.srq.is_none() {
            let ring = receive::map_ring(
                &*self.host,
                response.rq_mi,
                asked.max_recv_wr,
                asked.max_recv_sge,
            )?;
            size.max_recv_wr = grant(
                asked.max_recv_wr,
                offered.max_recv_wr,
                ring.indices().capacity(),
            );
            size.max_recv_sge = grant(
                asked.max_recv_sge,
                offered.max_recv_sge,
                segments::capacity::<RecvWqe>(&ring),
            );
            recv = Some(ring);
        }

        Ok(NewQp {
            send: AnySendRing::Rxe(SendQueue::new(send, self.host.clone(), created.handle)),
            recv: AnyRecvRing::Rxe(RecvQueue::new(recv)),
            view: AnyView::None,
            // The rings are the kernel's own memory, which it keeps for as long as it needs it.
            backing: Box::new(()),
            size,
            ops: operations(request.service),
        })
    }

    fn create_srq(&self, asked: SrqSize, submit: SubmitSrq<'_>) -> Result<NewSrq> {
        let mut response = CreateSrqResponse::default();
        let offered = submit(asked, DriverData::answer_into(&mut response))?;
        let ring = receive::map_ring(&*self.host, response.mi, asked.max_wr, asked.max_sge)?;
        let size = SrqSize {
            max_wr: grant(asked.max_wr, offered.max_wr, ring.indices().capacity()),
            max_sge: grant(
                asked.max_sge,
                offered.max_sge,
                segments::capacity::<RecvWqe>(&ring),
            ),
        };
        Ok(NewSrq {
            ring: AnySharedRing::Rxe(SharedQueue::new(ring, self.host.clone(), size.max_sge)),
            view: AnyView::None,
            backing: Box::new(()),
            size,
        })
    }

    fn create_ah(&self, path: &Path, submit: Submit<'_, ()>) -> Result<AnyAddress> {
        Address::create(path, self.node_guid, submit).map(AnyAddress::Rxe)
    }
}

/// The kernel's offer, but no less than was asked and no more than fits the ring that we mapped.
fn grant(asked: u32, offered: u32, fits: u32) -> u32 {
    offered.max(asked).min(fits)
}

/// What the newest kernel can do. The device's capabilities say which of these an older one lacks.
fn operations(service: Service) -> Ops {
    let sends = Ops::SEND | Ops::SEND_WITH_IMMEDIATE;
    match service {
        Service::Ud | Service::Srd => sends,
        Service::Uc => sends | Ops::WRITE | Ops::WRITE_WITH_IMMEDIATE | Ops::BIND,
        Service::Rc => Ops::all(),
        Service::Xrc | Service::XrcTarget => Ops::empty(),
    }
}
