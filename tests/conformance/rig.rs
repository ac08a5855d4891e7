//! The devices that the suite runs on, and what each of them has.

use uverbs::emulator::Emulator;
use uverbs::internal::prelude::*;
use uverbs::{AsyncEvent, Capabilities, CompletionQueue, Connected, Context, Device, Level};
use uverbs::{ProtectionDomain, QpBuilder, QueuePair, Rc, Safe, Status, Transport};
use uverbs_emulator::{Attachment, Config};

use crate::support::{PATIENCE, connect, eventually, is_iwarp, say_skipped};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// RoCE, with dynamic UARs.
    Mlx5,
    /// InfiniBand, with static UARs.
    Mlx5InfiniBand,
    Tavor,
    Arbel,
    Efa,
    Kernel,
    KernelEfa,
}

/// What not every device has. docs/devices.md has a row for each, which a test compares.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Feature {
    Unreliable,
    Immediate,
    ScatteredReads,
    Acknowledgements,
    RnrRetry,
    Unsignaled,
    SolicitedEvents,
    ManualStates,
    CqResize,
    Iova,
    Atomics,
    AtomicWrite,
    Flush,
    Windows,
    Type2Windows,
    WindowBounds,
    Timestamps,
    DeviceMemory,
    WideEntries,
    DmaBuf,
    Rereg,
    SrqResize,
    Multicast,
    Draining,
    LastWqeEvent,
    SrqFlush,
    Xrc,
}

impl Feature {
    pub(crate) const TITLES: &[(Self, &str)] = &[
        (Self::Unreliable, "UC, UD and address handles"),
        (Self::Immediate, "Immediate data"),
        (Self::ScatteredReads, "Reads into several buffers"),
        (
            Self::Acknowledgements,
            "A completion shows that the peer took the request",
        ),
        (Self::RnrRetry, "A send waits for a receive"),
        (Self::Unsignaled, "Unsignalled requests write no CQE"),
        (Self::SolicitedEvents, "Events for solicited messages only"),
        (
            Self::ManualStates,
            "`connect` by endpoint, `modify`, `reset`",
        ),
        (Self::CqResize, "CQ resize"),
        (Self::Iova, "Registration at an iova"),
        (Self::Atomics, "Compare-and-swap, fetch-and-add"),
        (Self::AtomicWrite, "Atomic write"),
        (Self::Flush, "Flush"),
        (Self::Windows, "Memory windows, type 1"),
        (
            Self::Type2Windows,
            "Memory windows, type 2, and invalidation",
        ),
        (Self::WindowBounds, "A window's own bounds are enforced"),
        (Self::Timestamps, "Completion timestamps"),
        (Self::DeviceMemory, "Device memory"),
        (Self::WideEntries, "128-byte CQEs, scatter to CQE"),
        (Self::DmaBuf, "dma-buf registration"),
        (Self::Rereg, "`rereg_mr`"),
        (Self::SrqResize, "SRQ resize"),
        (Self::Multicast, "Multicast"),
        (Self::Draining, "The SQD state and its event"),
        (Self::LastWqeEvent, "The last-WQE event"),
        (Self::SrqFlush, "A half-filled shared receive is flushed"),
        (Self::Xrc, "XRC"),
    ];
}

/// One device of the two.
pub(crate) struct Side {
    pub(crate) context: Context,
    pub(crate) pd: ProtectionDomain,
}

/// A queue pair with a CQ of its own.
pub(crate) struct End<T: Transport = Rc, L: Level = Safe> {
    pub(crate) qp: QueuePair<T, L>,
    pub(crate) cq: CompletionQueue<L>,
}

/// Two devices of one kind, which reach each other.
pub(crate) struct Rig {
    pub(crate) kind: Kind,
    pub(crate) a: Side,
    pub(crate) b: Side,
}

impl Side {
    pub(crate) fn new(context: Context) -> Self {
        let pd = context.alloc_pd().unwrap();
        Self { context, pd }
    }

    /// A CQ that sleeps while it waits, which spares the CPU for a software device.
    pub(crate) fn cq(&self, capacity: u32) -> CompletionQueue {
        let builder = self.context.cq_builder(capacity);
        builder.own_channel().build().unwrap()
    }

    pub(crate) fn end<T: Transport>(&self, options: impl Fn(QpBuilder) -> QpBuilder) -> End<T> {
        let cq = self.cq(1024);
        let qp = options(self.pd.qp_builder(&cq)).build().unwrap();
        End { qp, cq }
    }

    /// Waits for this event, passing over others.
    #[track_caller]
    pub(crate) fn expect_event(&self, wanted: AsyncEvent) {
        let events = self.context.events().unwrap();
        let mut others = Vec::new();
        loop {
            match events.wait(PATIENCE) {
                Ok(event) if event == wanted => return,
                Ok(other) => others.push(other),
                Err(error) => panic!("no {wanted:?} came, only {others:?}: {error}"),
            }
        }
    }
}

pub(crate) fn config(kind: Kind) -> Config {
    use uverbs_emulator::Model;
    let mut config = Config::new(match kind {
        Kind::Tavor => Model::MthcaTavor,
        Kind::Arbel => Model::MthcaArbel,
        Kind::Efa => Model::Efa,
        _ => Model::Mlx5,
    });
    if kind == Kind::Mlx5InfiniBand {
        (config.attachment, config.dynamic_uars) = (Attachment::InfiniBand, false);
    }
    config.reuse_qp_numbers = true;
    config
}

