//! Connecting by IP address. The same scenarios run on emulated devices and through the kernel.

#[cfg(feature = "tokio")]
mod futures;
mod kernel;
mod manager;
mod released;
mod scenarios;
#[path = "../support/mod.rs"]
mod support;

use std::net::IpAddr;

use uverbs::cm::{Listener, Options};
use uverbs::emulator::{Emulator, Model};
use uverbs::memory::BufMut;
use uverbs::{CompletionQueue, Device, QueuePair};

use support::PATIENCE;

/// Where a scenario takes place.
struct Site {
    server: Options,
    client: Options,
    ip: IpAddr,
}

impl Site {
    fn new(server: &Device, client: &Device, ip: [u8; 4]) -> Self {
        let on = |device| Options::new().device(device).timeout(PATIENCE);
        Self {
            server: on(server),
            client: on(client),
            ip: ip.into(),
        }
    }

    fn emulated(model: Model) -> Self {
        Self::new(&emulated(model), &emulated(model), [127, 0, 0, 1])
    }

    fn listen(&self) -> Listener {
        self.server.listen((self.ip, 0)).unwrap()
    }
}

fn emulated(model: Model) -> Device {
    Emulator::new(model).unwrap().device()
}

fn queues(device: &Device) -> (QueuePair, CompletionQueue) {
    let context = device.open().unwrap();
    let cq = context.cq_builder(512).own_channel().build().unwrap();
    (context.alloc_pd().unwrap().create_qp(&cq).unwrap(), cq)
}

fn post_recv(qp: &mut QueuePair) {
    let buffer = qp.pd().alloc_buf(64).unwrap();
    qp.post_recv(0, buffer).unwrap();
}

/// The next message. Sends that complete meanwhile must have succeeded.
fn receive(cq: &mut CompletionQueue) -> Vec<u8> {
    loop {
        let mut completion = cq.wait(PATIENCE).unwrap();
        completion.check().unwrap();
        if completion.operation().is_recv() {
            return completion.take::<BufMut>().unwrap().to_vec();
        }
    }
}
