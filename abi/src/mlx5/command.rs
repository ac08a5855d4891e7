//! What `mlx5_ib` appends to the generic commands and their responses (`<rdma/mlx5-abi.h>`).
//!
//! Fields keep their C names, so that the C compiler can confirm every offset.

use super::flags;

/// The user index to pass under CQE version 0, where CQEs carry queue numbers instead.
pub const NO_USER_INDEX: u32 = 0x00ff_ffff;

/// The `ece_options` with which a new QP opts in to enhanced connection establishment.
pub const ECE_VERSION_1: u32 = 0x1000_0000;

/// The flag of [`PacketPacingCaps`] which says that bursts can be sized.
pub const PACING_SUPPORTS_BURST: u8 = 1 << 0;

flags! {
    /// Options of a new context.
    pub struct ContextFlags: u32 {
        /// Give the context direct access to the firmware's commands.
        const DEVX = 1 << 0;
    }

    /// What the library can cope with.
    pub struct LibraryCaps: u64 {
        /// Several 4 KiB UARs in one system page.
        const UAR_4K = 1 << 0;
        /// The library allocates every UAR itself, so the context gets no static ones.
        const DYNAMIC_UAR = 1 << 1;
    }

    /// The optional fields and features of an [`AllocContextResponse`].
    pub struct ContextFeatures: u32 {
        /// `hca_core_clock_offset` is valid.
        const CORE_CLOCK_OFFSET = 1 << 0;
        /// `dump_fill_mkey` is valid.
        const DUMP_FILL_MKEY = 1 << 1;
        /// Enhanced connection establishment.
        const ECE = 1 << 2;
        /// The transition from SQD to RTS.
        const SQD_TO_RTS = 1 << 3;
        /// Timestamps in real time.
        const REAL_TIME_TIMESTAMP = 1 << 4;
        /// A UMR may change a key's tag.
        const MKEY_UPDATE_TAG = 1 << 5;
    }

    /// The commands that answer with driver-private data.
    pub struct PrivateCommands: u8 {
        /// [`QueryDeviceResponse`].
        const QUERY_DEVICE = 1 << 0;
        /// [`CreateAhResponse`].
        const CREATE_AH = 1 << 1;
    }

    /// Options of a new CQ.
    pub struct CqFlags: u16 {
        /// Pad 128-byte CQEs to whole cache lines.
        const CQE_128B_PAD = 1 << 0;
        /// `uar_page_index` names the UAR that arms the CQ.
        const UAR_PAGE_INDEX = 1 << 1;
        /// Stamp completions with real time instead of cycles.
        const REAL_TIME_TIMESTAMP = 1 << 2;
    }

    /// Options of a new SRQ.
    pub struct SrqFlags: u32 {
        /// WQEs carry a checksum.
        const SIGNATURE = 1 << 0;
    }

    /// Options of a new QP.
    pub struct QpFlags: u32 {
        /// WQEs carry a checksum.
        const SIGNATURE = 1 << 0;
        /// Small payloads arrive inside the CQE.
        const SCATTER_CQE = 1 << 1;
        /// Tunnel offloads of raw packet QPs.
        const TUNNEL_OFFLOADS = 1 << 2;
        /// `bfreg_index` names a register of a UAR that `mmap` allocated.
        const BFREG_INDEX = 1 << 3;
        /// A dynamically connected target.
        const TYPE_DCT = 1 << 4;
        /// A dynamically connected initiator.
        const TYPE_DCI = 1 << 5;
        /// Unicast loopback of raw packet QPs.
        const SELF_LOOPBACK_UNICAST = 1 << 6;
        /// Multicast loopback of raw packet QPs.
        const SELF_LOOPBACK_MULTICAST = 1 << 7;
        /// Scatter read responses to the CQE even if not every request is signalled.
        const ALLOW_SCATTER_CQE = 1 << 8;
        /// End-to-end credits count packets, not messages.
        const PACKET_BASED_CREDIT_MODE = 1 << 9;
        /// `bfreg_index` is the page id of a UAR object.
        const UAR_PAGE_INDEX = 1 << 10;
        /// `dci_streams` is valid.
        const DCI_STREAM = 1 << 11;
    }
}

