//! A key-value store that clients search with one-sided reads, so the server's CPU does nothing.

use std::error::Error;
use std::thread;

use uverbs::memory::{Access, BufMut, Region, RemoteBuf};
use uverbs::{Device, Request, cm};

/// A bucket is a key and a value, each padded with zeros.
const KEY_LEN: usize = 16;
const BUCKET_LEN: usize = 64;
const BUCKETS: usize = 8;

/// The buckets in which `key` may be, in order.
fn probes(key: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
    let first = crc32fast::hash(key.as_bytes()) as usize;
    (0..BUCKETS).map(move |step| {
        let start = (first + step) % BUCKETS * BUCKET_LEN;
        start..start + BUCKET_LEN
    })
}

fn text(padded: &[u8]) -> String {
    String::from_utf8_lossy(padded)
        .trim_end_matches('\0')
        .into()
}

fn serve(mut listener: cm::Listener, entries: &[(&str, &str)]) -> uverbs::Result<()> {
    let mut region = Region::new(BUCKETS * BUCKET_LEN)?;
    let mut table = region.buf_mut()?;
    for (key, value) in entries {
        let free = probes(key).find(|bucket| table[bucket.start] == 0);
        let bucket = &mut table[free.expect("the table has room")];
        bucket[..key.len()].copy_from_slice(key.as_bytes());
        bucket[KEY_LEN..][..value.len()].copy_from_slice(value.as_bytes());
    }

    let mut client = listener.accept()?;
    client.qp.pd().reg_mr(&region, Access::REMOTE_READ)?;
    let place = table.remote(client.qp.pd())?.to_bytes();
    client.qp.post_send(Request::send(&place))?;
    client.connection.wait_disconnected(None)
}

fn get(server: &mut cm::Peer, table: RemoteBuf, key: &str) -> uverbs::Result<Option<String>> {
    let mut bucket = server.qp.pd().alloc_buf(BUCKET_LEN)?;
    for range in probes(key) {
        server
            .qp
            .post_send(Request::read(bucket, table.slice(range)?))?;
        bucket = completed(server)?;
        match text(&bucket[..KEY_LEN]) {
            found if found == key => return Ok(Some(text(&bucket[KEY_LEN..]))),
            found if found.is_empty() => break,
            _ => {}
        }
    }
    Ok(None)
}

fn completed(server: &mut cm::Peer) -> uverbs::Result<BufMut> {
    let mut completion = server.cq.wait(None)?;
    completion.check()?;
    Ok(completion.take().expect("each request has a buffer"))
}

fn main() -> Result<(), Box<dyn Error>> {
    let context = Device::first()?.open()?;
    let gid = context.default_gid(context.default_port()?.number())?.gid();
    let listener = cm::listen((gid.to_ip(), 0))?;
    let address = listener.local_addr();
    let entries = [("tavor", "2003"), ("arbel", "2004"), ("rxe", "2016")];
    let serving = thread::spawn(move || serve(listener, &entries));

    let mut server = cm::connect(address)?;
    let room = server.qp.pd().alloc_buf(RemoteBuf::ENCODED_LEN)?;
    server.qp.post_recv(0, room)?;
    let table = RemoteBuf::from_bytes(&completed(&mut server)?)?;
    for (key, value) in entries {
        assert_eq!(get(&mut server, table, key)?.as_deref(), Some(value));
        println!("{key} = {value}");
    }
    assert_eq!(get(&mut server, table, "missing")?, None);

    server.connection.disconnect()?;
    Ok(serving.join().expect("the server does not panic")?)
}
