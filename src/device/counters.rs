//! The counters of a port: traffic, errors, and what its adapter counts besides.

use std::collections::BTreeMap;

use super::Device;
use crate::sys::sysfs;
use crate::{Error, ErrorKind, Result};

impl Device {
    /// The counters of a port, by the kernel's names: the InfiniBand port counters, and the
    /// driver's hardware counters. One that the adapter can't give is left out.
    ///
    /// The device need not be open, nor have a provider. `port_xmit_data` and `port_rcv_data` count
    /// in units of four bytes. Reading may cost an adapter a firmware command for each.
    ///
    /// ```
    /// # use uverbs::emulator::{Emulator, Model};
    /// # let device = Emulator::new(Model::Mlx5)?.device();
    /// for (name, value) in device.counters(1)? {
    ///     println!("{name} {value}");
    /// }
    /// # Ok::<(), uverbs::Error>(())
    /// ```
    #[doc(alias = "hw_counters")]
    pub fn counters(&self, port: u8) -> Result<BTreeMap<String, u64>> {
        let counters = match self.sysfs_path() {
            Some(directory) => sysfs::counters(directory, port).map_err(|error| {
                Error::io(
                    format_args!("cannot read the counters of {}", self.name()),
                    &error,
                )
            })?,
            None => self.emulated_counters().filter(|_| port == 1),
        };
        counters.ok_or_else(|| {
            let message = format!("{} has no port {port}", self.name());
            Error::new(ErrorKind::NotFound, message).with_errno(libc::EINVAL)
        })
    }

    #[cfg(feature = "emulator")]
    fn emulated_counters(&self) -> Option<BTreeMap<String, u64>> {
        let counters = self.emulated()?.counters();
        let named = [
            ("port_xmit_packets", counters.packets.sent),
            ("port_rcv_packets", counters.packets.received),
        ];
        Some(named.map(|(name, value)| (name.to_owned(), value)).into())
    }

    #[cfg(not(feature = "emulator"))]
    fn emulated_counters(&self) -> Option<BTreeMap<String, u64>> {
        None
    }
}
