//! A paged KV-cache transfer engine, in safe Rust.
//!
//! The *decode* process asks a *prefill* process for pages, in a message that arrives on an SRQ.
//! Prefill writes them straight into decode's memory over two devices, and decode counts their
//! immediates. The first prefill process is killed half-way: decode notices, shuts it out, and gets
//! the pages from another. Emulated devices also lose packets throughout.
//!
//! Decode drives both devices from one tokio task, and prefill from a thread each.

#![forbid(unsafe_code)]

mod decode;
mod prefill;
mod rail;

use serde::{Deserialize, Serialize};
use uverbs::memory::RemoteBuf;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// How many devices each process uses.
const RAILS: usize = 2;
const PAGE_LEN: usize = 16 << 10;
const CACHE_PAGES: usize = 256;

/// What decode sends to prefill.
#[derive(Serialize, Deserialize)]
enum Call {
    /// Write these pages one after another, with `transfer` as each write's immediate. Each rail
    /// has its own key to the one target.
    Fetch {
        transfer: u32,
        pages: Vec<usize>,
        targets: Vec<RemoteBuf>,
    },
    /// Asks nothing. It fails if the peer's adapter doesn't answer.
    Probe,
}

/// The bytes of a page, which both sides can work out.
fn contents(page: usize) -> impl Iterator<Item = u8> {
    (0..PAGE_LEN).map(move |offset| (page + offset % 251) as u8)
}

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        None => decode::run(),
        Some("prefill") => prefill::run(usize::MAX),
        Some("prefill-and-hang") => prefill::run(20),
        Some(other) => Err(format!("unexpected argument {other:?}; this takes none").into()),
    }
}
