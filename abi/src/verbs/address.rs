//! Address handles and multicast groups.

c_struct! {
    /// The global route header of an address.
    struct GlobalRoute = "ib_uverbs_global_route" {
        dgid: [u8; 16],
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        reserved: u8,
    }

    /// Where a datagram goes.
    struct AhAttr = "ib_uverbs_ah_attr" {
        grh: GlobalRoute,
        dlid: u16,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        /// Whether `grh` counts.
        is_global: u8,
        port_num: u8,
        reserved: u8,
    }

    /// Creates an address handle.
    struct CreateAh = "ib_uverbs_create_ah" {
        response: u64,
        user_handle: u64,
        pd_handle: u32,
        reserved: u32,
        attr: AhAttr,
    }

    /// The new address handle.
    struct CreateAhResp = "ib_uverbs_create_ah_resp" {
        ah_handle: u32,
    }

    /// Joins a queue pair to a group.
    struct AttachMcast = "ib_uverbs_attach_mcast" {
        gid: [u8; 16],
        qp_handle: u32,
        mlid: u16,
        reserved: u16,
    }

    /// Takes a queue pair out of a group.
    struct DetachMcast = "ib_uverbs_detach_mcast" {
        gid: [u8; 16],
        qp_handle: u32,
        mlid: u16,
        reserved: u16,
    }
}
