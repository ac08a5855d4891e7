//! The kernel's handshake, and the changes that it asks of the queue pair.
//!
//! ```text
//! connect --REQ--> request event
//!                  QP ready, accept
//! response event <--REP--
//! QP ready, accept --RTU--> established event
//! ```

use std::os::fd::{AsFd, BorrowedFd};

use uverbs_abi::cm::{self, ConnParam, Event, EventKind, PrivateData};
use uverbs_abi::verbs::QpState;

use super::id::Id;
use super::{failure, private_data};
use crate::cm::ConnectError;
use crate::cm::channel::{Channel, Local};
use crate::cm::error::{nobody_listens, peer_gave_up};
use crate::qp::{MIN_RNR_TIMER, read_limit};
use crate::{Error, ErrorKind, QpChanges, Result};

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

#[derive(Debug)]
pub(super) struct Exchange {
    id: Id,
    accepted: bool,
    ended: bool,
}

impl Exchange {
    pub(super) fn new(id: Id) -> Self {
        Self {
            id,
            accepted: false,
            ended: false,
        }
    }

    /// Takes the queue pair to ready-to-send, on the kernel's path and with our own timers.
    fn make_ready(&self, local: &Local) -> Result<Depths> {
        let limits = Depths::of(local);
        let change = |state| self.id.qp_change(state).map_err(or_gave_up);
        let (init, mut receive, mut send) = (
            change(QpState::Init)?,
            change(QpState::Rtr)?,
            change(QpState::Rts)?,
        );
        receive.max_dest_rd_atomic = receive.max_dest_rd_atomic.min(limits.served);
        receive.min_rnr_timer = MIN_RNR_TIMER;
        send.max_rd_atomic = send.max_rd_atomic.min(limits.issued);
        send.timeout = local.options.timeout_exponent();
        send.retry_cnt = local.options.retry_count;
        send.rnr_retry = local.options.rnr_retry;
        for change in [init, receive, send] {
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
            cm::REJECT_BY_CONSUMER => ConnectError::rejected(private_data(&event.param.conn)),
            cm::REJECT_NO_LISTENER => nobody_listens().into(),
            reason => {
                let message =
                    format!("the peer's connection manager refused, with reason {reason}");
                Error::new(ErrorKind::Rejected, message).into()
            }
        }
    }
}

impl Channel for Exchange {
    fn request(&mut self, local: &Local, data: &[u8]) -> Result<()> {
        self.id.connect(parameters(local, Depths::of(local), data))
    }

    fn accept(&mut self, local: &Local, data: &[u8]) -> Result<()> {
        let depths = self.make_ready(local)?;
        self.accepted = true;
        self.id
            .accept(parameters(local, depths, data))
            .map_err(or_gave_up)
    }

    fn reject(&mut self, data: &[u8]) {
        let _ = self.id.reject(data);
    }

    fn advance(&mut self, local: &Local) -> Result<Option<Vec<u8>>, ConnectError> {
        let Some((kind, event)) = self.id.next_event()? else {
            return Ok(None);
        };
        match kind {
            EventKind::ConnectResponse => {
                self.make_ready(local)?;
                self.id.accept(ConnParam::default()).map_err(or_gave_up)?;
                Ok(Some(private_data(&event.param.conn).to_vec()))
            }
            // A peer can be done with the connection before its confirmation has got through.
            EventKind::Established | EventKind::Disconnected => {
                self.ended = kind == EventKind::Disconnected;
                Ok(Some(Vec::new()))
            }
            EventKind::Rejected => Err(self.rejection(&event)),
            _ => Err(failure(kind, &event).into()),
        }
    }

    fn has_ended(&mut self) -> Result<bool> {
        while let Some((kind, _)) = self.id.next_event()? {
            self.ended |= kind != EventKind::Established;
        }
        Ok(self.ended)
    }

    fn end(&mut self) {
        // It fails where there is no connection to end.
        let _ = self.id.disconnect();
    }
}

impl AsFd for Exchange {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.id.as_fd()
    }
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

/// The kernel answers `EINVAL` once the peer has withdrawn.
fn or_gave_up(error: Error) -> Error {
    if error.raw_os_error() == Some(libc::EINVAL) {
        peer_gave_up()
    } else {
        error
    }
}
