//! Set-up of contexts, domains and addresses.

use std::sync::Arc;

use uverbs_abi::efa::ABI_VERSION;
use uverbs_abi::efa::command::{
    AllocContext, AllocContextResponse, AllocPdResponse, Answers, CreateAhResponse, Obeys,
};

use super::limits::Limits;
use super::{cq, queues};
use crate::exchange::{check, exchange};
use crate::{
    Adapter, AnyAddress, CqRequest, Domain, Error, Host, NarrowRegister, NewCq, NewQp, NewSrq,
    OpenRequest, Path, QpRequest, QpSize, RegisterPage, Result, SrqSize, Submit, SubmitCq,
    SubmitQp, SubmitSrq,
};

/// A context, and equally a protection domain: a domain adds no state.
#[derive(Clone, Debug)]
pub(super) struct Context {
    pub(super) host: Arc<dyn Host>,
    pub(super) limits: Limits,
}

pub(super) fn open(
    request: &OpenRequest,
    host: Arc<dyn Host>,
    submit: Submit<'_, ()>,
) -> Result<Box<dyn Adapter>> {
    if request.abi_version != ABI_VERSION {
        return Err(Error::Unsupported("this version of the efa driver's ABI"));
    }
    let command = AllocContext {
        comp_mask: Obeys::all().bits(),
        ..AllocContext::default()
    };
    let ((), context): (_, AllocContextResponse) = exchange(&command, submit)?;
    check("the number of sub-CQs", context.sub_cqs_per_cq, |count| {
        count != 0
    })?;
    check(
        "the set of private answers",
        context.cmds_supp_udata_mask,
        |answers| Answers::from_bits_retain(answers).contains(Answers::all()),
    )?;
    let ((), device) = exchange(&(), |data| host.query_device(data))?;
    let limits = Limits { context, device };
    Ok(Box::new(Context { host, limits }))
}

impl Context {
    /// Maps the doorbell at `offset` into the page of `key`.
    pub(super) fn doorbell(&self, key: u64, offset: u32) -> Result<NarrowRegister> {
        RegisterPage::map(&*self.host, key, self.host.page_size())?.narrow_register(offset as usize)
    }
}

impl Adapter for Context {
    fn alloc_pd(&self, submit: Submit<'_, u32>) -> Result<Box<dyn Domain>> {
        let (_, AllocPdResponse { .. }) = exchange(&(), submit)?;
        Ok(Box::new(self.clone()))
    }

    fn create_cq(&self, request: &CqRequest, submit: SubmitCq<'_>) -> Result<NewCq> {
        cq::create(self, request, submit)
    }

    fn largest_qp(&self) -> Option<QpSize> {
        Some(self.limits.largest_qp(1))
    }
}

impl Domain for Context {
    fn create_qp(&self, request: &QpRequest<'_>, submit: SubmitQp<'_>) -> Result<NewQp> {
        queues::create(self, request, submit)
    }

    fn create_srq(&self, _: SrqSize, _: SubmitSrq<'_>) -> Result<NewSrq> {
        Err(Error::Unsupported("a shared receive queue"))
    }

    fn create_ah(&self, _: &Path, submit: Submit<'_, ()>) -> Result<AnyAddress> {
        let ((), response): (_, CreateAhResponse) = exchange(&(), submit)?;
        Ok(AnyAddress::Efa(response.efa_address_handle))
    }
}
