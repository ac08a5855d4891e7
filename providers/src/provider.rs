//! What a provider is: its types, its driver, and how that differs from the others.

use std::fmt::Debug;
use std::sync::Arc;

use uverbs_abi::DriverId;

use crate::{
    Adapter, AnyCompletionRing, AnyProvider, AnyRecvRing, AnySendRing, AnySharedRing,
    CompletionRing, Error, Host, RecvRing, Result, SendRing, SharedRing, Submit, dispatch,
};

/// The user-space half of one kernel driver.
pub trait Provider {
    /// That driver.
    const DRIVER: DriverId;
    /// Where it departs from the usual behaviour.
    const QUIRKS: Quirks = Quirks::empty();
    /// The stock provider's environment variables that the C library honours too.
    const SETTINGS: &'static [&'static str] = &[];

    /// A QP's send queue.
    type Send: SendRing;
    /// A QP's receive queue.
    type Recv: RecvRing;
    /// A shared receive queue.
    type Shared: SharedRing;
    /// A completion queue.
    type Cq: CompletionRing;
    /// An address for datagrams.
    type Address: Debug + Send + Sync;
    /// Its arm of [`AnyView`](crate::AnyView).
    type View: Clone + Debug + Send + Sync;

    /// Says why it can't drive this device of its driver, if that is known before opening it.
    fn check(_request: &OpenRequest) -> std::result::Result<(), &'static str> {
        Ok(())
    }

    /// Opens a context. `submit` sends the command that creates it.
    fn open(
        request: &OpenRequest,
        host: Arc<dyn Host>,
        submit: Submit<'_, ()>,
    ) -> Result<Box<dyn Adapter>>;

    /// Takes up the context that the open file has already, and counts its completion vectors.
    fn import(_request: &OpenRequest, _host: Arc<dyn Host>) -> Result<(Box<dyn Adapter>, u32)> {
        Err(Error::Unsupported("importing a context"))
    }
}

/// What being on the list gives a provider. Each method takes its own ring out of an enum, unless
/// the ring is another provider's.
#[allow(missing_docs, reason = "the methods differ only in their type")]
pub trait Listed: Provider {
    /// Whether it heads the list. Polling is laid out for that one.
    const IS_FIRST: bool;

    fn send_ring(any: &mut AnySendRing) -> Option<&mut Self::Send>;
    fn recv_ring(any: &mut AnyRecvRing) -> Option<&mut Self::Recv>;
    fn shared_ring(any: &mut AnySharedRing) -> Option<&mut Self::Shared>;

    /// # Safety
    /// The ring is this provider's.
    #[allow(unsafe_code)]
    unsafe fn completion_ring(any: &mut AnyCompletionRing) -> &mut Self::Cq;
}

bitflags::bitflags! {
    /// How a driver or its adapter departs from an InfiniBand adapter. The library acts on these,
    /// and never on a provider's name.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Quirks: u32 {
        /// A QP's requests complete in any order, each with a CQE of its own, so none may be
        /// unsignalled. The `number` that a ring is given is then a free tag: it is less than the
        /// depth rounded up to a power of two, and the CQE must repeat it.
        const ANY_ORDER = 1 << 0;
        /// A CQE that finds its CQ full is dropped, and later ones may still come.
        const DROPS_CQES = 1 << 1;
        /// A QP with outstanding sends is clean only after two moves to the reset state.
        const NEEDS_SECOND_RESET = 1 << 2;
        /// A QP that is still draining can move to the error state only.
        const NO_RESET_WHILE_DRAINING = 1 << 3;
        /// The stock provider refuses receives in the reset state, and C programs may rely on it.
        const NO_RECEIVES_IN_RESET = 1 << 4;
        /// Only the connection manager connects a QP, and only once: the kernel itself makes it
        /// ready to send, the error state is final, and a move to the reset state does nothing.
        const IWARP = 1 << 5;
        /// A send or a write may complete before an earlier read has.
        const SENDS_PASS_READS = 1 << 6;
        /// A later completion doesn't show that the device is done with an unsignalled request's
        /// memory.
        const UNSIGNALED_LINGERS = 1 << 7;
        /// A failed QP with an SRQ may raise no last-WQE event.
        const NO_LAST_WQE_EVENT = 1 << 8;
        /// The driver addresses every region by its virtual address, whatever iova it is given.
        const IGNORES_IOVA = 1 << 9;
        /// The stock provider refuses sends until the QP is ready to send, and receives in the
        /// reset state.
        const NO_EARLY_POSTS = 1 << 13;
        /// The stock provider limits a request's segments by the size of a WQE alone.
        const SEGMENTS_PAST_LIMIT = 1 << 14;
        /// The stock provider keeps no record of requests: see [`unslotted`](crate::unslotted).
        const UNSLOTTED = 1 << 15;
        /// Every QP is one for datagrams, and has only the attributes of one. Peers are reached by
        /// GID, and no datagram comes with a route header.
        const ONLY_DATAGRAMS = 1 << 16;
        /// The adapter takes no request in the error state, nor a send before it is ready to send.
        const POSTS_ONLY_WHEN_READY = 1 << 17;
        /// Only sends can have inline data.
        const NO_INLINE_WRITES = 1 << 18;
        /// The stock provider reports a read as a send and omits that a request had immediate
        /// data, and C programs may rely on it.
        const TERSE_COMPLETIONS = 1 << 19;
        /// A send's segment is written as it is, so the fast path takes one of any length.
        const ANY_LENGTH = 1 << 20;
    }
}

/// A device that is to be opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct OpenRequest {
    /// Its driver.
    pub driver: DriverId,
    /// The version of the driver's private ABI.
    pub abi_version: u32,
    /// Its node GUID, in host order.
    pub node_guid: u64,
    /// Its PCI device id, if that is known.
    pub pci_device: Option<u16>,
    /// No two threads ever post at once, so shared registers need no lock.
    ///
    /// A false promise garbles doorbells, but touches no memory of the process.
    pub single_threaded: bool,
}

/// As [`Provider::open`], with the provider for the request's driver.
pub fn open(
    request: &OpenRequest,
    host: Arc<dyn Host>,
    submit: Submit<'_, ()>,
) -> Result<Box<dyn Adapter>> {
    let provider = AnyProvider::of(request.driver).ok_or(Error::Unsupported("this driver"))?;
    dispatch!(AnyProvider, provider, _: P => P::open(request, host, submit))
}
