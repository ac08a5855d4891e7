//! Connecting and disconnecting.
//!
//! ```text
//! connect    --Request-->  CONNECT_REQUEST
//! CONNECT_RESPONSE  <--Accept--  accept       For datagrams this is the last step: ESTABLISHED.
//! accept     --Ready-->    ESTABLISHED
//! disconnect --its end-->  DISCONNECTED       The stream also ends when a process does.
//! DISCONNECTED  <--its end--  disconnect
//! ```

use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use uverbs_abi::cm::{self, ConnParam, Ece, Event, EventKind};
use uverbs_abi::verbs::EventType;

use super::address::{Adapter, Address};
use super::id::{Id, State};
use super::message::{Kind, Message};
use super::offer::{connection, datagram, private_data};
use super::stream::{Arrival, Stream};
use crate::{Errno, Result};

/// How long Linux goes on sending a request that nobody acknowledges.
const RESPONSE_TIME: Duration = Duration::from_secs(69);
const REDIAL_TIME: Duration = Duration::from_millis(10);
const TIME_WAIT: Duration = Duration::from_millis(512);

impl Id {
    /// A listener that appears within `patience` is still reached.
    pub(super) fn connect(&mut self, param: ConnParam, ece: Ece, patience: Duration) -> Result<()> {
        self.require(State::RouteResolved)?;
        self.make_offer(Kind::Request, param, ece)?;
        self.dial(Instant::now() + patience);
        Ok(())
    }

    /// Takes the next step towards sending the request.
    fn dial(&mut self, patient_until: Instant) {
        let is_patient = Instant::now() < patient_until;
        match self.send_request() {
            // Only over TCP can it be anything but a connection manager that listens.
            Ok(is_tcp) => self.enter(State::RequestSent, is_tcp.then_some(RESPONSE_TIME)),
            Err(Errno::AGAIN) if self.stream.is_some() => {
                self.enter(State::Dialing(patient_until), Some(RESPONSE_TIME));
            }
            Err(errno) if errno == Errno::AGAIN || errno == Errno::CONNREFUSED && is_patient => {
                self.stream = None;
                self.enter(State::Dialing(patient_until), Some(REDIAL_TIME));
            }
            Err(Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE) => {
                self.take_rejection(&Message::rejection(cm::REJECT_NO_LISTENER, &[]));
            }
            Err(errno) => self.fail(EventKind::Unreachable, errno),
        }
    }

    /// Says whether it went over TCP.
    fn send_request(&mut self) -> Result<bool> {
        let request = self.introduction(Kind::Request)?;
        let (from, to) = self.local.zip(self.remote).ok_or(Errno::INVAL)?;
        let stream = match self.stream.take() {
            Some(stream) => stream,
            None => Stream::dial(&self.watcher, self.space, from, to)?,
        };
        let stream = self.stream.insert(stream);
        let sent = stream.send(&request);
        stream.socket.watch(match sent {
            Err(Errno::AGAIN) => EventFlags::OUT,
            _ => EventFlags::IN,
        })?;
        sent.map(|()| stream.is_tcp)
    }

    /// Becomes the identifier of a request that a listener has taken, and gives its event.
    pub(super) fn take_request(
        &mut self,
        mut stream: Stream,
        request: &Message,
        adapter: Adapter,
        (local, remote): (Address, Address),
    ) -> Result<Event> {
        stream.socket.watcher = self.watcher.clone();
        stream.socket.watch(EventFlags::IN)?;
        (self.local, self.remote) = (Some(local), Some(remote));
        (self.adapter, self.stream, self.has_path) = (Some(adapter), Some(stream), true);
        self.options.traffic_class = request.terms.traffic_class;
        self.options.ack_timeout = Some(request.terms.ack_timeout.min(31));
        self.enter(State::RequestReceived, None);
        Ok(self.take_offer(EventKind::ConnectRequest, request))
    }

    pub(super) fn accept(&mut self, command: &cm::Accept) -> Result<()> {
        let has_offer = command.conn_param.valid != 0;
        let (message, next) = match self.state {
            State::RequestReceived if has_offer || self.is_datagram() => {
                let offered = self.make_offer(Kind::Accept, command.conn_param, command.ece);
                let message = offered.inspect_err(|_| self.refuse(cm::REJECT_BY_CONSUMER, &[]))?;
                self.uid = command.uid;
                match self.is_datagram() {
                    true => (message, State::Closed),
                    false => (message, State::ResponseSent),
                }
            }
            State::ResponseReceived if !has_offer => {
                (Message::new(Kind::Ready, &[]), State::Established)
            }
            _ => return Err(Errno::INVAL),
        };
        self.send(&message);
        self.enter(next, None);
        Ok(())
    }

    pub(super) fn reject(&mut self, command: &cm::Reject) -> Result<()> {
        let reason = match command.reason.into() {
            0 => cm::REJECT_BY_CONSUMER,
            reason @ (cm::REJECT_BY_CONSUMER | cm::REJECT_VENDOR_OPTION) => reason,
            _ => return Err(Errno::INVAL),
        };
        let limit = self.data_size(Kind::Reject);
        let data = private_data(&command.private_data, command.private_data_len, limit)?;
        match self.state {
            State::Dialing(_) | State::RequestSent if self.is_datagram() => Err(Errno::INVAL),
            State::Dialing(_)
            | State::RequestSent
            | State::RequestReceived
            | State::ResponseSent
            | State::ResponseReceived => {
                self.refuse(reason, data);
                Ok(())
            }
            _ => Err(Errno::INVAL),
        }
    }

