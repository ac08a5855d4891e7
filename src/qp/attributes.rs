//! A queue pair's attributes: those to change, those that it has, and its sizes.

use std::fmt;

use uverbs_abi::verbs::{self as abi, ModifyQp, QpAttrMask as Mask, QueryQpResp};

use crate::memory::Access;
use crate::{Address, Gid, Mtu};

/// The state of a queue pair.
#[doc(alias = "ibv_qp_state")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum QpState {
    /// Bound to no port. Nothing can be posted.
    Reset,
    /// Receives can be posted, but nothing arrives yet.
    Init,
    /// Messages arrive.
    #[doc(alias = "RTR")]
    ReadyToReceive,
    /// Fully working.
    #[doc(alias = "RTS")]
    ReadyToSend,
    /// Send requests that have begun finish, and the others wait.
    #[doc(alias = "SQD")]
    SendDraining,
    /// An unreliable send failed, and later ones are flushed. Messages still arrive.
    #[doc(alias = "SQE")]
    SendError,
    /// All requests are flushed.
    Error,
}

impl QpState {
    const PAIRS: [(Self, abi::QpState); 7] = [
        (Self::Reset, abi::QpState::Reset),
        (Self::Init, abi::QpState::Init),
        (Self::ReadyToReceive, abi::QpState::Rtr),
        (Self::ReadyToSend, abi::QpState::Rts),
        (Self::SendDraining, abi::QpState::Sqd),
        (Self::SendError, abi::QpState::Sqe),
        (Self::Error, abi::QpState::Err),
    ];

    pub(super) fn raw(self) -> abi::QpState {
        Self::PAIRS[self as usize].1
    }

    pub(super) fn from_raw(code: u8) -> Option<Self> {
        let pair = Self::PAIRS.into_iter().find(|(_, raw)| raw.raw() == code);
        pair.map(|(state, _)| state)
    }
}

impl fmt::Display for QpState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Reset => "RESET",
            Self::Init => "INIT",
            Self::ReadyToReceive => "RTR",
            Self::ReadyToSend => "RTS",
            Self::SendDraining => "SQD",
            Self::SendError => "SQE",
            Self::Error => "ERR",
        })
    }
}

/// The attributes to set in one [`modify`](crate::QpControl::modify).
///
/// Timers are in the protocol's own encodings. [`connect`](crate::QpControl::connect) is the easy
/// way to make the usual changes.
#[doc(alias = "ibv_qp_attr")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct QpChanges(pub(super) ModifyQp);

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($arg:ident: $type:ty): $mask:ident, $field:ident = $value:expr;)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $arg: $type) -> Self {
            self.0.attr_mask |= Mask::$mask.bits();
            self.0.$field = $value;
            self
        }
    )+};
}

impl QpChanges {
    /// No changes.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The state to move to.
        state(state: QpState): STATE, qp_state = state.raw().raw();
        /// The local port.
        port(port: u8): PORT, port_num = port;
        /// The entry of the port's partition table.
        pkey_index(index: u16): PKEY_INDEX, pkey_index = index;
        /// What the peer may do through this queue pair, to memory that allows it too.
        access(access: Access): ACCESS_FLAGS, qp_access_flags = access.bits();
        /// The key that incoming datagrams must carry.
        qkey(qkey: u32): QKEY, qkey = qkey;
        /// The way to the peer.
        address(address: &Address): AV, dest = address.qp_dest();
        /// The size of packets.
        path_mtu(mtu: Mtu): PATH_MTU, path_mtu = mtu.code();
        /// The number of the peer's queue pair.
        peer_qp_number(number: u32): DEST_QPN, dest_qp_num = number;
        /// The first packet sequence number to expect.
        recv_psn(psn: u32): RQ_PSN, rq_psn = psn;
        /// The first packet sequence number to send.
        send_psn(psn: u32): SQ_PSN, sq_psn = psn;
        /// How many reads and atomics this end may have outstanding.
        #[doc(alias = "max_rd_atomic")]
        read_depth(depth: u8): MAX_QP_RD_ATOMIC, max_rd_atomic = depth;
        /// How many reads and atomics the peer may have outstanding.
        #[doc(alias = "max_dest_rd_atomic")]
        peer_read_depth(depth: u8): MAX_DEST_RD_ATOMIC, max_dest_rd_atomic = depth;
        /// The wait for an acknowledgement, as 4.096 µs × 2^`exponent`; 0 is for ever.
        timeout(exponent: u8): TIMEOUT, timeout = exponent;
        /// How often an unanswered packet is sent again, up to 7.
        retry_count(count: u8): RETRY_CNT, retry_cnt = count;
        /// How often a message is sent again when the peer has no receive; 7 is for ever.
        rnr_retry(count: u8): RNR_RETRY, rnr_retry = count;
        /// How long the peer should wait when there is no receive: 1 (10 µs) to 31 (492 ms).
        min_rnr_timer(code: u8): MIN_RNR_TIMER, min_rnr_timer = code;
        /// Whether to raise an event once the send queue has drained.
        notify_drained(notify: bool): EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify = notify.into();
    }

    /// Any changes. The handle is ignored.
    pub(crate) fn from_raw(raw: ModifyQp) -> Self {
        Self(raw)
    }

    pub(super) fn mask(&self) -> Mask {
        Mask::from_bits_retain(self.0.attr_mask)
    }

    pub(super) fn new_state(&self) -> Option<QpState> {
        QpState::from_raw(self.0.qp_state).filter(|_| self.mask().contains(Mask::STATE))
    }
}

