//! Completion queue entries.
//!
//! ```text
//! 64-byte ring     | Cqe |                 up to 32 bytes of payload may replace its first half
//! 128-byte ring    | 64 bytes | Cqe |      up to 64 bytes of payload may come before it
//! ```
//!
//! The adapter writes the last byte, [`OpOwn`], last.

use zerocopy::big_endian::{U16, U32, U64};

use super::{NUMBER_MASK, codes, layout};

/// The most CQEs in a ring.
pub const MAX_ENTRIES: u32 = 1 << 24;

codes! {
    /// What a CQE reports.
    pub enum Kind {
        /// A send WQE is done.
        Requester = 0,
        /// An RDMA write with immediate data arrived.
        WriteImmediate = 1,
        /// A send arrived.
        Send = 2,
        /// A send with immediate data arrived.
        SendImmediate = 3,
        /// A send arrived and invalidated a key.
        SendInvalidate = 4,
        /// The last CQE of a ring that has been replaced.
        Resize = 5,
        /// A send WQE failed: see [`ErrorCqe`].
        RequesterError = 13,
        /// A receive WQE failed: see [`ErrorCqe`].
        ResponderError = 14,
        /// Never written by the adapter.
        Invalid = 15,
    }

    /// Where a CQE holds its payload.
    pub enum Scatter {
        /// Nowhere: it went to the WQE's buffers.
        None = 0,
        /// In the first 32 bytes of the [`Cqe`].
        Inline32 = 1,
        /// In the 64 bytes before the [`Cqe`].
        Inline64 = 2,
    }

    /// Why a WQE failed.
    pub enum Syndrome {
        /// The message doesn't fit the buffers.
        LocalLength = 0x01,
        /// The WQE is malformed.
        LocalQpOperation = 0x02,
        /// A local key doesn't allow the access.
        LocalProtection = 0x04,
        /// The QP is in the error state.
        Flushed = 0x05,
        /// A window couldn't be bound or invalidated.
        WindowBind = 0x06,
        /// The peer's answer made no sense.
        BadResponse = 0x10,
        /// The peer's write with immediate data broke a key's rules.
        LocalAccess = 0x11,
        /// The peer found the request invalid.
        RemoteInvalidRequest = 0x12,
        /// A remote key doesn't allow the access.
        RemoteAccess = 0x13,
        /// The peer couldn't carry out the request.
        RemoteOperation = 0x14,
        /// The peer didn't answer.
        RetryExceeded = 0x15,
        /// The peer posted no receive.
        RnrRetryExceeded = 0x16,
        /// The operation was aborted.
        RemoteAborted = 0x22,
    }
}

layout! {
    /// The last byte of a CQE: [`Kind`] (4 bits), [`Scatter`] (2), solicited (1), owner (1).
    pub struct OpOwn {
        /// The byte.
        pub bits: u8,
    }
}

c_struct! {
    /// A completion.
    struct Cqe = "mlx5_cqe64" {
        /// Unused by RC, UC and UD.
        rsvd0: [u8; 2],
        /// The WQE of a striding receive queue.
        wqe_id: U16,
        /// Unused by RC, UC and UD.
        rsvd4: [u8; 13],
        /// The destination LID's path bits, in the low seven.
        ml_path: u8,
        /// Unused by RC, UC and UD.
        rsvd20: [u8; 4],
        /// The source LID.
        slid: U16,
        /// See [`Self::source`].
        flags_rqpn: U32,
        /// Checksum results.
        hds_ip_ext: u8,
        /// Header types.
        l4_hdr_type_etc: u8,
        /// The VLAN tag.
        vlan_info: U16,
        /// CQE version 0: the SRQ's number, or zero. Version 1: the user index.
        srqn_uidx: U32,
        /// Immediate data, the invalidated key, or the P_Key index.
        imm_inval_pkey: U32,
        /// Tag matching.
        app: u8,
        /// Tag matching.
        app_op: u8,
        /// Tag matching.
        app_info: U16,
        /// Bytes received or read.
        byte_cnt: U32,
        /// The adapter's clock.
        timestamp: U64,
        /// The send WQE's opcode (8 bits), the QP number (24).
        sop_drop_qpn: U32,
        /// The counter of a send WQE's first block or of a receive WQE; an SRQ WQE's index.
        wqe_counter: U16,
        /// A checksum.
        signature: u8,
        /// Kind and owner.
        op_own: OpOwn,
    }

    /// The same 64 bytes after a failure.
    struct ErrorCqe = "mlx5_err_cqe" {
        /// Unused.
        rsvd0: [u8; 32],
        /// As [`Cqe::srqn_uidx`].
        srqn: U32,
        /// Unused.
        rsvd1: [u8; 18],
        /// The firmware's own reason.
        vendor_err_synd: u8,
        /// A [`Syndrome`].
        syndrome: u8,
        /// As [`Cqe::sop_drop_qpn`].
        s_wqe_opcode_qpn: U32,
        /// As [`Cqe::wqe_counter`].
        wqe_counter: U16,
        /// A checksum.
        signature: u8,
        /// Kind and owner.
        op_own: OpOwn,
    }
}

