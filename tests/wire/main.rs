//! The emulator's links: under faults and load, between processes, against noise, and against rxe.

mod capture;
mod datagrams;
mod faults;
mod kernel;
mod load;
mod local;
mod namespace;
mod noise;
mod peer;
mod processes;
#[path = "../support/mod.rs"]
mod support;

use uverbs::memory::{Access, RemoteBuf, VolatileBuf};
use uverbs::{
    Completion, CompletionQueue, ConnectOptions, Device, Payload, QueuePair, Rc, Request, Safe,
};

use support::{PATIENCE, eventually, pattern};

/// A reliable queue pair on a device of its own.
struct End {
    qp: QueuePair,
    cq: CompletionQueue,
}

impl End {
    fn new(device: &Device) -> Self {
        let context = device.open().unwrap();
        let cq = context.cq_builder(1024).own_channel().build().unwrap();
        Self {
            qp: context.alloc_pd().unwrap().create_qp(&cq).unwrap(),
            cq,
        }
    }

    fn pair(one: &Device, other: &Device, options: &ConnectOptions) -> (Self, Self) {
        let (a, b) = (Self::new(one), Self::new(other));
        a.qp.connect_with(&b.qp.endpoint().unwrap(), options)
            .unwrap();
        b.qp.connect_with(&a.qp.endpoint().unwrap(), options)
            .unwrap();
        (a, b)
    }

    /// Zeros that the peer may do anything to, and its name for them.
    fn expose(&self, len: usize) -> (VolatileBuf, RemoteBuf) {
        let access = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let buffer = self.qp.pd().alloc_volatile(len, access).unwrap();
        let remote = buffer.remote(self.qp.pd()).unwrap();
        (buffer, remote)
    }

    fn next(&mut self) -> Completion {
        let completion = self.cq.wait(PATIENCE).unwrap();
        completion.check().unwrap();
        completion
    }

    fn run<P: Payload<Safe>>(&mut self, request: Request<'_, Rc, P>) -> Completion {
        self.qp.post_send(request).unwrap();
        self.next()
    }
}
