//! The receiving side of XRC: a queue pair without queues.

use uverbs_providers::{DriverData, QpCreated, QpSize, Service};

use super::create::Made;
use super::{ConnectOptions, Endpoint, QpAttributes, QpBuilder, QpChanges, QpState, QueuePair};
use crate::transport::Untyped;
use crate::{Error, ErrorKind, Level, ObjectId, Raw, Result, Transport, Xrc, XrcDomain, command};

/// Receives from one peer's [`Xrc`] queue pair, for all the shared receive queues of a domain.
///
/// Nothing is posted to it. A request gets the buffers, the CQ and the protection domain of the
/// queue that it names. [`XrcDomain`] has an example.
///
/// It lasts until every process has closed it. A message that is cut off by that keeps its buffer
/// until the shared receive queue is closed; the error state would flush it.
#[doc(alias = "IBV_QPT_XRC_RECV")]
#[derive(Debug)]
pub struct XrcTarget(QueuePair<Xrc, Raw>);

impl XrcDomain {
    /// Makes a target on the first active port. [`QpBuilder::build_xrc_target`] can choose another.
    pub fn create_target(&self) -> Result<XrcTarget> {
        QpBuilder::<Raw>::new(self.pd(), None).build_xrc_target(self)
    }

    /// Opens the domain's target of this number, which another process may have made, and so keeps
    /// it from being destroyed. Its events go only to the process that made it.
    #[doc(alias = "ibv_open_qp")]
    pub fn open_target(&self, number: u32) -> Result<XrcTarget> {
        let qp = QpBuilder::new(self.pd(), None).xrc_target(self, Some(number))?;
        let found = qp.query()?;
        let mut state = qp.shared().lock()?;
        if found.state() != QpState::Reset {
            state.binding.move_to(found.raw().port_num);
            state.enter(&qp.shared().identity, found.state())?;
        }
        drop(state);
        Ok(XrcTarget(qp))
    }

    /// Makes a target in the reset state, or with a `number` opens one.
    pub(crate) fn untyped_target(&self, number: Option<u32>) -> Result<QueuePair<Untyped, Raw>> {
        QpBuilder::new(self.pd(), None).xrc_target(self, number)
    }
}

impl<L: Level> QpBuilder<L> {
    /// Makes a target of `domain` with this port, GID and partition. The queues, their sizes and
    /// the protection domain play no part.
    pub fn build_xrc_target(&self, domain: &XrcDomain) -> Result<XrcTarget> {
        self.pd
            .context()
            .check_same("the XRC domain", domain.context())?;
        let mut builder = QpBuilder::new(domain.pd(), None);
        builder.binding = self.binding;
        let qp = builder.xrc_target(domain, None)?;
        if !self.stay_in_reset {
            qp.init()?;
        }
        Ok(XrcTarget(qp))
    }
}

impl QpBuilder<Raw> {
    /// The provider gives it empty rings, so that C's posting functions need no test for its type.
    fn xrc_target<T: Transport>(
        mut self,
        domain: &XrcDomain,
        existing: Option<u32>,
    ) -> Result<QueuePair<T, Raw>> {
        self.size = QpSize::default();
        let (id, channel, mut answer) = (ObjectId::next(), domain.context().channel(), None);
        let request = self.request(Service::XrcTarget, self.size);
        let submit = &mut |size, _: DriverData<'_>| {
            let (handle, number) = match existing {
                Some(number) => (open(domain, id, number)?, number),
                None => command::create_xrc_target(channel, id, domain.handle())?,
            };
            let (handle, number) = answer.insert((handle, number));
            Ok(QpCreated {
                handle: handle.id(),
                number: *number,
                size,
            })
        };
        let mut parts = self.pd.provider()?.create_qp(&request, submit)?;
        let (handle, number) = answer.ok_or_else(Error::not_submitted)?;
        parts.backing = Box::new((parts.backing, domain.clone()));
        let made = Made {
            handle,
            number,
            parts,
        };
        self.assemble(Service::XrcTarget, (id, made))
    }
}

fn open(domain: &XrcDomain, id: ObjectId, number: u32) -> Result<command::Handle> {
    let opened = command::open_xrc_target(domain.context().channel(), id, domain.handle(), number);
    opened.map_err(|error| match error.kind() {
        ErrorKind::InvalidInput => {
            error.with_advice(format_args!("the domain has no target {number}"))
        }
        _ => error,
    })
}

impl XrcTarget {
    /// The number by which the peer, completions and [`XrcDomain::open_target`] know it.
    #[doc(alias = "qp_num")]
    pub fn number(&self) -> u32 {
        self.0.number()
    }

    /// The name by which events refer to it.
    pub fn id(&self) -> ObjectId {
        self.0.id()
    }

    /// What the peer needs to reach it.
    pub fn endpoint(&self) -> Result<Endpoint> {
        self.0.endpoint()
    }

    /// Makes it ready for the requests of `peer`, an [`Xrc`] queue pair that must connect to it.
    pub fn connect(&self, peer: &Endpoint) -> Result<()> {
        self.0.connect(peer)
    }

    /// Like [`connect`](Self::connect), with other than the default options.
    pub fn connect_with(&self, peer: &Endpoint, options: &ConnectOptions) -> Result<()> {
        self.0.connect_with(peer, options)
    }

    /// Asks the adapter for its state and attributes.
    pub fn query(&self) -> Result<QpAttributes> {
        self.0.query()
    }

    /// Changes its state or attributes. A move to the reset state takes [`reset`](Self::reset).
    pub fn modify(&self, changes: &QpChanges) -> Result<()> {
        self.0.modify(changes)
    }

    /// Returns it to the reset state, from which it can be connected anew.
    pub fn reset(&mut self) -> Result<()> {
        self.0.reset()
    }

    /// Closes this handle now, and reports a failure that dropping it would not.
    pub fn close(self) -> Result<()> {
        self.0.close()
    }
}
