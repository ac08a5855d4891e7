//! What an empty poll does on an emulated device: it lends its thread to the device.

use std::fmt;
use std::sync::Arc;

/// Set only on the CQs of emulated devices.
#[cfg_attr(not(feature = "emulator"), allow(dead_code))]
pub(crate) struct IdleHook {
    /// Does some of the device's work, and returns whether to look at the ring again.
    pub(crate) run: Box<dyn Fn() -> bool + Send + Sync>,
    /// The device calls this once it has such work, for as long as it is kept here.
    pub(crate) _enable: Arc<dyn Fn() + Send + Sync>,
}

impl fmt::Debug for IdleHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("IdleHook")
    }
}
