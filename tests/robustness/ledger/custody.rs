//! What the ledger test needs to know of a level: who keeps a request's memory.

#![allow(unsafe_code, reason = "the raw level is under test")]

use std::collections::HashMap;

use memmap2::{MmapOptions, MmapRaw};
use uverbs::memory::{Access, BufMut, Mr, Pool};
use uverbs::{Completion, CqBuilder, Level, ProtectionDomain, QueuePair, Raw, Request, Safe, Sge};
use uverbs::{SharedReceiveQueue, Target, Transport};

/// The size of every buffer.
pub(crate) const ROOM: usize = 1024;

/// The posts say whether the queue took the request.
pub(crate) trait Custody: Level {
    const RETURNS_BUFFERS: bool;

    type Memory;
    type Buffer: Target<Self>;

    fn memory(pd: &ProtectionDomain) -> Self::Memory;
    fn cq(builder: CqBuilder) -> CqBuilder<Self>;
    fn srq(pd: &ProtectionDomain, depth: u32) -> SharedReceiveQueue<Self>;

    /// A buffer that holds `bytes`, unless all are in use.
    fn lend(memory: &mut Self::Memory, cookie: u64, bytes: &[u8]) -> Option<Self::Buffer>;

    fn send<T: Transport>(qp: &mut QueuePair<T, Self>, request: Request<T, Self::Buffer>) -> bool;
    fn recv<T: Transport>(qp: &mut QueuePair<T, Self>, cookie: u64, room: Self::Buffer) -> bool;
    fn share(srq: &mut SharedReceiveQueue<Self>, cookie: u64, room: Self::Buffer) -> bool;

    /// The bytes that the completion says its buffer holds, where the device may omit `unstated`.
    fn contents(
        memory: &Self::Memory,
        completion: &mut Completion<Self>,
        unstated: usize,
    ) -> Vec<u8>;

    /// Called when every queue is gone.
    fn assert_all_free(_: &Self::Memory) {}
}

impl Custody for Safe {
    const RETURNS_BUFFERS: bool = true;

    type Memory = Pool;
    type Buffer = BufMut;

    fn memory(pd: &ProtectionDomain) -> Pool {
        pd.alloc_pool(128, ROOM).unwrap()
    }

    fn cq(builder: CqBuilder) -> CqBuilder {
        builder
    }

    fn srq(pd: &ProtectionDomain, depth: u32) -> SharedReceiveQueue {
        pd.create_srq(depth, 1).unwrap()
    }

    fn lend(pool: &mut Pool, _: u64, bytes: &[u8]) -> Option<BufMut> {
        let mut buffer = pool.get()?;
        buffer.extend_from_slice(bytes).unwrap();
        Some(buffer)
    }

    fn send<T: Transport>(qp: &mut QueuePair<T>, request: Request<T, BufMut>) -> bool {
        qp.post_send(request).is_ok()
    }

    fn recv<T: Transport>(qp: &mut QueuePair<T>, cookie: u64, room: BufMut) -> bool {
        qp.post_recv(cookie, room).is_ok()
    }

    fn share(srq: &mut SharedReceiveQueue, cookie: u64, room: BufMut) -> bool {
        srq.post(cookie, room).is_ok()
    }

    fn contents(_: &Pool, completion: &mut Completion, _: usize) -> Vec<u8> {
        let buffer = completion.take::<BufMut>();
        buffer.expect("a completion without its buffer").to_vec()
    }

    fn assert_all_free(pool: &Pool) {
        let free: Vec<_> = std::iter::from_fn(|| pool.get()).collect();
        assert_eq!(free.len(), pool.chunk_count(), "buffers are lost");
    }
}

/// Memory of which no part serves two requests.
pub(crate) struct Arena {
    mr: Mr,
    pages: MmapRaw,
    offsets: HashMap<u64, usize>,
}

impl Custody for Raw {
    const RETURNS_BUFFERS: bool = false;

    type Memory = Arena;
    type Buffer = Sge;

    fn memory(pd: &ProtectionDomain) -> Arena {
        let pages = MmapRaw::from(MmapOptions::new().len(1024 * ROOM).map_anon().unwrap());
        // SAFETY: the rights are local, and the pages are dropped after the registration.
        let mr = unsafe { pd.reg_mr_raw(pages.as_ptr(), pages.len(), Access::LOCAL_WRITE) };
        Arena {
            mr: mr.unwrap(),
            pages,
            offsets: HashMap::new(),
        }
    }

    fn cq(builder: CqBuilder) -> CqBuilder<Raw> {
        builder.raw()
    }

    fn srq(pd: &ProtectionDomain, depth: u32) -> SharedReceiveQueue<Raw> {
        pd.create_raw_srq(depth, 1).unwrap()
    }

    fn lend(arena: &mut Arena, cookie: u64, bytes: &[u8]) -> Option<Sge> {
        let offset = arena.offsets.len() * ROOM;
        let entry = arena.mr.sge(offset..offset + bytes.len()).ok()?;
        arena.offsets.insert(cookie, offset);
        // SAFETY: the range is within the pages, and no request has had it.
        unsafe { (arena.pages.as_mut_ptr().add(offset)).copy_from(bytes.as_ptr(), bytes.len()) };
        Some(entry)
    }

    fn send<T: Transport>(qp: &mut QueuePair<T, Raw>, request: Request<T, Sge>) -> bool {
        // SAFETY: the arena outlives the queues, and only `contents` reads it.
        unsafe { qp.post_send(request) }.is_ok()
    }

    fn recv<T: Transport>(qp: &mut QueuePair<T, Raw>, cookie: u64, room: Sge) -> bool {
        // SAFETY: as above.
        unsafe { qp.post_recv(cookie, room) }.is_ok()
    }

    fn share(srq: &mut SharedReceiveQueue<Raw>, cookie: u64, room: Sge) -> bool {
        // SAFETY: as above.
        unsafe { srq.post(cookie, room) }.is_ok()
    }

    fn contents(arena: &Arena, completion: &mut Completion<Raw>, unstated: usize) -> Vec<u8> {
        let len = ROOM.min(completion.byte_len() as usize + unstated);
        let offset = arena.offsets[&completion.cookie()];
        // SAFETY: the range is within the pages, and its request has retired.
        unsafe { std::slice::from_raw_parts(arena.pages.as_ptr().add(offset), len) }.to_vec()
    }
}
