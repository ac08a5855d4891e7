//! The handshake, and the changes that it asks of the queue pair.
//!
//! ```text
//! connect --REQ--> request event
//!                  QP ready, accept
//! response event <--REP--
//! QP ready, accept --RTU--> established event
//! ```
//!
//! On iWARP the kernel makes each queue pair ready itself, and both sides get an established event.

use std::os::fd::{AsFd, BorrowedFd};

use uverbs_abi::cm::{self, ConnParam, Event, EventKind, PrivateData};
use uverbs_abi::verbs::QpState;
use uverbs_providers::Quirks;

use super::ConnectError;
use super::error::{nobody_listens, peer_gave_up};
use super::id::Id;
use super::local::Local;
use super::route::{failure, private_data};
use crate::qp::read_limit;
use crate::{Error, ErrorKind, Mtu, QpChanges, Result};

/// iWARP gives errnos as its reasons.
const IWARP_REJECT_BY_CONSUMER: u32 = (-libc::ECONNRESET).cast_unsigned();
const IWARP_REJECT_NO_LISTENER: u32 = (-libc::ECONNREFUSED).cast_unsigned();

/// How many reads and atomics may be outstanding, each way.
#[derive(Clone, Copy)]
struct Depths {
    served: u8,
    issued: u8,
}

impl Depths {
    fn of(local: &Local) -> Self {
        let device = local.qp.context().attributes();
        Self {
            served: read_limit(device.max_qp_rd_atom()),
            issued: read_limit(device.max_qp_init_rd_atom()).min(local.options.read_depth),
        }
    }
}

/// The conversation with one peer. Nothing blocks: the descriptor is readable when there is news.
#[derive(Debug)]
pub(super) struct Exchange {
    id: Id,
    /// What came with the peer's request or response.
    pub(super) peer_ece: cm::Ece,
    accepted: bool,
    ended: bool,
}

impl Exchange {
    pub(super) fn new(id: Id) -> Self {
        Self {
            id,
            peer_ece: cm::Ece::default(),
            accepted: false,
            ended: false,
        }
    }

    /// Takes the queue pair to ready-to-send, on the manager's path and with our own options.
    fn make_ready(&self, local: &Local) -> Result<Depths> {
        let limits = Depths::of(local);
        let change = |state| self.id.qp_change(state).map_err(or_gave_up);
        let (init, mut receive, mut send) = (
            change(QpState::Init)?,
            change(QpState::Rtr)?,
            change(QpState::Rts)?,
        );
        receive.max_dest_rd_atomic = receive.max_dest_rd_atomic.min(limits.served);
        let (options, path) = (&local.options, &mut receive.dest);
        path.hop_limit = options.hop_limit.unwrap_or(path.hop_limit);
        path.flow_label = options.flow_label.unwrap_or(path.flow_label);
        // An emulated network has no routes to decide these.
        if local.qp.context().device().is_emulated() {
            path.sl = options.service_level;
            if options.traffic_class != 0 {
                path.traffic_class = options.traffic_class;
            }
            receive.path_mtu = options.mtu.map_or(receive.path_mtu, Mtu::code);
        }
        receive.min_rnr_timer = options.min_rnr_timer;
        send.max_rd_atomic = send.max_rd_atomic.min(limits.issued);
        send.timeout = options.timeout_exponent();
        send.retry_cnt = options.retry_count;
        send.rnr_retry = options.rnr_retry;
        local.qp.modify(&QpChanges::from_raw(init))?;
        local.offer_ece(self.peer_ece)?;
        for change in [receive, send] {
            local.qp.modify(&QpChanges::from_raw(change))?;
        }
        Ok(Depths {
            served: receive.max_dest_rd_atomic,
            issued: send.max_rd_atomic,
        })
    }

