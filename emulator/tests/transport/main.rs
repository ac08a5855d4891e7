//! The transport under a clock and a link that the tests control, and the links under threads.

mod hostile;
mod links;
mod lossless;
mod reliable;
mod rig;
mod states;
mod unreliable;

use uverbs_emulator::transport::{Attributes, Extra, Operation, Remote, State};

use rig::{End, KEY, QP};

const SEND: Operation = Operation::Send(Extra::None);

fn remote(address: u64) -> Remote {
    Remote { rkey: KEY, address }
}

impl End {
    fn state(&self) -> State {
        self.transport
            .query(QP)
            .expect("the queue pair exists")
            .state
    }

    fn change(&mut self, change: impl FnOnce(&mut Attributes)) {
        let mut attributes = self.transport.query(QP).expect("the queue pair exists");
        change(&mut attributes);
        self.transport.modify(QP, attributes);
    }

    fn fill(&mut self, seed: u64) {
        fastrand::Rng::with_seed(seed).fill(&mut self.mock.memory);
    }
}
