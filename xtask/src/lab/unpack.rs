//! Undoes a kernel's compression here, once, since an emulated processor takes seconds over it.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::process::Bounded;

/// Each compression format's first bytes, and the program that undoes it.
const DECOMPRESSORS: [(&[u8], &str); 3] = [
    (b"\xfd7zXZ", "xz"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\x1f\x8b", "gzip"),
];

// Offsets in the header of Linux's x86 boot protocol.
const SETUP_SECTORS: usize = 0x1f1;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;
const SECTOR: usize = 512;

/// The type and owner of the ELF note without which QEMU can't start an uncompressed kernel.
const PVH_ENTRY_NOTE: &[u8] = b"\x12\0\0\0Xen\0";

/// Writes `bytes` to the file `to`, decompressed if they are compressed.
pub(super) fn decompress(bytes: &[u8], to: &Path) -> Result<()> {
    let Some((_, program)) = DECOMPRESSORS
        .iter()
        .find(|(magic, _)| bytes.starts_with(magic))
    else {
        return Ok(fs::write(to, bytes)?);
    };
    let packed = tempfile::NamedTempFile::new()?;
    fs::write(&packed, bytes)?;
    Command::new(program)
        .arg("-dc")
        .arg(packed.path())
        .stdout(File::create(to)?)
        .run()
}

/// Writes the kernel `image` to the file `to`, in the form that QEMU starts soonest.
pub(super) fn kernel(image: &[u8], to: &Path) -> Result<()> {
    if let Some(payload) = payload(image) {
        decompress(payload, to)?;
        if memchr::memmem::find(&fs::read(to)?, PVH_ENTRY_NOTE).is_some() {
            return Ok(());
        }
    }
    Ok(fs::write(to, image)?)
}

/// The compressed ELF file inside a bzImage.
fn payload(image: &[u8]) -> Option<&[u8]> {
    let word = |offset| Some(u32::from_le_bytes(*image.get(offset..)?.first_chunk()?) as usize);
    let start = (usize::from(*image.get(SETUP_SECTORS)?) + 1) * SECTOR + word(PAYLOAD_OFFSET)?;
    let payload = image.get(start..)?.get(..word(PAYLOAD_LENGTH)?)?;
    // The uncompressed size follows, which gzip's format has anyway and the others' lack.
    let own_trailer = payload.starts_with(b"\x1f\x8b");
    if own_trailer {
        Some(payload)
    } else {
        Some(payload.split_last_chunk::<4>()?.0)
    }
}
