//! The null key, imports, the program's allocators, ECE and rate limits.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use uverbs_abi::ioctl::Object;
use uverbs_abi::mlx5::capability::{ANSWER_LEN, AtomicCapabilities, QueryCapabilities};
use uverbs_abi::mlx5::command::{
    ContextFeatures, ModifyQp, ModifyQpResponse, PACING_SUPPORTS_BURST, QueryDeviceResponse,
};
use uverbs_abi::mlx5::ioctl::{devx, dm, pd};
use zerocopy::{FromBytes, IntoBytes};

use super::context::Device;
use super::lender::Lender;
use super::queues::ProtectionDomain;
use super::{cq, direct, exchange};
use crate::{
    AnyView, Attribute, CqRequest, DeviceMemory, Domain, Ece, Error, Extensions, ExtraCapabilities,
    NewCq, RateLimit, Result, RingAllocator, Submit, SubmitCq,
};

const MELLANOX: u32 = 0x15b3;

/// A QP's options for enhanced connection establishment.
#[derive(Debug, Default)]
pub(super) struct EceOptions {
    /// For its next change, unless zero.
    offered: AtomicU32,
    agreed: AtomicU32,
}

impl EceOptions {
    fn of(qp: &AnyView) -> Result<&Self> {
        match qp {
            AnyView::Mlx5(view) => Ok(&view.0.ece),
            _ => Err(Error::Invalid("the QP belongs to another adapter")),
        }
    }

    /// Takes the adapter's answer.
    pub(super) fn agree(&self, options: u32) {
        self.offered.store(0, Relaxed);
        self.agreed.store(options, Relaxed);
    }
}

impl Device {
    fn domain(&self, number: u32, lender: Lender) -> Box<dyn Domain> {
        Box::new(ProtectionDomain {
            context: Arc::clone(&self.context),
            number,
            lender,
        })
    }

    fn require(&self, feature: ContextFeatures, what: &'static str) -> Result<()> {
        let has_it = self.context.features.contains(feature);
        has_it.then_some(()).ok_or(Error::Unsupported(what))
    }

    /// Only the firmware knows, and only a kernel with DevX passes the question on.
    fn pci_atomics(&self) -> Option<[u16; 3]> {
        let mut answer = vec![0; ANSWER_LEN];
        let attributes = &mut [
            Attribute::Input(devx::OTHER_IN, QueryCapabilities::ATOMIC.as_bytes()),
            Attribute::Output(devx::OTHER_OUT, &mut answer),
        ];
        (self
            .context
            .host
            .call(devx::OBJECT, devx::OTHER, attributes))
        .ok()?;
        let (it, _) = AtomicCapabilities::read_from_prefix(&answer).ok()?;
        let sizes = [
            it.fetch_add_pci_atomic,
            it.swap_pci_atomic,
            it.compare_swap_pci_atomic,
        ];
        Some(sizes.map(u16::from))
    }
}

impl Extensions for Device {
    fn null_key(&self) -> Result<u32> {
        self.require(ContextFeatures::DUMP_FILL_MKEY, "a null memory region")?;
        Ok(self.context.null_key)
    }

    fn capabilities(&self, query_device: Submit<'_, ()>) -> Result<ExtraCapabilities> {
        let ((), response): (_, QueryDeviceResponse) = exchange(&(), query_device)?;
        let pacing = response.packet_pacing_caps;
        Ok(ExtraCapabilities {
            rates: [pacing.qp_rate_limit_min, pacing.qp_rate_limit_max],
            paced_transports: pacing.supported_qpts,
            sizes_bursts: pacing.cap_flags & PACING_SUPPORTS_BURST != 0,
            pci_atomics: self.pci_atomics().unwrap_or_default(),
        })
    }

