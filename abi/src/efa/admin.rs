//! The admin queue, through which the kernel driver makes objects (its `efa_admin_cmds_defs.h`).
//!
//! Commands and answers lie in two rings of [`ENTRY_SIZE`]-byte entries, with a phase bit each.

use super::io::Address;

/// The size of a command, and of an answer.
pub const ENTRY_SIZE: usize = 64;
/// The size of each page of an indirect page list, and of each chunk that lists such pages.
pub const CHUNK_SIZE: usize = 4096;

c_enum! {
    /// A command.
    enum Opcode: u8 {
        CreateQp = 1,
        ModifyQp = 2,
        QueryQp = 3,
        DestroyQp = 4,
        CreateAh = 5,
        DestroyAh = 6,
        RegMr = 7,
        DeregMr = 8,
        CreateCq = 9,
        DestroyCq = 10,
        GetFeature = 11,
        SetFeature = 12,
        GetStats = 13,
        AllocPd = 14,
        DeallocPd = 15,
        AllocUar = 16,
        DeallocUar = 17,
        CreateEq = 18,
        DestroyEq = 19,
    }

    /// Why a command failed.
    enum Failure: u8 {
        NoResources = 1,
        BadOpcode = 2,
        Unsupported = 3,
        Malformed = 4,
        IllegalParameter = 5,
        Busy = 7,
    }

    /// A group of attributes.
    enum Feature: u8 {
        Device = 1,
        AsyncEvents = 2,
        Network = 3,
        Queues = 4,
        Hints = 5,
        HostInfo = 6,
        EventQueues = 7,
    }

    /// A QP's transport.
    enum QpType: u8 {
        Ud = 1,
        Srd = 2,
    }
}

c_flags! {
    /// Of a [`Header`].
    struct CommandFlags: u8 {
        PHASE = 1 << 0,
        /// The command points to a buffer.
        CTRL_DATA = 1 << 1,
        /// That buffer is a chain of chunks, which list the pages of the real one.
        CTRL_DATA_INDIRECT = 1 << 2,
    }

    /// Of [`DeviceAttributes`].
    struct Capabilities: u32 {
        RDMA_READ = 1 << 0,
        RNR_RETRY = 1 << 1,
        RDMA_WRITE = 1 << 3,
    }

    /// The valid fields of a [`ModifyQp`].
    struct ModifyMask: u32 {
        QP_STATE = 1 << 0,
        CUR_QP_STATE = 1 << 1,
        QKEY = 1 << 2,
        SQ_PSN = 1 << 3,
        SQ_DRAINED_ASYNC_NOTIFY = 1 << 4,
        RNR_RETRY = 1 << 5,
    }
}

