//! WQEs and doorbells.

use uverbs_abi::mlx5::command::{CreateSrq, CreateSrqResponse};
use uverbs_abi::mlx5::doorbell::{QpRecord, SrqRecord};
use uverbs_abi::mlx5::wqe::{self, Control, ControlFlags, InlineHeader, SrqNext};

use super::*;

const NOTHING: Data<'_> = Data::Segments(Segments::List(&[]));

fn control(qp: &Qp, tag: u32) -> Control {
    Control::read_from_bytes(&qp.fetch(tag, 16)).unwrap()
}

fn some_segments(count: u32) -> Vec<Segment> {
    (1..=count)
        .map(|n| Segment {
            address: u64::from(n) << 32,
            len: n,
            lkey: !n,
        })
        .collect()
}

fn entries(segments: &[Segment]) -> Vec<wqe::Data> {
    segments
        .iter()
        .map(|segment| wqe::Data::new(segment.address, segment.len, segment.lkey))
        .collect()
}

#[test]
fn a_long_wqe_wraps_from_every_slot_and_past_the_counters_end() {
    let device = Device::new();
    let mut qp = device.qp(Service::Rc, SIZE);
    let bytes: Vec<u8> = (1..=200).collect();
    let segments = some_segments(8);
    // Eight blocks a round, and one more, so that each WQE comes to start in every slot.
    let mut half = 0;
    for _ in 0..(1 << 16) / 9 + qp.command.sq_wqe_count {
        for (data, payload) in [
            (NOTHING, vec![]),
            (NOTHING, vec![]),
            (
                Data::Inline(&bytes),
                [InlineHeader::new(200).as_bytes(), &bytes].concat(),
            ),
            (
                Data::Segments(Segments::List(&segments)),
                entries(&segments).as_bytes().to_vec(),
            ),
        ] {
            let tag = qp.post(Op::Write(REMOTE), data);
            let wqe = qp.fetch(tag, 32 + payload.len());
            assert_eq!(wqe[32..], payload);
            assert_eq!(u32::from(control(&qp, tag).counter()), tag);
            let pushed: [u8; REGISTER_SIZE / 2] = load(device.register(&qp) + half);
            assert_eq!(pushed[..wqe.len()], wqe);
            half ^= REGISTER_SIZE as u64 / 2;
            let next = (tag + wqe.len().div_ceil(64) as u32) % (1 << 16);
            assert_eq!(load::<QpRecord>(qp.command.db_addr).send.get(), next);
        }
    }
}

#[test]
fn a_batch_rings_once_with_the_head_of_its_last_wqe() {
    let device = Device::new();
    let mut qp = device.qp(Service::Rc, SIZE);
    qp.stage(Op::Write(REMOTE), NOTHING).unwrap();
    let last = qp.stage(Op::Read(REMOTE), NOTHING).unwrap();
    assert_eq!(load::<QpRecord>(qp.command.db_addr).send.get(), 0);
    qp.ring();
    let register: [u8; REGISTER_SIZE] = load(device.register(&qp));
    assert_eq!(register[..8], qp.fetch(last, 8));
    assert!(register[8..].iter().all(|&byte| byte == 0));
}

#[test]
fn empty_segments_are_left_out_and_two_gibibytes_are_written_as_zero() {
    let mut qp = Device::new().qp(Service::Rc, SIZE);
    let with_len = |len| Segment {
        address: 1,
        len,
        lkey: 2,
    };
    let segments = [with_len(0), with_len(1 << 31), with_len(0)];
    let expected = wqe::Data::new(1, 0, 2);
    let tag = qp.post(Op::Send, Data::Segments(Segments::List(&segments)));
    assert_eq!(control(&qp, tag).units(), 2);
    assert_eq!(qp.fetch(tag, 32)[16..], *expected.as_bytes());
    let too_long = [with_len((1 << 31) + 1)];
    assert_eq!(
        qp.stage(Op::Send, Data::Segments(Segments::List(&too_long))),
        Err(Refusal::Malformed)
    );
    assert_eq!(qp.post(Op::Send, NOTHING), tag + 1);

    // SAFETY: no adapter reads the ring.
    unsafe { qp.parts.recv.stage(0, Segments::List(&segments)) };
    assert_eq!(
        load::<[wqe::Data; 2]>(qp.command.buf_addr),
        [expected, wqe::Data::END]
    );
}

