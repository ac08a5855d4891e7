//! Takes send WQEs apart.

use uverbs_abi::mlx5::NUMBER_MASK;
use uverbs_abi::mlx5::umr::{
    KeyAccess, KeyContext, KeyMask, KeyState, NO_QP, Translation, UmrControl, UmrFlags,
};
use uverbs_abi::mlx5::wqe::{
    self, AddressVector, Control, InlineHeader, Opcode, RemoteAddress, UNIT, XrcTarget,
};
use uverbs_abi::verbs::AccessFlags;
use zerocopy::FromBytes;

use crate::link::{Path, Route};
use crate::memory::{Binding, Extent, Rebind};
use crate::transport::{Atomic, Data, Datagram, Extra, Operation, Remote, Service, Span};

pub(super) fn span(entry: wqe::Data) -> Span {
    Span {
        key: entry.lkey.get(),
        address: entry.addr.get(),
        length: entry.length(),
    }
}

/// The segments that follow a WQE's control segment. Each method gives `None` if they are
/// malformed.
pub(super) struct Segments<'a>(pub &'a [u8]);

impl Segments<'_> {
    fn next<T: FromBytes>(&mut self) -> Option<T> {
        let (segment, rest) = T::read_from_prefix(self.0).ok()?;
        self.0 = rest;
        Some(segment)
    }

    fn remote(&mut self) -> Option<Remote> {
        let segment: RemoteAddress = self.next()?;
        Some(Remote {
            rkey: segment.rkey.get(),
            address: segment.raddr.get(),
        })
    }

    fn operation(&mut self, control: &Control) -> Option<Operation> {
        let immediate = control.imm.get();
        Some(match control.opcode()? {
            Opcode::Nop | Opcode::Umr => Operation::Local,
            Opcode::Send => Operation::Send(Extra::None),
            Opcode::SendImmediate => Operation::Send(Extra::Immediate(immediate)),
            Opcode::SendInvalidate => Operation::Send(Extra::Invalidate(immediate)),
            Opcode::Write => Operation::Write(self.remote()?, None),
            Opcode::WriteImmediate => Operation::Write(self.remote()?, Some(immediate)),
            Opcode::Read => Operation::Read(self.remote()?),
            opcode @ (Opcode::CompareSwap | Opcode::FetchAdd) => {
                let (remote, operands) = (self.remote()?, self.next::<wqe::Atomic>()?);
                let (compare, swap) = (operands.compare.get(), operands.swap_add.get());
                let atomic = match opcode {
                    Opcode::FetchAdd => Atomic::FetchAdd(swap),
                    _ => Atomic::CompareSwap { compare, swap },
                };
                Operation::Atomic(remote, atomic)
            }
        })
    }

    fn datagram(&mut self, is_roce: bool) -> Option<Datagram> {
        let vector: AddressVector = self.next()?;
        let route = (is_roce || vector.is_global()).then(|| Route {
            gid: vector.rgid.into(),
            traffic_class: vector.tclass,
            flow_label: vector.flow_label(),
            hop_limit: vector.hop_limit,
        });
        let level = vector.stat_rate_sl & 0xf;
        // On Ethernet the LID's field holds a UDP port, and the level is a three-bit priority.
        let (lid, service_level) = match is_roce {
            true => (vector.gid_index().into(), level >> 1),
            false => (vector.rlid.get(), level),
        };
        let path = Path {
            lid,
            service_level,
            route,
        };
        (vector.dqp_dct.get() & AddressVector::EXTENDED != 0).then(|| Datagram {
            path,
            qp: vector.qp_number(),
            qkey: vector.qkey.get(),
        })
    }

    /// The rest of the WQE: inline bytes, a gather list, or both in that order.
    fn payload(&mut self) -> Option<Data> {
        let (mut inline, mut spans) = (Vec::new(), Vec::new());
        while let Ok((header, rest)) = InlineHeader::read_from_prefix(self.0) {
            let Some(length) = header.length() else {
                spans.push(span(self.next()?));
                continue;
            };
            if length != 0 && !spans.is_empty() {
                return None;
            }
            inline.extend_from_slice(rest.get(..length as usize)?);
            let size = (size_of::<InlineHeader>() + length as usize).next_multiple_of(UNIT);
            self.0 = self.0.get(size..)?;
        }
        Some(match (inline.is_empty(), spans.is_empty()) {
            (true, _) => Data::Spans(spans),
            (false, true) => Data::Inline(inline),
            (false, false) => Data::Mixed(inline, spans),
        })
    }

    /// Takes the segment that names the peer's SRQ, which every XRC request that leaves the
    /// adapter begins with. Gives zero for any other.
    pub(super) fn remote_srq(&mut self, control: &Control, service: Service) -> Option<u32> {
        if service != Service::Xrc || matches!(control.opcode()?, Opcode::Nop | Opcode::Umr) {
            return Some(0);
        }
        Some(self.next::<XrcTarget>()?.srqn.get() & NUMBER_MASK)
    }

    /// What the WQE asks of a queue pair of this service.
    pub(super) fn request(
        mut self,
        control: &Control,
        service: Service,
        is_roce: bool,
    ) -> Option<(Operation, Option<Datagram>, Data)> {
        let operation = self.operation(control)?;
        let datagram = match (operation, service) {
            (Operation::Local, _) => return Some((operation, None, Data::Spans(Vec::new()))),
            (Operation::Send(_), Service::Ud) => Some(self.datagram(is_roce)?),
            (_, Service::Ud) => return None,
            _ => None,
        };
        Some((operation, datagram, self.payload()?))
    }

    /// What a UMR does to the window `rkey`.
    pub(super) fn rebind(mut self, rkey: u32) -> Option<Rebind> {
        let (control, key): (UmrControl, KeyContext) = (self.next()?, self.next()?);
        let mask = control.mask();
        if !control.flags.contains(UmrFlags::INLINE) || !mask.contains(KeyMask::FREE) {
            return None;
        }
        let binding = match key.free.contains(KeyState::FREE) {
            true => None,
            false => Some(self.binding(&control, &key)?),
        };
        let names_owner = mask.contains(KeyMask::QPN) && key.qp_number() != NO_QP;
        Some(Rebind {
            rkey,
            tag: mask.contains(KeyMask::TAG).then(|| key.tag()),
            binding,
            owner: names_owner.then(|| key.qp_number()),
            only_if_free: control.flags.contains(UmrFlags::CHECK_FREE),
            only_if_owned: control.flags.contains(UmrFlags::CHECK_QPN),
        })
    }

    fn binding(&mut self, control: &UmrControl, key: &KeyContext) -> Option<Binding> {
        let translation: Translation = self.next()?;
        let mask = control.mask();
        let rights = [
            (
                KeyMask::REMOTE_READ,
                KeyAccess::REMOTE_READ,
                AccessFlags::REMOTE_READ,
            ),
            (
                KeyMask::REMOTE_WRITE,
                KeyAccess::REMOTE_WRITE,
                AccessFlags::REMOTE_WRITE,
            ),
            (
                KeyMask::ATOMIC,
                KeyAccess::ATOMIC,
                AccessFlags::REMOTE_ATOMIC,
            ),
        ];
        let granted = rights.into_iter().filter_map(|(selector, bit, right)| {
            (mask.contains(selector) && key.access_flags.contains(bit)).then_some(right)
        });
        let complete = mask.contains(KeyMask::LENGTH | KeyMask::START_ADDRESS)
            && control.klm_octowords != 0
            && key.len.get() <= translation.byte_count.get().into();
        complete.then(|| Binding {
            lkey: translation.mkey.get(),
            extent: Extent {
                start: translation.address.get(),
                length: key.len.get(),
                iova: key.start_addr.get(),
            },
            access: granted.collect(),
        })
    }
}
