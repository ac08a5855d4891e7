//! Work queue entries. Each ends in a [`Dma`], which its segments or inline bytes follow.

use zerocopy::{Immutable, IntoBytes};

use super::AddressVector;

/// The longest message: the kernel counts its bytes in an `int`.
pub const MAX_MESSAGE: u32 = i32::MAX as u32;

c_enum! {
    /// What a [`SendWqe`] does.
    enum Opcode: u32 {
        RdmaWrite = 0,
        RdmaWriteWithImm = 1,
        Send = 2,
        SendWithImm = 3,
        RdmaRead = 4,
        AtomicCmpAndSwp = 5,
        AtomicFetchAndAdd = 6,
        LocalInv = 7,
        BindMw = 8,
        SendWithInv = 9,
        Flush = 14,
        AtomicWrite = 15,
    }
}

c_flags! {
    /// How a [`SendWqe`] is carried out.
    struct WqeFlags: u32 {
        FENCE = 1 << 0,
        SIGNALED = 1 << 1,
        SOLICITED = 1 << 2,
        INLINE = 1 << 3,
    }
}

c_struct! {
    /// A send request. The kernel keeps its progress in the fields after `operands`, which start
    /// at zero but for `iova` and `dma`.
    struct SendWqe = "rxe_send_wqe" {
        wr_id: u64 = "wr.wr_id",
        reserved: u32 = "wr.reserved",
        opcode: u32 = "wr.opcode",
        send_flags: u32 = "wr.send_flags",
        /// Immediate data, big-endian, or the key to invalidate, in host order.
        ex: u32 = "wr.ex",
        /// One of the [`Operands`].
        operands: [u64; 15] = "wr.wr",
        status: u32,
        state: u32,
        /// The remote address.
        iova: u64,
        mask: u32,
        first_psn: u32,
        last_psn: u32,
        ack_length: u32,
        ssn: u32,
        has_rd_atomic: u32,
        dma: Dma,
    }

    /// A receive request.
    struct RecvWqe = "rxe_recv_wqe" {
        wr_id: u64,
        reserved: u32,
        padding: u32,
        dma: Dma,
    }

    /// The size of a request's local data, and the kernel's place in it.
    struct Dma = "rxe_dma_info" {
        length: u32,
        resid: u32,
        cur_sge: u32,
        num_sge: u32,
        sge_offset: u32,
        reserved: u32,
    }

    /// A stretch of registered memory.
    struct Sge = "rxe_sge" {
        addr: u64,
        length: u32,
        lkey: u32,
    }

    /// The operands of a read, a write or an atomic write.
    struct Rdma = "rxe_send_wr.wr.rdma" {
        remote_addr: u64,
        rkey: u32,
        reserved: u32,
    }

    /// The operands of a compare-and-swap or a fetch-and-add.
    struct Atomic = "rxe_send_wr.wr.atomic" {
        remote_addr: u64,
        compare_add: u64,
        swap: u64,
        rkey: u32,
        reserved: u32,
    }

    /// The operands of a datagram.
    struct Datagram = "rxe_send_wr.wr.ud" {
        remote_qpn: u32,
        remote_qkey: u32,
        pkey_index: u16,
        reserved: u16,
        ah_num: u32,
        pad: [u32; 4],
        /// Read only if `ah_num` is zero.
        av: AddressVector,
    }

    /// The operands of a bind.
    struct Window = "rxe_send_wr.wr.mw" {
        addr: u64,
        length: u64,
        mr_lkey: u32,
        /// The window's key before the bind.
        mw_rkey: u32,
        /// Its key afterwards.
        rkey: u32,
        access: u32,
    }

    /// The operands of a flush.
    struct Flush = "rxe_send_wr.wr.flush" {
        remote_addr: u64,
        length: u32,
        rkey: u32,
        placement: u8 = "type",
        level: u8,
        padding: [u8; 6] = "",
    }
}

/// A member of the union in [`SendWqe::operands`].
pub trait Operands: IntoBytes + Immutable {}

impl Operands for Rdma {}
impl Operands for Atomic {}
impl Operands for Datagram {}
impl Operands for Window {}
impl Operands for Flush {}

impl SendWqe {
    /// Fills in the union.
    pub fn set_operands<T: Operands>(&mut self, operands: T) {
        self.operands.as_mut_bytes()[..size_of::<T>()].copy_from_slice(operands.as_bytes());
    }
}

impl Dma {
    /// `length` bytes in `num_sge` segments, none of which has moved yet.
    pub fn new(length: u32, num_sge: u32) -> Self {
        Self {
            length,
            resid: length,
            num_sge,
            ..Self::default()
        }
    }
}
