//! Work queue entries. A WQE is a run of 16-byte units, grouped into segments:
//!
//! ```text
//! send           Control | payload
//! write, read    Control | RemoteAddress | payload
//! atomic         Control | RemoteAddress | Atomic | Data
//! datagram       Control | AddressVector | payload
//! XRC            Control | XrcTarget | the rest of a send, write, read or atomic
//! receive        Data...                              ends early at Data::END
//! SRQ receive    SrqNext | Data...                    ends early at Data::END
//!
//! payload        Data...  or  InlineHeader, bytes, padding
//! ```
//!
//! A send WQE starts on a 64-byte basic block, and may run over the ring's end to its start.

use zerocopy::big_endian::{U16, U32, U64};

use super::{NUMBER_MASK, codes, flags, layout};

/// Bytes in the unit that a WQE's size is counted in.
pub const UNIT: usize = 16;
/// Bytes in a basic block, the unit that the send ring is counted in.
pub const BASIC_BLOCK: usize = 64;
/// The most units that [`Control`] can describe.
pub const MAX_UNITS: usize = 0x3f;
/// The key that ends a scatter list.
pub const INVALID_LKEY: u32 = 0x100;
/// Bytes that an atomic operation works on.
pub const ATOMIC_SIZE: u32 = 8;

codes! {
    /// What a send WQE asks for.
    pub enum Opcode {
        /// Nothing.
        Nop = 0x00,
        /// A send that invalidates a remote key.
        SendInvalidate = 0x01,
        /// An RDMA write.
        Write = 0x08,
        /// An RDMA write with immediate data.
        WriteImmediate = 0x09,
        /// A send.
        Send = 0x0a,
        /// A send with immediate data.
        SendImmediate = 0x0b,
        /// An RDMA read.
        Read = 0x10,
        /// An atomic compare-and-swap.
        CompareSwap = 0x11,
        /// An atomic fetch-and-add.
        FetchAdd = 0x12,
        /// A change to a memory key: see [`umr`](super::umr).
        Umr = 0x25,
    }
}

flags! {
    /// Fence, completion and event modes of a send WQE.
    pub struct ControlFlags: u8 {
        /// Raise a solicited event at the receiver.
        const SOLICITED = 1 << 1;
        /// Write a CQE on success too.
        const SIGNALED = 2 << 2;
        /// Wait for earlier local operations, such as a UMR.
        const SMALL_FENCE = 1 << 5;
        /// Wait for earlier reads and atomics too.
        const FENCE = 4 << 5;
    }
}

