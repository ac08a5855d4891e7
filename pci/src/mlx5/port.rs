//! The one port: its addresses, and which frames are for it.

use std::net::Ipv6Addr;

use uverbs_abi::mlx5::firmware::{
    AddressPath, HcaVport, HcaVportOut, Layout, ModifyHcaVport, ModifyNicVport, NicVport,
    NicVportOut, Opcode, PkeyEntry, QueryGid, QueryGidOut, QueryPkey, ReplyHeader, SetRoceAddress,
    VportStateOut,
};
use uverbs_abi::roce::{Packet, Service};
use uverbs_abi::verbs::{PhysState, PortState};
use uverbs_emulator::link::{Frame, Path, PortAddress, Route};

use super::request::{Reply, Request, Result, reply};

pub(super) const NUMBER: u8 = 1;
pub(super) const ROCE_GIDS: usize = 32;
pub(super) const ROCE_V1: u8 = 0;
pub(super) const ROCE_V2: u8 = 2;
/// The largest payload of an RDMA packet.
pub(super) const RDMA_MTU: u16 = 4096;

/// The sizes that a `gid_table_size` and a `pkey_table_size` of zero stand for.
const INFINIBAND_GIDS: u16 = 8;
const INFINIBAND_PKEYS: u16 = 128;
const DEFAULT_PKEY: u16 = 0xffff;
const LINK_LOCAL_PREFIX: u128 = 0xfe80 << 112;
/// Locally administered, as the GUID that is made of it.
const MAC: u64 = 0x02_00_00_00_00_01;
const GUID: u64 = 0x02_00_00_ff_fe_00_00_01;
const LID: u16 = 1;

/// What a port is cabled to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    /// A subnet in which it is already active.
    InfiniBand,
    /// Ethernet, for RoCE.
    Ethernet,
}

/// A slot of the RoCE GID table, which the driver fills from its interface's addresses.
#[derive(Clone, Copy, Debug)]
struct Gid {
    address: Ipv6Addr,
    version: u8,
}

pub(super) struct Port {
    pub link_layer: LinkLayer,
    pub is_up: bool,
    /// In bytes: of a frame on Ethernet, and of a payload on InfiniBand.
    pub mtu: u16,
    pub node_description: [u8; 64],
    vport_mtu: u16,
    /// The services that the driver has announced on InfiniBand, such as its connection manager.
    capabilities: u32,
    gids: [Option<Gid>; ROCE_GIDS],
}

impl Port {
    pub(super) fn new(link_layer: LinkLayer) -> Self {
        const STANDARD_FRAME: u16 = 1522;
        let mtu = match link_layer {
            LinkLayer::InfiniBand => RDMA_MTU,
            LinkLayer::Ethernet => STANDARD_FRAME,
        };
        let name = b"Emulated ConnectX-5";
        Self {
            link_layer,
            is_up: true,
            mtu,
            node_description: std::array::from_fn(|at| name.get(at).copied().unwrap_or(0)),
            vport_mtu: mtu,
            capabilities: 0,
            gids: [None; ROCE_GIDS],
        }
    }

    /// On Ethernet it has many GIDs, of which [`Self::arrives`] fills in the right one.
    pub(super) fn address(&self) -> PortAddress {
        let (lid, gid) = match self.link_layer {
            LinkLayer::InfiniBand => (LID, LINK_LOCAL_PREFIX | u128::from(GUID)),
            LinkLayer::Ethernet => (0, 0),
        };
        PortAddress {
            lid,
            gid: gid.into(),
            mtu: RDMA_MTU.into(),
        }
    }

    pub(super) fn pkey_slots(&self) -> u16 {
        match self.link_layer {
            LinkLayer::InfiniBand => INFINIBAND_PKEYS,
            LinkLayer::Ethernet => 1,
        }
    }

    pub(super) fn path(&self, path: &AddressPath) -> Path {
        let route = Route {
            gid: path.rgid_rip.into(),
            traffic_class: path.tclass,
            flow_label: path.flow_label,
            hop_limit: path.hop_limit,
        };
        match self.link_layer {
            LinkLayer::InfiniBand => Path {
                lid: path.rlid,
                service_level: path.sl,
                route: path.grh.then_some(route),
            },
            LinkLayer::Ethernet => Path {
                lid: path.src_addr_index.into(),
                service_level: path.eth_prio,
                route: Some(route),
            },
        }
    }

    /// Whether a frame that it sent is for itself. On Ethernet this gives the frame its source.
    pub(super) fn arrives(&self, frame: &mut Frame) -> bool {
        let is_multicast = frame.path.group().is_some();
        if self.link_layer == LinkLayer::InfiniBand {
            return is_multicast || frame.path.leads_to(self.address());
        }
        let source = self
            .gids
            .get(usize::from(frame.path.lid))
            .copied()
            .flatten();
        let (Some(source), Some(route)) = (source, frame.path.route) else {
            return false;
        };
        frame.source.gid = source.address;
        // A RoCE v1 datagram has InfiniBand's GRH, which a source with a LID gives it.
        let is_datagram =
            || Packet::parse(&frame.bytes).is_ok_and(|it| it.header.service == Service::Ud);
        if source.version == ROCE_V1 && is_datagram() {
            frame.source.lid = LID;
        }
        is_multicast
            || self
                .gids
                .iter()
                .flatten()
                .any(|gid| gid.address == route.gid)
    }

