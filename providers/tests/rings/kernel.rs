//! A stand-in for any of the kernel drivers, which can be made to tell one lie.
//!
//! Its memory comes from the heap, where a sanitizer sees a step past its end.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use uverbs_abi::{efa, mlx5, mthca, rxe, siw};
use uverbs_providers::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const PAGE: usize = 4096;
const MAX_MEMORY: usize = 1 << 20;
pub(crate) const NUMBER: u32 = 0x48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Driver {
    Mlx5,
    Mthca { pci_device: u16 },
    Rxe,
    Siw,
    Efa,
}

#[repr(align(4096))]
#[derive(Debug)]
struct Page([AtomicU8; PAGE]);

#[derive(Clone, Debug)]
pub(crate) struct Memory(Arc<[Page]>);

impl Memory {
    /// The bytes from `offset` on, as far as there are any.
    pub(crate) fn bytes(&self, offset: usize) -> impl Iterator<Item = &AtomicU8> {
        self.0.iter().flat_map(|page| &page.0).skip(offset)
    }

    pub(crate) fn write(&self, offset: usize, value: &(impl IntoBytes + Immutable + ?Sized)) {
        let pairs = self.bytes(offset).zip(value.as_bytes());
        pairs.for_each(|(byte, value)| byte.store(*value, Relaxed));
    }

    fn pages(&self) -> Pages {
        let start = NonNull::from(&*self.0).cast();
        // SAFETY: the pages are aligned, made of atomics, and kept by the clone.
        unsafe { Pages::new(start, size_of_val(&*self.0), self.clone()) }
    }
}

#[derive(Debug)]
pub(crate) struct Kernel {
    pub driver: Driver,
    /// All that it ever handed out. A software device's rings are mapped by their index here.
    pub memories: Mutex<Vec<Memory>>,
    /// How many 32-bit words of answers are true before one is replaced, and with what.
    lie: Mutex<Option<(usize, u32)>>,
}

#[derive(Debug)]
struct Object;

impl KernelObject for Object {
    fn handle(&self) -> u32 {
        1
    }
}

impl Kernel {
    pub(crate) fn new(driver: Driver, lie: Option<(usize, u32)>) -> Arc<Self> {
        Arc::new(Self {
            driver,
            memories: Mutex::default(),
            lie: Mutex::new(lie),
        })
    }

    fn memory(&self, len: usize) -> Result<Memory> {
        if len > MAX_MEMORY {
            return Err(Error::Invalid("out of memory"));
        }
        let pages = (0..len.div_ceil(PAGE)).map(|_| Page([const { AtomicU8::new(0) }; PAGE]));
        let memory = Memory(pages.collect());
        self.memories.lock().unwrap().push(memory.clone());
        Ok(memory)
    }

    /// Every answer passes through here.
    fn tell<T: FromBytes + IntoBytes>(&self, mut truth: T) -> T {
        let mut lie = self.lie.lock().unwrap();
        for word in truth.as_mut_bytes().as_chunks_mut().0 {
            *lie = lie.and_then(|(left, value)| {
                if left == 0 {
                    *word = value.to_ne_bytes();
                }
                Some((left.checked_sub(1)?, value))
            });
        }
        truth
    }

    fn answer<T: FromBytes + IntoBytes + Immutable>(&self, data: DriverData<'_>, truth: T) {
        self.tell(truth).write_to_prefix(data.output).unwrap();
    }

    fn rxe_ring(&self, entries: u32, log2_elem_size: u32) -> Result<rxe::MapInfo> {
        let index_mask = (entries + 1).next_power_of_two() - 1;
        let size = size_of::<rxe::RingHeader>() as u32 + ((index_mask + 1) << log2_elem_size);
        let [log2_elem_size, index_mask] = self.tell([log2_elem_size, index_mask]);
        let header = rxe::RingHeader {
            log2_elem_size,
            index_mask,
            ..Default::default()
        };
        self.memory(size as usize)?.write(0, &header);
        let offset = self.memories.lock().unwrap().len() as u64 - 1;
        Ok(rxe::MapInfo {
            offset,
            size,
            pad: 0,
        })
    }

    /// Returns its length and its key.
    fn siw_ring<T>(&self, entries: u32) -> Result<(u32, u64)> {
        let len = entries.next_power_of_two();
        self.memory((len as usize + 1) * size_of::<T>())?;
        Ok((len, self.memories.lock().unwrap().len() as u64 - 1))
    }

    /// Returns its key.
    fn efa_page(&self) -> Result<u64> {
        self.memory(PAGE)?;
        Ok(self.memories.lock().unwrap().len() as u64 - 1)
    }

