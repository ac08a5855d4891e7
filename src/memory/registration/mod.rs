//! Registering memory with an adapter: regions, windows, their rights and their keys.

pub(super) mod access;
pub(super) mod advise;
pub(super) mod device_memory;
pub(super) mod grant;
pub(crate) mod imported;
pub(super) mod keyring;
pub(super) mod mr;
mod register;
mod register_raw;
pub(super) mod remote;
pub(crate) mod sge;
pub(super) mod window;
