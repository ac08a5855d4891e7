//! Gets back the receive that a queue pair has taken from its SRQ for an unfinished message.
//!
//! A reset or a destroy would drop it without a CQE, and the SRQ would never know which it was.
//! The error state flushes it, and the last-WQE event says when that CQE has been written.

use std::thread;
use std::time::{Duration, Instant};

use crate::{Context, ObjectId};

/// How long the flush is given where its event can't be awaited: the device raises none, or the
/// events are a C program's to read.
const GRACE: Duration = Duration::from_millis(2);

/// How a queue pair gets to the error state.
pub(super) enum Failure<F> {
    /// The program moved it there.
    Since(Instant),
    /// This moves it there, and says whether that worked.
    Now(F),
}

pub(super) fn flush(
    context: &Context,
    qp: ObjectId,
    may_read_events: bool,
    failure: Failure<impl FnOnce() -> bool>,
) {
    let inbox = context.inbox();
    let awaits_event = may_read_events && inbox.expects_last_wqe();
    let (since, had_no_events) = match failure {
        Failure::Since(since) => (since, false),
        Failure::Now(fail) => {
            let had_no_events = !inbox.becomes_readable(Duration::ZERO);
            if !fail() {
                return;
            }
            (Instant::now(), had_no_events)
        }
    };
    if awaits_event {
        inbox.await_last_wqe(qp);
    } else if !(had_no_events && inbox.becomes_readable(GRACE)) {
        thread::sleep(GRACE.saturating_sub(since.elapsed()));
    }
}
