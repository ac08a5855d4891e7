//! An open adapter and its protection domains.

use std::sync::Arc;

use uverbs_abi::mthca::{
    self as abi, AllocContextResponse, AllocPdResponse, Generation, MrAttributes, RecordKind, RegMr,
};
use zerocopy::IntoBytes;

use super::address::VectorPages;
use super::memory::Words;
use super::records::{Slot, Table};
use super::{cq, granted, number, qp, srq};
use crate::{
    Adapter, AnyAddress, CqRequest, Domain, DriverData, Error, Host, KernelObject, NewCq, NewQp,
    NewSrq, OpenRequest, Path, QpRequest, Register, RegisterPage, Result, RingRegistration,
    SrqSize, Submit, SubmitCq, SubmitQp, SubmitSrq, barrier,
};

/// The driver maps the context's UAR at any offset.
const UAR_OFFSET: u64 = 0;
const PLAIN_REGION: RegMr = RegMr {
    mr_attrs: 0,
    reserved: 0,
};

/// What every queue of a context shares.
#[derive(Debug)]
pub(super) struct Context {
    pub host: Arc<dyn Host>,
    pub generation: Generation,
    uar: Arc<RegisterPage>,
    records: Option<Arc<Table>>,
    /// A CQ has no domain, but the region of its ring needs one.
    pub cq_domain: DomainId,
    _cq_domain: Box<dyn KernelObject>,
}

/// A protection domain, as the kernel and the adapter name it.
#[derive(Clone, Copy, Debug)]
pub(super) struct DomainId {
    pub handle: u32,
    pub pdn: u32,
}

/// What the adapter does with a region of the provider's, which decides how it is registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    WorkQueue,
    CompletionQueue,
    AddressVectors,
}

/// A region of the provider's own, which stays registered until this is dropped.
#[derive(Debug)]
pub(super) struct Region {
    pub lkey: u32,
    pub words: Words,
    _registration: Box<dyn KernelObject>,
}

/// One of the UAR's registers. Any thread may ring it, since a doorbell is a single store.
#[derive(Debug)]
pub(super) struct Doorbell(Register);

impl Doorbell {
    /// Rings, after all that was written to memory for it. The UAR is mapped uncached, not
    /// write-combining, so nothing lingers and no flush follows.
    #[inline(always)]
    pub(super) fn ring(&self, value: u64) {
        barrier::to_device();
        self.0.ring(value.to_be_bytes());
    }
}

impl Context {
    pub(super) fn doorbell(&self, register: abi::Register) -> Result<Doorbell> {
        self.uar
            .register(register as usize, size_of::<u64>())
            .map(Doorbell)
    }

    /// A doorbell record, if this generation has them.
    pub(super) fn record(&self, kind: RecordKind) -> Result<Option<Slot>> {
        self.records
            .as_ref()
            .map(|table| table.take(kind))
            .transpose()
    }

    /// Allocates and registers `len` bytes of zeros.
    pub(super) fn region(&self, domain: DomainId, len: usize, purpose: Use) -> Result<Region> {
        let words = Words::allocate(&*self.host, len)?;
        let is_cq = purpose == Use::CompletionQueue;
        let command = RegMr {
            mr_attrs: if is_cq {
                MrAttributes::DMA_SYNC.bits()
            } else {
                0
            },
            ..PLAIN_REGION
        };
        let (_registration, lkey) = self.host.register(RingRegistration {
            pd_handle: domain.handle,
            pages: Arc::clone(words.pages()),
            len,
            iova: if purpose == Use::AddressVectors {
                words.pages().address()
            } else {
                0
            },
            local_write: is_cq,
            data: DriverData {
                input: command.as_bytes(),
                output: &mut [],
            },
        })?;
        Ok(Region {
            lkey,
            words,
            _registration,
        })
    }
}

pub(super) fn open(
    request: &OpenRequest,
    host: Arc<dyn Host>,
    submit: Submit<'_, ()>,
) -> Result<Box<dyn Adapter>> {
    let generation = request.pci_device.and_then(Generation::of_part);
    let generation = generation.ok_or(Error::Invalid(
        "the PCI device id is not that of a known InfiniHost adapter",
    ))?;
    granted(
        "the driver's ABI version",
        request.abi_version,
        0..=abi::ABI_VERSION,
    )?;

    let mut response = AllocContextResponse::default();
    submit(DriverData::answer_into(&mut response))?;
    let uar = RegisterPage::map(&*host, UAR_OFFSET, host.page_size())?;
    let mut domain = AllocPdResponse::default();
    let cq_domain = host.alloc_pd(DriverData::answer_into(&mut domain))?;
    Ok(Box::new(Device(Arc::new(Context {
        records: (generation == Generation::Arbel)
            .then(|| Table::new(Arc::clone(&host), response.uarc_size)),
        host,
        generation,
        uar,
        cq_domain: DomainId::new(cq_domain.handle(), domain)?,
        _cq_domain: cq_domain,
    }))))
}

impl DomainId {
    fn new(handle: u32, response: AllocPdResponse) -> Result<Self> {
        let pdn = number("the protection domain's number", response.pdn)?;
        Ok(Self { handle, pdn })
    }
}

#[derive(Debug)]
struct Device(Arc<Context>);

impl Adapter for Device {
    fn alloc_pd(&self, submit: Submit<'_, u32>) -> Result<Box<dyn Domain>> {
        let mut response = AllocPdResponse::default();
        let handle = submit(DriverData::answer_into(&mut response))?;
        Ok(Box::new(ProtectionDomain {
            context: Arc::clone(&self.0),
            id: DomainId::new(handle, response)?,
            vectors: VectorPages::default(),
        }))
    }

    fn create_cq(&self, request: &CqRequest, submit: SubmitCq<'_>) -> Result<NewCq> {
        cq::create(&self.0, request, submit)
    }

    fn reg_mr(&self, submit: Submit<'_, ()>) -> Result<()> {
        submit(DriverData {
            input: PLAIN_REGION.as_bytes(),
            output: &mut [],
        })
    }

    fn alloc_mw(&self, _: Submit<'_, ()>) -> Result<()> {
        Err(Error::Unsupported("a memory window"))
    }
}

#[derive(Debug)]
struct ProtectionDomain {
    context: Arc<Context>,
    id: DomainId,
    vectors: VectorPages,
}

impl Domain for ProtectionDomain {
    fn create_qp(&self, request: &QpRequest<'_>, submit: SubmitQp<'_>) -> Result<NewQp> {
        qp::create(&self.context, self.id, request, submit)
    }

    fn create_srq(&self, size: SrqSize, submit: SubmitSrq<'_>) -> Result<NewSrq> {
        srq::create(&self.context, self.id, size, submit)
    }

    fn create_ah(&self, path: &Path, _: Submit<'_, ()>) -> Result<AnyAddress> {
        self.vectors
            .address(&self.context, self.id, path)
            .map(AnyAddress::Mthca)
    }
}
