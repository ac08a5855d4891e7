//! A device's limits and capabilities.

use uverbs_abi::verbs::{AtomicCap, DeviceCaps, ExQueryDeviceResp};
use uverbs_abi::verbs::{OdpCaps, OdpGeneralCaps, OdpTransportCaps};

use super::Guid;

bitflags::bitflags! {
    /// The optional features of a device.
    #[doc(alias = "ibv_device_cap_flags")]
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Capabilities: u64 {
        /// Compare-and-swap and fetch-and-add.
        const ATOMICS = 1 << 0;
        /// Those are atomic towards the CPUs as well.
        const GLOBAL_ATOMICS = 1 << 1;
        /// Atomic writes of eight bytes.
        const ATOMIC_WRITE = 1 << 2;
        /// Flushing remote writes until they are visible.
        const FLUSH_GLOBAL = 1 << 3;
        /// Flushing remote writes until they are persistent.
        const FLUSH_PERSISTENT = 1 << 4;
        /// Memory windows of type 1.
        const MEMORY_WINDOWS = 1 << 5;
        /// Memory windows of type 2.
        const MEMORY_WINDOWS_TYPE_2 = 1 << 6;
        /// Local invalidation, and send with invalidate.
        const INVALIDATE = 1 << 7;
        /// Completions that carry the adapter's clock.
        const TIMESTAMPS = 1 << 8;
        /// Extended reliable connections.
        const XRC = 1 << 9;
    }

    /// The operations that may touch on-demand memory.
    #[doc(alias = "ibv_odp_transport_cap_bits")]
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct OdpOperations: u32 {
        /// Sends.
        const SEND = OdpTransportCaps::SEND.bits();
        /// Receives on a queue pair.
        const RECV = OdpTransportCaps::RECV.bits();
        /// RDMA writes.
        const WRITE = OdpTransportCaps::WRITE.bits();
        /// RDMA reads.
        const READ = OdpTransportCaps::READ.bits();
        /// Compare-and-swap and fetch-and-add.
        const ATOMIC = OdpTransportCaps::ATOMIC.bits();
        /// Receives on a shared receive queue.
        const SRQ_RECV = OdpTransportCaps::SRQ_RECV.bits();
        /// Flushes.
        const FLUSH = OdpTransportCaps::FLUSH.bits();
        /// Atomic writes.
        const ATOMIC_WRITE = OdpTransportCaps::ATOMIC_WRITE.bits();
    }
}

/// A device's limits and capabilities. The limits are upper bounds: memory may run out sooner.
#[doc(alias = "ibv_device_attr", alias = "ibv_device_attr_ex")]
#[derive(Clone, Debug)]
pub struct DeviceAttributes(ExQueryDeviceResp);

