//! `uverbs info`: a device's limits, ports and GIDs, under the names that `ibv_devinfo` uses.

use std::io::{self, Write};
use std::process::ExitCode;

use bitflags::Flags;
use serde_json::{Value, json};
use uverbs::internal::prelude::*;
use uverbs::{Context, Device};

use crate::{device, devices, message, table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show this device only
    #[arg(short = 'd', long, value_name = "DEVICE")]
    ib_dev: Option<String>,
    /// Show this port only
    #[arg(short = 'i', long, value_name = "PORT")]
    ib_port: Option<u8>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let chosen = match &args.ib_dev {
        Some(name) => vec![device::choose(Some(name))?],
        None => device::list()?,
    };
    let mut status = ExitCode::SUCCESS;
    let mut described = Vec::new();
    for device in &chosen {
        match describe(device, args.ib_port) {
            Ok(description) => described.push(description),
            Err(error) => {
                message::say(error);
                status = ExitCode::FAILURE;
            }
        }
    }
    let out = &mut io::stdout().lock();
    if args.json {
        table::print_json(out, described)?;
    } else {
        described.iter().try_for_each(|device| print(out, device))?;
    }
    Ok(status)
}

/// Adds the fields of `$source` to `$object`, under their own names.
macro_rules! copy {
    ($object:ident, $source:expr; $($field:ident)*) => {
        $($object[stringify!($field)] = json!($source.$field);)*
    };
}

fn describe(device: &Device, only_port: Option<u8>) -> uverbs::Result<Value> {
    let context = device.open()?;
    let attributes = context.attributes();
    let (raw, odp) = (attributes.raw(), attributes.odp());

    let mut object = devices::identity(device);
    object["sys_image_guid"] = json!(attributes.system_image_guid().to_string());
    object["fw_ver"] = json!(
        device
            .firmware_version()
            .unwrap_or_else(|| dotted(raw.base.fw_ver))
    );
    object["board_id"] = json!(device.board_id());
    object["vendor_id"] = hex(attributes.vendor_id());
    object["vendor_part_id"] = json!(attributes.vendor_part_id());
    object["hw_ver"] = hex(raw.base.hw_ver);
    object["device_cap_flags"] = hex(raw.device_cap_flags_ex);
    object["capabilities"] = names(&attributes.capabilities());
    object["page_size_cap"] = hex(raw.base.page_size_cap);
    object["max_mr_size"] = hex(attributes.max_mr_size());
    copy!(object, raw.base;
        max_mr max_mw max_pd max_cq max_cqe max_qp max_qp_wr max_sge max_sge_rd max_qp_rd_atom
        max_qp_init_rd_atom max_res_rd_atom max_srq max_srq_wr max_srq_sge max_ah max_mcast_grp
        max_mcast_qp_attach max_total_mcast_qp_attach max_pkeys local_ca_ack_delay phys_port_cnt
    );
    copy!(object, raw; max_dm_size hca_core_clock);
    object["num_comp_vectors"] = json!(context.completion_vectors());
    object["odp_explicit"] = json!(odp.explicit());
    object["odp_implicit"] = json!(odp.implicit());
    object["rc_odp_caps"] = names(&odp.rc());
    object["uc_odp_caps"] = names(&odp.uc());
    object["ud_odp_caps"] = names(&odp.ud());

    let numbers = only_port.map_or(1..=attributes.port_count(), |port| port..=port);
    object["ports"] = numbers
        .map(|number| describe_port(&context, number))
        .collect::<Result<_, _>>()?;
    Ok(object)
}

fn describe_port(context: &Context, number: u8) -> uverbs::Result<Value> {
    let port = context.query_port(number)?;
    let raw = &port.raw().legacy_resp;

    let mut object = devices::link(&port);
    object["max_mtu"] = json!(port.max_mtu().bytes());
    object["active_mtu"] = json!(port.active_mtu().bytes());
    object["port_lid"] = json!(port.lid());
    object["port_lmc"] = json!(raw.lmc);
    object["port_cap_flags"] = hex(raw.port_cap_flags);
    copy!(object, raw;
        sm_lid sm_sl max_msg_sz bad_pkey_cntr qkey_viol_cntr subnet_timeout pkey_tbl_len gid_tbl_len
    );

    let default = context.default_gid(number).ok();
    let gids = context.gid_table(number)?.into_iter().map(|entry| {
        json!({
            "index": entry.index(),
            "gid": entry.gid().to_string(),
            "type": entry.gid_type().to_string(),
            "default": Some(entry) == default,
        })
    });
    object["gids"] = gids.collect();
    Ok(object)
}

/// As text, which also keeps all 64 bits from a JSON reader that has only doubles.
fn hex(number: impl Into<u64>) -> Value {
    json!(format!("{:#x}", number.into()))
}

/// A firmware version of a driver that doesn't spell it out: three numbers of 16 bits.
fn dotted(version: u64) -> String {
    [32, 16, 0]
        .map(|shift| ((version >> shift) as u16).to_string())
        .join(".")
}

fn names(flags: &impl Flags) -> Value {
    flags
        .iter_names()
        .map(|(name, _)| name.to_lowercase())
        .collect()
}

fn print(out: &mut impl Write, device: &Value) -> io::Result<()> {
    writeln!(out, "{}", table::cell(&device["name"]))?;
    table::print(out, "  ", &fields(device, ["name", "ports"]))?;
    for port in device["ports"].as_array().into_iter().flatten() {
        writeln!(out, "  port {}", port["port"])?;
        let mut rows = fields(port, ["port", "gids"]);
        for gid in port["gids"].as_array().into_iter().flatten() {
            let mark = if gid["default"] == true {
                ", default"
            } else {
                ""
            };
            let (address, kind) = (table::cell(&gid["gid"]), table::cell(&gid["type"]));
            rows.push(vec![
                format!("gid {}", gid["index"]),
                format!("{address} ({kind}{mark})"),
            ]);
        }
        table::print(out, "    ", &rows)?;
    }
    Ok(())
}

fn fields(object: &Value, except: [&str; 2]) -> Vec<Vec<String>> {
    let fields = object.as_object().into_iter().flatten();
    let shown = fields.filter(|(key, _)| !except.contains(&key.as_str()));
    shown
        .map(|(key, value)| vec![key.clone(), table::cell(value)])
        .collect()
}
