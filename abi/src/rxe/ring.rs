//! The header that every ring starts with, and the entries of a completion ring.

c_struct! {
    /// A ring's geometry and indices. Its entries follow.
    struct RingHeader = "rxe_queue_buf" {
        log2_elem_size: u32,
        /// The number of entries, a power of two, less one.
        index_mask: u32,
        pad_1: [u32; 30],
        producer_index: u32,
        pad_2: [u32; 31],
        consumer_index: u32,
        pad_3: [u32; 31],
    }

    /// A completion. If it failed, only `wr_id`, `status` and `qp_num` are valid.
    struct Cqe = "ib_uverbs_wc" {
        wr_id: u64,
        status: u32,
        opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        /// Immediate data, big-endian, or the invalidated key, in host order.
        ex: u32,
        qp_num: u32,
        src_qp: u32,
        wc_flags: u32,
        pkey_index: u16,
        slid: u16,
        sl: u8,
        dlid_path_bits: u8,
        port_num: u8,
        reserved: u8,
    }
}

c_enum! {
    /// What a [`Cqe`] completes.
    enum CqeOpcode: u32 {
        Send = 0,
        RdmaWrite = 1,
        RdmaRead = 2,
        CompSwap = 3,
        FetchAdd = 4,
        BindMw = 5,
        LocalInv = 6,
        Flush = 8,
        AtomicWrite = 9,
        Recv = 128,
        RecvRdmaWithImm = 129,
    }
}
