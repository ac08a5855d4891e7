//! User access regions (UARs): which register each QP rings, and where CQs are armed.
//!
//! Since Linux 5.7 UARs are dynamic: the process allocates them as it needs them, and assigns
//! their registers. A kernel that answers with static UARs assigns the registers itself.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, PoisonError};

use uverbs_abi::mlx5::NUMBER_MASK;
use uverbs_abi::mlx5::command::AllocContextResponse;
use uverbs_abi::mlx5::doorbell::{
    BLUEFLAME_OFFSET, CQ_DOORBELL_OFFSET, CqDoorbell, MAX_STATIC_REGISTERS, REGISTERS_PER_UAR,
    UAR_SIZE, USER_REGISTERS_PER_UAR,
};
use uverbs_abi::mlx5::ioctl::uar;
use uverbs_abi::mlx5::mmap::Command;
use uverbs_abi::mlx5::wqe::BASIC_BLOCK;
use zerocopy::IntoBytes;

use super::check;
use super::plan::Plan;
use crate::{Attribute, DriverObject, Error, Host, KernelObject, Register, RegisterPage, Result};

/// A mapped system page of UARs.
#[derive(Debug)]
struct UarPage {
    registers: Arc<RegisterPage>,
    /// The id of the first UAR, and the kernel's object, if the page is dynamic.
    dynamic: Option<(u32, Box<dyn KernelObject>)>,
}

impl UarPage {
    fn allocate(host: &dyn Host, kind: uar::Kind) -> Result<Arc<Self>> {
        let (mut handle, mut offset, mut len, mut id) = (0, 0_u64, 0_u32, 0_u32);
        host.call(
            uar::OBJECT,
            uar::ALLOC,
            &mut [
                Attribute::NewObject(uar::ALLOC_HANDLE, &mut handle),
                Attribute::Input(uar::ALLOC_TYPE, (kind as u64).as_bytes()),
                Attribute::Output(uar::ALLOC_MMAP_OFFSET, offset.as_mut_bytes()),
                Attribute::Output(uar::ALLOC_MMAP_LENGTH, len.as_mut_bytes()),
                Attribute::Output(uar::ALLOC_PAGE_ID, id.as_mut_bytes()),
            ],
        )?;
        let object = host.adopt(DriverObject {
            object: uar::OBJECT,
            destroy_method: uar::DESTROY,
            handle_attribute: uar::DESTROY_HANDLE,
            handle,
        });
        check("a UAR's id", id, |id| id <= NUMBER_MASK)?;
        check("a UAR's size", len, |len| {
            (UAR_SIZE..=host.page_size()).contains(&(len as usize))
        })?;
        Ok(Arc::new(Self {
            registers: RegisterPage::map(host, offset, len as usize)?,
            dynamic: Some((id, object)),
        }))
    }

    fn map_static(host: &dyn Host, index: u16) -> Result<Arc<Self>> {
        let offset = Command::RegularPage.offset(index, host.page_size());
        Ok(Arc::new(Self {
            registers: RegisterPage::map(host, offset, host.page_size())?,
            dynamic: None,
        }))
    }
}

/// A register for send doorbells. Its QPs each hold it, so the reference count tells its load.
#[derive(Debug)]
pub(super) struct SendRegister {
    pub(super) register: Register,
    /// Bytes in each of its halves; zero if it takes plain doorbells only.
    pub(super) half: u32,
    /// Present if several QPs write WQEs to it.
    pub(super) sharing: Option<Box<Sharing>>,
    /// The id by which a new QP names its UAR, if that is dynamic.
    pub(super) uar_id: Option<u32>,
    _page: Arc<UarPage>,
}

/// What the QPs of one register take turns on.
#[derive(Debug)]
#[repr(align(64))]
pub(super) struct Sharing {
    /// Absent if no two threads ever post at once.
    pub(super) lock: Option<Mutex<()>>,
    /// The offset of the half to write next.
    pub(super) offset: AtomicU32,
}

/// The register that arms CQs.
#[derive(Debug)]
pub(super) struct CqRegister {
    pub(super) register: Register,
    /// The id by which a new CQ names its UAR, if that is dynamic.
    pub(super) uar_id: Option<u32>,
    _page: Arc<UarPage>,
}

