//! Two users of one device, each with its own queues, change no cache line in common.
//!
//! They take turns on one thread, and all of the library's memory is compared after each call.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use uverbs::emulator::{Emulator, Model};
use uverbs::memory::Pool;
use uverbs::{Buffers, CompletionQueue, ProtectionDomain, QueuePair, Request};

use crate::allocator::blocks_of;
use crate::support::next;

const LINE: usize = 64;

struct User {
    cq: CompletionQueue,
    qp: QueuePair,
}

impl User {
    fn new(pd: &ProtectionDomain) -> Box<Self> {
        let mut cq = pd.context().create_cq(7).unwrap();
        let builder = pd.qp_builder(&cq).send_depth(2).recv_depth(2);
        let qp: QueuePair = builder.max_send_sge(2).max_recv_sge(2).build().unwrap();
        qp.connect(&qp.endpoint().unwrap()).unwrap();
        assert!(cq.poll().is_none());
        Box::new(Self { cq, qp })
    }

    /// The addresses of the lines that a few messages change within `memory`.
    fn changes(&mut self, pool: &Pool, memory: &[Range<usize>]) -> BTreeSet<usize> {
        let filled = |()| {
            let mut buffer = pool.get().unwrap();
            buffer.extend_from_slice(b"data").unwrap();
            buffer
        };
        let [mut from, mut into] = [(); 2].map(|()| Buffers::from_iter([(); 2].map(filled)));
        // Taking buffers from a pool that the users share is no part of posting.
        let (mut before, mut lines) = (bytes_of(memory), BTreeSet::new());
        let mut compare = || {
            let after = bytes_of(memory);
            let addresses = memory.iter().cloned().flatten();
            let changed = addresses.zip(before.iter().zip(&after));
            lines.extend(changed.filter_map(|(at, (old, new))| (old != new).then_some(at / LINE)));
            before = after;
        };
        for cookie in 0..5 {
            self.qp.post_recv(cookie, into).unwrap();
            compare();
            let request = Request::send(from).cookie(cookie);
            self.qp.post_send(request).unwrap();
            compare();
            [from, into] = [(); 2].map(|()| next(&mut self.cq).into_buffers());
            compare();
        }
        lines
    }
}

fn bytes_of(memory: &[Range<usize>]) -> Vec<u8> {
    let file = File::open("/proc/self/mem").unwrap();
    let read = |range: &Range<usize>| {
        let mut bytes = vec![0; range.len()];
        file.read_exact_at(&mut bytes, range.start as u64).unwrap();
        bytes
    };
    memory.iter().flat_map(read).collect()
}

/// The rings and doorbell records: whatever is hidden from forked children.
fn unforked_mappings() -> Vec<Range<usize>> {
    let (mut found, mut range) = (Vec::new(), 0..0);
    for line in fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        let number = |digits| usize::from_str_radix(digits, 16).ok();
        let bounds = line.split(' ').next().and_then(|word| word.split_once('-'));
        if let Some((start, end)) = bounds.and_then(|(start, end)| number(start).zip(number(end))) {
            range = start..end;
        } else if line.starts_with("VmFlags:") && line.contains(" dc") && line.contains(" rd") {
            found.push(range.clone());
        }
    }
    found
}

fn share_no_line(model: Model) {
    let _alone = crate::one_at_a_time();
    let emulator = Emulator::new(model).unwrap();
    let ((mut users, pool), mut memory) = blocks_of(|| {
        let pd = emulator.open().unwrap().alloc_pd().unwrap();
        let pool = pd.alloc_pool(16, LINE).unwrap();
        ([(); 3].map(|()| User::new(&pd)), pool)
    });
    let heap = memory.clone();
    memory.extend(unforked_mappings());

    let changes = users.each_mut().map(|user| user.changes(&pool, &memory));
    for (index, lines) in changes.iter().enumerate() {
        let whole_in = |ranges: &[Range<usize>], line: usize| {
            let holds =
                |range: &Range<usize>| range.start <= line * LINE && (line + 1) * LINE <= range.end;
            ranges.iter().any(holds)
        };
        let on_heap = lines.iter().filter(|&&line| whole_in(&heap, line)).count();
        assert!(0 < on_heap && on_heap < lines.len(), "changes were missed");
        // Otherwise the allocator could give the rest of the line to anyone.
        let is_whole = |&line| whole_in(&memory, line);
        assert!(
            lines.iter().all(is_whole),
            "a changed line juts out of its block"
        );
        for others in &changes[..index] {
            let shared: Vec<_> = lines.intersection(others).collect();
            assert!(shared.is_empty(), "both changed the lines {shared:x?}");
        }
    }
}

#[test]
fn on_mlx5_users_share_no_written_line() {
    share_no_line(Model::Mlx5);
}

#[test]
fn on_tavor_users_share_no_written_line() {
    share_no_line(Model::MthcaTavor);
}

#[test]
fn on_arbel_users_share_no_written_line() {
    share_no_line(Model::MthcaArbel);
}
