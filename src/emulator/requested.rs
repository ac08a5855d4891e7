//! The devices that `UVERBS_EMULATE` asks for.

use std::sync::Mutex;

use once_cell::race::OnceBox;
use uverbs_emulator::{Config, files};

use super::{Emulator, settings};
use crate::sys::{PerProcess, env, lock};
use crate::{Device, Error, Result};

const VARIABLE: &str = "UVERBS_EMULATE";

/// Every device that was ever asked for. A forked child keeps these, and so their names.
static FIRST: OnceBox<RequestedDevice> = OnceBox::new();

/// Held while one is added or made.
static CHANGING: PerProcess<Mutex<()>> = PerProcess::new();

/// An entry of `UVERBS_EMULATE`. It has its name at once, and its device when that is needed.
#[derive(Debug)]
pub struct RequestedDevice {
    /// Its settings as they were given, and how many equal entries came before it.
    entry: (Config, usize),
    named: Config,
    unit: u32,
    device: OnceBox<uverbs_emulator::Device>,
    next: OnceBox<Self>,
}

impl RequestedDevice {
    /// Reads the variable afresh, since programs set it late.
    pub fn list() -> Result<Vec<&'static Self>> {
        let list = env::trusted(VARIABLE).unwrap_or_default();
        let configs = settings::parse_list(&list.to_string_lossy()).map_err(blame)?;
        let _changing = lock(CHANGING.get());
        let intern = |(position, config): (usize, &Config)| {
            let repeats = configs[..position]
                .iter()
                .filter(|earlier| *earlier == config);
            Self::intern((config.clone(), repeats.count()))
        };
        let list: Vec<_> = configs.iter().enumerate().map(intern).collect();
        let names = list.iter().map(|it| it.named.name.as_deref());
        settings::check_names(names.flatten()).map_err(blame)?;
        Ok(list)
    }

    fn intern(entry: (Config, usize)) -> &'static Self {
        let (mut place, mut position) = (&FIRST, 0);
        while let Some(other) = place.get().filter(|known| known.entry != entry) {
            (place, position) = (&other.next, position + 1);
        }
        place.get_or_init(|| {
            let mut named = entry.0.clone();
            named.name = Some(named.take_name());
            Box::new(Self {
                entry,
                named,
                unit: files::free_unit(position),
                device: OnceBox::new(),
                next: OnceBox::new(),
            })
        })
    }

    /// The entry that made `device`.
    pub fn of(device: &Device) -> Option<&'static Self> {
        let identity = device.emulated()?.identity();
        let mut all = std::iter::successors(FIRST.get(), |it| it.next.get());
        all.find(|it| {
            it.device
                .get()
                .is_some_and(|made| made.identity() == identity)
        })
    }

    /// Its settings, with its name.
    pub fn config(&self) -> &Config {
        &self.named
    }

    /// The `N` of its `uverbsN`.
    pub fn unit(&self) -> u32 {
        self.unit
    }

    /// Its device, which is made only once.
    pub fn device(&self) -> Result<uverbs_emulator::Device> {
        let _changing = lock(CHANGING.get());
        let make = || Emulator::from_config(self.named.clone()).map(|made| Box::new(made.0));
        self.device.get_or_try_init(make).cloned().map_err(blame)
    }
}

fn blame(error: Error) -> Error {
    error.with_advice(format_args!("check {VARIABLE}"))
}

/// The devices that go after the machine's `real` ones.
pub(crate) fn requested_devices(real: &[Device]) -> Result<Vec<Device>> {
    let list = RequestedDevice::list()?;
    for name in list.iter().filter_map(|it| it.named.name.as_deref()) {
        let namesake = real.iter().map(Device::name).filter(|real| *real == name);
        settings::check_names(namesake.chain([name])).map_err(blame)?;
    }
    (list.iter().map(|it| it.device().map(Device::of_emulator))).collect()
}
