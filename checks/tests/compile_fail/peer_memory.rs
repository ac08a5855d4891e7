use uverbs::memory::kind::Volatile;
use uverbs::memory::{Region, RemoteBuf, VolatileBuf};

fn borrow(buffer: &VolatileBuf) -> &[u8] {
    buffer
}

fn own(region: &mut Region<Volatile>) {
    let _ = Region::<Volatile>::buf_mut(region);
}

fn follow(from_the_wire: RemoteBuf) -> *mut u8 {
    from_the_wire.as_ptr()
}

fn main() {}
