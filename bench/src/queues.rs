//! The timed loops, written once for both levels of the API.

use std::hint::black_box;
use std::mem;

use uverbs::memory::{BufMut, LKey, RKey, RemoteBuf};
use uverbs::{
    Completion, CompletionQueue, Context, Device, Level, Payload, ProtectionDomain, QueuePair, Raw,
    Rc, Request, Result, Safe, SendBatch, Sge, Srd, SrdPeer, Status, Target, Transport,
};

/// These match the C benchmark.
pub(crate) const ROUND: usize = 256;
const BATCH: usize = 32;
const POLL_BATCH: usize = 16;
const MESSAGE_BYTES: usize = 8;
const SPREAD_DEPTH: usize = 16;

type Qp<T, F> = QueuePair<T, <F as Flavor>::Level>;

/// What differs between the transports.
pub(crate) trait Wiring: Transport + Sized {
    const INLINE_BYTES: usize;
    type Peer;

    /// Makes `qp` ready to send to itself.
    fn connect<L: Level>(qp: &QueuePair<Self, L>) -> Result<Self::Peer>;
    fn request<P>(peer: &Self::Peer, payload: P) -> Request<'_, Self, P>;
}

/// Its requests are writes.
impl Wiring for Rc {
    const INLINE_BYTES: usize = 64;
    type Peer = RemoteBuf;

    fn connect<L: Level>(qp: &QueuePair<Self, L>) -> Result<RemoteBuf> {
        qp.connect(&qp.endpoint()?)?;
        Ok(RemoteBuf::new(
            0x1_0000,
            Self::INLINE_BYTES,
            RKey::new(0x1234),
        ))
    }

    #[inline(always)]
    fn request<P>(remote: &RemoteBuf, payload: P) -> Request<'_, Self, P> {
        Request::write(payload, *remote)
    }
}

/// Its requests are sends, since older releases of libefa have no writes.
impl Wiring for Srd {
    const INLINE_BYTES: usize = 32;
    type Peer = SrdPeer;

    fn connect<L: Level>(qp: &QueuePair<Self, L>) -> Result<SrdPeer> {
        qp.peer(&qp.endpoint()?)
    }

    #[inline(always)]
    fn request<P>(peer: &SrdPeer, payload: P) -> Request<'_, Self, P> {
        peer.send(payload)
    }
}

/// What differs between the levels.
pub(crate) trait Flavor: Sized {
    type Level: Level;
    type Buffer: Target<Self::Level>;

    fn new(pd: &ProtectionDomain) -> Result<Self>;
    fn create_cq(context: &Context) -> Result<CompletionQueue<Self::Level>>;
    fn buffer(&mut self) -> Self::Buffer;
    fn recycle(&mut self, completion: Completion<Self::Level>);

    /// These say whether the request was taken.
    fn post<T: Transport, P: Payload<Self::Level>>(
        qp: &mut Qp<T, Self>,
        request: Request<'_, T, P>,
    ) -> bool;
    fn push<T: Transport>(
        batch: &mut SendBatch<'_, T, Self::Level>,
        request: Request<'_, T, Self::Buffer>,
    ) -> bool;
    fn post_recv<T: Transport>(qp: &mut Qp<T, Self>, cookie: u64, buffer: Self::Buffer) -> bool;
}

/// The raw level, which posts one entry over and over.
pub(crate) struct Unbuffered(Sge);

impl Flavor for Unbuffered {
    type Level = Raw;
    type Buffer = Sge;

    fn new(_: &ProtectionDomain) -> Result<Self> {
        Ok(Self(Sge::new(
            0x2_0000,
            MESSAGE_BYTES as u32,
            LKey::new(0x5678),
        )))
    }

    fn create_cq(context: &Context) -> Result<CompletionQueue<Raw>> {
        context.cq_builder(ROUND as u32).raw().build()
    }

    #[inline(always)]
    fn buffer(&mut self) -> Sge {
        self.0
    }

