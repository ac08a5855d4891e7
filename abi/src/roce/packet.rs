//! A transport packet, from its base header to its padding: parsed, and encoded.

use zerocopy::network_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use super::headers::{Aeth, AtomicEth, Bth, Deth, Opcode, Reth, U24, XrcEth};
use super::values::Position::{First, Last, Middle, Only};
use super::values::{Atomic, Extra, Position, Remote, Service, Span, Syndrome};

/// Payloads are padded to a multiple of this.
const WORD: usize = 4;

/// The bytes are not a packet of the default partition with a known opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed packet")]
pub struct Malformed;

/// What a packet asks or answers. `msn` counts the messages that the responder has completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants describe their fields")]
pub enum Body {
    /// Part of a send. Only the last packet carries the [`Extra`].
    Send(Position, Extra),
    /// A UD send, with its Q_Key, sender and immediate data.
    Datagram {
        qkey: u32,
        source_qp: u32,
        immediate: Option<u32>,
    },
    /// Part of a write. The first packet names the whole target, the last has the immediate data.
    Write {
        position: Position,
        target: Option<Span>,
        immediate: Option<u32>,
    },
    /// A read request.
    Read(Span),
    /// An atomic request.
    Atomic(Remote, Atomic),
    /// Part of the answer to a read. Middle packets have no `msn`.
    ReadResponse { position: Position, msn: u32 },
    /// An ACK or a NAK.
    Acknowledge { syndrome: Syndrome, msn: u32 },
    /// The answer to an atomic, with the word's original value.
    AtomicAcknowledge { original: u64, msn: u32 },
}

/// All the transport headers of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The service of both queue pairs.
    pub service: Service,
    /// The receiving queue pair.
    pub dest_qp: u32,
    /// The packet sequence number.
    pub psn: u32,
    /// Whether the receiver's completion is a solicited one.
    pub solicited: bool,
    /// Whether the responder must acknowledge this packet.
    pub ack_request: bool,
    /// The shared receive queue that an XRC request names. Zero in other packets.
    pub srq: u32,
    /// The opcode and its extended headers.
    pub body: Body,
}

/// A parsed packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// Its headers.
    pub header: Header,
    /// Its payload, without the padding.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Parses `bytes`, which begin at the base header and end before the ICRC.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(bytes);
        let bth: Bth = reader.take()?;
        let service = match bth.opcode & Bth::SERVICE_MASK {
            Bth::RC => Service::Rc,
            Bth::UC => Service::Uc,
            Bth::UD => Service::Ud,
            Bth::XRC => Service::Xrc,
            _ => return Err(Malformed),
        };
        let opcode = Opcode::try_read_from_bytes(&[bth.opcode & !Bth::SERVICE_MASK])
            .map_err(|_| Malformed)?;
        let srq = match names_srq(service, opcode) {
            true => reader.take::<XrcEth>()?.srq.get(),
            false => 0,
        };
        let body = match service {
            Service::Ud => reader.datagram(opcode)?,
            Service::Rc | Service::Uc | Service::Xrc => reader.connected(opcode)?,
        };
        let pad = usize::from((bth.flags & Bth::PAD_MASK) >> Bth::PAD_SHIFT);
        let length = reader.0.len().checked_sub(pad).ok_or(Malformed)?;
        let sound = bth.flags & Bth::VERSION_MASK == 0
            && bth.pkey.get() & !Bth::FULL_MEMBER == Bth::DEFAULT_PARTITION
            && bytes.len().is_multiple_of(WORD)
            && (body.has_payload() || reader.0.is_empty())
            && (service.is_reliable() || !body.needs_reliability());
        let header = Header {
            service,
            dest_qp: bth.dest_qp.get(),
            psn: bth.psn.get(),
            solicited: bth.flags & Bth::SOLICITED != 0,
            ack_request: bth.ack_flags & Bth::ACK_REQUEST != 0,
            srq,
            body,
        };
        let payload = &reader.0[..length];
        sound.then_some(Self { header, payload }).ok_or(Malformed)
    }
}

