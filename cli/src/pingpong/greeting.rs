//! What each end tells the other in the stock ping-pongs' handshake: `LID:QPN:PSN:GID`, in
//! hexadecimal fields of fixed width, and a NUL.

use std::fmt;
use std::net::Ipv6Addr;

/// The digits in each field.
const WIDTHS: [usize; 4] = [4, 6, 6, 32];

/// A queue pair's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Greeting {
    pub(crate) lid: u16,
    /// Of 24 bits.
    pub(crate) qp_number: u32,
    /// The first packet's sequence number, of 24 bits.
    pub(crate) psn: u32,
    /// All zeroes if the sender goes by LIDs alone.
    pub(crate) gid: [u8; 16],
}

impl Greeting {
    /// The size on the wire.
    pub(crate) const LEN: usize = 52;

    pub(crate) fn encode(&self) -> Vec<u8> {
        let Self {
            lid,
            qp_number,
            psn,
            gid,
        } = *self;
        format!(
            "{lid:04x}:{qp_number:06x}:{psn:06x}:{:032x}\0",
            u128::from_be_bytes(gid)
        )
        .into_bytes()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(bytes).ok()?.strip_suffix('\0')?.split(':');
        let [lid, qp_number, psn, gid] = WIDTHS.map(|width| {
            // `from_str_radix` would take a sign as well.
            let digits = |field: &&str| {
                field.len() == width && field.bytes().all(|byte| byte.is_ascii_hexdigit())
            };
            u128::from_str_radix(fields.next().filter(digits)?, 16).ok()
        });
        let greeting = Self {
            lid: lid? as u16,
            qp_number: qp_number? as u32,
            psn: psn? as u32,
            gid: gid?.to_be_bytes(),
        };
        fields.next().is_none().then_some(greeting)
    }
}

impl fmt::Display for Greeting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            lid,
            qp_number,
            psn,
            gid,
        } = *self;
        write!(
            f,
            "LID {lid:#06x}, QPN {qp_number:#08x}, PSN {psn:#08x}, GID {}",
            Ipv6Addr::from(gid)
        )
    }
}
