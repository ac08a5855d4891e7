//! The one seam between the library and a device: submit these bytes, map this offset.
//!
//! The kernel and the emulator both sit behind it, so everything above runs the same on either.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::OnceLock;

use memmap2::{MmapOptions, MmapRaw};
use uverbs_abi::ioctl::{RDMA_VERBS_IOCTL, Request};
use uverbs_abi::verbs::{QueryDevice, QueryDeviceResp};
use uverbs_abi::{DriverId, Errno};
use uverbs_providers::{DoorbellTap, Pages, Protection};

use super::log::Log;
use super::{IdleHook, KernelDevice};
use crate::sys::pages::Mapping;
use crate::{Error, Result};

/// An open device.
#[derive(Debug)]
pub(crate) struct Channel {
    backend: Backend,
    driver: DriverId,
    log: Log,
    event_fd: OnceLock<RawFd>,
}

#[derive(Debug)]
enum Backend {
    Kernel(File),
    #[cfg(feature = "emulator")]
    Emulated(
        std::sync::Arc<uverbs_emulator::File>,
        uverbs_emulator::Device,
    ),
}

impl Channel {
    pub(crate) fn open(device: &KernelDevice) -> Result<Self> {
        Ok(Self::new(
            Backend::Kernel(device.open()?),
            device.driver,
            &device.name,
        ))
    }

    #[cfg(feature = "emulator")]
    pub(crate) fn open_emulated(device: &uverbs_emulator::Device) -> Result<Self> {
        let name = &device.identity().name;
        let file = device
            .open()
            .map_err(|errno| Error::os(format_args!("cannot open {name}"), errno.raw_os_error()))?;
        let driver = DriverId(device.identity().driver_id);
        Ok(Self::new(
            Backend::Emulated(file.into(), device.clone()),
            driver,
            name,
        ))
    }

    fn new(backend: Backend, driver: DriverId, name: &str) -> Self {
        Self {
            backend,
            driver,
            log: Log::new(name),
            event_fd: OnceLock::new(),
        }
    }

    /// Another channel to the same open file.
    pub(crate) fn share(&self, name: &str) -> Result<Self> {
        let backend = match &self.backend {
            Backend::Kernel(file) => Backend::Kernel(
                (file.try_clone()).map_err(|error| Error::io("cannot share the device", &error))?,
            ),
            #[cfg(feature = "emulator")]
            Backend::Emulated(file, device) => Backend::Emulated(file.clone(), device.clone()),
        };
        Ok(Self::new(backend, self.driver, name))
    }

    /// `fd` is an open character device of `driver`.
    pub(crate) fn adopt(fd: OwnedFd, driver: DriverId, name: &str) -> Self {
        Self::new(Backend::Kernel(fd.into()), driver, name)
    }

    /// Where new queues send their events, if not to the open file's first descriptor.
    pub(crate) fn event_fd(&self) -> Option<RawFd> {
        self.event_fd.get().copied()
    }

    pub(crate) fn send_events_to(&self, fd: BorrowedFd<'_>) {
        self.event_fd.get_or_init(|| fd.as_raw_fd());
    }

    /// Call it before reading a register: an emulated device can't see the load.
    pub(crate) fn refresh_registers(&self) {
        #[cfg(feature = "emulator")]
        if let Backend::Emulated(file, _) = &self.backend {
            file.mmio_read();
        }
    }

    /// Runs a command.
    ///
    /// Memory that the command's payload names by address, as a ring or a region, is not borrowed
    /// by `request`: whoever put the address there answers for it.
    pub(crate) fn submit(&self, request: &mut Request<'_>) -> Result<(), Errno> {
        let bytes = request.encode(self.driver).map_err(|_| Errno::E2BIG)?;
        let outcome = match &self.backend {
            Backend::Kernel(file) => {
                let (fd, number) = (file.as_raw_fd(), RDMA_VERBS_IOCTL as libc::Ioctl);
                // SAFETY: `request` borrows every buffer that its attributes point to, mutably
                // and as plain bytes where the kernel writes.
                match unsafe { libc::ioctl(fd, number, bytes.as_mut_ptr()) } {
                    0 => Ok(()),
                    _ => Err(Errno(
                        io::Error::last_os_error()
                            .raw_os_error()
                            .unwrap_or(libc::EIO),
                    )),
                }
            }
            #[cfg(feature = "emulator")]
            Backend::Emulated(file, _) => {
                // SAFETY: as for the kernel.
                unsafe { file.ioctl(bytes) }.map_err(|errno| Errno(errno.raw_os_error()))
            }
        };
        if self.log.is_on() {
            // SAFETY: `request` still borrows its buffers.
            unsafe { self.log.command(bytes, outcome) };
        }
        outcome
    }