fn names_srq(service: Service, opcode: Opcode) -> bool {
    let responses = Opcode::ReadResponseFirst as u8..=Opcode::AtomicAcknowledge as u8;
    service == Service::Xrc && !responses.contains(&(opcode as u8))
}

impl Body {
    /// Whether a responder sends this, and not a requester.
    pub fn is_response(&self) -> bool {
        matches!(
            self,
            Self::ReadResponse { .. } | Self::Acknowledge { .. } | Self::AtomicAcknowledge { .. }
        )
    }

    fn has_payload(&self) -> bool {
        matches!(
            self,
            Self::Send(..) | Self::Datagram { .. } | Self::Write { .. } | Self::ReadResponse { .. }
        )
    }

    fn needs_reliability(&self) -> bool {
        self.is_response()
            || matches!(
                self,
                Self::Read(_) | Self::Atomic(..) | Self::Send(_, Extra::Invalidate(_))
            )
    }

    fn opcode(&self) -> Opcode {
        match *self {
            Self::Send(position, extra) => match (position, extra) {
                (First, _) => Opcode::SendFirst,
                (Middle, _) => Opcode::SendMiddle,
                (Last, Extra::None) => Opcode::SendLast,
                (Last, Extra::Immediate(_)) => Opcode::SendLastImmediate,
                (Last, Extra::Invalidate(_)) => Opcode::SendLastInvalidate,
                (Only, Extra::None) => Opcode::SendOnly,
                (Only, Extra::Immediate(_)) => Opcode::SendOnlyImmediate,
                (Only, Extra::Invalidate(_)) => Opcode::SendOnlyInvalidate,
            },
            Self::Datagram {
                immediate: None, ..
            } => Opcode::SendOnly,
            Self::Datagram { .. } => Opcode::SendOnlyImmediate,
            Self::Write {
                position,
                immediate,
                ..
            } => match (position, immediate) {
                (First, _) => Opcode::WriteFirst,
                (Middle, _) => Opcode::WriteMiddle,
                (Last, None) => Opcode::WriteLast,
                (Last, Some(_)) => Opcode::WriteLastImmediate,
                (Only, None) => Opcode::WriteOnly,
                (Only, Some(_)) => Opcode::WriteOnlyImmediate,
            },
            Self::Read(_) => Opcode::Read,
            Self::Atomic(_, Atomic::CompareSwap { .. }) => Opcode::CompareSwap,
            Self::Atomic(_, Atomic::FetchAdd(_)) => Opcode::FetchAdd,
            Self::ReadResponse { position, .. } => match position {
                First => Opcode::ReadResponseFirst,
                Middle => Opcode::ReadResponseMiddle,
                Last => Opcode::ReadResponseLast,
                Only => Opcode::ReadResponseOnly,
            },
            Self::Acknowledge { .. } => Opcode::Acknowledge,
            Self::AtomicAcknowledge { .. } => Opcode::AtomicAcknowledge,
        }
    }
}

