//! Bringing the device up, and what it says that it can do.

c_enum! {
    /// A group of capabilities. A command's modifier holds it above a bit for "current".
    enum CapabilityGroup: u16 {
        General = 0,
        EthernetOffloads = 1,
        Odp = 2,
        Atomic = 3,
        Roce = 4,
        FlowTable = 7,
        DeviceMemory = 15,
    }
}

ifc_struct! {
    /// The start of every command.
    struct RequestHeader = "mlx5_ifc_destroy_qp_in_bits" [0x80] {
        opcode: u16 [0x0; 16],
        uid: u16 [0x10; 16],
        op_mod: u16 [0x30; 16],
    }

    /// The start of every reply.
    struct ReplyHeader = "mlx5_ifc_destroy_qp_out_bits" [0x80] {
        status: u8 [0x0; 8],
        syndrome: u32 [0x20; 32],
    }

    /// The many commands and replies that hold just the number of an object.
    struct Numbered = "mlx5_ifc_destroy_qp_in_bits" [0x80] {
        number: u32 [0x48; 24] = "qpn",
    }

    /// The versions of the command interface.
    struct QueryIssiOut = "mlx5_ifc_query_issi_out_bits" [0x380] {
        supported_issi_dw0: u32 [0x360; 32],
    }

    /// The version that the driver chooses.
    struct SetIssi = "mlx5_ifc_set_issi_in_bits" [0x80] {
        current_issi: u16 [0x50; 16],
    }

    /// Host pages for the firmware's own use.
    struct ManagePages = "mlx5_ifc_manage_pages_in_bits" [0x80] {
        input_num_entries: u32 [0x60; 32],
    }

    /// The maker and the board.
    struct QueryAdapterOut = "mlx5_ifc_query_adapter_out_bits" [0x880] {
        ieee_vendor_id: u32 [0x148; 24] = "query_adapter_struct.ieee_vendor_id",
        vsd_vendor_id: u16 [0x170; 16] = "query_adapter_struct.vsd_vendor_id",
        psid: [u8; 16] [0x800; 128] = "query_adapter_struct.vsd_contd_psid",
    }

    /// [`CapabilityGroup::General`].
    struct GeneralCaps = "mlx5_ifc_cmd_hca_cap_bits" [0x800] {
        log_max_srq_sz: u8 [0x80; 8],
        log_max_qp_sz: u8 [0x88; 8],
        log_max_qp: u8 [0x9b; 5],
        log_max_srq: u8 [0xab; 5],
        log_max_cq_sz: u8 [0xc8; 8],
        log_max_cq: u8 [0xdb; 5],
        log_max_eq_sz: u8 [0xe0; 8],
        log_max_mkey: u8 [0xea; 6],
        dump_fill_mkey: bool [0xf8; 1],
        log_max_eq: u8 [0xfc; 4],
        max_indirection: u8 [0x100; 8],
        fixed_buffer_size: bool [0x108; 1],
        log_max_mrw_sz: u8 [0x109; 7],
        force_teardown: bool [0x110; 1],
        umr_extended_translation_offset: bool [0x118; 1],
        null_mkey: bool [0x119; 1],
        log_max_klm_list_size: u8 [0x11a; 6],
        log_max_ra_req_qp: u8 [0x14a; 6],
        log_max_ra_res_qp: u8 [0x15a; 6],
        vport_counters: bool [0x181; 1],
        max_qp_cnt: u16 [0x186; 10],
        ib_virt: bool [0x1a2; 1],
        nic_flow_table: bool [0x1a6; 1],
        device_memory: bool [0x1a8; 1],
        local_ca_ack_delay: u8 [0x1ab; 5],
        port_type: u8 [0x1b6; 2],
        num_ports: u8 [0x1b8; 8],
        log_max_msg: u8 [0x1c3; 5],
        stat_rate_support: u16 [0x1e0; 16],
        cqe_version: u8 [0x1fc; 4],
        sctr_data_cqe: bool [0x215; 1],
        eth_net_offloads: bool [0x21c; 1],
        roce: bool [0x21d; 1],
        atomic: bool [0x21e; 1],
        cq_resize: bool [0x221; 1],
        cq_moderation: bool [0x222; 1],
        pg: bool [0x227; 1],
        imaicl: bool [0x231; 1],
        xrc: bool [0x23c; 1],
        ud: bool [0x23d; 1],
        uc: bool [0x23e; 1],
        rc: bool [0x23f; 1],
        log_pg_sz: u8 [0x258; 8],
        bf: bool [0x260; 1],
        log_bf_reg_size: u8 [0x26b; 5],
        max_wqe_sz_sq: u16 [0x290; 16],
        max_wqe_sz_rq: u16 [0x2b0; 16],
        max_qp_mcg: u32 [0x2e7; 25],
        log_max_mcg: u8 [0x318; 8],
        log_max_transport_domain: u8 [0x323; 5],
        log_max_pd: u8 [0x32b; 5],
        log_max_xrcd: u8 [0x33b; 5],
        log_max_sq: u8 [0x36b; 5],
        log_max_rqt_size: u8 [0x393; 5],
        log_max_wq_sz: u8 [0x3db; 5],
        log_uar_page_sz: u16 [0x490; 16],
        device_frequency_mhz: u32 [0x4c0; 32],
        device_frequency_khz: u32 [0x4e0; 32],
    }

    /// [`CapabilityGroup::EthernetOffloads`].
    struct EthernetCaps = "mlx5_ifc_per_protocol_networking_offload_caps_bits" [0x800] {
        csum_cap: bool [0x0; 1],
        vlan_cap: bool [0x1; 1],
        self_lb_en_modifiable: bool [0x8; 1],
        max_lso_cap: u8 [0xb; 5],
        wqe_inline_mode: u8 [0x12; 2],
        rss_ind_tbl_cap: u8 [0x14; 4],
    }

    /// What may take a page fault on one transport.
    struct OdpOperations = "mlx5_ifc_odp_per_transport_service_cap_bits" [0x20] {
        send: bool [0x0; 1],
        receive: bool [0x1; 1],
        write: bool [0x2; 1],
        read: bool [0x3; 1],
        atomic: bool [0x4; 1],
        srq_receive: bool [0x5; 1],
    }

    /// [`CapabilityGroup::Odp`].
    struct OdpCaps = "mlx5_ifc_odp_cap_bits" [0x800] {
        rc: OdpOperations [0x80; 32] = "transport_page_fault_scheme_cap.rc_odp_caps",
        ud: OdpOperations [0xc0; 32] = "transport_page_fault_scheme_cap.ud_odp_caps",
    }

    /// [`CapabilityGroup::Atomic`].
    struct AtomicCaps = "mlx5_ifc_atomic_caps_bits" [0x800] {
        endianness_mode: u8 [0x40; 2] = "atomic_req_8B_endianness_mode",
        host_endianness: bool [0x46; 1] = "supported_atomic_req_8B_endianness_mode_1",
        atomic_operations: u16 [0x90; 16],
        atomic_size_qp: u16 [0xb0; 16],
    }

    /// [`CapabilityGroup::Roce`].
    struct RoceCaps = "mlx5_ifc_roce_cap_bits" [0x800] {
        l3_type: u8 [0x8c; 4],
        roce_version: u8 [0x98; 8],
        r_roce_dest_udp_port: u16 [0xb0; 16],
        r_roce_max_src_udp_port: u16 [0xc0; 16],
        r_roce_min_src_udp_port: u16 [0xd0; 16],
        roce_address_table_size: u16 [0xf0; 16],
    }

    /// The limits of one kind of flow table.
    struct FlowTableProperties = "mlx5_ifc_flow_table_prop_layout_bits" [0x200] {
        ft_support: bool [0x0; 1],
        log_max_ft_size: u8 [0x22; 6],
        max_ft_level: u8 [0x38; 8],
    }

    /// [`CapabilityGroup::FlowTable`].
    struct FlowTableCaps = "mlx5_ifc_flow_table_nic_cap_bits" [0x8000] {
        receive: FlowTableProperties [0x200; 512] = "flow_table_properties_nic_receive",
    }

    /// [`CapabilityGroup::DeviceMemory`].
    struct DeviceMemoryCaps = "mlx5_ifc_device_mem_cap_bits" [0x800] {
        memic: bool [0x0; 1],
        log_min_memic_alloc_size: u8 [0x2b; 5],
        log_max_memic_addr_alignment: u8 [0x38; 8],
        memic_bar_start_addr: u64 [0x40; 64],
        memic_bar_size: u32 [0x80; 32],
        max_memic_size: u32 [0xa0; 32],
    }
}
