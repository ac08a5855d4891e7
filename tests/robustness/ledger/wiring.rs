//! What the ledger test needs to know of a transport.

use std::time::Duration;

use uverbs::memory::RemoteBuf;
use uverbs::{ConnectOptions, Level, QpControl, Rc, Request, Srd, SrdPeer, Target, Transport};
use uverbs_emulator::{Attachment, Config, Model};

pub(crate) trait Wiring: Transport + Sized {
    /// Whether messages arrive, and sends complete, in the order of posting.
    const IN_ORDER: bool;
    /// Whether its queue pairs can have a shared receive queue, and their CQs be resized.
    const HAS_SRQ_AND_RESIZE: bool;
    /// How many times deeper a CQ must be than for the shallowest of RC's queues.
    const CQ_SCALE: u32;

    /// What a request needs to name the peer.
    type Route;

    /// One of the devices that have this transport.
    fn device(choice: u8) -> Config;

    /// Makes `from` ready to send to `to`.
    fn connect<L: Level, M: Level>(
        from: &QpControl<Self, L>,
        to: &QpControl<Self, M>,
    ) -> Self::Route;

    fn send<P>(route: &Self::Route, payload: P) -> Request<'_, Self, P>;

    fn read<L: Level, P: Target<L>>(
        route: &Self::Route,
        target: P,
        remote: RemoteBuf,
    ) -> Request<'_, Self, P>;
}

impl Wiring for Rc {
    const IN_ORDER: bool = true;
    const HAS_SRQ_AND_RESIZE: bool = true;
    const CQ_SCALE: u32 = 1;

    type Route = ();

    fn device(choice: u8) -> Config {
        const MODELS: [Model; 3] = [Model::Mlx5, Model::MthcaTavor, Model::MthcaArbel];
        let mut config = Config::new(MODELS[usize::from(choice) % MODELS.len()]);
        // The longest message then has four packets.
        (config.attachment, config.mtu) = (Attachment::InfiniBand, 256);
        config
    }

    fn connect<L: Level, M: Level>(from: &QpControl<Self, L>, to: &QpControl<Self, M>) {
        // No timer may start a retransmission.
        let options = ConnectOptions::new().ack_timeout(Duration::from_secs(3600));
        from.connect_with(&to.endpoint().unwrap(), &options.rnr_retry(0))
            .unwrap();
    }

    fn send<P>((): &(), payload: P) -> Request<'_, Self, P> {
        Request::send(payload)
    }

    fn read<L: Level, P: Target<L>>((): &(), target: P, remote: RemoteBuf) -> Request<'_, Self, P> {
        Request::read(target, remote)
    }
}

impl Wiring for Srd {
    const IN_ORDER: bool = false;
    const HAS_SRQ_AND_RESIZE: bool = false;
    const CQ_SCALE: u32 = 8;

    type Route = SrdPeer;

    fn device(choice: u8) -> Config {
        let mut config = Config::new(Model::Efa);
        config.reorder_seed = Some(choice.into());
        config
    }

    fn connect<L: Level, M: Level>(from: &QpControl<Self, L>, to: &QpControl<Self, M>) -> SrdPeer {
        from.peer(&to.endpoint().unwrap()).unwrap()
    }

    fn send<P>(peer: &SrdPeer, payload: P) -> Request<'_, Self, P> {
        peer.send(payload)
    }

    fn read<L: Level, P: Target<L>>(
        peer: &SrdPeer,
        target: P,
        remote: RemoteBuf,
    ) -> Request<'_, Self, P> {
        peer.read(target, remote)
    }
}
