//! An interval tree that gives every address a value, and stores only where the value changes.

use std::collections::BTreeMap;
use std::ops::Range;

/// Addresses start out with `V::default()`. Runs split as their parts come to differ, and merge as
/// they come to agree, so the tree is empty whenever every address is back at the default.
#[derive(Debug, Default)]
pub(super) struct RangeMap<V> {
    /// The value from each key up to the next. No two neighbours are equal.
    steps: BTreeMap<usize, V>,
}

impl<V: Copy + Default + Eq> RangeMap<V> {
    pub(super) fn get(&self, addr: usize) -> V {
        let step = self.steps.range(..=addr).next_back();
        step.map_or_else(V::default, |(_, &value)| value)
    }

    /// Applies `change` to every address in `range`.
    pub(super) fn update(&mut self, range: Range<usize>, change: impl Fn(V) -> V) {
        if range.is_empty() {
            return;
        }
        let Range { start, end } = range;
        let mut previous = start
            .checked_sub(1)
            .map_or_else(V::default, |addr| self.get(addr));
        let last = self.get(end - 1);
        self.steps.entry(start).or_insert(previous);
        self.steps.entry(end).or_insert(last);

        let mut redundant = Vec::new();
        for (&key, value) in self.steps.range_mut(start..=end) {
            if key < end {
                *value = change(*value);
            }
            if *value == previous {
                redundant.push(key);
            }
            previous = *value;
        }
        for key in redundant {
            self.steps.remove(&key);
        }
    }

    /// The whole runs of `value` that overlap `range`. `value` is not the default.
    pub(super) fn runs_of(&self, value: V, range: Range<usize>) -> Vec<Range<usize>> {
        let first = self.steps.range(..=range.start).next_back();
        let mut steps = self
            .steps
            .range(first.map_or(range.start, |(&key, _)| key)..);
        let mut runs = Vec::new();
        let mut step = steps.next();
        while let Some((&start, &found)) = step.filter(|&(&start, _)| start < range.end) {
            step = steps.next();
            if let Some((&end, _)) = step.filter(|_| found == value) {
                runs.push(start..end);
            }
        }
        runs
    }

    /// The number of addresses at which the value changes.
    pub(super) fn nodes(&self) -> usize {
        self.steps.len()
    }
}
