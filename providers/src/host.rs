//! What a provider may ask of the process that it runs in.

use std::fmt::Debug;
use std::sync::Arc;

use zerocopy::{FromBytes, IntoBytes};

use crate::{Pages, Result};

/// Takes doorbells in place of an adapter: the mmap offset of the register, and the eight bytes
/// as they would lie in memory.
pub type DoorbellTap = Arc<dyn Fn(u64, [u8; 8]) + Send + Sync>;

/// Memory, mappings and commands of one open device.
pub trait Host: Debug + Send + Sync {
    /// The system's page size.
    fn page_size(&self) -> usize;

    /// Whether this is a forked child of the process that opened the device.
    fn is_inherited(&self) -> bool {
        false
    }

    /// Zeroed whole pages of at least `len` bytes, which a forked child does not inherit.
    fn allocate(&self, len: usize) -> Result<Pages>;

    /// Maps `len` bytes of the device at `offset`. A forked child does not inherit them.
    fn map(&self, offset: u64, len: usize, protection: Protection) -> Result<Pages>;

    /// Where doorbells go if the device is emulated.
    fn doorbell_tap(&self) -> Option<DoorbellTap>;

    /// Notes that the program will itself store the doorbells of queue `number` to the register at
    /// `mmap_offset`. Only an emulated device needs to know.
    fn watch_register(&self, _mmap_offset: u64, _number: u32) -> Result<()> {
        Ok(())
    }

    /// Queries the device, for the driver's private answer.
    fn query_device(&self, _data: DriverData<'_>) -> Result<()> {
        Err(crate::Error::Unsupported("a driver's own attributes"))
    }

    /// Calls a driver's own ioctl method.
    fn call(&self, object: u16, method: u16, attributes: &mut [Attribute<'_>]) -> Result<()>;

    /// Allocates a protection domain for the provider's own use.
    fn alloc_pd(&self, data: DriverData<'_>) -> Result<Box<dyn KernelObject>>;

    /// Registers the provider's own pages, and returns the registration with its local key.
    ///
    /// The host keeps the pages for as long as the registration lasts.
    fn register(&self, ring: RingRegistration<'_>) -> Result<(Box<dyn KernelObject>, u32)>;

    /// Takes charge of an object that [`call`](Self::call) made: on drop, `destroy_method` is
    /// called with the handle in `handle_attribute`.
    fn adopt(&self, object: DriverObject) -> Box<dyn KernelObject>;

    /// Tells a software device that a send queue has new WQEs.
    fn kick_send(&self, qp_handle: u32) -> Result<()>;

    /// Asks the kernel to arm a CQ, for devices that have no doorbell for it.
    fn arm_cq(&self, cq_handle: u32, solicited_only: bool) -> Result<()>;
}

/// How a device mapping may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    /// Loads only.
    Read,
    /// Stores only, as for doorbell pages.
    Write,
    /// Both.
    ReadWrite,
}

/// The driver-private part of a command.
#[derive(Debug, Default)]
pub struct DriverData<'a> {
    /// Sent to the driver.
    pub input: &'a [u8],
    /// Filled by the driver.
    pub output: &'a mut [u8],
}

impl<'a> DriverData<'a> {
    /// For a command that only answers.
    pub(crate) fn answer_into(response: &'a mut (impl FromBytes + IntoBytes)) -> Self {
        Self {
            input: &[],
            output: response.as_mut_bytes(),
        }
    }
}

/// One attribute of a driver's own method, under its id.
#[derive(Debug)]
pub enum Attribute<'a> {
    /// Bytes for the kernel.
    Input(u16, &'a [u8]),
    /// Bytes from the kernel.
    Output(u16, &'a mut [u8]),
    /// The handle of an object that exists.
    Object(u16, u32),
    /// Receives the handle of a new object.
    NewObject(u16, &'a mut u32),
}

/// A kernel object of a driver's own type, and how to destroy it.
#[derive(Clone, Copy, Debug)]
pub struct DriverObject {
    /// The object type's id.
    pub object: u16,
    /// The id of its destroy method.
    pub destroy_method: u16,
    /// The id of that method's handle attribute.
    pub handle_attribute: u16,
    /// The object.
    pub handle: u32,
}

/// A request to register provider memory.
#[derive(Debug)]
pub struct RingRegistration<'a> {
    /// The protection domain's handle.
    pub pd_handle: u32,
    /// The memory.
    pub pages: Arc<Pages>,
    /// How many of its bytes to register.
    pub len: usize,
    /// The address at which the adapter sees the first byte.
    pub iova: u64,
    /// Whether the adapter writes to it.
    pub local_write: bool,
    /// The driver-private part of the command.
    pub data: DriverData<'a>,
}

/// A kernel object that is destroyed on drop, unless a forked child drops it.
pub trait KernelObject: Debug + Send + Sync {
    /// The kernel's handle.
    fn handle(&self) -> u32;
}