macro_rules! getters {
    ($($(#[$meta:meta])* $name:ident: $type:ty = $($field:ident).+;)*) => {$(
        $(#[$meta])*
        pub fn $name(&self) -> $type {
            self.0.$($field).+
        }
    )*};
}

impl DeviceAttributes {
    pub(super) fn new(mut raw: ExQueryDeviceResp) -> Self {
        raw.device_cap_flags_ex |= u64::from(raw.base.device_cap_flags);
        Self(raw)
    }

    getters! {
        /// How many ports it has. They are numbered from 1.
        #[doc(alias = "phys_port_cnt")]
        port_count: u8 = base.phys_port_cnt;
        /// Its maker's IEEE OUI.
        vendor_id: u32 = base.vendor_id;
        /// Its maker's number for the model.
        vendor_part_id: u32 = base.vendor_part_id;
        /// Protection domains.
        max_pd: u32 = base.max_pd;
        /// Memory regions.
        max_mr: u32 = base.max_mr;
        /// Bytes in a memory region.
        max_mr_size: u64 = base.max_mr_size;
        /// Memory windows.
        max_mw: u32 = base.max_mw;
        /// Bytes of device memory.
        max_dm_size: u64 = max_dm_size;
        /// Completion queues.
        max_cq: u32 = base.max_cq;
        /// Entries in a completion queue.
        max_cqe: u32 = base.max_cqe;
        /// Queue pairs.
        max_qp: u32 = base.max_qp;
        /// Outstanding requests in a send or receive queue.
        max_qp_wr: u32 = base.max_qp_wr;
        /// Buffers in a request.
        max_sge: u32 = base.max_sge;
        /// Buffers in an RDMA read.
        max_sge_rd: u32 = base.max_sge_rd;
        /// Reads and atomics that a queue pair can serve at once.
        max_qp_rd_atom: u32 = base.max_qp_rd_atom;
        /// Reads and atomics that a queue pair can have outstanding.
        max_qp_init_rd_atom: u32 = base.max_qp_init_rd_atom;
        /// Shared receive queues.
        max_srq: u32 = base.max_srq;
        /// Outstanding requests in a shared receive queue.
        max_srq_wr: u32 = base.max_srq_wr;
        /// Buffers in such a request.
        max_srq_sge: u32 = base.max_srq_sge;
        /// Address handles.
        max_ah: u32 = base.max_ah;
        /// Multicast groups.
        max_mcast_grp: u32 = base.max_mcast_grp;
        /// Queue pairs in a multicast group.
        max_mcast_qp_attach: u32 = base.max_mcast_qp_attach;
        /// The rate of the clock that stamps completions, in kHz; 0 if there is none.
        #[doc(alias = "hca_core_clock")]
        clock_khz: u64 = hca_core_clock;
        /// The bits of a timestamp that count.
        #[doc(alias = "completion_timestamp_mask")]
        timestamp_mask: u64 = timestamp_mask;
    }

    /// The GUID that the devices of one adapter share.
    #[doc(alias = "sys_image_guid")]
    pub fn system_image_guid(&self) -> Guid {
        Guid(self.0.base.sys_image_guid.get())
    }

    /// Its optional features.
    pub fn capabilities(&self) -> Capabilities {
        let has = |any| DeviceCaps::from_bits_retain(self.0.device_cap_flags_ex).intersects(any);
        let atomics = AtomicCap::from_raw(self.0.base.atomic_cap).unwrap_or(AtomicCap::None);
        let type_2 = DeviceCaps::MEM_WINDOW_TYPE_2A | DeviceCaps::MEM_WINDOW_TYPE_2B;
        [
            (Capabilities::ATOMICS, atomics != AtomicCap::None),
            (Capabilities::GLOBAL_ATOMICS, atomics == AtomicCap::Global),
            (Capabilities::ATOMIC_WRITE, has(DeviceCaps::ATOMIC_WRITE)),
            (Capabilities::FLUSH_GLOBAL, has(DeviceCaps::FLUSH_GLOBAL)),
            (
                Capabilities::FLUSH_PERSISTENT,
                has(DeviceCaps::FLUSH_PERSISTENT),
            ),
            (Capabilities::MEMORY_WINDOWS, has(DeviceCaps::MEM_WINDOW)),
            (Capabilities::MEMORY_WINDOWS_TYPE_2, has(type_2)),
            (
                Capabilities::INVALIDATE,
                has(DeviceCaps::MEM_MGT_EXTENSIONS),
            ),
            (Capabilities::XRC, has(DeviceCaps::XRC)),
            (Capabilities::TIMESTAMPS, self.0.timestamp_mask != 0),
        ]
        .into_iter()
        .filter_map(|(capability, present)| present.then_some(capability))
        .collect()
    }

    /// What it can do with on-demand paging.
    pub fn odp(&self) -> OdpCapabilities {
        OdpCapabilities(self.0.odp_caps)
    }

    /// The kernel's whole answer.
    pub(crate) fn raw(&self) -> &ExQueryDeviceResp {
        &self.0
    }
}

/// What a device can do with memory that is paged in on demand, and so is never pinned.
#[doc(alias = "ibv_odp_caps")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OdpCapabilities(OdpCaps);

impl OdpCapabilities {
    /// Whether a range can be registered on demand.
    pub fn explicit(&self) -> bool {
        self.general().contains(OdpGeneralCaps::SUPPORT)
    }

    /// Whether the whole address space can be, as one region.
    pub fn implicit(&self) -> bool {
        self.general().contains(OdpGeneralCaps::SUPPORT_IMPLICIT)
    }

    /// What RC queue pairs may do with such memory.
    pub fn rc(&self) -> OdpOperations {
        OdpOperations::from_bits_truncate(self.0.rc_odp_caps)
    }

    /// What UC queue pairs may do with it.
    pub fn uc(&self) -> OdpOperations {
        OdpOperations::from_bits_truncate(self.0.uc_odp_caps)
    }

    /// What UD queue pairs may do with it.
    pub fn ud(&self) -> OdpOperations {
        OdpOperations::from_bits_truncate(self.0.ud_odp_caps)
    }

    fn general(&self) -> OdpGeneralCaps {
        OdpGeneralCaps::from_bits_retain(self.0.general_caps)
    }
}
