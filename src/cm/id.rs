//! One identifier of the connection manager, the kernel's or the emulator's, on a descriptor of its own.

#![allow(unsafe_code)]

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use uverbs_abi::cm::{self, Command, Event, EventKind};
use uverbs_abi::verbs::{ModifyQp, QpState, QpType};
use zerocopy::{FromBytes, IntoBytes};

use super::error::from_io;
use crate::{Device, Error, ErrorKind, Result};

const NODE: &str = "/dev/infiniband/rdma_cm";

/// Each identifier has its own descriptor, so any `uid` but 0 will do.
const UID: u64 = 1;

/// Closing the descriptor destroys the identifier, which rejects or ends its connection.
#[derive(Debug)]
pub(super) struct Id {
    file: File,
    number: u32,
}

impl Id {
    /// Makes one in the kernel, or for the device `emulated`.
    pub(super) fn create(emulated: Option<&Device>) -> Result<Self> {
        let file = File::open(emulated)?;
        let number = ask(&file, |response| cm::CreateId {
            uid: UID,
            response,
            ps: cm::PortSpace::Tcp.raw(),
            qp_type: QpType::Rc.raw(),
            ..Default::default()
        })?;
        Ok(Self { file, number })
    }

    /// Takes over the identifier that came with a request to this listener.
    pub(super) fn adopt(&self, id: u32) -> Result<Self> {
        let fd = self.as_fd().as_raw_fd().unsigned_abs();
        let adopted = File::open(self.emulated_device()).and_then(|file| {
            ask::<_, u32>(&file, |response| cm::MigrateId { response, id, fd })?;
            Ok(Self { file, number: id })
        });
        if adopted.is_err() {
            ask::<_, u32>(&self.file, |response| cm::DestroyId {
                response,
                id,
                reserved: 0,
            })?;
        }
        adopted
    }

    pub(super) fn emulated_device(&self) -> Option<&Device> {
        match &self.file {
            File::Kernel(_) => None,
            #[cfg(feature = "emulator")]
            File::Emulated(_, device) => Some(device),
        }
    }

    /// Whether its device is an emulated one that reaches this machine only.
    pub(super) fn stays_on_loopback(&self) -> bool {
        match self.emulated_device() {
            #[cfg(feature = "emulator")]
            Some(device) => (device.emulated().and_then(|it| it.address().ok()))
                .is_some_and(|port| !port.is_roce() || port.gid.to_canonical().is_loopback()),
            _ => false,
        }
    }

    pub(super) fn bind(&self, address: SocketAddr) -> Result<()> {
        self.tell(cm::BindIp {
            response: 0,
            addr: address.into(),
            id: self.number,
        })
    }

    pub(super) fn listen(&self) -> Result<()> {
        self.tell(cm::Listen {
            id: self.number,
            backlog: 0,
        })
    }

    pub(super) fn set_type_of_service(&self, class: u8) -> Result<()> {
        self.tell(cm::SetOption {
            optval: (&raw const class).expose_provenance() as u64,
            id: self.number,
            level: cm::OPTION_LEVEL_ID,
            optname: cm::OPTION_TYPE_OF_SERVICE,
            optlen: size_of_val(&class) as u32,
        })
    }

    pub(super) fn resolve_address(
        &self,
        from: Option<SocketAddr>,
        to: SocketAddr,
        timeout_ms: u32,
    ) -> Result<()> {
        let src_addr = from.map(Into::into).unwrap_or_default();
        self.tell(cm::ResolveIp {
            src_addr,
            dst_addr: to.into(),
            id: self.number,
            timeout_ms,
        })
    }

    pub(super) fn resolve_route(&self, timeout_ms: u32) -> Result<()> {
        self.tell(cm::ResolveRoute {
            id: self.number,
            timeout_ms,
        })
    }

    pub(super) fn query(&self) -> Result<cm::QueryRouteResp> {
        ask(&self.file, |response| cm::QueryRoute {
            response,
            id: self.number,
            option: 0,
        })
    }

    /// The change that takes the connection's queue pair to `state`.
    pub(super) fn qp_change(&self, state: QpState) -> Result<ModifyQp> {
        let qp_state = state.raw().into();
        ask::<_, cm::QpAttr>(&self.file, |response| cm::InitQpAttr {
            response,
            id: self.number,
            qp_state,
        })
        .map(Into::into)
    }

    pub(super) fn connect(&self, conn_param: cm::ConnParam, ece: cm::Ece) -> Result<()> {
        self.tell(cm::Connect {
            ece,
            conn_param,
            id: self.number,
            ..Default::default()
        })
    }

    pub(super) fn accept(&self, conn_param: cm::ConnParam, ece: cm::Ece) -> Result<()> {
        self.tell(cm::Accept {
            ece,
            uid: UID,
            conn_param,
            id: self.number,
            ..Default::default()
        })
    }

