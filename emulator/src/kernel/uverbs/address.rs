//! Address handles and multicast groups.

use std::collections::hash_map::Entry;
use std::net::Ipv6Addr;
use std::ops::{Range, RangeInclusive};

use uverbs_abi::verbs::{AttachMcast, CreateAh, CreateAhResp, DetachMcast, QpDest, QpType};

use super::arguments::Command;
use super::handles::Object;
use crate::kernel::Hca;
use crate::kernel::model::{AhRequest, Features};
use crate::link::{Path, mac_address};
use crate::transport::Transport;
use crate::{Errno, Result};

const MULTICAST_LIDS: Range<u16> = 0xc000..0xffff;
/// The codes from 2.5 to 800 Gb/s. Zero, the port's own rate, is valid too.
const STATIC_RATES: RangeInclusive<u8> = 2..=23;

pub(super) fn leave_group(hca: &mut Hca, transport: &mut Transport, qp: u32, group: Ipv6Addr) {
    transport.detach(qp, group);
    if let Entry::Occupied(mut members) = hca.front.groups.entry(group) {
        *members.get_mut() -= 1;
        if *members.get() == 0 {
            members.remove();
        }
    }
}

impl Command<'_> {
    pub(super) fn resolve(&self, dest: &QpDest) -> Result<Path> {
        let path = self.hca.front.ports.resolve(dest)?;
        let known_rate = dest.static_rate == 0 || STATIC_RATES.contains(&dest.static_rate);
        match known_rate || self.require(Features::RATE_CHECK).is_err() {
            true => Ok(path),
            false => Err(Errno::INVAL),
        }
    }

    pub(super) fn create_ah(&mut self, request: CreateAh) -> Result<CreateAhResp> {
        self.require(Features::ADDRESS_HANDLES)?;
        let pd = self.session.handles.pd(request.pd_handle)?;
        let attr = request.attr;
        self.resolve(&QpDest {
            dgid: attr.grh.dgid,
            sgid_index: attr.grh.sgid_index,
            static_rate: attr.static_rate,
            is_global: attr.is_global,
            port_num: attr.port_num,
            ..QpDest::default()
        })?;
        if self.hca.front.address_handles >= self.hca.front.config.limits.max_ah {
            return Err(Errno::NOMEM);
        }
        let gid = attr.grh.dgid.into();
        let request = AhRequest {
            pd: pd.number,
            gid,
            mac: self.hca.front.ports.is_roce.then(|| mac_address(gid)),
        };
        let number = self.session.driver()?.create_ah(&request, &mut self.data)?;
        self.hca.front.address_handles += 1;
        let ah_handle = self.create(Object::AddressHandle(number), vec![pd.handle]);
        Ok(CreateAhResp { ah_handle })
    }

    pub(super) fn attach_mcast(&mut self, request: AttachMcast) -> Result<()> {
        let (group, limits) = (Ipv6Addr::from(request.gid), self.hca.front.config.limits);
        let valid_lid = self.hca.front.ports.is_roce || MULTICAST_LIDS.contains(&request.mlid);
        let full = match self.hca.front.groups.get(&group) {
            Some(&members) => members >= limits.max_mcast_members,
            None => self.hca.front.groups.len() >= limits.max_mcast_groups as usize,
        };
        let has_multicast = !self.hca.front.config.dialect().has_own_fabric;
        let (number, qp) = self.qp(request.qp_handle)?;
        if !has_multicast {
            return Err(Errno::OPNOTSUPP);
        }
        if qp.groups.contains(&(group, request.mlid)) {
            return Ok(());
        }
        if !group.to_canonical().is_multicast() || qp.kind != QpType::Ud || !valid_lid {
            return Err(Errno::INVAL);
        }
        if full {
            return Err(Errno::NOMEM);
        }
        qp.groups.insert((group, request.mlid));
        *self.hca.front.groups.entry(group).or_default() += 1;
        self.transport.attach(number, group);
        Ok(())
    }

    pub(super) fn detach_mcast(&mut self, request: DetachMcast) -> Result<()> {
        let (number, qp) = self.qp(request.qp_handle)?;
        let membership = (Ipv6Addr::from(request.gid), request.mlid);
        if !qp.groups.remove(&membership) {
            return Err(Errno::INVAL);
        }
        leave_group(self.hca, self.transport, number, membership.0);
        Ok(())
    }
}
