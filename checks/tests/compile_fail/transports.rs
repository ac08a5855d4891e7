use uverbs::memory::{BufMut, RemoteBuf};
use uverbs::{Request, Safe, Uc};

fn read_on_uc(buffer: BufMut, remote: RemoteBuf) -> Request<'static, Uc, BufMut> {
    Request::read::<Safe>(buffer, remote)
}

fn main() {}
