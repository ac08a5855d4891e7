//! Creating queue pairs.

use uverbs_abi::ioctl::AttrId;
use uverbs_abi::ioctl::method::create_qp::*;
use uverbs_abi::verbs::{QpCap, QpCreateFlags, QpType};

use super::arguments::Command;
use super::handles::{Found, Object};
use crate::hca::{Qp, QpLinks};
use crate::kernel::model::{Features, QpRequest};
use crate::kernel::queues::KernelQp;
use crate::transport::Service;
use crate::{Errno, Result};

impl Command<'_> {
    /// A queue pair, and its number.
    pub(super) fn qp(&mut self, handle: u32) -> Result<(u32, &mut KernelQp)> {
        let number = self.session.handles.qp(handle)?.number;
        let qp = self.hca.qps.get_mut(&number).ok_or(Errno::NOENT)?;
        Ok((number, &mut qp.front))
    }

    /// A completion queue, and the size of its entries.
    pub(super) fn cq(&self, id: AttrId) -> Result<(Found, usize)> {
        let found = self.session.handles.cq(self.handle(id)?)?;
        let cq = self.hca.cqs.get(&found.number).ok_or(Errno::NOENT)?;
        Ok((found, cq.ring.entry_size()))
    }

    fn service(&self) -> Result<(QpType, Service)> {
        // Only a receiving XRC queue pair has a domain, and no indirection table can exist here.
        if self.has(XRCD_HANDLE) || self.has(IND_TABLE_HANDLE) {
            return Err(Errno::INVAL);
        }
        let kind = QpType::from_raw(self.number(TYPE)?).ok_or(Errno::INVAL)?;
        match kind {
            _ if !self.hca.front.config.dialect().qp_types.contains(&kind) => Err(Errno::OPNOTSUPP),
            QpType::Rc => Ok((kind, Service::Rc)),
            QpType::Uc => Ok((kind, Service::Uc)),
            QpType::Ud | QpType::Driver => Ok((kind, Service::Ud)),
            QpType::XrcIni if self.has(SRQ_HANDLE) => Err(Errno::INVAL),
            QpType::XrcIni => self.require(Features::XRC).map(|()| (kind, Service::Xrc)),
            _ => Err(Errno::OPNOTSUPP),
        }
    }

    /// Whether every request is signalled: the one creation flag that these devices have.
    pub(super) fn signals_all(&self, service: Service) -> Result<bool> {
        use QpCreateFlags as Flags;
        let flags: Flags = self.flags(FLAGS)?;
        let others = flags - Flags::SQ_SIG_ALL;
        let raw_only = others.intersects(Flags::SCATTER_FCS | Flags::CVLAN_STRIPPING);
        if raw_only || (!others.is_empty() && service != Service::Ud) {
            return Err(Errno::INVAL);
        }
        if !others.is_empty() || self.has(SOURCE_QPN) {
            return Err(Errno::OPNOTSUPP);
        }
        Ok(flags.contains(Flags::SQ_SIG_ALL))
    }

    pub(super) fn check_room(&self, capacity: QpCap) -> Result<()> {
        let config = &self.hca.front.config;
        let (limits, mut depth) = (config.limits, capacity.max_send_wr);
        if !config.features().contains(Features::DEEPER_RECEIVES) {
            depth = depth.max(capacity.max_recv_wr);
        }
        if depth > limits.max_qp_wr {
            return Err(Errno::INVAL);
        }
        if self.hca.qps.len() >= limits.max_qp as usize {
            return Err(Errno::NOMEM);
        }
        Ok(())
    }

    pub(super) fn create_qp(&mut self) -> Result<()> {
        if self.number(TYPE) == Ok(QpType::XrcTgt.raw()) {
            return self.create_xrc_target();
        }
        let capacity = self.input(CAP)?;
        let (kind, service) = self.service()?;
        let pd = self.pd(PD_HANDLE)?;
        let (send_cq, send_cqe_size) = self.cq(SEND_CQ_HANDLE)?;
        let (recv_cq, recv_cqe_size) = match service {
            Service::Xrc => (send_cq, send_cqe_size),
            _ => self.cq(RECV_CQ_HANDLE)?,
        };
        let srq = self
            .has(SRQ_HANDLE)
            .then(|| self.session.handles.srq(self.handle(SRQ_HANDLE)?));
        let srq = srq.transpose()?;
        if srq.is_some_and(|srq| {
            self.hca
                .srqs
                .get(&srq.number)
                .is_some_and(|srq| srq.xrc.is_some())
        }) {
            return Err(Errno::INVAL);
        }
        let signal_all = self.signals_all(service)?;
        let events = self.subscriber(EVENT_FD, USER_HANDLE)?;
        self.check_room(capacity)?;

        let number = self.hca.front.queue_numbers.peek()?;
        let mut request = QpRequest {
            number,
            pd: pd.number,
            kind,
            service,
            capacity,
            signal_all,
            srq: srq.map(|srq| srq.number),
            send_cqe_size,
            recv_cqe_size,
            register: None,
            srd: None,
        };
        let driver = self.session.driver()?;
        let rings = driver.create_qp(&self.hca.front.host, &mut request, &mut self.data)?;
        if !self.hca.front.config.inline {
            request.capacity.max_inline_data = 0;
        }
        let links = QpLinks {
            pd: pd.number,
            send_cq: send_cq.number,
            recv_cq: recv_cq.number,
            srq: request.srq,
        };
        let mut front = KernelQp::new(self.session.id, kind, events, request.capacity, signal_all);
        front._register = request.register;
        front.settings = self.initial_settings();
        self.hca.front.queue_numbers.take(number);
        self.hca.qps.insert(number, Qp::new(links, rings, front));
        match request.srd {
            Some(options) => self.transport.create_srd(number, options),
            None => self.transport.create(number, service, srq.is_some()),
        }
        let parents = [pd, send_cq, recv_cq].into_iter().chain(srq);
        let parents = parents.map(|parent| parent.handle).collect();
        self.create_as(HANDLE, Object::Qp(number), parents);
        self.output_struct(RESP_CAP, &request.capacity)?;
        self.output(RESP_QP_NUM, &number)
    }
}
