//! What the firmware says that it can do. It offers nothing that it would then refuse.

use uverbs_abi::mlx5::firmware::{
    AtomicCaps, CapabilityGroup, DeviceMemoryCaps, EthernetCaps, FlowTableCaps,
    FlowTableProperties, GeneralCaps, Layout, OdpCaps, OdpOperations, QueryAdapterOut,
    RequestHeader, RoceCaps,
};
use uverbs_abi::roce::UDP_PORT;
use uverbs_emulator::memory::MAX_INDIRECTION;
use uverbs_emulator::mlx5::{CLOCK_KHZ, MAX_RECEIVE_WQE, MAX_SEND_WQE, REGISTER_SIZE};

use super::port::{ROCE_GIDS, ROCE_V1, ROCE_V2};
use super::request::{Reply, Request, Result, reply};
use super::{DEVICE_MEMORY, DEVICE_MEMORY_SIZE, Mlx5, PCI_VENDOR};

/// Queue pairs, shared receive queues and Ethernet queues, together.
pub(super) const LOG_MAX_QUEUES: u8 = 17;
pub(super) const LOG_MAX_EQS: u8 = 4;
pub(super) const LOG_MAX_KEYS: u8 = 20;
/// Of each kind that has no limit of its own.
pub(super) const LOG_MAX_OBJECTS: u8 = 16;
pub(super) const MAX_COUNTER_SETS: u16 = 128;
/// Entries of a work queue.
pub(super) const LOG_MAX_WQES: u8 = 15;
/// Entries of a completion or an event queue.
pub(super) const LOG_MAX_ENTRIES: u8 = 22;
/// Reads and atomics outstanding on a queue pair.
pub(super) const LOG_MAX_READS: u8 = 4;
/// Entries of a key whose parts differ in size.
pub(super) const LOG_MAX_PARTS: u8 = 12;
/// Bytes in the unit of device memory.
pub(super) const LOG_DEVICE_MEMORY_BLOCK: u8 = 6;

/// Atomics work on words in the host's byte order.
const HOST_ENDIAN: u8 = 1;

/// The reply that holds a group.
fn group<T: Layout>(capabilities: &T) -> Reply {
    [vec![0; RequestHeader::SIZE], reply(capabilities)].concat()
}

pub(super) fn adapter() -> Reply {
    const MELLANOX_OUI: u32 = 0x02c9;
    reply(&QueryAdapterOut {
        ieee_vendor_id: MELLANOX_OUI,
        vsd_vendor_id: PCI_VENDOR,
        psid: *b"UVERBS_EMULATED\0",
    })
}

fn general(is_roce: bool, log_max_qp: u8) -> GeneralCaps {
    GeneralCaps {
        num_ports: 1,
        port_type: is_roce.into(),
        // Without it the driver would query the port through management datagrams.
        ib_virt: !is_roce,
        roce: is_roce,
        eth_net_offloads: is_roce,
        nic_flow_table: is_roce,
        log_max_rqt_size: 11,
        log_max_transport_domain: LOG_MAX_OBJECTS,
        log_max_sq: LOG_MAX_OBJECTS,
        log_max_wq_sz: LOG_MAX_WQES,
        vport_counters: true,
        max_qp_cnt: MAX_COUNTER_SETS,
        stat_rate_support: u16::MAX,
        force_teardown: true,

        rc: true,
        uc: true,
        ud: true,
        xrc: true,
        atomic: true,
        log_max_qp,
        log_max_qp_sz: LOG_MAX_WQES,
        log_max_srq: LOG_MAX_OBJECTS,
        log_max_srq_sz: LOG_MAX_WQES,
        log_max_xrcd: LOG_MAX_OBJECTS,
        log_max_pd: LOG_MAX_OBJECTS,
        log_max_msg: 30,
        log_max_ra_req_qp: LOG_MAX_READS,
        log_max_ra_res_qp: LOG_MAX_READS,
        local_ca_ack_delay: 16,
        max_wqe_sz_sq: MAX_SEND_WQE as u16,
        max_wqe_sz_rq: MAX_RECEIVE_WQE as u16,
        log_max_mcg: LOG_MAX_OBJECTS,
        max_qp_mcg: 240,
        bf: true,
        log_bf_reg_size: REGISTER_SIZE.ilog2() as u8,
        log_uar_page_sz: 0,

        log_max_eq: LOG_MAX_EQS,
        log_max_eq_sz: LOG_MAX_ENTRIES,
        log_max_cq: LOG_MAX_OBJECTS,
        log_max_cq_sz: LOG_MAX_ENTRIES,
        cqe_version: 1,
        cq_resize: true,
        cq_moderation: true,
        sctr_data_cqe: true,
        device_frequency_khz: CLOCK_KHZ as u32,
        device_frequency_mhz: CLOCK_KHZ as u32 / 1000,

        log_pg_sz: 12,
        log_max_mkey: LOG_MAX_KEYS,
        log_max_mrw_sz: 64,
        log_max_klm_list_size: LOG_MAX_PARTS,
        max_indirection: MAX_INDIRECTION as u8,
        // Memory windows.
        imaicl: true,
        // On-demand paging, and the three that its implicit form needs.
        pg: true,
        fixed_buffer_size: true,
        null_mkey: true,
        umr_extended_translation_offset: true,
        // The null MR.
        dump_fill_mkey: true,
        device_memory: true,
    }
}

