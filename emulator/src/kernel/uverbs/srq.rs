//! Shared receive queues.

use uverbs_abi::ioctl::method::create_srq;
use uverbs_abi::verbs::{ModifySrq, QuerySrq, QuerySrqResp, SrqAttrMask, SrqType};

use super::arguments::Command;
use super::handles::Object;
use crate::hca::{Srq, XrcLinks};
use crate::kernel::Kernel;
use crate::kernel::model::SrqRequest;
use crate::kernel::queues::KernelSrq;
use crate::{Errno, Result};

impl Command<'_> {
    /// The limit given here is ignored, as by both drivers: only a modify arms it.
    pub(super) fn create_srq(&mut self) -> Result<()> {
        use create_srq::*;
        let pd = self.pd(PD_HANDLE)?;
        let events = self.subscriber(EVENT_FD, USER_HANDLE)?;
        let xrc = match SrqType::from_raw(self.number(TYPE)?).ok_or(Errno::INVAL)? {
            SrqType::Basic => None,
            SrqType::Xrc => Some((self.xrcd(XRCD_HANDLE)?, self.cq(CQ_HANDLE)?.0)),
            SrqType::TagMatching => return Err(Errno::OPNOTSUPP),
        };
        if self.hca.front.config.model.profile().limits.max_srq == 0 {
            return Err(Errno::OPNOTSUPP);
        }
        let (max_wr, max_sge) = (self.number(MAX_WR)?, self.number(MAX_SGE)?);
        let limits = self.hca.front.config.limits;
        if max_wr > limits.max_srq_wr || max_sge > limits.max_srq_sge {
            return Err(Errno::INVAL);
        }
        if self.hca.srqs.len() >= limits.max_srq as usize {
            return Err(Errno::NOMEM);
        }
        let number = self.hca.front.queue_numbers.peek()?;
        let mut request = SrqRequest {
            number,
            pd: pd.number,
            max_wr,
            max_sge,
            is_xrc: xrc.is_some(),
        };
        let driver = self.session.driver()?;
        let ring = driver.create_srq(&self.hca.front.host, &mut request, &mut self.data)?;
        let front = KernelSrq {
            file: self.session.id,
            events,
            max_wr: request.max_wr,
            max_sge: request.max_sge,
        };
        let mut srq = Srq::new(number, pd.number, ring, front);
        let mut parents = vec![pd.handle];
        if let Some((xrcd, cq)) = xrc {
            parents.extend([xrcd.handle, cq.handle]);
            let (xrcd, cq) = (xrcd.number, cq.number);
            srq.xrc = Some(XrcLinks { xrcd, cq });
        }
        self.hca.front.queue_numbers.take(number);
        self.hca.srqs.insert(number, srq);
        self.create_as(HANDLE, Object::Srq(number), parents);
        if xrc.is_some() {
            self.output(RESP_SRQ_NUM, &number)?;
        }
        self.output(RESP_MAX_WR, &request.max_wr)?;
        self.output(RESP_MAX_SGE, &request.max_sge)
    }

    fn srq(&mut self, handle: u32) -> Result<&mut Srq<Kernel>> {
        let number = self.session.handles.srq(handle)?.number;
        self.hca.srqs.get_mut(&number).ok_or(Errno::NOENT)
    }

    pub(super) fn modify_srq(&mut self, request: ModifySrq) -> Result<()> {
        let srq = self.srq(request.srq_handle)?;
        let mask = SrqAttrMask::from_bits_truncate(request.attr_mask);
        let arms = mask.contains(SrqAttrMask::LIMIT);
        // Neither adapter can resize one.
        if mask.contains(SrqAttrMask::MAX_WR) || (arms && request.srq_limit > srq.front.max_wr) {
            return Err(Errno::INVAL);
        }
        if arms {
            srq.limit = request.srq_limit;
        }
        Ok(())
    }

    pub(super) fn query_srq(&mut self, request: QuerySrq) -> Result<QuerySrqResp> {
        let srq = self.srq(request.srq_handle)?;
        Ok(QuerySrqResp {
            max_wr: srq.front.max_wr,
            max_sge: srq.front.max_sge,
            srq_limit: srq.limit,
            reserved: 0,
        })
    }
}
