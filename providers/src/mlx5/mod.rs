//! The mlx5 provider.

pub(crate) use crate::pending::Pending as View;
pub(crate) use crate::pending::{
    Pending as SendQueue, Pending as CompletionQueue, Pending as Address, PendingRecv as RecvQueue,
    PendingShared as SharedQueue, open,
};
