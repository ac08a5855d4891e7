//! Counts the users of pages that carry a mark in the kernel, which does no counting itself.

use std::ops::Range;

use super::range_map::RangeMap;

/// Which pages are marked, and how many users need them to be.
#[derive(Debug, Default)]
pub(super) struct Claims(RangeMap<Page>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Page {
    #[default]
    Unmarked,
    Marked {
        users: usize,
    },
}

const UNUSED: Page = Page::Marked { users: 0 };

impl Claims {
    /// Records `added` more users of `pages`, and that they are marked.
    pub(super) fn claim(&mut self, pages: Range<usize>, added: usize) {
        self.0.update(pages, |page| match page {
            Page::Unmarked => Page::Marked { users: added },
            Page::Marked { users } => Page::Marked {
                users: users + added,
            },
        });
    }

    /// Takes one user from `pages`. Returns the runs that are now marked for nobody, which reach
    /// beyond `pages` where their neighbours were so already.
    pub(super) fn release(&mut self, pages: Range<usize>) -> Vec<Range<usize>> {
        self.0.update(pages.clone(), |page| match page {
            Page::Unmarked => page,
            Page::Marked { users } => Page::Marked {
                users: users.saturating_sub(1),
            },
        });
        self.0.runs_of(UNUSED, pages)
    }

    /// Records that unused `pages` have lost their mark.
    pub(super) fn unmarked(&mut self, pages: Range<usize>) {
        self.0.update(pages, |_| Page::Unmarked);
    }

    pub(super) fn is_marked(&self, addr: usize) -> bool {
        self.0.get(addr) != Page::Unmarked
    }

    pub(super) fn nodes(&self) -> usize {
        self.0.nodes()
    }
}
