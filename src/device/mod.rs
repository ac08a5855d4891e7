//! Devices: opening them, and what they tell of themselves.

mod attributes;
mod context;
mod counters;
mod extensions;
mod gid;
mod identity;
mod inbox;
mod port;

pub use attributes::{Capabilities, DeviceAttributes, OdpCapabilities, OdpOperations};
pub use context::Context;
pub(crate) use context::WeakContext;
pub use gid::{Gid, GidEntry, GidType};
pub use identity::{Device, Guid};
pub use port::{LinkLayer, Mtu, PortAttributes, PortState};
