//! What libefa's direct verbs show of the provider. Each fails on another provider's object.

use std::any::Any;

use uverbs_abi::efa::command::query_mr;
use uverbs_abi::efa::io::CqeTail;
use uverbs_abi::ioctl::method::destroy_mr;
use zerocopy::IntoBytes;

use super::context::Context;
pub use super::limits::Limits;
pub use super::queues::Layout;
use crate::{Adapter, AnyAddress, AnyCompletionRing, AnyRecvRing, AnySendRing, Attribute};
use crate::{Error, Result};

const OTHER_DEVICE: Error = Error::Unsupported("a direct verb of EFA's");

fn context(adapter: &dyn Adapter) -> Result<&Context> {
    (adapter as &dyn Any).downcast_ref().ok_or(OTHER_DEVICE)
}

/// What the adapter can do.
pub fn limits(adapter: &dyn Adapter) -> Result<&Limits> {
    Ok(&context(adapter)?.limits)
}

/// The [outputs](query_mr::OUTPUTS) of the driver's query of a region.
pub fn query_region(adapter: &dyn Adapter, handle: u32) -> Result<[u16; 4]> {
    let mut answers = [0u16; 4];
    let outputs = query_mr::OUTPUTS.into_iter().zip(&mut answers);
    let mut attributes: Vec<_> = outputs
        .map(|(id, answer)| Attribute::Output(id, answer.as_mut_bytes()))
        .collect();
    attributes.push(Attribute::Object(query_mr::HANDLE, handle));
    let host = &context(adapter)?.host;
    host.call(destroy_mr::ID.object, query_mr::METHOD, &mut attributes)?;
    Ok(answers)
}

/// The adapter's number for the address.
pub fn address_number(address: &AnyAddress) -> Result<u16> {
    match address {
        AnyAddress::Efa(number) => Ok(*number),
        _ => Err(OTHER_DEVICE),
    }
}

/// The send ring.
pub fn sends(ring: &AnySendRing) -> Result<Layout> {
    match ring {
        AnySendRing::Efa(ring) => ring.layout(),
        _ => Err(OTHER_DEVICE),
    }
}

/// The receive ring.
pub fn receives(ring: &AnyRecvRing) -> Result<Layout> {
    match ring {
        AnyRecvRing::Efa(ring) => ring.layout(),
        _ => Err(OTHER_DEVICE),
    }
}

/// The first sub-CQ, which the others follow.
pub fn completions(ring: &AnyCompletionRing) -> Result<Layout> {
    match ring {
        AnyCompletionRing::Efa(ring) => ring.layout(),
        _ => Err(OTHER_DEVICE),
    }
}

/// The sender's GID for the completion with this timestamp, if the adapter told it.
pub fn source_gid(ring: &AnyCompletionRing, timestamp: u64) -> Option<CqeTail> {
    match ring {
        AnyCompletionRing::Efa(ring) => ring.source_gid(timestamp),
        _ => None,
    }
}
