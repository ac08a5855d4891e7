//! Reading WQEs, by the key of the region that software registered them in.

use uverbs_abi::mthca::{
    AddressVector, ArbelUdSegment, AtomicSegment, DataSegment, Generation, InlineHeader, Link,
    NextSegment, Opcode, QueueGeometry, RemoteSegment, SEGMENT_SIZE, TavorUdSegment, WqeFlags,
};
use zerocopy::{FromBytes, IntoBytes};

use crate::link::{Path, Route};
use crate::memory::Memory;
use crate::transport::{
    Atomic, Data, Datagram, Extra, Operation, RecvWork, Remote, SendWork, Service, Span, Status,
};

const MALFORMED: Status = Status::LocalQpOperation;

/// A memory region, as the adapter reaches it for itself.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub pd: u32,
    pub lkey: u32,
}

impl Region {
    fn span(self, address: u64, bytes: &[u8]) -> Span {
        Span {
            key: self.lkey,
            address,
            length: bytes.len() as u32,
        }
    }

    fn fetch(self, memory: &mut Memory, address: u64, into: &mut [u8]) -> Result<(), Status> {
        memory
            .fetch(self.pd, self.span(address, into), into)
            .map_err(|_| Status::LocalProtection)
    }

    fn read<T: FromBytes + IntoBytes>(
        self,
        memory: &mut Memory,
        address: u64,
    ) -> Result<T, Status> {
        let mut value = T::new_zeroed();
        self.fetch(memory, address, value.as_mut_bytes())?;
        Ok(value)
    }

    pub(super) fn store(self, memory: &mut Memory, address: u64, bytes: &[u8]) -> Option<()> {
        memory.store(self.pd, self.span(address, bytes), bytes).ok()
    }
}

/// The WQEs of one queue.
#[derive(Clone, Copy)]
pub(crate) struct Queue {
    pub region: Region,
    pub geometry: QueueGeometry,
}

impl Queue {
    /// Arbel: the offset of the WQE that follows `count` others.
    pub(super) fn counted(self, count: u16) -> u32 {
        self.geometry
            .offset(u32::from(count) & self.geometry.slots.saturating_sub(1))
    }

    /// The link in the WQE at `offset`; an empty one if it can't be read.
    pub(super) fn link(self, memory: &mut Memory, offset: u32) -> Link {
        let header = self.region.read::<NextSegment>(memory, offset.into());
        Link::decode(header.map_or(0, |header| header.link.get()))
    }

    /// The first `size` bytes of the WQE at `offset`.
    fn bytes(self, memory: &mut Memory, offset: u32, size: usize) -> Result<Vec<u8>, Status> {
        let is_slot = self
            .geometry
            .slot(offset)
            .is_some_and(|slot| self.geometry.offset(slot) == offset);
        if !is_slot || !(1..=self.geometry.stride() as usize).contains(&size) {
            return Err(MALFORMED);
        }
        let mut bytes = vec![0; size];
        self.region.fetch(memory, offset.into(), &mut bytes)?;
        Ok(bytes)
    }

    /// The receive WQE at `offset`: of so many `segments`, or else up to its end mark.
    pub(super) fn receive(
        self,
        memory: &mut Memory,
        offset: u32,
        segments: Option<u8>,
    ) -> RecvWork {
        let size = segments.map_or(self.geometry.stride() as usize, |count| {
            usize::from(count) * SEGMENT_SIZE
        });
        let entries = match self.bytes(memory, offset, size) {
            Ok(wqe) => entries(&wqe[size_of::<NextSegment>()..])
                .take_while(|entry| segments.is_some() || entry.lkey != DataSegment::END.lkey)
                .collect(),
            // The end mark's key is never valid, so the message that takes this WQE fails.
            Err(_) => vec![DataSegment::END],
        };
        RecvWork {
            ticket: offset.into(),
            spans: entries.into_iter().map(span).collect(),
            inline_response: 0,
        }
    }
}

/// What the meaning of a send WQE depends on.
pub(crate) struct Sender {
    pub generation: Generation,
    pub service: Service,
    pub signal_all: bool,
    pub max_inline: u32,
}

impl Sender {
    pub(super) fn is_datagram(&self) -> bool {
        self.service == Service::Ud
    }

    pub(super) fn fetch(&self, memory: &mut Memory, queue: Queue, link: Link) -> SendWork {
        let mut work = SendWork {
            ticket: link.offset.into(),
            operation: Operation::Invalid(MALFORMED),
            data: Data::Spans(Vec::new()),
            datagram: None,
            remote_srq: 0,
            signalled: self.signal_all,
            solicited: false,
            fence: link.fence,
            inline_response: 0,
        };
        if let Err(status) = self.decode(memory, queue, link, &mut work) {
            work.operation = Operation::Invalid(status);
        }
        work
    }

