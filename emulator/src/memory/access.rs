//! Access by key: domain, rights and bounds are checked before each copy.

use std::ops::Range;

use uverbs_abi::verbs::AccessFlags;

use super::keys::{Entry, Keys};
use super::{Backing, Dma, Memory, Region, Resident, pages_of};
use crate::transport::{Atomic, Denied, Span};

/// How many indirect regions may lie between a key and its memory.
pub const MAX_INDIRECTION: usize = 4;

/// Who touches memory, and by what right.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// The protection domain.
    pub pd: u32,
    /// The queue pair that serves a peer's request. Only peers can use a window.
    pub responder: Option<u32>,
    /// Nothing, for a local read.
    pub right: AccessFlags,
}

impl Claim {
    /// An access by lkey.
    pub const fn local(pd: u32, right: AccessFlags) -> Self {
        Self {
            pd,
            responder: None,
            right,
        }
    }
}

/// Why an address has no translation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Miss {
    Denied,
    /// The host may yet supply the page.
    Absent,
}

/// An access that the host can make possible, by supplying pages.
#[derive(Clone, Copy, Debug)]
pub struct Absent {
    /// The rest of it, from the first page that is missing, by the key of a region.
    pub span: Span,
    /// Whether it is a peer's.
    pub is_remote: bool,
    /// Whether it writes.
    pub write: bool,
}

/// Bytes that one copy can move.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    /// Where they lie on the bus, if anywhere.
    pub address: Option<u64>,
    pub length: u32,
}

impl Keys {
    /// The region that `span` leads to, and its place in that region's backing.
    fn resolve(&mut self, claim: Claim, span: Span) -> Option<(&mut Region, u64)> {
        let length = span.length.into();
        let (lkey, iova, right) = match self.get(span.key)? {
            Entry::Region(_) => (span.key, span.address, claim.right),
            Entry::Window(window) => {
                let (binding, responder) = (window.binding?, claim.responder?);
                let allowed = window.pd == claim.pd
                    && window.owner.is_none_or(|owner| owner == responder)
                    && binding.access.contains(claim.right);
                let iova = binding.extent.translate(span.address, length);
                // The region may have lost rights since the window was bound.
                let mut right = AccessFlags::MW_BIND;
                right.set(
                    AccessFlags::LOCAL_WRITE,
                    claim.right != AccessFlags::REMOTE_READ,
                );
                (binding.lkey, iova.filter(|_| allowed)?, right)
            }
        };
        let region = self.region(lkey)?;
        let address = region.extent.translate(iova, length)?;
        region.allows(claim.pd, right).then_some((region, address))
    }

    /// The same bytes by the key of the region, if `span` names them through a window.
    fn beneath_window(&mut self, span: Span) -> Option<Span> {
        let Entry::Window(window) = self.get(span.key)? else {
            return None;
        };
        let binding = window.binding?;
        Some(Span {
            key: binding.lkey,
            address: binding.extent.translate(span.address, span.length.into())?,
            length: span.length,
        })
    }
}

impl Memory {
    /// As [`Self::translate`], and notes whether a page was absent.
    fn run(
        &mut self,
        claim: Claim,
        span: Span,
        write: bool,
    ) -> Result<(Run, Option<Resident>), Miss> {
        let run = self.translate(claim, span, write);
        self.absent = matches!(run, Err(Miss::Absent)).then(|| Absent {
            span: self.keys.beneath_window(span).unwrap_or(span),
            is_remote: claim.responder.is_some(),
            write,
        });
        run
    }

