//! A descriptor is registered with tokio once, however often it is awaited.

use std::collections::BTreeSet;
use std::fs;
use std::pin::pin;
use std::task::{Context, Waker};

use uverbs::emulator::{Emulator, Model};

use crate::isolation::isolated;

/// What the epoll instances of the process watch. tokio's token differs for each registration.
fn watched() -> BTreeSet<String> {
    let files = fs::read_dir("/proc/self/fdinfo").unwrap();
    let texts = files.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok());
    let all: String = texts.collect();
    let lines = all.lines().filter(|line| line.starts_with("tfd:"));
    lines.map(str::to_owned).collect()
}

fn start_and_cancel(future: impl Future) {
    let poll = pin!(future).poll(&mut Context::from_waker(Waker::noop()));
    assert!(poll.is_pending());
}

#[test]
fn waiting_again_registers_nothing() {
    isolated(&[], || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_io().build().unwrap();
        let _inside = runtime.enter();
        let emulator = Emulator::builder(Model::Mlx5).infiniband().build();
        let context = emulator.unwrap().open().unwrap();
        let mut cq = context.cq_builder(4).own_channel().build().unwrap();
        let (channel, events) = (context.create_channel().unwrap(), context.events().unwrap());
        let before = watched();
        let [first, second] = [(); 2].map(|()| {
            start_and_cancel(cq.wait_async());
            start_and_cancel(channel.wait_async());
            start_and_cancel(events.wait_async());
            watched()
        });
        assert_eq!((first.len(), &first), (before.len() + 3, &second));
    });
}
