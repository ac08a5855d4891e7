//! Finds the handler of a command, and logs how it ended.

use uverbs_abi::mlx5::firmware::{
    DestroyFlowGroup, DestroyFlowTable, Layout, ManagePages, Opcode, QueryIssiOut, ReplyHeader,
    RequestHeader, SetIssi,
};

use super::objects::{Kind, Objects};
use super::request::{Refusal, Reply, Request, Result, numbered, reply};
use super::{Mlx5, count};

/// The version of the command interface in which a shared receive queue is an RMP.
const ISSI: u16 = 1;

/// How far the driver has brought the device up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Disabled,
    Enabled,
    Initialised,
}

impl Stage {
    fn allows(self, opcode: Opcode) -> bool {
        use Opcode::*;
        match opcode {
            EnableHca | Nop => true,
            SetIssi | SetHcaCap | InitHca => self == Self::Enabled,
            DisableHca | QueryIssi | QueryPages | ManagePages | QueryHcaCap | QueryAdapter
            | AccessReg => self != Self::Disabled,
            _ => self == Self::Initialised,
        }
    }
}

impl Mlx5 {
    pub(super) fn execute(&mut self, bytes: &[u8]) -> Reply {
        let header = RequestHeader::decode(bytes);
        let (code, modifier) = (header.opcode, header.op_mod);
        let opcode = Opcode::from_raw(code);
        let outcome = match opcode {
            None => Err(refusal!(BadOpcode, "this firmware has no such command")),
            Some(_) if header.uid != 0 => Err(refusal!(BadParameter, "there is no DevX context")),
            Some(opcode) if !self.stage.allows(opcode) => {
                Err(refusal!(BadSystemState, "the device is {:?}", self.stage))
            }
            Some(opcode) => self.handle(opcode, Request { bytes, modifier }),
        };
        let name = || opcode.map_or_else(|| format!("{code:#x}"), |opcode| format!("{opcode:?}"));
        outcome
            .inspect(|_| log::debug!("{} {modifier:#x}", name()))
            .unwrap_or_else(|Refusal { status, reason }| {
                log::warn!("refused {} with {status:?}: {reason}", name());
                count(&mut self.counters.refused);
                reply(&ReplyHeader {
                    status: status.raw(),
                    syndrome: 0,
                })
            })
    }

    fn handle(&mut self, opcode: Opcode, request: Request<'_>) -> Result<Reply> {
        use Opcode as Op;
        match opcode {
            Op::QueryIssi => Ok(reply(&QueryIssiOut {
                supported_issi_dw0: 1 << ISSI,
            })),
            Op::QueryHcaCap => self.query_capabilities(request),
            Op::QueryAdapter => Ok(super::capabilities::adapter()),
            Op::QuerySpecialContexts => Ok(self.keys.special()),
            Op::AllocPd => self.create_plain(Kind::Pd),
            Op::AllocUar => self.create_plain(Kind::Uar),
            Op::AllocXrcd => self.create_plain(Kind::Xrcd),
            Op::AllocQCounter => self.create_plain(Kind::CounterSet),
            Op::AllocTransportDomain => self.create_plain(Kind::TransportDomain),
            Op::CreateTis => self.create_plain(Kind::Tis),
            Op::CreateTir => self.create_plain(Kind::Tir),
            Op::CreateRqt => self.create_plain(Kind::Rqt),
            Op::CreateFlowTable => self.create_plain(Kind::FlowTable),
            Op::CreateFlowGroup => self.create_plain(Kind::FlowGroup),
            Op::CreateEq => self.create_eq(request).map(numbered),
            Op::CreateCq => self.create_cq(request).map(numbered),
            Op::CreateMkey => self.create_key(request).map(numbered),
            Op::CreateQp => self.create_qp(request).map(numbered),
            Op::CreateRmp => self.create_srq(request).map(numbered),
            Op::CreateXrcSrq => self.create_xrc_srq(request).map(numbered),
            Op::CreateSq => self.create_sq(request).map(numbered),
            Op::CreateRq => self.create_rq(request).map(numbered),
            Op::AllocMemic => self.alloc_device_memory(request),
            Op::QueryQp => self.query_qp(request),
            Op::QueryRmp => self.query_srq(Kind::Srq, request),
            Op::QueryXrcSrq => self.query_srq(Kind::XrcSrq, request),
            Op::AccessReg => self.hca.front.access_register(request),
            Op::QueryVportState
            | Op::QueryNicVportContext
            | Op::QueryHcaVportContext
            | Op::QueryHcaVportGid
            | Op::QueryHcaVportPkey
            | Op::MadIfc => self.hca.front.port.query(opcode, request),
            _ => self.change(opcode, request).map(|()| Reply::new()),
        }
    }

