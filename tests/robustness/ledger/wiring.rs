//! What the ledger test needs to know of a transport.

use std::time::Duration;

use uverbs::memory::RemoteBuf;
use uverbs::{ConnectOptions, Level, QpControl, Rc, Request, Target, Transport};
use uverbs_emulator::{Attachment, Config, Model};

pub(crate) trait Wiring: Transport + Sized {
    /// Whether messages arrive, and sends complete, in the order of posting.
    const IN_ORDER: bool;
    /// Whether its queue pairs can have a shared receive queue, and their CQs be resized.
    const HAS_SRQ_AND_RESIZE: bool;

    /// What a request needs to name the peer.
    type Route;

    /// One of the devices that have this transport, on a link that stays in the process.
    fn device(choice: u8) -> Config;

    /// Makes `from` ready to send to `to`. No timer may start a retransmission.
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

    type Route = ();

    fn device(choice: u8) -> Config {
        const MODELS: [Model; 3] = [Model::Mlx5, Model::MthcaTavor, Model::MthcaArbel];
        let mut config = Config::new(MODELS[usize::from(choice) % MODELS.len()]);
        // The longest message then has four packets.
        (config.attachment, config.mtu) = (Attachment::InfiniBand, 256);
        config
    }

    fn connect<L: Level, M: Level>(from: &QpControl<Self, L>, to: &QpControl<Self, M>) {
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
