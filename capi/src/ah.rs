//! Address handles, also those that answer a received datagram.

use std::ffi::c_int;
use std::sync::Arc;

use uverbs::internal::prelude::*;
use uverbs::internal::{Arrival, ArrivalFlags};
use uverbs::{Address, AddressHandle, GRH_LEN};

use crate::boundary::{Result, or_minus_one, or_null, required};
use crate::c::{self, Out};
use crate::context::Context;
use crate::domain::Pd;
use crate::marshal;
use crate::object::{Doomed, Object, Registry};

#[repr(C)]
pub(crate) struct Ah {
    c: c::Ah,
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
