//! The queue pair's state machine: which moves exist, and which attributes each takes.

use super::{QpAttrMask as Mask, QpState, QpType};

/// The attributes that go with a change of state, apart from `STATE` itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transition {
    /// Those that must be given.
    pub required: Mask,
    /// Those that may be given as well.
    pub optional: Mask,
}

impl Transition {
    /// The attributes that `mask` lacks.
    pub fn missing(self, mask: Mask) -> Mask {
        self.required - mask
    }

    /// The attributes of `mask` that have no place here.
    pub fn forbidden(self, mask: Mask) -> Mask {
        mask - self.required - self.optional - Mask::STATE
    }
}

/// The attributes that the kernel drops from a process's command: an XRC queue pair is either the
/// requester or the responder of an RC one, and takes that one's attributes.
pub fn ignored_attributes(transport: QpType) -> Mask {
    match transport {
        QpType::XrcIni => Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER,
        QpType::XrcTgt => Mask::MAX_QP_RD_ATOMIC | Mask::RETRY_CNT | Mask::RNR_RETRY,
        _ => Mask::empty(),
    }
}

/// What the kernel demands of a queue pair that goes `from` one state `to` another, or `None` if it
/// can't. A driver's own type is taken to be EFA's SRD.
pub fn transition(transport: QpType, from: QpState, to: QpState) -> Option<Transition> {
    use QpState::{Err, Init, Reset, Rtr, Rts, Sqd, Sqe};

    let none = Mask::empty();
    let only = |applies: bool, mask: Mask| if applies { mask } else { none };
    let is_reliable = matches!(transport, QpType::Rc | QpType::XrcIni | QpType::XrcTgt);
    let rc = |mask| only(is_reliable, mask);
    let srd = |mask| only(transport == QpType::Driver, mask);
    let ud = |mask| only(transport == QpType::Ud, mask) | srd(mask);
    let connected = |mask| mask - ud(mask);

    let rights = ud(Mask::QKEY) | connected(Mask::ACCESS_FLAGS);
    let binding = Mask::PKEY_INDEX | Mask::PORT | rights;
    let migration = connected(Mask::ALT_PATH | Mask::PATH_MIG_STATE);
    let requester = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC;
    let responder = Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
    let running = Mask::CUR_STATE | rights | migration | rc(Mask::MIN_RNR_TIMER);

    let (required, optional) = match (from, to) {
        (_, Reset) | (Init | Rtr | Rts | Sqd | Sqe | Err, Err) => (none, none),
        (Reset, Init) => (binding, none),
        (Init, Init) => (none, binding),
        (Init, Rtr) => (
            connected(Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN) | rc(responder),
            Mask::PKEY_INDEX | rights | connected(Mask::ALT_PATH),
        ),
        (Rtr, Rts) => (Mask::SQ_PSN | rc(requester), running | srd(Mask::RNR_RETRY)),
        (Rts | Sqd, Rts) => (none, running),
        (Rts, Sqd) => (none, Mask::EN_SQD_ASYNC_NOTIFY),
        (Sqd, Sqd) => (
            none,
            Mask::PKEY_INDEX
                | rights
                | migration
                | connected(Mask::AV)
                | rc(Mask::PORT | requester | responder),
        ),
        (Sqe, Rts) => (none, only(!is_reliable, Mask::CUR_STATE | rights)),
        _ => return None,
    };
    let ignored = ignored_attributes(transport);
    Some(Transition {
        required: required - ignored,
        optional: optional | ignored,
    })
}
