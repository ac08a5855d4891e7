//! A kernel that answers with absurd sizes and offsets gets errors back: no panic, no hang, and no
//! allocation to match.
//!
//! An input is a model's number, then lies of six bytes each: which 32-bit word, counting through
//! all answers, and what to put there.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use uverbs::emulator::{Emulator, Model};
use uverbs::internal::prelude::*;
use uverbs::memory::WindowType;
use uverbs::{Address, Context, Request, Ud};

/// More than the answers of one run add up to.
pub(crate) const WORDS: u16 = 1024;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let lies = |model| [0, 1, 1 << 31, u32::MAX].map(|value| input(model, 3, value));
    (0..Model::ALL.len() as u8).flat_map(lies).collect()
}

pub(crate) fn input(model: u8, word: u16, value: u32) -> Vec<u8> {
    [&[model][..], &word.to_le_bytes(), &value.to_ne_bytes()].concat()
}

pub(crate) fn check(data: &[u8]) {
    let _ = run(data);
}

/// Returns how many words were answered, if the scenario came to its end.
pub(crate) fn run(data: &[u8]) -> uverbs::Result<usize> {
    let (&model, lies) = data.split_first().unwrap_or((&0, &[]));
    let model = Model::ALL[usize::from(model) % Model::ALL.len()];
    let emulator = Emulator::builder(model).infiniband().build().unwrap();

    let (lies, answered) = (lies.to_vec(), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&answered);
    emulator
        .raw()
        .set_answer_filter(Some(Arc::new(move |answer| {
            for word in answer.chunks_exact_mut(size_of::<u32>()) {
                let position = counter.fetch_add(1, Ordering::Relaxed);
                for lie in lies.chunks_exact(6) {
                    if usize::from(u16::from_le_bytes([lie[0], lie[1]]) % WORDS) == position {
                        word.copy_from_slice(&lie[2..]);
                    }
                }
            }
        })));
    scenario(&emulator.open()?)?;
    Ok(answered.load(Ordering::Relaxed))
}

fn scenario(context: &Context) -> uverbs::Result<()> {
    let pd = context.alloc_pd()?;
    let mut cq = context.create_cq(8)?;
    cq.resize(32)?;
    let mut srq = pd.create_srq(4, 1)?;
    srq.handle().limit()?;

    let builder = pd
        .qp_builder(&cq)
        .send_depth(4)
        .recv_depth(4)
        .max_inline(16);
    let mut connected: uverbs::QueuePair = builder.build()?;
    connected.connect(&connected.endpoint()?)?;
    connected.query()?;
    let datagrams = builder.srq(&srq).build::<Ud>()?;
    let address: Address = datagrams.address_of(&datagrams.endpoint()?)?;
    pd.create_ah(&address)?;

    srq.post(0, pd.alloc_buf(64)?)?;
    connected.post_recv(0, pd.alloc_buf(64)?)?;
    connected.post_send(Request::send(b"inline"))?;
    cq.poll_each(8, drop);

    // Not every model has these.
    let _ = pd.alloc_mw(WindowType::Two);
    let _ = context
        .alloc_dm(64, 64)
        .and_then(|memory| memory.write_at(0, &[1; 64]));
    Ok(())
}
