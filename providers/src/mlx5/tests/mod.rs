//! The provider against a stand-in for the kernel and the adapter, which can also lie. Doorbells
//! land in ordinary pages, so that the tests see every byte that hardware would get.

#![allow(unsafe_code)]

mod completing;
mod posting;
mod setup;

use std::collections::HashMap;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use memmap2::{MmapOptions, MmapRaw};
use uverbs_abi::mlx5::command::{AllocContextResponse, CreateQp, CreateQpResponse};
use uverbs_abi::mlx5::doorbell::BLUEFLAME_OFFSET;
use uverbs_abi::mlx5::ioctl::uar;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::*;

const PAGE: usize = 4096;
const QP_NUMBER: u32 = 0x12_3456;
const REGISTER_SIZE: usize = 512;

#[derive(Debug, Default)]
struct Kernel {
    /// By mmap offset. A dynamic UAR's offset is its id, in pages.
    mappings: Mutex<HashMap<u64, Arc<MmapRaw>>>,
    uars: AtomicU32,
    /// From this id on, there are none.
    uar_limit: Option<u32>,
}

#[derive(Debug)]
struct Object(u32);

impl KernelObject for Object {
    fn handle(&self) -> u32 {
        self.0
    }
}

fn anonymous(len: usize) -> Arc<MmapRaw> {
    Arc::new(
        MmapOptions::new()
            .len(len.next_multiple_of(PAGE))
            .map_anon()
            .unwrap()
            .into(),
    )
}

fn pages(memory: Arc<MmapRaw>) -> Result<Pages> {
    // SAFETY: the mapping goes with the pages.
    Ok(unsafe {
        Pages::new(
            NonNull::new(memory.as_mut_ptr()).unwrap(),
            memory.len(),
            memory,
        )
    })
}

impl Host for Kernel {
    fn page_size(&self) -> usize {
        PAGE
    }

    fn allocate(&self, len: usize) -> Result<Pages> {
        pages(anonymous(len))
    }

    fn map(&self, offset: u64, len: usize, _: Protection) -> Result<Pages> {
        let mut mappings = self.mappings.lock().unwrap();
        pages(Arc::clone(
            mappings.entry(offset).or_insert_with(|| anonymous(len)),
        ))
    }

    fn doorbell_tap(&self) -> Option<DoorbellTap> {
        None
    }

    fn call(&self, _: u16, _: u16, attributes: &mut [Attribute<'_>]) -> Result<()> {
        let id = self.uars.fetch_add(1, Ordering::Relaxed);
        if self.uar_limit.is_some_and(|limit| id >= limit) {
            return Err(Error::Invalid("no UAR is left"));
        }
        for attribute in attributes {
            let (value, out) = match attribute {
                Attribute::Output(uar::ALLOC_MMAP_OFFSET, out) => (id as usize * PAGE, out),
                Attribute::Output(uar::ALLOC_MMAP_LENGTH, out) => (PAGE, out),
                Attribute::Output(uar::ALLOC_PAGE_ID, out) => (id as usize, out),
                _ => continue,
            };
            out.copy_from_slice(&value.to_le_bytes()[..out.len()]);
        }
        Ok(())
    }

    fn adopt(&self, object: DriverObject) -> Box<dyn KernelObject> {
        Box::new(Object(object.handle))
    }

    fn alloc_pd(&self, _: DriverData<'_>) -> Result<Box<dyn KernelObject>> {
        unreachable!("mlx5 needs no domain of its own")
    }

    fn register(&self, _: RingRegistration<'_>) -> Result<(Box<dyn KernelObject>, u32)> {
        unreachable!("the kernel pins mlx5's rings")
    }

    fn kick_send(&self, _: u32) -> Result<()> {
        unreachable!("mlx5 posts without the kernel")
    }

    fn arm_cq(&self, _: u32, _: bool) -> Result<()> {
        unreachable!("mlx5 arms without the kernel")
    }
}

fn connectx() -> AllocContextResponse {
    AllocContextResponse {
        bf_reg_size: REGISTER_SIZE as u32,
        max_sq_desc_sz: 1024,
        max_rq_desc_sz: 512,
        max_send_wqebb: 1 << 15,
        max_recv_wr: 1 << 15,
        max_srq_recv_wr: 1 << 15,
        ..AllocContextResponse::default()
    }
}

/// Reads what the provider wrote at an address that it gave to the kernel.
fn load<T: FromBytes>(address: u64) -> T {
    // SAFETY: the tests keep the rings that they read.
    unsafe { ptr::with_exposed_provenance::<T>(address as usize).read_unaligned() }
}

/// Writes as the adapter would.
fn store<T: IntoBytes>(address: u64, value: T) {
    // SAFETY: the tests keep the rings that they write.
    unsafe { ptr::with_exposed_provenance_mut::<T>(address as usize).write_unaligned(value) }
}

/// Plays the kernel's part in a command: takes its private data, and answers with `response`.
fn answer<Command: FromBytes>(
    data: DriverData<'_>,
    response: impl IntoBytes + Immutable,
) -> Command {
    response.write_to(data.output).unwrap();
    Command::read_from_bytes(data.input).unwrap()
}

fn segment(bytes: &mut [u8]) -> Segment {
    Segment {
        address: bytes.as_mut_ptr().expose_provenance() as u64,
        len: bytes.len() as u32,
        lkey: 7,
    }
}

struct Device {
    kernel: Arc<Kernel>,
    adapter: Box<dyn Adapter>,
    domain: Box<dyn Domain>,
    /// That of the QPs to come.
    thread: Option<ThreadDomain>,
}

struct Qp {
    parts: NewQp,
    command: CreateQp,
    /// How many sends were announced, and how many more are staged.
    announced: u32,
    staged: u32,
}

impl Device {
    fn new() -> Self {
        Self::open(connectx()).unwrap()
    }