/// The unread rest of a packet.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<T: FromBytes>(&mut self) -> Result<T, Malformed> {
        let (value, rest) = T::read_from_prefix(self.0).map_err(|_| Malformed)?;
        self.0 = rest;
        Ok(value)
    }

    fn word(&mut self) -> Result<u32, Malformed> {
        self.take().map(U32::get)
    }

    fn span(&mut self) -> Result<Span, Malformed> {
        let reth: Reth = self.take()?;
        Ok(Span {
            key: reth.rkey.get(),
            address: reth.address.get(),
            length: reth.length.get(),
        })
    }

    fn aeth(&mut self) -> Result<(Syndrome, u32), Malformed> {
        let aeth: Aeth = self.take()?;
        Ok((
            Syndrome::decode(aeth.syndrome).ok_or(Malformed)?,
            aeth.msn.get(),
        ))
    }

    /// The MSN of a response that carries data, and so can't be a NAK.
    fn msn(&mut self) -> Result<u32, Malformed> {
        match self.aeth()? {
            (Syndrome::Ack, msn) => Ok(msn),
            _ => Err(Malformed),
        }
    }

    fn datagram(&mut self, opcode: Opcode) -> Result<Body, Malformed> {
        let deth: Deth = self.take()?;
        let immediate = match opcode {
            Opcode::SendOnly => None,
            Opcode::SendOnlyImmediate => Some(self.word()?),
            _ => return Err(Malformed),
        };
        Ok(Body::Datagram {
            qkey: deth.qkey.get(),
            source_qp: deth.source_qp.get(),
            immediate,
        })
    }

    fn connected(&mut self, opcode: Opcode) -> Result<Body, Malformed> {
        let write = |position, target, immediate| Body::Write {
            position,
            target,
            immediate,
        };
        let response = |position, msn| Body::ReadResponse { position, msn };
        Ok(match opcode {
            Opcode::SendFirst => Body::Send(First, Extra::None),
            Opcode::SendMiddle => Body::Send(Middle, Extra::None),
            Opcode::SendLast => Body::Send(Last, Extra::None),
            Opcode::SendLastImmediate => Body::Send(Last, Extra::Immediate(self.word()?)),
            Opcode::SendLastInvalidate => Body::Send(Last, Extra::Invalidate(self.word()?)),
            Opcode::SendOnly => Body::Send(Only, Extra::None),
            Opcode::SendOnlyImmediate => Body::Send(Only, Extra::Immediate(self.word()?)),
            Opcode::SendOnlyInvalidate => Body::Send(Only, Extra::Invalidate(self.word()?)),
            Opcode::WriteFirst => write(First, Some(self.span()?), None),
            Opcode::WriteMiddle => write(Middle, None, None),
            Opcode::WriteLast => write(Last, None, None),
            Opcode::WriteLastImmediate => write(Last, None, Some(self.word()?)),
            Opcode::WriteOnly => write(Only, Some(self.span()?), None),
            Opcode::WriteOnlyImmediate => write(Only, Some(self.span()?), Some(self.word()?)),
            Opcode::Read => Body::Read(self.span()?),
            Opcode::ReadResponseFirst => response(First, self.msn()?),
            Opcode::ReadResponseMiddle => response(Middle, 0),
            Opcode::ReadResponseLast => response(Last, self.msn()?),
            Opcode::ReadResponseOnly => response(Only, self.msn()?),
            Opcode::Acknowledge => {
                let (syndrome, msn) = self.aeth()?;
                Body::Acknowledge { syndrome, msn }
            }
            Opcode::AtomicAcknowledge => {
                let msn = self.msn()?;
                Body::AtomicAcknowledge {
                    original: self.take().map(U64::get)?,
                    msn,
                }
            }
            Opcode::CompareSwap | Opcode::FetchAdd => {
                let eth: AtomicEth = self.take()?;
                let (compare, swap) = (eth.compare.get(), eth.swap_or_add.get());
                let atomic = match opcode {
                    Opcode::CompareSwap => Atomic::CompareSwap { compare, swap },
                    _ => Atomic::FetchAdd(swap),
                };
                Body::Atomic(
                    Remote {
                        rkey: eth.rkey.get(),
                        address: eth.address.get(),
                    },
                    atomic,
                )
            }
        })
    }
}

/// The bytes of a [`Header`].
#[derive(Clone, Copy, Debug)]
pub struct EncodedHeader {
    bytes: [u8; Self::MAX_SIZE],
    length: usize,
    /// The size of the whole packet: these headers, the payload and its padding.
    pub packet_size: usize,
}

impl EncodedHeader {
    /// The size of the longest headers.
    pub const MAX_SIZE: usize = size_of::<Bth>() + size_of::<XrcEth>() + size_of::<AtomicEth>();

