//! Finding, opening and querying devices.

#![cfg(feature = "emulator")]

mod absurd_answers;
mod child;
mod counters;
mod emulated;
mod environment;
mod kernel;
#[cfg(feature = "serde")]
mod serialization;
mod settings;
mod sysfs;
mod sysfs_contents;
#[cfg(feature = "tracing")]
mod tracing_events;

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

/// Sends one message between two new queue pairs of `pd`, and calls `connected` just before.
/// Returns all that it made, so that none of it is destroyed yet.
fn exchange(pd: &uverbs::ProtectionDomain, connected: impl FnOnce()) -> Box<dyn std::any::Any> {
    let mut cq = pd.context().create_cq(8).unwrap();
    let [mut alice, mut bob] = [(); 2].map(|()| pd.create_qp(&cq).unwrap());
    alice.connect(&bob.endpoint().unwrap()).unwrap();
    bob.connect(&alice.endpoint().unwrap()).unwrap();
    let inbox = pd.alloc_buf(8).unwrap();
    connected();
    bob.post_recv(0, inbox).unwrap();
    alice.post_send(uverbs::Request::send(b"hello")).unwrap();
    let completions = [(); 2].map(|()| cq.wait(PATIENCE).unwrap());
    completions
        .iter()
        .for_each(|completion| completion.check().unwrap());
    Box::new((alice, bob, cq, completions))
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