    fn open(response: AllocContextResponse) -> Result<Self> {
        Self::on(Kernel::default(), response)
    }

    fn on(kernel: Kernel, response: AllocContextResponse) -> Result<Self> {
        let kernel = Arc::new(kernel);
        let request = OpenRequest {
            driver: Mlx5::DRIVER,
            abi_version: 1,
            ..OpenRequest::default()
        };
        let adapter = open(&request, kernel.clone(), &mut |data| {
            response.write_to(data.output).unwrap();
            Ok(())
        })?;
        let domain = adapter.alloc_pd(&mut |_| Ok(1))?;
        Ok(Self {
            kernel,
            adapter,
            domain,
            thread: None,
        })
    }

    fn qp(&self, service: Service, size: QpSize) -> Qp {
        self.create_qp(service, size, None, 0).unwrap()
    }

    fn create_qp(
        &self,
        service: Service,
        size: QpSize,
        srq: Option<&AnyView>,
        bfreg_index: u32,
    ) -> Result<Qp> {
        let mut command = CreateQp::default();
        let request = QpRequest {
            service,
            size,
            srq,
            scatter_to_cqe: true,
            scatter_answers: false,
            thread: self.thread.as_ref(),
            ops: crate::Ops::all(),
            as_stock: false,
            device_max_sge: 30,
        };
        let parts = self.domain.create_qp(&request, &mut |size, data| {
            command = answer(
                data,
                CreateQpResponse {
                    bfreg_index,
                    ..Default::default()
                },
            );
            Ok(QpCreated {
                handle: 2,
                number: QP_NUMBER,
                size,
            })
        })?;
        Ok(Qp {
            parts,
            command,
            announced: 0,
            staged: 0,
        })
    }

    /// The address of the page mapped at `offset`.
    fn page(&self, offset: u64) -> u64 {
        self.kernel.mappings.lock().unwrap()[&offset]
            .as_ptr()
            .expose_provenance() as u64
    }

    /// The address of the first register of a QP's dynamic UAR.
    fn register(&self, qp: &Qp) -> u64 {
        self.page(u64::from(qp.command.bfreg_index) * PAGE as u64) + BLUEFLAME_OFFSET as u64
    }
}

impl Qp {
    /// Posts one request, and returns its tag.
    fn post(&mut self, op: Op, data: Data<'_>) -> u32 {
        let tag = self.stage(op, data).unwrap();
        self.ring();
        tag
    }

    fn ring(&mut self) {
        let count = std::mem::take(&mut self.staged);
        self.announced += count;
        // SAFETY: that many are staged.
        unsafe { self.parts.send.ring(count, self.announced) }.unwrap();
    }

    fn unstage(&mut self) {
        self.parts.send.unstage();
        self.staged = 0;
    }

    fn stage(&mut self, op: Op, data: Data<'_>) -> std::result::Result<u32, Refusal> {
        let request = SendRequest {
            op,
            flags: SendFlags::SIGNALED,
            data,
            destination: Destination::Peer,
        };
        // SAFETY: the tests keep to the granted sizes, and no adapter reads the ring.
        let tag = unsafe {
            self.parts
                .send
                .stage(self.announced + self.staged, &request)
        }?;
        self.staged += 1;
        Ok(tag)
    }

    /// `len` bytes of the send ring from block `tag` on, as the adapter would fetch them.
    fn fetch(&self, tag: u32, len: usize) -> Vec<u8> {
        let command = &self.command;
        let ring = command.buf_addr + (u64::from(command.rq_wqe_count) << command.rq_wqe_shift);
        let size = u64::from(command.sq_wqe_count) * 64;
        (0..len as u64)
            .map(|at| load(ring + (u64::from(tag) * 64 + at) % size))
            .collect()
    }
}

const SIZE: QpSize = QpSize {
    max_send_wr: 2,
    max_recv_wr: 4,
    max_send_sge: 8,
    max_recv_sge: 4,
    max_inline: 200,
};
const REMOTE: Remote = Remote {
    address: 0x1122_3344_5566_7788,
    rkey: 0xaabb_ccdd,
};