    #[inline(always)]
    fn recycle(&mut self, _: Completion<Raw>) {}

    #[inline(always)]
    fn post<T: Transport, P: Payload<Raw>>(
        qp: &mut Qp<T, Self>,
        request: Request<'_, T, P>,
    ) -> bool {
        // SAFETY: no adapter runs, so no memory is touched.
        unsafe { qp.post_send(request) }.is_ok()
    }

    #[inline(always)]
    fn push<T: Transport>(batch: &mut SendBatch<'_, T, Raw>, request: Request<'_, T, Sge>) -> bool {
        // SAFETY: as above.
        unsafe { batch.push(request) }.is_ok()
    }

    #[inline(always)]
    fn post_recv<T: Transport>(qp: &mut Qp<T, Self>, cookie: u64, buffer: Sge) -> bool {
        // SAFETY: as above.
        unsafe { qp.post_recv(cookie, buffer) }.is_ok()
    }
}

/// The safe level, whose buffers come from a stack and go back to it within the timed part.
pub(crate) struct Buffered(Vec<BufMut>);

impl Flavor for Buffered {
    type Level = Safe;
    type Buffer = BufMut;

    fn new(pd: &ProtectionDomain) -> Result<Self> {
        let pool = pd.alloc_pool(ROUND, MESSAGE_BYTES)?;
        let mut buffers: Vec<_> = (0..ROUND).filter_map(|_| pool.get()).collect();
        for buffer in &mut buffers {
            buffer.extend_from_slice(&[0; MESSAGE_BYTES])?;
        }
        Ok(Self(buffers))
    }

    fn create_cq(context: &Context) -> Result<CompletionQueue> {
        context.create_cq(ROUND as u32)
    }

    #[inline(always)]
    fn buffer(&mut self) -> BufMut {
        self.0.pop().expect("every buffer comes back")
    }

    #[inline(always)]
    fn recycle(&mut self, mut completion: Completion) {
        if let Some(buffer) = completion.take() {
            self.0.push(buffer);
        }
    }

    #[inline(always)]
    fn post<T: Transport, P: Payload<Safe>>(
        qp: &mut Qp<T, Self>,
        request: Request<'_, T, P>,
    ) -> bool {
        qp.post_send(request).is_ok()
    }

    #[inline(always)]
    fn push<T: Transport>(batch: &mut SendBatch<'_, T>, request: Request<'_, T, BufMut>) -> bool {
        batch.push(request).is_ok()
    }

    #[inline(always)]
    fn post_recv<T: Transport>(qp: &mut Qp<T, Self>, cookie: u64, buffer: BufMut) -> bool {
        qp.post_recv(cookie, buffer).is_ok()
    }
}

/// The stand-in for the adapter: writes CQEs for the next requests of a QP.
type Complete = unsafe extern "C" fn(qp_number: u32, sends: bool, count: u32) -> bool;

pub(crate) struct Queues<T: Wiring, F: Flavor> {
    flavor: F,
    cq: CompletionQueue<F::Level>,
    qps: Vec<Qp<T, F>>,
    next_qp: usize,
    /// That of the first QP. The others' requests go nowhere either.
    peer: T::Peer,
    /// The compiler doesn't know its length, as it doesn't in C.
    message: Vec<u8>,
    complete: Complete,
}

