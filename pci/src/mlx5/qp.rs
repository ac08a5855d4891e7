//! Making and destroying queue pairs, and their multicast groups.

use std::net::Ipv6Addr;

use uverbs_abi::mlx5::command::NO_USER_INDEX;
use uverbs_abi::mlx5::firmware::{self, CreateQp, Membership, ReceiveType, ServiceType};
use uverbs_abi::mlx5::wqe::UNIT;
use uverbs_emulator::hca::{Qp, QpLinks};
use uverbs_emulator::mlx5::{GSI_QP, Geometry, Privilege, QpContext, QpRings, cq};
use uverbs_emulator::transport::Service;

use super::Mlx5;
use super::capabilities::{LOG_MAX_OBJECTS, LOG_MAX_WQES};
use super::objects::Kind;
use super::request::{Pages, Request, Result, record};

/// What the firmware keeps of a queue pair.
pub(super) struct Contexts {
    pub kind: ServiceType,
    /// As it was made, and as a reset leaves it.
    pub created: firmware::QpContext,
    pub current: firmware::QpContext,
}

fn service(kind: ServiceType) -> Service {
    match kind {
        // The one for UMRs is connected to nothing, and sends nothing.
        ServiceType::Rc | ServiceType::Umr => Service::Rc,
        ServiceType::Uc => Service::Uc,
        ServiceType::Ud | ServiceType::Qp0 | ServiceType::Qp1 => Service::Ud,
        ServiceType::Xrc => Service::Xrc,
    }
}

fn geometry(qpc: &firmware::QpContext, receives: ReceiveType) -> Result<Geometry> {
    let count = |exists: bool, log_count: u8| u32::from(exists) << log_count;
    let geometry = Geometry::new(
        count(receives == ReceiveType::Own, qpc.log_rq_size),
        u32::from(qpc.log_rq_stride) + UNIT.ilog2(),
        count(!qpc.no_sq, qpc.log_sq_size),
        1 << LOG_MAX_WQES,
    );
    geometry.ok_or_else(|| refusal!(BadParameter, "its rings have impossible sizes"))
}

impl Mlx5 {
    /// How many bytes a `cs_req` or `cs_res` lets into the entries of a completion queue. `unit`
    /// is that field's code for 32.
    fn scatter(&self, code: u8, unit: u8, cq: u32) -> Result<u32> {
        self.objects.check(Kind::Cq, cq)?;
        let bytes = u32::from(code / unit) * 32;
        let room = self
            .hca
            .cqs
            .get(&cq)
            .map(|cq| cq::inline_capacity(cq.ring.entry_size()));
        let is_valid = code.is_multiple_of(unit) && Some(bytes) <= room;
        require!(
            is_valid,
            BadParameter,
            "scatter mode {code:#x} doesn't suit Cq {cq:#x}"
        );
        Ok(bytes)
    }

