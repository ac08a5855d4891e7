//! What an RC responder owes its peer, in order, and what it remembers for duplicates.

use std::collections::VecDeque;
use std::ops::Range;

use uverbs_abi::roce::{Body, Nak, Position, Span, Syndrome};

use crate::link::Lane;
use crate::transport::adapter::Access;
use crate::transport::attributes::State;
use crate::transport::context::{Context, Dropped, Quota};
use crate::transport::sequence;
use crate::transport::work::Event;

/// How many reads and atomics are remembered: more than any `max_dest_rd_atomic`.
const HISTORY: usize = 256;

/// The most replies that wait: those reads and atomics, with an acknowledgement between each two.
const BACKLOG: usize = 2 * HISTORY;

#[derive(Clone, Copy, Debug)]
enum Content {
    Acknowledgement(Syndrome),
    /// With the shared receive queue that an XRC request named.
    Read(Span, u32),
    Atomic(u64),
}

#[derive(Clone, Debug)]
struct Reply {
    sequences: Range<u64>,
    /// The first of them that has not been sent.
    next: u64,
    content: Content,
    msn: u32,
    repeated: bool,
}

#[derive(Debug, Default)]
pub(super) struct Replies {
    waiting: VecDeque<Reply>,
    history: VecDeque<Reply>,
    /// The message sequence number: how many messages have been executed.
    msn: u32,
}

impl Replies {
    pub(super) fn has_room(&self) -> bool {
        self.waiting.len() < BACKLOG
    }

    pub(super) fn count_message(&mut self) {
        self.msn = self.msn.wrapping_add(1);
    }

    /// Queues an ACK or a NAK. It covers a plain ACK just before it, and a NAK of the same packet.
    pub(super) fn acknowledge(&mut self, sequence: u64, syndrome: Syndrome) {
        if let Some(Reply {
            content: Content::Acknowledgement(last),
            next,
            ..
        }) = self.waiting.back()
        {
            if *next > sequence {
                return;
            }
            if *last == Syndrome::Ack || *next == sequence {
                self.waiting.pop_back();
            }
        }
        self.waiting
            .push_back(self.reply(sequence, 1, Content::Acknowledgement(syndrome)));
    }

    pub(super) fn answer_read(&mut self, sequence: u64, packets: u32, source: Span, srq: u32) {
        self.answer(sequence, packets, Content::Read(source, srq));
    }

    pub(super) fn answer_atomic(&mut self, sequence: u64, original: u64) {
        self.answer(sequence, 1, Content::Atomic(original));
    }

    /// Reads again, if the request is for the rest of one that was executed.
    pub(super) fn repeat_read(
        &mut self,
        context: &Context<'_>,
        sequence: u64,
        source: Span,
    ) -> Result<(), Dropped> {
        let earlier = self.recall(sequence)?;
        let Content::Read(whole, srq) = earlier.content else {
            return Err(Dropped);
        };
        let skipped = (sequence - earlier.sequences.start) * u64::from(context.mtu());
        if source.key != whole.key
            || source.address != whole.address.wrapping_add(skipped)
            || skipped + u64::from(source.length) > whole.length.into()
        {
            return Err(Dropped);
        }
        let packets = sequence::packets(source.length, context.mtu());
        self.repeat(Reply {
            msn: earlier.msn,
            ..self.reply(sequence, packets, Content::Read(source, srq))
        })
    }

    /// Sends the saved result of an atomic again.
    pub(super) fn repeat_atomic(&mut self, sequence: u64) -> Result<(), Dropped> {
        match self.recall(sequence)? {
            earlier @ Reply {
                content: Content::Atomic(_),
                ..
            } => self.repeat(earlier),
            _ => Err(Dropped),
        }
    }

