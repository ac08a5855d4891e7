//! Finding, opening and querying devices.

#![cfg(feature = "emulator")]

mod absurd_answers;
mod child;
mod emulated;
mod environment;
mod kernel;
mod sysfs;
mod sysfs_contents;

use std::fmt::Debug;
use std::time::{Duration, Instant};

use uverbs::{Error, ErrorKind};

/// How long to wait for what must happen.
const PATIENCE: Duration = Duration::from_secs(60);

fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "waited in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Checks that `outcome` is an error of this kind, whose message has all of `words`.
#[track_caller]
fn assert_refused<T: Debug>(outcome: uverbs::Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    let message = error.to_string();
    for word in words {
        assert!(message.contains(word), "no {word:?} in: {message}");
    }
    assert!(!message.contains(char::is_control), "{message:?}");
    error
}
