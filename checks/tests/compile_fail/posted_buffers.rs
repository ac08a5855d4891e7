use uverbs::memory::BufMut;
use uverbs::{QueuePair, Request};

fn write_after_posting(qp: &mut QueuePair, mut buffer: BufMut) {
    let _ = qp.post_send(Request::send(buffer));
    buffer[0] = 1;
}

fn read_while_receiving(qp: &mut QueuePair, buffer: BufMut) -> u8 {
    let _ = qp.post_recv(0, buffer);
    buffer[0]
}

fn main() {}
