//! A port's link. It leads back to that port, so that no packet of a guest reaches the host.

use std::mem;
use std::time::Instant;

use uverbs_emulator::hca::{Front, Hca};
use uverbs_emulator::link::{Destination, Frame, Lane, Link, Signal};
use uverbs_emulator::transport::{Surroundings, Transport};

/// The most turns of the transport in one call. A message and its answer take three.
const TURNS: usize = 8;

enum Message {
    Frame(Frame),
    Signal(Destination, Signal),
}

/// What is on its way, in order. Nothing is lost.
#[derive(Default)]
pub(crate) struct Cable(Vec<Message>);

impl Link for Cable {
    fn lane(&mut self, _: Destination) -> Lane {
        Lane::Open
    }

    fn send(&mut self, frame: Frame) {
        self.0.push(Message::Frame(frame));
    }

    /// The port answers for any address, so that a timeout to one that nobody has counts too.
    fn signal(&mut self, to: Destination, signal: Signal) {
        self.0.push(Message::Signal(to, signal));
    }
}

impl Cable {
    /// Moves an adapter's traffic for a bounded time, and says when to be called again.
    ///
    /// `arrives` says whether a frame is for the port, and may fill in which of its addresses sent it.
    pub(crate) fn advance<F: Front>(
        &mut self,
        hca: &mut Hca<F>,
        transport: &mut Transport,
        now: Instant,
        arrives: impl Fn(&F, &mut Frame) -> bool,
    ) -> Option<Instant> {
        transport.expire(now);
        for _ in 0..TURNS {
            transport.run(&mut self.around(hca, now));
            if self.0.is_empty() && !transport.is_busy() {
                return transport.deadline();
            }
            for message in mem::take(&mut self.0) {
                match message {
                    Message::Signal(from, signal) => transport.signal(from, signal),
                    Message::Frame(mut frame) => {
                        if arrives(&hca.front, &mut frame) {
                            transport.receive(&mut self.around(hca, now), &frame);
                        }
                    }
                }
            }
        }
        Some(now)
    }

    fn around<'a, F: Front>(&'a mut self, hca: &'a mut Hca<F>, now: Instant) -> Surroundings<'a> {
        Surroundings {
            adapter: hca,
            link: self,
            now,
        }
    }
}
