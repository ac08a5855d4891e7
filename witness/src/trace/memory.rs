//! The program's memory, reached through the kernel so that a wrong address is only an error.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use crate::die;

static MEMORY: LazyLock<File> = LazyLock::new(|| {
    let file = File::options()
        .read(true)
        .write(true)
        .open("/proc/self/mem");
    file.unwrap_or_else(|error| die(&error))
});

pub(super) fn read(address: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    MEMORY.read_exact_at(&mut bytes, address)?;
    Ok(bytes)
}

pub(super) fn write(address: u64, bytes: &[u8]) -> io::Result<()> {
    MEMORY.write_all_at(bytes, address)
}
