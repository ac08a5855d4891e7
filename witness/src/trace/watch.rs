//! Rings and records under watch, and what has changed in them.

use std::fmt;
use std::io::{self, Write};

use fastrand::Rng;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::command::ObjectId;
use super::{Hex, memory};

/// Memory is compared in stretches of this size first, since most of it doesn't change.
const STRETCH: usize = 4096;
/// An element is shown from the first piece of this size that changed, to the last.
const PIECE: usize = 16;

/// Blanks what is excused in one element of a ring.
type Blank = Box<dyn Fn(&mut [u8]) + Send>;
/// Rewrites a changed element in place, as a CQE into one that the emulator would never write.
pub(super) type Vary = fn(&mut [u8], &mut Rng);

/// An array of WQEs, CQEs, address vectors or records.
pub(super) struct Watch {
    name: &'static str,
    address: u64,
    element: usize,
    blank: Blank,
    vary: Option<Vary>,
    seen: Vec<u8>,
    shown: Vec<u8>,
}

impl Watch {
    /// `count` elements of `element` bytes, which is a power of two.
    pub(super) fn new(name: &'static str, address: u64, count: u32, element: usize) -> Self {
        let zeros = vec![0; count as usize * element];
        Self {
            name,
            address,
            element,
            blank: Box::new(|_| ()),
            vary: None,
            seen: zeros.clone(),
            shown: zeros,
        }
    }

    pub(super) fn blanking(self, blank: impl Fn(&mut [u8]) + Send + 'static) -> Self {
        Self {
            blank: Box::new(blank),
            ..self
        }
    }

    pub(super) fn varying(self, vary: Vary) -> Self {
        Self {
            vary: Some(vary),
            ..self
        }
    }

    fn report(&mut self, serial: usize, rng: &mut Rng, output: &mut impl Write) -> io::Result<()> {
        let mut now = memory::read(self.address, self.seen.len())?;
        let stretch = STRETCH.max(self.element);
        for start in (0..now.len()).step_by(stretch) {
            let stretch = start..now.len().min(start + stretch);
            if now[stretch.clone()] == self.seen[stretch.clone()] {
                continue;
            }
            for offset in stretch.step_by(self.element) {
                let place = offset..offset + self.element;
                let element = &mut now[place.clone()];
                if *element == self.seen[place.clone()] {
                    continue;
                }
                if let Some(vary) = self.vary {
                    let before = element.to_vec();
                    vary(element, rng);
                    if *element != before {
                        memory::write(self.address + offset as u64, element)?;
                    }
                }
                let mut blanked = element.to_vec();
                (self.blank)(&mut blanked);
                let shown = &mut self.shown[place];
                let differs = |(new, old): (&[u8], &[u8])| new != old;
                let pieces = || blanked.chunks(PIECE).zip(shown.chunks(PIECE));
                if let (Some(first), Some(last)) =
                    (pieces().position(differs), pieces().rposition(differs))
                {
                    let (start, end) = (first * PIECE, blanked.len().min((last + 1) * PIECE));
                    writeln!(
                        output,
                        "{} {serial}+{:#x} {}",
                        self.name,
                        offset + start,
                        Hex(&blanked[start..end])
                    )?;
                    shown.copy_from_slice(&blanked);
                }
            }
        }
        self.seen = now;
        Ok(())
    }
}

/// The place of a [`Watch`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Array {
    pub(super) address: u64,
    pub(super) element: u64,
    pub(super) count: u64,
}

impl Array {
    /// The address of the element that `number` comes to in a ring.
    pub(super) fn at(self, number: u64) -> u64 {
        self.address + number % self.count * self.element
    }
}

/// Changes the `T` at the start of `bytes`.
pub(super) fn edit<T: FromBytes + IntoBytes + Immutable>(
    bytes: &mut [u8],
    change: impl FnOnce(&mut T),
) {
    if let Ok((mut value, _)) = T::read_from_prefix(bytes) {
        change(&mut value);
        bytes[..size_of::<T>()].copy_from_slice(value.as_bytes());
    }
}

pub(super) struct Watches {
    /// Each with its object, and a number that tells it from others of its name.
    all: Vec<(ObjectId, usize, Watch)>,
    made: usize,
    rng: Rng,
}

impl Default for Watches {
    fn default() -> Self {
        Self {
            all: Vec::new(),
            made: 0,
            rng: Rng::with_seed(1),
        }
    }
}

impl Watches {
    /// Watches memory of `object`, in place of any that it had under the same name.
    pub(super) fn add(&mut self, object: ObjectId, watch: Watch) {
        self.all
            .retain(|(owner, _, old)| (*owner, old.name) != (object, watch.name));
        self.all.push((object, self.made, watch));
        self.made += 1;
    }

    /// Where the watched memory of `object` with this name lies.
    pub(super) fn array(&self, object: ObjectId, name: &str) -> Option<Array> {
        let mut all = self.all.iter();
        let (.., watch) = all.find(|(owner, _, watch)| (*owner, watch.name) == (object, name))?;
        Some(Array {
            address: watch.address,
            element: watch.element as u64,
            count: (watch.seen.len() / watch.element) as u64,
        })
    }

    pub(super) fn forget(&mut self, object: ObjectId) {
        self.all.retain(|(owner, ..)| *owner != object);
    }

    pub(super) fn report(&mut self, output: &mut impl Write) -> io::Result<()> {
        let Self { all, rng, .. } = self;
        all.iter_mut()
            .try_for_each(|(_, serial, watch)| watch.report(*serial, rng, output))
    }
}

impl fmt::Debug for Watches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Watches({})", self.all.len())
    }
}
