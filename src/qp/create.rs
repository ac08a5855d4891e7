//! Making a queue pair from a builder's options: the provider's rings, the kernel's object, slots.

use uverbs_abi::verbs::{QpCap, QpCreateFlags, QpType};
use uverbs_providers::{self as providers, DriverData, NewQp, Ops, QpCreated, QpRequest, QpSize};
use uverbs_providers::{INLINE_DATA, Quirks, Service};

use super::identity::Identity;
use super::lifecycle::Shared;
use super::{QpBuilder, QpControl, QpLimits, QueuePair};
use crate::command::{self, Handle};
use crate::post::{Bounce, Gather, Receiver, SendLimits, Sender};
use crate::sys::memlock::pinning_rings;
use crate::{Capabilities, CqHandle, Error, ErrorKind, Level, ObjectId};
use crate::{RecvQueue, Result, SendQueue, SrqHandle, Transport};

/// The most inline data that bounce buffers are made for. Past it, copying is the wrong tool.
const MAX_BOUNCE: u32 = 1 << 16;

/// A queue pair as the provider and the kernel made it.
pub(super) struct Made {
    pub(super) handle: Handle,
    pub(super) number: u32,
    pub(super) parts: NewQp,
}

impl<L: Level> QpBuilder<L> {
    pub(super) fn checked_size(&self, service: Service) -> Result<QpSize> {
        let context = self.pd.context();
        let parts = self
            .send_cq
            .iter()
            .chain(&self.recv_cq)
            .map(CqHandle::context);
        for other in parts.chain(self.srq.iter().map(|srq| srq.pd().context())) {
            context.check_same("a queue of the queue pair", other)?;
        }
        let mut size = self.size;
        self.check_xrc(service)?;
        if self.srq.is_some() || service == Service::Xrc {
            (size.max_recv_wr, size.max_recv_sge) = (0, 0);
        }
        let (depth, entries) = (
            context.attributes().max_qp_wr(),
            context.attributes().max_sge(),
        );
        let entries = match self.untyped && context.quirks().contains(Quirks::SEGMENTS_PAST_LIMIT) {
            true => u32::MAX,
            false => entries,
        };
        let most = context.provider().largest_qp().unwrap_or(QpSize {
            max_send_wr: depth,
            max_recv_wr: depth,
            max_send_sge: entries,
            max_recv_sge: entries,
            ..size
        });
        for (what, asked, limit) in [
            ("the send queue's depth", size.max_send_wr, most.max_send_wr),
            (
                "the receive queue's depth",
                size.max_recv_wr,
                most.max_recv_wr,
            ),
            (
                "the number of entries in a send",
                size.max_send_sge,
                most.max_send_sge,
            ),
            (
                "the number of entries in a receive",
                size.max_recv_sge,
                most.max_recv_sge,
            ),
        ] {
            Error::check_limit(what, asked, limit)?;
        }
        Ok(size)
    }

