//! What one queue pair must know of another to reach it.

use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, ErrorKind, Gid, Mtu, Result};

const VERSION: u8 = 1;

/// QP numbers and packet sequence numbers have 24 bits.
pub(super) const MAX_24_BITS: u32 = (1 << 24) - 1;

/// Names a queue pair to a peer. Exchange two of them by any means, then
/// [`connect`](crate::QpControl::connect).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub(super) gid: Gid,
    pub(super) lid: u16,
    pub(super) qp_number: u32,
    pub(super) psn: u32,
    /// The largest packets that its port carries.
    pub(super) mtu: Mtu,
    /// The reads and atomics that it can serve at once.
    pub(super) read_depth: u8,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Wire {
    version: u8,
    read_depth: u8,
    mtu: U16,
    lid: U16,
    reserved: U16,
    qp_number: U32,
    psn: U32,
    gid: [u8; 16],
}

impl Endpoint {
    /// The size of the byte form.
    pub const ENCODED_LEN: usize = size_of::<Wire>();

    /// Describes a peer that has its own way of telling these. `psn` is the first that it sends.
    ///
    /// Without a GID, give zeros. Unless told otherwise, the peer is taken to carry
    /// [any MTU](Self::with_mtu), and to serve [one read at a time](Self::with_read_depth).
    ///
    /// ```
    /// # use uverbs::{Endpoint, Mtu, emulator::{Emulator, Model}};
    /// # let context = Emulator::new(Model::Mlx5)?.open()?;
    /// # let qp = context.alloc_pd()?.create_qp(&context.create_cq(16)?)?;
    /// # let (gid, qp_number, psn) = (qp.endpoint()?.gid(), qp.number(), 0);
    /// let peer = Endpoint::new(gid, 0, qp_number, psn);
    /// qp.connect(&peer.with_mtu(Mtu::Bytes512).with_read_depth(4))?;
    ///
    /// let agreed = qp.query()?;
    /// assert_eq!((agreed.path_mtu(), agreed.read_depth()), (Some(Mtu::Bytes512), 4));
    /// # Ok::<(), uverbs::Error>(())
    /// ```
    pub fn new(gid: Gid, lid: u16, qp_number: u32, psn: u32) -> Self {
        Self {
            gid,
            lid,
            qp_number,
            psn,
            mtu: Mtu::Bytes4096,
            read_depth: 1,
        }
    }

    /// Sets the largest packets that its port carries.
    #[must_use]
    pub fn with_mtu(self, mtu: Mtu) -> Self {
        Self { mtu, ..self }
    }

    /// Sets how many reads and atomics it serves at once.
    #[must_use]
    pub fn with_read_depth(self, read_depth: u8) -> Self {
        Self { read_depth, ..self }
    }

    /// The GID of its port.
    pub fn gid(&self) -> Gid {
        self.gid
    }

    /// The LID of its port, which is 0 on RoCE.
    pub fn lid(&self) -> u16 {
        self.lid
    }

    /// Its number.
    pub fn qp_number(&self) -> u32 {
        self.qp_number
    }

    /// The first packet sequence number that it sends.
    pub fn psn(&self) -> u32 {
        self.psn
    }

    /// The largest packets that its port carries.
    pub fn mtu(&self) -> Mtu {
        self.mtu
    }

    /// How many reads and atomics it serves at once.
    pub fn read_depth(&self) -> u8 {
        self.read_depth
    }

    /// The byte form, which later releases will also read. Numbers are big-endian.
    ///
    /// | Offset | Bytes | Field |
    /// |---|---|---|
    /// | 0 | 1 | version, 1 |
    /// | 1 | 1 | reads and atomics served at once |
    /// | 2 | 2 | MTU in bytes |
    /// | 4 | 2 | LID |
    /// | 6 | 2 | reserved: written as 0, and ignored |
    /// | 8 | 4 | QP number |
    /// | 12 | 4 | first PSN |
    /// | 16 | 16 | GID |
    pub fn to_bytes(&self) -> [u8; Self::ENCODED_LEN] {
        zerocopy::transmute!(Wire {
            version: VERSION,
            read_depth: self.read_depth,
            mtu: U16::new(self.mtu.bytes() as u16),
            lid: self.lid.into(),
            reserved: U16::ZERO,
            qp_number: self.qp_number.into(),
            psn: self.psn.into(),
            gid: self.gid.octets(),
        })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, and refuses anything else.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let refuse =
            |why: String| Error::new(ErrorKind::InvalidData, format!("not an endpoint: {why}"));
        let wire = Wire::read_from_bytes(bytes).map_err(|_| {
            refuse(format!(
                "it has {} bytes, not {}",
                bytes.len(),
                Self::ENCODED_LEN
            ))
        })?;
        if wire.version != VERSION {
            return Err(refuse(format!(
                "its version is {}, not {VERSION}",
                wire.version
            )));
        }
        let endpoint = Self {
            gid: wire.gid.into(),
            lid: wire.lid.get(),
            qp_number: wire.qp_number.get(),
            psn: wire.psn.get(),
            mtu: Mtu::from_bytes(wire.mtu.get().into())
                .ok_or_else(|| refuse(format!("{} is no MTU", wire.mtu)))?,
            read_depth: wire.read_depth,
        };
        endpoint
            .check()
            .map_err(|cause| refuse(cause.to_string()))?;
        Ok(endpoint)
    }

    pub(super) fn check(&self) -> Result<()> {
        for (what, value) in [("QP number", self.qp_number), ("PSN", self.psn)] {
            if value > MAX_24_BITS {
                let message = format!("the peer's {what}, {value:#x}, has more than 24 bits");
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: [u8; 32] = [
        1, 16, 0x04, 0x00, 0x00, 0x07, 0, 0, 0x00, 0x12, 0x34, 0x56, 0x00, 0xab, 0xcd,
        0xef, //
        0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 1,
    ];

    #[test]
    fn the_first_byte_form_reads_and_writes_unchanged() {
        let endpoint = Endpoint::from_bytes(&STORED).unwrap();
        assert_eq!(endpoint.gid().to_ip().to_string(), "192.0.2.1");
        let numbers = (endpoint.lid(), endpoint.qp_number(), endpoint.psn());
        assert_eq!(numbers, (7, 0x12_3456, 0xab_cdef));
        assert_eq!((endpoint.mtu().bytes(), endpoint.read_depth()), (1024, 16));
        assert_eq!(endpoint.to_bytes(), STORED);
    }

    #[test]
    fn other_bytes_are_refused_with_the_reason() {
        let reason = |bytes: &[u8]| Endpoint::from_bytes(bytes).unwrap_err().to_string();
        assert!(reason(&STORED[1..]).contains("31 bytes"));
        for (offset, word) in [(0, "version"), (3, "MTU"), (8, "QP number"), (12, "PSN")] {
            let mut bytes = STORED;
            bytes[offset] = 9;
            assert!(reason(&bytes).contains(word), "{word}");
        }
    }
}
