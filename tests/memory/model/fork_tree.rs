//! Runs bytes as operations on a fork tree, over a model of `madvise`, beside a per-page counter.

use std::ops::Range;

use uverbs::internal::{ForkTree, Inherit};

const PAGE: usize = 4096;
const PAGES: usize = 64;
/// Ordinary pages in a huge one.
const HUGE: usize = 8;

/// An address space as `madvise` sees it.
struct Kernel {
    /// One bit for each group of `HUGE` pages that is a huge page.
    huge: u8,
    mapped: [bool; PAGES],
    marked: [bool; PAGES],
    /// The call from now that fails, and how many pages it advises first.
    fault: Option<(usize, usize)>,
    /// Whether a fault has struck a release, after which pages may stay marked for nobody.
    release_failed: bool,
}

impl Kernel {
    /// The pages that can only be advised together with `page`.
    fn unit(&self, page: usize) -> Range<usize> {
        let size = if self.huge >> (page / HUGE) & 1 == 1 {
            HUGE
        } else {
            1
        };
        page / size * size..page / size * size + size
    }

    fn advise(&mut self, bytes: Range<usize>, inherit: Inherit) -> Result<(), i32> {
        let pages = bytes.start / PAGE..bytes.end / PAGE;
        let mark = inherit == Inherit::Nothing;
        let (now, later) = match self.fault {
            Some((0, done)) => (Some(pages.start + done % pages.len()), None),
            fault => (None, fault.map(|(calls, done)| (calls - 1, done))),
        };
        self.fault = later;

        let mut outcome = Ok(());
        for page in pages.clone() {
            let unit = self.unit(page);
            if now == Some(page) {
                self.release_failed |= !mark;
                return Err(libc::EAGAIN);
            } else if !self.mapped[page] {
                outcome = Err(libc::ENOMEM);
            } else if self.marked[page] != mark {
                if unit.start < pages.start || unit.end > pages.end {
                    return Err(libc::EINVAL);
                }
                self.marked[unit].fill(mark);
            }
        }
        outcome
    }
}

struct Model {
    tree: ForkTree,
    kernel: Kernel,
    live: Vec<Range<usize>>,
    users: [usize; PAGES],
    /// The pages that were registered since they were last mapped, and still have a user.
    pinned: [bool; PAGES],
}

impl Model {
    fn register(&mut self, pages: Range<usize>) {
        let kernel = &mut self.kernel;
        let is_whole = kernel.mapped[pages.clone()].iter().all(|&mapped| mapped);
        let may_fail = !is_whole || kernel.fault.is_some();
        let bytes = pages.start * PAGE..pages.end * PAGE;
        match self
            .tree
            .mark(bytes, |range, inherit| kernel.advise(range, inherit))
        {
            Ok(()) => {
                assert!(is_whole, "{pages:?} has a hole");
                self.users[pages.clone()]
                    .iter_mut()
                    .for_each(|users| *users += 1);
                self.pinned[pages.clone()].fill(true);
                self.live.push(pages);
            }
            Err(errno) => assert!(may_fail, "{pages:?} failed with {errno}"),
        }
    }

    fn deregister(&mut self, index: usize) {
        let pages = self.live.swap_remove(index);
        let bytes = pages.start * PAGE..pages.end * PAGE;
        self.tree
            .unmark(bytes, |range, inherit| self.kernel.advise(range, inherit));
        for page in pages {
            self.users[page] -= 1;
            self.pinned[page] &= self.users[page] > 0;
        }
    }

    /// Unmaps a page, or maps a new one over it.
    fn replace(&mut self, page: usize, mapped: bool) {
        let unit = self.kernel.unit(page);
        self.kernel.mapped[unit.clone()].fill(mapped);
        self.kernel.marked[unit.clone()].fill(false);
        self.pinned[unit].fill(false);
    }

    fn check(&self) {
        for page in 0..PAGES {
            let marked = self.kernel.marked[page];
            let used = self.users[self.kernel.unit(page)]
                .iter()
                .any(|&users| users > 0);
            assert!(marked || !self.pinned[page], "page {page} is unprotected");
            assert!(
                used || !marked || self.kernel.release_failed,
                "page {page} is left marked"
            );
        }
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..16)
        .map(|_| (0..301).map(|_| random.u8(..)).collect())
        .collect()
}

/// Panics where the tree and the counter disagree.
pub(crate) fn check(input: &[u8]) {
    let Some((&huge, steps)) = input.split_first() else {
        return;
    };
    let mut model = Model {
        tree: ForkTree::default(),
        kernel: Kernel {
            huge,
            mapped: [true; PAGES],
            marked: [false; PAGES],
            fault: None,
            release_failed: false,
        },
        live: Vec::new(),
        users: [0; PAGES],
        pinned: [false; PAGES],
    };
    for step in steps.as_chunks::<3>().0 {
        let [operation, a, b] = step.map(usize::from);
        let page = a % PAGES;
        match operation % 16 {
            0..6 => model.register(page..PAGES.min(page + 1 + b % 20)),
            6..12 if !model.live.is_empty() => model.deregister(a % model.live.len()),
            12 => model.replace(page, b % 4 != 0),
            13 | 14 => model.kernel.fault = Some((a % 4, b)),
            _ => {}
        }
        model.check();
    }

    model.kernel.fault = None;
    while !model.live.is_empty() {
        model.deregister(0);
        model.check();
    }
    if model.kernel.release_failed {
        // What a failed release left behind goes with the next release there.
        model.register(0..PAGES);
        if !model.live.is_empty() {
            model.deregister(0);
        }
    }
    assert_eq!(model.kernel.marked, [false; PAGES]);
    assert_eq!(model.tree.nodes(), 0, "{:x?}", model.tree);
}
