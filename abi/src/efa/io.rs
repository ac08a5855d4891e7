//! Descriptors, completions and doorbells (the driver's `efa_io_defs.h`).
//!
//! ```text
//! send WQE      | TxMeta | Buffer, Buffer     |   a send, with up to two SGEs
//!   64 bytes    | TxMeta | 32 bytes of data   |   an inline send
//!               | TxMeta | remote, local      |   an RDMA read or write
//! receive WQE   | RxDescriptor | ... |            one for each SGE
//! CQE           | Cqe | CqeTail |                 the tail in rings of 32-byte entries only
//! ```

/// The size of a send WQE.
pub const WQE_SIZE: usize = size_of::<TxMeta>() + INLINE_SIZE;
/// The most SGEs in a send. An RDMA operation has one.
pub const SEND_SGES: usize = 2;
/// The most inline data in a send.
pub const INLINE_SIZE: usize = SEND_SGES * size_of::<Buffer>();
/// Local keys have 24 bits.
pub const LKEY_MASK: u32 = 0x00ff_ffff;
/// The [`Cqe::ah`] of a sender for which the receiver has no address handle.
pub const UNKNOWN_AH: u16 = 0xffff;

c_enum! {
    /// What a send WQE does, or what consumed a receive.
    enum Operation: u8 {
        Send = 0,
        Read = 1,
        Write = 2,
    }

    /// The work queue of a CQE.
    enum Queue: u8 {
        Send = 1,
        Receive = 2,
    }

    /// How a request ended.
    enum Status: u8 {
        Ok = 0,
        Flushed = 1,
        Internal = 2,
        UnsupportedOperation = 3,
        InvalidAh = 4,
        InvalidLkey = 5,
        BadLength = 6,
        RemoteBadAddress = 7,
        RemoteAbort = 8,
        RemoteBadQp = 9,
        RemoteNotReady = 10,
        RemoteBadLength = 11,
        RemoteBadStatus = 12,
        /// The peer has stopped answering.
        Unresponsive = 13,
        /// The peer has no address handle for the sender, which RDMA needs.
        RemoteUnknownPeer = 14,
        /// The peer has never answered.
        Unreachable = 15,
        RemoteFeatureMismatch = 18,
    }
}

c_struct! {
    /// The first half of a send WQE.
    struct TxMeta = "efa_io_tx_meta_desc" {
        /// Software's name for the request, which its CQE repeats.
        req_id: u16,
        /// The [`Operation`], and the flags from [`TxMeta::HAS_IMMEDIATE`] to [`TxMeta::META`].
        ctrl1: u8,
        /// The flags from [`TxMeta::PHASE`] on.
        ctrl2: u8,
        dest_qp_num: u16,
        /// Bytes of inline data, or else the number of SGEs.
        length: u16,
        immediate_data: u32,
        ah: u16,
        reserved: u16,
        qkey: u32,
        reserved2: [u8; 12],
    }

    /// An SGE of a send WQE. The peer's side of an RDMA operation looks the same, with an rkey.
    struct Buffer = "efa_io_tx_buf_desc" {
        length: u32,
        key: u32 = "lkey",
        address: Address = "",
    }

    /// An SGE of a receive WQE.
    struct RxDescriptor = "efa_io_rx_desc" {
        address: Address = "",
        /// Set in a request's first descriptor only.
        req_id: u16,
        length: u16,
        /// The lkey, [`RxDescriptor::FIRST`] and [`RxDescriptor::LAST`].
        lkey_ctrl: u32,
    }

    /// A completion. That of a send ends after the QP number.
    struct Cqe = "efa_io_rx_cdesc" {
        req_id: u16 = "common.req_id",
        /// A [`Status`].
        status: u8 = "common.status",
        /// See [`Cqe::flags_of`].
        flags: u8 = "common.flags",
        qp_num: u16 = "common.qp_num",
        /// The low half of the length.
        length: u16,
        /// The receiver's address handle for the sender, or [`UNKNOWN_AH`].
        ah: u16,
        src_qp_num: u16,
        imm: u32,
    }

    /// A 64-bit address, aligned to 32 bits.
    struct Address = "efa_common_mem_addr" {
        low: u32 = "mem_addr_low",
        high: u32 = "mem_addr_high",
    }
}

