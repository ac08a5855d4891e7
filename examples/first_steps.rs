//! Sends one message between two queue pairs of the first device.

use uverbs::memory::BufMut;
use uverbs::{Device, Request};

fn main() -> uverbs::Result<()> {
    let context = Device::first()?.open()?;
    let pd = context.alloc_pd()?;
    let (mut sent, mut received) = (context.create_cq(16)?, context.create_cq(16)?);
    let (mut alice, mut bob) = (pd.create_qp(&sent)?, pd.create_qp(&received)?);

    // Two processes would exchange these endpoints as bytes, or use `uverbs::cm`.
    alice.connect(&bob.endpoint()?)?;
    bob.connect(&alice.endpoint()?)?;

    // A posted buffer belongs to its queue...
    bob.post_recv(1, pd.alloc_buf(4096)?)?;
    let mut message = pd.alloc_buf(5)?;
    message.copy_from_slice(b"hello");
    alice.post_send(Request::send(message).cookie(2))?;

    // ...until the completion hands it back.
    sent.wait(None)?.check()?;
    let mut completion = received.wait(None)?;
    completion.check()?;
    let message: BufMut = completion.take().expect("the receive had a buffer");
    assert_eq!(&message[..], b"hello");
    println!("received {} bytes", message.len());
    Ok(())
}