    fn check_xrc(&self, service: Service) -> Result<()> {
        let message = match (service, self.srq.as_ref().map(SrqHandle::xrc_number)) {
            (Service::Xrc, None) => return self.pd.context().require_xrc(),
            (Service::Xrc, Some(_)) => "an XRC queue pair only sends, and takes no SRQ",
            (_, Some(Some(_))) => "the SRQ of an XRC domain serves only that domain's targets",
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidInput, message))
    }

    /// No verb tells how much a device can inline, so this asks for less until it is accepted.
    pub(super) fn make_with_fallback(&self, service: Service) -> Result<(ObjectId, Made)> {
        let (id, mut size) = (ObjectId::next(), self.checked_size(service)?);
        Error::check_limit(INLINE_DATA, size.max_inline, MAX_BOUNCE)?;
        if size.max_inline > 0 {
            size.max_send_sge = size.max_send_sge.max(1);
        }
        loop {
            size.max_inline = match self.make(id, service, size) {
                Ok(made) => return Ok((id, made)),
                Err(error) if size.max_inline == 0 => return Err(error.into()),
                Err(providers::Error::Limit { what, limit, .. })
                    if what == INLINE_DATA && limit < size.max_inline.into() =>
                {
                    limit as u32
                }
                Err(error) => match Error::from(error) {
                    error if is_about_size(&error) => 0,
                    error => return Err(error),
                },
            };
        }
    }

    pub(super) fn request(&self, service: Service, size: QpSize) -> QpRequest<'_> {
        QpRequest {
            service,
            size,
            ops: self.send_ops,
            as_stock: self.untyped,
            device_max_sge: self.pd.context().attributes().max_sge(),
            srq: self.srq.as_ref().map(SrqHandle::view),
            scatter_to_cqe: self.scatter_to_cqe,
            scatter_answers: self.scatter_answers,
            thread: self.thread.as_ref(),
        }
    }

    pub(super) fn make(
        &self,
        id: ObjectId,
        service: Service,
        size: QpSize,
    ) -> providers::Result<Made> {
        let context = self.pd.context();
        // Another driver's own type of QP would be something else.
        if service == Service::Srd && !context.quirks().contains(Quirks::ONLY_DATAGRAMS) {
            return Err(providers::Error::Unsupported(
                "SRD, which is EFA's transport,",
            ));
        }
        let cq_handle =
            |cq: &Option<CqHandle<L>>| cq.as_ref().map(CqHandle::kernel_handle).transpose();
        let mut create = command::CreateQp {
            id,
            transport: qp_type(service),
            pd_handle: self.pd.handle(),
            send_cq_handle: cq_handle(&self.send_cq)?,
            recv_cq_handle: cq_handle(&self.recv_cq)?.filter(|_| service != Service::Xrc),
            srq_handle: self
                .srq
                .as_ref()
                .map(SrqHandle::kernel_handle)
                .transpose()?,
            cap: QpCap::default(),
            flags: self.create_flags,
        };
        create.flags.set(QpCreateFlags::SQ_SIG_ALL, self.signal_all);
        let request = self.request(service, size);

        let mut answer = None;
        let submit = &mut |size: QpSize, data: DriverData<'_>| {
            create.cap = QpCap {
                max_send_wr: size.max_send_wr,
                max_recv_wr: size.max_recv_wr,
                max_send_sge: size.max_send_sge,
                max_recv_sge: size.max_recv_sge,
                max_inline_data: size.max_inline,
            };
            let (handle, number, cap) = command::create_qp(context.channel(), &create, data)?;
            let created = QpCreated {
                handle: handle.id(),
                number,
                size: QpSize {
                    max_send_wr: cap.max_send_wr,
                    max_recv_wr: cap.max_recv_wr,
                    max_send_sge: cap.max_send_sge,
                    max_recv_sge: cap.max_recv_sge,
                    max_inline: cap.max_inline_data,
                },
            };
            answer = Some((handle, number, cap.max_inline_data));
            Ok(created)
        };
        let mut parts = pinning_rings(|| self.pd.provider()?.create_qp(&request, submit))?;
        let (handle, number, inline) = answer.ok_or_else(Error::not_submitted)?;
        if inline < create.cap.max_inline_data {
            parts.size.max_inline = parts.size.max_inline.min(inline);
        }
        Ok(Made {
            handle,
            number,
            parts,
        })
    }

    /// Its frame is large, and must not lie under the provider's.
    #[inline(never)]
    pub(super) fn assemble<T: Transport>(
        &self,
        service: Service,
        (id, made): (ObjectId, Made),
    ) -> Result<QueuePair<T, L>> {
        let Made {
            handle,
            number,
            parts,
        } = made;
        let limits = self.limits::<T>(parts.size);
        let quirks = self.pd.context().quirks();
        let writes_bounce =
            T::TYPED && quirks.contains(Quirks::NO_INLINE_WRITES) && parts.ops.contains(Ops::WRITE);
        let unbounced = if writes_bounce {
            0
        } else {
            limits.native_inline
        };
        let bounce = (limits.max_inline > unbounced && limits.send_depth > 0)
            .then(|| Bounce::new(&self.pd, limits.send_depth, limits.max_inline))
            .transpose()?;
        let ops = parts.ops - missing_ops(self.pd.context().attributes().capabilities());
        let identity = Identity {
            id,
            number,
            transport: qp_type(service),
            typed: T::TYPED,
            limits,
            ops,
            view: parts.view,
            srq: self.srq.clone(),
            send_cq: self.send_cq.clone(),
            recv_cq: self.recv_cq.clone().filter(|_| service != Service::Xrc),
            pd: self.pd.clone(),
        };
        let mut binding = self.binding;
        binding.renew_psn();
        let (shared, send_slots, recv_slots) =
            Shared::new(identity, handle, parts.backing, binding);
        let control = QpControl::new(shared);

        let send_limits = SendLimits {
            ops,
            quirks,
            native_inline: limits.native_inline,
            max_inline: limits.max_inline,
            signal_all: self.signal_all,
            has_fast_path: T::TYPED || service != Service::Xrc,
        };
        let gather = |max_segments| Gather::new::<L>(self.pd.id(), max_segments);
        let send_gather = gather(limits.max_send_sge);
        let sender = Sender::new::<T>(parts.send, send_slots, send_limits, send_gather, bounce);
        let receiver = Receiver::new(parts.recv, recv_slots, gather(limits.max_recv_sge), quirks);
        Ok(QueuePair {
            send: SendQueue::new(sender, control.clone()),
            recv: RecvQueue::new(receiver, control),
        })
    }

    /// Typed queues are exactly as deep as was asked, so that a CQ sized by that cannot overrun.
    fn limits<T: Transport>(&self, granted: QpSize) -> QpLimits {
        let mut limits = QpLimits {
            send_depth: granted.max_send_wr,
            recv_depth: granted.max_recv_wr,
            max_send_sge: granted.max_send_sge,
            max_recv_sge: granted.max_recv_sge,
            max_inline: granted.max_inline,
            native_inline: granted.max_inline,
        };
        if T::TYPED {
            limits.send_depth = limits.send_depth.min(self.size.max_send_wr);
            limits.recv_depth = limits.recv_depth.min(self.size.max_recv_wr);
            limits.max_inline = limits.max_inline.max(self.size.max_inline);
        }
        limits
    }
}

fn is_about_size(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::InvalidInput | ErrorKind::LimitExceeded
    )
}

fn qp_type(service: Service) -> QpType {
    match service {
        Service::Rc => QpType::Rc,
        Service::Uc => QpType::Uc,
        Service::Ud => QpType::Ud,
        Service::Xrc => QpType::XrcIni,
        Service::XrcTarget => QpType::XrcTgt,
        Service::Srd => QpType::Driver,
    }
}

/// The operations that a provider may be able to write, but that this device does not have.
fn missing_ops(has: Capabilities) -> Ops {
    let flush = Capabilities::FLUSH_GLOBAL | Capabilities::FLUSH_PERSISTENT;
    let needs = [
        (Capabilities::ATOMICS, Ops::COMPARE_SWAP | Ops::FETCH_ADD),
        (Capabilities::ATOMIC_WRITE, Ops::ATOMIC_WRITE),
        (Capabilities::MEMORY_WINDOWS, Ops::BIND),
        (flush, Ops::FLUSH),
    ];
    let missing = needs.into_iter().filter(|(need, _)| !has.intersects(*need));
    missing.map(|(_, ops)| ops).collect()
}
