//! Each provider against a kernel that lies, and an adapter that writes anything to its CQ.
//!
//! ```text
//! input   | driver | options | the word that is false | its value (4) | step | step | …
//! step    | action | place | up to 128 bytes for the ring
//! ```
//!
//! A provider may refuse what it is told. If it doesn't, all that it grants must be usable.

#![allow(unsafe_code)]

#[path = "kernel.rs"]
pub(crate) mod kernel;

use std::sync::Arc;

use kernel::{Driver, Kernel, Memory};
use uverbs_abi::mthca::Generation;
use uverbs_providers::*;

pub(crate) const TAVOR: Driver = Driver::Mthca {
    pci_device: Generation::Tavor.parts()[0],
};
pub(crate) const ARBEL: Driver = Driver::Mthca {
    pci_device: Generation::Arbel.parts()[0],
};
pub(crate) const DRIVERS: [Driver; 6] = [
    Driver::Mlx5,
    TAVOR,
    ARBEL,
    Driver::Rxe,
    Driver::Siw,
    Driver::Efa,
];

const WIDE: u8 = 1;
const SHARED: u8 = 2;
const STEP: usize = 2 + 128;
const MAX_STEPS: usize = 16;
/// More requests than this are not posted, whatever is granted.
const MAX_POSTS: u32 = 32;
/// Every request has the middle third of this for its buffer.
const GUARDED: usize = 3 * 16;
const GUARD: u8 = 0xee;

/// Random CQEs for each driver, with an honest kernel.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(1);
    // Mostly small bytes, so that lengths and offsets are often nearly right.
    let mut byte = || [0, 0, 0, rng.u8(..), rng.u8(..16), 0x40, 0xff][rng.usize(..7)];
    let drivers = DRIVERS.len() as u8;
    let mut seed = |number: u8| {
        let header = [number % drivers, number / drivers, u8::MAX, 0, 0, 0, 0];
        header
            .into_iter()
            .chain((0..8 * STEP).map(|_| byte()))
            .collect()
    };
    (0..4 * drivers).map(&mut seed).collect()
}

pub(crate) fn check(input: &[u8]) {
    let _ = run(input);
}

/// Returns how many completions were polled.
pub(crate) fn run(input: &[u8]) -> Result<usize> {
    let (&[driver, options, place, lie @ ..], steps) = input
        .split_first_chunk::<7>()
        .ok_or(Error::Invalid("too short"))?;
    let driver = DRIVERS[usize::from(driver) % DRIVERS.len()];
    let kernel = Kernel::new(driver, Some((place.into(), u32::from_le_bytes(lie))));
    let wide = driver == Driver::Mlx5 && options & WIDE != 0;
    let mut buffer = [GUARD; GUARDED];
    let target = Segment {
        address: buffer[GUARDED / 3..].as_mut_ptr().expose_provenance() as u64,
        len: GUARDED as u32 / 3,
        lkey: 1,
    };

    let shared = driver != Driver::Efa && options & SHARED != 0;
    let mut queues = Queues::new(kernel, wide, shared)?;
    queues.fill(target);
    let polled = steps
        .chunks(STEP)
        .take(MAX_STEPS)
        .map(|step| queues.step(step))
        .sum();
    let (before, after) = (&buffer[..GUARDED / 3], &buffer[2 * GUARDED / 3..]);
    assert!(before.iter().chain(after).all(|byte| *byte == GUARD));
    Ok(polled)
}

struct Queues {
    kernel: Arc<Kernel>,
    cq: NewCq,
    cq_memory: Option<Memory>,
    srq: Option<NewSrq>,
    qp: NewQp,
    /// The tags of what is outstanding.
    sends: Vec<u32>,
    receives: Vec<u32>,
}

impl Queues {
    fn new(kernel: Arc<Kernel>, wide_entries: bool, shared: bool) -> Result<Self> {
        let adapter = kernel.open()?;
        let domain = adapter.alloc_pd(&mut |_| Ok(1))?;
        let (cq, cq_memory) = kernel.ring_of(|| {
            kernel.create_cq(
                &*adapter,
                CqRequest {
                    wide_entries,
                    has_channel: true,
                    source_gids: kernel.driver == Driver::Efa,
                    ..CqRequest::new(7)
                },
            )
        });
        let srq = shared
            .then(|| {
                kernel.create_srq(
                    &*domain,
                    SrqSize {
                        max_wr: 3,
                        max_sge: 1,
                    },
                )
            })
            .transpose()?;
        let size = QpSize {
            max_send_wr: 4,
            max_recv_wr: if shared { 0 } else { 4 },
            max_send_sge: 2,
            max_recv_sge: 1,
            max_inline: 16,
        };
        let qp = kernel.create_qp(&*domain, size, srq.as_ref().map(|srq| &srq.view))?;
        Ok(Self {
            kernel,
            cq: cq?,
            cq_memory,
            srq,
            qp,
            sends: Vec::new(),
            receives: Vec::new(),
        })
    }

