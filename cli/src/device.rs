//! The devices that the command works on: the machine's, or else an emulated one.

use anyhow::{Result, bail};
use uverbs::Device;
use uverbs::emulator::{Emulator, Model};

use crate::message;

/// The machine's devices. If it has none, says so and returns an emulated one.
pub(crate) fn list() -> Result<Vec<Device>> {
    let devices = uverbs::devices()?;
    if devices.is_empty() {
        return Ok(vec![announced(Emulator::new(Model::Mlx5)?.device())]);
    }
    Ok(devices)
}

/// The device called `name`, or else the first that we can drive, among those of [`list`].
pub(crate) fn choose(name: Option<&str>) -> Result<Device> {
    choose_or(name, Model::Mlx5)
}

/// The same, with another model to emulate if the machine has no device.
pub(crate) fn choose_or(name: Option<&str>, stand_in: Model) -> Result<Device> {
    if !uverbs::devices()?.is_empty() {
        return Ok(name.map_or_else(Device::first, Device::find)?);
    }
    let device = Emulator::new(stand_in)?.device();
    if let Some(name) = name.filter(|&name| name != device.name()) {
        bail!(
            "no RDMA device is called '{name}'; this machine has only the emulated {}",
            device.name()
        );
    }
    Ok(announced(device))
}

fn announced(device: Device) -> Device {
    message::say(format_args!(
        "no RDMA device found; using the emulated {}",
        device.name()
    ));
    device
}
