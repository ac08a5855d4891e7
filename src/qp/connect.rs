//! From a new queue pair to a working one, with defaults that work.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use uverbs_abi::verbs::QpType;
use uverbs_providers::Ops;

use super::endpoint::MAX_24_BITS;
use super::lifecycle::{Identity, State};
use super::{Endpoint, QpChanges, QpControl, QpState};
use crate::memory::Access;
use crate::{Address, Connected, Context, Error, ErrorKind, GidEntry, Level, Mtu};
use crate::{PortAttributes, Result, Transport};

/// The Q_Key of datagram queue pairs, unless [`QpBuilder::qkey`](crate::QpBuilder::qkey) sets one.
pub const DEFAULT_QKEY: u32 = 0x1111_1111;

/// 640 µs.
pub(crate) const MIN_RNR_TIMER: u8 = 12;

/// Where a queue pair sits on its device. What the builder left open is settled at first use.
#[derive(Clone, Copy, Debug)]
pub(super) struct Binding {
    pub(super) port: Option<u8>,
    pub(super) gid_index: Option<u32>,
    pub(super) pkey_index: u16,
    pub(super) qkey: u32,
    psn: u32,
}

impl Binding {
    pub(super) fn new() -> Self {
        Self {
            port: None,
            gid_index: None,
            pkey_index: 0,
            qkey: DEFAULT_QKEY,
            psn: 0,
        }
    }

    /// A random start keeps the packets of an earlier connection out of this one.
    pub(super) fn renew_psn(&mut self) {
        self.psn = RandomState::new().hash_one(()) as u32 & MAX_24_BITS;
    }

    pub(super) fn move_to(&mut self, port: u8) {
        if self.port.replace(port).is_some_and(|old| old != port) {
            self.gid_index = None;
        }
    }

    fn settle_port(&mut self, context: &Context) -> Result<PortAttributes> {
        let port = match self.port {
            Some(number) => context.query_port(number)?,
            None => context.default_port()?,
        };
        self.port = Some(port.number());
        Ok(port)
    }

    /// The GID that packets come from.
    pub(super) fn source(&mut self, context: &Context) -> Result<GidEntry> {
        Ok(self.settle(context)?.gid)
    }

    fn settle(&mut self, context: &Context) -> Result<Local> {
        let port = self.settle_port(context)?;
        if let Some(trouble) = port.trouble() {
            let message = format!("{}: {trouble}", context.device().name());
            return Err(Error::new(ErrorKind::InvalidState, message));
        }
        let gid = match self.gid_index {
            Some(index) => context.query_gid(port.number(), index)?,
            None => context.default_gid(port.number())?,
        };
        self.gid_index = Some(gid.index());
        Ok(Local { port, gid })
    }
}

/// This end of a path.
struct Local {
    port: PortAttributes,
    gid: GidEntry,
}

impl Local {
    fn address_of(&self, peer: &Endpoint) -> Result<Address> {
        const SUBNET_PREFIX: std::ops::RangeTo<usize> = ..8;
        let address = Address::new(self.port.number()).lid(peer.lid);
        let (own, theirs) = (self.gid.gid().octets(), peer.gid.octets());
        let has_gid = theirs != [0; 16];
        let same_subnet = !has_gid || own[SUBNET_PREFIX] == theirs[SUBNET_PREFIX];
        if !self.port.requires_gid() && peer.lid != 0 && same_subnet {
            return Ok(address);
        }
        if !has_gid {
            let message = "the peer gave no GID, and cannot be reached without one";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Error::check_limit("the GID index", self.gid.index(), u8::MAX)?;
        Ok(address.gid(peer.gid, self.gid.index() as u8))
    }
}

/// How to [connect](QpControl::connect_with). Only reliable connections have timers and retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct ConnectOptions {
    mtu: Option<Mtu>,
    ack_timeout: Duration,
    pub(crate) retry_count: u8,
    pub(crate) rnr_retry: u8,
    pub(crate) read_depth: u8,
    pub(crate) traffic_class: u8,
    service_level: u8,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            mtu: None,
            ack_timeout: Duration::from_millis(500),
            retry_count: 6,
            rnr_retry: 7,
            read_depth: u8::MAX,
            traffic_class: 0,
            service_level: 0,
        }
    }
}

impl ConnectOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The size of packets, which both ends must agree on. The default is the smaller port's.
    pub fn mtu(mut self, mtu: Mtu) -> Self {
        self.mtu = Some(mtu);
        self
    }

    /// The wait for an acknowledgement, rounded up to 4.096 µs times a power of two. The default
    /// is half a second.
    pub fn ack_timeout(mut self, timeout: Duration) -> Self {
        self.ack_timeout = timeout;
        self
    }

    /// How often an unanswered packet is sent again, up to 7.
    ///
    /// The default is 6, since rxe takes 7 to mean for ever.
    pub fn retry_count(mut self, count: u8) -> Self {
        self.retry_count = count;
        self
    }

    /// How often a message is sent again when the peer has no receive. The default, 7, is for ever.
    pub fn rnr_retry(mut self, count: u8) -> Self {
        self.rnr_retry = count;
        self
    }

    /// The most reads and atomics to have outstanding. The default is what both ends can do.
    pub fn read_depth(mut self, depth: u8) -> Self {
        self.read_depth = depth;
        self
    }

    /// The traffic class: on RoCE v2, the DSCP and ECN bits. The default is 0.
    pub fn traffic_class(mut self, class: u8) -> Self {
        self.traffic_class = class;
        self
    }

    /// The service level, which is the priority on Ethernet. The default is 0.
    pub fn service_level(mut self, level: u8) -> Self {
        self.service_level = level;
        self
    }

    pub(crate) fn timeout_exponent(&self) -> u8 {
        const UNIT_NANOS: u128 = 4096;
        let wanted = self.ack_timeout.as_nanos();
        (1..31).find(|&n| UNIT_NANOS << n >= wanted).unwrap_or(31)
    }

    /// The drivers cut these to their width without a word.
    pub(crate) fn check(&self) -> Result<()> {
        Error::check_limit("the retry count", self.retry_count, 7u8)?;
        Error::check_limit("the RNR retry count", self.rnr_retry, 7u8)?;
        Error::check_limit("the service level", self.service_level, 15u8)
    }
}

