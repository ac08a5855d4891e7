//! The device list, and sysfs.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use uverbs::internal::prelude::*;
use uverbs::internal::{self, RequestedDevice};

use crate::boundary::{Failure, guard, or_null, required};
use crate::object::locked;
use crate::{c, efadv, fork, mlx5dv};

#[repr(C)]
pub(crate) struct Device {
    c: c::Device,
    pub(crate) device: uverbs::Device,
    pub(crate) efadv: Option<&'static efadv::Verbs>,
    pub(crate) mlx5dv: Option<&'static mlx5dv::Verbs>,
}

/// Every device that was ever listed. Each keeps its address, by which librdmacm knows it.
static KNOWN: Mutex<Vec<&'static Device>> = Mutex::new(Vec::new());

impl Device {
    fn new(device: uverbs::Device) -> Self {
        let emulated = || Some(format!("uverbs{}", RequestedDevice::of(&device)?.unit()).into());
        let node = device.node().or_else(emulated).unwrap_or_default();
        let unit = node.file_name().unwrap_or_default();
        let class = uverbs::Device::sysfs_root().join("class");
        let path = |path: &Path| c::text(path.as_os_str().as_bytes());
        let efadv = (device.driver() == "efa").then_some(&efadv::VERBS);
        let (node_type, transport_type) = match device.provider().map(|it| it.quirks()) {
            _ if efadv.is_some() => (c::IBV_NODE_UNSPECIFIED, c::IBV_TRANSPORT_UNSPECIFIED),
            Some(quirks) if quirks.contains(uverbs::internal::Quirks::IWARP) => {
                (c::IBV_NODE_RNIC, c::IBV_TRANSPORT_IWARP)
            }
            // RoCE devices count as channel adapters too.
            _ => (c::IBV_NODE_CA, c::IBV_TRANSPORT_IB),
        };
        let c = c::Device {
            _ops: [0; 2],
            node_type,
            transport_type,
            name: c::text(device.name().as_bytes()),
            dev_name: c::text(unit.as_bytes()),
            dev_path: path(&class.join("infiniband_verbs").join(unit)),
            ibdev_path: path(&class.join("infiniband").join(device.name())),
        };
        let mlx5dv = (device.driver() == "mlx5").then_some(&mlx5dv::VERBS);
        Self {
            c,
            device,
            efadv,
            mlx5dv,
        }
    }

    pub(crate) fn intern(device: uverbs::Device) -> &'static Self {
        let identity = |device: &uverbs::Device| {
            (
                device.name().to_owned(),
                device.guid(),
                device.index(),
                device.node(),
            )
        };
        let mut known = locked(&KNOWN);
        if let Some(same) = known
            .iter()
            .find(|known| identity(&known.device) == identity(&device))
        {
            return same;
        }
        let new = Box::leak(Box::new(Self::new(device)));
        known.push(new);
        new
    }
}

/// As in libibverbs, a device that has no provider or no node is left out, here with a warning.
fn is_usable(device: &uverbs::Device) -> bool {
    let is_usable = device.is_supported() && device.has_node();
    if !is_usable && let Err(why) = device.open() {
        Failure::from(why).report();
    }
    is_usable
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_list(mut count: c::Out<c_int>) -> *const *const Device {
    let mut set_count = |value| _ = count.as_mut().map(|count| count.write(value));
    set_count(0);
    or_null(|| {
        fork::prepare();
        internal::warn_of_wrong_settings();
        let devices = uverbs::devices().inspect_err(|error| internal::warn(error))?;
        let devices = devices.into_iter().filter(is_usable);
        let devices: Vec<_> = devices.map(Device::intern).collect();
        // From the C heap, whose `free` needs no length: programs reorder and shorten the list.
        // SAFETY: `calloc` has no precondition.
        let list =
            unsafe { libc::calloc(devices.len() + 1, size_of::<&Device>()) }.cast::<&Device>();
        if list.is_null() {
            return Err(Failure::Errno(
                libc::ENOMEM,
                "no memory for the device list",
            ));
        }
        // SAFETY: there is room for these, and for the null that ends them.
        unsafe { list.copy_from_nonoverlapping(devices.as_ptr(), devices.len()) };
        set_count(devices.len() as c_int);
        Ok(list.cast_const().cast())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_free_device_list(list: *mut *const Device) {
    // SAFETY: `calloc` gave the list.
    unsafe { libc::free(list.cast()) }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(device: Option<&Device>) -> *const u8 {
    or_null(|| Ok(required(device)?.c.name.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_guid(device: Option<&Device>) -> u64 {
    device.map_or(0, |device| u64::from(device.device.guid()).to_be())
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_index(device: Option<&Device>) -> c_int {
    device
        .and_then(|device| device.device.index())
        .map_or(-1, u32::cast_signed)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    static PATH: LazyLock<CString> = LazyLock::new(|| {
        let root = uverbs::Device::sysfs_root();
        CString::new(root.components().as_path().as_os_str().as_bytes()).unwrap_or_default()
    });
    or_null(|| Ok(PATH.as_ptr()))
}

/// Reads one line into a C string, and returns its length.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_read_sysfs_file(
    folder: *const c_char,
    file: *const c_char,
    buffer: *mut u8,
    size: usize,
) -> c_int {
    guard(
        |_| -1,
        || {
            required((!folder.is_null() && !file.is_null() && !buffer.is_null()).then_some(()))?;
            // SAFETY: the program passes C strings.
            let path = [folder, file]
                .map(|part| unsafe { CStr::from_ptr(part) }.to_bytes())
                .join(&b'/');
            let mut text = Vec::new();
            fs::File::open(OsStr::from_bytes(&path))
                .and_then(|file| file.take(size as u64).read_to_end(&mut text))
                .map_err(|error| Failure::Quiet(error.raw_os_error().unwrap_or(libc::EIO)))?;
            text.pop_if(|last| *last == b'\n');
            text.push(0);
            if text.len() > size {
                return Err(Failure::Quiet(libc::EOVERFLOW));
            }
            // SAFETY: the buffer has room for `size` bytes.
            unsafe { buffer.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
            Ok(text.len() as c_int - 1)
        },
    )
}