/// What follows a [`Cqe`] in a ring of 32-byte entries: after a write with immediate data, the high
/// half of the length in its first two bytes; after a send from an unknown peer, that peer's GID.
pub type CqeTail = [u8; 16];

/// The size of a [`Cqe`] with its tail.
pub const WIDE_CQE_SIZE: usize = size_of::<Cqe>() + size_of::<CqeTail>();

impl From<u64> for Address {
    #[inline(always)]
    fn from(address: u64) -> Self {
        Self {
            low: address as u32,
            high: (address >> u32::BITS) as u32,
        }
    }
}

impl From<Address> for u64 {
    #[inline(always)]
    fn from(address: Address) -> Self {
        Self::from(address.high) << u32::BITS | Self::from(address.low)
    }
}

impl TxMeta {
    /// The bits of `ctrl1` that hold the [`Operation`].
    pub const OPERATION: u8 = 0x0f;
    /// `immediate_data` is valid.
    pub const HAS_IMMEDIATE: u8 = 1 << 4;
    /// Data follows, and not SGEs.
    pub const INLINE: u8 = 1 << 5;
    /// Always set.
    pub const META: u8 = 1 << 7;

    /// In `ctrl2`: set on the odd passes over the ring, counted from zero.
    pub const PHASE: u8 = 1 << 0;
    /// The WQE is a request's first and last, and wants a CQE. No adapter takes any other.
    pub const WHOLE_AND_SIGNALED: u8 = 1 << 2 | 1 << 3 | 1 << 4;
}

impl RxDescriptor {
    /// The first descriptor of its request.
    pub const FIRST: u32 = 1 << 30;
    /// The last one.
    pub const LAST: u32 = 1 << 31;
}

impl Cqe {
    /// Set on the even passes over a sub-CQ, counted from zero.
    pub const PHASE: u8 = 1 << 0;
    /// The bits that hold the [`Queue`].
    pub const QUEUE: u8 = 0b11 << 1;
    /// `imm` is valid.
    pub const HAS_IMMEDIATE: u8 = 1 << 3;
    /// The bits that hold the [`Operation`].
    pub const OPERATION: u8 = 0b111 << 4;
    /// A write with immediate data consumed no receive. Only QPs that ask for it get these.
    pub const UNSOLICITED: u8 = 1 << 7;

    /// The flags that name a queue and an operation.
    #[inline(always)]
    pub const fn flags_of(queue: Queue, operation: Operation) -> u8 {
        queue.raw() << Self::QUEUE.trailing_zeros()
            | operation.raw() << Self::OPERATION.trailing_zeros()
    }

    /// Whether it is of `queue`.
    #[inline(always)]
    pub const fn is_of(&self, queue: Queue) -> bool {
        self.flags & Self::QUEUE == Self::flags_of(queue, Operation::Send)
    }

    /// Whether its operation is an RDMA write.
    #[inline(always)]
    pub const fn is_write(&self) -> bool {
        self.flags & Self::OPERATION
            == Self::flags_of(Queue::Send, Operation::Write) & Self::OPERATION
    }
}

/// A store to a CQ's doorbell. The doorbell of a work queue takes just its 16-bit producer count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CqDoorbell {
    /// The CQEs consumed, over all sub-CQs.
    pub consumed: u16,
    /// The events taken, in two bits.
    pub sequence: u8,
    /// Asks for an event at the next CQE beyond those consumed.
    pub arm: bool,
}

impl CqDoorbell {
    const SEQUENCE_SHIFT: u32 = 29;
    const SEQUENCE_MASK: u8 = 0b11;
    const ARM_SHIFT: u32 = 31;

    /// The register's value.
    #[inline(always)]
    pub const fn encode(self) -> u32 {
        self.consumed as u32
            | ((self.sequence & Self::SEQUENCE_MASK) as u32) << Self::SEQUENCE_SHIFT
            | (self.arm as u32) << Self::ARM_SHIFT
    }

    /// The inverse of [`encode`](Self::encode).
    pub const fn decode(value: u32) -> Self {
        Self {
            consumed: value as u16,
            sequence: (value >> Self::SEQUENCE_SHIFT) as u8 & Self::SEQUENCE_MASK,
            arm: value >> Self::ARM_SHIFT != 0,
        }
    }
}
