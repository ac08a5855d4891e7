//! Where the stock providers differ in what they refuse, or in the number for it.

use std::ffi::c_int;

use uverbs::PostErrorKind;
use uverbs::internal::Ops;

use crate::boundary::Failure;

#[derive(Clone, Copy)]
pub(crate) struct Habits {
    /// The errno for too many entries, or too much inline data, in a send.
    oversized_send: c_int,
    /// Any of those, or a full queue, in `ibv_wr_*`, if that has a number of its own.
    no_room_in_batch: Option<c_int>,
    /// Whether `ibv_post_send` checks an atomic's length and alignment.
    pub(crate) checks_atomics: bool,
    /// Whether its extended CQ has every field, and checks its flags and its parent domain.
    pub(crate) rich_cq: bool,
    /// Whether `ibv_wr_*` marks a request with no bytes of inline data as inline.
    pub(crate) marks_empty_inline: bool,
    /// Whether a QP without a send queue is granted any inline size that it asks for.
    pub(crate) grants_unused_inline: bool,
    /// Whether a shared receive queue may have a depth of zero.
    pub(crate) takes_empty_srq: bool,
    /// Whether it checks the depth, and the entries, of a receive queue that an SRQ replaces.
    pub(crate) checks_unused_receives: (bool, bool),
    /// What an RC queue pair, and a UC one, may declare although posting it would fail.
    pub(crate) idle_ops: (Ops, Ops),
}

impl Habits {
    const USUAL: Self = Self {
        oversized_send: libc::EINVAL,
        no_room_in_batch: None,
        checks_atomics: false,
        rich_cq: false,
        marks_empty_inline: false,
        grants_unused_inline: false,
        takes_empty_srq: false,
        checks_unused_receives: (false, false),
        idle_ops: (Ops::empty(), Ops::empty()),
    };

    pub(crate) fn of(device: &uverbs::Device) -> &'static Self {
        match device.driver() {
            "mlx5" => &Self {
                oversized_send: libc::ENOMEM,
                rich_cq: true,
                grants_unused_inline: true,
                takes_empty_srq: true,
                checks_unused_receives: (true, false),
                ..Self::USUAL
            },
            "efa" => &Self {
                marks_empty_inline: true,
                ..Self::USUAL
            },
            "mthca" => &Self {
                checks_unused_receives: (true, true),
                ..Self::USUAL
            },
            "rxe" => {
                &const {
                    Self {
                        idle_ops: (
                            Ops::FLUSH.union(Ops::ATOMIC_WRITE),
                            Ops::SEND_WITH_INVALIDATE,
                        ),
                        no_room_in_batch: Some(libc::ENOSPC),
                        checks_atomics: true,
                        ..Self::USUAL
                    }
                }
            }
            _ => &Self::USUAL,
        }
    }

    /// Renumbers a failure of `ibv_post_send`.
    #[cold]
    pub(crate) fn of_send(&self, failure: Failure) -> Failure {
        match failure {
            Failure::Post(kind @ PostErrorKind::NotReady) => {
                Failure::Renumbered(libc::ENOMEM, kind)
            }
            Failure::Post(kind) if is_oversized(kind) => {
                Failure::Renumbered(self.oversized_send, kind)
            }
            other => other,
        }
    }

    /// Renumbers a failure between `ibv_wr_start` and `ibv_wr_complete`.
    #[cold]
    pub(crate) fn of_batch(&self, failure: Failure) -> Failure {
        match (failure, self.no_room_in_batch) {
            (Failure::Post(kind @ PostErrorKind::Full { .. }), Some(errno)) => {
                Failure::Renumbered(errno, kind)
            }
            (Failure::Post(kind), errno) if is_oversized(kind) => {
                Failure::Renumbered(errno.unwrap_or(self.oversized_send), kind)
            }
            (other, _) => other,
        }
    }
}

fn is_oversized(kind: PostErrorKind) -> bool {
    matches!(
        kind,
        PostErrorKind::TooManyEntries { .. } | PostErrorKind::TooMuchInline { .. }
    )
}
