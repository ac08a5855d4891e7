//! EFA's direct verbs, on this crate's objects. Each fails on a device of another driver.

use uverbs_providers::efadv as provider;
pub use uverbs_providers::efadv::{Layout, Limits};

use super::Untyped;
use crate::{AddressHandle, CompletionQueue, Context, Raw, RecvQueue, Result, SendQueue};

/// What the adapter can do.
pub fn limits(context: &Context) -> Result<&Limits> {
    Ok(provider::limits(context.provider())?)
}

/// Which interconnect ids of the region `handle` are valid, and the three ids.
pub fn query_region(context: &Context, handle: u32) -> Result<[u16; 4]> {
    Ok(provider::query_region(context.provider(), handle)?)
}

/// The adapter's number for the address.
pub fn address_number(address: &AddressHandle) -> Result<u16> {
    Ok(provider::address_number(address.for_provider())?)
}

/// The queue's ring.
pub fn sends(queue: &SendQueue<Untyped, Raw>) -> Result<Layout> {
    Ok(provider::sends(queue.for_provider())?)
}

/// The queue's ring.
pub fn receives(queue: &RecvQueue<Untyped, Raw>) -> Result<Layout> {
    Ok(provider::receives(&queue.receiver.ring)?)
}

/// The CQ's ring.
pub fn completions(cq: &CompletionQueue<Raw>) -> Result<Layout> {
    Ok(provider::completions(&cq.reader.gate().visit().ring)?)
}

/// The sender's GID for the CQ's completion with this timestamp, if the adapter told it.
pub fn source_gid(cq: &mut CompletionQueue<Raw>, timestamp: u64) -> Option<[u8; 16]> {
    (cq.reader).with(|state| provider::source_gid(&state.ring, timestamp))
}