c_struct! {
    /// The start of every command.
    struct Header = "efa_admin_aq_common_desc" {
        command_id: u16,
        opcode: u8,
        flags: u8,
    }

    /// The start of every answer. The bodies below follow it.
    struct AnswerHeader = "efa_admin_acq_common_desc" {
        command: u16,
        /// Zero, or a [`Failure`].
        status: u8,
        /// The phase bit.
        flags: u8,
        extended_status: u16,
        sq_head_indx: u16,
    }

    /// Points to a buffer. It also ends each chunk, where it points to the next.
    struct ControlBuffer = "efa_admin_ctrl_buff_info" {
        length: u32,
        address: Address,
    }

    /// Reads a [`Feature`]. The command that sets one starts the same.
    struct GetFeature = "efa_admin_get_feature_cmd" {
        header: Header = "aq_common_descriptor",
        control_buffer: ControlBuffer,
        reserved: u8 = "",
        feature_id: u8 = "feature_common.feature_id",
        reserved2: u16 = "",
        raw: [u32; 11],
    }

    /// [`Feature::Device`].
    struct DeviceAttributes = "efa_admin_feature_device_attr_desc" {
        supported_features: u64,
        page_size_cap: u64,
        fw_version: u32,
        admin_api_version: u32,
        device_version: u32,
        db_bar: u16,
        phys_addr_width: u8,
        virt_addr_width: u8,
        device_caps: u32,
        max_rdma_size: u32,
        guid: u64,
    }

    /// [`Feature::Queues`].
    struct QueueAttributes = "efa_admin_feature_queue_attr_desc" {
        max_qp: u32,
        max_sq_depth: u32,
        inline_buf_size: u32,
        max_rq_depth: u32,
        max_cq: u32,
        max_cq_depth: u32,
        sub_cqs_per_cq: u16,
        min_sq_depth: u16,
        max_wr_send_sges: u16,
        max_wr_recv_sges: u16,
        max_mr: u32,
        max_mr_pages: u32,
        max_pd: u32,
        max_ah: u32,
        max_llq_size: u32,
        max_wr_rdma_sges: u16,
        max_tx_batch: u16,
    }

    /// [`Feature::Network`].
    struct NetworkAttributes = "efa_admin_feature_network_attr_desc" {
        addr: [u8; 16],
        mtu: u32,
    }

    /// [`Feature::EventQueues`].
    struct EqAttributes = "efa_admin_event_queue_attr_desc" {
        max_eq: u32,
        max_eq_depth: u32,
        event_bitmask: u32,
    }

    /// [`Feature::AsyncEvents`].
    struct AsyncEventGroups = "efa_admin_feature_aenq_desc" {
        supported_groups: u32,
        enabled_groups: u32,
    }

    /// Makes a QP.
    struct CreateQp = "efa_admin_create_qp_cmd" {
        header: Header = "aq_common_desc",
        pd: u16,
        qp_type: u8,
        flags: u8,
        sq_base_addr: u64,
        rq_base_addr: u64,
        send_cq_idx: u32,
        recv_cq_idx: u32,
        sq_l_key: u32,
        rq_l_key: u32,
        send_ring_size: u32 = "qp_alloc_size.send_queue_ring_size",
        send_depth: u32 = "qp_alloc_size.send_queue_depth",
        recv_ring_size: u32 = "qp_alloc_size.recv_queue_ring_size",
        recv_depth: u32 = "qp_alloc_size.recv_queue_depth",
        uar: u16,
        reserved: u16,
        reserved2: u32,
    }

    /// The answer to it. Offsets are into the BARs.
    struct QpCreated = "efa_admin_create_qp_resp" {
        header: AnswerHeader = "acq_common_desc",
        qp_handle: u32,
        qp_num: u16,
        reserved: u16,
        send_sub_cq_idx: u16,
        recv_sub_cq_idx: u16,
        sq_db_offset: u32,
        rq_db_offset: u32,
        llq_descriptors_offset: u32,
    }

    /// Changes a QP. States have the verbs' numbers.
    struct ModifyQp = "efa_admin_modify_qp_cmd" {
        header: Header = "aq_common_desc",
        modify_mask: u32,
        qp_handle: u32,
        qp_state: u32,
        cur_qp_state: u32,
        qkey: u32,
        sq_psn: u32,
        sq_drained_async_notify: u8,
        rnr_retry: u8,
        reserved2: u16,
    }

    /// The answer to querying a QP.
    struct QpQueried = "efa_admin_query_qp_resp" {
        header: AnswerHeader = "acq_common_desc",
        qp_state: u32,
        qkey: u32,
        sq_psn: u32,
        sq_draining: u8,
        rnr_retry: u8,
        reserved2: u16,
    }

    /// A command that only names an object: a query, or any destroy but an address handle's. A
    /// 16-bit number is followed by zeros.
    struct Named = "efa_admin_destroy_qp_cmd" {
        header: Header = "aq_common_desc",
        number: u32 = "qp_handle",
    }

    /// An answer that only names the new PD, UAR, address handle or EQ.
    struct Numbered = "efa_admin_alloc_pd_resp" {
        header: AnswerHeader = "acq_common_desc",
        number: u16 = "pd",
        reserved: u16,
    }

    /// Makes an address handle.
    struct CreateAh = "efa_admin_create_ah_cmd" {
        header: Header = "aq_common_desc",
        dest_addr: [u8; 16],
        pd: u16,
        reserved: u16,
    }

    /// Destroys one.
    struct DestroyAh = "efa_admin_destroy_ah_cmd" {
        header: Header = "aq_common_desc",
        ah: u16,
        pd: u16,
    }

    /// Registers memory.
    struct RegMr = "efa_admin_reg_mr_cmd" {
        header: Header = "aq_common_desc",
        pd: u16,
        reserved16_w1: u16,
        /// The pages, or with [`CommandFlags::CTRL_DATA`] a [`ControlBuffer`] that leads to them.
        pbl: [u64; 4],
        mr_length: u64,
        /// The binary logarithm of the page size.
        flags: u8,
        /// The verbs' access flags.
        permissions: u8,
        reserved16_w5: u16,
        page_num: u32,
        iova: u64,
    }

    /// The answer to it.
    struct MrRegistered = "efa_admin_reg_mr_resp" {
        header: AnswerHeader = "acq_common_desc",
        l_key: u32,
        r_key: u32,
        validity: u8,
        recv_ic_id: u8,
        rdma_read_ic_id: u8,
        rdma_recv_ic_id: u8,
    }

    /// Makes a CQ.
    struct CreateCq = "efa_admin_create_cq_cmd" {
        header: Header = "aq_common_desc",
        /// [`CreateCq::INTERRUPTS`].
        cq_caps_1: u8,
        /// [`ENTRY_WORDS`] and [`CreateCq::SOURCE_ADDRESS`].
        cq_caps_2: u8,
        /// Of each sub-CQ.
        cq_depth: u16,
        eqn: u16,
        reserved: u16,
        cq_ba: Address,
        l_key: u32,
        num_sub_cqs: u16,
        uar: u16,
    }

    /// The answer to it.
    struct CqCreated = "efa_admin_create_cq_resp" {
        header: AnswerHeader = "acq_common_desc",
        cq_idx: u16,
        cq_actual_depth: u16,
        db_offset: u32,
        /// One, if the CQ has a doorbell.
        flags: u32,
    }

    /// Makes an event queue.
    struct CreateEq = "efa_admin_create_eq_cmd" {
        header: Header = "aq_common_descriptor",
        depth: u16,
        msix_vec: u8,
        /// [`ENTRY_WORDS`].
        caps: u8,
        ba: Address,
        event_bitmask: u32,
        reserved: u32,
    }

    /// A completion event.
    struct Eqe = "efa_admin_eqe" {
        /// The phase bit.
        common: u32,
        reserved: u32,
        cqn: u16 = "u.comp_event.cqn",
        reserved2: [u8; 6] = "",
    }
}

/// The bits that hold the size of a CQ's or an EQ's entries, in 32-bit words.
pub const ENTRY_WORDS: u8 = 0x1f;

impl CreateCq {
    /// The CQ raises events.
    pub const INTERRUPTS: u8 = 1 << 5;
    /// Receives from unknown peers report their GID.
    pub const SOURCE_ADDRESS: u8 = 1 << 5;
}
