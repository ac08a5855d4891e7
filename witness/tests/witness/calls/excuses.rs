//! The differences that stay. The manual gives each one's drivers and its reason.

use super::report::Difference;

const MANUAL: &str = include_str!("../../../../docs/drop-in.md");

const READ: u64 = 4;
const COMPARE_SWAP: u64 = 5;
const INLINE: u64 = 8;
/// The `fault` of a request whose first entry has no bytes.
const EMPTY_ENTRY: u64 = 5;

/// The names in the table rows whose second cell has `driver`.
pub(super) fn documented(driver: &str) -> impl Iterator<Item = &'static str> {
    let (_, section) = MANUAL
        .split_once("## Where it differs")
        .expect("the section exists");
    let rows = section
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split_once("` | "));
    rows.filter(move |(_, rest)| {
        rest.split('|')
            .next()
            .is_some_and(|cell| cell.contains(driver))
    })
    .map(|(name, _)| name)
}

/// The first of the driver's excuses that covers a difference.
pub(super) fn find(driver: &str, difference: &Difference) -> Option<&'static str> {
    documented(driver).find(|name| covers(name, difference))
}

fn covers(name: &str, it: &Difference) -> bool {
    let (verb, probe, (stock, ours)) = (it.verb(), it.probe, it.values());
    let field = it.field.trim_start_matches("queried.");
    let both_refuse = field == "result" && !it.stock.accepted() && !it.ours.accepted();
    let is_zero = |size| verb == "create_qp" && probe.get(size) == "0";
    match name {
        "more-verbs" => {
            let is_extended = matches!(verb, "alloc_td" | "alloc_parent_domain" | "create_cq_ex")
                || verb == "create_qp" && probe.number("comp_mask") != 1;
            is_extended && stock == "EOPNOTSUPP"
        }
        "errno" => {
            both_refuse && matches!(stock, "errno-unset" | "-1")
                || field == "when_full" && stock == "-1"
        }
        "two-faults" => {
            let has_two = match verb {
                "create_qp" => probe.number("comp_mask") != 1,
                "traffic" => probe.number("flags") & INLINE != 0,
                "reg_mr" => ours == "EOPNOTSUPP",
                _ => matches!(verb, "advise_mr" | "reg_mr_ex" | "create_srq_ex"),
            };
            both_refuse && has_two
        }
        "refused-sooner" => {
            verb == "traffic" && it.stock.accepted() && !it.stock.worked() && !it.ours.accepted()
        }
        "absent-queue" => match field {
            "max_recv_wr" | "max_recv_sge" => probe.get("srq") == "1" || is_zero("recv_wr"),
            "max_send_sge" => is_zero("send_wr"),
            _ => is_zero("send_wr") && is_zero("recv_wr") && it.ours.accepted(),
        },
        "unusable-address" => {
            verb == "create_ah"
                && it.stock.accepted()
                && (probe.get("port") != "1" || probe.number("sgid_index") > 1)
        }
        "atomic-length" => {
            let is_long = probe.number("opcode") >= COMPARE_SWAP && probe.number("length") > 8;
            verb == "traffic" && is_long && probe.get("wr") == "1" && stock == "1"
        }
        "negative-inline" => {
            field == "max_inline_data" && stock == (-4_i32).cast_unsigned().to_string()
        }
        "srq-spares" => verb.ends_with("_srq") && it.field == "queried.max_wr",
        "empty-entry" => {
            verb == "traffic" && probe.number("fault") == EMPTY_ENTRY && !it.stock.worked()
        }
        "pkey-index" => field == "recv.pkey_index" && ours == "0",
        "one-entry" => is_zero("send_sge") && matches!(field, "max_send_sge" | "max_inline_data"),
        "hollow-qp-ex" => field == "extended" && probe.number("comp_mask") == 5,
        "bad-wr" => field == "bad_wr" && stock == "0",
        "inline-list" => {
            let is_list = probe.get("wr") == "1" && probe.number("entries") > 1;
            verb == "traffic" && is_list && probe.number("flags") & INLINE != 0 && ours == "ENOSPC"
        }
        "inline-read" => {
            verb == "traffic"
                && probe.number("opcode") == READ
                && probe.number("flags") & INLINE != 0
                && !it.ours.accepted()
        }
        _ => panic!("the manual lists an unknown difference, `{name}`"),
    }
}
