//! Changing and querying a queue pair's state and attributes.

use uverbs_abi::verbs::{
    AccessFlags, ExModifyQp, ExModifyQpResp, ModifyQp, Mtu, QpAttrMask as Mask, QpState, QueryQp,
    QueryQpResp, ignored_attributes, transition,
};

use super::arguments::Command;
use super::query::PKEY_SLOTS;
use crate::transport::{Attributes, State};
use crate::{Errno, Result};

/// Queue pair numbers and PSNs are 24 bits wide. An adapter drops the rest.
const WIRE_NUMBER: u32 = (1 << 24) - 1;
/// Timers are five bits wide, retry counts three.
const TIMER: u8 = (1 << 5) - 1;
const RETRIES: u8 = (1 << 3) - 1;
/// Q_Keys with this bit are the kernel's own.
const CONTROLLED_QKEY: u32 = 1 << 31;

/// Copies into `settings` the attributes that `mask` selects.
fn merge(settings: &mut ModifyQp, request: &ModifyQp, mask: Mask) {
    macro_rules! copy {
        ($($flag:ident: $($field:ident),+;)*) => {$(
            if mask.contains(Mask::$flag) {
                $(settings.$field = request.$field;)+
            }
        )*};
    }
    copy! {
        ACCESS_FLAGS: qp_access_flags;
        PKEY_INDEX: pkey_index;
        PORT: port_num;
        QKEY: qkey;
        AV: dest;
        PATH_MTU: path_mtu;
        TIMEOUT: timeout;
        RETRY_CNT: retry_cnt;
        RNR_RETRY: rnr_retry;
        RQ_PSN: rq_psn;
        SQ_PSN: sq_psn;
        MAX_QP_RD_ATOMIC: max_rd_atomic;
        MAX_DEST_RD_ATOMIC: max_dest_rd_atomic;
        MIN_RNR_TIMER: min_rnr_timer;
        DEST_QPN: dest_qp_num;
        ALT_PATH: alt_dest, alt_pkey_index, alt_port_num, alt_timeout;
        PATH_MIG_STATE: path_mig_state;
    }
    // This one holds for a single drain.
    let notifies = mask.contains(Mask::EN_SQD_ASYNC_NOTIFY) && request.en_sqd_async_notify != 0;
    if mask.contains(Mask::STATE) && request.qp_state != settings.qp_state {
        settings.en_sqd_async_notify = notifies.into();
        settings.qp_state = request.qp_state;
    }
}

/// The part of `settings` that the protocol works by, apart from the state and the path.
fn protocol(settings: &ModifyQp, mask: Mask, live: Attributes) -> Attributes {
    let access = AccessFlags::from_bits_truncate(settings.qp_access_flags);
    let psn = |flag, new: u32, old| {
        if mask.contains(flag) {
            new & WIRE_NUMBER
        } else {
            old
        }
    };
    Attributes {
        remote_write: access.contains(AccessFlags::REMOTE_WRITE),
        remote_read: access.contains(AccessFlags::REMOTE_READ),
        remote_atomic: access.contains(AccessFlags::REMOTE_ATOMIC),
        qkey: settings.qkey,
        mtu: Mtu::from_raw(settings.path_mtu).map_or(0, Mtu::bytes),
        dest_qp: settings.dest_qp_num & WIRE_NUMBER,
        rq_psn: psn(Mask::RQ_PSN, settings.rq_psn, live.rq_psn),
        sq_psn: psn(Mask::SQ_PSN, settings.sq_psn, live.sq_psn),
        max_rd_atomic: settings.max_rd_atomic,
        max_dest_rd_atomic: settings.max_dest_rd_atomic,
        min_rnr_timer: settings.min_rnr_timer & TIMER,
        timeout: settings.timeout & TIMER,
        retry_count: settings.retry_cnt & RETRIES,
        rnr_retry: settings.rnr_retry & RETRIES,
        ..live
    }
}

