//! The two roles. The client serves each round, and the server sends the same bytes back.

use std::time::Instant;

use anyhow::Result;

use super::mailbox::{Tray, WORD};
use super::options::Args;
use super::pattern;
use super::report::Meter;
use super::station::{Arrival, Station};

/// A connected end, in either role.
pub(super) struct Player<'a> {
    station: Station<'a>,
    size: usize,
    check: bool,
    /// Whether the peer is in this process. Each round then changes every byte, so that the inbox
    /// needs no poison.
    loopback: bool,
    /// What the current round's message should hold, padded to whole words.
    expected: Vec<u8>,
    /// A copy of the inbox, padded likewise. Empty unless checking.
    received: Vec<u8>,
    /// When the last message left.
    sent: Option<Instant>,
}

impl<'a> Player<'a> {
    pub(super) fn new(station: Station<'a>, args: &Args) -> Result<Self> {
        let (size, check) = (args.size(), args.check());
        let mut expected = vec![0; size.next_multiple_of(WORD)];
        pattern::fill_plain(&mut expected);
        station.mailbox().write(Tray::Outbox, &expected)?;
        if args.loopback {
            pattern::fill(&mut expected, 0);
        }
        let received = vec![0; if check { expected.len() } else { 0 }];
        Ok(Self {
            station,
            size,
            check,
            loopback: args.loopback,
            expected,
            received,
            sent: None,
        })
    }

    /// The client's first half of a round.
    pub(super) fn serve(&mut self, round: u32) -> Result<()> {
        if self.check {
            self.expect(round);
            self.station.mailbox().write(Tray::Outbox, &self.expected)?;
        }
        self.send(Tray::Outbox)
    }

    /// The client's second half.
    pub(super) fn catch(&mut self, meter: &mut Meter) -> Result<()> {
        let arrival = self.station.receive()?;
        self.record(arrival, meter);
        if self.check {
            self.read_inbox()?;
            self.compare()?;
            if !self.loopback {
                self.poison_inbox()?;
            }
        }
        Ok(())
    }

    /// The server's round.
    pub(super) fn echo(&mut self, round: u32, meter: Option<&mut Meter>) -> Result<()> {
        let arrival = self.station.receive()?;
        if let Some(meter) = meter {
            self.record(arrival, meter);
        }
        if !self.check {
            return self.send(Tray::Inbox);
        }
        self.read_inbox()?;
        if self.loopback || !pattern::is_plain(&self.received[..self.size]) {
            self.expect(round);
            self.compare()?;
        }
        if self.loopback {
            return self.send(Tray::Inbox);
        }
        self.station.mailbox().write(Tray::Outbox, &self.received)?;
        self.poison_inbox()?;
        self.send(Tray::Outbox)
    }

    /// Waits until the last message has left.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.station.finish_sending()
    }

    /// Works out the next round's message.
    fn expect(&mut self, round: u32) {
        match self.loopback {
            true => pattern::advance(&mut self.expected),
            false => pattern::fill(&mut self.expected, round),
        }
    }

    fn send(&mut self, tray: Tray) -> Result<()> {
        self.sent = Some(self.station.send(tray)?);
        Ok(())
    }

    fn record(&self, arrival: Arrival, meter: &mut Meter) {
        meter.record(self.sent.map(|sent| arrival.time - sent), arrival.timestamp);
    }

    fn read_inbox(&mut self) -> uverbs::Result<()> {
        self.station.mailbox().read(Tray::Inbox, &mut self.received)
    }

    fn compare(&self) -> Result<()> {
        pattern::compare(&self.received[..self.size], &self.expected[..self.size])
    }

    fn poison_inbox(&mut self) -> uverbs::Result<()> {
        self.received.fill(pattern::POISON);
        self.station.mailbox().write(Tray::Inbox, &self.received)
    }
}