    fn decode(
        &self,
        memory: &mut Memory,
        queue: Queue,
        link: Link,
        work: &mut SendWork,
    ) -> Result<(), Status> {
        let wqe = queue.bytes(
            memory,
            link.offset,
            usize::from(link.segments) * SEGMENT_SIZE,
        )?;
        let rest = &mut wqe.as_slice();
        let header: NextSegment = take(rest)?;
        let flags = WqeFlags::from_bits_retain(header.flags.get());
        work.signalled |= flags.contains(WqeFlags::SIGNALED);
        work.solicited = flags.contains(WqeFlags::SOLICITED);
        if self.is_datagram() {
            work.datagram = Some(self.datagram(memory, queue.region.pd, rest)?);
        }
        let opcode = Opcode::from_raw(link.opcode).ok_or(MALFORMED)?;
        work.operation = operation(opcode, header.immediate.get(), rest)?;
        work.data = self.data(rest)?;
        Ok(())
    }

    fn datagram(&self, memory: &mut Memory, pd: u32, rest: &mut &[u8]) -> Result<Datagram, Status> {
        let (vector, qpn, qkey): (AddressVector, _, _) = match self.generation {
            Generation::Tavor => {
                let segment: TavorUdSegment = take(rest)?;
                let region = Region {
                    pd,
                    lkey: segment.lkey.get(),
                };
                (
                    region.read(memory, segment.vector_address.get())?,
                    segment.qpn,
                    segment.qkey,
                )
            }
            Generation::Arbel => {
                let segment: ArbelUdSegment = take(rest)?;
                (segment.vector, segment.qpn, segment.qkey)
            }
        };
        if vector.pdn() != pd {
            return Err(MALFORMED);
        }
        let path = vector.path();
        let route = path.global.map(|global| Route {
            gid: global.gid.into(),
            traffic_class: global.traffic_class,
            flow_label: global.flow_label,
            hop_limit: global.hop_limit,
        });
        Ok(Datagram {
            path: Path {
                lid: path.lid,
                service_level: path.service_level,
                route,
            },
            qp: qpn.get(),
            qkey: qkey.get(),
        })
    }

    fn data(&self, rest: &[u8]) -> Result<Data, Status> {
        let inline = InlineHeader::read_from_prefix(rest)
            .ok()
            .and_then(|(header, bytes)| Some((header.length()?, bytes)));
        match inline {
            None => Ok(Data::Spans(entries(rest).map(span).collect())),
            Some((length, _)) if length > self.max_inline => Err(MALFORMED),
            Some((length, bytes)) => Ok(Data::Inline(
                bytes.get(..length as usize).ok_or(MALFORMED)?.to_vec(),
            )),
        }
    }
}

fn operation(opcode: Opcode, immediate: u32, rest: &mut &[u8]) -> Result<Operation, Status> {
    Ok(match opcode {
        Opcode::Send => Operation::Send(Extra::None),
        Opcode::SendWithImmediate => Operation::Send(Extra::Immediate(immediate)),
        Opcode::Write => Operation::Write(remote(rest)?, None),
        Opcode::WriteWithImmediate => Operation::Write(remote(rest)?, Some(immediate)),
        Opcode::Read => Operation::Read(remote(rest)?),
        Opcode::CompareSwap | Opcode::FetchAdd => {
            let target = remote(rest)?;
            let operands: AtomicSegment = take(rest)?;
            let (swap, compare) = (operands.swap_or_add.get(), operands.compare.get());
            Operation::Atomic(
                target,
                match opcode {
                    Opcode::FetchAdd => Atomic::FetchAdd(swap),
                    _ => Atomic::CompareSwap { compare, swap },
                },
            )
        }
    })
}

fn take<T: FromBytes>(rest: &mut &[u8]) -> Result<T, Status> {
    let value;
    (value, *rest) = T::read_from_prefix(rest).map_err(|_| MALFORMED)?;
    Ok(value)
}

fn remote(rest: &mut &[u8]) -> Result<Remote, Status> {
    let segment: RemoteSegment = take(rest)?;
    Ok(Remote {
        rkey: segment.rkey.get(),
        address: segment.address.get(),
    })
}

fn entries(mut rest: &[u8]) -> impl Iterator<Item = DataSegment> {
    std::iter::from_fn(move || take(&mut rest).ok())
}

fn span(entry: DataSegment) -> Span {
    Span {
        key: entry.lkey.get(),
        address: entry.address.get(),
        length: entry.bytes(),
    }
}
