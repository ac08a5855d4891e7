//! The one context on each device that ready-made connections share.
//!
//! Each context takes doorbell pages, of which an adapter has few.

use std::sync::Mutex;

use crate::device::WeakContext;
use crate::sys::{PerProcess, lock};
use crate::{Context, Device, ErrorKind, Result};

/// Each closes when the last connection that uses it has gone.
static OPEN: PerProcess<Mutex<Vec<WeakContext>>> = PerProcess::new();

/// Runs `make` on the shared context of `device`.
pub(super) fn with_shared<T>(device: &Device, make: impl Fn(&Context) -> Result<T>) -> Result<T> {
    let mut open = lock(OPEN.get());
    open.retain(|context| context.upgrade().is_some());
    let contexts = open.iter().rev().filter_map(WeakContext::upgrade);
    let newest = { contexts }.find(|context| context.device() == device);
    match newest.map(|context| make(&context)) {
        // A device that was unplugged may be back, under the same name.
        Some(Err(error)) if error.kind() == ErrorKind::DeviceGone => {}
        Some(outcome) => return outcome,
        None => {}
    }
    let context = device.open()?;
    open.push(context.downgrade());
    make(&context)
}
