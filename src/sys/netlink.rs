//! Asks the kernel's RDMA subsystem over netlink.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::io::retry_on_intr;
use rustix::net::netlink::{self as protocol, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use uverbs_abi::Errno;
use uverbs_abi::netlink::{self, Attrs, Query};

use super::{KernelDevice, printable, sysfs};

/// The kernel sizes the parts of a dump to the reader's buffer, but never below this.
const DATAGRAM_LEN: usize = 8192;

/// The devices of this network namespace that take verbs.
pub(crate) fn devices(sysfs_root: &Path) -> Result<Vec<KernelDevice>, Errno> {
    let socket = Socket::open()?;
    let mut listed = Vec::new();
    socket.ask(Query::Devices, |answer| {
        listed.extend(answer.device().map(|device| {
            let name = device.name.to_bytes().to_vec();
            (device.index, name, device.node_guid)
        }));
    })?;

    let mut devices = Vec::with_capacity(listed.len());
    for (index, name, node_guid) in listed {
        let describe = |answer: Attrs<'_>| {
            let chardev = answer.chardev()?;
            Some(KernelDevice {
                name: printable(&name),
                directory: sysfs::device_directory(sysfs_root, &name)?,
                index: Some(index),
                node_guid,
                driver: chardev.driver,
                abi_version: chardev.abi_version,
                unit: KernelDevice::parse_unit(chardev.name.to_bytes())?,
                number: chardev.number,
            })
        };
        match socket.ask(Query::Chardev(index), |answer| {
            devices.extend(describe(answer))
        }) {
            // The device has just gone, or offers no verbs to user space.
            Ok(()) | Err(Errno::EINVAL | Errno::ENOENT | Errno::EOPNOTSUPP) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(devices)
}

/// Whether `fork` copies pinned pages at once. A kernel that can't be asked is taken not to.
pub(crate) fn copy_on_fork() -> bool {
    let mut copies = false;
    Socket::open()
        .and_then(|socket| socket.ask(Query::System, |answer| copies = answer.copy_on_fork()))
        .is_ok_and(|()| copies)
}

pub(super) struct Socket(OwnedFd);

impl Socket {
    fn open() -> Result<Self, Errno> {
        Self::of(Some(protocol::RDMA))
    }

    pub(super) fn open_routing() -> Result<Self, Errno> {
        Self::of(None)
    }

    fn of(protocol: Option<net::Protocol>) -> Result<Self, Errno> {
        let (kind, flags) = (SocketType::RAW, SocketFlags::CLOEXEC);
        net::socket_with(AddressFamily::NETLINK, kind, flags, protocol)
            .map(Self)
            .map_err(errno)
    }

    fn ask(&self, query: Query, visit: impl FnMut(Attrs<'_>)) -> Result<(), Errno> {
        self.exchange(query.encode(&mut [0; Query::MAX_LEN]), visit)
    }

    pub(super) fn exchange(
        &self,
        message: &[u8],
        mut visit: impl FnMut(Attrs<'_>),
    ) -> Result<(), Errno> {
        let kernel = SocketAddrNetlink::new(0, 0);
        retry_on_intr(|| net::sendto(&self.0, message, SendFlags::empty(), &kernel))
            .map_err(errno)?;

        // The kernel queues each part of its reply within our own previous call, so there is never
        // anything to wait for.
        let flags = RecvFlags::DONTWAIT | RecvFlags::TRUNC;
        // On the heap, since callers may run on small stacks.
        let mut datagram = vec![0; DATAGRAM_LEN];
        loop {
            let (_, len, sender) =
                net::recvfrom(&self.0, &mut datagram[..], flags).map_err(errno)?;
            let sender = sender.and_then(|sender| SocketAddrNetlink::try_from(sender).ok());
            if sender.is_some_and(|sender| sender.pid() == kernel.pid())
                && netlink::decode(datagram.get(..len).ok_or(Errno::EPROTO)?, &mut visit)?
            {
                return Ok(());
            }
        }
    }
}

fn errno(error: rustix::io::Errno) -> Errno {
    Errno(error.raw_os_error())
}
