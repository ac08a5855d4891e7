//! Finds the queue pairs that an asynchronous event dooms.
//!
//! After a CQ overrun or a device failure the adapter reports nothing more, so their buffers would
//! never come back. Reading the event aborts them instead.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Mutex, Weak};

use crate::sys::PerProcess;
use crate::sys::lock;
use crate::{Context, ObjectId, Result};

/// A queue pair of any level.
pub(super) trait Abort: Send + Sync {
    fn abort(&self, why: &dyn Display) -> Result<()>;
    fn reports_to(&self, cq: ObjectId) -> bool;
    fn context(&self) -> &Context;
}

static QUEUE_PAIRS: PerProcess<Mutex<BTreeMap<ObjectId, Weak<dyn Abort>>>> = PerProcess::new();

pub(super) fn insert(id: ObjectId, qp: Weak<dyn Abort>) {
    lock(QUEUE_PAIRS.get()).insert(id, qp);
}

pub(super) fn remove(id: ObjectId) {
    lock(QUEUE_PAIRS.get()).remove(&id);
}

pub(crate) fn on_cq_overrun(cq: ObjectId) {
    abort_all(|qp| qp.reports_to(cq), "its CQ overran");
}

pub(crate) fn on_device_failure(context: &Context) {
    abort_all(|qp| qp.context() == context, "its device failed");
}

fn abort_all(doomed: impl Fn(&dyn Abort) -> bool, why: &str) {
    // Copied, since dropping a queue pair takes the lock.
    let all: Vec<_> = lock(QUEUE_PAIRS.get()).values().cloned().collect();
    for qp in all.iter().filter_map(Weak::upgrade) {
        if doomed(&*qp) {
            // Its buffers then come back when it is closed.
            let _ = qp.abort(&why);
        }
    }
}
