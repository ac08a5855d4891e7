//! The state and attributes of a queue pair, as far as the protocol depends on them.

use std::time::Duration;

use uverbs_abi::verbs::QpState;

use crate::link::Path;

/// The state of a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// Holds no work.
    #[default]
    Reset,
    /// Takes receive requests, but no packets.
    Init,
    /// Ready to receive.
    Rtr,
    /// Ready to send.
    Rts,
    /// Finishes the sends that it has begun, and begins no more.
    Sqd,
    /// An unreliable queue pair's send failed: it flushes sends, and still receives.
    Sqe,
    /// Flushes everything.
    Error,
}

const STATES: [(QpState, State); 7] = [
    (QpState::Reset, State::Reset),
    (QpState::Init, State::Init),
    (QpState::Rtr, State::Rtr),
    (QpState::Rts, State::Rts),
    (QpState::Sqd, State::Sqd),
    (QpState::Sqe, State::Sqe),
    (QpState::Err, State::Error),
];

impl From<State> for QpState {
    fn from(state: State) -> Self {
        let pair = STATES.iter().find(|pair| pair.1 == state);
        pair.map_or(Self::Err, |pair| pair.0)
    }
}

impl From<QpState> for State {
    fn from(state: QpState) -> Self {
        let pair = STATES.iter().find(|pair| pair.0 == state);
        pair.map_or(Self::Error, |pair| pair.1)
    }
}

/// What `modify_qp` sets. Timers and retry counts have their InfiniBand encodings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    /// The state.
    pub state: State,
    /// Whether peers may write.
    pub remote_write: bool,
    /// Whether peers may read.
    pub remote_read: bool,
    /// Whether peers may use atomics.
    pub remote_atomic: bool,
    /// The Q_Key of a UD queue pair.
    pub qkey: u32,
    /// The way to a connection's peer.
    pub path: Path,
    /// The path MTU of a connection, in bytes. Datagrams use the port's.
    pub mtu: u32,
    /// The peer's queue pair.
    pub dest_qp: u32,
    /// The next PSN expected. Takes effect from INIT to RTR.
    pub rq_psn: u32,
    /// The next PSN sent. Takes effect from RTR to RTS.
    pub sq_psn: u32,
    /// How many reads and atomics may be outstanding at the peer.
    pub max_rd_atomic: u8,
    /// How many the peer may have outstanding here.
    pub max_dest_rd_atomic: u8,
    /// How long a peer waits after finding no receive request.
    pub min_rnr_timer: u8,
    /// How long to wait for an acknowledgement: 4.096 µs × 2^`timeout`, or for ever at 0.
    pub timeout: u8,
    /// How often to resend without an answer.
    pub retry_count: u8,
    /// How often to resend to a peer without a receive request, or for ever at 7.
    pub rnr_retry: u8,
}

impl Attributes {
    /// The time that `timeout` stands for.
    pub(super) fn ack_timeout(&self) -> Option<Duration> {
        (self.timeout != 0).then(|| Duration::from_nanos(4096 << self.timeout.min(31)))
    }
}
