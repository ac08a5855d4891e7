//! The stage between knowing the device and having a connection, on either side.

use std::net::SocketAddr;

use uverbs_abi::cm::{ACCEPT_DATA_SIZE, REJECT_DATA_SIZE, REQUEST_DATA_SIZE};

use super::connection::Queues;
use super::error::within;
use super::local::Local;
use super::route::Route;
use super::{ConnectError, Connection, Handshake, Options};
use crate::{Device, Error, ErrorKind, Level, QpControl, Rc, Result};

/// The way to a listener that has not been asked yet, from [`resolve`](super::resolve).
///
/// ```
/// # use uverbs::{cm, emulator::{Emulator, Model}};
/// # let options = cm::Options::new().device(&Emulator::new(Model::Mlx5)?.device());
/// # let mut listener = options.listen("127.0.0.1:0")?;
/// # let address = listener.local_addr();
/// # std::thread::spawn(move || listener.accept());
/// let outgoing = options.resolve(address)?;
/// let context = outgoing.device().open()?;
/// let (pd, cq) = (context.alloc_pd()?, context.create_cq(256)?);
/// let mut qp = pd.create_qp(&cq)?;
/// qp.post_recv(0, pd.alloc_buf(4096)?)?;
/// let connection = outgoing.connect(&qp, b"version 2")?;
/// # Ok::<(), uverbs::Error>(())
/// ```
#[derive(Debug)]
pub struct Outgoing {
    route: Route,
    options: Options,
}

impl Outgoing {
    pub(super) fn new(route: Route, options: Options) -> Self {
        Self { route, options }
    }

    /// The device on which the queue pair must be made.
    pub fn device(&self) -> &Device {
        &self.route.device
    }

    /// The listener's address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.route.peer_addr
    }

    /// Asks for a connection to a new `qp`, with up to 56 bytes of private data, and waits.
    ///
    /// # Errors
    ///
    /// As for [`start`](Self::start) and [`Handshake::wait`].
    #[doc(alias = "rdma_connect")]
    pub fn connect<L: Level>(
        self,
        qp: &QpControl<Rc, L>,
        private_data: &[u8],
    ) -> Result<Connection, ConnectError> {
        self.start(qp, private_data)?.wait()
    }

    /// Like [`connect`](Self::connect), without waiting.
    ///
    /// # Errors
    ///
    /// If the data is too long, or `qp` is on another device or has been connected.
    pub fn start<L: Level>(
        mut self,
        qp: &QpControl<Rc, L>,
        private_data: &[u8],
    ) -> Result<Handshake> {
        check_size(private_data, REQUEST_DATA_SIZE)?;
        let local = enlist(qp, &self.route, &self.options)?;
        let doing = format!("cannot connect to {}", self.route.peer_addr);
        self.route
            .exchange
            .request(&local, private_data)
            .map_err(|cause| within(&doing, &cause))?;
        Ok(Handshake::new(
            Connection::new(self.route, local, Vec::new()),
            doing,
            self.options.timeout,
        ))
    }

    pub(super) fn start_with_defaults(self) -> Result<(Queues, Handshake)> {
        let queues = Queues::new(self.device())?;
        let handshake = self.start(&queues.qp, &[])?;
        Ok((queues, handshake))
    }
}

/// A peer's request for a connection, from a [`Listener`](super::Listener). Dropping it rejects it.
///
/// ```
/// # use uverbs::{cm, emulator::{Emulator, Model}};
/// # let options = cm::Options::new().device(&Emulator::new(Model::Mlx5)?.device());
/// # let mut listener = options.listen("127.0.0.1:0")?;
/// # let address = listener.local_addr();
/// # std::thread::spawn(move || options.connect(address));
/// let incoming = listener.wait(None)?;
/// if incoming.private_data().starts_with(b"version 2") {
///     let context = incoming.device().open()?;
///     let cq = context.create_cq(256)?;
///     let qp = context.alloc_pd()?.create_qp(&cq)?;
///     let connection = incoming.accept(&qp, b"welcome")?;
/// } else {
///     incoming.reject(b"too old")?;
/// }
/// # Ok::<(), uverbs::Error>(())
/// ```
#[derive(Debug)]
pub struct Incoming {
    route: Route,
    private_data: Vec<u8>,
    options: Options,
}

impl Incoming {
    pub(super) fn new(route: Route, private_data: Vec<u8>, options: Options) -> Self {
        Self {
            route,
            private_data,
            options,
        }
    }

    /// The device on which the request arrived, and the queue pair must be made.
    pub fn device(&self) -> &Device {
        &self.route.device
    }

    /// The peer's address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.route.peer_addr
    }

    /// What the peer sent with its request, padded with zeros to 56 bytes: the length doesn't travel.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Connects a new `qp`, answers with up to 196 bytes of private data, and waits until the
    /// peer is ready too.
    ///
    /// # Errors
    ///
    /// As for [`start`](Self::start) and [`Handshake::wait`].
    #[doc(alias = "rdma_accept")]
    pub fn accept<L: Level>(
        self,
        qp: &QpControl<Rc, L>,
        private_data: &[u8],
    ) -> Result<Connection> {
        Ok(self.start(qp, private_data)?.wait()?)
    }

    /// Like [`accept`](Self::accept), without waiting.
    ///
    /// # Errors
    ///
    /// If the data is too long, `qp` is on another device or has been connected, or the peer has
    /// given up. The request is then rejected.
    pub fn start<L: Level>(self, qp: &QpControl<Rc, L>, private_data: &[u8]) -> Result<Handshake> {
        check_size(private_data, ACCEPT_DATA_SIZE)?;
        let local = enlist(qp, &self.route, &self.options)?;
        let doing = format!("cannot accept {}", self.route.peer_addr);
        let mut connection = Connection::new(self.route, local, self.private_data);
        connection
            .accept(private_data)
            .map_err(|cause| within(&doing, &cause))?;
        Ok(Handshake::new(connection, doing, self.options.timeout))
    }

    /// Refuses the request, with up to 148 bytes of private data.
    ///
    /// # Errors
    ///
    /// If the data is too long. The request is then rejected without it.
    #[doc(alias = "rdma_reject")]
    pub fn reject(mut self, private_data: &[u8]) -> Result<()> {
        check_size(private_data, REJECT_DATA_SIZE)?;
        self.route.exchange.reject(private_data);
        Ok(())
    }
}

fn check_size(private_data: &[u8], limit: usize) -> Result<()> {
    Error::check_limit(
        "the size of the private data",
        private_data.len() as u64,
        limit as u64,
    )
}

/// Checks that `qp` can be connected along `route`.
fn enlist<L: Level>(qp: &QpControl<Rc, L>, route: &Route, options: &Options) -> Result<Local> {
    let local = Local {
        qp: Box::new(qp.clone()),
        options: options.qp,
        resets: qp.resets()?,
    };
    let (own, needed) = (qp.pd().context().device(), &route.device);
    if own != needed {
        let message = format!(
            "the queue pair is on {} ({}), but the way to {} is through {} ({})",
            own.name(),
            own.guid(),
            route.peer_addr,
            needed.name(),
            needed.guid(),
        );
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    if local.qp.is_engaged()? {
        let message = "the queue pair has been connected: reset it, or make a new one";
        return Err(Error::new(ErrorKind::InvalidState, message));
    }
    Ok(local)
}
