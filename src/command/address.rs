//! Commands on address handles and multicast groups.

use std::sync::Arc;

use uverbs_abi::verbs::{AhAttr, AttachMcast, CreateAh, DetachMcast};
use uverbs_providers::DriverData;

use super::handle::Kind;
use super::{Handle, write};
use crate::Result;
use crate::sys::Channel;

pub(crate) fn create_ah(
    channel: &Arc<Channel>,
    pd_handle: u32,
    attr: AhAttr,
    data: DriverData<'_>,
) -> Result<Handle> {
    let command = CreateAh {
        pd_handle,
        attr,
        ..CreateAh::default()
    };
    let response = write(channel, "create an address handle", &command, data)?;
    Ok(Handle::new(channel, Kind::Ah, response.ah_handle))
}

/// Declares the commands on a group, which differ only in their type.
macro_rules! multicast {
    ($($name:ident: $command:ident, $doing:literal;)+) => {$(
        pub(crate) fn $name(channel: &Channel, qp_handle: u32, gid: [u8; 16], mlid: u16) -> Result<()> {
            let command = $command { gid, qp_handle, mlid, reserved: 0 };
            write(channel, $doing, &command, DriverData::default())
        }
    )+};
}

multicast! {
    attach_mcast: AttachMcast, "join the multicast group";
    detach_mcast: DetachMcast, "leave the multicast group";
}
