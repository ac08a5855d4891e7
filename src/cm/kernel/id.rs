//! One identifier of the kernel's connection manager, on a descriptor of its own.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;

use uverbs_abi::cm::{self, Command, Event};
use uverbs_abi::verbs::{ModifyQp, QpState, QpType};
use zerocopy::{FromBytes, IntoBytes};

use crate::cm::error::from_io;
use crate::{Error, Result};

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
    pub(super) fn create() -> Result<Self> {
        let file = open()?;
        let number = ask(&file, |response| cm::CreateId {
            uid: UID,
            response,
            ps: cm::PORT_SPACE_TCP,
            qp_type: QpType::Rc.raw(),
            ..Default::default()
        })?;
        Ok(Self { file, number })
    }

    /// Takes over the identifier that came with a request to this listener.
    pub(super) fn adopt(&self, id: u32) -> Result<Self> {
        let fd = self.file.as_raw_fd().unsigned_abs();
        let adopted = open().and_then(|file| {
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

    pub(super) fn connect(&self, conn_param: cm::ConnParam) -> Result<()> {
        self.tell(cm::Connect {
            conn_param,
            id: self.number,
            ..Default::default()
        })
    }

    pub(super) fn accept(&self, conn_param: cm::ConnParam) -> Result<()> {
        self.tell(cm::Accept {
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
    pub(super) fn next_event(&self) -> Result<Option<(cm::EventKind, Event)>> {
        loop {
            match ask::<_, Event>(&self.file, |response| cm::GetEvent { response }) {
                Ok(event) => match cm::EventKind::from_raw(event.event) {
                    Some(kind) => return Ok(Some((kind, event))),
                    None => continue,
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
        self.file.as_fd()
    }
}

fn open() -> Result<File> {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK);
    options.open(NODE).map_err(|cause| {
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
    // SAFETY: `bytes` is readable. Every command in this file points its response at `answer`, of
    // the type that the kernel stores there, and any bytes are a valid `R`. This is libc's `write`
    // because rustix tells the compiler that its own changes no memory.
    if unsafe { libc::write(file.as_raw_fd(), bytes.as_ptr().cast(), bytes.len()) } < 0 {
        return Err(from_io(io::Error::last_os_error()));
    }
    Ok(answer)
}