    /// Sends what one turn and the lane allow, and says whether more could follow at once.
    pub(super) fn send(&mut self, context: &mut Context<'_>) -> bool {
        let mut quota = Quota::TURN;
        while let Some(reply) = self.waiting.front_mut() {
            if quota.is_spent() {
                return true;
            }
            let mut packets = 1;
            if let Content::Read(..) = reply.content {
                let peer = context.peer();
                let lane = context.link.lane(peer);
                // On a lossy lane the requester's window has room for what it asked for.
                if lane != Lane::Lossy && !context.admit(peer, lane) {
                    break;
                }
                packets = u64::from(context.train(lane)).min(reply.sequences.end - reply.next);
            }
            quota.spend(packets as usize * context.mtu() as usize);
            if reply.send_next(context, packets) {
                if reply.next == reply.sequences.end {
                    self.waiting.pop_front();
                }
            } else if context.adapter.awaits_pages(context.qp, None) {
                return false;
            } else if reply.repeated {
                // A stale duplicate may outlive its key, and must not end the connection.
                self.waiting.pop_front();
            } else {
                let failed = reply.next;
                self.waiting.clear();
                self.acknowledge(failed, Syndrome::Nak(Nak::RemoteAccess));
                context.adapter.report(context.qp, Event::AccessViolation);
                context.attributes.state = State::Error;
            }
        }
        false
    }

    fn reply(&self, first: u64, packets: u32, content: Content) -> Reply {
        Reply {
            sequences: first..first + u64::from(packets),
            next: first,
            content,
            msn: self.msn,
            repeated: false,
        }
    }

    fn answer(&mut self, sequence: u64, packets: u32, content: Content) {
        self.count_message();
        let reply = self.reply(sequence, packets, content);
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(reply.clone());
        self.waiting.push_back(reply);
    }

    fn recall(&self, sequence: u64) -> Result<Reply, Dropped> {
        self.history
            .iter()
            .rfind(|reply| reply.sequences.contains(&sequence))
            .cloned()
            .ok_or(Dropped)
    }

    /// Queues a reply again, in its place by sequence number and instead of any unfinished copy.
    fn repeat(&mut self, reply: Reply) -> Result<(), Dropped> {
        self.waiting.retain(|waiting| {
            matches!(waiting.content, Content::Acknowledgement(_))
                || waiting.sequences.end != reply.sequences.end
                || waiting.next < reply.next
        });
        if !self.has_room() {
            return Err(Dropped);
        }
        let place = self
            .waiting
            .iter()
            .position(|waiting| waiting.next >= reply.next);
        self.waiting.insert(
            place.unwrap_or(self.waiting.len()),
            Reply {
                repeated: true,
                ..reply
            },
        );
        Ok(())
    }
}

impl Reply {
    /// Sends the next `packets`, unless the memory to be read is no longer accessible.
    fn send_next(&mut self, context: &mut Context<'_>, packets: u64) -> bool {
        let msn = self.msn;
        match self.content {
            Content::Acknowledgement(syndrome) => {
                context.send(&context.header(self.next, Body::Acknowledge { syndrome, msn }));
            }
            Content::Atomic(original) => {
                context.send(&context.header(self.next, Body::AtomicAcknowledge { original, msn }));
            }
            Content::Read(source, srq) => {
                let Range { start, end } = self.sequences;
                let reach = self.next + packets;
                let position = Position::new(self.next == start, reach == end);
                let header = context.header(self.next, Body::ReadResponse { position, msn });
                let [from, to] = [self.next, reach].map(|sequence| {
                    let offset = (sequence - start) * u64::from(context.mtu());
                    offset.min(source.length.into()) as u32
                });
                let path = context.attributes.path;
                if context.select_srq(srq).is_err()
                    || context
                        .send_gathered(path, &header, Access::RemoteRead, &[source], from..to)
                        .is_err()
                {
                    return false;
                }
            }
        }
        context.port.counters.retransmitted += if self.repeated { packets } else { 0 };
        self.next += packets;
        true
    }
}
