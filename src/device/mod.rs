//! Devices: finding them, opening them, and what they tell of themselves.

mod attributes;
mod context;
mod event;
mod gid;
mod identity;
mod list;
mod port;

pub use attributes::{Capabilities, DeviceAttributes, OdpCapabilities, OdpOperations};
pub use context::Context;
pub use event::{AsyncEvent, AsyncEvents};
pub use gid::{Gid, GidEntry, GidType};
pub use identity::{Device, Guid};
pub use list::devices;
pub use port::{LinkLayer, Mtu, PortAttributes, PortState};
