//! Helpers that the test suites share.

#![allow(dead_code, reason = "each suite uses its own part")]

use std::any::Any;
use std::cell::RefCell;
use std::io::Write;
use std::time::Duration;

use uverbs::internal::Quirks;
use uverbs::internal::prelude::*;
use uverbs::memory::BufMut;
use uverbs::{Completion, CompletionQueue, Connected, Level, ProtectionDomain, QpControl, Status};
use uverbs::{Context, Rc, cm};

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
    if is_iwarp(a.pd().context()) {
        let (a, b): (&dyn Any, &dyn Any) = (a, b);
        return connect_through_cm::<L, M>(a.downcast_ref().unwrap(), b.downcast_ref().unwrap());
    }
    a.connect(&b.endpoint().unwrap()).unwrap();
    b.connect(&a.endpoint().unwrap()).unwrap();
}

pub(crate) fn is_iwarp(context: &Context) -> bool {
    context.quirks().contains(Quirks::IWARP)
}

/// Connects through `UVERBS_TEST_ADDRESS`, or else the lab's. That lasts as long as this thread.
fn connect_through_cm<L: Level, M: Level>(a: &QpControl<Rc, L>, b: &QpControl<Rc, M>) {
    thread_local!(static CONNECTIONS: RefCell<Vec<cm::Connection>> = RefCell::default());
    let address = std::env::var("UVERBS_TEST_ADDRESS").unwrap_or("192.0.2.1".into());
    let options = cm::Options::new().timeout(PATIENCE);
    let mut listener = options.listen((address, 0)).unwrap();
    let asking = options
        .resolve(listener.local_addr())
        .unwrap()
        .start(a, &[])
        .unwrap();
    let accepted = listener.wait(PATIENCE).unwrap().accept(b, &[]).unwrap();
    let made = [asking.wait().unwrap(), accepted];
    CONNECTIONS.with_borrow_mut(|all| all.extend(made));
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
