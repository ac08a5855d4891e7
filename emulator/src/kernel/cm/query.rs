//! What a program asks of an identifier: its addresses, its path, and its queue pair's attributes.

use uverbs_abi::cm::{self, PathData, PathRecord, QpAttr, QueryAddrResp, QueryRouteResp};
use uverbs_abi::cm::{SocketAddress, UserPath};
use uverbs_abi::verbs::{AccessFlags, AhAttr, GlobalRoute, Mtu, QpAttrMask, QpState, QpType};

use super::address::{Adapter, Address};
use super::id::{DEFAULT_ACK_TIMEOUT, Id, State};
use super::message::Endpoint;
use crate::kernel::ports::DEFAULT_PKEY;
use crate::{Errno, Result};

/// An emulated device has no index, and is told by its GUID.
const NO_INDEX: u32 = u32::MAX;
const HOP_LIMIT: u8 = 64;

impl Adapter {
    /// The way to the port or group at `gid` and `lid`.
    pub(super) fn address_vector(&self, gid: [u8; 16], lid: u16, traffic_class: u8) -> AhAttr {
        AhAttr {
            grh: GlobalRoute {
                dgid: gid,
                sgid_index: self.device.config().routable_gid_index(),
                hop_limit: HOP_LIMIT,
                traffic_class,
                ..GlobalRoute::default()
            },
            dlid: lid,
            is_global: 1,
            port_num: self.port_number(),
            ..AhAttr::default()
        }
    }

    fn node_guid(&self) -> [u8; 8] {
        self.device.identity().node_guid.to_be_bytes()
    }
}

impl Id {
    pub(super) fn qkey(&self) -> u32 {
        match self.offer.0.qkey {
            chosen @ 1.. if self.local.is_some_and(|local| local.is_gid) => chosen,
            _ => cm::DATAGRAM_QKEY,
        }
    }

    /// The way to the peer. Within an InfiniBand subnet that is its LID alone.
    pub(super) fn address_vector(&self) -> Result<AhAttr> {
        let (adapter, class) = (self.adapter()?, self.options.traffic_class);
        let mut vector = adapter.address_vector(self.peer.gid, self.peer.lid.get(), class);
        if !adapter.port.is_roce() {
            (vector.is_global, vector.grh) = Default::default();
        }
        Ok(vector)
    }

    fn own_endpoint(&self) -> Endpoint {
        self.adapter.as_ref().map(Endpoint::of).unwrap_or_default()
    }

    fn path_mtu(&self) -> u8 {
        let mtus = [self.own_endpoint().mtu(), self.peer.mtu()];
        mtus.into_iter().flatten().min().map_or(0, Mtu::raw)
    }

    fn ack_timeout(&self) -> u8 {
        self.options.ack_timeout.unwrap_or(DEFAULT_ACK_TIMEOUT)
    }

    fn path(&self) -> UserPath {
        let own = self.own_endpoint();
        UserPath {
            dgid: self.peer.gid,
            sgid: own.gid,
            dlid: self.peer.lid,
            slid: own.lid,
            reversible: 1,
            mtu: self.path_mtu().into(),
            pkey: DEFAULT_PKEY.into(),
            hop_limit: self.address_vector().unwrap_or_default().grh.hop_limit,
            traffic_class: self.options.traffic_class,
            numb_path: 1,
            mtu_selector: cm::PATH_EXACTLY,
            rate_selector: cm::PATH_EXACTLY,
            packet_life_time_selector: cm::PATH_EXACTLY,
            packet_life_time: self.ack_timeout().clamp(1, 32) - 1,
            ..UserPath::default()
        }
    }

    pub(super) fn query_path(&self) -> Option<PathData> {
        let (path, exactly) = (self.path(), cm::PATH_EXACTLY << 6);
        let path_rec = PathRecord {
            service_id: self.remote?.service_id(self.space).into(),
            dgid: path.dgid,
            sgid: path.sgid,
            dlid: path.dlid,
            slid: path.slid,
            flowlabel_hoplimit: u32::from(path.hop_limit).into(),
            tclass: path.traffic_class,
            reversible_numpath: 1 << 7 | path.numb_path,
            pkey: path.pkey,
            mtu: exactly | self.path_mtu(),
            rate: exactly | path.rate,
            packetlifetime: exactly | path.packet_life_time,
            ..PathRecord::default()
        };
        self.has_path.then_some(PathData {
            flags: cm::PATH_FOR_CONNECTION,
            reserved: 0,
            path_rec,
        })
    }

