//! Writes a tree to a temporary folder, which other processes may be writing too.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::{Entry, LIVE_MODE};

const FOLDER_MODE: u32 = 0o755;
const TEXT_MODE: u32 = 0o444;

/// Makes whatever is missing, so that a tree is mended after a cleaner has been at it.
pub(super) fn write(entries: &BTreeMap<String, Entry>) -> io::Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    for (path, entry) in entries {
        (path, std::mem::discriminant(entry)).hash(&mut hasher);
        if let Entry::Link(text) | Entry::Text(text) = entry {
            text.hash(&mut hasher);
        }
    }
    let user = rustix::process::geteuid().as_raw();
    let name = format!("uverbs-{user}-{:016x}", hasher.finish());
    // A container whose root is read-only still has the last.
    let places = [std::env::temp_dir(), "/tmp".into(), "/dev/shm".into()];
    let mut failure = None;
    for place in places {
        let root = place.canonicalize().map(|place| place.join(&name));
        match root.and_then(|root| fill(&root, user, entries).map(|()| root)) {
            Ok(root) => return Ok(root),
            Err(cause) => failure.get_or_insert(io::Error::other(format!("{place:?}: {cause}"))),
        };
    }
    Err(failure.unwrap_or(ErrorKind::NotFound.into()))
}

fn fill(root: &Path, user: u32, entries: &BTreeMap<String, Entry>) -> io::Result<()> {
    let make_folder = |path: &Path| {
        DirBuilder::new()
            .recursive(true)
            .mode(FOLDER_MODE)
            .create(path)
    };
    make_folder(root)?;
    let found = root.symlink_metadata()?;
    if !found.is_dir() || found.uid() != user || found.mode() & !FOLDER_MODE & 0o777 != 0 {
        return Err(io::Error::other(format!("{root:?} is not this user's own")));
    }
    // Nobody must see a file before it is complete.
    let mut unique = [0; size_of::<u64>()];
    rustix::rand::getrandom(&mut unique, rustix::rand::GetRandomFlags::empty())?;
    let draft = root.join(format!("draft-{:x}", u64::from_ne_bytes(unique)));
    for (key, entry) in entries {
        let path = root.join(key);
        if path.symlink_metadata().is_ok() {
            continue;
        }
        make_folder(path.parent().unwrap_or(root))?;
        let put = |contents: &str, mode| {
            fs::write(&draft, contents)?;
            fs::set_permissions(&draft, Permissions::from_mode(mode))?;
            fs::rename(&draft, &path)
        };
        let made = match entry {
            Entry::Folder => make_folder(&path),
            Entry::Link(target) => symlink(target, &path),
            Entry::Text(text) => put(&format!("{text}\n"), TEXT_MODE),
            Entry::Live(..) => put(key, LIVE_MODE),
        };
        match made {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(cause),
            _ => {}
        }
    }
    Ok(())
}
