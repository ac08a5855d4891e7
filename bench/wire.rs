//! The emulator's RoCEv2 link beside plain UDP sockets that move the same datagrams.
//!
//! Both run between this process and a copy of it, in alternating rounds, and both sleep while
//! they wait.

use std::error::Error;
use std::net::UdpSocket;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, io};

use uverbs::Request;
use uverbs::cm::{self, Peer};
use uverbs::emulator::{Emulator, Model};
use uverbs::memory::{Access, RemoteBuf, VolatileBuf};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Set in the copy, to the addresses of the first process.
const PARENT: &str = "WIRE_BENCH_PARENT";
const PATIENCE: Duration = Duration::from_secs(30);

const ROUNDS: usize = 21;
const TRIPS: u32 = 500;
const MESSAGE: usize = 64;
const BULK: usize = 16 << 20;

// What the emulator puts on the wire.
const MTU: usize = 4096;
const BTH_AND_ICRC: usize = 16;
const ACK: usize = BTH_AND_ICRC + 4;
const WINDOW: usize = 32;
const PACKETS_PER_ACK: usize = 16;

/// One process's end of something to measure. The leader starts each exchange.
trait Link {
    fn send(&mut self) -> Result;
    fn receive(&mut self) -> Result;
    fn stream(&mut self, leader: bool) -> Result;

    fn round_trips(&mut self, leader: bool) -> Result {
        for _ in 0..TRIPS {
            if leader {
                self.send()?;
            }
            self.receive()?;
            if !leader {
                self.send()?;
            }
        }
        Ok(())
    }
}

struct Emulated {
    peer: Peer,
    memory: VolatileBuf,
    remote: RemoteBuf,
}

impl Emulated {
    fn new(mut peer: Peer) -> Result<Self> {
        let memory = peer.qp.pd().alloc_volatile(BULK, Access::REMOTE_WRITE)?;
        let mut name = memory.remote(peer.qp.pd())?.to_bytes();
        for _ in 0..2 {
            peer.qp.post_recv(0, memory.slice(..MESSAGE)?)?;
        }
        peer.qp.post_send(Request::send(&name))?;
        let mut link = Self {
            peer,
            memory,
            remote: RemoteBuf::from_bytes(&name)?,
        };
        link.receive()?;
        link.memory.read_at(0, &mut name)?;
        link.remote = RemoteBuf::from_bytes(&name)?;
        Ok(link)
    }
}

impl Link for Emulated {
    fn send(&mut self) -> Result {
        // The plain side is not told of its acknowledgements either.
        let request = Request::send(&[0; MESSAGE]).unsignaled();
        Ok(self.peer.qp.post_send(request)?)
    }

    fn receive(&mut self) -> Result {
        loop {
            let completion = self.peer.cq.wait(PATIENCE)?;
            completion.check()?;
            if completion.operation().is_recv() {
                return Ok(self
                    .peer
                    .qp
                    .post_recv(0, self.memory.slice(BULK - MESSAGE..)?)?);
            }
        }
    }

    fn stream(&mut self, leader: bool) -> Result {
        if leader {
            self.peer.qp.post_send(Request::write_with_immediate(
                self.memory.clone(),
                self.remote,
                0,
            ))?;
        }
        self.receive()?;
        if leader { Ok(()) } else { self.send() }
    }
}

struct Plain {
    socket: UdpSocket,
    memory: Vec<u8>,
}

impl Plain {
    /// Takes datagrams until one that is an acknowledgement, or until one that is not.
    fn expect(&mut self, ack: bool, offset: usize) -> io::Result<()> {
        while (self
            .socket
            .recv(&mut self.memory[offset..][..MTU + BTH_AND_ICRC])?
            == ACK)
            != ack
        {}
        Ok(())
    }

    fn put(&self, offset: usize, size: usize) -> io::Result<()> {
        self.socket.send(&self.memory[offset..][..size]).map(drop)
    }
}

impl Link for Plain {
    fn send(&mut self) -> Result {
        Ok(self.put(0, MESSAGE + BTH_AND_ICRC)?)
    }

    fn receive(&mut self) -> Result {
        self.expect(false, 0)?;
        Ok(self.put(0, ACK)?)
    }

    fn stream(&mut self, leader: bool) -> Result {
        for packet in 0..BULK / MTU {
            if leader {
                if packet >= WINDOW && packet % PACKETS_PER_ACK == 0 {
                    self.expect(true, 0)?;
                }
                self.put(packet * MTU, MTU + BTH_AND_ICRC)?;
            } else {
                self.expect(false, packet * MTU)?;
                if (packet + 1) % PACKETS_PER_ACK == 0 {
                    self.put(0, ACK)?;
                }
            }
        }
        if leader { self.receive() } else { self.send() }
    }
}

/// The median times of the round trips and of the stream, on each link.
fn measure(mut links: [&mut dyn Link; 2], leader: bool) -> Result<[[Duration; 2]; 2]> {
    let mut times = [[[Duration::ZERO; ROUNDS]; 2]; 2];
    for round in 0..ROUNDS {
        for (link, [trips, stream]) in links.iter_mut().zip(&mut times) {
            let start = Instant::now();
            link.round_trips(leader)?;
            trips[round] = start.elapsed();
            link.stream(leader)?;
            stream[round] = start.elapsed() - trips[round];
        }
    }
    Ok(times.map(|link| link.map(|mut rounds| *rounds.select_nth_unstable(ROUNDS / 2).1)))
}

fn report([emulated, plain]: [[Duration; 2]; 2]) {
    let [ours, theirs] =
        [emulated, plain].map(|[trips, _]| trips.as_secs_f64() * 1e6 / f64::from(TRIPS));
    println!(
        "{:<28}{:>10}{:>11}{:>8}",
        "RoCEv2 link", "emulator", "plain UDP", "ratio"
    );
    println!(
        "{:<28}{ours:>10.1}{theirs:>11.1}{:>8.2}",
        "round trip, 64 bytes (µs)",
        ours / theirs
    );
    let [ours, theirs] =
        [emulated, plain].map(|[_, stream]| BULK as f64 / stream.as_secs_f64() / 1e6);
    println!(
        "{:<28}{ours:>10.0}{theirs:>11.0}{:>8.2}",
        "bandwidth, 16 MiB (MB/s)",
        ours / theirs
    );
}

fn main() -> Result {
    let options = cm::Options::new().device(&Emulator::new(Model::Mlx5)?.device());
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    socket.set_read_timeout(Some(PATIENCE))?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 4 << 20)?;
    let mut plain = Plain {
        socket,
        memory: vec![1; BULK + BTH_AND_ICRC],
    };

    if let Ok(parent) = env::var(PARENT) {
        let (listener, socket) = parent.split_once(' ').ok_or("two addresses")?;
        plain.socket.connect(socket)?;
        plain.send()?;
        let mut emulated = Emulated::new(options.connect(listener)?)?;
        measure([&mut emulated, &mut plain], false)?;
        return Ok(emulated.peer.connection.wait_disconnected(PATIENCE)?);
    }
    let mut listener = options.listen("127.0.0.1:0")?;
    let addresses = format!("{} {}", listener.local_addr(), plain.socket.local_addr()?);
    let mut copy = Command::new(env::current_exe()?)
        .env(PARENT, addresses)
        .spawn()?;
    plain
        .socket
        .connect(plain.socket.recv_from(&mut plain.memory)?.1)?;
    let mut emulated = Emulated::new(listener.accept()?)?;
    report(measure([&mut emulated, &mut plain], true)?);
    drop(emulated);
    copy.wait()?
        .success()
        .then_some(())
        .ok_or("the other process failed".into())
}