/// A context's UARs.
#[derive(Debug)]
pub(super) struct Uars {
    layout: Layout,
    pub(super) cq: Arc<CqRegister>,
    send: SendRegisters,
}

#[derive(Debug)]
enum SendRegisters {
    /// All of them, in order.
    Static(Vec<Arc<SendRegister>>),
    Dynamic {
        /// Those allocated so far, the dedicated ones first.
        blue_flame: Mutex<Vec<Arc<SendRegister>>>,
        plan: Plan,
        /// Those for thread domains, which the plan doesn't count.
        of_threads: Mutex<Vec<Arc<SendRegister>>>,
        /// An uncached register, for QPs that can have no other.
        plain: Arc<SendRegister>,
    },
}

/// How a register is used.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Single 64-bit stores, which need no lock.
    Plain,
    Dedicated,
    Shared,
    /// Shared by QPs to which only one thread posts.
    OfThread,
}

#[derive(Clone, Copy, Debug)]
struct Layout {
    register_size: u32,
    registers_per_page: usize,
    single_threaded: bool,
}

impl Layout {
    fn new(
        host: &dyn Host,
        response: &AllocContextResponse,
        single_threaded: bool,
    ) -> Result<Self> {
        let sizes = 2 * BASIC_BLOCK..=(UAR_SIZE - BLUEFLAME_OFFSET) / USER_REGISTERS_PER_UAR;
        let register_size = check(
            "a BlueFlame register's size",
            response.bf_reg_size,
            |size| size == 0 || size.is_power_of_two() && sizes.contains(&(size as usize)),
        )?;
        let uars = check(
            "the number of UARs in a page",
            response.num_uars_per_page,
            |uars| uars as usize <= host.page_size() / UAR_SIZE,
        )?;
        Ok(Self {
            register_size,
            registers_per_page: uars.max(1) as usize * USER_REGISTERS_PER_UAR,
            single_threaded,
        })
    }

    /// The register that is number `index` among those of `page` that a process may use.
    fn register(self, page: &Arc<UarPage>, index: usize, role: Role) -> Result<Arc<SendRegister>> {
        let (uar, within) = (
            index / USER_REGISTERS_PER_UAR,
            index % USER_REGISTERS_PER_UAR,
        );
        let size = self.register_size as usize;
        let offset = uar * UAR_SIZE + BLUEFLAME_OFFSET + within * size;
        let half = if role == Role::Plain {
            0
        } else {
            self.register_size / 2
        };
        let sharing = || Sharing {
            lock: (role == Role::Shared && !self.single_threaded).then(Mutex::default),
            offset: AtomicU32::new(0),
        };
        Ok(Arc::new(SendRegister {
            register: page.registers.register(offset, size)?,
            half,
            sharing: (role != Role::Dedicated && half != 0)
                .then(sharing)
                .map(Box::new),
            uar_id: page.dynamic.as_ref().map(|(id, _)| id + uar as u32),
            _page: Arc::clone(page),
        }))
    }
}

impl Uars {
    pub(super) fn new(
        host: &dyn Host,
        response: &AllocContextResponse,
        plan: Plan,
        single_threaded: bool,
    ) -> Result<Self> {
        let layout = Layout::new(host, response, single_threaded)?;
        let (page, send) = if response.tot_bfregs == 0 {
            let page = UarPage::allocate(host, uar::Kind::NonCached)?;
            let plain = layout.register(&page, 0, Role::Plain)?;
            let (blue_flame, of_threads) = Default::default();
            (
                page,
                SendRegisters::Dynamic {
                    blue_flame,
                    plan,
                    of_threads,
                    plain,
                },
            )
        } else {
            let page = UarPage::map_static(host, 0)?;
            let registers = static_registers(host, layout, &page, response.tot_bfregs, plan)?;
            (page, SendRegisters::Static(registers))
        };
        let cq = Arc::new(CqRegister {
            register: page
                .registers
                .register(CQ_DOORBELL_OFFSET, size_of::<CqDoorbell>())?,
            uar_id: page.dynamic.as_ref().map(|(id, _)| *id),
            _page: page,
        });
        Ok(Self { layout, cq, send })
    }

    pub(super) fn has_blue_flame(&self) -> bool {
        self.layout.register_size != 0
    }