impl Rig {
    pub(crate) fn new(kind: Kind) -> Self {
        let side = |name: &str| {
            let device = match kind {
                Kind::Kernel => {
                    let name = std::env::var("UVERBS_TEST_DEVICE").unwrap_or(name.into());
                    Device::find(&name).unwrap()
                }
                Kind::KernelEfa => Device::find("efa_0").unwrap(),
                _ => Emulator::from_config(config(kind)).unwrap().device(),
            };
            Side::new(device.open().unwrap())
        };
        let (a, b) = (side("rxe0"), side("rxe1"));
        Self { kind, a, b }
    }

    /// Two connected ends, one on each device.
    pub(crate) fn pair(&self) -> (End, End) {
        self.pair_with(|builder| builder)
    }

    pub(crate) fn pair_with<T: Connected>(
        &self,
        options: impl Fn(QpBuilder) -> QpBuilder,
    ) -> (End<T>, End<T>) {
        let (a, b) = (self.a.end(&options), self.b.end(&options));
        connect(&a.qp, &b.qp);
        (a, b)
    }

    pub(crate) fn driver(&self) -> &str {
        self.a.context.device().driver()
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        is_iwarp(&self.a.context)
    }

    /// Checks what a completed write has left in the peer's memory.
    #[track_caller]
    pub(crate) fn expect_placed(&self, mut is_placed: impl FnMut() -> bool) {
        match self.has(Feature::Acknowledgements) {
            true => assert!(is_placed()),
            false => eventually(is_placed),
        }
    }

    /// The kernel's major and minor version, if the device is rxe.
    pub(crate) fn rxe(&self) -> Option<(u32, u32)> {
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        let mut numbers = release.split(|c: char| !c.is_ascii_digit());
        let mut number = || numbers.next().unwrap().parse().unwrap();
        self.driver().contains("rxe").then(|| (number(), number()))
    }

    /// The device's column in docs/devices.md.
    pub(crate) fn documented_as(&self) -> Option<&'static str> {
        Some(match (self.kind, self.rxe()) {
            (Kind::Mlx5 | Kind::Mlx5InfiniBand, _) => "mlx5",
            (Kind::Tavor | Kind::Arbel, _) => "mthca",
            (Kind::Kernel, None) if self.driver().contains("mlx5") => "mlx5",
            (_, Some((5, 10))) => "rxe, 5.10",
            (_, Some((6, 1))) => "rxe, 6.1",
            (_, Some((7.., _))) => "rxe, 7",
            _ if self.is_iwarp() => "siw",
            _ => return None,
        })
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        let attributes = self.a.context.attributes();
        let can = |capability| attributes.capabilities().contains(capability);
        let (mlx5, rxe) = (self.driver().contains("mlx5"), self.rxe());
        match feature {
            Feature::Unreliable
            | Feature::Immediate
            | Feature::ScatteredReads
            | Feature::Acknowledgements
            | Feature::RnrRetry
            | Feature::Unsignaled
            | Feature::SolicitedEvents
            | Feature::ManualStates
            | Feature::CqResize
            | Feature::Iova => !self.is_iwarp(),
            Feature::Multicast | Feature::Draining | Feature::SrqFlush | Feature::LastWqeEvent
                if self.is_iwarp() =>
            {
                false
            }
            Feature::Atomics => can(Capabilities::ATOMICS) && rxe != Some((5, 10)),
            Feature::AtomicWrite => can(Capabilities::ATOMIC_WRITE),
            Feature::Flush => can(Capabilities::FLUSH_GLOBAL),
            Feature::Windows => can(Capabilities::MEMORY_WINDOWS),
            Feature::Type2Windows => can(Capabilities::MEMORY_WINDOWS_TYPE_2),
            Feature::Xrc => can(Capabilities::XRC),
            Feature::Timestamps => can(Capabilities::TIMESTAMPS),
            Feature::DeviceMemory => attributes.max_dm_size() > 0,
            // No capability tells of the rest.
            Feature::WideEntries | Feature::WindowBounds => mlx5,
            Feature::DmaBuf => mlx5 && self.kind != Kind::Kernel,
            Feature::Rereg => mlx5 || rxe >= Some((6, 5)),
            Feature::SrqResize => rxe.is_some(),
            Feature::Multicast => rxe.is_none_or(|kernel| kernel < (7, 0)),
            Feature::Draining => !mlx5,
            Feature::SrqFlush => rxe.is_none_or(|kernel| kernel <= (6, 1)),
            Feature::LastWqeEvent => rxe.is_none_or(|kernel| kernel > (6, 1)),
        }
    }

    /// The status of a request for memory that the peer refuses.
    pub(crate) fn refused(&self) -> Status {
        match self.rxe() {
            Some((5, 10)) => Status::RetryExceeded,
            _ => Status::RemoteAccess,
        }
    }

    /// Whether the test has to be skipped, which it then says.
    pub(crate) fn skips(&self, feature: Feature) -> bool {
        if !self.has(feature) {
            say_skipped(&format!("the device lacks {feature:?}"));
        }
        !self.has(feature)
    }
}

/// An emulated mlx5 with its defaults changed.
pub(crate) fn mlx5_with(change: impl FnOnce(&mut Config)) -> Emulator {
    let mut config = Config::new(uverbs_emulator::Model::Mlx5);
    change(&mut config);
    Emulator::from_config(config).unwrap()
}
