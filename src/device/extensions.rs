//! What only C programs ask of a device.

use std::os::fd::OwnedFd;

use uverbs_providers::{Extensions, ExtraCapabilities};

use super::{Context, Device};
use crate::sys::Channel;
use crate::{Result, command};

impl Device {
    /// A second context on `fd`, an open file of this device that has one already.
    pub(crate) fn import(&self, fd: OwnedFd) -> Result<Context> {
        let (_, request) = self.open_request()?;
        Context::import(self, Channel::adopt(fd, request.driver, self.name()))
    }
}

impl Context {
    /// A second context on this one's open file.
    pub(crate) fn import_again(&self) -> Result<Self> {
        Self::import(self.device(), self.channel().share(self.device().name())?)
    }

    pub(crate) fn extensions(&self) -> Result<&dyn Extensions> {
        Ok(self.provider().extensions()?)
    }

    pub(crate) fn extra_capabilities(&self) -> Result<ExtraCapabilities> {
        let query = &mut |data: uverbs_providers::DriverData<'_>| {
            Ok(command::query_driver(self.channel(), data)?)
        };
        Ok(self.extensions()?.capabilities(query)?)
    }

    /// The cycles that the adapter has counted, as in a completion's timestamp.
    pub(crate) fn read_clock(&self) -> Result<u64> {
        self.channel().refresh_registers();
        Ok(self.provider().read_clock()?)
    }

    /// What a port and its bonded partners can carry, in units of 100 Mb/s.
    pub(crate) fn port_speed(&self, port: u32) -> Result<u64> {
        command::query_port_speed(self.channel(), port)
    }
}
