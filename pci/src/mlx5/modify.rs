//! A queue pair's transitions. Each is a command, which takes certain fields of a context.

use uverbs_abi::mlx5::firmware::{
    AddressPath, ModifyQp, Opcode, Optional, QpContext, QpState, QueryQpOut,
};
use uverbs_abi::verbs::Mtu;
use uverbs_emulator::transport::{Attributes, State};

use super::Mlx5;
use super::capabilities::LOG_MAX_READS;
use super::port::{NUMBER, Port};
use super::request::{Reply, Request, Result, reply};

/// The state that a command needs, unless any will do, and the one that it leads to.
fn transition(opcode: Opcode) -> Option<(Option<State>, State)> {
    Some(match opcode {
        Opcode::RstToInitQp => (Some(State::Reset), State::Init),
        Opcode::InitToInitQp => (Some(State::Init), State::Init),
        Opcode::InitToRtrQp => (Some(State::Init), State::Rtr),
        Opcode::RtrToRtsQp => (Some(State::Rtr), State::Rts),
        Opcode::RtsToRtsQp => (Some(State::Rts), State::Rts),
        Opcode::SqerrToRtsQp => (Some(State::Sqe), State::Rts),
        Opcode::ToErrQp => (None, State::Error),
        Opcode::ToRstQp => (None, State::Reset),
        _ => return None,
    })
}

/// Copies into `context` the fields that the transition always takes, and those that it selects.
fn merge(context: &mut QpContext, opcode: Opcode, request: &ModifyQp) -> Result<()> {
    let (new, mask) = (&request.qpc, request.opt_param_mask);
    let optional = Optional::from_bits(mask);
    let mut optional =
        optional.ok_or_else(|| refusal!(BadParameter, "opt_param_mask is {mask:#x}"))?;
    require!(new.st == context.st, BadParameter, "st can't change");
    macro_rules! copy {
        ($($($field:ident).+),+) => {{ $(context.$($field).+ = new.$($field).+;)+ }};
    }
    match opcode {
        Opcode::RstToInitQp => {
            let rights = Optional::RRE | Optional::RWE | Optional::RAE;
            optional |= rights | Optional::PKEY_INDEX | Optional::PRI_PORT | Optional::Q_KEY;
        }
        Opcode::InitToRtrQp => {
            copy!(mtu, remote_qpn, next_rcv_psn, log_rra_max, min_rnr_nak);
            context.primary_address_path = AddressPath {
                pkey_index: context.primary_address_path.pkey_index,
                vhca_port_num: context.primary_address_path.vhca_port_num,
                ..new.primary_address_path
            };
        }
        Opcode::RtrToRtsQp => {
            copy!(next_send_psn, log_sra_max, retry_count, rnr_retry);
            copy!(primary_address_path.ack_timeout);
        }
        _ => {}
    }
    for flag in optional {
        match flag {
            Optional::ALT_ADDR_PATH => copy!(secondary_address_path),
            Optional::RRE => copy!(rre),
            Optional::RAE => copy!(rae),
            Optional::RWE => copy!(rwe),
            Optional::PKEY_INDEX => copy!(primary_address_path.pkey_index),
            Optional::Q_KEY => copy!(q_key),
            Optional::RNR_TIMEOUT => copy!(min_rnr_nak),
            Optional::PM_STATE => copy!(pm_state),
            Optional::PRI_PORT => copy!(primary_address_path.vhca_port_num),
            _ => {}
        }
    }
    Ok(())
}

fn check(context: &QpContext, state: State, port: &Port) -> Result<()> {
    let path = &context.primary_address_path;
    let (number, pkey) = (path.vhca_port_num, path.pkey_index);
    require!(number == NUMBER, BadParameter, "there is no port {number}");
    require!(
        pkey < port.pkey_slots(),
        BadParameter,
        "there is no P_Key {pkey}"
    );
    let depth = context.log_sra_max.max(context.log_rra_max);
    require!(
        depth <= LOG_MAX_READS,
        BadParameter,
        "2^{depth} reads may be outstanding"
    );
    let has_mtu = state == State::Init || Mtu::from_raw(context.mtu).is_some();
    require!(has_mtu, BadParameter, "mtu is {}", context.mtu);
    Ok(())
}

/// The part of a context that the protocol works by. PSNs count only at their own transitions.
fn attributes(context: &QpContext, state: State, port: &Port) -> Attributes {
    let path = &context.primary_address_path;
    Attributes {
        state,
        remote_write: context.rwe,
        remote_read: context.rre,
        remote_atomic: context.rae,
        qkey: context.q_key,
        path: port.path(path),
        mtu: Mtu::from_raw(context.mtu).map_or(0, Mtu::bytes),
        dest_qp: context.remote_qpn,
        rq_psn: context.next_rcv_psn,
        sq_psn: context.next_send_psn,
        max_rd_atomic: 1 << context.log_sra_max,
        max_dest_rd_atomic: 1 << context.log_rra_max,
        min_rnr_timer: context.min_rnr_nak,
        timeout: path.ack_timeout,
        retry_count: context.retry_count,
        rnr_retry: context.rnr_retry,
    }
}

impl Mlx5 {
    pub(super) fn modify_qp(&mut self, opcode: Opcode, request: Request<'_>) -> Result<()> {
        let (from, to) =
            transition(opcode).ok_or_else(|| refusal!(BadOpcode, "it has no handler"))?;
        let number = request.number()?;
        let found = self
            .hca
            .qps
            .get_mut(&number)
            .zip(self.transport.query(number));
        let (qp, live) =
            found.ok_or_else(|| refusal!(BadResource, "there is no Qp {number:#x}"))?;
        let (mut context, port) = (qp.front.current, &self.hca.front.port);
        if let Some(from) = from {
            let state = live.state;
            require!(state == from, BadQpState, "Qp {number:#x} is in {state:?}");
            merge(&mut context, opcode, &request.read()?)?;
            check(&context, to, port)?;
        } else if to == State::Reset {
            context = qp.front.created;
        }
        qp.front.current = context;
        qp.enter(&mut self.hca.memory, to);
        self.transport
            .modify(number, attributes(&context, to, port));
        Ok(())
    }

    pub(super) fn query_qp(&mut self, request: Request<'_>) -> Result<Reply> {
        let number = request.number()?;
        let found = self.hca.qps.get(&number).zip(self.transport.query(number));
        let (qp, live) =
            found.ok_or_else(|| refusal!(BadResource, "there is no Qp {number:#x}"))?;
        let state = match live.state {
            State::Reset => QpState::Reset,
            State::Init => QpState::Init,
            State::Rtr => QpState::Rtr,
            State::Rts => QpState::Rts,
            State::Sqd => QpState::Sqd,
            State::Sqe => QpState::Sqe,
            State::Error => QpState::Error,
        };
        let qpc = QpContext {
            state: state.raw(),
            next_send_psn: live.sq_psn,
            next_rcv_psn: live.rq_psn,
            ..qp.front.current
        };
        Ok(reply(&QueryQpOut { qpc }))
    }
}
