//! A device with one object of each kind, for commands to refer to.

use uverbs_abi::Errno;
use uverbs_abi::verbs::QpType;
use uverbs_providers::{DriverData, Error};

use super::call::Call;
use crate::command::Handle;
use crate::command::handle::Kind;
use crate::internal::{Service, Untyped};
use crate::sys::pages::Mapping;
use crate::{Address, CompletionChannel, CompletionQueue, Context, Device, ProtectionDomain};
use crate::{QueuePair, Raw, SharedReceiveQueue};

pub(super) type Outcome = Result<(), Errno>;

pub(super) struct Rig {
    pub context: Context,
    pub pd: ProtectionDomain,
    pub channel: CompletionChannel,
    pub cq: CompletionQueue<Raw>,
    pub srq: SharedReceiveQueue<Raw>,
    pub qps: [(QpType, QueuePair<Untyped, Raw>); 3],
    pub pages: Mapping,
    /// The way to the device's own port.
    pub address: Address,
}

impl Rig {
    pub(super) fn new(device: &Device) -> Self {
        let context = device.open().unwrap();
        let pd = context.alloc_pd().unwrap();
        let cq = context.cq_builder(16).raw().build().unwrap();
        let builder = pd.qp_builder(&cq).stay_in_reset();
        let qp = |service| builder.clone().build_untyped(service, false).unwrap();
        let gid = context.default_gid(1).unwrap();
        Self {
            channel: context.create_kernel_channel().unwrap(),
            srq: pd.create_raw_srq(16, 1).unwrap(),
            qps: [
                (QpType::Rc, qp(Service::Rc)),
                (QpType::Uc, qp(Service::Uc)),
                (QpType::Ud, qp(Service::Ud)),
            ],
            pages: Mapping::new(1 << 16).unwrap(),
            address: Address::new(1)
                .gid(gid.gid(), gid.index() as u8)
                .hop_limit(64),
            context,
            pd,
            cq,
        }
    }

    /// Submits a command that makes nothing.
    pub(super) fn run(&self, call: Call) -> Outcome {
        call.submit(self.context.channel(), DriverData::default())
            .map(drop)
    }

    /// Submits a command that makes an object, and destroys that again.
    pub(super) fn create(&self, kind: Kind, call: Call, data: DriverData<'_>) -> Outcome {
        let channel = self.context.channel();
        let id = call.submit(channel, data)?.unwrap();
        Handle::new(channel, kind, id).destroy().unwrap();
        Ok(())
    }

    /// The same, with the private data that a provider passes to the closure that `ask` is given.
    /// That closure fails, so that the provider goes no further.
    pub(super) fn create_with_provider(
        &self,
        kind: Kind,
        call: Call,
        ask: impl FnOnce(&mut dyn FnMut(DriverData<'_>) -> Error),
    ) -> Outcome {
        let (mut call, mut outcome) = (Some(call), None);
        ask(&mut |data| {
            if let Some(call) = call.take() {
                outcome = Some(self.create(kind, call, data));
            }
            Error::Invalid("the trial is over")
        });
        outcome.unwrap()
    }
}