    fn time_of_day(&self, timestamp: u64) -> Result<u64> {
        let info = self.clock_info()?;
        let scaled =
            |from: u64, to: u64| (to.wrapping_sub(from) & info.mask).wrapping_mul(info.mult.into());
        // The counter wraps, so the stamp is taken to be on the nearer side of the last update.
        Ok(
            if timestamp.wrapping_sub(info.cycles) & info.mask <= info.mask / 2 {
                let later = scaled(info.cycles, timestamp).wrapping_add(info.frac);
                info.nsec.wrapping_add(later.wrapping_shr(info.shift))
            } else {
                let earlier = scaled(timestamp, info.cycles).wrapping_sub(info.frac);
                info.nsec.wrapping_sub(earlier.wrapping_shr(info.shift))
            },
        )
    }

    fn import_pd(&self, handle: u32) -> Result<Box<dyn Domain>> {
        let mut number = 0_u32;
        let attributes = &mut [
            Attribute::Object(pd::QUERY_HANDLE, handle),
            Attribute::Output(pd::QUERY_PDN, number.as_mut_bytes()),
        ];
        self.context
            .host
            .call(Object::Pd.raw(), pd::QUERY, attributes)?;
        Ok(self.domain(number, Lender::default()))
    }

    fn import_dm(&self, handle: u32) -> Result<(DeviceMemory, usize)> {
        let (mut start, mut page_index, mut len) = (0_u64, 0_u16, 0_usize);
        let attributes = &mut [
            Attribute::Object(dm::QUERY_HANDLE, handle),
            Attribute::Output(dm::QUERY_START_OFFSET, start.as_mut_bytes()),
            Attribute::Output(dm::QUERY_PAGE_INDEX, page_index.as_mut_bytes()),
            Attribute::Output(dm::QUERY_LENGTH, len.as_mut_bytes()),
        ];
        self.context
            .host
            .call(Object::Dm.raw(), dm::QUERY, attributes)?;
        Ok((self.map_dm(len, start, page_index)?, len))
    }

    fn lend_to_domain(
        &self,
        domain: &dyn Domain,
        allocator: Arc<dyn RingAllocator>,
    ) -> Result<Box<dyn Domain>> {
        Ok(self.domain(direct::pd_number(domain)?, Lender(Some(allocator))))
    }

    fn create_lent_cq(
        &self,
        request: &CqRequest,
        allocator: Arc<dyn RingAllocator>,
        submit: SubmitCq<'_>,
    ) -> Result<NewCq> {
        cq::create(&self.context, Lender(Some(allocator)), request, submit)
    }

    fn ece(&self, qp: &AnyView) -> Result<Ece> {
        Ok(Ece {
            vendor: MELLANOX,
            options: EceOptions::of(qp)?.agreed.load(Relaxed),
        })
    }

    fn offer_ece(&self, qp: &AnyView, ece: Ece) -> Result<()> {
        if ece.vendor != MELLANOX {
            return Err(Error::Invalid("the ECE options are another vendor's"));
        }
        self.require(ContextFeatures::ECE, "enhanced connection establishment")?;
        let options = EceOptions::of(qp)?;
        options.agreed.store(0, Relaxed);
        options.offered.store(ece.options, Relaxed);
        Ok(())
    }

    fn has_ece_offer(&self, qp: &AnyView) -> bool {
        EceOptions::of(qp).is_ok_and(|options| options.offered.load(Relaxed) != 0)
    }

    fn modify_qp(&self, qp: &AnyView, limit: RateLimit, submit: Submit<'_, ()>) -> Result<()> {
        let options = EceOptions::of(qp)?;
        let command = ModifyQp {
            max_burst_sz: limit.burst,
            typical_pkt_sz: limit.packet_size,
            ece_options: options.offered.load(Relaxed),
            ..ModifyQp::default()
        };
        let ((), response): (_, ModifyQpResponse) = exchange(&command, submit)?;
        if command.ece_options != 0 {
            options.agree(response.ece_options);
        }
        Ok(())
    }
}
