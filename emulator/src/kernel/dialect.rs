//! Where a driver's generic verbs depart from those of an InfiniBand adapter.

use uverbs_abi::verbs::{AccessFlags, QpAttrMask, QpType, QueryDeviceResp, QueryPortResp};

/// Part of a model's [`Profile`](super::model::Profile).
pub(crate) struct Dialect {
    /// These amend what the uverbs core would answer.
    pub describe_device: fn(&mut QueryDeviceResp),
    pub describe_port: fn(&mut QueryPortResp),
    /// The port is neither InfiniBand nor Ethernet: it has one GID, by which peers reach it.
    pub has_own_fabric: bool,
    pub qp_types: &'static [QpType],
    /// The attributes that a QP can be given, and asked for.
    pub modifiable: QpAttrMask,
    pub queryable: QpAttrMask,
    /// What a QP has until it is told.
    pub rnr_retry: u8,
    /// The rights that a region can have.
    pub rights: AccessFlags,
    /// The bits that keys can have.
    pub key_mask: u32,
}

impl Dialect {
    pub(crate) const INFINIBAND: Self = Self {
        describe_device: |_| {},
        describe_port: |_| {},
        has_own_fabric: false,
        qp_types: &[
            QpType::Rc,
            QpType::Uc,
            QpType::Ud,
            QpType::XrcIni,
            QpType::XrcTgt,
        ],
        modifiable: QpAttrMask::all(),
        queryable: QpAttrMask::from_bits_retain(u32::MAX),
        rnr_retry: 0,
        rights: AccessFlags::from_bits_retain(u32::MAX),
        key_mask: u32::MAX,
    };
}