    pub(crate) fn open(self: &Arc<Self>) -> Result<Box<dyn Adapter>> {
        let (driver, abi_version, pci_device) = match self.driver {
            Driver::Mlx5 => (Mlx5::DRIVER, 1, None),
            Driver::Mthca { pci_device } => (Mthca::DRIVER, 1, Some(pci_device)),
            Driver::Rxe => (Rxe::DRIVER, 2, None),
            Driver::Siw => (Siw::DRIVER, 1, None),
            Driver::Efa => (Efa::DRIVER, 1, None),
        };
        let request = OpenRequest {
            driver,
            abi_version,
            pci_device,
            ..OpenRequest::default()
        };
        open(&request, self.clone(), &mut |data| {
            match self.driver {
                Driver::Mlx5 => self.answer(data, connectx()),
                Driver::Mthca { .. } => {
                    // Room for one page of records in each group.
                    let uarc_size = 4 * mthca::RECORD_PAGE_SIZE as u32;
                    self.answer(
                        data,
                        mthca::AllocContextResponse {
                            qp_tab_size: 1 << 16,
                            uarc_size,
                        },
                    );
                }
                Driver::Efa => self.answer(
                    data,
                    efa::command::AllocContextResponse {
                        cmds_supp_udata_mask: efa::command::Answers::all().bits(),
                        sub_cqs_per_cq: 2,
                        inline_buf_size: 32,
                        max_llq_size: 1 << 12,
                        max_tx_batch: 2,
                        ..Default::default()
                    },
                ),
                Driver::Rxe | Driver::Siw => {}
            }
            Ok(())
        })
    }

    /// Answers the command that creates or resizes a CQ.
    pub(crate) fn size_cq(&self, entries: u32, data: DriverData<'_>) -> Result<u32> {
        match self.driver {
            Driver::Rxe => self.answer(
                data,
                self.rxe_ring(entries, size_of::<rxe::Cqe>().next_power_of_two().ilog2())?,
            ),
            Driver::Siw => {
                let (num_cqe, cq_key) = self.siw_ring::<siw::Cqe>(entries)?;
                self.answer(
                    data,
                    siw::CreateCqResponse {
                        cq_id: 0,
                        num_cqe,
                        cq_key,
                    },
                );
            }
            Driver::Efa => {
                let response = efa::command::CreateCqResponse {
                    comp_mask: efa::command::CqResponseMask::DB_OFF.bits(),
                    q_mmap_key: self.efa_page()?,
                    q_mmap_size: PAGE as u64,
                    db_mmap_key: self.efa_page()?,
                    ..Default::default()
                };
                self.answer(data, response);
            }
            _ if data.output.is_empty() => {}
            _ => self.answer(data, NUMBER),
        }
        Ok(self.tell(entries))
    }

    /// Runs `make`, and also returns the first memory that it took: a queue's ring.
    pub(crate) fn ring_of<T>(&self, make: impl FnOnce() -> T) -> (T, Option<Memory>) {
        let before = self.memories.lock().unwrap().len();
        (make(), self.memories.lock().unwrap().get(before).cloned())
    }

    pub(crate) fn create_cq(&self, adapter: &dyn Adapter, request: CqRequest) -> Result<NewCq> {
        adapter.create_cq(&request, &mut |entries, data| {
            Ok(CqCreated {
                handle: 1,
                entries: self.size_cq(entries, data)?,
            })
        })
    }

    /// `size.max_wr` is one less than a power of two, so that every driver grants just that.
    pub(crate) fn create_srq(&self, domain: &dyn Domain, size: SrqSize) -> Result<NewSrq> {
        domain.create_srq(size, &mut |size, data| {
            match self.driver {
                Driver::Rxe => self.answer(data, self.rxe_ring(size.max_wr, RXE_WQE_SHIFT)?),
                Driver::Siw => {
                    let (num_rqe, srq_key) = self.siw_ring::<siw::RecvWqe>(size.max_wr)?;
                    self.answer(
                        data,
                        siw::CreateSrqResponse {
                            num_rqe,
                            pad: 0,
                            srq_key,
                        },
                    );
                }
                _ => self.answer(data, NUMBER),
            }
            let [max_wr, max_sge] = self.tell([size.max_wr, size.max_sge]);
            Ok(SrqSize { max_wr, max_sge })
        })
    }

