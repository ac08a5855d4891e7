//! The raw level: the same verbs, by address and key.

use std::cell::UnsafeCell;
use std::ops::Range;

use uverbs::internal::prelude::*;
use uverbs::internal::{Destination, InlineSges, Op, SendFlags, Service};
use uverbs::memory::{Access, LKey, Mr, WindowType};
use uverbs::{Connected, DEFAULT_QKEY, FlushScope, GRH_LEN, Operation, PostErrorKind, QpBuilder};
use uverbs::{Mtu, QpState, Raw, Rc, Request, Sge, Status, Transport, Uc, Ud};

use crate::rig::{End, Feature, Rig, Side};
use crate::support::{connect, done, next, pattern};

on_every_device!(
    reliable_sends_and_writes,
    unreliable_sends_and_writes,
    reads_and_atomics,
    datagrams_reach_a_shared_queue,
    windows_are_bound_and_revoked,
    unsignalled_requests_retire_silently,
    small_payloads_are_scattered_from_completions,
    a_wrong_local_key_fails_the_request,
    inline_pieces_are_added_up_in_64_bits,
);

/// Registered bytes that are touched only between requests.
struct Memory {
    mr: Mr,
    bytes: Box<UnsafeCell<[u8; 4096]>>,
}

impl Memory {
    fn new(rig: &Rig, side: &Side, seed: u64) -> Self {
        let bytes: [u8; 4096] = pattern(seed, 4096).try_into().unwrap();
        let bytes = Box::new(UnsafeCell::new(bytes));
        let mut access = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
        access.set(Access::REMOTE_ATOMIC, rig.has(Feature::Atomics));
        access.set(Access::MW_BIND, rig.has(Feature::Windows));
        access.set(Access::FLUSH_GLOBAL, rig.has(Feature::Flush));
        // SAFETY: the registration is dropped before the bytes, and no reference to them is kept.
        let mr = unsafe { side.pd.reg_mr_raw(bytes.get().cast(), 4096, access) }.unwrap();
        Self { mr, bytes }
    }

    fn sge(&self, range: Range<usize>) -> Sge {
        self.mr.sge(range).unwrap()
    }

    fn get(&self, range: Range<usize>) -> Vec<u8> {
        // SAFETY: no request is outstanding on these bytes.
        let bytes = unsafe { self.bytes.get().read_volatile() };
        bytes[range].to_vec()
    }
}

/// Posts a send request. Each test's memory outlives its queue pairs.
macro_rules! send {
    ($end:expr, $request:expr) => {{
        let request = $request;
        // SAFETY: the memory outlives the queue pair, and is read only after the completion.
        unsafe { $end.qp.post_send(request) }.unwrap()
    }};
}

macro_rules! recv {
    ($end:expr, $cookie:expr, $target:expr) => {{
        let (cookie, target) = ($cookie, $target);
        // SAFETY: as in `send`.
        unsafe { $end.qp.post_recv(cookie, target) }.unwrap()
    }};
}

fn end<T: Transport>(
    side: &Side,
    options: impl Fn(QpBuilder<Raw>) -> QpBuilder<Raw>,
) -> End<T, Raw> {
    let cq = side
        .context
        .cq_builder(256)
        .raw()
        .own_channel()
        .build()
        .unwrap();
    let builder = side.pd.qp_builder(&cq).max_send_sge(3).max_recv_sge(3);
    let qp = options(builder).build().unwrap();
    End { qp, cq }
}

fn pair<T: Connected>(rig: &Rig) -> (End<T, Raw>, End<T, Raw>) {
    let (a, b) = (end(&rig.a, |qp| qp), end(&rig.b, |qp| qp));
    connect(&a.qp, &b.qp);
    (a, b)
}

fn memories(rig: &Rig) -> (Memory, Memory) {
    (Memory::new(rig, &rig.a, 1), Memory::new(rig, &rig.b, 2))
}

fn sends_and_writes<T: Connected>(rig: &Rig) {
    let (ours, theirs) = memories(rig);
    let (mut a, mut b) = pair::<T>(rig);
    // To an adapter, an entry of length 0 would mean 2 GiB.
    let rooms = [theirs.sge(0..10), theirs.sge(50..50), theirs.sge(100..3000)];
    recv!(b, 1, &rooms);
    let pieces = [ours.sge(0..1500), ours.sge(9..9), ours.sge(2000..2500)];
    send!(
        a,
        Request::send_with_immediate(&pieces[..], 3)
            .solicited()
            .cookie(2)
    );
    let came = done(&mut b.cq, 1);
    assert_eq!((came.byte_len(), came.immediate()), (2000, Some(3)));
    let message = [ours.get(0..1500), ours.get(2000..2500)].concat();
    assert_eq!([theirs.get(0..10), theirs.get(100..2090)].concat(), message);
    done(&mut a.cq, 2);

    recv!(b, 4, ());
    let remote = theirs.mr.remote();
    send!(a, Request::write(ours.sge(0..2048), remote).unsignaled());
    let tail = remote.slice(2048..).unwrap();
    send!(
        a,
        Request::write_with_immediate(b"inline", tail, 5)
            .fenced()
            .cookie(6)
    );
    assert_eq!(done(&mut b.cq, 4).operation(), Operation::RecvWrite);
    assert_eq!(
        theirs.get(0..2054),
        [ours.get(0..2048), b"inline".to_vec()].concat()
    );
    done(&mut a.cq, 6);
}

