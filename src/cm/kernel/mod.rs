//! Connections through the kernel's RDMA connection manager: finding the way, and listening.

mod exchange;
mod id;

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use uverbs_abi::cm::{ConnParam, Event, EventKind};

use super::Options;
use super::channel::{Acceptor, Route};
use super::error::from_io;
use crate::{Device, Error, ErrorKind, GidType, Result, command};
use exchange::Exchange;
use id::Id;

const NEEDS_RDMA_ADDRESS: &str = "the address must be on an interface that has an RDMA device, which loopback has not (see `rdma link`)";

/// Finds the device and the path that lead to `address`.
pub(super) fn resolve(options: &Options, address: SocketAddr, timeout: Duration) -> Result<Route> {
    let start = Instant::now();
    let timeout_ms = timeout.as_millis().min(i32::MAX as u128) as u32;
    let id = Id::create()?;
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
    let context = device.open().ok()?;
    let table = context
        .gid_table(context.default_port().ok()?.number())
        .ok()?;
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
    let device = crate::devices()?
        .into_iter()
        .find(|device| match device.index() {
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
        channel: Box::new(Exchange::new(id)),
        device,
        local_addr,
        peer_addr,
    })
}

/// What an event means when it is not the one that was expected.
fn failure(kind: EventKind, event: &Event) -> Error {
    match (kind, event.status.cast_signed()) {
        (EventKind::DeviceRemoval, _) => {
            Error::new(ErrorKind::DeviceGone, "the device was removed")
        }
        (_, status @ ..0) => from_io(std::io::Error::from_raw_os_error(status.saturating_neg())),
        (_, status) => {
            let message = format!("the connection manager reported {kind:?}, with status {status}");
            Error::new(ErrorKind::Unreachable, message)
        }
    }
}

fn no_device(error: Error) -> Error {
    match error.raw_os_error() {
        Some(errno @ (libc::ENODEV | libc::EADDRNOTAVAIL)) => {
            Error::new(ErrorKind::Unreachable, "no RDMA device is there")
                .with_errno(errno)
                .with_advice(NEEDS_RDMA_ADDRESS)
        }
        _ => error,
    }
}

fn private_data(param: &ConnParam) -> &[u8] {
    &param.private_data.0[..param.private_data_len.into()]
}

/// An identifier that listens.
#[derive(Debug)]
pub(super) struct Listening {
    id: Id,
    address: SocketAddr,
    /// Requests that arrive on another device are rejected.
    only: Option<Device>,
}

impl Listening {
    pub(super) fn new(only: Option<Device>, address: SocketAddr) -> Result<Self> {
        let id = Id::create()?;
        id.bind(address).map_err(no_device)?;
        id.listen()?;
        let address = id.query()?.src_addr.get().unwrap_or(address);
        Ok(Self { id, address, only })
    }
}

impl Acceptor for Listening {
    fn local_addr(&self) -> SocketAddr {
        self.address
    }

    fn next_request(&mut self) -> Result<Option<(Route, Vec<u8>)>> {
        while let Some((kind, event)) = self.id.next_event()? {
            if kind != EventKind::ConnectRequest {
                return Err(failure(kind, &event));
            }
            let route = describe(self.id.adopt(event.id)?)?;
            if self.only.as_ref().is_none_or(|only| *only == route.device) {
                return Ok(Some((route, private_data(&event.param.conn).to_vec())));
            }
        }
        Ok(None)
    }
}

impl AsFd for Listening {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.id.as_fd()
    }
}