    /// The commands whose reply is all zeros.
    fn change(&mut self, opcode: Opcode, request: Request<'_>) -> Result<()> {
        use Opcode as Op;
        let objects = &mut self.objects;
        match opcode {
            Op::EnableHca | Op::InitHca | Op::TeardownHca | Op::DisableHca => {
                self.change_stage(opcode);
                Ok(())
            }
            Op::SetIssi => {
                let issi = request.read::<SetIssi>()?.current_issi;
                require!(issi == ISSI, BadParameter, "ISSI {issi} was not offered");
                Ok(())
            }
            Op::ManagePages => {
                const GIVE: u16 = 1;
                let pages = request.read::<ManagePages>()?.input_num_entries;
                let gives = request.modifier == GIVE && pages != 0;
                require!(!gives, BadParameter, "the firmware asked for no pages");
                Ok(())
            }
            Op::SetHcaCap => self.set_capabilities(request),
            Op::DeallocPd => objects.remove(Kind::Pd, request.number()?),
            Op::DeallocUar => objects.remove(Kind::Uar, request.number()?),
            Op::DeallocXrcd => objects.remove(Kind::Xrcd, request.number()?),
            Op::DeallocQCounter => objects.remove(Kind::CounterSet, request.number()?),
            Op::DeallocTransportDomain => objects.remove(Kind::TransportDomain, request.number()?),
            Op::DestroyTis => objects.remove(Kind::Tis, request.number()?),
            Op::DestroyTir => objects.remove(Kind::Tir, request.number()?),
            Op::DestroyRqt => objects.remove(Kind::Rqt, request.number()?),
            Op::DestroyRq => objects.remove(Kind::Rq, request.number()?),
            Op::DestroyFlowTable => objects.remove(
                Kind::FlowTable,
                request.read::<DestroyFlowTable>()?.table_id,
            ),
            Op::DestroyFlowGroup => objects.remove(
                Kind::FlowGroup,
                request.read::<DestroyFlowGroup>()?.group_id,
            ),
            Op::ModifyTir => objects.check(Kind::Tir, request.number()?),
            Op::ModifyRqt => objects.check(Kind::Rqt, request.number()?),
            Op::ModifyRq => objects.check(Kind::Rq, request.number()?),
            Op::DestroyEq => self.destroy_eq(request.number()?),
            Op::DestroyCq => self.destroy_cq(request.number()?),
            Op::DestroyMkey => self.destroy_key(request.number()?),
            Op::DestroyQp => self.destroy_qp(request.number()?),
            Op::DestroyRmp => self.destroy_srq(Kind::Srq, request.number()?),
            Op::DestroyXrcSrq => self.destroy_srq(Kind::XrcSrq, request.number()?),
            Op::DestroySq => self.destroy_sq(request.number()?),
            Op::DeallocMemic => self.free_device_memory(request),
            Op::ModifyCq => self.modify_cq(request),
            Op::ModifyRmp => self.modify_srq(request),
            Op::ArmXrcSrq => self.arm_xrc_srq(request),
            Op::ModifySq => self.modify_sq(request),
            Op::AttachToMcg => self.attach(request),
            Op::DetachFromMcg => self.detach(request),
            Op::PageFaultResume => self.resume(request),
            Op::ModifyNicVportContext => self.hca.front.port.modify(request),
            Op::ModifyHcaVportContext => self.hca.front.port.set_capabilities(request),
            Op::SetRoceAddress => self.hca.front.port.set_gid(request),
            // It needs no pages, counts nothing, and has no Ethernet frames to steer.
            Op::Nop
            | Op::QueryPages
            | Op::QueryQCounter
            | Op::QueryVportCounter
            | Op::ModifyVportState
            | Op::SetFlowTableRoot
            | Op::ModifyFlowTable
            | Op::SetFlowTableEntry
            | Op::DeleteFlowTableEntry => Ok(()),
            _ => self.modify_qp(opcode, request),
        }
    }

    fn change_stage(&mut self, opcode: Opcode) {
        match opcode {
            Opcode::InitHca => {
                self.objects = Objects::new(self.log_max_queues);
                self.stage = Stage::Initialised;
            }
            Opcode::DisableHca => self.tear_down(Stage::Disabled),
            // A driver that enables the device may be the successor of one that crashed.
            _ => self.tear_down(Stage::Enabled),
        }
    }

    /// Makes an object that is nothing but its number.
    fn create_plain(&mut self, kind: Kind) -> Result<Reply> {
        let number = self.objects.next(kind)?;
        self.objects.insert(kind, number, Vec::new())?;
        Ok(numbered(number))
    }
}
