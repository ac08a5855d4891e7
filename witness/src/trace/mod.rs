//! A text of all that a library tells its adapter, such that two libraries can be compared by line.
//!
//! ```text
//! command CreateQp { … }        driver-private data, without addresses
//! store 0x010 0000106a…         eight bytes, stored to a register
//! send ring 7+0x40 0000…        a part of a ring or a record that has changed
//! ```
//!
//! The known differences between the libraries each have a name. One that is excused is blanked
//! out, in the same way for both.

mod command;
mod efa;
mod memory;
mod mlx5;
mod mthca;
mod paused;
mod paused_efa;
mod watch;

use std::fmt::{self, Debug};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use uverbs_abi::mthca::Generation;
use uverbs_emulator::Model;

pub(crate) use command::Command;
pub(crate) use paused::Paused;
use watch::Watches;

/// What the trace needs to know of an adapter.
trait Adapter: Debug + Send {
    /// Describes a command's private data, and watches the memory that it names.
    fn command(&mut self, command: &Command, watches: &mut Watches) -> Option<String>;

    /// Notes where the pages of an mmap key now lie.
    fn mapped(&mut self, _key: u64, _address: u64, _watches: &mut Watches) {}

    /// What to show of a store to a register.
    fn store(&mut self, offset: usize, value: [u8; 8]) -> (usize, [u8; 8]) {
        (offset, value)
    }
}

fn adapter(model: Model, excused: Excused) -> Box<dyn Adapter> {
    match model {
        Model::Mlx5 => Box::new(mlx5::Mlx5::new(excused)),
        Model::Efa => Box::new(efa::Efa::new(excused)),
        Model::MthcaTavor => Box::new(mthca::Mthca::new(Generation::Tavor, excused)),
        Model::MthcaArbel => Box::new(mthca::Mthca::new(Generation::Arbel, excused)),
    }
}

/// The names of the differences that are left out.
#[derive(Clone, Copy, Debug)]
struct Excused(&'static str);

impl Excused {
    fn has(self, difference: &str) -> bool {
        self.0.split(',').any(|name| name == difference)
    }

    fn blank<T: Default>(self, difference: &str, field: &mut T) {
        if self.has(difference) {
            *field = T::default();
        }
    }
}

#[derive(Debug)]
pub(crate) struct Trace {
    output: BufWriter<File>,
    adapter: Box<dyn Adapter>,
    watches: Watches,
}

impl Trace {
    pub(crate) fn create(path: &Path, model: Model, excused: &str) -> io::Result<Self> {
        let excused = Excused(excused.to_owned().leak());
        Ok(Self {
            output: BufWriter::new(File::create(path)?),
            adapter: adapter(model, excused),
            watches: Watches::default(),
        })
    }

    pub(crate) fn command(&mut self, command: &Command) -> io::Result<()> {
        if command.destroys() {
            self.watches.forget(command.object());
        }
        match self.adapter.command(command, &mut self.watches) {
            Some(text) => writeln!(self.output, "command {text}"),
            None => Ok(()),
        }
    }

    pub(crate) fn mapped(&mut self, key: u64, address: u64) {
        self.adapter.mapped(key, address, &mut self.watches);
    }

    pub(crate) fn store(&mut self, offset: usize, value: [u8; 8]) -> io::Result<()> {
        let (offset, value) = self.adapter.store(offset, value);
        writeln!(self.output, "store {offset:#05x} {}", Hex(&value))
    }

    pub(crate) fn note(&mut self, line: &str) -> io::Result<()> {
        writeln!(self.output, "{line}")
    }

    /// A program ends with this, since nothing else flushes the trace.
    pub(crate) fn look(&mut self) -> io::Result<()> {
        self.watches.report(&mut self.output)?;
        self.output.flush()
    }
}

fn is_guid(word: &[u8]) -> bool {
    let guid = crate::WITNESS
        .get()
        .map(|witness| witness.device.identity().node_guid);
    guid.is_some_and(|guid| guid.to_be_bytes() == word)
}

/// Bytes in the order of memory, eight at a time. The device's GUID, new in each run, is not shown.
struct Hex<'a>(&'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Padded numbers would take most of a run's time.
        let mut text = Vec::with_capacity(3 * self.0.len());
        for word in self.0.chunks(size_of::<u64>()) {
            if is_guid(word) {
                text.extend(b"guid ");
                continue;
            }
            let digits = word.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
            text.extend(digits.map(|digit| b"0123456789abcdef"[usize::from(digit)]));
            text.push(b' ');
        }
        f.write_str(&String::from_utf8_lossy(&text))
    }
}
