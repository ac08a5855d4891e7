//! Queries of the device, its ports and their GIDs.

use rustix::param::page_size;
use uverbs_abi::ioctl::method::{query_gid_entry, query_gid_table, query_port, query_port_speed};
use uverbs_abi::verbs::{
    AtomicCap, CqModerationCaps, DeviceCaps, ExQueryDevice, ExQueryDeviceResp, LinkLayer,
    LinkSpeed, LinkWidth, Mtu, OdpCaps, OdpGeneralCaps, OdpTransportCaps, PhysState, PortCaps,
    PortFlags, PortState, QueryDevice, QueryDeviceResp, QueryPortResp, QueryPortRespEx,
};
use zerocopy::IntoBytes;

use super::arguments::Command;
use super::cq::MAX_MODERATION_PERIOD;
use crate::kernel::model::Features;
use crate::{Errno, Result, mlx5};

/// Mellanox's IEEE company number.
const OUI: u32 = 0x02c9;
/// The port has the default partition only.
pub(super) const PKEY_SLOTS: u16 = 1;
const MAX_MESSAGE_SIZE: u32 = 1 << 30;

fn mtu_code(bytes: u32) -> u8 {
    let mtu = Mtu::ALL.iter().find(|mtu| mtu.bytes() == bytes);
    mtu.map_or(0, |mtu| mtu.raw())
}

impl Command<'_> {
    fn device_attributes(&self) -> QueryDeviceResp {
        let config = &self.hca.front.config;
        let (profile, limits) = (config.model.profile(), config.limits);
        let has_windows = profile.features.contains(Features::WINDOWS);
        let mut caps =
            DeviceCaps::PORT_ACTIVE_EVENT | DeviceCaps::SYS_IMAGE_GUID | DeviceCaps::RC_RNR_NAK_GEN;
        let windows = DeviceCaps::MEM_WINDOW | DeviceCaps::MEM_WINDOW_TYPE_2B;
        caps.set(windows | DeviceCaps::MEM_MGT_EXTENSIONS, has_windows);
        caps.set(DeviceCaps::XRC, profile.features.contains(Features::XRC));
        let firmware = profile.firmware.iter();
        let rd_atomic = u32::from(limits.max_rd_atomic);
        let mut device = QueryDeviceResp {
            fw_ver: firmware.fold(0, |version, &part| version << u16::BITS | u64::from(part)),
            node_guid: self.hca.front.node_guid.into(),
            sys_image_guid: self.hca.front.node_guid.into(),
            max_mr_size: limits.max_mr_size,
            page_size_cap: !(page_size() as u64 - 1),
            vendor_id: OUI,
            vendor_part_id: profile.pci_device.into(),
            max_qp: limits.max_qp,
            max_qp_wr: limits.max_qp_wr,
            device_cap_flags: caps.bits() as u32,
            max_sge: limits.max_sge,
            max_sge_rd: limits.max_sge,
            max_cq: limits.max_cq,
            max_cqe: limits.max_cqe,
            max_mr: limits.max_mr,
            max_pd: limits.max_pd,
            max_qp_rd_atom: rd_atomic,
            max_res_rd_atom: rd_atomic.saturating_mul(limits.max_qp),
            max_qp_init_rd_atom: rd_atomic,
            atomic_cap: AtomicCap::Hca.raw(),
            max_mw: if has_windows { limits.max_mr } else { 0 },
            max_mcast_grp: limits.max_mcast_groups,
            max_mcast_qp_attach: limits.max_mcast_members,
            max_total_mcast_qp_attach: limits
                .max_mcast_groups
                .saturating_mul(limits.max_mcast_members),
            max_ah: limits.max_ah,
            max_srq: limits.max_srq,
            max_srq_wr: limits.max_srq_wr,
            max_srq_sge: limits.max_srq_sge,
            max_pkeys: PKEY_SLOTS,
            phys_port_cnt: self.hca.front.ports.cabled,
            ..QueryDeviceResp::default()
        };
        (profile.dialect.describe_device)(&mut device);
        device
    }

    pub(super) fn query_device(&mut self, _: QueryDevice) -> Result<QueryDeviceResp> {
        Ok(self.device_attributes())
    }

    pub(super) fn query_device_ex(&mut self, query: ExQueryDevice) -> Result<ExQueryDeviceResp> {
        if query != ExQueryDevice::default() {
            return Err(Errno::INVAL);
        }
        self.session.driver()?.query_device(&mut self.data)?;
        let base = self.device_attributes();
        let mut response = ExQueryDeviceResp {
            base,
            response_length: self.response_length::<ExQueryDeviceResp>(),
            device_cap_flags_ex: base.device_cap_flags.into(),
            max_dm_size: self.hca.front.config.limits.device_memory,
            ..ExQueryDeviceResp::default()
        };
        if self.require(Features::TIMESTAMPS).is_ok() {
            response.timestamp_mask = mlx5::CLOCK_MASK;
            response.hca_core_clock = mlx5::CLOCK_KHZ;
        }
        if self.require(Features::CQ_MODERATION).is_ok() {
            response.cq_moderation_caps = CqModerationCaps {
                max_cq_moderation_count: u16::MAX,
                max_cq_moderation_period: MAX_MODERATION_PERIOD,
                reserved: 0,
            };
        }
        if self.require(Features::ON_DEMAND_PAGING).is_ok() {
            use OdpTransportCaps as Caps;
            let messages = Caps::SEND | Caps::RECV | Caps::SRQ_RECV;
            response.odp_caps = OdpCaps {
                general_caps: OdpGeneralCaps::all().bits(),
                rc_odp_caps: (messages | Caps::WRITE | Caps::READ | Caps::ATOMIC).bits(),
                uc_odp_caps: (messages | Caps::WRITE).bits(),
                ud_odp_caps: messages.bits(),
                reserved: 0,
            };
            response.xrc_odp_caps = response.odp_caps.rc_odp_caps & !Caps::RECV.bits();
        }
        Ok(response)
    }

    pub(super) fn query_port(&mut self) -> Result<()> {
        self.session.driver()?;
        let response = self
            .hca
            .front
            .describe_port(self.number(query_port::PORT_NUM)?)?;
        self.output_struct(query_port::RESP, &response)
    }

    pub(super) fn query_port_speed(&mut self) -> Result<()> {
        const MEGABITS_PER_UNIT: u32 = 100;
        self.session.driver()?;
        self.require(Features::PORT_SPEED)?;
        let (ports, config) = (&self.hca.front.ports, &self.hca.front.config);
        let is_cabled =
            ports.check(self.number::<u32>(query_port_speed::PORT_NUM)?)? == ports.cabled;
        let lane = LinkSpeed::from_raw(config.model.profile().lane_speed.into());
        let lane = lane
            .filter(|_| is_cabled && ports.is_up)
            .map_or(0, LinkSpeed::megabits_per_second);
        let speed = u64::from(lane * LinkWidth::X4.lanes() / MEGABITS_PER_UNIT);
        self.output(query_port_speed::RESP, &speed)
    }

    pub(super) fn query_gid_table(&mut self) -> Result<()> {
        use query_gid_table::{ENTRY_SIZE, FLAGS, RESP_ENTRIES, RESP_NUM_ENTRIES};
        self.session.driver()?;
        let (size, room) = (self.number::<usize>(ENTRY_SIZE)?, self.room(RESP_ENTRIES));
        let ports = &self.hca.front.ports;
        let gids: Vec<_> = (1..=ports.cabled)
            .flat_map(|port| ports.gids(port))
            .collect();
        let fits = size != 0 && room.is_multiple_of(size) && room / size >= gids.len();
        if self.number::<u64>(FLAGS)? != 0 || !fits {
            return Err(Errno::INVAL);
        }
        let mut entries = Vec::new();
        for (gid, count) in gids.iter().zip(1..) {
            entries.extend_from_slice(gid.as_bytes());
            entries.resize(count * size, 0);
        }
        self.output(RESP_ENTRIES, &entries[..])?;
        self.output(RESP_NUM_ENTRIES, &(gids.len() as u64))
    }

    pub(super) fn query_gid_entry(&mut self) -> Result<()> {
        use query_gid_entry::{FLAGS, GID_INDEX, PORT, RESP_ENTRY};
        self.session.driver()?;
        if self.number::<u64>(FLAGS)? != 0 {
            return Err(Errno::INVAL);
        }
        let port = self.hca.front.ports.check(self.number::<u32>(PORT)?)?;
        let entry = self.hca.front.ports.gid(port, self.number(GID_INDEX)?)?;
        self.output_struct(RESP_ENTRY, &entry)
    }
}

