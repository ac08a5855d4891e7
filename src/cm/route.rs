//! Finding the way to a listener, and listening.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use uverbs_abi::cm::{ConnParam, Event, EventKind, REQUEST_DATA_SIZE};

use super::error::from_io;
use super::exchange::Exchange;
use super::id::{Id, device_removed};
use super::{Options, context};
use crate::{Device, Error, ErrorKind, GidType, Result, command};

const NEEDS_RDMA_ADDRESS: &str = "the address must be on an interface that has an RDMA device, which loopback has not (see `rdma link`)";
const NEEDS_LOCAL_ADDRESS: &str =
    "an emulated device has only this machine's addresses, and reaches others only as mlx5@ADDRESS";
const DIFFERENT_NETWORKS: &str = "the two emulated devices are on different networks; \
    both must be on InfiniBand, or both on RoCE with addresses that reach each other";

/// An exchange, and where it leads.
#[derive(Debug)]
pub(super) struct Route {
    pub(super) exchange: Exchange,
    pub(super) device: Device,
    pub(super) local_addr: SocketAddr,
    pub(super) peer_addr: SocketAddr,
}

/// Finds the device and the path that lead to `address`.
pub(super) fn resolve(
    options: &Options,
    emulated: Option<&Device>,
    address: SocketAddr,
    timeout: Duration,
) -> Result<Route> {
    let start = Instant::now();
    let timeout_ms = timeout.as_millis().min(i32::MAX as u128) as u32;
    let id = Id::create(emulated)?;
    let no_device = |error| no_device(error, &id);
    let expect = |wanted| {
        let left = timeout.saturating_sub(start.elapsed());
        match command::wait_for(id.as_fd(), Some(left), || id.next_event())? {
            Some((kind, _)) if kind == wanted => Ok(()),
            Some((kind, event)) => Err(failure(kind, &event)),
            None => Err(Error::new(
                ErrorKind::TimedOut,
                format!("it was not found within {timeout:?}"),
            )),
        }
    };
    if options.qp.traffic_class != 0 {
        id.set_type_of_service(options.qp.traffic_class)?;
    }
    let source = options
        .device
        .as_ref()
        .filter(|device| !device.is_emulated())
        .and_then(|device| source_on(device, address));
    id.resolve_address(source, address, timeout_ms)
        .map_err(no_device)?;
    expect(EventKind::AddrResolved).map_err(no_device)?;
    id.resolve_route(timeout_ms)?;
    expect(EventKind::RouteResolved)?;

    let route = describe(id)?;
    match &options.device {
        Some(wanted) if *wanted != route.device => {
            let message = format!(
                "the route is through {}, not {}",
                route.device.name(),
                wanted.name()
            );
            Err(Error::new(ErrorKind::Unreachable, message))
        }
        _ => Ok(route),
    }
}

/// An IP address of a RoCE device, from which `peer` can be reached through that device.
fn source_on(device: &Device, peer: SocketAddr) -> Option<SocketAddr> {
    let table =
        context::with_shared(device, |it| it.gid_table(it.default_port()?.number())).ok()?;
    let usable = table
        .iter()
        .filter(|entry| entry.gid_type() == GidType::RoceV2 && !entry.gid().is_link_local());
    let ip = usable
        .map(|entry| entry.gid().to_ip())
        .find(|ip| ip.is_ipv4() == peer.is_ipv4())?;
    Some((ip, 0).into())
}

/// An identifier that is bound to a device, as a route.
fn describe(id: Id) -> Result<Route> {
    let found = id.query()?;
    let guid = u64::from_be_bytes(found.node_guid);
    let candidates = match id.emulated_device() {
        Some(device) => vec![device.clone()],
        None => crate::devices()?,
    };
    let device = candidates.into_iter().find(|device| match device.index() {
        Some(index) => index == found.ibdev_index,
        None => u64::from(device.guid()) == guid,
    });
    let (Some(device), Some(local_addr), Some(peer_addr)) =
        (device, found.src_addr.get(), found.dst_addr.get())
    else {
        let message =
            format!("the kernel chose a device that this process can't see (GUID {guid:016x})");
        return Err(Error::new(ErrorKind::NotFound, message));
    };
    Ok(Route {
        exchange: Exchange::new(id),
        device,
        local_addr,
        peer_addr,
    })
}

