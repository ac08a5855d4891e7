//! Sends a file between two tasks of one thread, and checks it with a CRC.
//!
//! It sends the file that the first argument names, or else the start of its own executable.

use std::error::Error;
use std::path::PathBuf;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use uverbs::memory::BufMut;
use uverbs::{Device, Request, cm};

const CHUNK_LEN: usize = 32 << 10;
const IN_FLIGHT: usize = 4;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Sends chunks, and then an empty message with the checksum as its immediate data.
async fn send(mut file: impl AsyncRead + Unpin, peer: &mut cm::Peer) -> Result<()> {
    const LAST: u64 = 1;
    let pool = peer.qp.pd().alloc_pool(IN_FLIGHT, CHUNK_LEN)?;
    let mut crc = crc32fast::Hasher::new();
    loop {
        let Some(mut chunk) = pool.get() else {
            // Dropping the completion returns its buffer to the pool.
            peer.cq.wait_async().await?.check()?;
            continue;
        };
        chunk.set_len(CHUNK_LEN)?;
        let len = file.read(&mut chunk).await?;
        if len == 0 {
            break;
        }
        chunk.truncate(len);
        crc.update(&chunk);
        peer.qp.post_send(Request::send(chunk))?;
    }
    let checksum = Request::send_with_immediate((), crc.finalize());
    peer.qp.post_send(checksum.cookie(LAST))?;
    loop {
        let completion = peer.cq.wait_async().await?;
        completion.check()?;
        if completion.cookie() == LAST {
            return Ok(());
        }
    }
}

async fn receive(mut file: impl AsyncWrite + Unpin, peer: &mut cm::Peer) -> Result<()> {
    let pool = peer.qp.pd().alloc_pool(IN_FLIGHT, CHUNK_LEN)?;
    let mut crc = crc32fast::Hasher::new();
    loop {
        while let Some(chunk) = pool.get() {
            peer.qp.post_recv(0, chunk)?;
        }
        let mut completion = peer.cq.wait_async().await?;
        completion.check()?;
        match completion.immediate() {
            Some(sent) if sent == crc.clone().finalize() => return Ok(()),
            Some(_) => return Err("the checksums differ".into()),
            None => {}
        }
        let chunk: BufMut = completion.take().expect("each receive has a buffer");
        crc.update(&chunk);
        file.write_all(&chunk).await?;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (path, limit) = match std::env::args_os().nth(1) {
        Some(path) => (PathBuf::from(path), u64::MAX),
        None => (std::env::current_exe()?, 1 << 20),
    };
    let file = tokio::fs::File::open(path).await?.take(limit);

    let context = Device::first()?.open()?;
    let gid = context.default_gid(context.default_port()?.number())?.gid();
    let mut listener = cm::listen((gid.to_ip(), 0))?;
    let connecting = cm::connect_async(listener.local_addr());
    let (mut sender, mut receiver) = tokio::try_join!(connecting, listener.accept_async())?;

    let mut copy = Vec::new();
    tokio::try_join!(send(file, &mut sender), receive(&mut copy, &mut receiver))?;
    println!("{} bytes arrived, and the checksums agree", copy.len());
    Ok(())
}