impl crate::kernel::Kernel {
    pub(crate) fn describe_port(&self, port: u8) -> Result<QueryPortRespEx> {
        let (ports, config) = (&self.ports, &self.config);
        let profile = config.model.profile();
        let is_cabled = ports.check(port)? == ports.cabled;
        let (state, physical) = match is_cabled && ports.is_up {
            true => (PortState::Active, PhysState::LinkUp),
            false => (PortState::Down, PhysState::Polling),
        };
        let (layer, caps, flags) = match ports.is_roce {
            true => (
                LinkLayer::Ethernet,
                PortCaps::IP_BASED_GIDS,
                PortFlags::GRH_REQUIRED,
            ),
            false => (
                LinkLayer::InfiniBand,
                PortCaps::SYS_IMAGE_GUID_SUP,
                PortFlags::empty(),
            ),
        };
        let mut legacy_resp = QueryPortResp {
            port_cap_flags: caps.bits(),
            max_msg_sz: MAX_MESSAGE_SIZE,
            gid_tbl_len: ports.gid_slots(),
            pkey_tbl_len: PKEY_SLOTS,
            lid: if is_cabled { ports.address.lid } else { 0 },
            state: state.raw(),
            max_mtu: mtu_code(profile.max_mtu),
            active_mtu: mtu_code(ports.address.mtu),
            max_vl_num: 1,
            active_width: LinkWidth::X4.raw(),
            active_speed: profile.lane_speed,
            phys_state: physical.raw(),
            link_layer: layer.raw(),
            flags: flags.bits(),
            ..QueryPortResp::default()
        };
        (profile.dialect.describe_port)(&mut legacy_resp);
        Ok(QueryPortRespEx {
            legacy_resp,
            active_speed_ex: profile.lane_speed.into(),
            ..QueryPortRespEx::default()
        })
    }
}
