//! As much of sysfs as a verbs library reads to find a device and pick its provider.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use uverbs_emulator::Identity;

/// Where a library looks for the device.
pub(crate) const NODE: &std::ffi::CStr = c"/dev/infiniband/uverbs0";
/// What it finds there instead: any character device will do.
pub(crate) const STAND_IN: &std::ffi::CStr = c"/dev/null";

const UVERBS_ABI_VERSION: u32 = 6;

pub(crate) fn describe(root: &Path, identity: &Identity) -> io::Result<()> {
    let number = fs::metadata(&*STAND_IN.to_string_lossy())?.rdev();
    let Identity {
        name,
        pci_vendor,
        pci_device,
        ..
    } = identity;
    let guid = [48, 32, 16, 0].map(|shift| format!("{:04x}", (identity.node_guid >> shift) as u16));
    let verbs = |file: &str| root.join("class/infiniband_verbs").join(file);
    let device = |file: &str| root.join("class/infiniband").join(name).join(file);
    let node_type = match identity.driver {
        "efa" => "7: unspecified",
        _ => "1: CA",
    };
    let files = [
        (verbs("abi_version"), UVERBS_ABI_VERSION.to_string()),
        (verbs("uverbs0/ibdev"), name.clone()),
        (
            verbs("uverbs0/dev"),
            format!("{}:{}", libc::major(number), libc::minor(number)),
        ),
        (
            verbs("uverbs0/abi_version"),
            identity.abi_version.to_string(),
        ),
        (device("node_type"), node_type.into()),
        (device("node_guid"), guid.join(":")),
        (
            device("device/modalias"),
            format!("pci:v{pci_vendor:08X}d{pci_device:08X}sv00000000"),
        ),
        (device("ports/1/pkeys/0"), "0xffff".into()),
    ];
    for (path, text) in files {
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        fs::write(path, text + "\n")?;
    }
    Ok(())
}
