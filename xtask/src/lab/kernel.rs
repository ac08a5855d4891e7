//! Which kernel to boot, and where it comes from.

use std::convert::Infallible;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use super::image::Image;
use super::{Device, driver};
use crate::{apt, workspace};

/// A kernel series that the tests run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Series {
    /// The oldest that we support. It lacks copy-on-fork.
    V5_10,
    /// It has copy-on-fork, but its rxe lacks on-demand paging.
    V6_1,
    /// It comes with its headers and source, for the drivers that Debian leaves out.
    V6_12,
    /// The newest that Debian has: its rxe has on-demand paging.
    Odp,
}

impl Series {
    pub(crate) const ALL: [Self; 4] = [Self::V5_10, Self::V6_12, Self::V6_1, Self::Odp];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::V5_10 => "5.10",
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
            Self::Odp => "odp",
        }
    }

    /// The Debian suite that has the series, and a regular expression for its versions.
    fn source(self) -> (&'static str, &'static str) {
        match self {
            Self::V5_10 => ("bullseye", r"5\.10"),
            Self::V6_1 => ("bookworm", r"6\.1"),
            Self::V6_12 => ("bookworm", r"6\.12"),
            Self::Odp => ("trixie-backports", r"[0-9]+\.[0-9]+"),
        }
    }

    /// Its unpacked packages, in the cache.
    pub(super) fn tree(self) -> Result<PathBuf> {
        let name = format!("linux-{}-packages", self.name());
        workspace::cached(&name, |tree| self.download(tree))
    }

    /// Unpacks the newest kernel of the series into `tree`.
    fn download(self, tree: &Path) -> Result<()> {
        let (suite_name, versions) = self.source();
        let state = tempfile::tempdir()?;
        let suite = apt::Suite::open(suite_name, state.path())?;
        let mut packages = suite.search(&format!(
            r"^linux-(image|binary|modules)-{versions}(\.[0-9]+)?(-[0-9]+|\+deb[0-9]+)-amd64$"
        ))?;
        let builds_drivers = self == Self::V6_12;
        if builds_drivers {
            let headers = suite.search(&format!(
                r"^linux-headers-{versions}\.[0-9]+\+deb[0-9]+-amd64$"
            ))?;
            packages.retain(|name| headers.contains(&name.replace("image", "headers")));
        }
        // Modules reach the archive before the signed kernel that they belong to.
        let kernels = packages.iter().filter(|name| !name.contains("modules"));
        let newest = kernels.map(|name| numbers(name)).max();
        let newest =
            newest.with_context(|| format!("{suite_name} offers no {} kernel", self.name()))?;
        // Newer kernels come in parts, which all carry the same numbers.
        packages.retain(|name| numbers(name) == newest);
        if builds_drivers {
            let release = packages[0]
                .replace("linux-image-", "")
                .replace("-amd64", "");
            packages.extend([
                format!("linux-headers-{release}-amd64"),
                format!("linux-headers-{release}-common"),
                format!("linux-kbuild-{release}"),
                format!("linux-source-{}", self.name()),
            ]);
        }
        eprintln!("Downloading {} from {suite_name}", packages.join(" "));
        suite.unpack(&packages, tree)?;
        if builds_drivers {
            driver::unpack_sources(tree)?;
        }
        Ok(())
    }
}

/// The numbers in a package's name, by which versions sort.
pub(crate) fn numbers(name: &str) -> Vec<u32> {
    let runs = name.split(|c: char| !c.is_ascii_digit());
    runs.filter_map(|digits| digits.parse().ok()).collect()
}

/// A kernel as the command line names it.
#[derive(Clone, Debug)]
pub(crate) enum Kernel {
    Debian(Series),
    /// A package, a folder laid out like an unpacked one, or an image.
    Own(PathBuf),
}

impl Kernel {
    /// Makes the kernel ready to boot: Debian's in the cache, any other in the folder `scratch`.
    pub(super) fn prepare(&self, device: Device, scratch: &Path) -> Result<Image> {
        let (tree, image) = (scratch.join("tree"), scratch.join("image"));
        match self {
            Self::Debian(series) => {
                let fill =
                    |entry: &Path| Image::from_tree(&series.tree()?, device, entry).map(drop);
                let name = format!("linux-{}-{}", series.name(), device.driver());
                workspace::cached(&name, fill).map(Image::at)
            }
            Self::Own(path) if path.is_dir() => Image::from_tree(path, device, &image),
            Self::Own(path) => {
                ensure!(
                    path.exists(),
                    "the kernel {self} is neither 5.10, 6.1, 6.12, odp nor a file"
                );
                if apt::is_package(path) {
                    apt::unpack(path, &tree)?;
                    Image::from_tree(&tree, device, &image)
                } else {
                    Image::from_file(path, device, &image)
                }
            }
        }
    }
}

impl FromStr for Kernel {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let series = Series::ALL.into_iter().find(|series| series.name() == text);
        Ok(series.map_or_else(|| Self::Own(text.into()), Self::Debian))
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Debian(series) => f.write_str(series.name()),
            Self::Own(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::numbers;

    #[test]
    fn versions_sort_by_number_and_parts_of_one_kernel_match() {
        assert!(numbers("linux-image-6.1.0-9-amd64") < numbers("linux-image-6.1.0-10-amd64"));
        assert!(
            numbers("linux-image-6.18.9+deb13-amd64") < numbers("linux-binary-7.2.1+deb13-amd64")
        );
        assert_eq!(
            numbers("linux-binary-7.2.1+deb13-amd64"),
            numbers("linux-modules-7.2.1+deb13-amd64")
        );
    }
}
