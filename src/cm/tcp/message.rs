//! The messages of the TCP exchange, which docs/connecting.md describes, and their stream.

use std::io::{ErrorKind as IoKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};

use uverbs_abi::cm::ACCEPT_DATA_SIZE;
use zerocopy::big_endian::U32;
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use crate::cm::error::{from_io, peer_gave_up};
use crate::{Endpoint, Error, ErrorKind, Result};

/// The protocol's name and version.
const MAGIC: [u8; 7] = *b"uverbs1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub(super) enum Kind {
    Request = 1,
    Accept = 2,
    Reject = 3,
    Ready = 4,
    /// The two devices are not on one network.
    Apart = 5,
}

#[derive(Debug, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Message {
    magic: [u8; MAGIC.len()],
    pub(super) kind: Kind,
    pub(super) network: U32,
    pub(super) endpoint: [u8; Endpoint::ENCODED_LEN],
    pub(super) private_data: [u8; ACCEPT_DATA_SIZE],
}

impl Message {
    pub(super) fn new(kind: Kind, data: &[u8]) -> Self {
        let mut private_data = [0; ACCEPT_DATA_SIZE];
        private_data[..data.len()].copy_from_slice(data);
        Self {
            magic: MAGIC,
            kind,
            network: U32::ZERO,
            endpoint: [0; _],
            private_data,
        }
    }
}

/// What a stream has for its reader.
#[derive(Debug)]
pub(super) enum Arrival {
    Nothing,
    Message(Box<Message>),
    End,
}

/// A non-blocking stream of messages.
#[derive(Debug)]
pub(super) struct Stream {
    pub(super) socket: TcpStream,
    partial: Vec<u8>,
}

impl Stream {
    pub(super) fn new(socket: TcpStream) -> Result<Self> {
        socket
            .set_nonblocking(true)
            .and_then(|()| socket.set_nodelay(true))
            .map_err(from_io)?;
        Ok(Self {
            socket,
            partial: Vec::new(),
        })
    }

    /// Each side sends two messages at most, so there is always room.
    pub(super) fn send(&mut self, message: &Message) -> Result<()> {
        self.socket
            .write_all(message.as_bytes())
            .map_err(|_| peer_gave_up())
    }

    pub(super) fn receive(&mut self) -> Result<Arrival> {
        let missing = size_of::<Message>() - self.partial.len();
        let result = (&self.socket)
            .take(missing as u64)
            .read_to_end(&mut self.partial);
        if self
            .partial
            .iter()
            .zip(MAGIC)
            .any(|(byte, wanted)| *byte != wanted)
        {
            return Err(stranger());
        }
        if self.partial.len() == size_of::<Message>() {
            let message = Message::try_read_from_bytes(&self.partial).map_err(|_| stranger())?;
            self.partial.clear();
            return Ok(Arrival::Message(Box::new(message)));
        }
        let is_open = result.is_err_and(|cause| cause.kind() == IoKind::WouldBlock);
        Ok(if is_open {
            Arrival::Nothing
        } else {
            Arrival::End
        })
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

pub(super) fn stranger() -> Error {
    Error::new(
        ErrorKind::InvalidData,
        "the peer is not a uverbs program on an emulated device",
    )
}
