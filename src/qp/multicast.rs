//! Multicast groups of a datagram queue pair.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr, UdpSocket};

use crate::{Context, Error, Gid, GidEntry, GidType, Result, command};

/// The queue pair number that a datagram for a multicast group is sent to.
pub const MULTICAST_QP_NUMBER: u32 = 0xff_ffff;

/// The groups that a queue pair is attached to, by GID and LID, each with its IP membership.
#[derive(Debug, Default)]
pub(super) struct Groups(BTreeMap<(Gid, u16), Option<UdpSocket>>);

impl Groups {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// With `source`, also joins the group in the IP network that this GID is on.
    pub(super) fn attach(
        &mut self,
        context: &Context,
        qp_handle: u32,
        (gid, lid): (Gid, u16),
        source: Option<GidEntry>,
    ) -> Result<()> {
        if context.attributes().max_mcast_grp() == 0 {
            return Err(Error::unsupported("multicast"));
        }
        let on_ip = |source: &GidEntry| {
            source.gid_type() == GidType::RoceV2 && !context.device().is_emulated()
        };
        let membership = match source.filter(on_ip) {
            Some(source) => join_in_ip(gid, &source).map_err(|cause| {
                let doing = format_args!("cannot join the group {} on {source}", gid.to_ip());
                Error::io(doing, &cause)
            })?,
            None => None,
        };
        command::attach_mcast(context.channel(), qp_handle, gid.octets(), lid)?;
        self.0.insert((gid, lid), membership);
        Ok(())
    }

    pub(super) fn detach(
        &mut self,
        context: &Context,
        qp_handle: u32,
        (gid, lid): (Gid, u16),
    ) -> Result<()> {
        command::detach_mcast(context.channel(), qp_handle, gid.octets(), lid)?;
        self.0.remove(&(gid, lid));
        Ok(())
    }

    /// The kernel refuses to destroy a queue pair that is attached, which reports any failure here.
    pub(super) fn detach_all(&mut self, context: &Context, qp_handle: u32) {
        self.0.retain(|(gid, lid), _| {
            command::detach_mcast(context.channel(), qp_handle, gid.octets(), *lid).is_err()
        });
    }
}

/// Switches that snoop IGMP or MLD forward only the groups that a host has joined, and rxe gets
/// only those from the IP stack. The membership lasts as long as the socket.
fn join_in_ip(group: Gid, source: &GidEntry) -> io::Result<Option<UdpSocket>> {
    match (
        group.to_ip(),
        source.gid().to_ip(),
        source.interface_index(),
    ) {
        (IpAddr::V4(group), IpAddr::V4(local), _) if group.is_multicast() => {
            let socket = UdpSocket::bind((local, 0))?;
            socket.join_multicast_v4(&group, &local)?;
            Ok(Some(socket))
        }
        (IpAddr::V6(group), _, Some(interface)) if group.is_multicast() => {
            let socket = UdpSocket::bind((Ipv6Addr::LOCALHOST, 0))?;
            socket.join_multicast_v6(&group, interface)?;
            Ok(Some(socket))
        }
        _ => Ok(None),
    }
}