/// What an event means when it is not the one that was expected.
pub(super) fn failure(kind: EventKind, event: &Event) -> Error {
    match (kind, event.status.cast_signed()) {
        (EventKind::DeviceRemoval, _) => device_removed(),
        // Only the emulator reports these two.
        (EventKind::Unreachable, status) if status == -libc::EXDEV => {
            Error::new(ErrorKind::Unreachable, DIFFERENT_NETWORKS)
        }
        (EventKind::ConnectError, status) if status == -libc::EPROTO => {
            let message = "the peer is not a uverbs program on an emulated device";
            Error::new(ErrorKind::InvalidData, message)
        }
        (_, status @ ..0) => from_io(std::io::Error::from_raw_os_error(status.saturating_neg())),
        (_, status) => {
            let message = format!("the connection manager reported {kind:?}, with status {status}");
            Error::new(ErrorKind::Unreachable, message)
        }
    }
}

fn no_device(error: Error, id: &Id) -> Error {
    match error.raw_os_error() {
        Some(errno @ (libc::ENODEV | libc::EADDRNOTAVAIL)) => {
            Error::new(ErrorKind::Unreachable, "no RDMA device is there")
                .with_errno(errno)
                .with_advice(match id.emulated_device() {
                    Some(_) => NEEDS_LOCAL_ADDRESS,
                    None => NEEDS_RDMA_ADDRESS,
                })
        }
        _ => error,
    }
}

/// An event's private data, of at least `size` bytes. InfiniBand pads it so, and iWARP doesn't.
pub(super) fn private_data(param: &ConnParam, size: usize) -> Vec<u8> {
    let mut data = param.private_data.0[..param.private_data_len.into()].to_vec();
    data.resize(data.len().max(size), 0);
    data
}

/// An identifier that listens.
#[derive(Debug)]
pub(super) struct Listening {
    id: Id,
    address: SocketAddr,
    /// Requests that arrive on another device are rejected.
    only: Option<Device>,
    /// Why it has stopped listening.
    failure: Option<Error>,
}

impl Listening {
    pub(super) fn new(
        only: Option<Device>,
        emulated: Option<&Device>,
        address: SocketAddr,
    ) -> Result<Self> {
        let id = Id::create(emulated)?;
        id.bind(address).map_err(|error| {
            // Linux has this errno for a clash with a wildcard, as for another machine's address.
            let is_local = || UdpSocket::bind((address.ip(), 0)).is_ok();
            match error.raw_os_error() {
                Some(libc::EADDRNOTAVAIL) if address.ip().is_unspecified() || is_local() => {
                    from_io(rustix::io::Errno::ADDRINUSE)
                }
                _ => no_device(error, &id),
            }
        })?;
        id.listen()?;
        let mut address = id.query()?.src_addr.get().unwrap_or(address);
        if address.ip().is_unspecified() && id.stays_on_loopback() {
            address.set_ip(match address {
                SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            });
        }
        Ok(Self {
            id,
            address,
            only,
            failure: None,
        })
    }

    pub(super) fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The next request and its private data, if one is waiting.
    pub(super) fn next_request(&mut self) -> Result<Option<(Route, Vec<u8>)>> {
        while let Some((kind, event)) = self.id.next_event()? {
            if kind != EventKind::ConnectRequest {
                return Err(self.failure.insert(failure(kind, &event)).clone());
            }
            let mut route = describe(self.id.adopt(event.id)?)?;
            route.exchange.peer_ece = event.ece;
            if self.only.as_ref().is_none_or(|only| *only == route.device) {
                return Ok(Some((
                    route,
                    private_data(&event.param.conn, REQUEST_DATA_SIZE),
                )));
            }
        }
        self.failure.clone().map_or(Ok(None), Err)
    }
}

impl AsFd for Listening {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.id.as_fd()
    }
}
