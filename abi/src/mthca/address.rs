//! Address vectors: the path of a datagram, which software builds without the kernel's help.

use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::NUMBER_MASK;

/// A path through the subnet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Path {
    /// The local port, counted from 1.
    pub port: u8,
    /// The remote port.
    pub lid: u16,
    /// The low bits of the source LID.
    pub path_bits: u8,
    /// The service level.
    pub service_level: u8,
    /// A limit on the rate; zero for none.
    pub static_rate: u8,
    /// The global route header, if there is to be one.
    pub global: Option<GlobalRoute>,
}

/// The fields of a global route header that the sender chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    /// The destination.
    pub gid: [u8; 16],
    /// The source, as an index into the port's table.
    pub gid_index: u8,
    /// The hop limit.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
    /// The flow label, of 20 bits.
    pub flow_label: u32,
}

/// A [`Path`] as the adapter reads it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct AddressVector {
    port_and_domain: U32,
    reserved1: u8,
    grh_and_path_bits: u8,
    lid: U16,
    reserved2: u8,
    gid_index: u8,
    size_and_rate: u8,
    hop_limit: u8,
    level_class_and_flow: U32,
    gid: [u8; 16],
}

const PORT_SHIFT: u32 = 24;
const HAS_GRH: u8 = 0x80;
const MESSAGES_OF_2_KIB: u8 = 3 << 4;
const RATE_MASK: u8 = 0x0f;
const LEVEL_SHIFT: u32 = 28;
const CLASS_SHIFT: u32 = 20;
const FLOW_MASK: u32 = (1 << CLASS_SHIFT) - 1;

/// Arbel misbehaves unless an unused GID ends in 2.
const UNUSED_GID: [u8; 16] = 2u128.to_be_bytes();

impl AddressVector {
    /// The adapter has one GID table, in which each port has this many entries.
    pub const GIDS_PER_PORT: u8 = 32;

    /// The vector for QPs of the domain numbered `pdn`. No field can spill into another.
    pub fn new(pdn: u32, path: &Path) -> Self {
        let route = path.global.unwrap_or_default();
        let level = u32::from(path.service_level) << LEVEL_SHIFT;
        let class = u32::from(route.traffic_class) << CLASS_SHIFT;
        // A rate whose code doesn't fit is faster than any port of this family.
        let rate = if path.static_rate > RATE_MASK {
            0
        } else {
            path.static_rate
        };
        let mut vector = Self {
            port_and_domain: (u32::from(path.port) << PORT_SHIFT | pdn & NUMBER_MASK).into(),
            grh_and_path_bits: path.path_bits & !HAS_GRH,
            lid: path.lid.into(),
            size_and_rate: MESSAGES_OF_2_KIB | rate,
            hop_limit: route.hop_limit,
            level_class_and_flow: (level | class | route.flow_label & FLOW_MASK).into(),
            gid: UNUSED_GID,
            ..Self::default()
        };
        if path.global.is_some() {
            vector.grh_and_path_bits |= HAS_GRH;
            vector.gid_index = first_gid(path.port).wrapping_add(route.gid_index);
            vector.gid = route.gid;
        }
        vector
    }

    /// The number of the domain whose QPs may use the vector.
    pub const fn pdn(&self) -> u32 {
        self.port_and_domain.get() & NUMBER_MASK
    }

    /// The path that the vector describes.
    pub fn path(&self) -> Path {
        let port = (self.port_and_domain.get() >> PORT_SHIFT) as u8;
        let packed = self.level_class_and_flow.get();
        Path {
            port,
            lid: self.lid.get(),
            path_bits: self.grh_and_path_bits & !HAS_GRH,
            service_level: (packed >> LEVEL_SHIFT) as u8,
            static_rate: self.size_and_rate & RATE_MASK,
            global: (self.grh_and_path_bits & HAS_GRH != 0).then(|| GlobalRoute {
                gid: self.gid,
                gid_index: self.gid_index.wrapping_sub(first_gid(port)),
                hop_limit: self.hop_limit,
                traffic_class: (packed >> CLASS_SHIFT) as u8,
                flow_label: packed & FLOW_MASK,
            }),
        }
    }
}

const fn first_gid(port: u8) -> u8 {
    port.wrapping_sub(1)
        .wrapping_mul(AddressVector::GIDS_PER_PORT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_port_uses_the_second_half_of_the_gid_table() {
        let route = GlobalRoute {
            gid: [7; 16],
            gid_index: 1,
            hop_limit: 64,
            traffic_class: 0xab,
            flow_label: 0xc_def0,
        };
        let path = Path {
            port: 2,
            lid: 0x1234,
            path_bits: 5,
            service_level: 9,
            static_rate: 1,
            global: Some(route),
        };
        let vector = AddressVector::new(0x56, &path);
        let head = [
            2, 0, 0, 0x56, 0, 0x85, 0x12, 0x34, 0, 33, 0x31, 64, 0x9a, 0xbc, 0xde, 0xf0,
        ];
        assert_eq!(vector.as_bytes()[..16], head);
        assert_eq!((vector.pdn(), vector.path()), (0x56, path));
    }
}
