//! A device to test on, and connections that loop back on it.

use std::time::Duration;

use uverbs::emulator::{Emulator, Model};
use uverbs::internal::prelude::*;
use uverbs::memory::{BufMut, RemoteBuf};
use uverbs::{
    Completion, CompletionQueue, ConnectOptions, Device, Error, Level, Payload, ProtectionDomain,
    QueuePair, Raw, Rc, Request, Result, Safe, Sge,
};
use uverbs_emulator::Config;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_MESSAGE: usize = 3 << 16;

pub(crate) struct Rig {
    pub(crate) pd: ProtectionDomain,
}

impl Rig {
    pub(crate) fn on(device: &Device) -> Self {
        Self {
            pd: device.open().unwrap().alloc_pd().unwrap(),
        }
    }

    pub(crate) fn rxe() -> Self {
        Self::on(&Device::find("rxe0").unwrap())
    }

    /// The lab's first device, whichever it is.
    pub(crate) fn kernel() -> Self {
        let name = std::env::var("UVERBS_TEST_DEVICE").unwrap_or("rxe0".into());
        Self::on(&Device::find(&name).unwrap())
    }

    pub(crate) fn emulated() -> Self {
        Self::of_model(Model::Mlx5)
    }

    pub(crate) fn of_model(model: Model) -> Self {
        Self::on(
            &Emulator::builder(model)
                .infiniband()
                .build()
                .unwrap()
                .device(),
        )
    }

    /// An emulated mlx5 that departs from the usual one.
    pub(crate) fn configured(change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::new(uverbs_emulator::Model::Mlx5);
        change(&mut config);
        Self::on(&Emulator::from_config(config).unwrap().device())
    }

    pub(crate) fn emulator(&self) -> Emulator {
        Emulator::of(self.pd.context().device()).unwrap()
    }
}

/// An RC connection, whose sending end is of level `L`.
pub(crate) struct Link<L: Level = Safe> {
    pub(crate) qp: QueuePair<Rc, L>,
    pub(crate) cq: CompletionQueue<L>,
    pub(crate) peer: QueuePair,
    pub(crate) peer_cq: CompletionQueue,
    inbox: Option<BufMut>,
}

pub(crate) type RawLink = Link<Raw>;

impl<L: Level> Link<L> {
    fn join(rig: &Rig, cq: CompletionQueue<L>, max_inline: u32) -> Result<Self> {
        let peer_cq = rig.pd.context().cq_builder(256).own_channel().build()?;
        let qp = rig
            .pd
            .qp_builder(&cq)
            .send_depth(32)
            .max_inline(max_inline)
            .build::<Rc>()?;
        let peer = rig.pd.create_qp(&peer_cq)?;
        // rxe takes 7 to mean for ever, and on Linux 5.10 only that timeout ends a refused request.
        let options = ConnectOptions::new().retry_count(6);
        qp.connect_with(&peer.endpoint()?, &options)?;
        peer.connect_with(&qp.endpoint()?, &options)?;
        Ok(Self {
            qp,
            cq,
            peer,
            peer_cq,
            inbox: None,
        })
    }

    /// Waits for the next completion of the sending end.
    pub(crate) fn finish(&mut self) -> Result<Completion<L>> {
        let completion = self.cq.wait(PATIENCE).unwrap();
        completion.check().map(|()| completion)
    }

    /// What the peer receives from the send that `post` makes.
    fn deliver(&mut self, post: impl FnOnce(&mut QueuePair<Rc, L>)) -> Vec<u8> {
        let inbox = self.inbox.take();
        let inbox = inbox.unwrap_or_else(|| self.peer.pd().alloc_buf(LONGEST_MESSAGE).unwrap());
        self.peer.post_recv(0, inbox).unwrap();
        post(&mut self.qp);
        self.finish().unwrap();
        let mut arrival = self.peer_cq.wait(PATIENCE).unwrap();
        arrival.check().unwrap();
        self.inbox.insert(arrival.take().unwrap()).to_vec()
    }
}

impl Link {
    pub(crate) fn new(rig: &Rig) -> Self {
        Self::with_inline(rig, 16)
    }

    pub(crate) fn with_inline(rig: &Rig, max_inline: u32) -> Self {
        Self::try_new(rig, max_inline).unwrap()
    }

    pub(crate) fn try_new(rig: &Rig, max_inline: u32) -> Result<Self> {
        Self::join(
            rig,
            rig.pd.context().cq_builder(256).own_channel().build()?,
            max_inline,
        )
    }

    pub(crate) fn send(&mut self, payload: impl Payload<Safe>) -> Vec<u8> {
        self.deliver(|qp| qp.post_send(Request::send(payload)).unwrap())
    }

    pub(crate) fn write(&mut self, payload: impl Payload<Safe>, to: RemoteBuf) -> Result<()> {
        self.qp.post_send(Request::write(payload, to))?;
        self.finish().map(drop)
    }

    pub(crate) fn read_into(&mut self, target: BufMut, from: RemoteBuf) -> Result<Vec<u8>> {
        self.qp.post_send(Request::read(target, from))?;
        Ok(self.finish()?.take::<BufMut>().unwrap().to_vec())
    }

    pub(crate) fn read(&mut self, from: RemoteBuf) -> Result<Vec<u8>> {
        self.read_into(self.qp.pd().alloc_buf(from.len())?, from)
    }
}

impl RawLink {
    pub(crate) fn raw(rig: &Rig) -> Self {
        let cq = rig
            .pd
            .context()
            .cq_builder(256)
            .raw()
            .own_channel()
            .build()
            .unwrap();
        Self::join(rig, cq, 0).unwrap()
    }

    pub(crate) fn send(&mut self, entry: Sge) -> Vec<u8> {
        // SAFETY: the adapter only reads, and has finished when this returns.
        self.deliver(|qp| unsafe { qp.post_send(Request::send(entry)) }.unwrap())
    }
}

#[track_caller]
pub(crate) fn assert_says(error: &Error, phrases: &[&str]) {
    let message = error.to_string();
    assert!(
        phrases.iter().all(|phrase| message.contains(phrase)),
        "{message}"
    );
    assert!(!message.contains('\n'), "{message}");
}