#[test]
fn the_request_after_an_invalidation_is_fenced_unless_that_was_withdrawn() {
    let mut qp = Device::new().qp(Service::Rc, SIZE);
    let next_is_fenced = |qp: &mut Qp| {
        let tag = qp.post(Op::Send, NOTHING);
        control(qp, tag)
            .fm_ce_se
            .contains(ControlFlags::SMALL_FENCE)
    };
    qp.post(Op::LocalInvalidate(5), NOTHING);
    qp.stage(Op::Send, NOTHING).unwrap();
    qp.unstage();
    assert!(next_is_fenced(&mut qp));
    assert!(!next_is_fenced(&mut qp));
    qp.stage(Op::LocalInvalidate(5), NOTHING).unwrap();
    qp.unstage();
    assert!(!next_is_fenced(&mut qp));
}

#[test]
fn an_srq_reuses_slots_in_the_order_of_their_release() {
    let device = Device::new();
    let mut command = CreateSrq::default();
    let srq = device.domain.create_srq(
        SrqSize {
            max_wr: 3,
            max_sge: 1,
        },
        &mut |size, data| {
            command = answer(data, CreateSrqResponse::default());
            Ok(size)
        },
    );
    let mut ring = srq.unwrap().ring;
    let link = |slot: u64| {
        load::<SrqNext>(command.buf_addr + slot * 32)
            .next_wqe_index
            .get()
    };
    // SAFETY: at most three slots are in use, and no adapter reads the ring.
    unsafe {
        assert_eq!(
            [(); 3].map(|()| ring.stage(Segments::List(&[Segment::default()]))),
            [0, 1, 2]
        );
        ring.ring(3);
        ring.release(2);
        ring.release(0);
        assert_eq!(
            [(); 2].map(|()| ring.stage(Segments::List(&some_segments(1)))),
            [3, 2]
        );
        ring.ring(2);
    }
    assert_eq!([link(3), link(2)], [2, 0]);
    assert_eq!(load::<wqe::Data>(command.buf_addr + 16), wqe::Data::END);
    assert_eq!(load::<SrqRecord>(command.db_addr).counter.get(), 5);
}

#[test]
fn qps_that_share_a_register_never_mix_their_wqes() {
    let device = Device::new();
    let mut qps: Vec<_> = (0..28).map(|_| device.qp(Service::Rc, SIZE)).collect();
    assert_eq!(device.kernel.uars.load(Ordering::Relaxed), 9);
    let (mut first, mut second) = (qps.swap_remove(16), qps.swap_remove(4));
    let register = device.register(&first);
    assert_eq!(register, device.register(&second));

    let halves =
        || [0, 1].map(|half| load::<[u8; 200]>(register + half * REGISTER_SIZE as u64 / 2 + 20));
    first.post(Op::Send, Data::Inline(&[1; 200]));
    second.post(Op::Send, Data::Inline(&[2; 200]));
    assert_eq!(
        halves(),
        [[1; 200], [2; 200]],
        "they take the halves in turn"
    );
    for _ in 0..20 {
        std::thread::scope(|scope| {
            for (qp, byte) in [(&mut first, 1), (&mut second, 2)] {
                scope.spawn(move || {
                    for _ in 0..500 {
                        qp.post(Op::Send, Data::Inline(&[byte; 200]));
                    }
                });
            }
        });
        assert!(halves().iter().all(|half| *half == [half[0]; 200]));
    }
}
