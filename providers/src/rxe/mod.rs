//! The rxe provider.

pub(crate) use crate::pending::{
    Pending as SendQueue, Pending as CompletionQueue, Pending as Address, PendingRecv as RecvQueue,
    PendingShared as SharedQueue, open,
};
