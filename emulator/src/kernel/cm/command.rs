//! The commands, as Linux's `rdma_ucm` decodes them, with its errors.

use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use uverbs_abi::cm::{self, Command, Event, EventKind, Header, Membership, PortSpace, QueryKind};
use uverbs_abi::verbs::{QpType, read_extensible};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Caller;
use super::address::Address;
use super::file::{self, Queue};
use super::id::{Id, State};
use super::manager::{Group, Manager};
use crate::{Errno, Result};

/// No command or option is longer.
const MAX_INPUT: usize = 1024;

/// How long a C program's request waits for a listener to appear: at any address, and at one where
/// the program has a connection already. perftest connects there again before its server listens.
const PATIENCE: Duration = Duration::from_millis(100);
const PATIENCE_WITH_A_PEER: Duration = Duration::from_secs(3);

/// A command that was written to a file.
pub(super) struct Request {
    file: u64,
    header: Header,
    body: Vec<u8>,
}

impl Request {
    pub(super) fn read(manager: &Manager, file: u64, address: u64, length: usize) -> Result<Self> {
        if !manager.files.contains_key(&file) {
            return Err(Errno::ACCESS);
        }
        let mut bytes = vec![0; length.min(MAX_INPUT)];
        manager.bus.read(address, &mut bytes)?;
        let (header, body) = Header::read_from_prefix(&bytes).map_err(|_| Errno::INVAL)?;
        if usize::from(header.input) + size_of::<Header>() > length {
            return Err(Errno::INVAL);
        }
        let body = body[..body.len().min(header.input.into())].to_vec();
        Ok(Self { file, header, body })
    }

    fn command<C: FromBytes + IntoBytes>(&self) -> Result<C> {
        self.older_command(size_of::<C>())
    }

    /// A command that has grown since it had `first_size` bytes.
    fn older_command<C: FromBytes + IntoBytes>(&self, first_size: usize) -> Result<C> {
        match self.body.len() < first_size {
            true => Err(Errno::INVAL),
            false => Ok(read_extensible(&self.body)),
        }
    }

    fn require_room(&self, size: usize) -> Result<()> {
        match usize::from(self.header.out) < size {
            true => Err(Errno::NOSPC),
            false => Ok(()),
        }
    }
}

impl Manager {
    /// `fd` is the program's descriptor of the file.
    pub(super) fn execute(&mut self, request: &Request, fd: BorrowedFd<'_>) -> Result<()> {
        let outcome = self.dispatch(request);
        self.queue(request.file)?.quieten(fd);
        outcome
    }

