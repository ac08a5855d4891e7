//! Queries of a device, its ports, and their GID and P_Key tables.

use std::ffi::c_int;
use std::mem::offset_of;

use uverbs::GidType;
use uverbs::internal::prelude::*;
use uverbs::internal::providers::ExtraCapabilities;
use uverbs_abi::verbs::{self as kernel, DeviceCaps};

use crate::boundary::{
    Failure, Result, guard, known, or_errno, or_minus_one, required, store_sized,
};
use crate::c::{self, Out};
use crate::context::Context;
use crate::marshal::copy;

/// What an adapter may offer, but only through verbs that we lack.
const OUT_OF_REACH: DeviceCaps = DeviceCaps::MANAGED_FLOW_STEERING
    .union(DeviceCaps::UD_IP_CSUM)
    .union(DeviceCaps::RC_IP_CSUM)
    .union(DeviceCaps::RAW_IP_CSUM)
    .union(DeviceCaps::RAW_SCATTER_FCS);

fn firmware_version(context: &uverbs::Context) -> String {
    let packed = context.attributes().raw().base.fw_ver;
    if context.device().driver() == "efa" {
        let [a, b, c, d, ..] = packed.to_le_bytes();
        return format!("{a}.{b}.{c}.{d}");
    }
    let [major, minor, patch] = [32, 16, 0].map(|shift| (packed >> shift) as u16);
    let digits = if context.device().driver() == "mlx5" {
        4
    } else {
        1
    };
    format!("{major}.{minor}.{patch:0digits$}")
}

