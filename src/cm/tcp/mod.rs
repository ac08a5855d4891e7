//! The TCP exchange that stands in for the connection manager on emulated devices.
//!
//! It has the kernel's three steps, sizes and padding, so that a program can't come to depend on
//! anything that hardware won't give it. The stream stays open, and its end is the disconnect.

mod message;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use uverbs_abi::cm::{REJECT_DATA_SIZE, REQUEST_DATA_SIZE};

use super::ConnectError;
use super::channel::{Acceptor, Channel, Local, Route};
use super::error::{from_io, nobody_listens, peer_gave_up};
use super::wait::Watched;
use crate::{Device, Endpoint, Error, ErrorKind, LinkLayer, Result};
use message::{Arrival, Kind, Message, Stream, stranger};

/// How far a device's packets get.
#[derive(Clone, Copy, Debug)]
struct Reach {
    /// 0 for RoCE. Each process has an InfiniBand subnet of its own, named by its id.
    network: u32,
    beyond_this_machine: bool,
}

impl Reach {
    fn of(device: &Device) -> Result<Self> {
        const PORT: u8 = 1;
        let context = device.open()?;
        let roce = context.query_port(PORT)?.link_layer() == LinkLayer::Ethernet;
        Ok(Self {
            network: if roce { 0 } else { std::process::id() },
            beyond_this_machine: roce && !context.query_gid(PORT, 0)?.gid().to_ip().is_loopback(),
        })
    }
}

/// Opens the stream to a listener.
pub(super) fn resolve(device: &Device, address: SocketAddr, timeout: Duration) -> Result<Route> {
    let network = Reach::of(device)?.network;
    let socket =
        TcpStream::connect_timeout(&address, timeout).map_err(|cause| match cause.kind() {
            io::ErrorKind::ConnectionRefused => nobody_listens(),
            _ => from_io(cause),
        })?;
    Exchange {
        stream: Stream::new(socket)?,
        network,
        requester: None,
    }
    .into_route(device)
}

#[derive(Debug)]
struct Exchange {
    stream: Stream,
    network: u32,
    /// On the listener's side, the peer's queue pair.
    requester: Option<Endpoint>,
}

impl Exchange {
    fn into_route(self, device: &Device) -> Result<Route> {
        let socket = &self.stream.socket;
        let (Ok(local_addr), Ok(peer_addr)) = (socket.local_addr(), socket.peer_addr()) else {
            return Err(peer_gave_up());
        };
        Ok(Route {
            channel: Box::new(self),
            device: device.clone(),
            local_addr,
            peer_addr,
        })
    }

    fn introduce(&mut self, kind: Kind, local: &Local, data: &[u8]) -> Result<()> {
        let mut message = Message::new(kind, data);
        message.network = self.network.into();
        message.endpoint = local.qp.endpoint()?.to_bytes();
        self.stream.send(&message)
    }
}

impl Channel for Exchange {
    fn request(&mut self, local: &Local, data: &[u8]) -> Result<()> {
        self.introduce(Kind::Request, local, data)
    }

    fn accept(&mut self, local: &Local, data: &[u8]) -> Result<()> {
        local
            .qp
            .connect(&self.requester.ok_or_else(stranger)?, &local.options)?;
        self.introduce(Kind::Accept, local, data)
    }

    fn reject(&mut self, data: &[u8]) {
        let _ = self.stream.send(&Message::new(Kind::Reject, data));
    }

    fn advance(&mut self, local: &Local) -> Result<Option<Vec<u8>>, ConnectError> {
        let accepted = self.requester.is_some();
        let message = match self.stream.receive()? {
            Arrival::Nothing => return Ok(None),
            Arrival::Message(message) => message,
            Arrival::End if accepted => return Err(peer_gave_up().into()),
            Arrival::End => return Err(ConnectError::rejected(&[0; REJECT_DATA_SIZE])),
        };
        match (message.kind, accepted) {
            (Kind::Ready, true) => Ok(Some(Vec::new())),
            (Kind::Accept, false) => {
                local
                    .qp
                    .connect(&Endpoint::from_bytes(&message.endpoint)?, &local.options)?;
                self.stream.send(&Message::new(Kind::Ready, &[]))?;
                Ok(Some(message.private_data.to_vec()))
            }
            (Kind::Reject, false) => Err(ConnectError::rejected(
                &message.private_data[..REJECT_DATA_SIZE],
            )),
            (Kind::Apart, false) => {
                let message = "the two emulated devices are on different networks; \
                    InfiniBand ones reach only each other, within one process, so emulate mlx5 on both sides";
                Err(Error::new(ErrorKind::Unreachable, message).into())
            }
            _ => Err(stranger().into()),
        }
    }

    fn has_ended(&mut self) -> Result<bool> {
        Ok(!matches!(self.stream.receive(), Ok(Arrival::Nothing)))
    }

    fn end(&mut self) {
        // It fails if the peer has closed first.
        let _ = self.stream.socket.shutdown(Shutdown::Both);
    }
}

impl AsFd for Exchange {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

/// A TCP listener, and the streams on which no request has come yet.
#[derive(Debug)]
pub(super) struct Listening {
    socket: TcpListener,
    address: SocketAddr,
    device: Device,
    network: u32,
    silent: Watched<Stream>,
}

impl Listening {
    pub(super) fn new(device: &Device, mut address: SocketAddr) -> Result<Self> {
        let reach = Reach::of(device)?;
        // "Every address" means every one at which the device can be reached.
        if address.ip().is_unspecified() && !reach.beyond_this_machine {
            address.set_ip(match address.ip() {
                IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            });
        }
        let socket = TcpListener::bind(address).map_err(from_io)?;
        socket.set_nonblocking(true).map_err(from_io)?;
        Ok(Self {
            address: socket.local_addr().map_err(from_io)?,
            device: device.clone(),
            network: reach.network,
            silent: Watched::new(socket.as_fd())?,
            socket,
        })
    }

    fn admit(&self, mut stream: Stream, request: &Message) -> Result<(Route, Vec<u8>)> {
        if request.network != self.network {
            stream.send(&Message::new(Kind::Apart, &[]))?;
            return Err(stranger());
        }
        let requester = Some(Endpoint::from_bytes(&request.endpoint)?);
        let route = Exchange {
            stream,
            network: self.network,
            requester,
        }
        .into_route(&self.device)?;
        Ok((route, request.private_data[..REQUEST_DATA_SIZE].to_vec()))
    }
}

impl Acceptor for Listening {
    fn local_addr(&self) -> SocketAddr {
        self.address
    }

    fn next_request(&mut self) -> Result<Option<(Route, Vec<u8>)>> {
        loop {
            while let Some((stream, request)) = self.silent.take(read_request) {
                if let Ok(admitted) = self.admit(stream, &request) {
                    return Ok(Some(admitted));
                }
            }
            match self.socket.accept() {
                Ok((socket, _)) => self.silent.add(Stream::new(socket)?)?,
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(cause) => return Err(from_io(cause)),
            }
        }
    }
}

impl AsFd for Listening {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.silent.as_fd()
    }
}

fn read_request(stream: &mut Stream) -> Result<Option<Box<Message>>> {
    match stream.receive()? {
        Arrival::Nothing => Ok(None),
        Arrival::Message(message) if message.kind == Kind::Request => Ok(Some(message)),
        Arrival::Message(_) | Arrival::End => Err(stranger()),
    }
}