/// A device's limit on outstanding reads, as the attribute can hold it.
pub(crate) fn read_limit(limit: u32) -> u8 {
    limit.min(128) as u8
}

impl<L: Level> Identity<L> {
    /// All that the adapter can do: it is a region's own rights that protect it.
    fn peer_access(&self) -> Access {
        let has = |ops| self.ops.intersects(ops);
        let mut access = Access::REMOTE_WRITE;
        access.set(Access::REMOTE_READ, has(Ops::READ));
        access.set(Access::REMOTE_ATOMIC, has(Ops::FETCH_ADD));
        access.set(
            Access::FLUSH_GLOBAL | Access::FLUSH_PERSISTENT,
            has(Ops::FLUSH),
        );
        access
    }

    fn init(&self, state: &mut State<L>) -> Result<()> {
        let port = state.binding.settle_port(self.context())?.number();
        let Binding { qkey, psn, .. } = state.binding;
        let changes = QpChanges::new()
            .state(QpState::Init)
            .port(port)
            .pkey_index(state.binding.pkey_index);
        if self.transport != QpType::Ud {
            return state.modify(self, &changes.access(self.peer_access()));
        }
        state.modify(self, &changes.qkey(qkey))?;
        state.modify(self, &QpChanges::new().state(QpState::ReadyToReceive))?;
        state.modify(
            self,
            &QpChanges::new().state(QpState::ReadyToSend).send_psn(psn),
        )
    }
}

impl<T: Transport, L: Level> QpControl<T, L> {
    /// Takes the queue pair out of the reset state, as building it does: receives can then be
    /// posted, and a datagram queue pair is ready.
    pub fn init(&self) -> Result<()> {
        let shared = self.shared();
        shared.identity.init(&mut *shared.lock()?)
    }

    /// What a peer needs to reach this queue pair. A reset gives it a new PSN.
    ///
    /// Fails if the port is not active.
    pub fn endpoint(&self) -> Result<Endpoint> {
        let (context, mut state) = (self.pd().context(), self.shared().lock()?);
        let local = state.binding.settle(context)?;
        Ok(Endpoint {
            gid: local.gid.gid(),
            lid: local.port.lid(),
            qp_number: self.number(),
            psn: state.binding.psn,
            mtu: local.port.active_mtu(),
            read_depth: read_limit(context.attributes().max_qp_rd_atom()),
        })
    }

    /// The way from this queue pair's port and GID to `peer`, for
    /// [`create_ah`](crate::ProtectionDomain::create_ah).
    pub fn address_of(&self, peer: &Endpoint) -> Result<Address> {
        let mut state = self.shared().lock()?;
        state.binding.settle(self.pd().context())?.address_of(peer)
    }
}

impl<T: Connected, L: Level> QpControl<T, L> {
    /// Makes the queue pair ready to exchange messages with `peer`, which must do the same.
    ///
    /// No packet is sent, so success does not show that the peer is there.
    pub fn connect(&self, peer: &Endpoint) -> Result<()> {
        self.connect_with(peer, &ConnectOptions::default())
    }

    /// Like [`connect`](Self::connect), with other than the default options.
    pub fn connect_with(&self, peer: &Endpoint, options: &ConnectOptions) -> Result<()> {
        peer.check()?;
        options.check()?;
        let (qp, mut state) = (&self.shared().identity, self.shared().lock()?);
        state.check_usable()?;
        match state.set {
            QpState::Reset => qp.init(&mut state)?,
            QpState::Init => {}
            other => {
                let message = format!("the queue pair is in state {other}: reset it to connect");
                return Err(Error::new(ErrorKind::InvalidState, message));
            }
        }
        let local = state.binding.settle(qp.context())?;
        let address = (local.address_of(peer)?)
            .traffic_class(options.traffic_class)
            .service_level(options.service_level);

        let mut receive = QpChanges::new()
            .state(QpState::ReadyToReceive)
            .address(&address)
            .path_mtu(options.mtu.unwrap_or(local.port.active_mtu().min(peer.mtu)))
            .peer_qp_number(peer.qp_number)
            .recv_psn(peer.psn);
        let mut send = QpChanges::new()
            .state(QpState::ReadyToSend)
            .send_psn(state.binding.psn);
        if qp.transport == QpType::Rc {
            let device = qp.context().attributes();
            let own_limit = read_limit(device.max_qp_init_rd_atom());
            receive = receive
                .peer_read_depth(read_limit(device.max_qp_rd_atom()))
                .min_rnr_timer(MIN_RNR_TIMER);
            send = send
                .timeout(options.timeout_exponent())
                .retry_count(options.retry_count)
                .rnr_retry(options.rnr_retry)
                .read_depth(options.read_depth.min(peer.read_depth).min(own_limit));
        }
        state.modify(qp, &receive)?;
        state.modify(qp, &send)
    }
}
