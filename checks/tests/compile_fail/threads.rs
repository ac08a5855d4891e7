use uverbs::{CompletionQueue, QueuePair, Request};

fn use_while_shared(cq: &CompletionQueue, qp: &QueuePair) {
    let _ = cq.poll();
    let _ = qp.post_send(Request::send(()));
}

fn main() {}