    /// The bytes that begin the packet.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    fn put<T: IntoBytes + Immutable>(&mut self, header: T) {
        self.bytes[self.length..][..size_of::<T>()].copy_from_slice(header.as_bytes());
        self.length += size_of::<T>();
    }

    fn put_word(&mut self, word: Option<u32>) {
        if let Some(word) = word {
            self.put(U32::new(word));
        }
    }

    fn put_span(&mut self, span: Span) {
        self.put(Reth {
            address: span.address.into(),
            rkey: span.key.into(),
            length: span.length.into(),
        });
    }

    fn put_aeth(&mut self, syndrome: Syndrome, msn: u32) {
        self.put(Aeth {
            syndrome: syndrome.encode(),
            msn: U24::new(msn),
        });
    }

    fn put_body(&mut self, body: Body) {
        match body {
            Body::Send(Last | Only, Extra::Immediate(word) | Extra::Invalidate(word)) => {
                self.put(U32::new(word));
            }
            Body::Send(..)
            | Body::ReadResponse {
                position: Middle, ..
            } => {}
            Body::Datagram {
                qkey,
                source_qp,
                immediate,
            } => {
                self.put(Deth {
                    qkey: qkey.into(),
                    reserved: 0,
                    source_qp: U24::new(source_qp),
                });
                self.put_word(immediate);
            }
            Body::Write {
                position,
                target,
                immediate,
            } => {
                if let Some(target) = target.filter(|_| position.is_first()) {
                    self.put_span(target);
                }
                self.put_word(immediate.filter(|_| position.is_last()));
            }
            Body::Read(source) => self.put_span(source),
            Body::Atomic(remote, atomic) => {
                let (swap_or_add, compare) = match atomic {
                    Atomic::CompareSwap { compare, swap } => (swap, compare),
                    Atomic::FetchAdd(addend) => (addend, 0),
                };
                self.put(AtomicEth {
                    address: remote.address.into(),
                    rkey: remote.rkey.into(),
                    swap_or_add: swap_or_add.into(),
                    compare: compare.into(),
                });
            }
            Body::ReadResponse { msn, .. } => self.put_aeth(Syndrome::Ack, msn),
            Body::Acknowledge { syndrome, msn } => self.put_aeth(syndrome, msn),
            Body::AtomicAcknowledge { original, msn } => {
                self.put_aeth(Syndrome::Ack, msn);
                self.put(U64::new(original));
            }
        }
    }
}

impl Header {
    /// Encodes the headers for a payload of `payload` bytes, leaving out what the packet's
    /// position has no room for.
    pub fn encode(&self, payload: usize) -> EncodedHeader {
        let service = match self.service {
            Service::Rc => Bth::RC,
            Service::Uc => Bth::UC,
            Service::Ud => Bth::UD,
            Service::Xrc => Bth::XRC,
        };
        let padded = payload.next_multiple_of(WORD);
        let pad = ((padded - payload) as u8) << Bth::PAD_SHIFT;
        let solicited = if self.solicited { Bth::SOLICITED } else { 0 };
        let mut encoded = EncodedHeader {
            bytes: [0; _],
            length: 0,
            packet_size: 0,
        };
        encoded.put(Bth {
            opcode: service | self.body.opcode() as u8,
            flags: solicited | Bth::MIGRATED | pad,
            pkey: (Bth::FULL_MEMBER | Bth::DEFAULT_PARTITION).into(),
            congestion: 0,
            dest_qp: U24::new(self.dest_qp),
            ack_flags: if self.ack_request {
                Bth::ACK_REQUEST
            } else {
                0
            },
            psn: U24::new(self.psn),
        });
        if names_srq(self.service, self.body.opcode()) {
            encoded.put(XrcEth {
                reserved: 0,
                srq: U24::new(self.srq),
            });
        }
        encoded.put_body(self.body);
        encoded.packet_size = encoded.length + padded;
        encoded
    }
}
