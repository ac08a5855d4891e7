//! The queues whose doorbells a program stores itself, and ringing them from their records.

use super::Hca;
use super::queues::FileId;
use crate::hca::{Doorbell, Target};
use crate::mlx5::CqRing;
use crate::transport::{State, Transport};

impl Hca {
    /// From now on, [`ring_watched`](Self::ring_watched) rings `target` through that register.
    pub(super) fn watch(&mut self, target: Target, doorbell: Doorbell) -> Option<()> {
        match target {
            Target::Work(number) => self.qps.get_mut(&number)?.front.watched = Some(doorbell),
            Target::Completion(number) => {
                let cq = self.cqs.get_mut(&number)?;
                if cq.front.watched.replace(doorbell).is_none() {
                    cq.ring.downcast::<CqRing>()?.clear_recorded_request();
                }
            }
        }
        Some(())
    }

    /// Rings each watched queue of `file`. A doorbell that repeats an earlier one does nothing.
    pub(super) fn ring_watched(&mut self, transport: &mut Transport, file: FileId) {
        // The record of a queue pair that has just been reset still holds its old counter.
        let is_live = |number| (transport.query(number)).is_some_and(|qp| qp.state != State::Reset);
        let sends = (self.qps.iter())
            .filter(|&(&number, qp)| qp.front.file == file && is_live(number))
            .filter_map(|(&number, qp)| Some((Target::Work(number), qp.front.watched?)));
        let requests = (self.cqs.iter_mut())
            .filter(|(_, cq)| cq.front.file == file)
            .filter_map(|(&number, cq)| {
                let mut doorbell = cq.front.watched?;
                doorbell.value = cq.ring.downcast::<CqRing>()?.recorded_request(number)?;
                Some((Target::Completion(number), doorbell))
            });
        for (target, doorbell) in requests.chain(sends).collect::<Vec<_>>() {
            self.ring(transport, target, doorbell);
        }
    }
}
