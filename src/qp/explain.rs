//! Turns the kernel's bare `EINVAL` for a change of a queue pair into its cause.

use uverbs_abi::verbs::{QpAttrMask as Mask, QpType, transition};

use super::{QpChanges, QpState};
use crate::address::explain_path;
use crate::{Context, Error, ErrorKind, Mtu, Result};

/// Drivers accept a path MTU that the link cannot carry, and then lose every large packet.
pub(super) fn check_mtu(context: &Context, port: Option<u8>, changes: &QpChanges) -> Result<()> {
    let (mask, raw) = (changes.mask(), &changes.0);
    let port = mask
        .contains(Mask::AV)
        .then_some(raw.dest.port_num)
        .or(port);
    let asked = Mtu::from_code(raw.path_mtu).filter(|_| mask.contains(Mask::PATH_MTU));
    let (Some(port), Some(asked)) = (port, asked) else {
        return Ok(());
    };
    // Only a refusal is worth the firmware commands of a fresh query.
    if asked <= context.port_constants(port)?.first_mtu {
        return Ok(());
    }
    let active = context.query_port(port)?.active_mtu().bytes();
    if asked.bytes() > active {
        let asked = asked.bytes();
        let message = format!("the path MTU is {asked}, but port {port} carries only {active}");
        return Err(Error::new(ErrorKind::LimitExceeded, message));
    }
    Ok(())
}

pub(super) fn failed_modify(
    error: Error,
    context: &Context,
    transport: QpType,
    from: QpState,
    changes: &QpChanges,
) -> Error {
    let (mask, to) = (changes.mask(), changes.new_state().unwrap_or(from));
    let error = error.with_advice(format_args!("the move was from {from} to {to}"));
    if error.kind() == ErrorKind::InvalidInput {
        let Some(rule) = transition(transport, from.raw(), to.raw()) else {
            return error.with_advice("there is no such transition");
        };
        let faults = [
            ("it needs", rule.missing(mask)),
            ("it does not take", rule.forbidden(mask)),
        ];
        let mut faults = faults
            .iter()
            .filter(|(_, which)| !which.is_empty())
            .peekable();
        if faults.peek().is_some() {
            return faults.fold(error, |error, (fault, which)| {
                error.with_advice(format_args!("{fault} {}", names(*which)))
            });
        }
        if let Err(cause) = check_values(context, changes) {
            return error.with_advice(cause);
        }
    }
    if mask.contains(Mask::AV) {
        return explain_path(error, context, &changes.0.dest);
    }
    error
}

fn names(mask: Mask) -> String {
    let names: Vec<_> = mask.iter_names().map(|(name, _)| name).collect();
    names.join(", ")
}

fn check_values(context: &Context, changes: &QpChanges) -> Result<()> {
    const TIMER_MAX: u32 = 31;
    const RETRY_MAX: u32 = 7;
    let (mask, raw, device) = (changes.mask(), &changes.0, context.attributes());
    if mask.contains(Mask::PORT) {
        let port = context.port_constants(raw.port_num)?;
        let last = port.pkey_table_len.saturating_sub(1);
        Error::check_limit("the P_Key index", raw.pkey_index, last)?;
    }
    let (own_reads, peer_reads) = (device.max_qp_init_rd_atom(), device.max_qp_rd_atom());
    #[rustfmt::skip]
    let values = [
        (Mask::MAX_QP_RD_ATOMIC, "the read depth", raw.max_rd_atomic, own_reads),
        (Mask::MAX_DEST_RD_ATOMIC, "the peer's read depth", raw.max_dest_rd_atomic, peer_reads),
        (Mask::TIMEOUT, "the timeout's exponent", raw.timeout, TIMER_MAX),
        (Mask::MIN_RNR_TIMER, "the RNR timer's code", raw.min_rnr_timer, TIMER_MAX),
        (Mask::RETRY_CNT, "the retry count", raw.retry_cnt, RETRY_MAX),
        (Mask::RNR_RETRY, "the RNR retry count", raw.rnr_retry, RETRY_MAX),
    ];
    (values.into_iter().filter(|(flag, ..)| mask.contains(*flag)))
        .try_for_each(|(_, what, asked, limit)| Error::check_limit(what, asked, limit))
}