    fn refuse(&mut self, reason: u32, data: &[u8]) {
        self.send(&Message::rejection(reason, data));
        self.enter(State::Closed, None);
    }

    /// If the peer has gone, reading the stream shows that.
    fn send(&self, message: &Message) {
        let _ = self.stream.as_ref().map(|stream| stream.send(message));
    }

    pub(super) fn disconnect(&mut self) -> Result<()> {
        match (self.state, &self.stream) {
            (State::Established, Some(stream)) => {
                stream.finish();
                self.enter(State::DisconnectSent, Some(RESPONSE_TIME));
            }
            (State::DisconnectReceived, _) => self.enter(State::TimeWait, Some(TIME_WAIT)),
            (State::Listening, _) => {}
            (State::RouteResolved, _) => return Err(Errno::INVAL),
            _ if !self.has_path => return Err(Errno::INVAL),
            _ => {}
        }
        Ok(())
    }

    /// The program has seen a message arrive before the peer's confirmation.
    pub(super) fn notify(&mut self, event: u32) -> Result<()> {
        match (EventType::from_raw(event), self.state) {
            (Some(EventType::CommEst), State::ResponseSent) => self.establish(),
            (Some(EventType::CommEst), State::Established) => return Err(Errno::ISCONN),
            _ => return Err(Errno::INVAL),
        }
        Ok(())
    }

    fn establish(&mut self) {
        self.enter(State::Established, None);
        self.report(EventKind::Established);
    }

    fn fail(&mut self, kind: EventKind, errno: Errno) {
        self.enter(State::Closed, None);
        self.report_failure(kind, errno);
    }

    fn take_rejection(&mut self, message: &Message) {
        let (reason, data) = (message.terms.reason.into(), self.data_of(message));
        self.enter(State::Closed, None);
        if !self.is_datagram() {
            return self.report_with(EventKind::Rejected, reason, connection(data).into());
        }
        let status = match reason {
            cm::REJECT_NO_LISTENER => cm::LOOKUP_UNSUPPORTED,
            _ => cm::LOOKUP_REJECTED,
        };
        self.report_with(EventKind::Unreachable, status, datagram(data).into());
    }

    /// Acts on all that the peer has sent.
    pub(super) fn serve_stream(&mut self) {
        if let (State::Dialing(patient_until), Some(_)) = (self.state, &self.stream) {
            return self.dial(patient_until);
        }
        while self.state != State::DisconnectReceived {
            match self.stream.as_mut().map(Stream::receive) {
                None | Some(Arrival::Nothing) => return,
                Some(Arrival::Message(message)) => self.take_message(&message),
                Some(Arrival::Garbage) => self.take_garbage(),
                Some(Arrival::End) => self.take_end(),
            }
        }
    }

    fn take_message(&mut self, message: &Message) {
        let is_reachable = (self.adapter.as_ref()).is_some_and(|it| message.is_within_reach_of(it));
        match (message.head.kind, self.state) {
            (Kind::Accept, State::RequestSent) if is_reachable => {
                let (kind, next) = match self.is_datagram() {
                    true => (EventKind::Established, State::Closed),
                    false => (EventKind::ConnectResponse, State::ResponseReceived),
                };
                let event = self.take_offer(kind, message);
                self.outbox.push(event);
                self.enter(next, None);
            }
            (Kind::Accept | Kind::Apart, State::RequestSent) => {
                self.fail(EventKind::Unreachable, Errno::XDEV);
            }
            (Kind::Ready, State::ResponseSent) => self.establish(),
            (Kind::Ready, State::Established | State::DisconnectSent) => {}
            (Kind::Reject, _) => self.take_rejection(message),
            _ => self.take_garbage(),
        }
    }

    fn take_garbage(&mut self) {
        match self.state {
            State::RequestSent => self.fail(EventKind::ConnectError, Errno::PROTO),
            _ => self.take_end(),
        }
    }

    /// The peer has disconnected, destroyed its identifier, or died.
    fn take_end(&mut self) {
        match self.state {
            State::Established => {
                self.stream.iter().for_each(|stream| stream.socket.ignore());
                self.enter(State::DisconnectReceived, None);
            }
            State::DisconnectSent => self.enter(State::TimeWait, Some(TIME_WAIT)),
            // A datagram lookup can still be answered, since the requester's going sends nothing.
            State::RequestReceived if self.is_datagram() => return self.stream = None,
            State::RequestReceived => {
                return self.take_rejection(&Message::rejection(cm::REJECT_TIMEOUT, &[]));
            }
            _ => return self.take_rejection(&Message::rejection(cm::REJECT_BY_CONSUMER, &[])),
        }
        // As on a wire, the peer's last packets come first. A program flushes its queue pair now.
        self.adapter.iter().for_each(|it| it.device.catch_up());
        self.report(EventKind::Disconnected);
    }

    /// The time limit of its state has passed.
    pub(super) fn expire(&mut self) {
        match self.state {
            State::ResolvingAddress => self.finish_resolving(),
            State::Dialing(patient_until) if self.stream.is_none() => self.dial(patient_until),
            State::Dialing(_) | State::RequestSent => {
                self.fail(EventKind::Unreachable, Errno::TIMEDOUT);
            }
            State::DisconnectSent => {
                self.enter(State::TimeWait, Some(TIME_WAIT));
                self.report_failure(EventKind::Disconnected, Errno::TIMEDOUT);
            }
            State::TimeWait => {
                self.enter(State::Closed, None);
                self.report(EventKind::TimewaitExit);
            }
            _ => {}
        }
    }
}
