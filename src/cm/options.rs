//! How to listen and connect, and the choice between the kernel and the emulator.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use super::error::within;
use super::route::{self, Listening};
use super::{ConnectError, Listener, Outgoing, Peer};
use crate::sys::printable;
use crate::{ConnectOptions, Device, Error, ErrorKind, Result};

/// How to [listen](Self::listen) or [connect](Self::connect).
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) device: Option<Device>,
    pub(super) timeout: Duration,
    pub(super) qp: ConnectOptions,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            device: None,
            timeout: Duration::from_secs(30),
            qp: ConnectOptions::default(),
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses this device and no other.
    ///
    /// By default the kernel picks one by its IP routes, unless `UVERBS_EMULATE` names devices:
    /// then the first of those is used.
    pub fn device(mut self, device: &Device) -> Self {
        self.device = Some(device.clone());
        self
    }

    /// The time allowed for resolving an address, and again for a handshake. The default is 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The queue pair's timers, retries, read depth, traffic class, hop limit and flow label. On a
    /// real device, the MTU and the service level come from the route.
    pub fn qp_options(mut self, options: ConnectOptions) -> Self {
        self.qp = options;
        self
    }

    /// Takes requests at a local address. Port 0 picks a free one.
    ///
    /// # Errors
    ///
    /// If the address is taken or belongs to no RDMA device, or the kernel has no connection manager.
    pub fn listen(&self, address: impl ToSocketAddrs) -> Result<Listener> {
        self.qp.check()?;
        let emulated = self.emulated_device()?;
        let addresses = look_up(address.to_socket_addrs())?;
        let listening = first_success("listen on", addresses, |address| {
            Listening::new(self.device.clone(), emulated.as_ref(), address)
        })?;
        Listener::new(listening, self.clone())
    }

    /// Connects a new queue pair, with a domain and a CQ of its own, to a listener.
    ///
    /// # Errors
    ///
    /// [`Rejected`](ErrorKind::Rejected) if nothing listens or the peer refuses,
    /// [`Unreachable`](ErrorKind::Unreachable) if no RDMA device leads there, and
    /// [`TimedOut`](ErrorKind::TimedOut).
    pub fn connect(&self, address: impl ToSocketAddrs) -> Result<Peer> {
        let mut failures = Failures::default();
        for address in look_up(address.to_socket_addrs())? {
            let Some(outgoing) = failures.note(self.resolve(address)) else {
                continue;
            };
            let (queues, handshake) = outgoing.start_with_defaults()?;
            if let Some(connection) = failures.note_refusal(handshake.wait())? {
                return Ok(queues.join(connection));
            }
        }
        Err(failures.first())
    }

    /// Finds the device and the way to a listener, without asking it for a connection yet.
    ///
    /// Of a name's addresses, the IPv4 ones are tried first.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect).
    pub fn resolve(&self, address: impl ToSocketAddrs) -> Result<Outgoing> {
        self.qp.check()?;
        let emulated = self.emulated_device()?;
        let start = Instant::now();
        let route = first_success("reach", look_up(address.to_socket_addrs())?, |address| {
            let left = self
                .timeout
                .saturating_sub(start.elapsed())
                .max(Duration::from_millis(1));
            route::resolve(self, emulated.as_ref(), address, left)
        })?;
        Ok(Outgoing::new(route, self.clone()))
    }

    fn emulated_device(&self) -> Result<Option<Device>> {
        let candidates = match &self.device {
            Some(device) => vec![device.clone()],
            None => crate::devices()?,
        };
        Ok(candidates.into_iter().find(Device::is_emulated))
    }
}

#[cfg(feature = "tokio")]
impl Options {
    /// [`connect`](Self::connect) as a future. Dropping it withdraws the request.
    pub async fn connect_async(&self, address: impl tokio::net::ToSocketAddrs) -> Result<Peer> {
        let mut failures = Failures::default();
        for address in look_up(tokio::net::lookup_host(address).await)? {
            let Some(outgoing) = failures.note(self.resolve_async(address).await) else {
                continue;
            };
            let (queues, handshake) = outgoing.start_with_defaults()?;
            if let Some(connection) = failures.note_refusal(handshake.wait_async().await)? {
                return Ok(queues.join(connection));
            }
        }
        Err(failures.first())
    }

    /// [`resolve`](Self::resolve) as a future. Like a name lookup, it runs on a blocking thread.
    pub async fn resolve_async(&self, address: impl tokio::net::ToSocketAddrs) -> Result<Outgoing> {
        let addresses = look_up(tokio::net::lookup_host(address).await)?;
        let options = self.clone();
        let task = tokio::task::spawn_blocking(move || options.resolve(&addresses[..]));
        task.await
            .map_err(|cause| Error::new(ErrorKind::Other, cause.to_string()))?
    }
}

fn look_up(found: io::Result<impl Iterator<Item = SocketAddr>>) -> Result<Vec<SocketAddr>> {
    let mut addresses: Vec<_> = found
        .map_err(|cause| {
            let kind = match cause.kind() {
                io::ErrorKind::InvalidInput => ErrorKind::InvalidInput,
                _ => ErrorKind::NotFound,
            };
            let cause = printable(cause.to_string().as_bytes());
            Error::new(
                kind,
                format!("cannot look up the address: {cause}; give HOST:PORT"),
            )
        })?
        .collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    Ok(addresses)
}

/// What went wrong with a name's addresses so far. The first one's error is the one that says most.
#[derive(Default)]
struct Failures(Option<Error>);

impl Failures {
    fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.0.get_or_insert(error)).ok()
    }

    /// Passes on every failure but that nothing listens.
    fn note_refusal<T>(&mut self, outcome: Result<T, ConnectError>) -> Result<Option<T>> {
        match outcome {
            Err(error) if error.found_no_listener() => Ok(self.note(Err(error.into()))),
            outcome => Ok(Some(outcome?)),
        }
    }

    fn first(self) -> Error {
        (self.0).unwrap_or_else(|| Error::new(ErrorKind::NotFound, "the name has no address"))
    }
}

fn first_success<T>(
    verb: &str,
    addresses: Vec<SocketAddr>,
    mut attempt: impl FnMut(SocketAddr) -> Result<T>,
) -> Result<T> {
    let mut failures = Failures::default();
    let found = addresses.into_iter().find_map(|address| {
        let explain = |cause| within(format_args!("cannot {verb} {address}"), &cause);
        failures.note(attempt(address).map_err(explain))
    });
    found.ok_or_else(|| failures.first())
}