impl Command<'_> {
    /// Those of a queue pair in the reset state.
    pub(super) fn initial_settings(&self) -> ModifyQp {
        ModifyQp {
            rnr_retry: self.hca.front.config.dialect().rnr_retry,
            ..ModifyQp::default()
        }
    }

    pub(super) fn modify_qp(&mut self, request: ModifyQp) -> Result<()> {
        self.modify(&request, Mask::all() - Mask::RATE_LIMIT)
    }

    pub(super) fn modify_qp_ex(&mut self, request: ExModifyQp) -> Result<ExModifyQpResp> {
        self.modify(&request.base, Mask::all())?;
        Ok(ExModifyQpResp {
            comp_mask: 0,
            response_length: self.response_length::<ExModifyQpResp>(),
        })
    }

    fn modify(&mut self, request: &ModifyQp, known: Mask) -> Result<()> {
        let mask = Mask::from_bits_retain(request.attr_mask);
        if !(known & self.hca.front.config.dialect().modifiable).contains(mask) {
            return Err(Errno::OPNOTSUPP);
        }
        let (number, qp) = self.qp(request.qp_handle)?;
        let (kind, mut settings) = (qp.kind, qp.settings);
        let mask = mask - ignored_attributes(kind);
        let mut live = self.transport.query(number).ok_or(Errno::NOENT)?;
        let from = QpState::from(live.state);
        settings.qp_state = from.raw();
        merge(&mut settings, request, mask);
        let to = QpState::from_raw(settings.qp_state).ok_or(Errno::INVAL)?;
        let state = State::from(to);

        self.check_values(&settings, mask)?;
        if mask.contains(Mask::AV) {
            live.path = self.resolve(&settings.dest)?;
        }
        self.session.driver()?.modify_qp(&mut self.data)?;
        let rules = transition(kind, from, to).ok_or(Errno::INVAL)?;
        let misjudged = mask.contains(Mask::CUR_STATE) && request.cur_qp_state != from.raw();
        if misjudged || !(rules.missing(mask) | rules.forbidden(mask)).is_empty() {
            return Err(Errno::INVAL);
        }

        if to == QpState::Reset {
            (settings, live) = (self.initial_settings(), Attributes::default());
        }
        let qp = self.hca.qps.get_mut(&number).ok_or(Errno::NOENT)?;
        qp.front.settings = settings;
        qp.enter(&mut self.hca.memory, state);
        live.state = state;
        self.transport
            .modify(number, protocol(&settings, mask, live));
        Ok(())
    }

    /// Checks each attribute of `mask` by itself, as it stands in the new `settings`.
    fn check_values(&self, settings: &ModifyQp, mask: Mask) -> Result<()> {
        let (config, ports) = (&self.hca.front.config, &self.hca.front.ports);
        let depth = config.limits.max_rd_atomic;
        let mtu = Mtu::from_raw(settings.path_mtu);
        let alternate = settings.alt_port_num;
        let rules = [
            (Mask::PORT, ports.check(settings.port_num).is_ok()),
            (Mask::AV, settings.dest.port_num == settings.port_num),
            (
                Mask::ALT_PATH,
                ports.check(alternate) == Ok(settings.alt_dest.port_num),
            ),
            (Mask::PKEY_INDEX, settings.pkey_index < PKEY_SLOTS),
            (
                Mask::PATH_MTU,
                mtu.is_some_and(|mtu| mtu.bytes() <= ports.address.mtu),
            ),
            (Mask::MAX_QP_RD_ATOMIC, settings.max_rd_atomic <= depth),
            (
                Mask::MAX_DEST_RD_ATOMIC,
                settings.max_dest_rd_atomic <= depth,
            ),
        ];
        if rules
            .iter()
            .any(|&(flag, holds)| mask.contains(flag) && !holds)
        {
            return Err(Errno::INVAL);
        }
        if mask.contains(Mask::QKEY) && settings.qkey & CONTROLLED_QKEY != 0 {
            return Err(Errno::PERM);
        }
        Ok(())
    }

    pub(super) fn query_qp(&mut self, request: QueryQp) -> Result<QueryQpResp> {
        let asked = Mask::from_bits_retain(request.attr_mask);
        if !self.hca.front.config.dialect().queryable.contains(asked) {
            return Err(Errno::OPNOTSUPP);
        }
        let (number, qp) = self.qp(request.qp_handle)?;
        let (settings, capacity, signal_all) = (qp.settings, qp.capacity, qp.signal_all);
        let live = self.transport.query(number).ok_or(Errno::NOENT)?;
        let state = QpState::from(live.state).raw();
        Ok(QueryQpResp {
            dest: settings.dest,
            alt_dest: settings.alt_dest,
            max_send_wr: capacity.max_send_wr,
            max_recv_wr: capacity.max_recv_wr,
            max_send_sge: capacity.max_send_sge,
            max_recv_sge: capacity.max_recv_sge,
            max_inline_data: capacity.max_inline_data,
            qkey: live.qkey,
            rq_psn: live.rq_psn,
            sq_psn: live.sq_psn,
            dest_qp_num: live.dest_qp,
            qp_access_flags: settings.qp_access_flags,
            pkey_index: settings.pkey_index,
            alt_pkey_index: settings.alt_pkey_index,
            qp_state: state,
            cur_qp_state: state,
            path_mtu: settings.path_mtu,
            path_mig_state: settings.path_mig_state,
            sq_draining: self.transport.is_draining(number).into(),
            max_rd_atomic: live.max_rd_atomic,
            max_dest_rd_atomic: live.max_dest_rd_atomic,
            min_rnr_timer: live.min_rnr_timer,
            port_num: settings.port_num,
            timeout: live.timeout,
            retry_cnt: live.retry_count,
            rnr_retry: live.rnr_retry,
            alt_port_num: settings.alt_port_num,
            alt_timeout: settings.alt_timeout,
            sq_sig_all: signal_all.into(),
            reserved: [0; 5],
        })
    }
}
