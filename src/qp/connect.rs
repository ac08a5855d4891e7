//! From a new queue pair to a working one, with defaults that work.

use uverbs_abi::verbs::QpType;
use uverbs_providers::{Ops, Quirks};

use super::binding::Binding;
use super::identity::Identity;
use super::lifecycle::State;
use super::{ConnectOptions, Endpoint, QpChanges, QpControl, QpState};
use crate::memory::Access;
use crate::{Address, Connected, Error, ErrorKind, Level, Result, Transport};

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
        if !matches!(self.transport, QpType::Ud | QpType::Driver) {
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
    /// No packet is sent, so success does not show that the peer is there. On iWARP it fails: only
    /// [`cm`](crate::cm) can connect there.
    pub fn connect(&self, peer: &Endpoint) -> Result<()> {
        self.connect_with(peer, &ConnectOptions::default())
    }

    /// Like [`connect`](Self::connect), with other than the default options.
    pub fn connect_with(&self, peer: &Endpoint, options: &ConnectOptions) -> Result<()> {
        peer.check()?;
        options.check()?;
        let (qp, mut state) = (&self.shared().identity, self.shared().lock()?);
        state.check_usable()?;
        if qp.has(Quirks::IWARP) {
            let advice = "iWARP runs over a TCP connection that the kernel makes: use `uverbs::cm`";
            return Err(Error::unsupported("connecting by endpoint").with_advice(advice));
        }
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
            .service_level(options.service_level)
            .flow_label(options.flow_label.unwrap_or(0));
        let address = options
            .hop_limit
            .map_or(address, |hops| address.hop_limit(hops));

        let mut receive = QpChanges::new()
            .state(QpState::ReadyToReceive)
            .address(&address)
            .path_mtu(options.mtu.unwrap_or(local.port.active_mtu().min(peer.mtu)))
            .peer_qp_number(peer.qp_number)
            .recv_psn(peer.psn);
        let mut send = QpChanges::new()
            .state(QpState::ReadyToSend)
            .send_psn(state.binding.psn);
        if qp.transport != QpType::Uc {
            let device = qp.context().attributes();
            let own_limit = read_limit(device.max_qp_init_rd_atom());
            receive = receive
                .peer_read_depth(read_limit(device.max_qp_rd_atom()))
                .min_rnr_timer(options.min_rnr_timer);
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
