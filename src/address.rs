//! The way to a peer: as a description, and as a handle that datagrams are sent to.

use std::sync::Arc;

use uverbs_abi::verbs::{AhAttr, QpDest};
use uverbs_providers::{AnyAddress, GlobalPath, Path};

use crate::command::{self, Handle};
use crate::{Context, Error, ErrorKind, Gid, GidType};
use crate::{ProtectionDomain, Result};

const DEFAULT_HOP_LIMIT: u8 = 64;

/// Where a peer's port is, and how packets get there.
///
/// RoCE needs a [`gid`](Self::gid). InfiniBand needs a [`lid`](Self::lid), and a GID only across
/// subnets. [`QpControl::address_of`](crate::QpControl::address_of) works that out.
#[doc(alias = "ibv_ah_attr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Address(pub(crate) AhAttr);

impl Address {
    /// An address that is reached through this local port.
    pub fn new(port: u8) -> Self {
        let mut raw = AhAttr::default();
        (raw.port_num, raw.grh.hop_limit) = (port, DEFAULT_HOP_LIMIT);
        Self(raw)
    }

    /// Sets the peer's LID.
    pub fn lid(mut self, lid: u16) -> Self {
        self.0.dlid = lid;
        self
    }

    /// Sets the peer's GID, and the entry of the local GID table that packets come from.
    pub fn gid(mut self, gid: Gid, source_index: u8) -> Self {
        self.0.is_global = 1;
        (self.0.grh.dgid, self.0.grh.sgid_index) = (gid.octets(), source_index);
        self
    }

    /// Sets the service level, which is the priority on Ethernet. The default is 0.
    pub fn service_level(mut self, level: u8) -> Self {
        self.0.sl = level;
        self
    }

    /// Sets the traffic class: on RoCE v2, the DSCP and ECN bits. The default is 0.
    pub fn traffic_class(mut self, class: u8) -> Self {
        self.0.grh.traffic_class = class;
        self
    }

    /// Sets the number of routers that a packet may pass. The default is 64.
    pub fn hop_limit(mut self, hops: u8) -> Self {
        self.0.grh.hop_limit = hops;
        self
    }

    /// Sets the 20-bit flow label, by which switches choose among equal paths.
    pub fn flow_label(mut self, label: u32) -> Self {
        self.0.grh.flow_label = label;
        self
    }

    pub(crate) fn from_raw(raw: AhAttr) -> Self {
        Self(raw)
    }

    pub(crate) fn raw(&self) -> AhAttr {
        self.0
    }

    /// The same, as `modify_qp` takes it.
    pub(crate) fn qp_dest(&self) -> QpDest {
        let Self(raw) = *self;
        QpDest {
            dgid: raw.grh.dgid,
            flow_label: raw.grh.flow_label,
            dlid: raw.dlid,
            reserved: 0,
            sgid_index: raw.grh.sgid_index,
            hop_limit: raw.grh.hop_limit,
            traffic_class: raw.grh.traffic_class,
            sl: raw.sl,
            src_path_bits: raw.src_path_bits,
            static_rate: raw.static_rate,
            is_global: raw.is_global,
            port_num: raw.port_num,
        }
    }

    /// Adds what the local port says.
    fn resolve(&self, context: &Context) -> Result<Path> {
        let Self(raw) = self;
        let port = context.port_constants(raw.port_num)?;
        let global = if raw.is_global != 0 {
            // On InfiniBand the index is all that an adapter needs.
            let source = || context.query_gid(raw.port_num, raw.grh.sgid_index.into());
            let source = port.is_ethernet.then(source).transpose()?;
            Some(GlobalPath {
                gid: raw.grh.dgid,
                source_gid: source.map_or([0; 16], |source| source.gid().octets()),
                source_gid_index: raw.grh.sgid_index,
                roce_v2: source.is_some_and(|source| source.gid_type() == GidType::RoceV2),
                flow_label: raw.grh.flow_label,
                hop_limit: raw.grh.hop_limit,
                traffic_class: raw.grh.traffic_class,
            })
        } else if port.requires_gid {
            let message = format!("an address on port {} needs a GID", raw.port_num);
            return Err(Error::new(ErrorKind::InvalidInput, message));
        } else {
            None
        };
        Ok(Path {
            port: raw.port_num,
            ethernet: port.is_ethernet,
            lid: raw.dlid,
            service_level: raw.sl,
            path_bits: raw.src_path_bits,
            static_rate: raw.static_rate,
            global,
        })
    }
}

