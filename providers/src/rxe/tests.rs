//! The provider against a stand-in for the kernel, which can also lie. The tests on real kernels
//! are those of the `uverbs` crate.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use memmap2::{MmapOptions, MmapRaw};
use uverbs_abi::rxe::{Cqe, CreateQpResponse, MapInfo, Opcode, RingHeader, SendWqe, WqeFlags};
use uverbs_abi::verbs::WcStatus;
use zerocopy::IntoBytes;

use super::CompletionQueue;
use super::request_id::RequestId;
use super::ring::Ring;
use crate::*;

const RING_BYTES: u32 = 8192;

#[derive(Debug, Default)]
struct Kernel {
    /// Indexed by mmap offset.
    rings: Mutex<Vec<Arc<MmapRaw>>>,
    kicks: AtomicU32,
}

impl Kernel {
    fn allocate_ring(&self, log2_elem_size: u32, index_mask: u32) -> MapInfo {
        let mut memory = MmapOptions::new()
            .len(RING_BYTES as usize)
            .map_anon()
            .unwrap();
        let header = RingHeader {
            log2_elem_size,
            index_mask,
            ..RingHeader::default()
        };
        header.write_to_prefix(&mut memory).unwrap();
        let mut rings = self.rings.lock().unwrap();
        rings.push(Arc::new(memory.into()));
        MapInfo {
            offset: rings.len() as u64 - 1,
            size: RING_BYTES,
            pad: 0,
        }
    }

    /// The kernel's own side of a ring.
    fn view(&self, info: MapInfo) -> Ring {
        Ring::map(self, info, 0, 0).unwrap()
    }

    fn open(self: &Arc<Self>) -> Box<dyn Adapter> {
        let request = OpenRequest {
            driver: Rxe::DRIVER,
            abi_version: 2,
            ..OpenRequest::default()
        };
        open(&request, self.clone(), &mut |_| Ok(())).unwrap()
    }

    fn create_cq(self: &Arc<Self>, info: MapInfo) -> Result<(CompletionQueue, Box<dyn CqControl>)> {
        let request = CqRequest::new(3);
        let cq = self.open().create_cq(&request, &mut |entries, data| {
            info.write_to(data.output).unwrap();
            Ok(CqCreated { handle: 1, entries })
        })?;
        let AnyCompletionRing::Rxe(ring) = cq.ring else {
            unreachable!()
        };
        Ok((ring, cq.control))
    }

    /// A QP with 256-byte WQEs, for which the kernel claims absurd sizes, and its send ring.
    fn create_qp(self: &Arc<Self>) -> (NewQp, Ring) {
        let response = CreateQpResponse {
            rq_mi: self.allocate_ring(6, 3),
            sq_mi: self.allocate_ring(8, 3),
        };
        let size = QpSize {
            max_send_wr: 3,
            max_recv_wr: 3,
            ..QpSize::default()
        };
        let request = QpRequest {
            service: Service::Rc,
            size,
            srq: None,
            ops: crate::Ops::all(),
            as_stock: false,
            device_max_sge: 32,
            scatter_to_cqe: false,
            scatter_answers: false,
            thread: None,
        };
        let pd = self.open().alloc_pd(&mut |_| Ok(1)).unwrap();
        let qp = pd.create_qp(&request, &mut |_, data| {
            response.write_to(data.output).unwrap();
            let size = QpSize {
                max_send_wr: !0,
                max_recv_wr: !0,
                max_send_sge: !0,
                max_recv_sge: !0,
                max_inline: !0,
            };
            Ok(QpCreated {
                handle: 2,
                number: 17,
                size,
            })
        });
        (qp.unwrap(), self.view(response.sq_mi))
    }
}

impl Host for Kernel {
    fn map(&self, offset: u64, len: usize, _: Protection) -> Result<Pages> {
        let memory = self.rings.lock().unwrap().get(offset as usize).cloned();
        let memory = memory
            .filter(|memory| len <= memory.len())
            .ok_or(Error::Invalid("no such ring"))?;
        // SAFETY: the mapping is that long, and is only ever reached by pointer.
        Ok(unsafe { Pages::new(NonNull::new(memory.as_mut_ptr()).unwrap(), len, memory) })
    }

