use uverbs::memory::{Buf, BufMut};
use uverbs::{Payload, Safe, Sge, Target};

fn can_be_sent<P: Payload<Safe>>() {}
fn can_be_filled<P: Target<Safe>>() {}

fn refused() {
    can_be_sent::<&mut BufMut>();
    can_be_sent::<Sge>();
    can_be_filled::<Buf>();
}

fn main() {}