fn reliable_sends_and_writes(rig: &Rig) {
    if rig.skips(Feature::Immediate) {
        return;
    }
    sends_and_writes::<Rc>(rig);
}

fn unreliable_sends_and_writes(rig: &Rig) {
    if rig.skips(Feature::Unreliable) {
        return;
    }
    sends_and_writes::<Uc>(rig);
}

fn reads_and_atomics(rig: &Rig) {
    if rig.skips(Feature::ScatteredReads) {
        return;
    }
    let (ours, theirs) = memories(rig);
    let (mut a, _b) = pair::<Rc>(rig);
    let remote = theirs.mr.remote();
    let rooms = [ours.sge(0..100), ours.sge(200..2000)];
    send!(a, Request::read(&rooms, remote));
    assert_eq!(done(&mut a.cq, 0).byte_len(), 1900);
    assert_eq!(
        [ours.get(0..100), ours.get(200..2000)].concat(),
        theirs.get(0..1900)
    );

    let word = |memory: &Memory| u64::from_ne_bytes(memory.get(0..8).try_into().unwrap());
    if rig.has(Feature::Atomics) {
        send!(
            a,
            Request::compare_swap(ours.sge(0..8), remote, word(&theirs), 40)
        );
        send!(a, Request::fetch_add(ours.sge(0..8), remote, 2).fenced());
        assert_eq!(done(&mut a.cq, 0).operation(), Operation::CompareSwap);
        assert_eq!(done(&mut a.cq, 0).operation(), Operation::FetchAdd);
        assert_eq!((word(&ours), word(&theirs)), (40, 42));
    }
    if rig.has(Feature::AtomicWrite) && rig.has(Feature::Flush) {
        send!(a, Request::atomic_write(remote, 7).unsignaled());
        send!(a, Request::flush(remote, FlushScope::Visible));
        assert_eq!(done(&mut a.cq, 0).operation(), Operation::Flush);
        assert_eq!(word(&theirs), 7);
    }
}

fn datagrams_reach_a_shared_queue(rig: &Rig) {
    if rig.skips(Feature::Unreliable) {
        return;
    }
    let (ours, theirs) = memories(rig);
    let mut srq = rig.b.pd.create_raw_srq(4, 2).unwrap();
    let (mut a, mut b) = (
        end::<Ud>(&rig.a, |qp| qp),
        end::<Ud>(&rig.b, |qp| qp.srq(&srq)),
    );
    let address = a.qp.address_of(&b.qp.endpoint().unwrap()).unwrap();
    let to_b = rig.a.pd.create_ah(&address).unwrap();
    for n in 0..20 {
        let rooms = [theirs.sge(0..0), theirs.sge(0..1000)];
        // SAFETY: the memory outlives the queue, and is read only after the completion.
        unsafe { srq.post(n as u64, &rooms) }.unwrap();
        send!(
            a,
            Request::send_to(ours.sge(n..n + 500), &to_b, b.qp.number(), DEFAULT_QKEY)
        );
        done(&mut a.cq, 0);
        assert_eq!(done(&mut b.cq, n as u64).byte_len() as usize, GRH_LEN + 500);
        assert_eq!(theirs.get(GRH_LEN..GRH_LEN + 500), ours.get(n..n + 500));
    }
    drop(b);
    srq.close().unwrap();
}

fn windows_are_bound_and_revoked(rig: &Rig) {
    if rig.skips(Feature::Type2Windows) {
        return;
    }
    let (ours, theirs) = memories(rig);
    let mut window = rig.b.pd.alloc_mw(WindowType::Two).unwrap();
    let (mut a, mut b) = pair::<Rc>(rig);
    for from_afar in [false, true] {
        let (queue, access) = (b.qp.send_queue(), Access::REMOTE_READ);
        // SAFETY: peers only read, and the registration outlives the window.
        let remote = unsafe { window.bind_raw(queue, 1, &theirs.mr, 64..128, access) }.unwrap();
        done(&mut b.cq, 1);
        send!(a, Request::read(ours.sge(0..64), remote));
        done(&mut a.cq, 0);
        assert_eq!(ours.get(0..64), theirs.get(64..128));
        if from_afar {
            recv!(b, 2, ());
            send!(a, Request::send_with_invalidate((), remote.rkey()));
            assert_eq!(done(&mut b.cq, 2).invalidated(), Some(remote.rkey()));
        } else {
            send!(b, Request::invalidate(remote.rkey()));
            done(&mut b.cq, 0);
        }
    }
}

