//! What the machine itself has. These calls bypass libc, where they would be redirected.

use rustix::fs::{self, Dir, Mode, OFlags};

use super::{MANAGER, MANAGER_CLASS, VERBS_CLASS};

/// A minor number that Linux gives to some miscellaneous device or other.
pub(super) const MANAGER_NUMBER: (u32, u32) = (10, 58);

pub(super) fn exists(path: &str) -> bool {
    fs::lstat(format!("/{path}")).is_ok()
}

pub(super) fn list(folder: &str) -> Vec<String> {
    let opened = fs::open(
        format!("/{folder}"),
        OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    );
    let entries = opened.and_then(Dir::new).into_iter().flatten();
    let names = entries.map_while(Result::ok);
    names
        .filter_map(|entry| Some(entry.file_name().to_str().ok()?.to_owned()))
        .filter(|name| !name.starts_with('.'))
        .collect()
}

pub(super) fn read(path: &str) -> Option<String> {
    let file = fs::open(format!("/{path}"), OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut bytes = vec![0; rustix::param::page_size()];
    let length = rustix::io::read(file, &mut bytes).ok()?;
    Some(str::from_utf8(&bytes[..length]).ok()?.trim().to_owned())
}

/// The `N` of `uverbsN` for the emulated device at `position`, which no real device has.
pub fn free_unit(position: usize) -> u32 {
    let taken = list(VERBS_CLASS);
    let mut free = (0..u32::MAX).filter(|unit| !taken.contains(&format!("uverbs{unit}")));
    free.nth(position).unwrap_or(u32::MAX)
}

/// The device number of the connection manager. librdmacm insists on the kernel's, if it has one.
pub fn manager_number() -> u64 {
    let listed = read(&format!("{MANAGER_CLASS}/dev")).and_then(|text| {
        let (major, minor) = text.split_once(':')?;
        Some(fs::makedev(major.parse().ok()?, minor.parse().ok()?))
    });
    let of_node = || Some(fs::stat(format!("/{MANAGER}")).ok()?.st_rdev);
    (listed.or_else(of_node)).unwrap_or(fs::makedev(MANAGER_NUMBER.0, MANAGER_NUMBER.1))
}
