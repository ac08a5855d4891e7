//! The entries of siw's rings. Each changes hands by its `VALID` flag: the producer sets it, and
//! the consumer clears all flags.

/// The SGEs in every WQE.
pub const MAX_SGE: usize = 6;

/// Inline data lies in place of all SGEs but the first, which holds its length.
pub const MAX_INLINE: usize = (MAX_SGE - 1) * size_of::<Sge>();

c_enum! {
    /// What a WQE does, or a CQE completes. These are the ones that user space can use.
    enum Opcode: u8 {
        Write = 0,
        Read = 1,
        Send = 3,
        SendRemoteInv = 5,
        Receive = 8,
    }

    /// How a request ended.
    enum Status: u16 {
        Success = 0,
        LocLenErr = 1,
        LocProtErr = 2,
        LocQpOpErr = 3,
        WrFlushErr = 4,
        BadRespErr = 5,
        LocAccessErr = 6,
        RemAccessErr = 7,
        RemInvReqErr = 8,
        GeneralErr = 9,
    }
}

c_flags! {
    /// The flags of a WQE. A CQE has the low byte.
    struct WqeFlags: u16 {
        VALID = 1 << 0,
        INLINE = 1 << 1,
        SIGNALLED = 1 << 2,
        SOLICITED = 1 << 3,
        READ_FENCE = 1 << 4,
    }

    /// What a CQ is armed for.
    struct Notify: u32 {
        SOLICITED = 1 << 0,
        NEXT_COMPLETION = 1 << 1,
    }
}

c_struct! {
    /// A scatter/gather entry.
    struct Sge = "siw_sge" {
        laddr: u64,
        length: u32,
        lkey: u32,
    }

    /// A send request.
    struct SendWqe = "siw_sqe" {
        id: u64,
        flags: u16,
        num_sge: u8,
        opcode: u8,
        /// The peer's key: of the memory to reach, or the one to invalidate.
        rkey: u32,
        raddr: u64,
        sge: [Sge; MAX_SGE],
    }

    /// A receive request.
    struct RecvWqe = "siw_rqe" {
        id: u64,
        flags: u16,
        num_sge: u8,
        opcode: u8,
        unused: u32,
        sge: [Sge; MAX_SGE],
    }

    /// A completion.
    struct Cqe = "siw_cqe" {
        id: u64,
        flags: u8,
        opcode: u8,
        status: u16,
        bytes: u32,
        imm_data: u64,
        qp_id: u64,
    }

    /// Follows a CQ's entries. The kernel clears it when it raises the event.
    struct CqControl = "siw_cq_ctrl" {
        flags: u32,
        pad: u32,
    }
}