    /// Maps pages of the device, which no forked child inherits.
    pub(crate) fn map(&self, offset: u64, len: usize, protection: Protection) -> Result<Pages> {
        let refusal = |error: io::Error| {
            let doing = format_args!("cannot map {len} bytes of the device at {offset:#x}");
            Error::io(doing, &error)
        };
        let pages = match &self.backend {
            Backend::Kernel(file) => map_file(file, offset, len, protection)
                .map_err(refusal)
                .and_then(Mapping::of_device)
                .map(Mapping::into_pages),
            #[cfg(feature = "emulator")]
            Backend::Emulated(file, _) => map_emulated(file, offset, len).map_err(refusal),
        };
        if self.log.is_on() {
            self.log.mapping(offset, len, &pages);
        }
        pages
    }

    /// Where doorbells go, if not to a mapped page.
    pub(crate) fn doorbell_tap(&self) -> Option<DoorbellTap> {
        match &self.backend {
            Backend::Kernel(_) => None,
            #[cfg(feature = "emulator")]
            Backend::Emulated(file, _) => {
                let file = std::sync::Arc::clone(file);
                Some(std::sync::Arc::new(move |offset, value| {
                    file.mmio_write(offset, value)
                }))
            }
        }
    }

    /// Tells an emulated device that the program stores a queue's doorbells itself.
    #[cfg_attr(not(feature = "emulator"), expect(unused_variables))]
    pub(crate) fn watch_register(&self, offset: u64, number: u32) -> Result<()> {
        match &self.backend {
            Backend::Kernel(_) => Ok(()),
            #[cfg(feature = "emulator")]
            Backend::Emulated(file, _) => file.watch(offset, number).map_err(|errno| {
                Error::os("cannot watch the queue's doorbell", errno.raw_os_error())
            }),
        }
    }

    /// Tells an emulated device that the region `lkey` lies in memory that can't fault, which it
    /// then copies without a system call.
    ///
    /// # Safety
    ///
    /// The `len` bytes at `start` stay mapped and writable for as long as the region is registered.
    #[cfg_attr(not(feature = "emulator"), expect(unused_variables))]
    pub(crate) unsafe fn vouch_for(&self, lkey: u32, start: u64, len: usize) {
        #[cfg(feature = "emulator")]
        if let Backend::Emulated(file, _) = &self.backend {
            // SAFETY: the caller's promise.
            unsafe { file.vouch_for(lkey, start..start + len as u64) };
        }
    }

    /// What empty polls should do, if the device is emulated, from when it calls `enable`.
    #[cfg_attr(not(feature = "emulator"), expect(unused_variables))]
    pub(crate) fn idle_hook(&self, enable: impl Fn() + Send + Sync + 'static) -> Option<IdleHook> {
        match &self.backend {
            Backend::Kernel(_) => None,
            #[cfg(feature = "emulator")]
            Backend::Emulated(file, _) => {
                use std::sync::Arc;
                let (file, enable) = (Arc::clone(file), Arc::new(enable) as Arc<_>);
                file.watch_peers(Arc::downgrade(&enable));
                Some(IdleHook {
                    run: Box::new(move || file.poll()),
                    _enable: enable,
                })
            }
        }
    }

    /// Whether the device was removed, which destroyed every object on it.
    ///
    /// One `EIO` doesn't prove that: a driver gives the same when its firmware refuses a command.
    pub(crate) fn is_gone(&self) -> bool {
        match &self.backend {
            Backend::Kernel(_) => {
                let (query, mut answer) = (QueryDevice::default(), QueryDeviceResp::default());
                self.submit(&mut Request::write(&query, &mut answer)) == Err(Errno::EIO)
            }
            #[cfg(feature = "emulator")]
            Backend::Emulated(_, device) => device.is_removed(),
        }
    }

    /// The character device, if there is one.
    pub(crate) fn fd(&self) -> Option<BorrowedFd<'_>> {
        match &self.backend {
            Backend::Kernel(file) => Some(file.as_fd()),
            #[cfg(feature = "emulator")]
            Backend::Emulated(..) => None,
        }
    }
}

fn map_file(file: &File, offset: u64, len: usize, protection: Protection) -> io::Result<MmapRaw> {
    // `MmapOptions` would round such an offset down, and read a length of 0 as 1.
    if len == 0 || !offset.is_multiple_of(crate::sys::page_size() as u64) {
        return Err(rustix::io::Errno::INVAL.into());
    }
    let mut options = MmapOptions::new();
    options.offset(offset).len(len);
    match protection {
        Protection::Read => options.map_raw_read_only(file),
        Protection::Write | Protection::ReadWrite => options.map_raw(file),
    }
}

#[cfg(feature = "emulator")]
fn map_emulated(file: &uverbs_emulator::File, offset: u64, len: usize) -> io::Result<Pages> {
    let mapping = file.mmap(offset, len)?;
    let start = std::ptr::NonNull::new(mapping.as_ptr()).ok_or(rustix::io::Errno::NOMEM)?;
    // SAFETY: the pages last as long as `mapping`, and the emulator reaches them by pointer only.
    Ok(unsafe { Pages::new(start, mapping.size(), mapping) })
}
