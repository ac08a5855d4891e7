//! A server that forks a child for each request, while the adapter holds its buffers.
//!
//! Nothing has to be done for that: rings are never inherited, and neither is registered memory
//! on kernels where a fork could take its pages away from the adapter.

use std::error::Error;
use std::io::Write;
use std::process::{Command, Stdio};
use std::thread;

use uverbs::memory::{BufMut, fork_status};
use uverbs::{Device, Request, cm};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const REQUESTS: [&str; 3] = ["one fork", "for each", "request"];

/// The next message, passing over the completions of sends.
fn receive(peer: &mut cm::Peer) -> Result<BufMut> {
    loop {
        let mut completion = peer.cq.wait(None)?;
        completion.check()?;
        if completion.operation().is_recv() {
            return Ok(completion.take().expect("each receive has a buffer"));
        }
    }
}

fn shout(text: &[u8]) -> Result<Vec<u8>> {
    // With a PATH of its own to search, `Command` really forks, and does not use `posix_spawn`.
    let mut child = Command::new("tr")
        .args(["a-z", "A-Z"])
        .env("PATH", "/usr/bin:/bin")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    child.stdin.take().expect("it is piped").write_all(text)?;
    Ok(child.wait_with_output()?.stdout)
}

fn serve(mut listener: cm::Listener) -> Result<()> {
    let mut client = listener.accept()?;
    let pool = client.qp.pd().alloc_pool(REQUESTS.len(), 64)?;
    while let Some(room) = pool.get() {
        client.qp.post_recv(0, room)?;
    }
    for _ in REQUESTS {
        let mut buffer = receive(&mut client)?;
        let answer = shout(&buffer)?;
        buffer.clear();
        buffer.extend_from_slice(&answer)?;
        client.qp.post_send(Request::send(buffer))?;
    }
    Ok(client.connection.wait_disconnected(None)?)
}

fn main() -> Result<()> {
    let context = Device::first()?.open()?;
    let gid = context.default_gid(context.default_port()?.number())?.gid();
    let listener = cm::listen((gid.to_ip(), 0))?;
    let address = listener.local_addr();
    let serving = thread::spawn(|| serve(listener));

    let mut server = cm::connect(address)?;
    for request in REQUESTS {
        server.qp.post_recv(0, server.qp.pd().alloc_buf(64)?)?;
        server.qp.post_send(Request::send(request.as_bytes()))?;
        let answer = String::from_utf8(receive(&mut server)?.to_vec())?;
        assert_eq!(answer, request.to_uppercase());
        println!("{answer}");
    }
    println!("fork protection: {:?}", fork_status());
    server.connection.disconnect()?;
    serving.join().expect("the server does not panic")
}
