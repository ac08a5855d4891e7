//! Keeps `MADV_DONTFORK` on exactly the pages that some registration covers.
//!
//! Users are counted on ordinary pages. The kernel refuses, with `EINVAL`, advice that would split
//! a huge page, and that refusal is all we need to find its bounds: a naturally aligned block of
//! 2^n bytes either lies inside one huge page or splits none. So nothing reads `/proc`.

use std::ops::Range;

use super::{Claims, Inherit};

/// No architecture has a larger page than aarch64's 16 GiB.
const LARGEST_PAGE: u64 = 16 << 30;

/// The fork marks of one address space. Its methods take `madvise` as an argument, with errors as
/// errnos, so that tests can put a model in the kernel's place.
#[derive(Debug, Default)]
pub struct ForkTree(Claims);

impl ForkTree {
    /// Adds a user to `pages`, and hides them from children. A failure leaves nothing behind.
    ///
    /// Pages that have users are advised too: they may have been unmapped and mapped again since.
    pub fn mark(
        &mut self,
        pages: Range<usize>,
        mut advise: impl FnMut(Range<usize>, Inherit) -> Result<(), i32>,
    ) -> Result<(), i32> {
        self.0.claim(pages.clone(), 1);
        let outcome = match advise(pages.clone(), Inherit::Nothing) {
            Err(libc::EINVAL) => self.mark_huge(pages.clone(), &mut advise),
            outcome => outcome,
        };
        if outcome.is_err() {
            // The kernel marks what it can before it fails.
            self.unmark(pages, advise);
        }
        outcome
    }

    fn mark_huge(
        &mut self,
        mut pages: Range<usize>,
        advise: &mut impl FnMut(Range<usize>, Inherit) -> Result<(), i32>,
    ) -> Result<(), i32> {
        while !pages.is_empty() {
            let mut block = first_block(&pages);
            let outcome = loop {
                match advise(block.clone(), Inherit::Nothing) {
                    Err(libc::EINVAL) => block = doubled(&block).ok_or(libc::EINVAL)?,
                    outcome => break outcome,
                }
            };
            pages.start = block.end;
            self.0.claim(block, 0);
            outcome?;
        }
        Ok(())
    }

    /// Takes a user from `pages`, and shows children those that have none left.
    ///
    /// A page that the kernel won't release (part of a huge page that is still in use, say) stays
    /// on record, and is tried again with its neighbour.
    pub fn unmark(
        &mut self,
        pages: Range<usize>,
        mut advise: impl FnMut(Range<usize>, Inherit) -> Result<(), i32>,
    ) {
        for mut run in self.0.release(pages) {
            if advise(run.clone(), Inherit::Copy).is_ok() {
                continue;
            }
            let has_neighbour =
                self.0.is_marked(run.start.wrapping_sub(1)) || self.0.is_marked(run.end);
            while !run.is_empty() {
                let block = first_block(&run);
                run.start = block.end;
                match advise(block.clone(), Inherit::Copy) {
                    // ENOMEM tells of a hole, after the mapped parts have been dealt with.
                    Ok(()) | Err(libc::ENOMEM) => {}
                    // No user explains it, so this is a kind of mapping that keeps its mark for good.
                    Err(libc::EINVAL) if !has_neighbour => {}
                    Err(_) => self.0.claim(block, 0),
                }
            }
        }
    }

    /// Takes a user from `pages`, which are about to be unmapped and so need no advice.
    pub(super) fn abandon(&mut self, pages: Range<usize>) {
        for run in self.0.release(pages.clone()) {
            self.0.claim(run.start..pages.start, 0);
            self.0.claim(pages.end..run.end, 0);
        }
    }

    /// The size of the tree: zero when no page is marked.
    pub fn nodes(&self) -> usize {
        self.0.nodes()
    }
}

/// The largest naturally aligned block with which `pages`, which is not empty, begins.
fn first_block(pages: &Range<usize>) -> Range<usize> {
    let order = pages.start.trailing_zeros().min(pages.len().ilog2());
    pages.start..pages.start + (1 << order)
}

/// The block of twice the size that holds `block`, if a page can be that large.
fn doubled(block: &Range<usize>) -> Option<Range<usize>> {
    let size = block
        .len()
        .checked_mul(2)
        .filter(|&size| size as u64 <= LARGEST_PAGE)?;
    let start = block.start / size * size;
    Some(start..start.checked_add(size)?)
}
