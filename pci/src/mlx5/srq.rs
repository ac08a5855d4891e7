//! Shared receive queues: plain ones, which the firmware calls RMPs, and those of XRC.

use uverbs_abi::mlx5::command::NO_USER_INDEX;
use uverbs_abi::mlx5::firmware::{
    ArmXrcSrq, CreateRmp, CreateXrcSrq, ModifyRmp, QueryRmpOut, QueryXrcSrqOut, WorkQueue,
};
use uverbs_abi::mlx5::wqe::UNIT;
use uverbs_emulator::hca::{Srq, XrcLinks};
use uverbs_emulator::mlx5::{MAX_RECEIVE_WQE, SrqRing};

use super::Mlx5;
use super::capabilities::LOG_MAX_WQES;
use super::events::Firmware;
use super::objects::Kind;
use super::request::{Pages, Reply, Request, Result, record, reply};

impl Mlx5 {
    pub(super) fn create_srq(&mut self, request: Request<'_>) -> Result<u32> {
        let (CreateRmp { wq }, addresses) = request.split()?;
        self.add_srq(Kind::Srq, &wq, addresses, None)
    }

    pub(super) fn create_xrc_srq(&mut self, request: Request<'_>) -> Result<u32> {
        let (CreateXrcSrq { context }, addresses) = request.split()?;
        let (high, low) = (context.db_record_addr_h, context.db_record_addr_l);
        let wq = WorkQueue {
            wq_signature: context.wq_signature,
            page_offset: context.page_offset,
            lwm: context.lwm,
            pd: context.pd,
            uar_page: 0,
            dbr_addr: u64::from(high) << u32::BITS | u64::from(low) << 2,
            log_wq_stride: context.log_rq_stride + UNIT.ilog2() as u8,
            log_wq_pg_sz: context.log_page_size,
            log_wq_sz: context.log_xrc_srq_size,
        };
        let (xrcd, cq) = (context.xrcd, context.cqn);
        let xrc = (XrcLinks { xrcd, cq }, context.user_index);
        self.add_srq(Kind::XrcSrq, &wq, addresses, Some(xrc))
    }

    /// An XRC queue comes with its user index.
    fn add_srq(
        &mut self,
        kind: Kind,
        wq: &WorkQueue,
        addresses: &[u8],
        xrc: Option<(XrcLinks, u32)>,
    ) -> Result<u32> {
        let (log_count, stride) = (wq.log_wq_sz, 1 << wq.log_wq_stride);
        require!(
            log_count <= LOG_MAX_WQES,
            BadParameter,
            "it has 2^{log_count} WQEs"
        );
        let fits = (2 * UNIT..=MAX_RECEIVE_WQE).contains(&stride);
        require!(fits, BadParameter, "its WQEs have {stride} bytes");
        require!(
            !wq.wq_signature,
            BadParameter,
            "WQE signatures were not offered"
        );
        let pages = Pages {
            addresses,
            log_size: wq.log_wq_pg_sz,
            offset: wq.page_offset,
        };
        let slots = pages.pin(&self.guest, stride << log_count)?;
        let mut ring = SrqRing::new(slots, stride, record(&self.guest, wq.dbr_addr)?);
        let number = self.objects.next(kind)?;
        let mut parents = vec![(Kind::Pd, wq.pd)];
        if let Some((links, index)) = xrc {
            parents.extend([(Kind::Xrcd, links.xrcd), (Kind::Cq, links.cq)]);
            ring = ring.labelled(if index == NO_USER_INDEX {
                number
            } else {
                index
            });
        }
        self.objects.insert(kind, number, parents)?;
        let mut srq = Srq::new(number, wq.pd, Box::new(ring), ());
        srq.limit = wq.lwm.into();
        srq.xrc = xrc.map(|(links, _)| links);
        self.hca.srqs.insert(number, srq);
        Ok(number)
    }

    fn srq(&mut self, kind: Kind, number: u32) -> Result<&mut Srq<Firmware>> {
        let is_of_kind = self.objects.check(kind, number).is_ok();
        let srq = self.hca.srqs.get_mut(&number).filter(|_| is_of_kind);
        srq.ok_or_else(|| refusal!(BadResource, "there is no {kind:?} {number:#x}"))
    }

    pub(super) fn modify_srq(&mut self, request: Request<'_>) -> Result<()> {
        let ModifyRmp {
            rmpn,
            sets_lwm,
            lwm,
        } = request.read()?;
        let srq = self.srq(Kind::Srq, rmpn)?;
        if sets_lwm {
            srq.limit = lwm.into();
        }
        Ok(())
    }

    pub(super) fn arm_xrc_srq(&mut self, request: Request<'_>) -> Result<()> {
        let ArmXrcSrq { xrc_srqn, lwm } = request.read()?;
        self.srq(Kind::XrcSrq, xrc_srqn)?.limit = lwm.into();
        Ok(())
    }

    pub(super) fn query_srq(&mut self, kind: Kind, request: Request<'_>) -> Result<Reply> {
        let lwm = self.srq(kind, request.number()?)?.limit as u16;
        Ok(match kind {
            Kind::XrcSrq => reply(&QueryXrcSrqOut { lwm }),
            _ => reply(&QueryRmpOut { lwm }),
        })
    }

    pub(super) fn destroy_srq(&mut self, kind: Kind, number: u32) -> Result<()> {
        self.objects.remove(kind, number)?;
        self.hca.srqs.remove(&number);
        Ok(())
    }
}
