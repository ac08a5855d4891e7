//! What the comparison with libmthca can't show: where we do better, and what threads see.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use uverbs_abi::mthca::{Cqe, DataSegment, Link, NextSegment, Opcode, RECORDS_PER_PAGE};
use uverbs_providers::*;
use zerocopy::{FromBytes, IntoBytes};

use crate::hostile::kernel::{Driver, Kernel, Memory, NUMBER};
use crate::hostile::{ARBEL, TAVOR};

const STRIDE: usize = 64;
const CQ: CqRequest = CqRequest::new(7);
const SENDS: QpSize = QpSize {
    max_send_wr: 4,
    max_recv_wr: 0,
    max_send_sge: 2,
    max_recv_sge: 0,
    max_inline: 28,
};
const EMPTY: Segment = Segment {
    address: 0x1000,
    len: 0,
    lkey: 5,
};
const EIGHT: Segment = Segment { len: 8, ..EMPTY };

fn open(driver: Driver) -> (Arc<Kernel>, Box<dyn Adapter>, Box<dyn Domain>) {
    let kernel = Kernel::new(driver, None);
    let adapter = kernel.open().unwrap();
    let domain = adapter.alloc_pd(&mut |_| Ok(1)).unwrap();
    (kernel, adapter, domain)
}

fn create_qp(driver: Driver, size: QpSize) -> (NewQp, Memory) {
    let (kernel, _, domain) = open(driver);
    let (qp, ring) = kernel.ring_of(|| kernel.create_qp(&*domain, size, None));
    (qp.unwrap(), ring.unwrap())
}

fn read<T: FromBytes + IntoBytes>(memory: &Memory, offset: usize) -> T {
    let bytes: Vec<_> = memory
        .bytes(offset)
        .take(size_of::<T>())
        .map(|byte| byte.load(Ordering::Acquire))
        .collect();
    T::read_from_bytes(&bytes).unwrap()
}

fn link(memory: &Memory, slot: usize) -> Link {
    Link::decode(read::<NextSegment>(memory, slot * STRIDE).link.get())
}

fn stage(qp: &mut NewQp, op: Op, segments: &[Segment]) -> std::result::Result<u32, Refusal> {
    let request = SendRequest {
        op,
        flags: SendFlags::empty(),
        data: Data::Segments(Segments::List(segments)),
        destination: Destination::Peer,
    };
    // SAFETY: the tests keep to the granted sizes, and no adapter reads the ring.
    unsafe { qp.send.stage(0, &request) }
}

fn ring(qp: &mut NewQp, number: u32) {
    // SAFETY: that one request is staged.
    unsafe { qp.send.ring(1, number + 1) }.unwrap();
}

#[test]
fn empty_entries_are_left_out_of_every_queue() {
    let only = DataSegment::new(EIGHT.address, EIGHT.len, EIGHT.lkey);
    let list = |ring: &Memory| read::<[DataSegment; 2]>(ring, size_of::<NextSegment>());
    for driver in [TAVOR, ARBEL] {
        let (mut qp, sends) = create_qp(driver, SENDS);
        stage(&mut qp, Op::Send, &[EMPTY, EIGHT]).unwrap();
        ring(&mut qp, 0);
        assert_eq!((list(&sends)[0], link(&sends, 3).segments), (only, 2));

        let (mut qp, receives) = create_qp(
            driver,
            QpSize {
                max_recv_wr: 4,
                max_recv_sge: 2,
                ..SENDS
            },
        );
        // SAFETY: within the granted sizes, and no adapter reads the ring.
        unsafe { qp.recv.stage(0, Segments::List(&[EMPTY, EIGHT])) };
        match driver {
            TAVOR => assert_eq!((list(&receives)[0], link(&receives, 3).segments), (only, 2)),
            _ => assert_eq!(list(&receives), [only, DataSegment::END]),
        }

        let (kernel, _, domain) = open(driver);
        let (srq, shared) = kernel.ring_of(|| {
            kernel.create_srq(
                &*domain,
                SrqSize {
                    max_wr: 3,
                    max_sge: 2,
                },
            )
        });
        // SAFETY: likewise.
        unsafe { srq.unwrap().ring.stage(Segments::List(&[EMPTY, EIGHT])) };
        assert_eq!(list(&shared.unwrap()), [only, DataSegment::END]);
    }
}

