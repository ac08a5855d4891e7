//! Kernel handles, raw attributes, and destroying an object that stays usable if that fails.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use uverbs_abi::verbs::{
    AhAttr, ExQueryDeviceResp, ModifyQp, QpCreateFlags, QpDest, QueryPortRespEx, QueryQpResp,
    QuerySrqResp,
};
use uverbs_providers::{Ece, Extensions, ExtraCapabilities, RateLimit, RingAllocator, SrqSize};

use super::{AnyProvider, Arrival, Ops, Quirks, Service, ThreadDomain, Untyped};
use crate::memory::{DeviceMemory, MemoryWindow, Mr};
use crate::{
    Address, AddressHandle, CompletionChannel, CompletionQueue, Context, CqBuilder, CqHandle,
};
use crate::{
    Device, DeviceAttributes, Gid, Level, Mtu, ObjectId, PortAttributes, ProtectionDomain,
};
use crate::{GidEntry, SendQueue, SharedReceiveQueue, SrqHandle, XrcDomain};
use crate::{QpAttributes, QpBuilder, QpChanges, QpControl, QueuePair, Raw, RecvQueue, Result};

expose! {
    impl[] DeviceExt for Device {
        fn list_in_sysfs(root: &Path) -> Result<Vec<Self>>;
        fn provider(self: &Self) -> Option<AnyProvider>;
        fn sysfs_root() -> PathBuf;
        fn sysfs_directory(self: &Self) -> Option<&Path>;
        fn node(self: &Self) -> Option<PathBuf>;
        fn has_node(self: &Self) -> bool;
        fn index(self: &Self) -> Option<u32>;
        fn board_id(self: &Self) -> Option<String>;
        fn firmware_version(self: &Self) -> Option<String>;
        fn import(self: &Self, fd: OwnedFd) -> Result<Context>;
    }
    impl[] ContextExt for Context {
        fn quirks(self: &Self) -> Quirks;
        fn command_fd(self: &Self) -> Option<BorrowedFd<'_>>;
        fn alloc_td(self: &Self) -> Result<Option<ThreadDomain>>;
        fn pkey_table_len(self: &Self, port: u8) -> Result<u16>;
        fn whole_gid_table(self: &Self, port: u8) -> Result<Vec<GidEntry>>;
        fn event_fd(self: &Self) -> BorrowedFd<'_>;
        fn require_xrc(self: &Self) -> Result<()>;
        fn open_xrcd(self: &Self, fd: i32, oflags: i32) -> Result<XrcDomain>;
        fn create_kernel_channel(self: &Self) -> Result<CompletionChannel>;
        fn reply_address_of(self: &Self, port: u8, arrival: &Arrival, received: &[u8]) -> Result<Address>;
        fn extensions(self: &Self) -> Result<&dyn Extensions>;
        fn extra_capabilities(self: &Self) -> Result<ExtraCapabilities>;
        fn read_clock(self: &Self) -> Result<u64>;
        fn port_speed(self: &Self, port: u32) -> Result<u64>;
        fn import_again(self: &Self) -> Result<Self>;
        fn import_pd(self: &Self, handle: u32) -> Result<ProtectionDomain>;
        fn import_dm(self: &Self, handle: u32) -> Result<DeviceMemory>;
    }
    impl[] DeviceAttributesExt for DeviceAttributes {
        fn raw(self: &Self) -> &ExQueryDeviceResp;
    }
    impl[] PortAttributesExt for PortAttributes {
        fn raw(self: &Self) -> &QueryPortRespEx;
        fn trouble(self: &Self) -> Option<String>;
    }
    impl[] MtuExt for Mtu {
        fn from_code(code: u8) -> Option<Self>;
        fn code(self: Self) -> u8;
    }
    impl[] ObjectIdExt for ObjectId {
        fn user_handle(self: Self) -> u64;
    }
    impl[] ProtectionDomainExt for ProtectionDomain {
        fn handle(self: &Self) -> u32;
        fn try_close(self: &mut Self) -> Result<()>;
        fn abandon(self: &Self);
        fn with_allocator(self: &Self, allocator: Arc<dyn RingAllocator>) -> Result<Self>;
        fn create_untyped_srq(self: &Self, size: SrqSize, limit: u32) -> Result<SharedReceiveQueue<Raw>>;
    }
    impl[] XrcDomainExt for XrcDomain {
        fn try_close(self: &mut Self) -> Result<()>;
        fn untyped_target(self: &Self, number: Option<u32>) -> Result<QueuePair<Untyped, Raw>>;
    }
    impl[] AddressExt for Address {
        fn from_raw(raw: AhAttr) -> Self;
        fn raw(self: &Self) -> AhAttr;
        fn qp_dest(self: &Self) -> QpDest;
    }
    impl[] AddressHandleExt for AddressHandle {
        fn kernel_handle(self: &Self) -> Option<u32>;
    }
    impl[] MrExt for Mr {
        fn handle(self: &Self) -> u32;
        fn dereg_in_place(self: &mut Self) -> Result<()>;
        fn abandon(self: &Self);
    }
    impl[] MemoryWindowExt for MemoryWindow {
        fn handle(self: &Self) -> u32;
        fn close_in_place(self: &mut Self) -> Result<()>;
    }
    impl[] DeviceMemoryExt for DeviceMemory {
        fn handle(self: &Self) -> u32;
        fn is_shared(self: &Self) -> bool;
        fn abandon(self: &Self);
    }
    impl[] CompletionChannelExt for CompletionChannel {
        fn note_event(self: &Self, cq_handle: u64) -> ObjectId;
    }
    impl[] CqBuilderExt for CqBuilder<Raw> {
        fn source_gids(self: Self) -> Self;
        fn ignore_overrun(self: Self) -> Self;
        fn allocator(self: Self, allocator: Arc<dyn RingAllocator>) -> Self;
    }
    impl[L: Level] CompletionQueueExt for CompletionQueue<L> {
        fn expect_visit(self: &mut Self);
        fn try_close(self: &mut Self) -> Result<()>;
    }
    impl[L: Level] CqHandleExt for CqHandle<L> {
        fn kernel_handle(self: &Self) -> Result<u32>;
        fn moderate(self: &Self, mask: u32, count: u16, period: u16) -> Result<()>;
    }
    impl[L: Level] SharedReceiveQueueExt for SharedReceiveQueue<L> {
        fn try_close(self: &mut Self) -> Result<()>;
    }
    impl[L: Level] SrqHandleExt for SrqHandle<L> {
        fn kernel_handle(self: &Self) -> Result<u32>;
        fn query(self: &Self) -> Result<QuerySrqResp>;
    }
    impl[] QpBuilderExt for QpBuilder<Raw> {
        fn thread_domain(self: Self, thread: Option<ThreadDomain>) -> Self;
        fn scatter_answers_to_cqe(self: Self) -> Self;
        fn build_untyped(self: Self, service: Service, signal_all: bool) -> Result<QueuePair<Untyped, Raw>>;
        fn send_ops(self: Self, ops: Ops) -> Self;
        fn create_flags(self: Self, flags: QpCreateFlags) -> Self;
    }
    impl[] QueuePairExt for QueuePair<Untyped, Raw> {
        fn reset_halves(send: &mut SendQueue<Untyped, Raw>, recv: &mut RecvQueue<Untyped, Raw>) -> Result<()>;
    }
    impl[] QpControlExt for QpControl<Untyped, Raw> {
        fn attach_multicast(self: &Self, gid: Gid, lid: u16) -> Result<()>;
        fn detach_multicast(self: &Self, gid: Gid, lid: u16) -> Result<()>;
        fn try_close(self: &Self) -> Result<()>;
        fn kernel_handle(self: &Self) -> Result<u32>;
        fn ops(self: &Self) -> Ops;
        fn modify_paced(self: &Self, changes: &QpChanges, limit: RateLimit) -> Result<()>;
        fn begin_reset(self: &Self, changes: &QpChanges) -> Result<()>;
    }
    impl[T: crate::Transport, L: Level] EceExt for QpControl<T, L> {
        fn ece(self: &Self) -> Result<Ece>;
        fn offer_ece(self: &Self, ece: Ece) -> Result<()>;
    }
    impl[] QpChangesExt for QpChanges {
        fn from_raw(raw: ModifyQp) -> Self;
    }
    impl[] QpAttributesExt for QpAttributes {
        fn raw(self: &Self) -> &QueryQpResp;
    }
}

#[cfg(feature = "emulator")]
expose! {
    impl[] EmulatorExt for crate::emulator::Emulator {
        fn from_config(config: uverbs_emulator::Config) -> Result<Self>;
        fn raw(self: &Self) -> &uverbs_emulator::Device;
    }
}

/// Opens a device without locks on the registers that its queue pairs share.
#[allow(unsafe_code)]
pub trait OpenSingleThreaded {
    /// # Safety
    /// No two threads ever post to the context's queues at once.
    unsafe fn open_single_threaded(&self) -> Result<Context>;
}

#[allow(unsafe_code)]
impl OpenSingleThreaded for Device {
    unsafe fn open_single_threaded(&self) -> Result<Context> {
        Context::open(self, true)
    }
}