c_struct! {
    /// The head of every send WQE.
    struct Control = "mlx5_wqe_ctrl_seg" {
        /// Opcode modifier (8 bits), the counter of the WQE's first block (16), opcode (8).
        opmod_idx_opcode: U32,
        /// QP number (24 bits), size in units (8).
        qpn_ds: U32,
        /// A checksum, if the QP asked for them.
        signature: u8,
        /// The stream of a DC initiator.
        dci_stream_channel_id: U16,
        /// Fence, completion and event modes.
        fm_ce_se: ControlFlags,
        /// Immediate data, or the key to invalidate or change.
        imm: U32,
    }

    /// The peer's memory.
    struct RemoteAddress = "mlx5_wqe_raddr_seg" {
        /// The address.
        raddr: U64,
        /// Its key.
        rkey: U32,
        /// Zero.
        reserved: U32,
    }

    /// The operands of an atomic.
    struct Atomic = "mlx5_wqe_atomic_seg" {
        /// The value to swap in or to add.
        swap_add: U64,
        /// The value to compare with; ignored by an addition.
        compare: U64,
    }

    /// One scatter or gather entry.
    struct Data = "mlx5_wqe_data_seg" {
        /// The length, where zero means 2 GiB. In a send WQE the top bit marks an [`InlineHeader`].
        byte_count: U32,
        /// The key.
        lkey: U32,
        /// The address.
        addr: U64,
    }

    /// Announces bytes that follow in the WQE itself.
    struct InlineHeader = "mlx5_wqe_inl_data_seg" {
        /// The length, with the top bit set.
        byte_count: U32,
    }

    /// Where a datagram goes.
    struct AddressVector = "mlx5_wqe_av" {
        /// The Q_Key.
        qkey: U32 = "key.qkey.qkey",
        /// Zero, or the rest of a DC key.
        reserved: U32 = "key.qkey.reserved",
        /// The destination QP, with [`Self::EXTENDED`].
        dqp_dct: U32,
        /// Static rate (4 bits), then service level (4) or Ethernet priority (3) and a zero.
        stat_rate_sl: u8,
        /// Force loopback (1 bit), source path bits (7).
        fl_mlid: u8,
        /// The destination LID, or the UDP source port of RoCE v2.
        rlid: U16,
        /// Zero.
        reserved0: [u8; 4],
        /// The next hop's MAC address.
        rmac: [u8; 6],
        /// The traffic class.
        tclass: u8,
        /// The hop limit.
        hop_limit: u8,
        /// See [`Self::route`].
        grh_gid_fl: U32,
        /// The destination GID.
        rgid: [u8; 16],
    }

    /// The link to the WQE that the adapter takes next.
    struct SrqNext = "mlx5_wqe_srq_next_seg" {
        /// Zero.
        rsvd0: [u8; 2],
        /// The next WQE's index.
        next_wqe_index: U16,
        /// A checksum, if the SRQ asked for them.
        signature: u8,
        /// Zero.
        rsvd1: [u8; 11],
    }
}

/// A QP's number, in the place that it has in a [`Control`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ControlQp(u64);

impl ControlQp {
    /// Only the low 24 bits count.
    pub const fn new(qp_number: u32) -> Self {
        Self((qp_number << 8) as u64)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        (self.0 >> 8) as u32
    }
}

impl Control {
    /// The head of a WQE of `units` that starts at block number `counter`.
    #[inline]
    pub const fn new(
        opcode: Opcode,
        counter: u16,
        qp: ControlQp,
        units: u8,
        flags: ControlFlags,
        imm: u32,
    ) -> Self {
        // As one number, which the compiler then swaps and stores in one piece.
        let head = (counter as u64) << 40 | (opcode as u64) << 32 | qp.0 | units as u64;
        let [opmod_idx_opcode, qpn_ds] = zerocopy::transmute!(head.to_be_bytes());
        Self {
            opmod_idx_opcode,
            qpn_ds,
            signature: 0,
            dci_stream_channel_id: U16::ZERO,
            fm_ce_se: flags,
            imm: U32::new(imm),
        }
    }

    /// The operation, if it is a known one.
    #[inline]
    pub const fn opcode(&self) -> Option<Opcode> {
        Opcode::from_code(self.opmod_idx_opcode.get() as u8)
    }

    /// The number of the WQE's first block, counted from the QP's reset.
    #[inline]
    pub const fn counter(&self) -> u16 {
        (self.opmod_idx_opcode.get() >> 8) as u16
    }

    /// The QP that the WQE belongs to.
    #[inline]
    pub const fn qp_number(&self) -> u32 {
        self.qpn_ds.get() >> 8
    }

    /// The WQE's size in units, this segment included.
    #[inline]
    pub const fn units(&self) -> usize {
        self.qpn_ds.get() as usize & MAX_UNITS
    }
}

layout! {
    /// Where an XRC request goes. No installed header declares it.
    pub struct XrcTarget {
        /// The number of the peer's SRQ.
        pub srqn: U32,
        /// Zero.
        pub reserved: [u8; 12],
    }
}

impl RemoteAddress {
    /// The peer's memory at `address`.
    #[inline]
    pub const fn new(address: u64, rkey: u32) -> Self {
        Self {
            raddr: U64::new(address),
            rkey: U32::new(rkey),
            reserved: U32::ZERO,
        }
    }
}

impl Data {
    /// Ends a scatter list that doesn't fill its WQE.
    pub const END: Self = Self::new(0, 0, INVALID_LKEY);
    /// The longest entry.
    pub const MAX_LENGTH: u32 = 1 << 31;

