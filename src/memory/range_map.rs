//! An interval tree that gives every address a value, and stores only the runs that differ from
//! the default.

use std::collections::BTreeMap;
use std::ops::Range;

/// Addresses start out with `V::default()`. Runs split as their parts come to differ, and merge as
/// they come to agree, so the tree is empty whenever every address is back at the default.
#[derive(Debug, Default)]
pub(super) struct RangeMap<V> {
    /// Each run's end and value, by its start. Runs that touch have different values.
    runs: BTreeMap<usize, (usize, V)>,
    /// Room for the runs that an update replaces, and for those that replace them.
    old: Vec<Run<V>>,
    new: Vec<Run<V>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Run<V> {
    start: usize,
    end: usize,
    value: V,
}

impl<V: Copy + Default + Eq> RangeMap<V> {
    pub(super) fn get(&self, addr: usize) -> V {
        match self.runs.range(..=addr).next_back() {
            Some((_, &(end, value))) if addr < end => value,
            _ => V::default(),
        }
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
        self.find_touching(&range);
        let Self { runs, old, new } = self;
        apply(old, &range, change, new);
        let is_taken =
            |run: &mut Run<V>| run.value == taken && run.start < range.end && range.start < run.end;
        let taken = new.extract_if(.., is_taken);
        let taken = taken.map(|run| run.start..run.end).collect();

        // Each edit is a descent of the tree, so those that would change nothing are left out.
        let find = |list: &[Run<V>], start| {
            let index = list.binary_search_by_key(&start, |run| run.start);
            index.ok().map(|index| list[index])
        };
        for run in old.iter().filter(|run| find(new, run.start).is_none()) {
            runs.remove(&run.start);
        }
        for run in new.iter().filter(|&&run| find(old, run.start) != Some(run)) {
            runs.insert(run.start, (run.end, run.value));
        }
        taken
    }

    /// Puts the runs that overlap or touch `range` in `old`, in order.
    fn find_touching(&mut self, range: &Range<usize>) {
        let leftwards = self.runs.range(..=range.end).rev();
        let runs = leftwards.map(|(&start, &(end, value))| Run { start, end, value });
        self.old.clear();
        self.old
            .extend(runs.take_while(|run| run.end >= range.start));
        self.old.reverse();
    }

    /// The number of runs.
    pub(super) fn nodes(&self) -> usize {
        self.runs.len()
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
        const SIZE: usize = 24;
        const TAKEN: u8 = 3;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (RangeMap::default(), [0; SIZE]);
        for _ in 0..5_000 {
            let (start, step) = (random.usize(..SIZE), random.u8(..4));
            let range = start..random.usize(start..=SIZE.min(start + 8));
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