    /// Translates the start of `span`, taking the page faults that are resolved at once. Also
    /// returns the way there, if that is not the bus.
    fn translate(
        &mut self,
        mut claim: Claim,
        mut span: Span,
        write: bool,
    ) -> Result<(Run, Option<Resident>), Miss> {
        for _ in 0..=MAX_INDIRECTION {
            let (region, start) = self.keys.resolve(claim, span).ok_or(Miss::Denied)?;
            let length = span.length;
            let address = match &mut region.backing {
                Backing::Contiguous(_) => Some(start),
                Backing::Resident(memory, _) => {
                    let address = Some(start);
                    return Ok((Run { address, length }, Some(*memory)));
                }
                Backing::OnDemand(table) => {
                    let pages = pages_of(start, length.into()).ok_or(Miss::Denied)?;
                    self.page_faults += table.map(pages, write);
                    if !self.dma.admits(start, length.into()) {
                        return Err(Miss::Denied);
                    }
                    Some(start)
                }
                Backing::Paged(pages) => return Ok((pages.run(start, length, write)?, None)),
                Backing::Indirect(parts) => {
                    span = parts.part(start, length)?;
                    claim = Claim::local(claim.pd, AccessFlags::empty());
                    claim.right.set(AccessFlags::LOCAL_WRITE, write);
                    continue;
                }
                Backing::Null => None,
            };
            return Ok((Run { address, length }, None));
        }
        Err(Miss::Denied)
    }

    fn way<'a>(&'a self, resident: &'a Option<Resident>) -> &'a dyn Dma {
        resident.as_ref().map_or(&*self.dma, |memory| memory)
    }

    /// Gives `copy` the bus address of each run of `span`, and its place within `span`.
    fn walk(
        &mut self,
        claim: Claim,
        mut span: Span,
        write: bool,
        mut copy: impl FnMut(&dyn Dma, Option<u64>, Range<usize>) -> Result<(), Denied>,
    ) -> Result<(), Miss> {
        let mut done = 0;
        loop {
            let (Run { address, length }, resident) = self.run(claim, span, write)?;
            let end = done + length as usize;
            copy(self.way(&resident), address, done..end).map_err(|Denied| Miss::Denied)?;
            if length == span.length {
                return Ok(());
            }
            done = end;
            span.address = span.address.wrapping_add(length.into());
            span.length -= length;
        }
    }

    /// Checks an access without making it.
    pub fn check(&mut self, claim: Claim, span: Span) -> Result<(), Denied> {
        self.keys.resolve(claim, span).map(drop).ok_or(Denied)
    }

    /// Checks an access, and that the region's lists have all of its pages.
    pub fn probe(&mut self, claim: Claim, span: Span, write: bool) -> Result<(), Denied> {
        let (region, _) = self.keys.resolve(claim, span).ok_or(Denied)?;
        match region.backing {
            Backing::Paged(_) | Backing::Indirect(_) => self
                .walk(claim, span, write, |_, _, _| Ok(()))
                .map_err(|_| Denied),
            _ => Ok(()),
        }
    }

    /// Checks the access, and copies `span` to the start of `into`.
    pub fn read(&mut self, claim: Claim, span: Span, into: &mut [u8]) -> Result<(), Denied> {
        let into = into.get_mut(..span.length as usize).ok_or(Denied)?;
        let walked = self.walk(claim, span, false, |dma, address, part| match address {
            Some(address) => dma.read(address, &mut into[part]),
            None => {
                into[part].fill(0);
                Ok(())
            }
        });
        walked.map_err(|_| Denied)
    }

    /// Checks the access, and copies the start of `from` to `span`.
    pub fn write(&mut self, claim: Claim, span: Span, from: &[u8]) -> Result<(), Denied> {
        let from = from.get(..span.length as usize).ok_or(Denied)?;
        let walked = self.walk(claim, span, true, |dma, address, part| {
            address.map_or(Ok(()), |address| dma.write(address, &from[part]))
        });
        walked.map_err(|_| Denied)
    }

    /// Atomic among the device's own accesses, which is what `IBV_ATOMIC_HCA` promises.
    pub(crate) fn atomic(
        &mut self,
        claim: Claim,
        span: Span,
        atomic: Atomic,
    ) -> Result<u64, Denied> {
        let mut word = [0; size_of::<u64>()];
        let span = Span {
            length: word.len() as u32,
            ..span
        };
        let (run, resident) = self.run(claim, span, true).map_err(|_| Denied)?;
        let dma = self.way(&resident);
        let address = run.address.filter(|_| run.length == span.length);
        let address = address.ok_or(Denied)?;
        dma.read(address, &mut word)?;
        let old = u64::from_ne_bytes(word);
        let new = atomic.apply(old);
        if new != old {
            dma.write(address, &new.to_ne_bytes())?;
        }
        Ok(old)
    }

