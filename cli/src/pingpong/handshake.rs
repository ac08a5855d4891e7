//! The stock ping-pongs' TCP handshake: the client greets, the server gets ready and greets, and
//! the client says "done".

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::greeting::Greeting;

const DONE: &[u8] = b"done\0";

/// Listens on `port` of every address, or of the loopback address alone.
pub(super) fn listen(port: u16, loopback_only: bool) -> Result<TcpListener> {
    let listener = if loopback_only {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port))
    } else {
        // The IPv6 socket takes IPv4 clients as well, on a machine that has IPv6 at all.
        let addresses: [SocketAddr; 2] = [
            (Ipv6Addr::UNSPECIFIED, port).into(),
            (Ipv4Addr::UNSPECIFIED, port).into(),
        ];
        TcpListener::bind(&addresses[..])
    };
    listener.with_context(|| format!("cannot listen on TCP port {port} (-p picks another)"))
}

/// Waits for one client, and calls `get_ready` with its greeting before answering.
pub(super) fn serve(
    listener: TcpListener,
    local: &Greeting,
    timeout: Duration,
    get_ready: impl FnOnce(&Greeting) -> Result<()>,
) -> Result<Greeting> {
    let (stream, _) = listener.accept().context("cannot accept a client")?;
    drop(listener);
    let mut peer = Peer { stream, timeout };
    let remote = peer.read_greeting()?;
    get_ready(&remote)?;
    peer.write(&local.encode())?;
    let last = peer.read(DONE.len())?;
    ensure!(
        last == DONE,
        "the peer ended the handshake with \"{}\", not \"done\"",
        last.escape_ascii()
    );
    Ok(remote)
}

/// Greets the server, and returns its greeting.
pub(super) fn call(host: &str, port: u16, local: &Greeting, timeout: Duration) -> Result<Greeting> {
    let mut peer = Peer {
        stream: connect(host, port, timeout)?,
        timeout,
    };
    peer.write(&local.encode())?;
    let remote = peer.read_greeting()?;
    peer.write(DONE)?;
    Ok(remote)
}

fn connect(host: &str, port: u16, timeout: Duration) -> Result<TcpStream> {
    let addresses = (host, port)
        .to_socket_addrs()
        .with_context(|| format!("cannot resolve '{host}'"))?;
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for address in addresses {
        match TcpStream::connect_timeout(&address, timeout) {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    bail!(
        "cannot connect to {host} port {port}: {failure}; start the server first, with the same -p"
    )
}

struct Peer {
    stream: TcpStream,
    timeout: Duration,
}

impl Peer {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream
            .write_all(bytes)
            .context("the peer left during the handshake")
    }

    fn read_greeting(&mut self) -> Result<Greeting> {
        let bytes = self.read(Greeting::LEN)?;
        Greeting::decode(&bytes).with_context(|| {
            format!(
                "the peer is not a ping-pong: its handshake began with \"{}\"",
                bytes.escape_ascii()
            )
        })
    }

    /// Reads `len` bytes within one timeout, however slowly they trickle in.
    fn read(&mut self, len: usize) -> Result<Vec<u8>> {
        let deadline = Instant::now() + self.timeout;
        let (mut bytes, mut filled) = (vec![0; len], 0);
        while filled < len {
            let left = deadline.saturating_duration_since(Instant::now());
            ensure!(
                !left.is_zero(),
                "the peer sent only {filled} of {len} bytes of the handshake in {} s",
                self.timeout.as_secs()
            );
            self.stream.set_read_timeout(Some(left))?;
            match self.stream.read(&mut bytes[filled..]) {
                Ok(0) => bail!("the peer hung up after {filled} of {len} bytes of the handshake"),
                Ok(count) => filled += count,
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                    ) => {}
                Err(error) => return Err(error).context("the peer left during the handshake"),
            }
        }
        Ok(bytes)
    }
}