/// An [`Address`] in the adapter's own form, for [sending datagrams](crate::Request::send_to).
///
/// ```
/// # use uverbs::emulator::{Emulator, Model};
/// # let context = Emulator::new(Model::Mlx5)?.open()?;
/// use uverbs::memory::BufMut;
/// use uverbs::{DEFAULT_QKEY, GRH_LEN, Request, Ud};
/// # let (pd, cq, mut arrivals) = (context.alloc_pd()?, context.create_cq(4)?, context.create_cq(4)?);
///
/// let mut sender = pd.qp_builder(&cq).build::<Ud>()?;
/// let mut receiver = pd.qp_builder(&arrivals).build::<Ud>()?;
/// receiver.post_recv(0, pd.alloc_buf(GRH_LEN + 64)?)?;
///
/// let peer = receiver.endpoint()?;
/// let address = pd.create_ah(&sender.address_of(&peer)?)?;
/// sender.post_send(Request::send_to(b"hello", &address, peer.qp_number(), DEFAULT_QKEY))?;
///
/// let datagram: BufMut = arrivals.wait(None)?.take().unwrap();
/// assert_eq!(&datagram[GRH_LEN..], b"hello");
/// # Ok::<(), uverbs::Error>(())
/// ```
#[doc(alias = "ibv_ah")]
#[derive(Clone, Debug)]
pub struct AddressHandle(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    provider: AnyAddress,
    /// Some adapters need no kernel object.
    handle: Option<Handle>,
    pd: ProtectionDomain,
}

impl ProtectionDomain {
    /// Makes a handle for the datagram queue pairs of this domain.
    #[doc(alias = "ibv_create_ah")]
    pub fn create_ah(&self, address: &Address) -> Result<AddressHandle> {
        let (context, mut handle) = (self.context(), None);
        let path = address.resolve(context)?;
        let provider = self.provider()?.create_ah(&path, &mut |data| {
            let made = command::create_ah(context.channel(), self.handle(), address.0, data)
                .map_err(|error| explain_path(error, context, &address.qp_dest()))?;
            handle = Some(made);
            Ok(())
        })?;
        let pd = self.clone();
        Ok(AddressHandle(Arc::new(Shared {
            provider,
            handle,
            pd,
        })))
    }
}

impl AddressHandle {
    /// The domain that it was made in.
    #[inline]
    pub fn pd(&self) -> &ProtectionDomain {
        &self.0.pd
    }

    /// The kernel's handle, if there is one.
    pub(crate) fn kernel_handle(&self) -> Option<u32> {
        self.0.handle.as_ref().map(Handle::id)
    }

    #[inline(always)]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[inline(always)]
    pub(crate) fn for_provider(&self) -> &AnyAddress {
        &self.0.provider
    }
}

/// Adds both ends of the path to an error that the kernel gave for it.
pub(crate) fn explain_path(error: Error, context: &Context, path: &QpDest) -> Error {
    let port = path.port_num;
    if error.kind() == ErrorKind::DeviceGone {
        return error;
    }
    if path.is_global == 0 {
        return match context.query_port(port) {
            Ok(port) if port.requires_gid() => error.with_advice("this port needs a peer's GID"),
            Ok(_) => error.with_advice(format_args!("the peer's LID is {}", path.dlid)),
            Err(cause) => error.with_advice(cause),
        };
    }
    let peer = Gid::from(path.dgid);
    match context.query_gid(port, path.sgid_index.into()) {
        Ok(local) => error.with_advice(format_args!(
            "the path leads from local GID {local} to GID {peer}: both must be of one type and \
             address family, and reach each other"
        )),
        Err(cause) => error.with_advice(cause),
    }
}
