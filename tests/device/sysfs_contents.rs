//! Arbitrary contents in sysfs: listing ends, and nothing that it gives can drive a terminal.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use uverbs::Device;
use uverbs::internal::prelude::*;

/// Parts the contents of one file from the next in an input.
const SEPARATOR: u8 = b'|';

/// What a ConnectX-5 shows, in the order of [`write_device`]. No machine has its unit's node.
pub(crate) const MLX5: &str = "mlx5_0\n|231:4000\n|1\n|0002:c903:0001:0203\n|1: CA\n|node\n|\
    16.35.1012\n|MT_0000000080\n|pci:v000015B3d00001017sv000015B3sd00000007bc02sc07i00\n|1\n";

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let rxe = "rxe0\n|231:4001\n|2\n|bc6d:25ff:fe72:d421\n|1: CA\n|rxe\n|\n";
    [MLX5, &MLX5.replace("1017", "5A44"), rxe]
        .map(Vec::from)
        .into()
}

/// Describes a device under `root`, as far as `contents` go.
pub(crate) fn write_device(root: &Path, unit: u32, contents: &[u8]) {
    let mut contents = contents.split(|&byte| byte == SEPARATOR).peekable();
    let name = OsStr::from_bytes(contents.peek().unwrap().trim_ascii_end());
    // Whatever the name, nothing is written outside `root`.
    let name = Path::new(name).file_name().unwrap_or("unnamed".as_ref());
    let chardev = root.join(format!("class/infiniband_verbs/uverbs{unit}"));
    let device = root.join("class/infiniband").join(name);
    let function = root.join(format!("devices/0000:3b:00.{unit}"));
    fs::create_dir_all(&chardev).unwrap();
    fs::create_dir_all(&function).unwrap();
    // The name may be one that no file can have.
    let _ = fs::create_dir_all(&device);
    let _ = std::os::unix::fs::symlink(&function, device.join("device"));

    let files = [
        (&chardev, &["ibdev", "dev", "abi_version"][..]),
        (
            &device,
            &["node_guid", "node_type", "node_desc", "fw_ver", "board_id"],
        ),
        (&function, &["modalias", "numa_node"]),
    ];
    let paths = files
        .iter()
        .flat_map(|(directory, names)| names.iter().map(|name| directory.join(name)));
    for (path, bytes) in paths.zip(contents) {
        let _ = fs::write(path, bytes);
    }
}

pub(crate) fn check(data: &[u8]) {
    let root = tempfile::tempdir().unwrap();
    write_device(root.path(), 4000, data);
    let devices = Device::list_in_sysfs(root.path()).unwrap();
    assert!(devices.len() <= 1);
    for device in devices {
        let class = root.path().join("class/infiniband");
        assert_eq!(device.sysfs_directory().unwrap().parent(), Some(&*class));
        let texts = [
            Some(format!(
                "{} {} {}",
                device.name(),
                device.guid(),
                device.driver()
            )),
            Some(format!(
                "{:?} {}",
                device.numa_node(),
                device.is_supported()
            )),
            device.pci_address(),
            device.firmware_version(),
            device.board_id(),
        ];
        assert!(
            !texts
                .iter()
                .flatten()
                .any(|text| text.contains(char::is_control))
        );
    }
}
