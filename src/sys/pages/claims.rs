//! Counts the users of pages that carry a mark in the kernel, which does no counting itself.

use std::ops::Range;

use super::range_map::RangeMap;

/// Which pages are marked, and how many users need them to be.
#[derive(Debug, Default)]
pub(crate) struct Claims(RangeMap<Page>);

/// Zero if it is unmarked, and else one more than its users.
type Page = usize;

const UNMARKED: Page = 0;
const UNUSED: Page = 1;

impl Claims {
    /// Records `added` more users of `pages`, and that they are marked.
    pub(crate) fn claim(&mut self, pages: Range<usize>, added: usize) {
        self.0.update(pages, |page| page.max(UNUSED) + added);
    }

    /// Takes one user from `pages`. Returns the runs that are now marked for nobody, which reach
    /// beyond `pages` where their neighbours were so already.
    ///
    /// These count as unmarked from now on: [`claim`](Self::claim) any that keep their mark.
    pub(crate) fn release(&mut self, pages: Range<usize>) -> Vec<Range<usize>> {
        let one_less = |page| if page > UNUSED { page - 1 } else { page };
        self.0.update_and_take(pages, one_less, UNUSED)
    }

    pub(crate) fn is_marked(&self, addr: usize) -> bool {
        self.0.get(addr) != UNMARKED
    }

    pub(crate) fn nodes(&self) -> usize {
        self.0.nodes()
    }
}