    pub(super) fn reject(&self, data: &[u8]) -> Result<()> {
        self.tell(cm::Reject {
            id: self.number,
            private_data_len: data.len() as u8,
            private_data: cm::PrivateData::new(data),
            ..Default::default()
        })
    }

    pub(super) fn disconnect(&self) -> Result<()> {
        self.tell(cm::Disconnect { id: self.number })
    }

    /// The next event of a kind that needs action, if one is waiting.
    pub(super) fn next_event(&self) -> Result<Option<(EventKind, Event)>> {
        loop {
            match ask::<_, Event>(&self.file, |response| cm::GetEvent { response }) {
                Ok(event) => match EventKind::from_raw(event.event) {
                    None | Some(EventKind::TimewaitExit) => continue,
                    Some(kind) => return Ok(Some((kind, event))),
                },
                Err(error) if error.raw_os_error() == Some(libc::EAGAIN) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }

    fn tell(&self, command: impl Command) -> Result<()> {
        ask(&self.file, |_| command)
    }
}

impl AsFd for Id {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.file {
            File::Kernel(fd) => fd.as_fd(),
            #[cfg(feature = "emulator")]
            File::Emulated(file, _) => file.as_fd(),
        }
    }
}

#[derive(Debug)]
enum File {
    Kernel(OwnedFd),
    #[cfg(feature = "emulator")]
    Emulated(uverbs_emulator::cm::File, Device),
}

impl File {
    fn open(emulated: Option<&Device>) -> Result<Self> {
        match emulated {
            #[cfg(feature = "emulator")]
            Some(device) => {
                use uverbs_emulator::cm::{Caller, File};
                let file = File::open(
                    device.emulated().into_iter().cloned().collect(),
                    Caller::Rust,
                );
                Ok(Self::Emulated(file.map_err(from_io)?, device.clone()))
            }
            _ => open_node().map(Self::Kernel),
        }
    }

    /// # Safety
    ///
    /// The command's answer is stored wherever it points.
    unsafe fn write(&self, command: &[u8]) -> io::Result<()> {
        let (start, size) = (command.as_ptr(), command.len());
        match self {
            // SAFETY: `command` is readable, and the rest is the caller's promise. This is libc's
            // `write` because rustix tells the compiler that its own changes no memory.
            Self::Kernel(fd) => match unsafe { libc::write(fd.as_raw_fd(), start.cast(), size) } {
                ..0 => Err(io::Error::last_os_error()),
                _ => Ok(()),
            },
            #[cfg(feature = "emulator")]
            Self::Emulated(file, _) => {
                let (fd, address) = (file.as_fd().as_raw_fd(), start.expose_provenance() as u64);
                // SAFETY: the caller's promise.
                Ok(unsafe { uverbs_emulator::cm::write(fd, address, size) }?)
            }
        }
    }
}

/// Bypasses libc, where under `uverbs run --emulate` the node is the emulator's.
fn open_node() -> Result<OwnedFd> {
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(NODE, flags, Mode::empty()).map_err(|errno| {
        let cause = io::Error::from(errno);
        let error = Error::io(format_args!("cannot open {NODE}"), &cause);
        match cause.kind() {
            io::ErrorKind::NotFound => error.with_advice(format_args!(
                "run `modprobe rdma_ucm`, in a container pass --device {NODE}, \
                 or without an RDMA device set UVERBS_EMULATE=mlx5"
            )),
            io::ErrorKind::PermissionDenied => {
                error.with_advice("give it mode 0666, as rdma-core's udev rules do")
            }
            _ => error,
        }
    })
}

/// Submits the command that `build` makes from the address of its answer.
fn ask<C: Command, R: FromBytes + IntoBytes>(
    file: &File,
    build: impl FnOnce(u64) -> C,
) -> Result<R> {
    let mut answer = R::new_zeroed();
    let command = build((&raw mut answer).expose_provenance() as u64);
    let header = cm::Header {
        cmd: C::CODE,
        input: size_of::<C>() as u16,
        out: size_of::<R>() as u16,
    };
    let bytes = [header.as_bytes(), command.as_bytes()].concat();
    // SAFETY: every command in this file points its response at `answer`, of the type that is
    // stored there, and any bytes are a valid `R`.
    match unsafe { file.write(&bytes) } {
        Ok(()) => Ok(answer),
        Err(cause) if cause.raw_os_error() == Some(libc::ENXIO) => Err(device_removed()),
        Err(cause) => Err(from_io(cause)),
    }
}

pub(super) fn device_removed() -> Error {
    Error::new(ErrorKind::DeviceGone, "the device was removed")
}
