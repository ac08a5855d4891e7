//! The transports, as types: what a queue pair cannot do does not compile.

use std::fmt::Debug;

use uverbs_providers::{Quirks, Service};

/// A queue pair's transport: [`Rc`], [`Uc`], [`Ud`], [`Xrc`] or [`Srd`].
pub trait Transport: Debug + Send + Sync + 'static + sealed::Transport {}

/// A transport with one fixed peer: [`Rc`], [`Uc`] or [`Xrc`].
pub trait Connected: Transport {}

/// Reliable connection: messages arrive once and in order, and every operation is available.
#[doc(alias = "IBV_QPT_RC")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rc {}

/// Unreliable connection: sends and writes, which may be lost.
#[doc(alias = "IBV_QPT_UC")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Uc {}

/// Unreliable datagram: sends of up to one MTU to any peer, which may be lost.
///
/// A receive buffer gets 40 bytes of [route header](crate::GRH_LEN) before the message.
#[doc(alias = "IBV_QPT_UD")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ud {}

/// Extended reliable connection: it only sends, to any shared receive queue of the peer's
/// [`XrcDomain`](crate::XrcDomain).
///
/// Its requests are those of [`Rc`], each with [`to_srq`](crate::Request::to_srq).
#[doc(alias = "IBV_QPT_XRC_SEND")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Xrc {}

/// Scalable reliable datagram, which only Amazon's EFA has: sends, reads and writes to any peer.
///
/// Each is carried out once, but they arrive and complete **in any order**. A failure ends only its
/// own request. Messages have no route header before them. An [`SrdPeer`](crate::SrdPeer) makes the
/// requests.
#[doc(alias = "EFADV_QP_DRIVER_TYPE_SRD")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Srd {}

/// A transport chosen at run time, with C's rules: no fallbacks, and no checks beyond the ring's.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Untyped {}

impl Transport for Rc {}
impl Transport for Uc {}
impl Transport for Ud {}
impl Transport for Xrc {}
impl Transport for Srd {}
impl Transport for Untyped {}
impl Connected for Rc {}
impl Connected for Uc {}
impl Connected for Xrc {}

/// Whether a provider with these quirks can have QPs of `T`. Others get no fast path for it.
pub(crate) const fn may_carry<T: Transport>(quirks: Quirks) -> bool {
    match T::SERVICE {
        _ if !T::TYPED => true,
        Service::Ud => true,
        Service::Srd => quirks.contains(Quirks::ONLY_DATAGRAMS),
        _ => !quirks.contains(Quirks::ONLY_DATAGRAMS),
    }
}

mod sealed {
    use uverbs_providers::Service;

    pub trait Transport {
        const SERVICE: Service;
        const TYPED: bool = true;
    }

    impl Transport for super::Rc {
        const SERVICE: Service = Service::Rc;
    }

    impl Transport for super::Uc {
        const SERVICE: Service = Service::Uc;
    }

    impl Transport for super::Ud {
        const SERVICE: Service = Service::Ud;
    }

    impl Transport for super::Xrc {
        const SERVICE: Service = Service::Xrc;
    }

    impl Transport for super::Srd {
        const SERVICE: Service = Service::Srd;
    }

    impl Transport for super::Untyped {
        /// Only the builder's default.
        const SERVICE: Service = Service::Rc;
        const TYPED: bool = false;
    }
}