impl<T: Wiring, F: Flavor> Queues<T, F> {
    pub(crate) fn new(qps: usize) -> Result<Self> {
        // SAFETY: the symbol, if it is there, is the witness library's, and has this type.
        let complete: Option<Complete> = unsafe {
            mem::transmute(libc::dlsym(
                libc::RTLD_DEFAULT,
                c"witness_complete".as_ptr(),
            ))
        };
        let complete = complete.expect("the witness library is preloaded");
        let context = Device::first()?.open()?;
        let pd = context.alloc_pd()?;
        let cq = F::create_cq(&context)?;
        let depth = if qps == 1 { ROUND } else { SPREAD_DEPTH } as u32;
        let builder = pd.qp_builder(&cq).send_depth(depth).recv_depth(depth);
        let builder = builder
            .max_send_sge(1)
            .max_recv_sge(1)
            .max_inline(T::INLINE_BYTES as u32);
        let qps: Vec<Qp<T, F>> = (0..qps).map(|_| builder.build()).collect::<Result<_>>()?;
        let mut peers = qps.iter().map(T::connect).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            flavor: F::new(&pd)?,
            qps,
            cq,
            next_qp: 0,
            peer: peers.swap_remove(0),
            message: vec![0; T::INLINE_BYTES],
            complete,
        })
    }

    pub(crate) fn post_writes(&mut self) {
        let qp = &mut self.qps[0];
        for cookie in 0..ROUND as u64 {
            assert!(F::post(
                qp,
                T::request(&self.peer, self.flavor.buffer()).cookie(cookie)
            ));
        }
    }

    pub(crate) fn post_inline(&mut self) {
        let qp = &mut self.qps[0];
        for cookie in 0..ROUND as u64 {
            assert!(F::post(
                qp,
                T::request(&self.peer, &self.message[..]).cookie(cookie)
            ));
        }
    }

    pub(crate) fn post_batches(&mut self) {
        let queue = self.qps[0].send_queue();
        for _ in 0..ROUND / BATCH {
            let mut batch = queue.batch();
            for cookie in 0..BATCH as u64 {
                let request = T::request(&self.peer, self.flavor.buffer()).cookie(cookie);
                assert!(F::push(&mut batch, request));
            }
        }
    }

    pub(crate) fn post_receives(&mut self) {
        let qp = &mut self.qps[0];
        for cookie in 0..ROUND as u64 {
            assert!(F::post_recv(qp, cookie, self.flavor.buffer()));
        }
    }

    #[inline(always)]
    fn accept(flavor: &mut F, cookies: &mut u64, completion: Completion<F::Level>) {
        assert!(completion.status() == Status::Success);
        *cookies += completion.cookie();
        flavor.recycle(completion);
    }

    pub(crate) fn poll_singly(&mut self) {
        let mut cookies = 0;
        for _ in 0..ROUND {
            let completion = self.cq.poll().expect("the CQ was filled");
            Self::accept(&mut self.flavor, &mut cookies, completion);
        }
        black_box(cookies);
    }

    pub(crate) fn poll_batches(&mut self) {
        let mut cookies = 0;
        for _ in 0..ROUND / POLL_BATCH {
            let each = |completion| Self::accept(&mut self.flavor, &mut cookies, completion);
            assert!(self.cq.poll_each(POLL_BATCH, each) == POLL_BATCH);
        }
        black_box(cookies);
    }

    pub(crate) fn poll_empty(&mut self) {
        for _ in 0..ROUND {
            assert!(self.cq.poll().is_none());
        }
    }

    fn complete(&self, qp: usize, sends: bool, count: usize) {
        // SAFETY: each row completes what it has posted, which is one round at most.
        assert!(unsafe { (self.complete)(self.qps[qp].number(), sends, count as u32) });
    }

    pub(crate) fn retire_sends(&mut self) {
        self.complete(0, true, ROUND);
        self.poll_batches();
    }

    pub(crate) fn retire_receives(&mut self) {
        self.complete(0, false, ROUND);
        self.poll_batches();
    }

    /// Leaves a round of completions in the CQ, each from the next QP.
    pub(crate) fn fill_cq(&mut self) {
        for _ in 0..ROUND {
            let qp = &mut self.qps[self.next_qp];
            assert!(F::post(qp, T::request(&self.peer, self.flavor.buffer())));
            self.complete(self.next_qp, true, 1);
            self.next_qp = (self.next_qp + 1) % self.qps.len();
        }
    }
}
