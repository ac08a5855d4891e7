//! XRC domains, and the receiving queue pairs that their users share.

c_struct! {
    /// Opens the domain of a file's inode, or makes a domain that has none.
    struct OpenXrcd = "ib_uverbs_open_xrcd" {
        response: u64,
        /// The file, or [`Self::NO_FILE`].
        fd: i32,
        /// `O_CREAT` and `O_EXCL`.
        oflags: i32,
    }

    /// An open domain.
    struct OpenXrcdResp = "ib_uverbs_open_xrcd_resp" {
        xrcd_handle: u32,
    }

    /// Gets another handle to a receiving queue pair.
    struct OpenQp = "ib_uverbs_open_qp" {
        response: u64,
        user_handle: u64,
        xrcd_handle: u32 = "pd_handle",
        qpn: u32,
        /// [`QpType::XrcTgt`](super::QpType::XrcTgt).
        qp_type: u8,
        reserved: [u8; 7],
    }

    /// An opened queue pair. Its sizes are all zero.
    struct OpenQpResp = "ib_uverbs_create_qp_resp" {
        qp_handle: u32,
        qpn: u32,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
        reserved: u32,
    }
}

impl OpenXrcd {
    /// In place of a descriptor.
    pub const NO_FILE: i32 = -1;
}
