//! The `serde` feature. What goes to a peer can be read back; attributes are only written.
//!
//! A field has the name of its accessor.

use serde::de::Error as _;
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::memory::{Access, RKey, RemoteBuf};
use crate::{
    Capabilities, DeviceAttributes, Endpoint, Gid, GidEntry, GidType, Guid, LinkLayer, Mtu,
    OdpCapabilities, OdpOperations, PortAttributes, PortState, QpAttributes, QpLimits, QpState,
};

/// Writes a type as a struct of its accessors' values, or of its public fields.
macro_rules! as_struct {
    ($($type:ident { $($field:ident $(($($none:tt)*))?),+ $(,)? })+) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let count = [$(stringify!($field)),+].len();
                let mut fields = serializer.serialize_struct(stringify!($type), count)?;
                $(fields.serialize_field(stringify!($field), &self.$field $(($($none)*))?)?;)+
                fields.end()
            }
        }
    )+};
}

/// Writes each of these types as `$value` makes it of `$this`.
macro_rules! as_value {
    ($($type:ident),+: |$this:ident| $value:expr) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let $this = self;
                $value.serialize(serializer)
            }
        }
    )+};
}

as_value!(Gid, GidType, Guid, LinkLayer, PortState, QpState: |value| value.to_string());
as_value!(Access, Capabilities, OdpOperations: |flags| flags.iter_names().map(|(name, _)| name).collect::<Vec<_>>());
as_value!(Mtu: |mtu| mtu.bytes());
as_value!(RKey: |key| key.get());

as_struct! {
    Endpoint { gid(), lid(), qp_number(), psn(), mtu(), read_depth() }
    RemoteBuf { addr(), len(), rkey() }
    GidEntry { gid(), index(), gid_type(), interface_index() }
    OdpCapabilities { explicit(), implicit(), rc(), uc(), ud() }
    QpLimits { send_depth, recv_depth, max_send_sge, max_recv_sge, max_inline, native_inline }
    PortAttributes {
        number(), state(), link_layer(), active_mtu(), max_mtu(), lid(), max_message_size(),
        gid_table_len(), pkey_table_len(), requires_gid(), megabits_per_second(),
    }
    QpAttributes {
        state(), path_mtu(), access(), peer_gid(), peer_lid(), port(), pkey_index(), qkey(),
        peer_qp_number(), recv_psn(), send_psn(), read_depth(), peer_read_depth(), timeout(),
        retry_count(), rnr_retry(), min_rnr_timer(),
    }
    DeviceAttributes {
        port_count(), vendor_id(), vendor_part_id(), system_image_guid(), capabilities(), odp(),
        max_pd(), max_mr(), max_mr_size(), max_mw(), max_dm_size(), max_cq(), max_cqe(), max_qp(),
        max_qp_wr(), max_sge(), max_sge_rd(), max_qp_rd_atom(), max_qp_init_rd_atom(), max_srq(),
        max_srq_wr(), max_srq_sge(), max_ah(), max_mcast_grp(), max_mcast_qp_attach(), clock_khz(),
        timestamp_mask(),
    }
}

impl<'de> Deserialize<'de> for Gid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(D::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Mtu {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = u32::deserialize(deserializer)?;
        Self::from_bytes(bytes).ok_or_else(|| D::Error::custom(format_args!("{bytes} is no MTU")))
    }
}

impl<'de> Deserialize<'de> for RKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u32::deserialize(deserializer).map(Self::new)
    }
}

impl<'de> Deserialize<'de> for RemoteBuf {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename = "RemoteBuf")]
        struct Fields {
            addr: u64,
            len: usize,
            rkey: RKey,
        }

        let Fields { addr, len, rkey } = Fields::deserialize(deserializer)?;
        Ok(Self::new(addr, len, rkey))
    }
}

/// Refuses what [`Endpoint::from_bytes`] refuses.
impl<'de> Deserialize<'de> for Endpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename = "Endpoint")]
        struct Fields {
            gid: Gid,
            lid: u16,
            qp_number: u32,
            psn: u32,
            mtu: Mtu,
            read_depth: u8,
        }

        let fields = Fields::deserialize(deserializer)?;
        let endpoint = Self::new(fields.gid, fields.lid, fields.qp_number, fields.psn)
            .with_mtu(fields.mtu)
            .with_read_depth(fields.read_depth);
        Self::from_bytes(&endpoint.to_bytes()).map_err(D::Error::custom)
    }
}