    /// An entry of less than [`Self::MAX_LENGTH`] bytes, or with a `length` of zero, of that many.
    #[inline]
    pub const fn new(address: u64, length: u32, lkey: u32) -> Self {
        Self {
            byte_count: U32::new(length),
            lkey: U32::new(lkey),
            addr: U64::new(address),
        }
    }

    /// The length as the adapter reads it.
    #[inline]
    pub const fn length(&self) -> u32 {
        match self.byte_count.get() % Self::MAX_LENGTH {
            0 => Self::MAX_LENGTH,
            length => length,
        }
    }
}

impl InlineHeader {
    const MARK: u32 = 1 << 31;

    /// Announces `length` bytes.
    #[inline]
    pub const fn new(length: u32) -> Self {
        Self {
            byte_count: U32::new(length | Self::MARK),
        }
    }

    /// The bytes announced, or `None` if this is the start of a [`Data`] segment instead.
    #[inline]
    pub const fn length(self) -> Option<u32> {
        self.byte_count.get().checked_sub(Self::MARK)
    }
}

impl AddressVector {
    /// Marks the vector as the 48-byte kind.
    pub const EXTENDED: u32 = 1 << 31;
    /// The bits of a flow label.
    pub const FLOW_LABEL_MASK: u32 = 0x000f_ffff;
    /// The source path bits within `fl_mlid`.
    pub const PATH_BITS_MASK: u8 = 0x7f;
    const GLOBAL: u32 = 1 << 30;
    const GID_INDEX_SHIFT: u32 = 20;

    /// The `stat_rate_sl` field on InfiniBand.
    pub const fn rate_and_level(rate: u8, service_level: u8) -> u8 {
        rate << 4 | service_level & 0xf
    }

    /// The `stat_rate_sl` field on Ethernet.
    pub const fn rate_and_priority(rate: u8, priority: u8) -> u8 {
        Self::rate_and_level(rate, priority << 1)
    }

    /// The `grh_gid_fl` field. RoCE always has a GRH, and there `global` must be false.
    pub const fn route(global: bool, gid_index: u8, flow_label: u32) -> U32 {
        let global = if global { Self::GLOBAL } else { 0 };
        U32::new(
            global
                | (gid_index as u32) << Self::GID_INDEX_SHIFT
                | flow_label & Self::FLOW_LABEL_MASK,
        )
    }

    /// The destination QP.
    pub const fn qp_number(&self) -> u32 {
        self.dqp_dct.get() & NUMBER_MASK
    }

    /// Whether an InfiniBand packet gets a GRH.
    pub const fn is_global(&self) -> bool {
        self.grh_gid_fl.get() & Self::GLOBAL != 0
    }

    /// The index of the source GID.
    pub const fn gid_index(&self) -> u8 {
        (self.grh_gid_fl.get() >> Self::GID_INDEX_SHIFT) as u8
    }

    /// The flow label.
    pub const fn flow_label(&self) -> u32 {
        self.grh_gid_fl.get() & Self::FLOW_LABEL_MASK
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    #[test]
    fn a_control_segment_reads_back() {
        let control = Control::new(
            Opcode::Write,
            0x1234,
            ControlQp::new(0xab_cdef),
            3,
            ControlFlags::SIGNALED,
            7,
        );
        assert_eq!(
            control.as_bytes(),
            b"\x00\x12\x34\x08\xab\xcd\xef\x03\0\0\0\x08\0\0\0\x07"
        );
        assert_eq!(control.opcode(), Some(Opcode::Write));
        assert_eq!(
            (control.counter(), control.qp_number(), control.units()),
            (0x1234, 0xab_cdef, 3)
        );
    }

    #[test]
    fn a_zero_byte_count_means_two_gibibytes() {
        assert_eq!(Data::new(0, 0, 1).length(), 1 << 31);
        assert_eq!(Data::new(0, 5, 1).length(), 5);
    }
}
