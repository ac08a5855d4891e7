//! The descriptors that event loops watch, in the form that mio and tokio's `AsyncFd` ask for.

use std::os::fd::{AsFd, AsRawFd, RawFd};

use crate::{AsyncEvents, CompletionChannel, cm};

macro_rules! as_raw_fd {
    ($($source:ty),+) => {$(
        impl AsRawFd for $source {
            fn as_raw_fd(&self) -> RawFd {
                self.as_fd().as_raw_fd()
            }
        }
    )+};
}

as_raw_fd!(
    AsyncEvents,
    CompletionChannel,
    cm::Connection,
    cm::Handshake,
    cm::Listener
);
