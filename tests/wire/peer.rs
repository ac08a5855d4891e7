//! A second process for a test: this binary again, running the same test, with a socket between.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use uverbs::memory::RemoteBuf;
use uverbs::{ConnectOptions, Endpoint, QueuePair};

use crate::PATIENCE;

const ROLE: &str = "WIRE_TEST_CHILD";

/// The other process, as either of the two sees it. A child is killed when this is dropped.
pub(crate) struct Peer {
    socket: UnixStream,
    child: Option<Child>,
}

impl Peer {
    /// In the parent, starts a child. In the child, gives the parent.
    pub(crate) fn start() -> Self {
        let (socket, child) = if env::var_os(ROLE).is_some() {
            let socket = io::stdin().as_fd().try_clone_to_owned().unwrap();
            (UnixStream::from(socket), None)
        } else {
            let (ours, theirs) = UnixStream::pair().unwrap();
            let child = Command::new(env::current_exe().unwrap())
                .args(["--include-ignored", "--nocapture", "--exact"])
                .arg(thread::current().name().unwrap())
                .env(ROLE, "1")
                .stdin(OwnedFd::from(theirs))
                .stdout(Stdio::null())
                .spawn();
            (ours, Some(child.unwrap()))
        };
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket, child }
    }

    /// Whether the other process is the child, and so the caller the parent.
    pub(crate) fn is_child(&self) -> bool {
        self.child.is_some()
    }

    pub(crate) fn tell(&self, bytes: &[u8]) {
        (&self.socket).write_all(bytes).unwrap();
    }

    pub(crate) fn hear(&self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        (&self.socket).read_exact(&mut bytes).unwrap();
        bytes
    }

    pub(crate) fn swap(&self, bytes: &[u8]) -> Vec<u8> {
        self.tell(bytes);
        self.hear(bytes.len())
    }

    pub(crate) fn barrier(&self) {
        self.swap(&[0]);
    }

    pub(crate) fn swap_endpoints(&self, own: Endpoint) -> Endpoint {
        Endpoint::from_bytes(&self.swap(&own.to_bytes())).unwrap()
    }

    pub(crate) fn swap_buffers(&self, own: RemoteBuf) -> RemoteBuf {
        RemoteBuf::from_bytes(&self.swap(&own.to_bytes())).unwrap()
    }

    /// Connects `qp` to the peer's, and returns once both are ready.
    pub(crate) fn connect(&self, qp: &QueuePair, options: &ConnectOptions) -> Endpoint {
        let endpoint = self.swap_endpoints(qp.endpoint().unwrap());
        qp.connect_with(&endpoint, options).unwrap();
        self.barrier();
        endpoint
    }

    /// In the child: stays until the parent has gone.
    pub(crate) fn idle(&self) {
        self.socket.set_read_timeout(None).unwrap();
        let _ = (&self.socket).read(&mut [0]);
    }

    /// Returns once the child has stopped.
    pub(crate) fn stop(&self) {
        kill_process(self.pid(), Signal::STOP).unwrap();
        waitpid(Some(self.pid()), WaitOptions::UNTRACED).unwrap();
    }

    pub(crate) fn resume(&self) {
        kill_process(self.pid(), Signal::CONT).unwrap();
    }

    fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().unwrap())
    }

    /// In the parent, waits for the child, which must succeed.
    pub(crate) fn finish(mut self) {
        if let Some(mut child) = self.child.take() {
            assert!(child.wait().unwrap().success());
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}
