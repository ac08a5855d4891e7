//! Events, and what the two sides of a connection tell each other.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::verbs::AhAttr;

c_enum! {
    /// What an event reports.
    enum EventKind: u32 {
        AddrResolved = 0,
        AddrError = 1,
        RouteResolved = 2,
        RouteError = 3,
        ConnectRequest = 4,
        ConnectResponse = 5,
        ConnectError = 6,
        Unreachable = 7,
        Rejected = 8,
        Established = 9,
        Disconnected = 10,
        DeviceRemoval = 11,
        MulticastJoin = 12,
        TimewaitExit = 15,
        User = 18,
        Internal = 19,
    }
}

/// The room for private data in a command or an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct PrivateData(pub [u8; 256]);

impl PrivateData {
    /// As much of `data` as fits, followed by zeros.
    pub fn new(data: &[u8]) -> Self {
        let mut room = Self::default();
        room.0
            .iter_mut()
            .zip(data)
            .for_each(|(place, byte)| *place = *byte);
        room
    }
}

impl Default for PrivateData {
    fn default() -> Self {
        Self::new_zeroed()
    }
}

c_struct! {
    /// What one side of a connection tells the other. In an event, the two depths are already
    /// seen from the reader's side.
    struct ConnParam = "rdma_ucm_conn_param" {
        qp_num: u32,
        qkey: u32,
        private_data: PrivateData,
        private_data_len: u8,
        srq: u8,
        responder_resources: u8,
        initiator_depth: u8,
        flow_control: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        valid: u8,
    }

    /// Where a datagram service or a multicast group is.
    struct UdParam = "rdma_ucm_ud_param" {
        qp_num: u32,
        qkey: u32,
        ah_attr: AhAttr,
        private_data: PrivateData,
        private_data_len: u8,
        reserved: [u8; 7],
    }

    /// Enhanced connection establishment: a vendor's options, which the handshake only carries.
    struct Ece = "rdma_ucm_ece" {
        vendor_id: u32,
        attr_mod: u32,
    }

    /// An event. For a request, `id` is a new identifier.
    struct Event = "rdma_ucm_event_resp" {
        uid: u64,
        id: u32,
        /// An [`EventKind`], or one that needs no action.
        event: u32,
        /// A negative errno, or the reason for a rejection.
        status: u32,
        param: EventParam,
        reserved: u32,
        ece: Ece,
    }
}

/// The union in an [`Event`], read as a connection's.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct EventParam {
    /// What the peer sent.
    pub conn: ConnParam,
    datagram_tail: [u8; 32],
}

impl From<ConnParam> for EventParam {
    fn from(conn: ConnParam) -> Self {
        Self {
            conn,
            ..Self::default()
        }
    }
}

impl From<UdParam> for EventParam {
    fn from(datagram: UdParam) -> Self {
        zerocopy::transmute!(datagram)
    }
}