    /// Fills the work queues with the largest requests that were granted.
    fn fill(&mut self, target: Segment) {
        let Self {
            kernel, qp, srq, ..
        } = self;
        let list = |entries: u32| vec![target; entries as usize];
        let (gather, bytes) = (
            list(qp.size.max_send_sge),
            vec![0; qp.size.max_inline as usize],
        );
        let remote = Remote {
            address: 8,
            rkey: 1,
        };
        for number in 0..qp.size.max_send_wr.min(MAX_POSTS) {
            let (op, data) = match number % 2 {
                // Their reads have one SGE.
                0 if matches!(kernel.driver, Driver::Siw | Driver::Efa) => {
                    (Op::Send, Data::Segments(Segments::List(&gather)))
                }
                0 => (Op::Read(remote), Data::Segments(Segments::List(&gather))),
                _ if kernel.driver == Driver::Efa => (Op::Send, Data::Inline(&bytes)),
                _ => (Op::Write(remote), Data::Inline(&bytes)),
            };
            let request = SendRequest {
                op,
                flags: SendFlags::SIGNALED,
                data,
                destination: match kernel.driver {
                    Driver::Efa => Destination::Datagram {
                        address: &AnyAddress::Efa(1),
                        qp_number: 1,
                        qkey: 1,
                    },
                    _ => Destination::Peer,
                },
            };
            // SAFETY: within what was granted, and `target` outlives the queues.
            unsafe {
                self.sends.push(qp.send.stage(number, &request).unwrap());
                qp.send.ring(1, number + 1).unwrap();
            }
        }
        let depth = srq
            .as_ref()
            .map_or(qp.size.max_recv_wr, |srq| srq.size.max_wr);
        for number in 0..depth.min(MAX_POSTS) {
            // SAFETY: likewise.
            unsafe {
                if let Some(srq) = srq {
                    self.receives
                        .push(srq.ring.stage(Segments::List(&list(srq.size.max_sge))));
                    srq.ring.ring(1);
                } else {
                    qp.recv
                        .stage(number, Segments::List(&list(qp.size.max_recv_sge)));
                    qp.recv.ring(1, number + 1);
                    self.receives.push(number);
                }
            }
        }
    }

    fn step(&mut self, step: &[u8]) -> usize {
        let [action, place, bytes @ ..] = step else {
            return 0;
        };
        if let Some(memory) = &self.cq_memory {
            // The smallest CQE has 32 bytes. The first 384 also hold the indices of rxe's ring.
            memory.write(usize::from(place % 32) * 32, bytes);
        }
        match action % 8 {
            1 => self.resize(u32::from(action / 8) + 1),
            2 => {
                let solicited_only = action % 16 > 8;
                let armed = dispatch!(AnyCompletionRing, &mut self.cq.ring, ring => ring.arm(solicited_only));
                let is_efa = matches!(self.cq.ring, AnyCompletionRing::Efa(_));
                assert_eq!(armed.is_err(), is_efa && solicited_only);
            }
            _ => {}
        }
        let Self {
            cq,
            qp,
            sends,
            receives,
            ..
        } = self;
        let (control, capacity) = (&cq.control, cq.capacity);
        dispatch!(AnyCompletionRing, &mut cq.ring, ring => {
            ring.publish();
            assert!(control.produced().total().wrapping_sub(ring.consumed()) <= capacity + 1);
            drain(ring, &qp.view, [receives, sends], capacity)
        })
    }

    fn resize(&mut self, entries: u32) {
        let (kernel, any) = (&*self.kernel, &mut self.cq.ring);
        let submit = &mut |entries, data: DriverData<'_>| kernel.size_cq(entries, data);
        let (outcome, memory) = kernel
            .ring_of(|| dispatch!(AnyCompletionRing, any, ring => ring.resize(entries, submit)));
        // After a refusal either ring may be in use, and a lie may have made it any size that fits.
        let fits = memory.iter().flat_map(|memory| memory.bytes(0)).count() as u32;
        self.cq.capacity = outcome.unwrap_or(self.cq.capacity.max(fits));
        self.cq_memory = memory.or(self.cq_memory.take());
    }
}

/// Asks each waiting CQE everything. `outstanding` has the receives' tags, then the sends'.
fn drain(
    ring: &mut impl CompletionRing,
    view: &AnyView,
    outstanding: [&[u32]; 2],
    capacity: u32,
) -> usize {
    // An entry may look written on either lap, and may stand for a whole queue of flushed WQEs.
    let most = 2 * (capacity as usize + 1) * MAX_POSTS as usize;
    for polled in 0..=most {
        let Some(entry) = ring.peek() else {
            ring.publish();
            return polled;
        };
        std::hint::black_box((
            entry.qp_number(),
            entry.arrival(),
            entry.timestamp(),
            entry.names_receive(0),
            entry.srq_number(),
            entry.lacked_pages(),
        ));
        assert!(entry.failure().is_none_or(|failure| failure.status != 0));
        let tag = match entry.is_send() {
            true => entry.tag(),
            false => entry.shared_slot(view),
        };
        if let Some(payload) = entry.payload() {
            assert_eq!(payload.len(), entry.byte_len() as usize);
            if outstanding[usize::from(entry.is_send())].contains(&tag) {
                // SAFETY: that WQE is outstanding, and points to the guarded buffer.
                unsafe { entry.scatter(view, tag) };
            }
        }
        ring.consume(view);
    }
    panic!("the CQ never runs dry");
}