fn unsignalled_requests_retire_silently(rig: &Rig) {
    let (ours, theirs) = memories(rig);
    let (mut a, _b) = pair::<Rc>(rig);
    let mut batch = a.qp.send_queue().batch();
    for n in 0..100 {
        let request = Request::write(ours.sge(n..n + 1), theirs.mr.remote().slice(n..).unwrap());
        let request = request.cookie(n as u64);
        // SAFETY: the memory outlives the queue pair, and is read only after the completion.
        unsafe {
            batch.push(if n % 33 == 0 {
                request
            } else {
                request.unsignaled()
            })
        }
        .unwrap();
    }
    batch.ring();
    for n in [0, 33, 66, 99] {
        done(&mut a.cq, n);
        assert_eq!(u64::from(a.qp.send_queue().free_slots()), 28 + n + 1);
    }
    rig.expect_placed(|| theirs.get(0..100) == ours.get(0..100));
}

fn small_payloads_are_scattered_from_completions(rig: &Rig) {
    let (ours, theirs) = memories(rig);
    let mut srq = rig.b.pd.create_raw_srq(2, 2).unwrap();
    for (shared, wide) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut cq = rig.b.context.cq_builder(8).raw().own_channel();
        if wide && rig.has(Feature::WideEntries) {
            cq = cq.wide_entries();
        }
        let cq = cq.build().unwrap();
        let builder = rig
            .b
            .pd
            .qp_builder(&cq)
            .scatter_to_cqe()
            .recv_depth(2)
            .max_recv_sge(2);
        let qp = if shared { builder.srq(&srq) } else { builder }
            .build::<Rc>()
            .unwrap();
        let (mut a, mut b) = (end::<Rc>(&rig.a, |qp| qp), End { qp, cq });
        connect(&a.qp, &b.qp);
        for len in [6, 31, 32, 33, 63, 64, 65] {
            let rooms = [theirs.sge(0..5), theirs.sge(100..200)];
            match shared {
                // SAFETY: the memory outlives the queue, and is read only after the completion.
                true => unsafe { srq.post(1, &rooms) }.unwrap(),
                false => recv!(b, 1, &rooms),
            }
            send!(a, Request::send(ours.sge(len..2 * len)));
            done(&mut a.cq, 0);
            done(&mut b.cq, 1);
            let came = [theirs.get(0..5), theirs.get(100..95 + len)].concat();
            assert_eq!(came, ours.get(len..2 * len));
        }
    }
}

fn a_wrong_local_key_fails_the_request(rig: &Rig) {
    let (ours, theirs) = memories(rig);
    let (mut a, _b) = pair::<Rc>(rig);
    let wrong = Sge::new(
        ours.mr.addr(),
        100,
        LKey::new(ours.mr.lkey().get() ^ 0x5500),
    );
    send!(
        a,
        Request::write(wrong, theirs.mr.remote())
            .unsignaled()
            .cookie(8)
    );
    let failed = next(&mut a.cq);
    assert_eq!(failed.cookie(), 8);
    // A software device's status for this differs from kernel to kernel.
    let some_failure =
        (rig.rxe().is_some() || rig.is_iwarp()) && failed.status() != Status::Success;
    assert!(
        failed.status() == Status::LocalProtection || some_failure,
        "{failed:?}"
    );
    assert_eq!(
        (failed.operation(), failed.qp_number()),
        (Operation::Write, a.qp.number())
    );
}

/// Only the layer under the C interface takes inline data in pieces.
fn inline_pieces_are_added_up_in_64_bits(rig: &Rig) {
    let cq = rig.a.context.cq_builder(8).raw().build().unwrap();
    let mut qp = rig
        .a
        .pd
        .qp_builder(&cq)
        .build_untyped(Service::Rc, false)
        .unwrap();
    // As libmlx5 does, that layer refuses a send until the QP is ready.
    if rig.driver() == "mlx5" {
        let port = rig.a.context.default_port().unwrap().number();
        let own = rig.a.end::<Rc>(|builder| builder).qp;
        let address = own.address_of(&own.endpoint().unwrap()).unwrap();
        let to = |state| uverbs::QpChanges::new().state(state);
        for changes in [
            to(QpState::Init)
                .port(port)
                .pkey_index(0)
                .access(Access::empty()),
            (to(QpState::ReadyToReceive)
                .address(&address)
                .path_mtu(Mtu::Bytes256))
            .peer_qp_number(own.number())
            .recv_psn(0)
            .peer_read_depth(1)
            .min_rnr_timer(1),
            to(QpState::ReadyToSend)
                .send_psn(0)
                .read_depth(1)
                .timeout(14)
                .retry_count(1)
                .rnr_retry(1),
        ] {
            qp.modify(&changes).unwrap();
        }
    }
    let limit = qp.limits().max_inline;
    let bytes = vec![0u8; limit as usize];
    for len in [limit, 1 << 31] {
        let piece = Sge::new(bytes.as_ptr() as u64, len, LKey::new(0));
        let pieces = [piece; 2];
        let request = Request::untyped(
            Op::Send,
            SendFlags::empty(),
            InlineSges(&pieces),
            Destination::Peer,
        );
        // SAFETY: the request is refused before any byte is read, which is what is tested.
        let refused = unsafe { qp.post_send(request) }.unwrap_err().kind();
        let len = 2 * u64::from(len);
        assert_eq!(refused, PostErrorKind::TooMuchInline { len, limit });
    }
}
