//! Reliable connections by IP address and port, as with sockets.
//!
//! Real devices go through the kernel's RDMA connection manager, and so reach any program that
//! uses `librdmacm`. Emulated devices go through the emulator's, by the same commands.
//!
//! [`connect`] and [`Listener::accept`] give a ready queue pair in one call:
//!
//! ```
//! use uverbs::{Request, cm};
//! # let device = uverbs::emulator::Emulator::new(uverbs::emulator::Model::Mlx5)?.device();
//!
//! let options = cm::Options::new().device(&device);
//! let mut listener = options.listen("127.0.0.1:0")?;
//! let address = listener.local_addr();
//! let server = std::thread::spawn(move || {
//!     let mut client = listener.accept()?;
//!     let buffer = client.qp.pd().alloc_buf(64)?;
//!     client.qp.post_recv(0, buffer)?;
//!     Ok::<_, uverbs::Error>(client.cq.wait(None)?.byte_len())
//! });
//!
//! let mut peer = options.connect(address)?;
//! peer.qp.post_send(Request::send(b"hello"))?;
//! assert_eq!(server.join().unwrap()?, 5);
//! # Ok::<(), uverbs::Error>(())
//! ```
//!
//! [`resolve`] and [`Listener::wait`] stop half-way, at an [`Outgoing`] or an [`Incoming`]. These
//! show the device, so that you can make the queue pair yourself, on your own domain, CQ and SRQ,
//! and post receives before the peer can send. They also carry private data, and can reject.

mod connection;
mod context;
mod error;
mod exchange;
mod handshake;
mod id;
mod listener;
mod local;
mod options;
mod pending;
mod route;
mod wait;

use std::net::ToSocketAddrs;

pub use connection::{Connection, Peer};
pub use error::ConnectError;
pub use handshake::Handshake;
pub use listener::Listener;
pub use options::Options;
pub use pending::{Incoming, Outgoing};

use crate::Result;

/// [`Options::listen`] with the defaults.
#[doc(alias = "rdma_listen")]
pub fn listen(address: impl ToSocketAddrs) -> Result<Listener> {
    Options::new().listen(address)
}

/// [`Options::connect`] with the defaults.
pub fn connect(address: impl ToSocketAddrs) -> Result<Peer> {
    Options::new().connect(address)
}

/// [`Options::connect_async`] with the defaults.
#[cfg(feature = "tokio")]
pub async fn connect_async(address: impl tokio::net::ToSocketAddrs) -> Result<Peer> {
    Options::new().connect_async(address).await
}

/// [`Options::resolve`] with the defaults.
#[doc(alias = "rdma_resolve_addr", alias = "rdma_resolve_route")]
pub fn resolve(address: impl ToSocketAddrs) -> Result<Outgoing> {
    Options::new().resolve(address)
}

/// [`Options::resolve_async`] with the defaults.
#[cfg(feature = "tokio")]
pub async fn resolve_async(address: impl tokio::net::ToSocketAddrs) -> Result<Outgoing> {
    Options::new().resolve_async(address).await
}
