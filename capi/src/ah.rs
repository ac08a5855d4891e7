//! Address handles, also those that answer a received datagram.

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use uverbs::internal::prelude::*;
use uverbs::internal::{Arrival, ArrivalFlags, next_hop};
use uverbs::{Address, AddressHandle, GRH_LEN};

use crate::boundary::{Failure, Result, guard, or_minus_one, or_null, required};
use crate::c::{self, Out};
use crate::context::Context;
use crate::domain::Pd;
use crate::marshal;
use crate::object::{Doomed, Object, Registry};
use crate::query::gid_if_any;

#[repr(C)]
pub(crate) struct Ah {
    pub(crate) c: c::Ah,
    pub(crate) handle: AddressHandle,
    pd: Arc<Pd>,
}

impl Object for Ah {
    fn registry(&self) -> &Registry {
        self.pd.registry()
    }
}

fn create(pd: &Pd, address: &Address) -> Result<*const Ah> {
    let handle = pd.domain().create_ah(address)?;
    let c = c::Ah {
        context: pd.c.context.clone(),
        pd: pd.into(),
        handle: handle.kernel_handle().unwrap_or(0),
    };
    Ok(pd.registry().adopt(Ah {
        c,
        handle,
        pd: pd.share()?,
    }))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah(pd: Option<&Pd>, attributes: Option<&c::AhAttr>) -> *const Ah {
    or_null(|| create(required(pd)?, &marshal::address(required(attributes)?)))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_ah(ah: Doomed<Ah>) -> c_int {
    ah.destroy()
}

/// # Safety
///
/// If the completion says that a route header came, `header` is null or points to it.
unsafe fn sender(
    context: &uverbs::Context,
    port: u8,
    wc: &c::Wc,
    header: *const [u8; GRH_LEN],
) -> Result<Address> {
    let mut arrival = Arrival {
        source_lid: wc.slid,
        service_level: wc.sl,
        path_bits: wc.dlid_path_bits,
        ..Arrival::default()
    };
    let mut received: &[u8] = &[];
    if wc.wc_flags & c::IBV_WC_GRH != 0 {
        arrival.flags = ArrivalFlags::GRH;
        // SAFETY: the caller's promise.
        received = required(unsafe { header.as_ref() })?;
    }
    Ok(context.reply_address_of(port, &arrival, received)?)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_init_ah_from_wc(
    context: Option<&Context>,
    port: u8,
    wc: Option<&c::Wc>,
    header: *const [u8; GRH_LEN],
    attributes: Out<c::AhAttr>,
) -> c_int {
    or_minus_one(|| {
        // SAFETY: the program passes the start of the receive buffer.
        let address = unsafe { sender(&required(context)?.context, port, required(wc)?, header) }?;
        let attributes = required(attributes)?.write(c::AhAttr::default());
        marshal::ibv_copy_ah_attr_from_kern(attributes, &address.raw());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_ah_from_wc(
    pd: Option<&Pd>,
    wc: Option<&c::Wc>,
    header: *const [u8; GRH_LEN],
    port: u8,
) -> *const Ah {
    or_null(|| {
        let pd = required(pd)?;
        // SAFETY: the program passes the start of the receive buffer.
        create(pd, &unsafe {
            sender(pd.domain().context(), port, required(wc)?, header)
        }?)
    })
}

/// The IP address in a GID. RoCE writes an IPv4 group as `ff0e::ffff:a.b.c.d`.
fn ip_address(gid: [u8; 16]) -> IpAddr {
    let address = Ipv6Addr::from(gid);
    match address.segments() {
        [0xff0e, 0, 0, 0, 0, 0xffff, ..] => Ipv4Addr::from(address.to_bits() as u32).into(),
        _ => address.to_canonical(),
    }
}

/// Returns zero, -1 if the source GID can't be read, or a negative errno.
#[unsafe(no_mangle)]
extern "C" fn ibv_resolve_eth_l2_from_gid(
    context: Option<&Context>,
    attributes: Option<&c::AhAttr>,
    mac: Out<[u8; 6]>,
    vlan: Out<u16>,
) -> c_int {
    const NO_VLAN: u16 = 0xffff;
    guard(
        |errno| -errno,
        || {
            let (route, port) = required(attributes).map(|it| (it.grh, it.port_num))?;
            let source = match gid_if_any(context, port, route.sgid_index.into()) {
                Ok(source) => source.ok_or(Failure::invalid("the source GID is empty"))?,
                Err(failure) => return Ok(or_minus_one(|| Err(failure))),
            };
            let (from, to) = (ip_address(source.gid().octets()), ip_address(route.dgid.0));
            let hop = next_hop(from, to, source.interface_index()).map_err(|_| {
                Failure::Errno(libc::EHOSTUNREACH, "no neighbour answers for that GID")
            })?;
            required(mac)?.write(hop.mac);
            if let Some(vlan) = vlan {
                vlan.write(hop.vlan.unwrap_or(NO_VLAN));
            }
            Ok(0)
        },
    )
}