#[test]
fn a_busy_tavor_sees_nothing_that_is_refused_or_withdrawn() {
    let (mut qp, sends) = create_qp(TAVOR, SENDS);
    stage(&mut qp, Op::Send, &[EIGHT]).unwrap();
    ring(&mut qp, 0);

    let atomic = Op::FetchAdd {
        remote: Remote {
            address: 8,
            rkey: 1,
        },
        add: 1,
    };
    assert_eq!(
        stage(&mut qp, atomic, &[EIGHT, EIGHT]),
        Err(Refusal::Malformed)
    );
    assert_eq!(
        stage(
            &mut qp,
            Op::Send,
            &[Segment {
                len: u32::MAX,
                ..EIGHT
            }]
        ),
        Err(Refusal::Malformed)
    );
    assert_eq!(
        [
            stage(&mut qp, atomic, &[EIGHT]),
            stage(&mut qp, atomic, &[EIGHT])
        ],
        [1, 2].map(|slot| Ok(slot * STRIDE as u32))
    );
    qp.send.unstage();
    assert_eq!(link(&sends, 0), Link::default());

    assert_eq!(stage(&mut qp, Op::Send, &[]), Ok(STRIDE as u32));
    ring(&mut qp, 1);
    let expected = Link {
        offset: STRIDE as u32,
        opcode: Opcode::Send as u8,
        segments: 1,
        fence: false,
        needs_doorbell: true,
    };
    assert_eq!(
        [link(&sends, 0), link(&sends, 1)],
        [expected, Link::default()]
    );
}

#[test]
fn inline_data_past_the_firmwares_limit_is_named() {
    let (_, _, domain) = open(ARBEL);
    let limit_for = |max_inline| {
        let size = QpSize {
            max_inline,
            ..SENDS
        };
        let request = QpRequest {
            service: Service::Rc,
            size,
            srq: None,
            scatter_to_cqe: false,
            scatter_answers: false,
            thread: None,
            ops: uverbs_providers::Ops::all(),
            as_stock: false,
            device_max_sge: 27,
        };
        match domain.create_qp(&request, &mut |_, _| Err(Error::Invalid("refused"))) {
            Err(Error::Limit {
                what: INLINE_DATA,
                limit,
                ..
            }) => Some(limit),
            _ => None,
        }
    };
    assert_eq!(
        [460, 461, u32::MAX].map(limit_for),
        [None, Some(460), Some(460)]
    );
}

#[test]
fn doorbell_records_run_out_and_come_back_cleared() {
    let (kernel, adapter, _) = open(ARBEL);
    let create = || kernel.create_cq(&*adapter, CQ);
    let mut cqs: Vec<_> = (0..RECORDS_PER_PAGE).map(|_| create().unwrap()).collect();
    assert!(
        create()
            .unwrap_err()
            .to_string()
            .contains("no doorbell record left")
    );

    // After the UAR and the first ring come the consumer records, then the arming records.
    let arming = kernel.memories.lock().unwrap()[3].clone();
    assert_ne!(read::<u64>(&arming, 5 * 64), 0);
    cqs.remove(5);
    assert_eq!(read::<u64>(&arming, 5 * 64), 0);
    let _again = create().unwrap();
    assert_ne!(read::<u64>(&arming, 5 * 64), 0);
}

#[test]
fn another_thread_counts_the_written_entries_while_they_are_polled() {
    const COMPLETIONS: u32 = 20_000;
    let (kernel, adapter, _) = open(TAVOR);
    let (cq, memory) = kernel.ring_of(|| kernel.create_cq(&*adapter, CQ));
    let (
        NewCq {
            ring: AnyCompletionRing::Mthca(mut ring),
            control,
            ..
        },
        Some(memory),
    ) = (cq.unwrap(), memory)
    else {
        panic!("not mthca's CQ");
    };
    let written = AtomicU32::new(0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in 0..COMPLETIONS {
                memory.write(
                    number as usize % 8 * size_of::<Cqe>(),
                    &Cqe::sent(NUMBER, 0, Opcode::Send, 0),
                );
                written.store(number + 1, Ordering::SeqCst);
                while number % 5 == 0 && ring.peek().is_some() {
                    ring.consume(&AnyView::None);
                }
            }
        });
        while let before @ ..COMPLETIONS = written.load(Ordering::SeqCst) {
            let produced = control.produced().total();
            assert!((before..=written.load(Ordering::SeqCst) + 1).contains(&produced));
            std::thread::yield_now();
        }
    });
    assert_eq!(control.produced().total(), COMPLETIONS);
}
