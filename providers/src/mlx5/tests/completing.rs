//! CQEs, arming and resizing.

use uverbs_abi::mlx5::command::{CreateCq, CreateCqResponse, ResizeCq};
use uverbs_abi::mlx5::cqe::{Cqe, Kind, OpOwn, Scatter};
use uverbs_abi::mlx5::doorbell::{CQ_DOORBELL_OFFSET, CqDoorbell, CqRecord};
use uverbs_abi::mlx5::wqe::Opcode;
use uverbs_abi::verbs::WcStatus;

use super::*;
use crate::mlx5::CompletionQueue;

const CQ_NUMBER: u32 = 0x44;

/// The adapter's side of a CQ.
struct Producer {
    command: CreateCq,
    entries: u32,
    produced: u32,
}

impl Producer {
    fn entry(&self) -> u64 {
        self.command.buf_addr + u64::from(self.produced % self.entries * self.command.cqe_size)
    }

    fn write(&mut self, mut cqe: Cqe) {
        cqe.op_own = cqe.op_own.with_owner(self.produced & self.entries != 0);
        store(self.entry() + u64::from(self.command.cqe_size) - 64, cqe);
        self.produced += 1;
    }

    /// Writes a CQE with its payload inside.
    fn deliver(&mut self, mut cqe: Cqe, kind: Kind, payload: &[u8]) {
        let scatter = if payload.len() <= 32 {
            Scatter::Inline32
        } else {
            Scatter::Inline64
        };
        cqe.op_own = OpOwn::new(kind, scatter, false, false);
        cqe.byte_cnt = (payload.len() as u32).into();
        match scatter {
            Scatter::Inline32 => payload.write_to_prefix(cqe.as_mut_bytes()).unwrap(),
            _ => (self.entry()..)
                .zip(payload)
                .for_each(|(at, byte)| store(at, *byte)),
        }
        self.write(cqe);
    }
}

fn numbered(number: u32) -> Cqe {
    Cqe {
        wqe_counter: (number as u16).into(),
        ..Cqe::default()
    }
}

fn create_cq(
    device: &Device,
    entries: u32,
    wide_entries: bool,
) -> (CompletionQueue, Box<dyn CqControl>, Producer) {
    let mut command = CreateCq::default();
    let cq = device.adapter.create_cq(
        &CqRequest {
            wide_entries,
            ..CqRequest::new(entries)
        },
        &mut |entries, data| {
            command = answer(
                data,
                CreateCqResponse {
                    cqn: CQ_NUMBER,
                    reserved: 0,
                },
            );
            Ok(CqCreated { handle: 1, entries })
        },
    );
    let Ok(NewCq {
        ring: AnyCompletionRing::Mlx5(ring),
        control,
        capacity,
    }) = cq
    else {
        panic!("{cq:?}");
    };
    (
        ring,
        control,
        Producer {
            command,
            entries: capacity + 1,
            produced: 0,
        },
    )
}

fn poll(ring: &mut CompletionQueue) -> Option<u32> {
    let tag = ring.peek()?.tag();
    ring.consume(&AnyView::None);
    ring.publish();
    Some(tag)
}

fn resize(ring: &mut CompletionQueue, adapter: &mut Producer, entries: u32) -> Result<u32> {
    ring.resize(entries, &mut |capacity, data| {
        let command: ResizeCq = answer(data, ());
        adapter.write(Cqe {
            op_own: OpOwn::new(Kind::Resize, Scatter::None, false, false),
            ..Cqe::default()
        });
        (adapter.command.buf_addr, adapter.entries) = (command.buf_addr, capacity + 1);
        Ok(capacity)
    })
}

#[test]
fn resizing_a_wrapped_ring_keeps_every_completion_in_order() {
    let device = Device::new();
    let mut random = fastrand::Rng::with_seed(5);
    for wide in [false, true] {
        let (mut ring, control, mut adapter) = create_cq(&device, 3, wide);
        let (mut written, mut read) = (0, 0);
        for _ in 0..5_000 {
            for _ in 0..random.u32(..adapter.entries - (written - read)) {
                adapter.write(numbered(written));
                written += 1;
            }
            for _ in 0..random.u32(..=written - read) {
                assert_eq!(poll(&mut ring), Some(read % (1 << 16)));
                read += 1;
            }
            let wanted = (2 << random.u32(..5)) - 1;
            let resized = resize(&mut ring, &mut adapter, wanted);
            assert_eq!(resized.ok(), (wanted >= written - read).then_some(wanted));
            assert_eq!(control.produced().total(), adapter.produced);
            assert_eq!(ring.peek().is_some(), written > read);
        }
    }
}

