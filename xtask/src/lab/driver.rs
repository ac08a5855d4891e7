//! Drivers that Debian's kernels lack. They are built from the kernel's source, against its headers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::DRIVER_PACKAGES;
use super::image::first_entry;
use crate::apt;
use crate::process::Bounded;

/// A driver in Linux's source tree.
#[derive(Clone, Copy, Debug)]
pub(super) struct Driver {
    /// Its folder under `drivers/infiniband`, whose last part is its module's name.
    pub(super) folder: &'static str,
    /// The option that selects it.
    pub(super) option: &'static str,
}

/// Where [`unpack_sources`] leaves `drivers/infiniband`, in a tree of unpacked packages.
const SOURCES: &str = "usr/src/infiniband";

/// Readies a tree that holds a kernel's headers, its kbuild and its source package.
pub(super) fn unpack_sources(tree: &Path) -> Result<()> {
    let (source_folder, sources) = (tree.join("usr/src"), tree.join(SOURCES));
    let archive = first_entry(std::slice::from_ref(&source_folder), "linux-source-")?;
    fs::create_dir(&sources)?;
    Command::new("tar")
        .args(["--extract", "--strip-components=3", "--wildcards", "--file"])
        .args([&archive, Path::new("--directory"), &sources])
        .args(["--no-wildcards-match-slash", "*/drivers/infiniband"])
        .run()?;
    fs::remove_file(archive)?;

    // It includes the common headers' Makefile from where that would be installed.
    let makefile = headers(tree)?.join("Makefile");
    let here = format!(" {}/", source_folder.display());
    let text = fs::read_to_string(&makefile)?.replace(" /usr/src/", &here);
    Ok(fs::write(makefile, text)?)
}

/// `drivers/infiniband` of the kernel that drivers are built for.
pub(crate) fn driver_sources() -> Result<PathBuf> {
    Ok(super::Series::V6_12.tree()?.join(SOURCES))
}

fn headers(tree: &Path) -> Result<PathBuf> {
    let folders = fs::read_dir(tree.join("usr/src"))?.flatten();
    let mut folders = folders.map(|entry| entry.path());
    let found = folders.find(|path| path.join("Module.symvers").exists());
    found.context("the kernel's headers are missing")
}

impl Driver {
    /// Whether the kernel with this folder of `modules` has it, as a module or built in.
    pub(super) fn is_in(self, modules: &Path) -> bool {
        let built_in = fs::read_to_string(modules.join("modules.builtin")).unwrap_or_default();
        let folder = format!("kernel/drivers/infiniband/{}/", self.folder);
        built_in.contains(&folder) || modules.join(folder).exists()
    }

    /// Builds its module for the kernel in `tree`, as the file `to`.
    pub(super) fn build(self, tree: &Path, to: &Path) -> Result<()> {
        let (source, name) = (tree.join(SOURCES).join(self.folder), self.name());
        ensure!(
            source.exists(),
            "this kernel lacks {name}, and only for 6.12 can the lab build it"
        );
        apt::install(DRIVER_PACKAGES)?;
        eprintln!("Building the {name} module");
        Command::new("make")
            .args(["--silent", "--jobs=2", "--directory"])
            .arg(headers(tree)?)
            .arg(format!("M={}", source.display()))
            .arg(format!("{}=m", self.option))
            // That needs the kernel's own debug information.
            .args(["CONFIG_DEBUG_INFO_BTF_MODULES=", "KCFLAGS=-g0", "modules"])
            .run()?;
        Ok(fs::copy(source.join(format!("{name}.ko")), to).map(drop)?)
    }

    fn name(self) -> &'static str {
        self.folder.rsplit('/').next().unwrap_or(self.folder)
    }
}
