//! Binding, listening, and finding the way to an address.
//!
//! Every address of the machine counts as the address of an emulated device: of the one that has
//! it as its GID, or else of the first.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use uverbs_abi::cm::{self, EventKind, PathData};
use zerocopy::FromBytes;

use super::address::{Adapter, Address};
use super::id::{Id, State};
use super::listener::Listener;
use super::message::{Kind, Message};
use super::port::{Claim, Port};
use crate::{Errno, Result};

/// How long the owner of an address has to tell its GID. The handshake tells it in any case.
const RESOLUTION_TIME: Duration = Duration::from_millis(500);

impl Id {
    pub(super) fn bind(&mut self, address: Address) -> Result<()> {
        self.require(State::Idle)?;
        let adapter = match address.is_wildcard() {
            true => None,
            false if !address.is_local() => return Err(Errno::ADDRNOTAVAIL),
            false => Some(Adapter::choose(&self.origin.devices, address, |adapter| {
                !address.is_gid
                    || address == address.to_loopback()
                    || adapter.port.gid == address.gid()
            })?),
        };
        match self.reserve(address) {
            // Sharing is checked when it listens.
            Err(Errno::ADDRINUSE | Errno::ADDRNOTAVAIL)
                if self.options.reuse_address && address.port() != 0 =>
            {
                self.local = Some(address);
            }
            outcome => outcome?,
        }
        self.adapter = adapter;
        self.enter(State::Bound, None);
        Ok(())
    }

    fn claim(&self, address: Address) -> Claim {
        Claim {
            space: self.space,
            address,
            family_only: self.options.family_only,
        }
    }

    fn reserve(&mut self, address: Address) -> Result<()> {
        self.port = None;
        let port = Port::reserve(&self.watcher, &self.origin.devices, self.claim(address))?;
        self.local = Some(port.claim.address);
        self.port = Some(port);
        Ok(())
    }

    pub(super) fn listen(&mut self, backlog: u32) -> Result<()> {
        if self.state == State::Idle {
            self.bind(SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into())?;
        }
        self.require(State::Bound)?;
        let address = self.local.ok_or(Errno::INVAL)?;
        let held = self.port.as_ref().map(|port| port.claim.family_only);
        if held != Some(self.options.family_only) {
            self.reserve(address)?;
        }
        let is_public =
            Adapter::all(&self.origin.devices).any(|adapter| adapter.reaches_other_machines());
        let (claim, caller) = (self.claim(address), self.origin.caller);
        self.listener = Some(Listener::new(
            &self.watcher,
            claim,
            backlog,
            is_public,
            caller,
        )?);
        self.enter(State::Listening, None);
        Ok(())
    }

    pub(super) fn resolve_address(
        &mut self,
        source: Option<Address>,
        mut to: Address,
    ) -> Result<()> {
        if let (State::Idle, Some(source)) = (self.state, source) {
            self.bind(source)?;
        }
        let is_unresolved = matches!(self.state, State::Idle | State::Bound);
        if !is_unresolved || self.local.is_some_and(|from| from.family() != to.family()) {
            return Err(Errno::INVAL);
        }
        if to.is_wildcard() {
            to = to.to_loopback();
        }
        let route = self.find_route(to);
        if self.state == State::Idle {
            let from = route.as_ref().map_or(to.to_wildcard(), |(from, _)| *from);
            self.bind(from.with_port(0))?;
        }
        let (from, adapter) = match route {
            Ok(route) => route,
            Err(errno) => {
                self.report_failure(EventKind::AddrError, errno);
                return Ok(());
            }
        };
        self.local = self.local.map(|bound| from.with_port(bound.port()));
        self.remote = Some(to);
        self.peer.gid = to.gid().octets();

        let mut question = Message::new(Kind::Resolve, &[]).sent_by(&adapter);
        question.terms.destination = to.into();
        self.adapter = Some(adapter);
        match self.port.as_ref() {
            Some(port) if to.is_local() && port.ask(to, &question) => {
                self.enter(State::ResolvingAddress, Some(RESOLUTION_TIME));
            }
            _ => self.finish_resolving(),
        }
        Ok(())
    }

    /// The local address and the device that lead to `to`.
    fn find_route(&self, to: Address) -> Result<(Address, Adapter)> {
        let is_near = to.is_multicast() || to.is_local();
        let reaches = |adapter: &Adapter| is_near || adapter.reaches_other_machines();
        if let (Some(from), Some(adapter)) = (self.local, &self.adapter) {
            return (reaches(adapter).then(|| (from, adapter.clone()))).ok_or(Errno::NODEV);
        }
        let devices = &self.origin.devices;
        let first = Adapter::choose(devices, to, reaches)?;
        let from = match is_near {
            _ if to.is_gid => return Ok((Address::of_gid(first.port.gid, 0), first)),
            true if to.is_multicast() => to.to_loopback(),
            true => to,
            false => to.route_source()?,
        };
        Ok((from, Adapter::choose(devices, from, reaches)?))
    }

    pub(super) fn finish_resolving(&mut self) {
        self.enter(State::AddressResolved, None);
        self.report(EventKind::AddrResolved);
    }

    /// The device that serves the sender of `message`, which is addressed to `local`.
    pub(super) fn adapter_for(&self, message: &Message, local: Address) -> Option<Adapter> {
        let suits = |adapter: &Adapter| message.is_within_reach_of(adapter);
        match &self.adapter {
            Some(adapter) => Some(adapter.clone()).filter(suits),
            None => Adapter::choose(&self.origin.devices, local, suits).ok(),
        }
    }

    /// Answers those who ask for this identifier's GID, and takes the answer to its own question.
    pub(super) fn serve_port(&mut self) {
        let arrivals = self.port.as_ref().map(Port::receive).unwrap_or_default();
        for (message, sender) in arrivals {
            match (
                message.head.kind,
                &self.port,
                message.terms.destination.get(),
            ) {
                (Kind::Resolve, Some(port), Some(local)) => {
                    let answer = match self.adapter_for(&message, local) {
                        Some(adapter) => Message::new(Kind::Resolved, &[]).sent_by(&adapter),
                        None => Message::new(Kind::Apart, &[]),
                    };
                    port.send(&sender, &answer);
                }
                (kind @ (Kind::Resolved | Kind::Apart), ..)
                    if self.state == State::ResolvingAddress =>
                {
                    if kind == Kind::Resolved {
                        self.peer = message.head.endpoint;
                    }
                    self.finish_resolving();
                }
                _ => {}
            }
        }
    }

    pub(super) fn resolve_route(&mut self) -> Result<()> {
        self.require(State::AddressResolved)?;
        self.has_path = true;
        self.enter(State::RouteResolved, None);
        self.report(EventKind::RouteResolved);
        Ok(())
    }

    /// Takes the program's own path. The handshake still decides the peer's GID and LID.
    pub(super) fn set_path(&mut self, paths: &[u8]) -> Result<()> {
        let chunks = paths.chunks_exact(size_of::<PathData>());
        let is_whole = chunks.remainder().is_empty();
        let path = chunks
            .filter_map(|bytes| PathData::read_from_bytes(bytes).ok())
            .find(|path| is_whole && path.flags == cm::PATH_FOR_CONNECTION);
        let record = path.ok_or(Errno::INVAL)?.path_rec;
        self.resolve_route()?;
        self.options.traffic_class = record.tclass;
        Ok(())
    }
}