    /// Like [`choose`](Self::choose), for a QP that never rings.
    pub(super) fn plain(&self) -> Option<Arc<SendRegister>> {
        match &self.send {
            SendRegisters::Static(_) => None,
            SendRegisters::Dynamic { plain, .. } => Some(Arc::clone(plain)),
        }
    }

    /// The register for a new QP, or `None` if the kernel will assign it.
    pub(super) fn choose(&self, host: &dyn Host) -> Result<Option<Arc<SendRegister>>> {
        let SendRegisters::Dynamic {
            blue_flame,
            plan,
            plain,
            ..
        } = &self.send
        else {
            return Ok(None);
        };
        let mut registers = blue_flame.lock().unwrap_or_else(PoisonError::into_inner);
        let may_grow = self.layout.register_size != 0 && registers.len() < plan.registers as usize;
        // An adapter that has run out of UARs can still serve QPs with the registers at hand.
        if may_grow
            && !registers.iter().any(idle)
            && let Ok(page) = UarPage::allocate(host, uar::Kind::BlueFlame)
        {
            for index in 0..self.layout.registers_per_page {
                let role = if registers.len() < plan.dedicated as usize {
                    Role::Dedicated
                } else {
                    Role::Shared
                };
                registers.push(self.layout.register(&page, index, role)?);
            }
        }
        let available = registers
            .iter()
            .filter(|register| register.sharing.is_some() || idle(register));
        let least_used = available.min_by_key(|register| Arc::strong_count(register));
        Ok(Some(Arc::clone(least_used.unwrap_or(plain))))
    }

    /// A register that only the QPs of one thread domain will use. `None` if the kernel assigns them.
    pub(super) fn for_thread(&self, host: &dyn Host) -> Result<Option<Arc<SendRegister>>> {
        let SendRegisters::Dynamic {
            of_threads, plain, ..
        } = &self.send
        else {
            return Ok(None);
        };
        if self.layout.register_size == 0 {
            return Ok(Some(Arc::clone(plain)));
        }
        let mut registers = of_threads.lock().unwrap_or_else(PoisonError::into_inner);
        if !registers.iter().any(idle) {
            let page = UarPage::allocate(host, uar::Kind::BlueFlame)?;
            for index in 0..self.layout.registers_per_page {
                registers.push(self.layout.register(&page, index, Role::OfThread)?);
            }
        }
        Ok(registers.iter().find(|register| idle(register)).cloned())
    }

    /// The static register that the kernel assigned to a new QP.
    pub(super) fn assigned(&self, index: u32) -> Result<Arc<SendRegister>> {
        let (uar, within) = (
            index as usize / REGISTERS_PER_UAR,
            index as usize % REGISTERS_PER_UAR,
        );
        let register = match &self.send {
            SendRegisters::Static(all) if within < USER_REGISTERS_PER_UAR => {
                all.get(uar * USER_REGISTERS_PER_UAR + within)
            }
            _ => None,
        };
        register.cloned().ok_or(Error::Malformed {
            what: "a QP's BlueFlame register",
            value: index.into(),
        })
    }
}

/// Whether only its list refers to a register.
fn idle(register: &Arc<SendRegister>) -> bool {
    Arc::strong_count(register) == 1
}

/// Maps the static UARs behind `first`. The kernel gives register 0 to QPs that get no other.
fn static_registers(
    host: &dyn Host,
    layout: Layout,
    first: &Arc<UarPage>,
    granted: u32,
    plan: Plan,
) -> Result<Vec<Arc<SendRegister>>> {
    check("the number of BlueFlame registers", granted, |granted| {
        granted as usize <= MAX_STATIC_REGISTERS
    })?;
    let first_dedicated = granted.saturating_sub(plan.dedicated) as usize;
    let mut page = Arc::clone(first);
    (0..granted as usize)
        .map(|number| {
            let index = number % layout.registers_per_page;
            if index == 0 && number > 0 {
                page = UarPage::map_static(host, (number / layout.registers_per_page) as u16)?;
            }
            let role = match number {
                0 => Role::Plain,
                _ if number < first_dedicated => Role::Shared,
                _ => Role::Dedicated,
            };
            layout.register(&page, index, role)
        })
        .collect()
}
