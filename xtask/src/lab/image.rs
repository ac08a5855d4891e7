//! A kernel cut down to what the guest boots: one image, and a few modules in loading order.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Device, unpack};
use crate::process::Bounded;

/// What every guest loads before its device's modules. A kernel may have any of these built in.
const MODULES: [&str; 8] = [
    "virtio_pci",
    "virtio_console",
    "9pnet_virtio",
    "9p",
    "veth",
    "macvlan",
    "ib_uverbs",
    "rdma_ucm",
];

/// A folder that holds `kernel` and `modules/`.
pub(super) struct Image(PathBuf);

impl Image {
    pub(super) fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// Makes an image in `folder` from a tree laid out like an unpacked kernel package.
    pub(super) fn from_tree(tree: &Path, device: Device, folder: &Path) -> Result<Self> {
        let tree = tree.canonicalize()?;
        let modules = first_entry(
            &[tree.join("lib/modules"), tree.join("usr/lib/modules")],
            "",
        )?;
        let kernel = first_entry(&[tree.join("boot"), modules.clone()], "vmlinuz")?;
        let image = Self::create(&kernel, folder)?;
        image.add_modules(&modules, device)?;
        if let Some(driver) = device.unpackaged_driver().filter(|it| !it.is_in(&modules)) {
            // It sorts last, and so loads after all that it needs.
            driver.build(&tree, &image.modules().join("built.ko"))?;
        }
        Ok(image)
    }

    /// Makes an image in `folder` from a kernel that is installed here, or has its drivers built in.
    pub(super) fn from_file(kernel: &Path, device: Device, folder: &Path) -> Result<Self> {
        let image = Self::create(kernel, folder)?;
        let name = kernel.file_name().unwrap_or_default().to_string_lossy();
        if let Some(release) = name.strip_prefix("vmlinuz-") {
            let modules = Path::new("/lib/modules").join(release);
            if modules.exists() {
                image.add_modules(&modules, device)?;
            }
        }
        Ok(image)
    }

    pub(super) fn kernel(&self) -> PathBuf {
        self.0.join("kernel")
    }

    /// The folder of the modules, whose names sort in loading order.
    pub(super) fn modules(&self) -> PathBuf {
        self.0.join("modules")
    }

    fn create(kernel: &Path, folder: &Path) -> Result<Self> {
        let image = Self(folder.to_owned());
        fs::create_dir_all(image.modules())?;
        let bytes = fs::read(kernel).with_context(|| format!("can't read {}", kernel.display()))?;
        unpack::kernel(&bytes, &image.kernel())?;
        Ok(image)
    }

    /// Copies our modules and those that they need from `source`, a kernel's folder of modules.
    fn add_modules(&self, source: &Path, device: Device) -> Result<()> {
        // A package comes with no index of dependencies, and `source` isn't ours to write one in.
        let root = tempfile::tempdir()?;
        let release = source.file_name().context("no kernel release")?;
        let view = root.path().join("lib/modules").join(release);
        fs::create_dir_all(&view)?;
        symlink(source.join("kernel"), view.join("kernel"))?;
        // depmod complains without these lists, which add nothing that we need.
        for list in [
            "modules.order",
            "modules.builtin",
            "modules.builtin.modinfo",
        ] {
            File::create(view.join(list))?;
        }
        kmod("depmod")
            .arg("--basedir")
            .arg(root.path())
            .arg(release)
            .run()?;

        let plan = kmod("modprobe")
            .args(["--quiet", "--show-depends", "--dirname"])
            .arg(root.path())
            .arg("--set-version")
            .arg(release)
            .arg("--all")
            .args(
                MODULES
                    .iter()
                    .chain(device.modules())
                    .filter(|name| knows(&view, name)),
            )
            .read()?;
        let mut seen = HashSet::new();
        let files = plan.lines().filter_map(|line| line.strip_prefix("insmod "));
        let files = files.filter_map(|line| line.split(' ').next());
        for (position, file) in files.filter(|file| seen.insert(*file)).enumerate() {
            unpack::decompress(
                &fs::read(file)?,
                &self.modules().join(format!("{position:02}.ko")),
            )?;
        }
        Ok(())
    }
}

/// Whether the indexed folder of modules has `name` as a loadable one.
fn knows(modules: &Path, name: &str) -> bool {
    let index = fs::read_to_string(modules.join("modules.dep")).unwrap_or_default();
    index.contains(&format!("/{name}.ko"))
}

/// One of kmod's programs, which an ordinary user's PATH lacks.
fn kmod(program: &str) -> Command {
    Command::new(Path::new("/sbin").join(program))
}

/// The first entry of `folders` whose name starts with `prefix`.
pub(super) fn first_entry(folders: &[PathBuf], prefix: &str) -> Result<PathBuf> {
    let mut entries = folders
        .iter()
        .filter_map(|folder| fs::read_dir(folder).ok())
        .flatten()
        .flatten();
    let entry = entries.find(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    entry.map(|entry| entry.path()).with_context(|| {
        format!(
            "not a kernel: {}/{prefix}* is missing",
            folders[0].display()
        )
    })
}