    fn dispatch(&mut self, request: &Request) -> Result<()> {
        let file = request.file;
        match request.header.cmd {
            cm::CreateId::CODE => self.create_id(request),
            cm::DestroyId::CODE => {
                request.require_room(size_of::<u32>())?;
                let cm::DestroyId { response, id, .. } = request.command()?;
                self.find(file, id)?;
                let events_reported = self.destroy(id);
                self.answer(request, response, &events_reported)
            }
            cm::BindIp::CODE => {
                let cm::BindIp { addr, id, .. } = request.command()?;
                self.on(file, id, |id| id.bind(addr.try_into()?))
            }
            cm::Bind::CODE => {
                let command: cm::Bind = request.command()?;
                let address = Address::read(&command.addr, command.addr_size)?;
                must_be_zero(command.reserved.into())?;
                self.on(file, command.id, |id| id.bind(address))
            }
            cm::ResolveIp::CODE => {
                let command: cm::ResolveIp = request.command()?;
                let from = (!command.src_addr.is_absent()).then(|| command.src_addr.try_into());
                let (from, to) = (from.transpose()?, command.dst_addr.try_into()?);
                self.on(file, command.id, |id| id.resolve_address(from, to))
            }
            cm::ResolveAddr::CODE => {
                let command: cm::ResolveAddr = request.command()?;
                let from = (command.src_size != 0)
                    .then(|| Address::read(&command.src_addr, command.src_size))
                    .transpose()?;
                let to = Address::read(&command.dst_addr, command.dst_size)?;
                must_be_zero(command.reserved)?;
                self.on(file, command.id, |id| id.resolve_address(from, to))
            }
            cm::ResolveRoute::CODE => {
                let cm::ResolveRoute { id, .. } = request.command()?;
                self.on(file, id, Id::resolve_route)
            }
            cm::Listen::CODE => {
                let cm::Listen { id, backlog } = request.command()?;
                self.on(file, id, |id| id.listen(backlog))
            }
            cm::Connect::CODE => self.connect(request),
            cm::Accept::CODE => {
                let command: cm::Accept = request.older_command(offset_of!(cm::Accept, ece))?;
                self.on(file, command.id, |id| id.accept(&command))
            }
            cm::Reject::CODE => {
                let command: cm::Reject = request.command()?;
                self.on(file, command.id, |id| id.reject(&command))
            }
            cm::Disconnect::CODE => {
                let cm::Disconnect { id } = request.command()?;
                self.on(file, id, Id::disconnect)
            }
            cm::Notify::CODE => {
                let cm::Notify { id, event } = request.command()?;
                self.on(file, id, |id| id.notify(event))
            }
            cm::SetOption::CODE => {
                let command: cm::SetOption = request.command()?;
                let mut value = vec![0; MAX_INPUT];
                let value = value
                    .get_mut(..command.optlen as usize)
                    .ok_or(Errno::INVAL)?;
                self.bus.read(command.optval, value)?;
                self.on(file, command.id, |id| {
                    id.set_option(command.level, command.optname, value)
                })
            }
            cm::QueryRoute::CODE => {
                request.require_room(offset_of!(cm::QueryRouteResp, ibdev_index))?;
                let cm::QueryRoute { response, id, .. } = request.command()?;
                let route = self.on(file, id, |id| Ok(id.query_route()))?;
                self.answer(request, response, &route)
            }
            cm::Query::CODE => self.query(request),
            cm::InitQpAttr::CODE => {
                request.require_room(size_of::<cm::QpAttr>())?;
                let command: cm::InitQpAttr = request.command()?;
                let attributes =
                    self.on(file, command.id, |id| id.qp_attributes(command.qp_state))?;
                self.answer(request, command.response, &attributes)
            }
            cm::GetEvent::CODE => self.get_event(request),
            cm::WriteEvent::CODE => {
                let command: cm::WriteEvent = request.command()?;
                let kind = EventKind::from_raw(command.event)
                    .filter(|kind| matches!(kind, EventKind::User | EventKind::Internal));
                self.on(file, command.id, |id| {
                    id.report_with(kind.ok_or(Errno::INVAL)?, command.status, command.param);
                    Ok(())
                })
            }
            cm::JoinIpMcast::CODE => {
                let cm::JoinIpMcast {
                    response,
                    uid,
                    addr,
                    id,
                } = request.command()?;
                self.join(request, response, uid, id, addr.try_into()?)
            }
            cm::JoinMcast::CODE => {
                let command: cm::JoinMcast = request.command()?;
                let address = Address::read(&command.addr, command.addr_size)?;
                // Only attaching a queue pair brings packets, so the two kinds are alike here.
                Membership::from_raw(command.join_flags).ok_or(Errno::INVAL)?;
                self.join(request, command.response, command.uid, command.id, address)
            }
            cm::LEAVE_MCAST => self.leave(request),
            cm::MigrateId::CODE => self.migrate(request),
            cm::GET_OPTION => Err(Errno::NOSYS),
            cm::RESOLVE_IB_SERVICE => Err(Errno::OPNOTSUPP),
            _ => Err(Errno::INVAL),
        }
    }

    fn queue(&mut self, file: u64) -> Result<&mut Queue> {
        self.files.get_mut(&file).ok_or(Errno::INVAL)
    }

    fn find(&self, file: u64, number: u32) -> Result<&Id> {
        let id = self.ids.get(&number).ok_or(Errno::NOENT)?;
        (id.origin.file == file).then_some(id).ok_or(Errno::INVAL)
    }

    /// Runs a command on an identifier of `file`.
    fn on<R>(
        &mut self,
        file: u64,
        number: u32,
        action: impl FnOnce(&mut Id) -> Result<R>,
    ) -> Result<R> {
        if self.find(file, number)?.state == State::Removed {
            return Err(Errno::NXIO);
        }
        let outcome = self.change(number, |id| {
            // In a busy process, what its peer has sent may not have had its turn yet.
            id.serve_stream();
            action(id)
        });
        outcome.ok_or(Errno::NOENT)?
    }

    /// Stores as much of `answer` as the caller has room for.
    fn answer<A>(&self, request: &Request, address: u64, answer: &A) -> Result<()>
    where
        A: IntoBytes + Immutable + ?Sized,
    {
        let bytes = answer.as_bytes();
        let fitting = &bytes[..bytes.len().min(request.header.out.into())];
        self.bus.write(address, fitting)
    }

    fn create_id(&mut self, request: &Request) -> Result<()> {
        request.require_room(size_of::<u32>())?;
        let command: cm::CreateId = request.command()?;
        let space = PortSpace::from_raw(command.ps).ok_or(Errno::INVAL)?;
        let qp_type = match space {
            PortSpace::Tcp => Some(QpType::Rc),
            PortSpace::Udp | PortSpace::Ipoib => Some(QpType::Ud),
            PortSpace::Ib => QpType::from_raw(command.qp_type),
        };
        let origin = self.queue(request.file)?.origin.clone();
        let mut id = self.new_id(origin, space, qp_type)?;
        id.uid = command.uid;
        self.answer(request, command.response, &id.number)?;
        self.ids.insert(id.number, id);
        Ok(())
    }

