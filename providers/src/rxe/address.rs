//! Addresses for datagrams.

use uverbs_abi::rxe::{AddressVector, CreateAhResponse, Datagram, SocketAddress};

use crate::{DriverData, Error, Path, Result, Submit};

/// The way to a peer: the kernel's number for it, or for kernels that have none, all of it.
#[derive(Debug)]
pub struct Address {
    number: u32,
    vector: AddressVector,
}

impl Address {
    pub(super) fn create(path: &Path, node_guid: u64, submit: Submit<'_, ()>) -> Result<Self> {
        let route = path
            .global
            .ok_or(Error::Invalid("a RoCE address needs the peer's GID"))?;
        let mut response = CreateAhResponse::default();
        submit(DriverData::answer_into(&mut response))?;

        let destination = SocketAddress::of_gid(route.gid);
        let vector = AddressVector {
            port_num: path.port,
            network_type: destination.network_type().raw(),
            dmac: if route.gid == route.source_gid {
                mac_address(node_guid)
            } else {
                [0; 6]
            },
            dgid: route.gid,
            flow_label: route.flow_label,
            sgid_index: route.source_gid_index,
            hop_limit: route.hop_limit,
            traffic_class: route.traffic_class,
            sgid_addr: SocketAddress::of_gid(route.source_gid),
            dgid_addr: destination,
            ..AddressVector::default()
        };
        Ok(Self {
            number: response.ah_num,
            vector,
        })
    }

    /// The operands of a datagram that goes this way.
    pub(super) fn datagram(&self, remote_qpn: u32, remote_qkey: u32) -> Datagram {
        Datagram {
            remote_qpn,
            remote_qkey,
            ah_num: self.number,
            av: self.vector,
            ..Datagram::default()
        }
    }
}

/// The port's MAC address, of which the node GUID is the modified EUI-64 form.
fn mac_address(node_guid: u64) -> [u8; 6] {
    const UNIVERSAL_BIT: u8 = 0b10;
    let [a, b, c, _, _, d, e, f] = node_guid.to_be_bytes();
    [a ^ UNIVERSAL_BIT, b, c, d, e, f]
}
