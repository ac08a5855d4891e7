//! The guest's first file system: busybox, the kernel's modules and `init.sh`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::image::Image;
use crate::process::Bounded;

/// It has to be a static build.
const BUSYBOX: &str = "/bin/busybox";

/// Packs the archive in the folder `scratch`, and returns its path.
pub(super) fn pack(image: &Image, scratch: &Path) -> Result<PathBuf> {
    let (tree, archive) = (scratch.join("initramfs"), scratch.join("initramfs.cpio"));
    fs::create_dir_all(tree.join("host"))?;
    fs::write(tree.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(tree.join("init"), fs::Permissions::from_mode(0o755))?;
    symlink(BUSYBOX, tree.join("busybox"))?;
    symlink(image.modules(), tree.join("modules"))?;
    Command::new("sh")
        .args([
            "-c",
            "find -L . | cpio --quiet --create --dereference --format=newc",
        ])
        .current_dir(tree)
        .stdout(fs::File::create(&archive)?)
        .run()?;
    Ok(archive)
}