c_struct! {
    /// Creates a context.
    struct AllocContext = "mlx5_ib_alloc_ucontext_req_v2" {
        /// Static BlueFlame registers wanted.
        total_num_bfregs: u32,
        /// How many of them, the last ones, serve one QP each.
        num_low_latency_bfregs: u32,
        /// Options.
        flags: ContextFlags,
        /// Must be zero.
        comp_mask: u32,
        /// 0: CQEs name their QP and SRQ by number. 1: by the user index.
        max_cqe_version: u8,
        /// Must be zero.
        reserved0: u8,
        /// Must be zero.
        reserved1: u16,
        /// Must be zero.
        reserved2: u32,
        /// What the library can cope with.
        lib_caps: LibraryCaps,
    }

    /// The adapter's limits, and what the context was granted.
    struct AllocContextResponse = "mlx5_ib_alloc_ucontext_resp" {
        /// How many QPs the adapter can hold.
        qp_tab_size: u32,
        /// Bytes in a BlueFlame register, both halves; zero without write combining.
        bf_reg_size: u32,
        /// Static BlueFlame registers granted; zero if UARs are dynamic.
        tot_bfregs: u32,
        /// Bytes in a CPU cache line.
        cache_line_size: u32,
        /// The largest send WQE, in bytes.
        max_sq_desc_sz: u16,
        /// The largest receive WQE, in bytes.
        max_rq_desc_sz: u16,
        /// The largest send ring, in basic blocks.
        max_send_wqebb: u32,
        /// The largest receive ring, in WQEs.
        max_recv_wr: u32,
        /// The largest SRQ, in WQEs.
        max_srq_recv_wr: u32,
        /// Physical ports.
        num_ports: u16,
        /// IPsec offloads.
        flow_action_flags: u16,
        /// Optional fields and features.
        comp_mask: ContextFeatures,
        /// Bytes of this response that the kernel wrote.
        response_length: u32,
        /// The CQE version in force.
        cqe_version: u8,
        /// The commands that answer with driver-private data.
        cmds_supp_uhw: PrivateCommands,
        /// Headers that a raw packet QP must inline.
        eth_min_inline: u8,
        /// A bit for each version of the clock information page.
        clock_info_versions: u8,
        /// Where the cycle counter lies in the core clock page.
        hca_core_clock_offset: u64,
        /// Log2 of a UAR's size.
        log_uar_size: u32,
        /// UARs in a system page.
        num_uars_per_page: u32,
        /// BlueFlame registers that `mmap` can still allocate.
        num_dyn_bfregs: u32,
        /// The key whose writes are discarded.
        dump_fill_mkey: u32,
    }

    /// Capabilities that concern raw packet and DC QPs.
    struct QueryDeviceResponse = "mlx5_ib_query_device_resp" {
        /// Zero.
        comp_mask: u32,
        /// Bytes of this response that the kernel wrote.
        response_length: u32,
        /// Segmentation offload.
        tso_caps: [u32; 2],
        /// Receive-side scaling.
        rss_caps: [u64; 2],
        /// CQE compression.
        cqe_comp_caps: [u32; 2],
        /// Rate limits.
        packet_pacing_caps: PacketPacingCaps,
        /// Several packets in one WQE.
        mlx5_ib_support_multi_pkt_send_wqes: u32,
        /// CQE padding and other features.
        flags: u32,
        /// Header parsing by software.
        sw_parsing_caps: [u32; 2],
        /// Striding receive queues.
        striding_rq_caps: [u32; 6],
        /// Tunnel offloads.
        tunnel_offloads_caps: u32,
        /// Streams of a DC initiator.
        dci_streams_caps: [u8; 2],
        /// Zero.
        reserved: u16,
    }

    /// The rate limits that a QP can have.
    struct PacketPacingCaps = "mlx5_packet_pacing_caps" {
        /// The lowest, in kb/s.
        qp_rate_limit_min: u32,
        /// The highest.
        qp_rate_limit_max: u32,
        /// A bit for each type of QP.
        supported_qpts: u32,
        /// [`PACING_SUPPORTS_BURST`], or zero.
        cap_flags: u8,
        /// Zero.
        reserved: [u8; 3],
    }

    /// A new PD.
    struct AllocPdResponse = "mlx5_ib_alloc_pd_resp" {
        /// The adapter's number for the PD.
        pdn: u32,
    }

    /// Creates a CQ.
    struct CreateCq = "mlx5_ib_create_cq" {
        /// The ring.
        buf_addr: u64,
        /// The [`CqRecord`](super::doorbell::CqRecord).
        db_addr: u64,
        /// 64 or 128.
        cqe_size: u32,
        /// Whether CQEs may be compressed.
        cqe_comp_en: u8,
        /// The format of compressed CQEs.
        cqe_comp_res_format: u8,
        /// Options.
        flags: CqFlags,
        /// The page id of the UAR that arms the CQ.
        uar_page_index: u16,
        /// Must be zero.
        reserved0: u16,
        /// Must be zero.
        reserved1: u32,
    }

    /// A new CQ.
    struct CreateCqResponse = "mlx5_ib_create_cq_resp" {
        /// The adapter's number for the CQ.
        cqn: u32,
        /// Zero.
        reserved: u32,
    }

    /// Moves a CQ to another ring.
    struct ResizeCq = "mlx5_ib_resize_cq" {
        /// The new ring.
        buf_addr: u64,
        /// 64 or 128.
        cqe_size: u16,
        /// Must be zero.
        reserved0: u16,
        /// Must be zero.
        reserved1: u32,
    }

    /// Creates an SRQ.
    struct CreateSrq = "mlx5_ib_create_srq" {
        /// The ring.
        buf_addr: u64,
        /// The [`SrqRecord`](super::doorbell::SrqRecord).
        db_addr: u64,
        /// Options.
        flags: SrqFlags,
        /// Must be zero.
        reserved0: u32,
        /// The user index; read for XRC and tag-matching SRQs only.
        uidx: u32,
        /// Must be zero.
        reserved1: u32,
    }

    /// A new SRQ.
    struct CreateSrqResponse = "mlx5_ib_create_srq_resp" {
        /// The adapter's number for the SRQ.
        srqn: u32,
        /// Zero.
        reserved: u32,
    }

    /// Creates a QP.
    struct CreateQp = "mlx5_ib_create_qp" {
        /// The receive ring, with the send ring right behind it.
        buf_addr: u64,
        /// The [`QpRecord`](super::doorbell::QpRecord).
        db_addr: u64,
        /// Basic blocks in the send ring.
        sq_wqe_count: u32,
        /// WQEs in the receive ring.
        rq_wqe_count: u32,
        /// Log2 of a receive WQE's size.
        rq_wqe_shift: u32,
        /// Options.
        flags: QpFlags,
        /// The user index, or [`NO_USER_INDEX`].
        uidx: u32,
        /// The QP's UAR or register, as `flags` say.
        bfreg_index: u32,
        /// The separate send ring of a raw packet QP.
        sq_buf_addr: u64,
        /// Enhanced connection establishment.
        ece_options: u32,
        /// Streams of a DC initiator.
        dci_streams: [u8; 2],
        /// Must be zero.
        reserved: u16,
    }

    /// A new QP.
    struct CreateQpResponse = "mlx5_ib_create_qp_resp" {
        /// The static register that the kernel chose, counting four to a UAR.
        bfreg_index: u32,
        /// Enhanced connection establishment.
        ece_options: u32,
        /// Which of the following fields, all about raw packet QPs, are valid.
        comp_mask: u32,
        /// Transport interface, receive.
        tirn: u32,
        /// Transport interface, send.
        tisn: u32,
        /// Receive queue number.
        rqn: u32,
        /// Send queue number.
        sqn: u32,
        /// Zero.
        reserved1: u32,
        /// Where the adapter keeps the receive interface.
        tir_icm_addr: u64,
    }

    /// Modifies a QP; may be left out.
    struct ModifyQp = "mlx5_ib_modify_qp" {
        /// Must be zero.
        comp_mask: u32,
        /// Under a rate limit, the most bytes that are sent back to back.
        max_burst_sz: u32 = "burst_info.max_burst_sz",
        /// Under a rate limit, the usual size of a packet.
        typical_pkt_sz: u16 = "burst_info.typical_pkt_sz",
        /// Must be zero.
        reserved: u16 = "burst_info.reserved",
        /// Enhanced connection establishment.
        ece_options: u32,
    }

    /// A modified QP.
    struct ModifyQpResponse = "mlx5_ib_modify_qp_resp" {
        /// Bytes of this response that the kernel wrote.
        response_length: u32,
        /// The number of a DC target.
        dctn: u32,
        /// Enhanced connection establishment.
        ece_options: u32,
        /// Zero.
        reserved: u32,
    }

    /// Allocates a memory window; may be left out.
    struct AllocMw = "mlx5_ib_alloc_mw" {
        /// Must be zero.
        comp_mask: u32,
        /// Translation entries to reserve.
        num_klms: u8,
        /// Must be zero.
        reserved1: u8,
        /// Must be zero.
        reserved2: u16,
    }

    /// A new address.
    struct CreateAhResponse = "mlx5_ib_create_ah_resp" {
        /// Bytes of this response that the kernel wrote.
        response_length: u32,
        /// The next hop's MAC address.
        dmac: [u8; 6],
        /// Zero.
        reserved: [u8; 6],
    }

    /// A port's place in the adapter's switch. All is zero unless that switch is offloaded.
    struct PortInfo = "mlx5_ib_uapi_query_port" {
        /// Which of the other fields are valid.
        flags: u64,
        /// The virtual port.
        vport: u16,
        /// The function behind it.
        vport_vhca_id: u16,
        /// The function that manages the switch.
        esw_owner_vhca_id: u16,
        /// Zero.
        rsvd0: u16,
        /// The address of its steering table for receiving.
        vport_steering_icm_rx: u64,
        /// And for sending.
        vport_steering_icm_tx: u64,
        /// The value and mask that match its traffic in a steering register.
        reg_c0: [u32; 2],
    }

    /// The page that turns cycles into time.
    struct ClockInfo = "mlx5_ib_clock_info" {
        /// A sequence number, odd while the kernel updates the page.
        sign: u32,
        /// Zero.
        resv: u32,
        /// The time at `cycles`, in nanoseconds.
        nsec: u64,
        /// The cycle counter at the last update.
        cycles: u64,
        /// The fraction of a nanosecond beyond `nsec`.
        frac: u64,
        /// Nanoseconds are cycles times this, shifted right by `shift`.
        mult: u32,
        /// See `mult`.
        shift: u32,
        /// The counter's valid bits.
        mask: u64,
        /// How often the kernel updates the page.
        overflow_period: u64,
    }
}
