//! Helpers that the test suites share.

#![allow(dead_code, reason = "each suite uses its own part")]

use std::io::Write;
use std::time::Duration;

use uverbs::memory::BufMut;
use uverbs::{Completion, CompletionQueue, Connected, Level, ProtectionDomain, QpControl, Status};

/// Long enough for a guest under software emulation on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Says that the running test is skipped, past the harness's capturing of output.
pub(crate) fn say_skipped(why: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    let line = format!("SKIPPED {test}: {why}\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Bytes that differ for each seed and at each offset.
pub(crate) fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A registered buffer that holds `bytes`.
pub(crate) fn buffer_of(pd: &ProtectionDomain, bytes: &[u8]) -> BufMut {
    let mut buffer = pd.alloc_buf(bytes.len().max(1)).unwrap();
    buffer.clear();
    buffer.extend_from_slice(bytes).unwrap();
    buffer
}

pub(crate) fn connect<T: Connected, L: Level, M: Level>(a: &QpControl<T, L>, b: &QpControl<T, M>) {
    a.connect(&b.endpoint().unwrap()).unwrap();
    b.connect(&a.endpoint().unwrap()).unwrap();
}

/// The next completion, whatever its status.
#[track_caller]
pub(crate) fn next<L: Level>(cq: &mut CompletionQueue<L>) -> Completion<L> {
    cq.wait(PATIENCE).unwrap()
}

/// The next completion, which must have this cookie and status.
#[track_caller]
pub(crate) fn ends<L: Level>(
    cq: &mut CompletionQueue<L>,
    cookie: u64,
    status: Status,
) -> Completion<L> {
    let completion = next(cq);
    let found = (completion.cookie(), completion.status());
    assert_eq!(found, (cookie, status), "{completion:?}");
    completion
}

/// The next completion, which must be the success of this cookie.
#[track_caller]
pub(crate) fn done<L: Level>(cq: &mut CompletionQueue<L>, cookie: u64) -> Completion<L> {
    ends(cq, cookie, Status::Success)
}

/// The buffer of the next completion, which must be the success of this cookie.
#[track_caller]
pub(crate) fn returned(cq: &mut CompletionQueue, cookie: u64) -> BufMut {
    done(cq, cookie)
        .take()
        .expect("the completion has a buffer")
}

/// Waits until `condition` holds.
#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Checks that a call failed with a message that has all of `words`.
#[track_caller]
pub(crate) fn fails_with<T, E: ToString>(result: Result<T, E>, words: &[&str]) -> E {
    let Err(error) = result else {
        panic!("it succeeded, and should have failed with {words:?}");
    };
    let message = error.to_string();
    for word in words {
        assert!(message.contains(word), "{word:?} is not in {message:?}");
    }
    error
}
