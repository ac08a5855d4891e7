//! What a send request leaves behind for its completion.

use uverbs_providers::Op;

use super::Operation;

/// It takes the place of a tag's top bit, which outstanding requests can spare.
const UNSIGNALED: u32 = 1 << 31;

#[derive(Debug)]
pub(crate) struct SendSlot<H> {
    pub(crate) cookie: u64,
    pub(crate) label: Label,
    pub(crate) held: H,
}

/// One word, so that a post stores it at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label {
    /// The tag and [`UNSIGNALED`].
    key: u32,
    pub(crate) operation: Operation,
    pub(crate) has_immediate: bool,
}

impl Label {
    /// `tag` is the provider's name for the WQE, and `signaled` what the caller asked for.
    #[inline(always)]
    pub(crate) fn new(op: &Op, tag: u32, signaled: bool) -> Self {
        Self {
            key: tag & !UNSIGNALED | if signaled { 0 } else { UNSIGNALED },
            operation: Operation::of(op),
            has_immediate: matches!(op, Op::SendWithImmediate(_) | Op::WriteWithImmediate(..)),
        }
    }

    #[inline(always)]
    pub(crate) fn has_tag(&self, tag: u32) -> bool {
        (self.key ^ tag) & !UNSIGNALED == 0
    }

    /// Whether the request has this tag and is signalled, in one comparison.
    #[inline(always)]
    pub(crate) fn awaits(&self, tag: u32) -> bool {
        self.key == tag & !UNSIGNALED
    }

    #[inline(always)]
    pub(crate) fn is_signaled(&self) -> bool {
        self.key & UNSIGNALED == 0
    }
}
