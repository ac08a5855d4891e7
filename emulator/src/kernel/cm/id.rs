//! An identifier: its state and its options.
//!
//! It knows no other identifier and no file. Its events wait in `outbox`, and its timer in
//! `deadline`, for the manager to pick up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::rand::{GetRandomFlags, getrandom};
use uverbs_abi::cm::{self, ConnParam, Ece, Event, EventKind, EventParam, PortSpace};
use uverbs_abi::verbs::QpType;
use zerocopy::{FromBytes, IntoBytes};

use super::Caller;
use super::address::{Adapter, Address};
use super::listener::Listener;
use super::message::{Endpoint, MAX_24_BITS};
use super::poller::Watcher;
use super::port::Port;
use super::stream::Stream;
use crate::{Device, Errno, Result};

/// Half a second, as 4.096 µs times a power of two: what Linux gives a RoCE path.
pub(super) const DEFAULT_ACK_TIMEOUT: u8 = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Idle,
    Bound,
    Listening,
    ResolvingAddress,
    AddressResolved,
    RouteResolved,
    /// The request is yet to be sent. A refusal before this time is tried again.
    Dialing(Instant),
    RequestSent,
    ResponseReceived,
    RequestReceived,
    ResponseSent,
    Established,
    DisconnectSent,
    DisconnectReceived,
    TimeWait,
    /// Rejected, disconnected, or done with a datagram lookup.
    Closed,
    /// Its device has gone, and it can only be destroyed.
    Removed,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Options {
    pub traffic_class: u8,
    pub reuse_address: bool,
    pub family_only: bool,
    pub ack_timeout: Option<u8>,
}

/// What the two sides have agreed for this side's queue pair.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Agreement {
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
}

/// What the identifiers of one file have in common.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub file: u64,
    pub devices: Arc<[Device]>,
    pub caller: Caller,
}

#[derive(Debug)]
pub(super) struct Id {
    pub number: u32,
    pub origin: Origin,
    pub watcher: Watcher,
    /// The program's name for it. Without one it gets no events.
    pub uid: u64,
    pub space: PortSpace,
    /// `None` for a listener that takes any.
    pub qp_type: Option<QpType>,
    pub state: State,
    pub options: Options,

    pub local: Option<Address>,
    pub remote: Option<Address>,
    pub adapter: Option<Adapter>,
    pub has_path: bool,
    /// Missing if the address is shared, or is a listener's.
    pub port: Option<Port>,
    pub listener: Option<Listener>,
    pub stream: Option<Stream>,

    /// What the program gave with its request or its acceptance.
    pub offer: (ConnParam, Ece),
    pub psn: u32,
    pub peer: Endpoint,
    pub agreement: Agreement,

    pub deadline: Option<Instant>,
    pub outbox: Vec<Event>,
    pub events_reported: u32,
}

impl Id {
    pub(super) fn new(
        number: u32,
        origin: Origin,
        watcher: Watcher,
        space: PortSpace,
        qp_type: Option<QpType>,
    ) -> Result<Self> {
        let mut psn = 0_u32;
        getrandom(psn.as_mut_bytes(), GetRandomFlags::empty())?;
        Ok(Self {
            number,
            origin,
            watcher,
            uid: 0,
            space,
            qp_type,
            state: State::Idle,
            options: Options::default(),
            local: None,
            remote: None,
            adapter: None,
            has_path: false,
            port: None,
            listener: None,
            stream: None,
            offer: Default::default(),
            psn: psn & MAX_24_BITS,
            peer: Endpoint::default(),
            agreement: Agreement::default(),
            deadline: None,
            outbox: Vec::new(),
            events_reported: 0,
        })
    }

    pub(super) fn is_datagram(&self) -> bool {
        self.qp_type == Some(QpType::Ud)
    }

    /// Its device. Most commands refuse an identifier that has none yet.
    pub(super) fn adapter(&self) -> Result<&Adapter> {
        self.adapter.as_ref().ok_or(Errno::INVAL)
    }

    pub(super) fn require(&self, state: State) -> Result<()> {
        (self.state == state).then_some(()).ok_or(Errno::INVAL)
    }

    /// Changes the state, with a time limit if it waits for something.
    pub(super) fn enter(&mut self, state: State, limit: Option<Duration>) {
        self.state = state;
        self.deadline = limit.map(|limit| Instant::now() + limit);
        if matches!(state, State::TimeWait | State::Closed | State::Removed) {
            self.stream = None;
        }
    }

    pub(super) fn event(&self, kind: EventKind) -> Event {
        Event {
            uid: self.uid,
            id: self.number,
            event: kind.raw(),
            ..Event::default()
        }
    }

    pub(super) fn report(&mut self, kind: EventKind) {
        self.report_with(kind, 0, EventParam::default());
    }

    pub(super) fn report_failure(&mut self, kind: EventKind, errno: Errno) {
        let status = (-errno.raw_os_error()).cast_unsigned();
        self.report_with(kind, status, EventParam::default());
    }

    pub(super) fn report_with(&mut self, kind: EventKind, status: u32, param: EventParam) {
        let event = self.event(kind);
        self.outbox.push(Event {
            status,
            param,
            ..event
        });
    }

    /// Its device has been unplugged.
    pub(super) fn lose_device(&mut self) {
        (self.port, self.listener) = (None, None);
        self.enter(State::Removed, None);
        self.report(EventKind::DeviceRemoval);
    }

    pub(super) fn set_option(&mut self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        let byte = || u8::read_from_bytes(value).map_err(|_| Errno::INVAL);
        let switch = || Ok::<_, Errno>(i32::read_from_bytes(value).map_err(|_| Errno::INVAL)? != 0);
        match (level, name) {
            (cm::OPTION_LEVEL_ID, cm::OPTION_TYPE_OF_SERVICE) => {
                self.options.traffic_class = byte()?;
            }
            (cm::OPTION_LEVEL_ID, cm::OPTION_REUSE_ADDRESS) => {
                if !switch()? || self.state == State::Listening {
                    self.require(State::Idle)?;
                }
                self.options.reuse_address = switch()?;
            }
            (cm::OPTION_LEVEL_ID, cm::OPTION_FAMILY_ONLY) => {
                self.require(State::Idle).or(self.require(State::Bound))?;
                self.options.family_only = switch()?;
            }
            (cm::OPTION_LEVEL_ID, cm::OPTION_ACK_TIMEOUT) => {
                if !matches!(self.qp_type, Some(QpType::Rc | QpType::XrcIni)) {
                    return Err(Errno::INVAL);
                }
                self.options.ack_timeout = Some(byte()?);
            }
            (cm::OPTION_LEVEL_IB, cm::OPTION_PATH) => self.set_path(value)?,
            _ => return Err(Errno::NOSYS),
        }
        Ok(())
    }
}
