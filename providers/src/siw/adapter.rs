//! Set-up: each command's answer says how long a ring is, and where to map it.

use std::sync::Arc;

use uverbs_abi::siw::{
    ABI_VERSION, AllocContextResponse, CreateQpResponse, CreateSrqResponse, MAX_INLINE, MAX_SGE,
    RegMr, RegMrResponse,
};
use zerocopy::IntoBytes;

use super::completion;
use super::receive::{RecvQueue, SharedQueue};
use super::ring::WorkRing;
use super::send::SendQueue;
use crate::{
    Adapter, AnyAddress, AnyRecvRing, AnySendRing, AnySharedRing, AnyView, CqRequest, Domain,
    DriverData, Error, Host, INLINE_DATA, NewCq, NewQp, NewSrq, OpenRequest, Ops, Path, QpRequest,
    QpSize, Result, Service, SrqSize, Submit, SubmitCq, SubmitQp, SubmitSrq,
};

/// A context, and equally a protection domain: a domain adds no state.
#[derive(Clone, Debug)]
struct Device(Arc<dyn Host>);

pub(super) fn open(
    request: &OpenRequest,
    host: Arc<dyn Host>,
    submit: Submit<'_, ()>,
) -> Result<Box<dyn Adapter>> {
    if request.abi_version != ABI_VERSION {
        return Err(Error::Unsupported("this version of the siw driver's ABI"));
    }
    submit(DriverData::answer_into(&mut AllocContextResponse::default()))?;
    Ok(Box::new(Device(host)))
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
        completion::create(&*self.0, request.entries, submit)
    }

    fn reg_mr(&self, submit: Submit<'_, ()>) -> Result<()> {
        submit(DriverData {
            input: RegMr::default().as_bytes(),
            output: RegMrResponse::default().as_mut_bytes(),
        })
    }
}

impl Domain for Device {
    fn create_qp(&self, request: &QpRequest<'_>, submit: SubmitQp<'_>) -> Result<NewQp> {
        if request.service != Service::Rc {
            return Err(Error::Unsupported("a transport other than RC"));
        }
        // The kernel insists on a send queue.
        let asked = QpSize {
            max_send_wr: request.size.max_send_wr.max(1),
            ..request.size
        };
        if asked.max_inline as usize > MAX_INLINE {
            return Err(Error::Limit {
                what: INLINE_DATA,
                asked: asked.max_inline.into(),
                limit: MAX_INLINE as u64,
            });
        }
        let mut response = CreateQpResponse::default();
        let created = submit(asked, DriverData::answer_into(&mut response))?;

        let host = &*self.0;
        let send = WorkRing::map(host, response.sq_key, response.num_sqe, asked.max_send_wr)?;
        let recv = (request.srq.is_none() && asked.max_recv_wr != 0)
            .then(|| WorkRing::map(host, response.rq_key, response.num_rqe, asked.max_recv_wr))
            .transpose()?;
        // WQEs have one size, so each has room for the most of everything.
        let size = QpSize {
            max_send_wr: send.len(),
            max_recv_wr: recv.as_ref().map_or(0, WorkRing::len),
            max_send_sge: MAX_SGE as u32,
            max_recv_sge: recv.as_ref().map_or(0, |_| MAX_SGE as u32),
            max_inline: MAX_INLINE as u32,
        };
        Ok(NewQp {
            send: AnySendRing::Siw(SendQueue::new(send, Arc::clone(&self.0), created.handle)),
            recv: AnyRecvRing::Siw(RecvQueue(recv)),
            view: AnyView::None,
            // The rings are the kernel's own memory, which it keeps for as long as it needs it.
            backing: Box::new(()),
            size,
            ops: Ops::SEND | Ops::SEND_WITH_INVALIDATE | Ops::WRITE | Ops::READ,
        })
    }

    fn create_srq(&self, asked: SrqSize, submit: SubmitSrq<'_>) -> Result<NewSrq> {
        let mut response = CreateSrqResponse::default();
        submit(asked, DriverData::answer_into(&mut response))?;
        let ring = WorkRing::map(&*self.0, response.srq_key, response.num_rqe, asked.max_wr)?;
        Ok(NewSrq {
            size: SrqSize {
                max_wr: ring.len(),
                max_sge: MAX_SGE as u32,
            },
            ring: AnySharedRing::Siw(SharedQueue::new(ring)),
            view: AnyView::None,
            backing: Box::new(()),
        })
    }

    fn create_ah(&self, _: &Path, _: Submit<'_, ()>) -> Result<AnyAddress> {
        Err(Error::Unsupported("an address handle"))
    }
}