/// What a [`query`](crate::QpControl::query) found. Timers are encoded as in [`QpChanges`].
#[derive(Clone, Copy, Debug)]
pub struct QpAttributes(pub(super) QueryQpResp);

macro_rules! getters {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $field:ident;)+) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> $type {
            self.0.$field
        }
    )+};
}

impl QpAttributes {
    /// The state.
    pub fn state(&self) -> QpState {
        QpState::from_raw(self.0.qp_state).unwrap_or(QpState::Error)
    }

    /// The size of packets, once it is set.
    pub fn path_mtu(&self) -> Option<Mtu> {
        Mtu::from_code(self.0.path_mtu)
    }

    /// What the peer may do.
    pub fn access(&self) -> Access {
        Access::from_bits_truncate(self.0.qp_access_flags)
    }

    /// The peer's GID, if packets carry one.
    pub fn peer_gid(&self) -> Option<Gid> {
        (self.0.dest.is_global != 0).then(|| self.0.dest.dgid.into())
    }

    /// The peer's LID.
    pub fn peer_lid(&self) -> u16 {
        self.0.dest.dlid
    }

    getters! {
        /// The local port.
        port: u8 = port_num;
        /// The entry of the port's partition table.
        pkey_index: u16 = pkey_index;
        /// The key that incoming datagrams must carry.
        qkey: u32 = qkey;
        /// The number of the peer's queue pair.
        peer_qp_number: u32 = dest_qp_num;
        /// The packet sequence number to expect.
        recv_psn: u32 = rq_psn;
        /// The packet sequence number to send.
        send_psn: u32 = sq_psn;
        /// How many reads and atomics this end may have outstanding.
        read_depth: u8 = max_rd_atomic;
        /// How many reads and atomics the peer may have outstanding.
        peer_read_depth: u8 = max_dest_rd_atomic;
        /// The wait for an acknowledgement.
        timeout: u8 = timeout;
        /// How often an unanswered packet is sent again.
        retry_count: u8 = retry_cnt;
        /// How often a message is sent again when the peer has no receive.
        rnr_retry: u8 = rnr_retry;
        /// How long the peer should wait when there is no receive.
        min_rnr_timer: u8 = min_rnr_timer;
    }

    /// The kernel's whole answer.
    pub(crate) fn raw(&self) -> &QueryQpResp {
        &self.0
    }
}

/// What a queue pair's queues hold.
#[doc(alias = "ibv_qp_cap")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct QpLimits {
    /// Outstanding send requests.
    pub send_depth: u32,
    /// Outstanding receive requests.
    pub recv_depth: u32,
    /// Buffers or entries in a send request.
    pub max_send_sge: u32,
    /// Buffers or entries in a receive request.
    pub max_recv_sge: u32,
    /// Bytes of inline data in a request.
    pub max_inline: u32,
    /// Those of them that the adapter takes directly, and not from a bounce buffer.
    pub native_inline: u32,
}