impl ErrorCqe {
    /// The `vendor_err_synd` of a shared receive that a page fault aborted, to be posted again.
    pub const PAGE_FAULT: u8 = 0x93;
}

impl Scatter {
    /// The most bytes of payload that fit.
    #[inline]
    pub const fn capacity(self) -> usize {
        self as usize * 32
    }
}

impl OpOwn {
    /// What a new ring is filled with.
    pub const INVALID: Self = Self::new(Kind::Invalid, Scatter::None, false, false);
    const OWNER: u8 = 1;
    const SOLICITED: u8 = 1 << 1;

    /// `owner` is false on the adapter's first lap of the ring, and flips with each lap.
    #[inline]
    pub const fn new(kind: Kind, scatter: Scatter, solicited: bool, owner: bool) -> Self {
        Self {
            bits: (kind as u8) << 4 | (scatter as u8) << 2 | (solicited as u8) << 1 | owner as u8,
        }
    }

    /// What the CQE reports, if it is a known kind.
    #[inline]
    pub const fn kind(self) -> Option<Kind> {
        Kind::from_code(self.bits >> 4)
    }

    /// Whether the CQE reports a WQE that succeeded.
    #[inline]
    pub const fn is_success(self) -> bool {
        self.bits >> 4 <= Kind::SendInvalidate as u8
    }

    /// Whether the CQE is of this kind, and neither holds a payload nor is compressed.
    #[inline]
    pub const fn is_bare(self, kind: Kind) -> bool {
        self.bits & !(Self::OWNER | Self::SOLICITED) == (kind as u8) << 4
    }

    /// Where the payload is; `None` for a compressed CQE.
    #[inline]
    pub const fn scatter(self) -> Option<Scatter> {
        Scatter::from_code(self.bits >> 2 & 3)
    }

    /// Whether the adapter wrote this CQE on an odd lap.
    #[inline]
    pub const fn owner(self) -> bool {
        self.bits & Self::OWNER != 0
    }

    /// The same byte for another lap.
    #[inline]
    pub const fn with_owner(self, owner: bool) -> Self {
        Self {
            bits: self.bits & !Self::OWNER | owner as u8,
        }
    }
}

c_enum! {
    /// What a receive CQE holds in place of the service level, on Ethernet.
    enum PacketType: u8 {
        RoceV1 = 0,
        Ipv6 = 1,
        Ipv4 = 2,
    }
}

impl Cqe {
    /// The `sop_drop_qpn` field. Only a requester's CQE has an opcode.
    pub const fn opcode_and_qp(opcode: u8, qp_number: u32) -> U32 {
        U32::new((opcode as u32) << 24 | qp_number & NUMBER_MASK)
    }

    /// The `flags_rqpn` field: has a GRH (2 bits), service level (4), source QP (24).
    pub const fn source(has_grh: bool, service_level: u8, qp_number: u32) -> U32 {
        U32::new(
            (has_grh as u32) << 28 | (service_level as u32 & 0xf) << 24 | qp_number & NUMBER_MASK,
        )
    }

    /// The QP that the WQE belongs to.
    #[inline]
    pub const fn qp_number(&self) -> u32 {
        self.sop_drop_qpn.get() & NUMBER_MASK
    }

    /// The code of a send WQE's [`Opcode`](super::wqe::Opcode).
    #[inline]
    pub const fn send_opcode(&self) -> u8 {
        (self.sop_drop_qpn.get() >> 24) as u8
    }

    /// The QP that sent a datagram.
    #[inline]
    pub const fn source_qp(&self) -> u32 {
        self.flags_rqpn.get() & NUMBER_MASK
    }

    /// A datagram's service level.
    #[inline]
    pub const fn service_level(&self) -> u8 {
        (self.flags_rqpn.get() >> 24) as u8 & 0xf
    }

    /// Whether a datagram's buffer starts with a valid GRH.
    #[inline]
    pub const fn has_grh(&self) -> bool {
        self.flags_rqpn.get() >> 28 & 3 != 0
    }

    /// The path bits of the LID that a datagram was sent to.
    #[inline]
    pub const fn path_bits(&self) -> u8 {
        self.ml_path & 0x7f
    }
}

const _: () = assert!(size_of::<Cqe>() == 64 && size_of::<ErrorCqe>() == 64);
