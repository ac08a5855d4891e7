//! One end's queues: setting them up, and sending or awaiting one message.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use uverbs::{
    CompletionQueue, Context, Endpoint, ErrorKind, LinkLayer, Mtu, PortAttributes,
    SharedReceiveQueue,
};

use super::greeting::Greeting;
use super::link::Link;
use super::mailbox::{Mailbox, Tray};
use super::options::{Args, Transport};

const DEFAULT_MTU: Mtu = Mtu::Bytes1024;

/// A message that has come.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) time: Instant,
    /// The adapter's clock, if it was asked for.
    pub(super) timestamp: Option<u64>,
}

pub(super) struct Station<'a> {
    args: &'a Args,
    port: PortAttributes,
    link: Link,
    srq: Option<SharedReceiveQueue>,
    cq: CompletionQueue,
    mailbox: Mailbox,
    /// Whether a send has yet to complete.
    sending: bool,
    /// A message that nobody has asked for yet.
    arrived: Option<Arrival>,
}

impl<'a> Station<'a> {
    /// Makes the queues, and posts the receives.
    pub(super) fn new(context: &Context, args: &'a Args) -> Result<Self> {
        let port = args.ib_port.map_or_else(
            || context.default_port(),
            |number| context.query_port(number),
        )?;
        check_sizes(&port, args)?;
        let pd = context.alloc_pd()?;

        let mut cq = context.cq_builder(args.rx_depth.saturating_add(1));
        if args.events {
            cq = cq.own_channel();
        }
        if args.timestamps {
            cq = cq.timestamps();
        }
        let cq = cq.build()?;

        let srq = args
            .srq
            .then(|| pd.create_srq(args.rx_depth, 1))
            .transpose()?;
        let mut qp = pd
            .qp_builder(&cq)
            .port(port.number())
            .send_depth(1)
            .max_inline(0);
        qp = match &srq {
            Some(srq) => qp.srq(srq),
            None => qp.recv_depth(args.rx_depth),
        };
        if let Some(index) = args.gid_index {
            qp = qp.gid_index(index);
        }
        let link = Link::new(qp, args.transport)?;

        let mailbox = Mailbox::new(&pd, args)?;
        let mut station = Self {
            args,
            port,
            link,
            srq,
            cq,
            mailbox,
            sending: false,
            arrived: None,
        };
        (0..args.rx_depth).try_for_each(|_| station.post_receive())?;
        Ok(station)
    }

    pub(super) fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    pub(super) fn greeting(&self) -> Result<Greeting> {
        let endpoint = self.link.endpoint()?;
        // A stock peer takes any GID as the order to route by it.
        let routed =
            self.port.requires_gid() || endpoint.lid() == 0 || self.args.gid_index.is_some();
        Ok(Greeting {
            lid: endpoint.lid(),
            qp_number: endpoint.qp_number(),
            psn: endpoint.psn(),
            gid: if routed {
                endpoint.gid().octets()
            } else {
                [0; 16]
            },
        })
    }

    pub(super) fn connect(&mut self, peer: &Greeting) -> Result<()> {
        ensure!(
            self.port.link_layer() != LinkLayer::Ethernet || peer.gid != [0; 16],
            "the peer named no GID, which RoCE needs; start it with -g"
        );
        let endpoint = Endpoint::new(peer.gid.into(), peer.lid, peer.qp_number, peer.psn);
        let mtu = self
            .args
            .mtu
            .unwrap_or(DEFAULT_MTU.min(self.port.active_mtu()));
        Ok(self.link.connect(&endpoint, mtu, self.args.service_level)?)
    }

    /// Starts sending a message, and returns when that was.
    pub(super) fn send(&mut self, tray: Tray) -> Result<Instant> {
        let message = self.mailbox.message(tray)?;
        let start = Instant::now();
        self.link.send(message)?;
        self.sending = true;
        Ok(start)
    }

    /// Waits until the last send has completed, and a message is in the inbox.
    pub(super) fn receive(&mut self) -> Result<Arrival> {
        self.finish_sending()?;
        loop {
            if let Some(arrival) = self.arrived.take() {
                self.post_receive()?;
                return Ok(arrival);
            }
            self.take_completion()?;
        }
    }

    pub(super) fn finish_sending(&mut self) -> Result<()> {
        while self.sending {
            self.take_completion()?;
        }
        Ok(())
    }

    fn take_completion(&mut self) -> Result<()> {
        let completion = match self.cq.wait(self.args.timeout()) {
            Err(error) if error.kind() == ErrorKind::TimedOut => bail!(
                "the peer has been silent for {} s: it has gone, a message was lost, or its -n, -m or --transport differs",
                self.args.timeout().as_secs()
            ),
            other => other?,
        };
        completion.check()?;
        if completion.operation().is_recv() {
            let time = Instant::now();
            self.mailbox.check_length(completion.byte_len())?;
            let timestamp = self.args.timestamps.then(|| completion.timestamp());
            let earlier = self.arrived.replace(Arrival { time, timestamp });
            ensure!(
                earlier.is_none(),
                "the peer sent again without waiting for an answer"
            );
        } else {
            self.sending = false;
        }
        Ok(())
    }

    fn post_receive(&mut self) -> Result<()> {
        let landing = self.mailbox.landing()?;
        match &mut self.srq {
            Some(srq) => Ok(srq.post(0, landing)?),
            None => self.link.expect(landing),
        }
    }
}

/// Refuses what the port can't carry, before anything is allocated or a peer is kept waiting.
fn check_sizes(port: &PortAttributes, args: &Args) -> Result<()> {
    let (number, active) = (port.number(), port.active_mtu());
    let (limit, what) = match args.transport {
        Transport::Ud => (active.bytes(), "datagram"),
        _ => (port.max_message_size(), "message"),
    };
    let size = args.size();
    ensure!(
        size <= limit as usize,
        "the size is {size} bytes, but port {number}'s limit for a {what} is {limit}"
    );
    if let Some(mtu) = args.mtu.filter(|&mtu| mtu > active) {
        bail!(
            "the path MTU is {}, but port {number}'s is {}",
            mtu.bytes(),
            active.bytes()
        );
    }
    Ok(())
}