    pub(super) fn set_gid(&mut self, request: Request<'_>) -> Result<()> {
        let command: SetRoceAddress = request.read()?;
        let (index, version) = (command.index, command.roce_version);
        self.require(LinkLayer::Ethernet)?;
        require!(
            [ROCE_V1, ROCE_V2].contains(&version),
            BadParameter,
            "roce_version is {version}"
        );
        let slot = self.gids.get_mut(usize::from(index));
        let slot = slot.ok_or_else(|| refusal!(BadParameter, "there is no GID {index}"))?;
        let address = Ipv6Addr::from(command.gid);
        *slot = (!address.is_unspecified()).then_some(Gid { address, version });
        Ok(())
    }

    /// No frame is received, so its address lists and modes don't matter.
    pub(super) fn modify(&mut self, request: Request<'_>) -> Result<()> {
        let ModifyNicVport { sets_mtu, context } = request.read()?;
        if sets_mtu {
            self.vport_mtu = context.mtu;
        }
        Ok(())
    }

    pub(super) fn set_capabilities(&mut self, request: Request<'_>) -> Result<()> {
        let ModifyHcaVport { context } = request.read()?;
        self.require(LinkLayer::InfiniBand)?;
        let changed = context.cap_mask1_field_select;
        self.capabilities = self.capabilities & !changed | context.cap_mask1 & changed;
        Ok(())
    }

    fn require(&self, link_layer: LinkLayer) -> Result<()> {
        require!(
            self.link_layer == link_layer,
            BadOpcode,
            "the port is not on {link_layer:?}"
        );
        Ok(())
    }

    pub(super) fn query(&self, opcode: Opcode, request: Request<'_>) -> Result<Reply> {
        Ok(match opcode {
            Opcode::QueryVportState => reply(&VportStateOut {
                admin_state: 1,
                state: self.is_up.into(),
            }),
            Opcode::QueryNicVportContext => self.ethernet_context(),
            Opcode::QueryHcaVportContext => self.infiniband_context(),
            Opcode::QueryHcaVportGid => {
                let index = request.read::<QueryGid>()?.gid_index;
                require!(
                    index < INFINIBAND_GIDS,
                    BadParameter,
                    "there is no GID {index}"
                );
                // An unassigned one has the subnet's prefix and no GUID.
                let gid = LINK_LOCAL_PREFIX | u128::from(if index == 0 { GUID } else { 0 });
                [&reply(&QueryGidOut { gids_num: 1 })[..], &gid.to_be_bytes()].concat()
            }
            Opcode::QueryHcaVportPkey => {
                let index = request.read::<QueryPkey>()?.pkey_index;
                require!(
                    index < INFINIBAND_PKEYS,
                    BadParameter,
                    "there is no P_Key {index}"
                );
                let pkey = if index == 0 { DEFAULT_PKEY } else { 0 };
                [vec![0; ReplyHeader::SIZE], reply(&PkeyEntry { pkey })].concat()
            }
            _ => unsupported_mad(request)?,
        })
    }

    fn ethernet_context(&self) -> Reply {
        let context = NicVport {
            mtu: self.vport_mtu,
            system_image_guid: GUID,
            port_guid: GUID,
            node_guid: GUID,
            mac_47_32: (MAC >> u32::BITS) as u16,
            mac_31_0: MAC as u32,
        };
        reply(&NicVportOut { context })
    }

    fn infiniband_context(&self) -> Reply {
        let (state, physical) = match self.is_up {
            true => (PortState::Active, PhysState::LinkUp),
            false => (PortState::Down, PhysState::Polling),
        };
        let context = HcaVport {
            port_physical_state: physical.raw(),
            port_state: state.raw(),
            vport_state: state.raw(),
            system_image_guid: GUID,
            port_guid: GUID,
            node_guid: GUID,
            cap_mask1: self.capabilities,
            cap_mask1_field_select: u32::MAX,
            lid: LID,
            sm_lid: LID,
            subnet_timeout: 18,
        };
        reply(&HcaVportOut { context })
    }
}

/// Answers a management datagram as an agent that knows none of its attributes.
fn unsupported_mad(request: Request<'_>) -> Result<Reply> {
    const METHOD: usize = 3;
    const GET_RESPONSE: u8 = 0x81;
    const STATUS: usize = 4;
    const UNSUPPORTED_ATTRIBUTE: u16 = 0x000c;
    const SIZE: usize = 256;
    let mad = request.split::<ReplyHeader>()?.1.first_chunk::<SIZE>();
    let mut mad = *mad.ok_or_else(|| refusal!(BadInputLength, "it holds no whole MAD"))?;
    mad[METHOD] = GET_RESPONSE;
    mad[STATUS..][..2].copy_from_slice(&UNSUPPORTED_ATTRIBUTE.to_be_bytes());
    Ok([&[0; ReplyHeader::SIZE][..], &mad].concat())
}
