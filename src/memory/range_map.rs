//! An interval tree that gives every address a value, and stores only where the value changes.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::Range;

/// Addresses start out with `V::default()`. Runs split as their parts come to differ, and merge as
/// they come to agree, so the tree is empty whenever every address is back at the default.
#[derive(Debug, Default)]
pub(super) struct RangeMap<V> {
    /// The value from each key up to the next. No two neighbours are equal.
    steps: BTreeMap<usize, V>,
}

/// A place where the value may change, and whether the tree has a node for it.
#[derive(Clone, Copy)]
struct Step<V> {
    key: usize,
    value: V,
    stored: bool,
}

impl<V: Eq> Step<V> {
    fn new(key: usize, value: V, stored: bool) -> Self {
        Self { key, value, stored }
    }

    /// A node belongs exactly where the value differs from that on its `left`.
    fn needs_edit(&self, left: V) -> bool {
        self.stored == (self.value == left)
    }
}

fn next_value<'a, V: Copy + Default + 'a>(
    steps: &mut Peekable<impl Iterator<Item = (&'a usize, &'a mut V)>>,
) -> V {
    steps.peek().map_or_else(V::default, |(_, value)| **value)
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
        // One walk, from the right, changes what is stored and notes which steps come or go.
        let mut steps = self.steps.range_mut(..=end).rev().peekable();
        let mut edits = Vec::new();
        let mut right = None::<Step<V>>;
        while right.is_none_or(|step| step.key != start) {
            let bound = if right.is_none() { end } else { start };
            let mut step = match steps.next_if(|&(&key, _)| key >= bound) {
                Some((&key, value)) => {
                    if key < end {
                        *value = change(*value);
                    }
                    Step::new(key, *value, true)
                }
                None => Step::new(bound, next_value(&mut steps), false),
            };
            if !step.stored && step.key < end {
                step.value = change(step.value);
            }
            edits.extend(
                right
                    .replace(step)
                    .filter(|right| right.needs_edit(step.value)),
            );
        }
        let before = next_value(&mut steps);
        edits.extend(right.filter(|first| first.needs_edit(before)));

        for Step { key, value, stored } in edits {
            match stored {
                true => self.steps.remove(&key),
                false => self.steps.insert(key, value),
            };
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