/// The least with which the Ethernet driver makes the interface that RoCE takes its addresses from.
const ETHERNET: EthernetCaps = EthernetCaps {
    csum_cap: true,
    vlan_cap: true,
    self_lb_en_modifiable: true,
    max_lso_cap: 18,
    // No headers are needed inside a WQE.
    wqe_inline_mode: 2,
    rss_ind_tbl_cap: 8,
};

const FLOW_TABLES: FlowTableCaps = FlowTableCaps {
    receive: FlowTableProperties {
        ft_support: true,
        log_max_ft_size: 24,
        max_ft_level: u8::MAX,
    },
};

const ROCE: RoceCaps = RoceCaps {
    // GRH, IPv4 and IPv6.
    l3_type: 0b111,
    roce_version: 1 << ROCE_V1 | 1 << ROCE_V2,
    r_roce_dest_udp_port: UDP_PORT,
    r_roce_min_src_udp_port: 0xc000,
    r_roce_max_src_udp_port: u16::MAX,
    roce_address_table_size: ROCE_GIDS as u16,
};

const ATOMICS: AtomicCaps = AtomicCaps {
    endianness_mode: HOST_ENDIAN,
    host_endianness: true,
    // Compare-and-swap and fetch-and-add, on eight bytes.
    atomic_operations: 0b11,
    atomic_size_qp: 8,
};

const MEMORY: DeviceMemoryCaps = DeviceMemoryCaps {
    memic: true,
    log_min_memic_alloc_size: LOG_DEVICE_MEMORY_BLOCK,
    // In blocks. Each allocation starts a page.
    log_max_memic_addr_alignment: 12 - LOG_DEVICE_MEMORY_BLOCK,
    memic_bar_start_addr: DEVICE_MEMORY,
    memic_bar_size: DEVICE_MEMORY_SIZE,
    max_memic_size: DEVICE_MEMORY_SIZE,
};

fn paging() -> OdpCaps {
    OdpCaps {
        rc: OdpOperations {
            send: true,
            receive: true,
            write: true,
            read: true,
            atomic: true,
            srq_receive: true,
        },
        ud: OdpOperations {
            send: true,
            ..OdpOperations::default()
        },
    }
}

fn group_of(request: Request<'_>) -> Result<CapabilityGroup> {
    let code = request.modifier >> 1;
    CapabilityGroup::from_raw(code)
        .ok_or_else(|| refusal!(BadParameter, "there is no group {code:#x}"))
}

impl Mlx5 {
    pub(super) fn query_capabilities(&self, request: Request<'_>) -> Result<Reply> {
        let is_current = request.modifier & 1 != 0;
        Ok(match group_of(request)? {
            CapabilityGroup::General if is_current => {
                group(&general(self.is_roce(), self.log_max_queues))
            }
            CapabilityGroup::General => group(&general(self.is_roce(), LOG_MAX_QUEUES)),
            CapabilityGroup::EthernetOffloads => group(&ETHERNET),
            CapabilityGroup::Odp => group(&paging()),
            CapabilityGroup::Atomic => group(&ATOMICS),
            CapabilityGroup::Roce => group(&ROCE),
            CapabilityGroup::FlowTable => group(&FLOW_TABLES),
            CapabilityGroup::DeviceMemory => group(&MEMORY),
        })
    }

    /// Only the number of queue pairs can be changed.
    pub(super) fn set_capabilities(&mut self, request: Request<'_>) -> Result<()> {
        let (_, bytes) = request.split::<RequestHeader>()?;
        let is_offered = match group_of(request)? {
            CapabilityGroup::General => {
                let wanted = GeneralCaps::decode(bytes);
                let is_offered =
                    wanted == general(self.is_roce(), wanted.log_max_qp.min(LOG_MAX_QUEUES));
                if is_offered {
                    self.log_max_queues = wanted.log_max_qp;
                }
                is_offered
            }
            CapabilityGroup::Atomic => AtomicCaps::decode(bytes).endianness_mode == HOST_ENDIAN,
            CapabilityGroup::Odp => OdpCaps::decode(bytes) == paging(),
            _ => false,
        };
        require!(is_offered, BadParameter, "it asks for what was not offered");
        Ok(())
    }
}