    /// The depths in `size` are powers of two, likewise.
    pub(crate) fn create_qp(
        &self,
        domain: &dyn Domain,
        size: QpSize,
        srq: Option<&AnyView>,
    ) -> Result<NewQp> {
        let request = QpRequest {
            service: if self.driver == Driver::Efa {
                Service::Srd
            } else {
                Service::Rc
            },
            size,
            srq,
            scatter_to_cqe: true,
            scatter_answers: false,
            thread: None,
            ops: uverbs_providers::Ops::all(),
            as_stock: false,
            device_max_sge: 27,
        };
        domain.create_qp(&request, &mut |size, data| {
            match self.driver {
                Driver::Mlx5 => self.answer(data, mlx5::command::CreateQpResponse::default()),
                Driver::Mthca { .. } => {}
                Driver::Efa => {
                    let response = efa::command::CreateQpResponse {
                        rq_mmap_key: self.efa_page()?,
                        rq_db_mmap_key: self.efa_page()?,
                        sq_db_mmap_key: self.efa_page()?,
                        llq_desc_mmap_key: self.efa_page()?,
                        ..Default::default()
                    };
                    self.answer(data, response);
                }
                Driver::Rxe => {
                    let rq_mi = self.rxe_ring(size.max_recv_wr, RXE_WQE_SHIFT)?;
                    let sq_mi = self.rxe_ring(size.max_send_wr, RXE_WQE_SHIFT)?;
                    self.answer(data, rxe::CreateQpResponse { rq_mi, sq_mi });
                }
                Driver::Siw => {
                    let mut rings = siw::CreateQpResponse::default();
                    (rings.num_sqe, rings.sq_key) =
                        self.siw_ring::<siw::SendWqe>(size.max_send_wr)?;
                    (rings.num_rqe, rings.rq_key) =
                        self.siw_ring::<siw::RecvWqe>(size.max_recv_wr)?;
                    self.answer(data, rings);
                }
            }
            let size = QpSize {
                max_send_wr: self.tell(size.max_send_wr),
                max_recv_wr: self.tell(size.max_recv_wr),
                max_send_sge: self.tell(size.max_send_sge),
                max_recv_sge: self.tell(size.max_recv_sge),
                max_inline: self.tell(size.max_inline),
            };
            Ok(QpCreated {
                handle: 1,
                number: self.tell(NUMBER),
                size,
            })
        })
    }
}

const RXE_WQE_SHIFT: u32 = 9;

/// With static UARs, which need no further commands.
fn connectx() -> mlx5::command::AllocContextResponse {
    mlx5::command::AllocContextResponse {
        tot_bfregs: 2,
        bf_reg_size: 512,
        max_sq_desc_sz: 1024,
        max_rq_desc_sz: 512,
        max_send_wqebb: 1 << 15,
        max_recv_wr: 1 << 15,
        max_srq_recv_wr: 1 << 15,
        ..Default::default()
    }
}

impl Host for Kernel {
    fn page_size(&self) -> usize {
        PAGE
    }

    fn allocate(&self, len: usize) -> Result<Pages> {
        Ok(self.memory(len)?.pages())
    }

    fn map(&self, offset: u64, len: usize, _: Protection) -> Result<Pages> {
        let (Driver::Rxe | Driver::Siw | Driver::Efa) = self.driver else {
            return self.allocate(len);
        };
        let pages = self
            .memories
            .lock()
            .unwrap()
            .get(offset as usize)
            .map(Memory::pages);
        pages
            .filter(|pages| len <= pages.size())
            .ok_or(Error::Invalid("no such ring"))
    }

    fn doorbell_tap(&self) -> Option<DoorbellTap> {
        None
    }

    fn query_device(&self, data: DriverData<'_>) -> Result<()> {
        let response = efa::command::QueryDeviceResponse {
            max_sq_wr: 64,
            max_rq_wr: 64,
            max_sq_sge: 2,
            max_rq_sge: 2,
            device_caps: efa::command::Capabilities::all().bits(),
            ..Default::default()
        };
        self.answer(data, response);
        Ok(())
    }

    fn call(&self, _: u16, _: u16, _: &mut [Attribute<'_>]) -> Result<()> {
        Err(Error::Unsupported("a driver's own method"))
    }

    fn alloc_pd(&self, data: DriverData<'_>) -> Result<Box<dyn KernelObject>> {
        self.answer(data, NUMBER);
        Ok(Box::new(Object))
    }

    fn register(&self, _: RingRegistration<'_>) -> Result<(Box<dyn KernelObject>, u32)> {
        Ok((Box::new(Object), self.tell(NUMBER)))
    }

    fn adopt(&self, _: DriverObject) -> Box<dyn KernelObject> {
        Box::new(Object)
    }

    fn kick_send(&self, _: u32) -> Result<()> {
        Ok(())
    }

    fn arm_cq(&self, _: u32, _: bool) -> Result<()> {
        Ok(())
    }
}
