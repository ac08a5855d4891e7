//! The requests of SRD, each of which names its peer.

use uverbs_providers::Op;

use crate::memory::RemoteBuf;
use crate::{AddressHandle, DEFAULT_QKEY, Endpoint, Level, QpControl, Request, Result};
use crate::{Srd, Target};

/// An [`Srd`] queue pair somewhere, and the maker of requests to it.
///
/// ```
/// # use uverbs::emulator::{Emulator, Model};
/// # let context = Emulator::new(Model::Efa)?.open()?;
/// use uverbs::Srd;
/// use uverbs::memory::BufMut;
/// # let (pd, mut cq, mut arrivals) = (context.alloc_pd()?, context.create_cq(4)?, context.create_cq(4)?);
///
/// let mut sender = pd.qp_builder(&cq).build::<Srd>()?;
/// let mut receiver = pd.qp_builder(&arrivals).build::<Srd>()?;
/// receiver.post_recv(0, pd.alloc_buf(64)?)?;
///
/// let peer = sender.peer(&receiver.endpoint()?)?;
/// sender.post_send(peer.send(b"hello").cookie(7))?;
///
/// assert_eq!(cq.wait(None)?.cookie(), 7);
/// let message: BufMut = arrivals.wait(None)?.take().unwrap();
/// assert_eq!(&message[..], b"hello");
/// # Ok::<(), uverbs::Error>(())
/// ```
///
/// SRD has no atomics:
///
/// ```compile_fail,E0308
/// # use uverbs::{memory::*, *};
/// # fn post(qp: &mut QueuePair<Srd>, buffer: BufMut, remote: RemoteBuf) {
/// qp.post_send(Request::fetch_add(buffer, remote, 1));
/// # }
/// ```
///
/// A read or a write takes one buffer, and works only if the peer has an address handle for this
/// side too, as its own call of [`peer`](QpControl::peer) makes.
#[derive(Clone, Debug)]
pub struct SrdPeer {
    address: AddressHandle,
    qp_number: u32,
    qkey: u32,
}

impl<L: Level> QpControl<Srd, L> {
    /// The queue pair at `endpoint`, if it has the [default Q_Key](DEFAULT_QKEY). No packet is sent.
    ///
    /// The result serves every SRD queue pair of this one's protection domain.
    pub fn peer(&self, endpoint: &Endpoint) -> Result<SrdPeer> {
        let address = self.pd().create_ah(&self.address_of(endpoint)?)?;
        Ok(SrdPeer::new(address, endpoint.qp_number(), DEFAULT_QKEY))
    }
}

impl SrdPeer {
    /// The queue pair `qp_number` at `address`, which expects `qkey`.
    pub fn new(address: AddressHandle, qp_number: u32, qkey: u32) -> Self {
        Self {
            address,
            qp_number,
            qkey,
        }
    }

    /// The way to its adapter.
    pub fn address(&self) -> &AddressHandle {
        &self.address
    }

    /// Its number.
    pub fn qp_number(&self) -> u32 {
        self.qp_number
    }

    #[inline(always)]
    fn to<'a, P>(&'a self, request: Request<'a, Srd, P>) -> Request<'a, Srd, P> {
        request.addressed(&self.address, self.qp_number, self.qkey)
    }

    /// Sends a message of up to the port's
    /// [`max_message_size`](crate::PortAttributes::max_message_size) to one of the peer's receives.
    #[inline(always)]
    pub fn send<P>(&self, payload: P) -> Request<'_, Srd, P> {
        self.to(Request::new(Op::Send, payload))
    }

    /// Sends a message, and a number that the peer finds in its completion.
    #[inline(always)]
    pub fn send_with_immediate<P>(&self, payload: P, immediate: u32) -> Request<'_, Srd, P> {
        self.to(Request::new(Op::SendWithImmediate(immediate), payload))
    }

    /// Writes to the start of `remote`, which must be long enough. The peer is not told.
    ///
    /// The bytes land in any order, and a later send may arrive before them.
    #[inline(always)]
    pub fn write<P>(&self, payload: P, remote: RemoteBuf) -> Request<'_, Srd, P> {
        self.to(Request::one_sided(Op::Write, payload, remote))
    }

    /// Writes to the start of `remote`, then completes one of the peer's receives with a number.
    #[inline(always)]
    pub fn write_with_immediate<P>(
        &self,
        payload: P,
        remote: RemoteBuf,
        immediate: u32,
    ) -> Request<'_, Srd, P> {
        let op = |place| Op::WriteWithImmediate(place, immediate);
        self.to(Request::one_sided(op, payload, remote))
    }

    /// Fetches from the peer's memory, as [`Request::read`] does.
    ///
    /// The buffer comes back with the length that was read. The completion's `byte_len` is zero.
    #[inline(always)]
    pub fn read<L: Level, P: Target<L>>(
        &self,
        target: P,
        remote: RemoteBuf,
    ) -> Request<'_, Srd, P> {
        self.to(Request::one_sided(Op::Read, target, remote))
    }
}
