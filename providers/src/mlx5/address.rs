//! Address vectors. The adapter keeps none: each datagram's WQE carries its own copy.

use std::hash::{BuildHasher, RandomState};

use uverbs_abi::mlx5::command::CreateAhResponse;
use uverbs_abi::mlx5::wqe::AddressVector;

use super::exchange;
use crate::{Error, Path, Result, Submit};

/// RoCE v2 takes its UDP source ports from here up, to spread flows over a network's paths.
const FIRST_SOURCE_PORT: u16 = 0xc000;
const SOURCE_PORT_BITS: u32 = FIRST_SOURCE_PORT.trailing_zeros();

/// The adapter's code for each `ib_rate`. It knows the rates from 2.5 to 120 Gb/s of the first
/// InfiniBand generations: later ones are rounded up to those, or left unlimited (zero).
const RATES: [u8; 21] = [
    0, 0, 7, 8, 9, 10, 11, 12, 13, 14, 15, 11, 13, 15, 0, 9, 15, 0, 0, 9, 13,
];

/// The way to a peer, as a datagram's WQE states it.
#[derive(Debug)]
pub struct Address(AddressVector);

impl Address {
    pub(super) fn new(path: &Path, submit: Submit<'_, ()>) -> Result<Self> {
        let rate = RATES
            .get(usize::from(path.static_rate))
            .copied()
            .unwrap_or(0);
        let mut vector = AddressVector::default();
        if let Some(global) = &path.global {
            vector.tclass = global.traffic_class;
            vector.hop_limit = global.hop_limit;
            vector.grh_gid_fl =
                AddressVector::route(!path.ethernet, global.source_gid_index, global.flow_label);
            vector.rgid = global.gid;
        }
        if path.ethernet {
            let global = path.global.ok_or(Error::Invalid(
                "an Ethernet port addresses its peers by GID, and none was given",
            ))?;
            if global.roce_v2 {
                vector.rlid = source_port(global.flow_label).into();
            }
            vector.stat_rate_sl = AddressVector::rate_and_priority(rate, path.service_level);
            // Only the kernel can resolve the next hop.
            let ((), response): (_, CreateAhResponse) = exchange(&(), submit)?;
            vector.rmac = response.dmac;
        } else {
            vector.stat_rate_sl = AddressVector::rate_and_level(rate, path.service_level);
            vector.fl_mlid = path.path_bits & AddressVector::PATH_BITS_MASK;
            vector.rlid = path.lid.into();
        }
        Ok(Self(vector))
    }

    pub(super) fn vector(&self) -> &AddressVector {
        &self.0
    }

    /// The vector of a datagram to `qp_number`.
    #[inline(always)]
    pub(super) fn to(&self, qp_number: u32, qkey: u32) -> AddressVector {
        AddressVector {
            qkey: qkey.into(),
            dqp_dct: (qp_number | AddressVector::EXTENDED).into(),
            ..self.0
        }
    }
}

/// The flow label folded into a port, as every RoCE v2 stack does it; without one, any port.
fn source_port(flow_label: u32) -> u16 {
    let entropy = match flow_label & AddressVector::FLOW_LABEL_MASK {
        0 => RandomState::new().hash_one(()) as u32,
        label => label ^ label >> SOURCE_PORT_BITS,
    };
    entropy as u16 | FIRST_SOURCE_PORT
}