fn device_attributes(context: &uverbs::Context) -> c::DeviceAttrEx {
    let extended = context.attributes().raw();
    let (base, odp) = (&extended.base, &extended.odp_caps);
    // SAFETY: it has only integers.
    let mut all: c::DeviceAttrEx = unsafe { std::mem::zeroed() };

    let to = &mut all.orig_attr;
    to.fw_ver = c::text(firmware_version(context).as_bytes());
    to.node_guid = base.node_guid.get().to_be();
    to.sys_image_guid = base.sys_image_guid.get().to_be();
    to.device_cap_flags = base.device_cap_flags & !OUT_OF_REACH.bits() as u32;
    copy!(to, base; max_mr_size page_size_cap vendor_id vendor_part_id hw_ver max_qp max_qp_wr);
    copy!(to, base; max_sge max_sge_rd max_cq max_cqe max_mr max_pd max_qp_rd_atom max_ee_rd_atom);
    copy!(to, base; max_res_rd_atom max_qp_init_rd_atom max_ee_init_rd_atom atomic_cap max_ee);
    copy!(to, base; max_rdd max_mw max_raw_ipv6_qp max_raw_ethy_qp max_mcast_grp max_ah max_fmr);
    copy!(to, base; max_mcast_qp_attach max_total_mcast_qp_attach max_map_per_fmr max_srq);
    copy!(to, base; max_srq_wr max_srq_sge max_pkeys local_ca_ack_delay phys_port_cnt);

    copy!(all, extended; hca_core_clock max_dm_size);
    all.odp_caps.general_caps = odp.general_caps;
    all.odp_caps.per_transport_caps = [odp.rc_odp_caps, odp.uc_odp_caps, odp.ud_odp_caps];
    all.xrc_odp_caps = extended.xrc_odp_caps;
    all.completion_timestamp_mask = extended.timestamp_mask;
    all.device_cap_flags_ex = extended.device_cap_flags_ex & !OUT_OF_REACH.bits();
    let moderation = extended.cq_moderation_caps;
    all.cq_mod_caps = [
        moderation.max_cq_moderation_count,
        moderation.max_cq_moderation_period,
    ];
    all.phys_port_cnt_ex = base.phys_port_cnt.into();
    all
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn ibv_query_device(
    context: Option<&Context>,
    attributes: Out<c::DeviceAttr>,
) -> c_int {
    or_errno(|| {
        required(attributes)?.write(device_attributes(&required(context)?.context).orig_attr);
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn query_device_ex(
    context: &Context,
    comp_mask: Option<&u32>,
    attributes: *mut u8,
    size: usize,
) -> c_int {
    or_errno(|| {
        if comp_mask.is_some_and(|&mask| mask != 0) || size < size_of::<c::DeviceAttr>() {
            return Err(Failure::invalid(
                "ibv_query_device_ex takes no comp_mask, and a whole structure",
            ));
        }
        let mut all = device_attributes(&context.context);
        if size > offset_of!(c::DeviceAttrEx, packet_pacing_caps)
            && context.context.extensions().is_ok()
        {
            add_extras(&mut all, context.context.extra_capabilities()?);
        }
        // SAFETY: the header passes its structure's size.
        unsafe { store_sized(&all, attributes, size) }
    })
}

fn add_extras(all: &mut c::DeviceAttrEx, extra: ExtraCapabilities) {
    let ([lowest, highest], [fetch_add, _, compare_swap]) = (extra.rates, extra.pci_atomics);
    let transports = extra.paced_transports & !(1 << kernel::QpType::RawPacket.raw());
    if transports != 0 {
        all.packet_pacing_caps = [lowest, highest, transports];
    }
    all.pci_atomic_caps = extra.pci_atomics;
    if all.orig_attr.atomic_cap == c::IBV_ATOMIC_HCA
        && fetch_add & compare_swap & c::IBV_PCI_ATOMIC_OPERATION_8_BYTE_SIZE_SUP != 0
    {
        all.orig_attr.atomic_cap = c::IBV_ATOMIC_GLOB;
    }
}

pub(crate) extern "C" fn query_rt_values(context: &Context, values: &mut c::ValuesEx) -> c_int {
    or_errno(|| {
        context.context.extensions()?;
        known(values.comp_mask, c::IBV_VALUES_MASK_RAW_CLOCK)?;
        if std::mem::take(&mut values.comp_mask) != 0 {
            let cycles = context.context.read_clock()?;
            (values.raw_clock.tv_sec, values.raw_clock.tv_nsec) = (0, cycles as _);
            values.comp_mask = c::IBV_VALUES_MASK_RAW_CLOCK;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_port_speed(context: Option<&Context>, port: u32, speed: Out<u64>) -> c_int {
    or_errno(|| {
        required(speed)?.write(required(context)?.context.port_speed(port)?);
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn query_port(
    context: &Context,
    port: u8,
    attributes: *mut u8,
    size: usize,
) -> c_int {
    or_errno(|| {
        let port = context.context.query_port(port)?;
        let (extended, base) = (port.raw(), &port.raw().legacy_resp);
        let mut to = c::PortAttr::default();
        copy!(to, base; state max_mtu active_mtu gid_tbl_len port_cap_flags max_msg_sz);
        copy!(to, base; bad_pkey_cntr qkey_viol_cntr pkey_tbl_len lid sm_lid lmc max_vl_num sm_sl);
        copy!(to, base; subnet_timeout init_type_reply active_width active_speed phys_state);
        copy!(to, base; link_layer flags);
        copy!(to, extended; port_cap_flags2 active_speed_ex);
        // SAFETY: the header passes its structure's size.
        unsafe { store_sized(&to, attributes, size) }
    })
}

/// For programs that predate the extended query, and whose structure is shorter.
#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn ibv_query_port(
    context: Option<&Context>,
    port: u8,
    attributes: *mut u8,
) -> c_int {
    const OLDEST_SIZE: usize = offset_of!(c::PortAttr, port_cap_flags2);
    // SAFETY: the structure has never been shorter.
    guard(
        |errno| errno,
        || Ok(unsafe { query_port(required(context)?, port, attributes, OLDEST_SIZE) }),
    )
}

fn gid_entry(port: u8, entry: &uverbs::GidEntry) -> c::GidEntry {
    let gid_type = match entry.gid_type() {
        GidType::RoceV1 => kernel::GidType::RoceV1,
        GidType::RoceV2 => kernel::GidType::RoceV2,
        _ => kernel::GidType::Ib,
    };
    c::GidEntry {
        gid: c::Gid(entry.gid().octets()),
        gid_index: entry.index(),
        port_num: port.into(),
        gid_type: gid_type.raw(),
        ndev_ifindex: entry.interface_index().unwrap_or(0),
    }
}

/// The older queries take an empty slot for a success.
pub(crate) fn gid_if_any(
    context: Option<&Context>,
    port: u8,
    index: u32,
) -> Result<Option<uverbs::GidEntry>> {
    match required(context)?.context.query_gid(port, index) {
        Err(error) if error.raw_os_error() == Some(libc::ENODATA) => Ok(None),
        other => Ok(Some(other?)),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid(
    context: Option<&Context>,
    port: u8,
    index: u32,
    gid: Out<[u8; 16]>,
) -> c_int {
    or_minus_one(|| {
        let entry = gid_if_any(context, port, index)?;
        required(gid)?.write(entry.map_or([0; 16], |entry| entry.gid().octets()));
        Ok(())
    })
}

/// Tells only whether the GID is for RoCE v2.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid_type(
    context: Option<&Context>,
    port: u8,
    index: u32,
    is_v2: Out<u32>,
) -> c_int {
    or_minus_one(|| {
        let gid_type = gid_if_any(context, port, index)?.map(|entry| entry.gid_type());
        required(is_v2)?.write((gid_type == Some(GidType::RoceV2)).into());
        Ok(())
    })
}

fn check_gid_query(flags: u32, entry_size: usize) -> Result<()> {
    if flags != 0 || entry_size < size_of::<c::GidEntry>() {
        return Err(Failure::invalid(
            "a GID query takes no flags, and whole entries",
        ));
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_ex(
    context: Option<&Context>,
    port: u32,
    index: u32,
    entry: *mut u8,
    flags: u32,
    size: usize,
) -> c_int {
    or_errno(|| {
        check_gid_query(flags, size)?;
        let port = port
            .try_into()
            .map_err(|_| Failure::invalid("there is no such port"))?;
        let found = required(context)?.context.query_gid(port, index)?;
        // SAFETY: the header passes its structure's size.
        unsafe { store_sized(&gid_entry(port, &found), entry, size) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_table(
    context: Option<&Context>,
    entries: *mut u8,
    room: usize,
    flags: u32,
    size: usize,
) -> isize {
    guard(
        |errno| -errno as isize,
        || {
            check_gid_query(flags, size)?;
            let context = &required(context)?.context;
            let mut found = Vec::new();
            for port in 1..=context.attributes().port_count() {
                found.extend(
                    context
                        .whole_gid_table(port)?
                        .iter()
                        .map(|entry| gid_entry(port, entry)),
                );
            }
            if room < found.len().max(1) {
                return Err(Failure::invalid(
                    "the device has more GIDs than the array has room for",
                ));
            }
            for (index, entry) in found.iter().enumerate() {
                // SAFETY: the array has `room` entries of `size` bytes.
                unsafe { store_sized(entry, entries.wrapping_add(index * size), size) }?;
            }
            Ok(found.len() as isize)
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_pkey(
    context: Option<&Context>,
    port: u8,
    index: c_int,
    pkey: Out<u16>,
) -> c_int {
    or_minus_one(|| {
        let (context, missing) = (&required(context)?.context, || {
            Failure::Errno(libc::ENOENT, "there is no such port or P_Key index")
        });
        let found = context.query_pkey(port, index.try_into().map_err(|_| missing())?);
        required(pkey)?.write(found.map_err(|_| missing())?.to_be());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_pkey_index(context: Option<&Context>, port: u8, pkey: u16) -> c_int {
    guard(
        |_| -1,
        || {
            let context = &required(context)?.context;
            for index in 0..context.pkey_table_len(port).unwrap_or(0) {
                if context.query_pkey(port, index)? == u16::from_be(pkey) {
                    return Ok(index.into());
                }
            }
            Err(Failure::Errno(libc::ENOENT, "the port has no such P_Key"))
        },
    )
}
