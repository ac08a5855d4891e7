use uverbs::{QueuePair, Raw, Rc, Request, Sge};

fn post_without_unsafe(qp: &mut QueuePair<Rc, Raw>, entry: Sge) {
    let _ = qp.post_send(Request::send(entry));
    let _ = qp.post_recv(0, entry);
}

fn main() {}