    fn rejection(&self, event: &Event) -> ConnectError {
        match event.status {
            _ if self.accepted => peer_gave_up().into(),
            cm::REJECT_BY_CONSUMER | IWARP_REJECT_BY_CONSUMER => {
                ConnectError::rejected(&private_data(&event.param.conn, cm::REJECT_DATA_SIZE))
            }
            cm::REJECT_NO_LISTENER | IWARP_REJECT_NO_LISTENER => nobody_listens().into(),
            reason => {
                let message =
                    format!("the peer's connection manager refused, with reason {reason}");
                Error::new(ErrorKind::Rejected, message).into()
            }
        }
    }

    /// Sends a request.
    pub(super) fn request(&mut self, local: &Local, data: &[u8]) -> Result<()> {
        self.id
            .connect(parameters(local, Depths::of(local), data), local.ece())
    }

    /// Makes the queue pair ready, and accepts the peer's request.
    pub(super) fn accept(&mut self, local: &Local, data: &[u8]) -> Result<()> {
        let depths = match is_iwarp(local) {
            true => Depths::of(local),
            false => self.make_ready(local)?,
        };
        self.accepted = true;
        // The response repeats the request's vendor.
        let ece = cm::Ece {
            vendor_id: self.peer_ece.vendor_id,
            ..local.ece()
        };
        self.id
            .accept(parameters(local, depths, data), ece)
            .map_err(or_gave_up)
    }

    /// Rejects the peer's request, unless it has given up already.
    pub(super) fn reject(&mut self, data: &[u8]) {
        let _ = self.id.reject(data);
    }

    /// Follows up a request or an acceptance. Once both queue pairs are ready, gives the private
    /// data that came with the peer's acceptance, if it was the peer that accepted.
    pub(super) fn advance(&mut self, local: &Local) -> Result<Option<Vec<u8>>, ConnectError> {
        let Some((kind, event)) = self.id.next_event()? else {
            return Ok(None);
        };
        let answer = || private_data(&event.param.conn, cm::ACCEPT_DATA_SIZE);
        match kind {
            EventKind::ConnectResponse => {
                self.peer_ece = event.ece;
                self.make_ready(local)?;
                self.id
                    .accept(ConnParam::default(), cm::Ece::default())
                    .map_err(or_gave_up)?;
                Ok(Some(answer()))
            }
            // A peer can be done with the connection before its confirmation has got through.
            EventKind::Established | EventKind::Disconnected => {
                self.ended = kind == EventKind::Disconnected;
                if is_iwarp(local) {
                    // This only opens the send queue. It fails if the peer has left already.
                    let _ = local
                        .qp
                        .modify(&QpChanges::new().state(crate::QpState::ReadyToSend));
                }
                Ok(Some(if self.accepted { Vec::new() } else { answer() }))
            }
            EventKind::Rejected => Err(self.rejection(&event)),
            _ => Err(failure(kind, &event).into()),
        }
    }

    /// Whether the peer has ended the connection.
    pub(super) fn has_ended(&mut self) -> Result<bool> {
        while let Some((kind, _)) = self.id.next_event()? {
            self.ended |= kind != EventKind::Established;
        }
        Ok(self.ended)
    }

    /// Ends the connection, or confirms that the peer has.
    pub(super) fn end(&mut self) {
        // It fails where there is no connection to end.
        let _ = self.id.disconnect();
    }
}

impl AsFd for Exchange {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.id.as_fd()
    }
}

fn is_iwarp(local: &Local) -> bool {
    local.qp.context().quirks().contains(Quirks::IWARP)
}

fn parameters(local: &Local, depths: Depths, data: &[u8]) -> ConnParam {
    ConnParam {
        qp_num: local.qp.number(),
        qkey: 0,
        private_data: PrivateData::new(data),
        private_data_len: data.len() as u8,
        srq: local.qp.has_srq().into(),
        responder_resources: depths.served,
        initiator_depth: depths.issued,
        flow_control: 0,
        retry_count: local.options.retry_count,
        rnr_retry_count: local.options.rnr_retry,
        valid: 1,
    }
}

/// The manager answers `EINVAL` once the peer has withdrawn.
fn or_gave_up(error: Error) -> Error {
    if error.raw_os_error() == Some(libc::EINVAL) {
        peer_gave_up()
    } else {
        error
    }
}
