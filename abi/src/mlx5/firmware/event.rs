//! Event queue entries.

use zerocopy::big_endian::{U16, U32, U64};

use crate::mlx5::layout;

c_enum! {
    /// What an entry reports.
    enum EventType: u8 {
        Completion = 0x00,
        Established = 0x02,
        Drained = 0x03,
        CqError = 0x04,
        QpFatal = 0x05,
        PortChange = 0x09,
        Command = 0x0a,
        PageFault = 0x0c,
        InvalidRequest = 0x10,
        AccessError = 0x11,
        LastWqe = 0x13,
        SrqLimit = 0x14,
    }

    /// The subtype of [`EventType::PortChange`].
    enum PortChange: u8 {
        Down = 1,
        Active = 4,
    }

    /// The subtype of [`EventType::PageFault`].
    enum FaultSubtype: u8 {
        Wqe = 0,
        Rdma = 1,
    }
}

c_flags! {
    /// The type of a page fault. That of a shared receive queue's WQE is empty.
    struct FaultType: u8 {
        REQUESTER = 1 << 0,
        WRITE = 1 << 1,
        RDMA = 1 << 2,
    }
}

/// The data of an entry.
pub type EventData = [u8; 28];

layout! {
    /// An entry.
    pub struct Eqe {
        /// Zero.
        pub reserved0: u8,
        /// An [`EventType`].
        pub kind: u8,
        /// Zero.
        pub reserved1: u8,
        /// Depends on the type.
        pub subtype: u8,
        /// Zero.
        pub reserved2: [U32; 7],
        /// One of the structs below.
        pub data: EventData,
        /// Zero.
        pub reserved3: [u8; 3],
        /// Zero on the first lap of the ring, and flips with each lap.
        pub owner: u8,
    }

    /// A completion event, or an event of a queue pair or a shared receive queue.
    pub struct QueueEvent {
        /// Zero.
        pub reserved: [U32; 6],
        /// The queue.
        pub number: U32,
    }

    /// Commands have ended.
    pub struct CommandEvent {
        /// A bit for each of their slots.
        pub slots: U32,
        /// Zero.
        pub reserved: [U32; 6],
    }

    /// A completion queue has failed.
    pub struct CqErrorEvent {
        /// The queue.
        pub number: U32,
        /// Zero.
        pub reserved0: [u8; 7],
        /// [`Self::OVERRUN`].
        pub syndrome: u8,
        /// Zero.
        pub reserved1: [U32; 4],
    }

    /// A port has changed.
    pub struct PortEvent {
        /// Zero.
        pub reserved0: [u8; 8],
        /// Its number, in the high four bits.
        pub port: u8,
        /// Zero.
        pub reserved1: [u8; 19],
    }

    /// A WQE names a page that is absent.
    pub struct WqeFault {
        /// How much of its buffers is done with.
        pub bytes_committed: U32,
        /// Zero.
        pub reserved0: U16,
        /// Its counter, or its index in a shared receive queue.
        pub wqe_index: U16,
        /// Zero.
        pub reserved1: U32,
        /// Comes back with the command that ends the fault.
        pub token: U32,
        /// Zero.
        pub reserved2: U64,
        /// A [`FaultType`] (8 bits), the queue's number (24).
        pub type_and_queue: U32,
    }

    /// A peer's request names a page that is absent.
    pub struct RdmaFault {
        /// How much of the request is done.
        pub bytes_committed: U32,
        /// Its key.
        pub rkey: U32,
        /// Zero, then the length of the packet.
        pub packet_length: U32,
        /// Its length.
        pub length: U32,
        /// Its address.
        pub address: U64,
        /// A [`FaultType`] (8 bits), and a token as in [`WqeFault`] (24).
        pub type_and_token: U32,
    }
}

impl CqErrorEvent {
    /// It had no room for a completion.
    pub const OVERRUN: u8 = 1;
}

const _: () = assert!(size_of::<Eqe>() == 64);
