//! A queue pair of the transport that the command line chose, and its way to the peer.

use anyhow::{Context, Result};
use uverbs::{
    AddressHandle, Buffers, ConnectOptions, Endpoint, Mtu, QpBuilder, QueuePair, Rc, Request, Srd,
    SrdPeer, Uc, Ud,
};

use super::options::Transport;

/// The Q_Key that `ibv_ud_pingpong` sends and expects.
const QKEY: u32 = 0x1111_1111;

pub(super) enum Link {
    Rc(QueuePair<Rc>),
    Uc(QueuePair<Uc>),
    /// With the peer's address and QP number, once they are known.
    Ud(QueuePair<Ud>, Option<(AddressHandle, u32)>),
    Srd(QueuePair<Srd>, Option<SrdPeer>),
}

impl Link {
    pub(super) fn new(builder: QpBuilder, transport: Transport) -> Result<Self> {
        Ok(match transport {
            Transport::Rc => Self::Rc(builder.build()?),
            Transport::Uc => Self::Uc(builder.build()?),
            Transport::Ud => Self::Ud(builder.qkey(QKEY).build()?, None),
            Transport::Srd => Self::Srd(builder.build()?, None),
        })
    }

    pub(super) fn endpoint(&self) -> uverbs::Result<Endpoint> {
        match self {
            Self::Rc(qp) => qp.endpoint(),
            Self::Uc(qp) => qp.endpoint(),
            Self::Ud(qp, _) => qp.endpoint(),
            Self::Srd(qp, _) => qp.endpoint(),
        }
    }

    pub(super) fn connect(
        &mut self,
        peer: &Endpoint,
        mtu: Mtu,
        service_level: u8,
    ) -> uverbs::Result<()> {
        let options = ConnectOptions::new().mtu(mtu).service_level(service_level);
        match self {
            Self::Rc(qp) => qp.connect_with(peer, &options),
            Self::Uc(qp) => qp.connect_with(peer, &options),
            Self::Ud(qp, destination) => {
                let address = qp.address_of(peer)?.service_level(service_level);
                *destination = Some((qp.pd().create_ah(&address)?, peer.qp_number()));
                Ok(())
            }
            Self::Srd(qp, destination) => qp.peer(peer).map(|peer| *destination = Some(peer)),
        }
    }

    pub(super) fn send(&mut self, message: Buffers) -> Result<()> {
        Ok(match self {
            Self::Rc(qp) => qp.post_send(Request::send(message)),
            Self::Uc(qp) => qp.post_send(Request::send(message)),
            Self::Ud(qp, destination) => {
                let (address, qp_number) = destination.as_ref().context("there is no peer yet")?;
                qp.post_send(Request::send_to(message, address, *qp_number, QKEY))
            }
            Self::Srd(qp, peer) => {
                qp.post_send(peer.as_ref().context("there is no peer yet")?.send(message))
            }
        }?)
    }

    pub(super) fn expect(&mut self, landing: Buffers) -> Result<()> {
        Ok(match self {
            Self::Rc(qp) => qp.post_recv(0, landing),
            Self::Uc(qp) => qp.post_recv(0, landing),
            Self::Ud(qp, _) => qp.post_recv(0, landing),
            Self::Srd(qp, _) => qp.post_recv(0, landing),
        }?)
    }
}