    fn connect(&mut self, request: &Request) -> Result<()> {
        let command: cm::Connect = request.older_command(offset_of!(cm::Connect, ece))?;
        if command.conn_param.valid == 0 {
            return Err(Errno::INVAL);
        }
        let id = self.find(request.file, command.id)?;
        let has_same_peer =
            |other: &Id| other.state == State::Established && other.remote == id.remote;
        let patience = match id.origin.caller {
            Caller::Rust => Duration::ZERO,
            Caller::C if self.ids.values().any(has_same_peer) => PATIENCE_WITH_A_PEER,
            Caller::C => PATIENCE,
        };
        self.on(request.file, command.id, |id| {
            id.connect(command.conn_param, command.ece, patience)
        })
    }

    fn query(&mut self, request: &Request) -> Result<()> {
        let cm::Query {
            response,
            id,
            option,
        } = request.command()?;
        let answer = self.on(request.file, id, |id| {
            let addresses = match QueryKind::from_raw(option).ok_or(Errno::NOSYS)? {
                QueryKind::Addr => id.query_addresses(),
                QueryKind::Gid => id.query_gids(),
                QueryKind::Path => {
                    request.require_room(size_of::<cm::QueryPathResp>())?;
                    let path = id.query_path();
                    let count = cm::QueryPathResp {
                        num_paths: path.is_some().into(),
                        reserved: 0,
                    };
                    return Ok([count.as_bytes(), path.as_slice().as_bytes()].concat());
                }
            };
            request.require_room(offset_of!(cm::QueryAddrResp, ibdev_index))?;
            Ok(addresses.as_bytes().to_vec())
        })?;
        self.answer(request, response, &answer[..])
    }

    fn get_event(&mut self, request: &Request) -> Result<()> {
        request.require_room(offset_of!(Event, reserved))?;
        let cm::GetEvent { response } = request.command()?;
        let event = self
            .queue(request.file)?
            .events
            .front()
            .ok_or(Errno::AGAIN)?
            .event;
        self.answer(request, response, &event)?;
        let taken = self
            .queue(request.file)?
            .events
            .pop_front()
            .ok_or(Errno::AGAIN)?;
        if let Some(group) = taken.group.and_then(|number| self.groups.get_mut(&number)) {
            group.events_reported += 1;
        }
        self.change(taken.id, |id| {
            id.events_reported = id.events_reported.wrapping_add(1);
            if let Some(listener) = &mut id.listener {
                listener.unreported -= usize::from(event.event == EventKind::ConnectRequest.raw());
            }
        });
        self.serve_listener(taken.id);
        Ok(())
    }

    fn join(
        &mut self,
        request: &Request,
        response: u64,
        uid: u64,
        id: u32,
        address: Address,
    ) -> Result<()> {
        request.require_room(size_of::<u32>())?;
        let place = self.on(request.file, id, |id| id.find_group(address))?;
        let (number, events_reported) = (self.next_number(), 0);
        self.answer(request, response, &number)?;
        self.groups.insert(
            number,
            Group {
                id,
                events_reported,
            },
        );
        self.on(request.file, id, |id| {
            id.outbox.push(Event {
                uid,
                id: number,
                param: place.into(),
                ..id.event(EventKind::MulticastJoin)
            });
            Ok(())
        })
    }

    fn leave(&mut self, request: &Request) -> Result<()> {
        request.require_room(size_of::<u32>())?;
        let cm::DestroyId {
            response,
            id: number,
            ..
        } = request.command()?;
        let &Group {
            id,
            events_reported,
        } = self.groups.get(&number).ok_or(Errno::NOENT)?;
        self.find(request.file, id)?;
        self.groups.remove(&number);
        self.queue(request.file)?
            .extract(|pending| pending.group == Some(number));
        self.answer(request, response, &events_reported)
    }

    /// Moves an identifier to another file, with its events and the requests among them.
    fn migrate(&mut self, request: &Request) -> Result<()> {
        let cm::MigrateId { response, id, fd } = request.command()?;
        let (events, events_reported) = file::with_descriptor(fd.cast_signed(), |fd| {
            let old = file::key(fd)?;
            self.queue(old)?;
            let events_reported = self.find(old, id)?.events_reported;
            let queue = self.queue(old)?;
            let events = queue.extract(|pending| pending.id == id);
            queue.quieten(fd);
            Ok((events, events_reported))
        })?;
        let requests = events.iter().map(|pending| pending.event);
        let requests = requests.filter(|event| event.event == EventKind::ConnectRequest.raw());
        for number in requests.map(|event| event.id).chain([id]) {
            self.change(number, |id| id.origin.file = request.file);
        }
        let queue = self.queue(request.file)?;
        events.into_iter().for_each(|pending| queue.post(pending));
        // Linux doesn't look at the room for this answer.
        self.bus.write(response, events_reported.as_bytes())
    }
}

fn must_be_zero(reserved: u32) -> Result<()> {
    (reserved == 0).then_some(()).ok_or(Errno::INVAL)
}