    fn kick_send(&self, _: u32) -> Result<()> {
        self.kicks.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    fn page_size(&self) -> usize {
        unreachable!()
    }
    fn allocate(&self, _: usize) -> Result<Pages> {
        unreachable!()
    }
    fn doorbell_tap(&self) -> Option<DoorbellTap> {
        unreachable!()
    }
    fn call(&self, _: u16, _: u16, _: &mut [Attribute<'_>]) -> Result<()> {
        unreachable!()
    }
    fn alloc_pd(&self, _: DriverData<'_>) -> Result<Box<dyn KernelObject>> {
        unreachable!()
    }
    fn register(&self, _: RingRegistration<'_>) -> Result<(Box<dyn KernelObject>, u32)> {
        unreachable!()
    }
    fn adopt(&self, _: DriverObject) -> Box<dyn KernelObject> {
        unreachable!()
    }
    fn arm_cq(&self, _: u32, _: bool) -> Result<()> {
        unreachable!()
    }
}

fn complete(ring: &mut Ring, tag: u32) {
    let position = ring.indices().producer();
    ring.write(
        position,
        0,
        &Cqe {
            wr_id: RequestId::Send(tag).encode(),
            ..Cqe::default()
        },
    );
    ring.produce(position + 1);
}

fn poll(cq: &mut CompletionQueue) -> Option<u32> {
    let tag = cq.peek()?.tag();
    cq.consume(&AnyView::None);
    cq.publish();
    Some(tag)
}

fn stage(qp: &mut NewQp, number: u32, data: Data<'_>) -> std::result::Result<u32, Refusal> {
    let request = SendRequest {
        op: Op::Send,
        flags: SendFlags::SIGNALED,
        data,
        destination: Destination::Peer,
    };
    // SAFETY: the tests keep within the granted sizes, and nothing follows the addresses.
    unsafe { qp.send.stage(number, &request) }
}

#[test]
fn a_ring_that_does_not_fit_its_mapping_is_refused() {
    let kernel = Arc::new(Kernel::default());
    for (shift, mask) in [
        (5, 3),
        (13, 3),
        (64, 3),
        (!0, 3),
        (6, 1),
        (6, 5),
        (6, 127),
        (6, !0),
    ] {
        let refusal = kernel.create_cq(kernel.allocate_ring(shift, mask));
        assert!(
            matches!(refusal, Err(Error::Malformed { .. })),
            "shift {shift}, mask {mask}"
        );
    }
    let info = kernel.allocate_ring(6, 63);
    assert!(kernel.create_cq(info).is_ok());
    for size in [0, 100, 4096, !0] {
        assert!(
            kernel.create_cq(MapInfo { size, ..info }).is_err(),
            "size {size}"
        );
    }
}

#[test]
fn no_more_is_granted_than_the_rings_hold() {
    let (qp, _) = Arc::new(Kernel::default()).create_qp();
    let fits = QpSize {
        max_send_wr: 3,
        max_recv_wr: 3,
        max_send_sge: 3,
        max_recv_sge: 1,
        max_inline: 48,
    };
    assert_eq!(qp.size, fits);
}

#[test]
fn a_batch_is_invisible_until_its_one_doorbell() {
    let kernel = Arc::new(Kernel::default());
    let (mut qp, ring) = kernel.create_qp();
    for first in (0..30).step_by(3) {
        stage(&mut qp, first, Data::Inline(b"forgotten")).unwrap();
        qp.send.unstage();
        for number in first..first + 3 {
            assert_eq!(stage(&mut qp, number, Data::Inline(b"hello")), Ok(number));
        }
        assert_eq!(ring.indices().produced_since(first), 0);
        // SAFETY: three are staged.
        unsafe { qp.send.ring(3, first + 3) }.unwrap();
        assert_eq!(ring.indices().produced_since(first), 3);

        let wqe: SendWqe = ring.read(first);
        assert_eq!((wqe.opcode, wqe.dma.length), (Opcode::Send.raw(), 5));
        assert_eq!(
            wqe.send_flags,
            (WqeFlags::SIGNALED | WqeFlags::INLINE).bits()
        );
    }
    assert_eq!(kernel.kicks.load(Ordering::Relaxed), 10);
}

#[test]
fn empty_segments_are_left_out_and_overlong_messages_refused() {
    let (mut qp, ring) = Arc::new(Kernel::default()).create_qp();
    let of = |len| Segment {
        address: 0x1000,
        len,
        lkey: 1,
    };
    assert_eq!(
        stage(&mut qp, 0, Data::Segments(Segments::List(&[of(!0), of(2)]))),
        Err(Refusal::Malformed)
    );
    stage(
        &mut qp,
        0,
        Data::Segments(Segments::List(&[of(3), of(0), of(4)])),
    )
    .unwrap();
    let dma = ring.read::<SendWqe>(0).dma;
    assert_eq!((dma.num_sge, dma.length), (2, 7));
}

#[test]
fn the_count_of_completions_goes_on_past_each_lap() {
    let kernel = Arc::new(Kernel::default());
    let info = kernel.allocate_ring(6, 3);
    let ((mut cq, control), mut ring) = (kernel.create_cq(info).unwrap(), kernel.view(info));
    complete(&mut ring, 0);
    for tag in 0..20 {
        complete(&mut ring, tag + 1);
        assert_eq!(control.produced().total(), tag + 2);
        assert_eq!(poll(&mut cq), Some(tag));
        assert_eq!(ring.indices().consumer(), (tag + 1) % 4);
    }
}

#[test]
fn a_resize_whose_mapping_fails_repeats_no_completion() {
    let kernel = Arc::new(Kernel::default());
    let (old, new) = (kernel.allocate_ring(6, 3), kernel.allocate_ring(6, 7));
    let (mut cq, control) = kernel.create_cq(old).unwrap();
    complete(&mut kernel.view(old), 9);
    complete(&mut kernel.view(new), 9);
    let resize = |cq: &mut CompletionQueue, info: MapInfo| {
        cq.resize(7, &mut |entries, data| {
            info.write_to(data.output).unwrap();
            Ok(entries)
        })
    };
    assert!(resize(&mut cq, MapInfo { offset: 99, ..new }).is_err());
    assert_eq!(poll(&mut cq), None);
    assert_eq!(resize(&mut cq, new).unwrap(), 7);
    assert_eq!(control.produced().total().wrapping_sub(cq.consumed()), 1);
    assert_eq!((poll(&mut cq), poll(&mut cq)), (Some(9), None));
}

#[test]
fn a_completion_that_names_no_request_is_a_general_error() {
    let kernel = Arc::new(Kernel::default());
    let info = kernel.allocate_ring(6, 3);
    let ((mut cq, _), mut ring) = (kernel.create_cq(info).unwrap(), kernel.view(info));
    ring.produce(1);
    let wr_id = RequestId::Receive(0).encode();
    for cqe in [
        Cqe::default(),
        Cqe {
            wr_id: !0,
            ..Cqe::default()
        },
        Cqe {
            wr_id,
            status: 256,
            ..Cqe::default()
        },
    ] {
        ring.write(0, 0, &cqe);
        assert_eq!(
            cq.peek().unwrap().failure().unwrap().status,
            WcStatus::General.raw()
        );
    }
}
