//! An interval tree that gives every address a value, and stores only the runs that differ from
//! the default.
//!
//! Between system calls little of a tree stays in the cache, so a search costs what its chain of
//! misses does. This one has two levels, and reads a leaf whole, which takes its misses all at once.

use std::ops::Range;

/// A leaf with more runs is split.
const MAX_LEAF: usize = if cfg!(test) { 4 } else { 48 };

/// Addresses start out with `V::default()`. Runs split as their parts come to differ, and merge as
/// they come to agree, so the tree is empty whenever every address is back at the default.
#[derive(Debug, Default)]
pub(super) struct RangeMap<V> {
    /// In order. Runs that touch have different values.
    leaves: Vec<Leaf<V>>,
    /// Room for the runs that an update makes.
    new: Vec<Run<V>>,
}

#[derive(Debug)]
struct Leaf<V> {
    /// Where its last run ends.
    end: usize,
    runs: Vec<Run<V>>,
}

impl<V> Leaf<V> {
    fn new(runs: Vec<Run<V>>) -> Option<Self> {
        let end = runs.last()?.end;
        Some(Self { end, runs })
    }
}

#[derive(Clone, Copy, Debug)]
struct Run<V> {
    start: usize,
    end: usize,
    value: V,
}

impl<V: Copy + Default + Eq> RangeMap<V> {
    pub(super) fn get(&self, addr: usize) -> V {
        let leaf = self
            .leaves
            .get(self.leaves.partition_point(|leaf| leaf.end <= addr));
        let run = leaf.map(|Leaf { runs, .. }| runs[runs.partition_point(|run| run.end <= addr)]);
        run.filter(|run| run.start <= addr)
            .map_or_else(V::default, |run| run.value)
    }

    /// Applies `change` to every address in `range`.
    pub(super) fn update(&mut self, range: Range<usize>, change: impl Fn(V) -> V) {
        self.update_and_take(range, change, V::default());
    }

    /// The same, and then removes and returns the whole runs of `taken` that overlap `range`.
    pub(super) fn update_and_take(
        &mut self,
        range: Range<usize>,
        change: impl Fn(V) -> V,
        taken: V,
    ) -> Vec<Range<usize>> {
        if range.is_empty() {
            return Vec::new();
        }
        let index = self.gather(&range);
        let Self { leaves, new } = self;
        let runs = &mut leaves[index].runs;
        let first = runs.iter().filter(|run| run.end < range.start).count();
        let touching = runs[first..]
            .iter()
            .take_while(|run| run.start <= range.end);
        let old = first..first + touching.count();
        apply(&runs[old.clone()], &range, change, new);

        let mut found = Vec::new();
        new.retain(|run| {
            let is_taken = run.value == taken && run.start < range.end && range.start < run.end;
            if is_taken {
                found.push(run.start..run.end);
            }
            !is_taken
        });
        // A run nearly always comes or goes alone, for which a splice is slow.
        match (old.len(), &new[..]) {
            (0, &[run]) => runs.insert(first, run),
            (1, []) => _ = runs.remove(first),
            _ => _ = runs.splice(old, new.iter().copied()),
        }
        self.mend(index);
        found
    }

    /// Moves all runs that overlap or touch `range` into one leaf, and returns its index.
    fn gather(&mut self, range: &Range<usize>) -> usize {
        let leaves = &mut self.leaves;
        if leaves.is_empty() {
            leaves.push(Leaf {
                end: 0,
                runs: Vec::new(),
            });
        }
        let index = leaves
            .partition_point(|leaf| leaf.end < range.start)
            .min(leaves.len() - 1);
        if leaves[index].end <= range.end {
            let later = leaves[index + 1..].iter();
            let count = later
                .take_while(|leaf| leaf.runs[0].start <= range.end)
                .count();
            let joined: Vec<_> = leaves
                .drain(index + 1..index + 1 + count)
                .flat_map(|leaf| leaf.runs)
                .collect();
            leaves[index].runs.extend(joined);
        }
        index
    }

    /// Notes where a changed leaf ends. It goes if it is empty, and is split if it is too large.
    fn mend(&mut self, index: usize) {
        let leaf = &mut self.leaves[index];
        match leaf.runs.last() {
            Some(last) if leaf.runs.len() <= MAX_LEAF => leaf.end = last.end,
            _ => {
                let parts = leaf.runs.chunks(MAX_LEAF / 2 + 1);
                let parts: Vec<_> = parts.filter_map(|runs| Leaf::new(runs.into())).collect();
                self.leaves.splice(index..=index, parts);
            }
        }
    }

    /// The number of runs.
    pub(super) fn nodes(&self) -> usize {
        self.leaves.iter().map(|leaf| leaf.runs.len()).sum()
    }
}

/// Puts in `new` what becomes of the `old` runs that touch `range`, with `change` applied there.
fn apply<V: Copy + Default + Eq>(
    old: &[Run<V>],
    range: &Range<usize>,
    change: impl Fn(V) -> V,
    new: &mut Vec<Run<V>>,
) {
    new.clear();
    let mut add = |start, end, value| match new.last_mut() {
        _ if start >= end || value == V::default() => {}
        Some(last) if (last.end, last.value) == (start, value) => last.end = end,
        _ => new.push(Run { start, end, value }),
    };
    let (in_gaps, mut done) = (change(V::default()), range.start);
    for &Run { start, end, value } in old {
        let (from, to) = (start.max(range.start), end.min(range.end));
        add(start, from, value);
        add(done, from, in_gaps);
        add(from, to, change(value));
        add(to, end, value);
        done = to;
    }
    add(done, range.end, in_gaps);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_an_array() {
        const SIZE: usize = 64;
        const TAKEN: u8 = 3;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (RangeMap::default(), [0; SIZE]);
        for _ in 0..5_000 {
            let (start, step) = (random.usize(..SIZE), random.u8(..4));
            let longest = if random.u8(..8) == 0 { SIZE } else { 3 };
            let range = start..random.usize(start..=SIZE.min(start + longest));
            let change = |value: u8| (value + step) % 4;
            (model[range.clone()].iter_mut()).for_each(|value| *value = change(*value));
            if random.bool() {
                map.update(range, change);
            } else {
                let (mut expected, mut end) = (Vec::new(), 0);
                for values in model.chunk_by_mut(|a, b| a == b) {
                    let run = end..end + values.len();
                    end = run.end;
                    if values[0] == TAKEN && range.clone().any(|addr| run.contains(&addr)) {
                        values.fill(0);
                        expected.push(run);
                    }
                }
                assert_eq!(map.update_and_take(range, change, TAKEN), expected);
            }
            assert_eq!(std::array::from_fn(|addr| map.get(addr)), model);
            let runs = model.chunk_by(|a, b| a == b).filter(|run| run[0] != 0);
            assert_eq!(map.nodes(), runs.count());
        }
    }
}