    /// Reads by lkey, as an adapter reads a ring that was registered in the domain `pd`.
    pub(crate) fn fetch(&mut self, pd: u32, span: Span, into: &mut [u8]) -> Result<(), Denied> {
        self.read(Claim::local(pd, AccessFlags::empty()), span, into)
    }

    /// Writes by lkey. Bytes written by an earlier call are visible before these.
    pub(crate) fn store(&mut self, pd: u32, span: Span, from: &[u8]) -> Result<(), Denied> {
        std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
        self.write(Claim::local(pd, AccessFlags::LOCAL_WRITE), span, from)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::memory::{Extent, KeyList, PageList, Validity};

    const PAGE: u64 = 16;
    const WRITER: Claim = Claim::local(1, AccessFlags::LOCAL_WRITE);

    /// Notes the address and the length of each write.
    #[derive(Debug, Default)]
    struct Writes(Mutex<Vec<(u64, usize)>>);

    impl Dma for Writes {
        fn read(&self, _: u64, _: &mut [u8]) -> Result<(), Denied> {
            Err(Denied)
        }

        fn write(&self, address: u64, from: &[u8]) -> Result<(), Denied> {
            self.0.lock().unwrap().push((address, from.len()));
            Ok(())
        }
    }

    fn span(key: u32, address: u64, length: u32) -> Span {
        Span {
            key,
            address,
            length,
        }
    }

    fn add(memory: &mut Memory, backing: Backing) -> u32 {
        let region = Region {
            pd: WRITER.pd,
            access: WRITER.right,
            extent: Extent::EVERYTHING,
            backing,
            validity: Validity::Valid,
        };
        memory.keys.insert(Entry::Region(region)).unwrap()
    }

    #[test]
    fn lists_are_followed_in_as_few_copies_as_the_bus_allows() {
        let writes = Arc::new(Writes::default());
        let mut memory = Memory::new(writes.clone(), 8, Some(1));
        let mut pages = PageList::new(5, PAGE);
        for (index, address) in [0x100, 0x110, 0x300, 0x310].into_iter().enumerate() {
            pages.set(index, Some(address), index < 3).unwrap();
        }
        let paged = add(&mut memory, Backing::Paged(pages));
        let null = add(&mut memory, Backing::Null);
        let mut parts = KeyList::new(2, None);
        parts.set(0, Some(span(null, 0, 3))).unwrap();
        parts.set(1, Some(span(paged, 4, 40))).unwrap();
        let indirect = add(&mut memory, Backing::Indirect(parts));

        let bytes = [0; 64];
        memory.write(WRITER, span(indirect, 0, 43), &bytes).unwrap();
        assert_eq!(*writes.0.lock().unwrap(), [(0x104, 28), (0x300, 12)]);
        let mut miss = |span, write| memory.run(WRITER, span, write).err();
        assert_eq!(miss(span(paged, 3 * PAGE, 1), false), None);
        assert_eq!(miss(span(paged, 3 * PAGE, 1), true), Some(Miss::Absent));
        assert_eq!(miss(span(paged, 4 * PAGE, 1), false), Some(Miss::Absent));
        assert_eq!(miss(span(paged, 5 * PAGE, 1), false), Some(Miss::Denied));
        assert_eq!(miss(span(indirect, 43, 1), false), Some(Miss::Denied));
    }

    #[test]
    fn a_region_that_names_itself_is_refused() {
        let mut memory = Memory::new(Arc::new(Writes::default()), 8, Some(1));
        let key = add(&mut memory, Backing::Null);
        let mut parts = KeyList::new(1, Some(PAGE));
        parts.set(0, Some(span(key, 0, 0))).unwrap();
        memory.keys.region(key).unwrap().backing = Backing::Indirect(parts);
        assert_eq!(memory.write(WRITER, span(key, 0, 1), &[0]), Err(Denied));
    }
}