#[test]
fn a_resize_that_leaves_no_mark_is_an_error() {
    let (mut ring, ..) = create_cq(&Device::new(), 3, false);
    let resized = ring.resize(7, &mut |capacity, _| Ok(capacity));
    assert!(matches!(resized, Err(Error::Malformed { .. })));
    assert!(ring.peek().is_none());
}

#[test]
fn arming_states_the_position_and_the_events_seen() {
    let device = Device::new();
    let (mut ring, control, mut adapter) = create_cq(&device, 3, false);
    adapter.write(numbered(0));
    poll(&mut ring);
    (0..6).for_each(|_| control.event_delivered());
    ring.arm(true).unwrap();
    let CqDoorbell { arm, cqn } = load(device.page(0) + CQ_DOORBELL_OFFSET as u64);
    assert_eq!(
        (arm.sequence(), arm.solicited_only(), arm.consumer_index()),
        (2, true, 1)
    );
    assert_eq!(cqn.get(), CQ_NUMBER);
    assert_eq!(
        load::<CqRecord>(adapter.command.db_addr),
        CqRecord {
            consumer_index: 1.into(),
            arm
        }
    );
}

#[test]
fn a_payload_in_the_cqe_reaches_its_buffers_from_every_slot() {
    let device = Device::new();
    let message: Vec<u8> = (1..=64).collect();
    for (wide, len) in [(false, 1), (false, 32), (true, 32), (true, 33), (true, 64)] {
        let (mut ring, _control, mut adapter) = create_cq(&device, 3, wide);
        let mut qp = device.qp(Service::Rc, SIZE);
        for number in 0..2 * qp.command.sq_wqe_count {
            let mut buffers = [[0; 64]; 2];
            let [read, received] = buffers
                .each_mut()
                .map(|buffer| buffer.chunks_mut(16).map(segment).collect::<Vec<_>>());
            qp.post(Op::Send, Data::Inline(&[]));
            let tag = qp.post(Op::Read(REMOTE), Data::Segments(Segments::List(&read)));
            let sop_drop_qpn = Cqe::opcode_and_qp(Opcode::Read as u8, QP_NUMBER);
            adapter.deliver(
                Cqe {
                    sop_drop_qpn,
                    ..numbered(tag)
                },
                Kind::Requester,
                &message[..len],
            );
            // SAFETY: the queue is empty, and the buffer outlives the request.
            unsafe { qp.parts.recv.stage(number, Segments::List(&received)) };
            adapter.deliver(numbered(number), Kind::Send, &message[..len]);
            for index in [tag, number] {
                // SAFETY: the WQE names `buffers`.
                assert!(unsafe { ring.peek().unwrap().scatter(&qp.parts.view, index) });
                poll(&mut ring);
            }
            for buffer in buffers {
                assert_eq!(buffer[..len], message[..len]);
                assert!(buffer[len..].iter().all(|&byte| byte == 0));
            }
        }
    }
}

#[test]
fn arbitrary_cqes_write_nowhere_but_to_the_posted_buffer() {
    let device = Device::new();
    let mut random = fastrand::Rng::with_seed(9);
    for wide in [false, true] {
        let (mut ring, _control, mut adapter) = create_cq(&device, 1, wide);
        let mut qp = device.qp(Service::Rc, SIZE);
        let mut buffer = [0; 100];
        let posted = [segment(&mut buffer[..20])];
        let tag = qp.post(
            Op::Write(REMOTE),
            Data::Segments(Segments::List(&[Segment {
                address: 1,
                len: 64,
                lkey: 0,
            }])),
        );
        // SAFETY: the queue is empty, and the buffer outlives the request.
        unsafe { qp.parts.recv.stage(tag, Segments::List(&posted)) };
        let mut delivered = 0;
        for _ in 0..20_000 {
            let mut cqe = Cqe::default();
            random.fill(cqe.as_mut_bytes());
            cqe.byte_cnt.set(cqe.byte_cnt.get() >> random.u32(..32));
            adapter.write(cqe);
            let entry = ring.peek().unwrap();
            let status = entry
                .failure()
                .map(|failure| WcStatus::from_raw(failure.status).unwrap());
            assert_ne!(status, Some(WcStatus::Success));
            assert!(status.is_none() || entry.payload().is_none());
            // SAFETY: both WQEs are outstanding, and only the receive has a buffer to write.
            if unsafe { entry.scatter(&qp.parts.view, tag) } {
                assert!(!entry.is_send() && entry.byte_len() <= 20);
                delivered += 1;
            }
            poll(&mut ring);
        }
        assert!(delivered > 0);
        assert_eq!(buffer[20..], [0; 80]);
    }
}