    pub(super) fn create_qp(&mut self, request: Request<'_>) -> Result<u32> {
        const REQUESTER_32: u8 = 0x11;
        const RESPONDER_32: u8 = 0x01;
        let (CreateQp { qpc }, addresses) = request.split()?;
        let kind = ServiceType::from_raw(qpc.st);
        let kind = kind.ok_or_else(|| refusal!(BadParameter, "st is {:#x}", qpc.st))?;
        let receives = ReceiveType::from_raw(qpc.rq_type);
        let receives =
            receives.ok_or_else(|| refusal!(BadParameter, "rq_type is {}", qpc.rq_type))?;
        let is_plain = !qpc.wq_signature && qpc.offload_type == 0;
        require!(
            is_plain,
            BadParameter,
            "WQE signatures and offloads were not offered"
        );
        if kind == ServiceType::Xrc && qpc.no_sq {
            return self.create_xrc_target(qpc);
        }
        let (service, geometry) = (service(kind), geometry(&qpc, receives)?);
        if !qpc.no_sq {
            self.objects.check(Kind::Uar, qpc.uar_page)?;
        }
        let pages = Pages {
            addresses,
            log_size: qpc.log_page_size,
            offset: qpc.page_offset,
        };
        let size = geometry.size();
        let buffer = (size != 0).then(|| pages.pin(&self.guest, size));
        let number = match kind {
            // Its packets then need no translating, in either direction.
            ServiceType::Qp1 => GSI_QP,
            _ => self.objects.next(Kind::Qp)?,
        };
        let links = QpLinks {
            pd: qpc.pd,
            send_cq: qpc.cqn_snd,
            recv_cq: qpc.cqn_rcv,
            // A sending XRC queue pair names a dummy.
            srq: (receives == ReceiveType::Shared && service != Service::Xrc)
                .then_some(qpc.srqn_rmpn_xrqn),
        };
        let index = Some(qpc.user_index).filter(|&index| index != NO_USER_INDEX);
        let rings = QpRings::new(QpContext {
            number,
            pd: qpc.pd,
            service,
            is_roce: self.is_roce(),
            signal_all: false,
            privilege: match kind {
                ServiceType::Umr => Privilege::AnyKey,
                _ if qpc.fre => Privilege::FastRegistration,
                _ => Privilege::Windows,
            },
            buffer: buffer.transpose()?,
            geometry,
            record: record(&self.guest, qpc.dbr_addr)?,
            uar: qpc.uar_page,
            labels: (index.unwrap_or(0), index.or(links.srq).unwrap_or(0)),
            inline_response: self.scatter(qpc.cs_req, REQUESTER_32, links.send_cq)?,
            inline_receive: self.scatter(qpc.cs_res, RESPONDER_32, links.recv_cq)?,
        });

        let mut parents = vec![(Kind::Cq, links.send_cq), (Kind::Cq, links.recv_cq)];
        parents.extend((kind != ServiceType::Umr).then_some((Kind::Pd, links.pd)));
        parents.extend(links.srq.map(|srq| (Kind::Srq, srq)));
        self.objects.insert(Kind::Qp, number, parents)?;
        let contexts = Box::new(Contexts {
            kind,
            created: qpc,
            current: qpc,
        });
        self.hca
            .qps
            .insert(number, Qp::new(links, Box::new(rings), contexts));
        self.transport.create(number, service, links.srq.is_some());
        Ok(number)
    }

    fn create_xrc_target(&mut self, qpc: firmware::QpContext) -> Result<u32> {
        let number = self.objects.next(Kind::Qp)?;
        let rings = QpRings::of_xrc_target(number, self.is_roce());
        let rings = rings.map_err(|errno| refusal!(LimitExceeded, "{errno}"))?;
        (self.objects).insert(Kind::Qp, number, vec![(Kind::Xrcd, qpc.xrcd)])?;
        let contexts = Box::new(Contexts {
            kind: ServiceType::Xrc,
            created: qpc,
            current: qpc,
        });
        let mut qp = Qp::new(QpLinks::NONE, Box::new(rings), contexts);
        qp.xrcd = Some(qpc.xrcd);
        self.hca.qps.insert(number, qp);
        self.transport.create(number, Service::Xrc, true);
        Ok(number)
    }

    pub(super) fn destroy_qp(&mut self, number: u32) -> Result<()> {
        self.objects.remove(Kind::Qp, number)?;
        self.hca.qps.remove(&number);
        self.members.retain(|&(_, member)| member != number);
        self.transport.destroy(number);
        Ok(())
    }

    pub(super) fn attach(&mut self, request: Request<'_>) -> Result<()> {
        let Membership { qpn, multicast_gid } = request.read()?;
        let group = Ipv6Addr::from(multicast_gid);
        let kind = self.hca.qps.get(&qpn).map(|qp| qp.front.kind);
        require!(
            kind == Some(ServiceType::Ud),
            BadResource,
            "there is no UD Qp {qpn:#x}"
        );
        let is_group = group.to_canonical().is_multicast();
        require!(is_group, BadParameter, "{group} is not a multicast group");
        let has_room = self.members.len() < 1 << LOG_MAX_OBJECTS;
        require!(
            has_room,
            LimitExceeded,
            "there is no room for another member"
        );
        self.members.insert((group, qpn));
        self.transport.attach(qpn, group);
        Ok(())
    }

    pub(super) fn detach(&mut self, request: Request<'_>) -> Result<()> {
        let Membership { qpn, multicast_gid } = request.read()?;
        let group = Ipv6Addr::from(multicast_gid);
        let was_member = self.members.remove(&(group, qpn));
        require!(was_member, BadResource, "Qp {qpn:#x} is not in {group}");
        self.transport.detach(qpn, group);
        Ok(())
    }
}
