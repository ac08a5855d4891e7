//! The port: its addresses, and its registers.

c_enum! {
    /// A register that [`AccessRegister`] reads or writes.
    enum Register: u16 {
        Mtu = 0x5003,
        Speed = 0x5004,
        Status = 0x5006,
        FlowControl = 0x5007,
        Counters = 0x5008,
        VirtualLanes = 0x500f,
        NodeDescription = 0x6001,
        HostEndianness = 0x7004,
    }
}

ifc_struct! {
    /// Followed by the register, as its reply is. A modifier of 0 writes.
    struct AccessRegister = "mlx5_ifc_access_register_in_bits" [0x80] {
        register_id: u16 [0x50; 16],
    }

    /// [`Register::Mtu`].
    struct MtuRegister = "mlx5_ifc_pmtu_reg_bits" [0x80] {
        max_mtu: u16 [0x20; 16],
        admin_mtu: u16 [0x40; 16],
        oper_mtu: u16 [0x60; 16],
    }

    /// [`Register::Speed`].
    struct SpeedRegister = "mlx5_ifc_ptys_reg_bits" [0x200] {
        eth_proto_capability: u32 [0x60; 32],
        eth_proto_admin: u32 [0xc0; 32],
        eth_proto_oper: u32 [0x120; 32],
        ib_link_width_oper: u16 [0x140; 16],
        ib_proto_oper: u16 [0x150; 16],
    }

    /// [`Register::Status`].
    struct StatusRegister = "mlx5_ifc_paos_reg_bits" [0x80] {
        admin_status: u8 [0x14; 4],
        oper_status: u8 [0x1c; 4],
        ase: bool [0x20; 1],
    }

    /// [`Register::VirtualLanes`].
    struct LanesRegister = "mlx5_ifc_pvlc_reg_bits" [0x80] {
        vl_hw_cap: u8 [0x3c; 4],
    }

    /// Whether an Ethernet port is up.
    struct VportStateOut = "mlx5_ifc_query_vport_state_out_bits" [0x80] {
        admin_state: u8 [0x78; 4],
        state: u8 [0x7c; 4],
    }

    /// An Ethernet port.
    struct NicVport = "mlx5_ifc_nic_vport_context_bits" [0x800] {
        mtu: u16 [0x130; 16],
        system_image_guid: u64 [0x140; 64],
        port_guid: u64 [0x180; 64],
        node_guid: u64 [0x1c0; 64],
        mac_47_32: u16 [0x7b0; 16] = "permanent_address.mac_addr_47_32",
        mac_31_0: u32 [0x7c0; 32] = "permanent_address.mac_addr_31_0",
    }

    /// The reply that holds one.
    struct NicVportOut = "mlx5_ifc_query_nic_vport_context_out_bits" [0x880] {
        context: NicVport [0x80; 2048] = "nic_vport_context",
    }

    /// Changes one.
    struct ModifyNicVport = "mlx5_ifc_modify_nic_vport_context_in_bits" [0x1000] {
        sets_mtu: bool [0x79; 1] = "field_select.mtu",
        context: NicVport [0x800; 2048] = "nic_vport_context",
    }

    /// Fills a slot of the GID table, or with zeros empties it.
    struct SetRoceAddress = "mlx5_ifc_set_roce_address_in_bits" [0x180] {
        index: u16 [0x40; 16] = "roce_address_index",
        gid: [u8; 16] [0x80; 128] = "roce_address.source_l3_address",
        roce_version: u8 [0x158; 8] = "roce_address.roce_version",
    }

    /// An InfiniBand port.
    struct HcaVport = "mlx5_ifc_hca_vport_context_bits" [0x1000] {
        port_physical_state: u8 [0x110; 4],
        port_state: u8 [0x118; 4],
        vport_state: u8 [0x11c; 4],
        system_image_guid: u64 [0x140; 64],
        port_guid: u64 [0x180; 64],
        node_guid: u64 [0x1c0; 64],
        cap_mask1: u32 [0x200; 32],
        cap_mask1_field_select: u32 [0x220; 32],
        lid: u16 [0x300; 16],
        subnet_timeout: u8 [0x31b; 5],
        sm_lid: u16 [0x320; 16],
    }

    /// The reply that holds one.
    struct HcaVportOut = "mlx5_ifc_query_hca_vport_context_out_bits" [0x1080] {
        context: HcaVport [0x80; 4096] = "hca_vport_context",
    }

    /// Changes one.
    struct ModifyHcaVport = "mlx5_ifc_modify_hca_vport_context_in_bits" [0x1080] {
        context: HcaVport [0x80; 4096] = "hca_vport_context",
    }

    /// Asks for a GID.
    struct QueryGid = "mlx5_ifc_query_hca_vport_gid_in_bits" [0x80] {
        gid_index: u16 [0x70; 16],
    }

    /// Followed by the GIDs.
    struct QueryGidOut = "mlx5_ifc_query_hca_vport_gid_out_bits" [0x80] {
        gids_num: u16 [0x60; 16],
    }

    /// Asks for a P_Key.
    struct QueryPkey = "mlx5_ifc_query_hca_vport_pkey_in_bits" [0x80] {
        pkey_index: u16 [0x70; 16],
    }

    /// Follows the header of that reply.
    struct PkeyEntry = "mlx5_ifc_pkey_bits" [0x20] {
        pkey: u16 [0x10; 16],
    }
}