    pub(super) fn query_route(&self) -> QueryRouteResp {
        let ip = |address: Option<Address>| {
            let ip = address.filter(|address| !address.is_gid);
            ip.map_or_else(SocketAddress::default, |address| address.socket.into())
        };
        let mut answer = QueryRouteResp {
            src_addr: ip(self.local),
            dst_addr: ip(self.remote),
            ..QueryRouteResp::default()
        };
        if let Some(adapter) = &self.adapter {
            (answer.node_guid, answer.ibdev_index) = (adapter.node_guid(), NO_INDEX);
            answer.port_num = adapter.port_number();
            (answer.num_paths, answer.ib_route[0]) = (self.has_path.into(), self.path());
        }
        answer
    }

    pub(super) fn query_addresses(&self) -> QueryAddrResp {
        // Binding sets the family of both.
        let unknown = self.local.map(|local| local.to_wildcard().with_port(0));
        self.describe(self.local, self.remote.or(unknown))
    }

    pub(super) fn query_gids(&self) -> QueryAddrResp {
        let of = |gid: [u8; 16], address: Option<Address>| {
            Some(Address::of_gid(
                gid.into(),
                address.map_or(0, Address::port),
            ))
        };
        self.describe(
            of(self.own_endpoint().gid, self.local),
            of(self.peer.gid, self.remote),
        )
    }

    fn describe(&self, local: Option<Address>, remote: Option<Address>) -> QueryAddrResp {
        let mut answer = QueryAddrResp::default();
        if let Some(address) = local {
            (answer.src_size, answer.src_addr) = (address.size(), address.to_storage(self.space));
        }
        if let Some(address) = remote {
            (answer.dst_size, answer.dst_addr) = (address.size(), address.to_storage(self.space));
        }
        if let Some(adapter) = &self.adapter {
            (answer.node_guid, answer.ibdev_index) = (adapter.node_guid(), NO_INDEX);
            (answer.port_num, answer.pkey) = (adapter.port_number(), DEFAULT_PKEY.into());
        }
        answer
    }

    /// The attributes that take the queue pair to the state `wanted`.
    pub(super) fn qp_attributes(&self, wanted: u32) -> Result<QpAttr> {
        use {QpAttrMask as Mask, QpType as Type, State::*};
        let qp_state = u8::try_from(wanted).ok().and_then(QpState::from_raw);
        let (agreed, mut attr) = (self.agreement, QpAttr::default());
        let is_unconnected = matches!(
            self.state,
            Bound | ResolvingAddress | AddressResolved | RouteResolved
        );
        let knows_peer = matches!(
            self.state,
            RequestReceived | ResponseSent | ResponseReceived | Established
        );
        let first_step = Mask::PKEY_INDEX | Mask::PORT;
        attr.port_num = self.adapter()?.port_number();
        let mask = match qp_state.ok_or(Errno::INVAL)? {
            _ if self.is_datagram() => {
                attr.qkey = self.qkey();
                first_step | Mask::QKEY
            }
            _ if is_unconnected => first_step | Mask::ACCESS_FLAGS,
            QpState::Init if knows_peer || matches!(self.state, Dialing(_) | RequestSent) => {
                let mut access = AccessFlags::REMOTE_WRITE;
                let reads = AccessFlags::REMOTE_READ | AccessFlags::REMOTE_ATOMIC;
                access.set(reads, agreed.responder_resources != 0);
                attr.qp_access_flags = access.bits();
                first_step | Mask::ACCESS_FLAGS
            }
            QpState::Rtr if knows_peer => {
                attr.ah_attr = self.address_vector()?;
                attr.path_mtu = self.path_mtu().into();
                (attr.dest_qp_num, attr.rq_psn) = (self.peer.qp_number.get(), self.peer.psn.get());
                attr.max_dest_rd_atomic = agreed.responder_resources;
                let mut mask = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN;
                let responds = matches!(self.qp_type, Some(Type::Rc | Type::XrcTgt));
                mask.set(Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER, responds);
                mask
            }
            QpState::Rts if knows_peer => {
                (attr.sq_psn, attr.timeout) = (self.psn, self.ack_timeout());
                (attr.retry_cnt, attr.rnr_retry) = (agreed.retry_count, agreed.rnr_retry_count);
                attr.max_rd_atomic = agreed.initiator_depth;
                let requests = Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC;
                match self.qp_type {
                    Some(Type::Rc | Type::XrcIni) => Mask::SQ_PSN | Mask::TIMEOUT | requests,
                    Some(Type::XrcTgt) => Mask::SQ_PSN | Mask::TIMEOUT,
                    _ => Mask::SQ_PSN,
                }
            }
            _ => return Err(Errno::INVAL),
        };
        (attr.qp_state, attr.qp_attr_mask) = (wanted, (mask | Mask::STATE).bits());
        Ok(attr)
    }
}
