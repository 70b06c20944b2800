//! Finding runs of blocks that have the same operators, wired in the same way.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

/// The longest block that is looked for.
const MAX_PERIOD: usize = 1024;

/// A run is folded only if that saves this many boxes.
const MIN_SAVING: usize = 8;

/// How many times a block may be within another.
const MAX_NESTING: usize = 2;

/// An operator, as far as telling repeats needs. Operators are in topological order.
pub struct Item {
    /// A number that is equal for operators that may stand in the same place of two blocks.
    pub kind: usize,
    /// For each operand, the position of the item that computes it, if one does.
    pub sources: Vec<Option<usize>>,
}

/// `count` blocks in a row, of `period` items each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub start: usize,
    pub period: usize,
    pub count: usize,
}

impl Run {
    pub fn first_block(self) -> Range<usize> {
        self.start..self.start + self.period
    }

    /// The items of all blocks but the first.
    pub fn repeats(self) -> Range<usize> {
        self.start + self.period..self.start + self.period * self.count
    }
}

/// The runs to fold, by their start. A run may be within the first block of one before it, and otherwise
/// none overlap.
pub fn find(items: &[Item]) -> Vec<Run> {
    let mut search = Search { items, widths: cut_widths(items), runs: Vec::new() };
    search.within(0..items.len(), 0);
    search.runs.sort_by_key(|run| (run.start, Reverse(run.period)));
    search.runs
}

/// For each position, how many earlier items are read there or later.
fn cut_widths(items: &[Item]) -> Vec<isize> {
    let mut last_reader = Vec::from_iter(0..items.len());
    for (position, item) in items.iter().enumerate() {
        item.sources.iter().flatten().for_each(|&source| last_reader[source] = position);
    }
    let mut widths = vec![0; items.len() + 1];
    for (source, last) in last_reader.into_iter().enumerate() {
        widths[source + 1] += 1;
        widths[last + 1] -= 1;
    }
    (1..widths.len()).for_each(|position| widths[position] += widths[position - 1]);
    widths
}

struct Search<'a> {
    items: &'a [Item],
    widths: Vec<isize>,
    runs: Vec<Run>,
}

/// Items whose kinds repeat with some period. The greatest saves the most boxes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    saving: usize,
    period: Reverse<usize>,
    start: Reverse<usize>,
    end: usize,
}

impl Candidate {
    fn new(Range { start, end }: Range<usize>, period: usize) -> Option<Self> {
        let saving = (end.saturating_sub(start) / period).saturating_sub(1) * period;
        (saving >= MIN_SAVING).then_some(Self {
            saving,
            period: Reverse(period),
            start: Reverse(start),
            end,
        })
    }
}

impl Search<'_> {
    fn within(&mut self, range: Range<usize>, nesting: usize) {
        let mut candidates = self.candidates(range);
        // The end of each run that has been taken, by its start.
        let mut taken = BTreeMap::<usize, usize>::new();
        while let Some(Candidate { period: Reverse(period), start: Reverse(start), end, .. }) =
            candidates.pop()
        {
            let overlap = taken.range(..end).next_back().filter(|&(_, &until)| until > start);
            let parts = match overlap {
                Some((&from, &until)) => [start..from, until..end],
                None => {
                    let (run, count) = self.aligned(start..end, period);
                    let until = run.repeats().end;
                    if run.count < count {
                        [start..until, until..end]
                    } else {
                        taken.insert(run.start, until);
                        self.runs.push(run);
                        if nesting < MAX_NESTING {
                            self.within(run.first_block(), nesting + 1);
                        }
                        continue;
                    }
                }
            };
            candidates.extend(parts.into_iter().filter_map(|part| Candidate::new(part, period)));
        }
    }

    fn candidates(&self, range: Range<usize>) -> BinaryHeap<Candidate> {
        let kinds = Vec::from_iter(self.items[range.clone()].iter().map(|item| item.kind));
        let mut candidates = BinaryHeap::new();
        for period in 1..=MAX_PERIOD.min(kinds.len() / 2) {
            let (mut start, last) = (0, kinds.len() - period);
            for position in 0..=last {
                if position == last || kinds[position] != kinds[position + period] {
                    if position - start >= period {
                        let span = range.start + start..range.start + position + period;
                        candidates.extend(Candidate::new(span, period));
                    }
                    start = position + 1;
                }
            }
        }
        candidates
    }

    /// Places blocks in a span, where the fewest wires cross from one to the next. It returns those at
    /// the start that are wired alike, and how many fit.
    fn aligned(&self, span: Range<usize>, period: usize) -> (Run, usize) {
        let fitting = span.len() / period;
        let starts = span.start..=span.start + span.len() % period;
        let start =
            starts.rev().min_by_key(|start| self.widths[start + period]).unwrap_or(span.start);
        let is_alike = |block: &usize| self.are_wired_alike(start, start + block * period, period);
        let count = 1 + (1..fitting).take_while(is_alike).count();
        (Run { start, period, count }, fitting)
    }

    fn are_wired_alike(&self, first: usize, other: usize, period: usize) -> bool {
        let inner_sources = |start: usize| {
            let sources = self.items[start..start + period].iter().flat_map(|item| &item.sources);
            sources.map(move |source| source.and_then(|source| source.checked_sub(start)))
        };
        inner_sources(first).eq(inner_sources(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A chain in which a capital letter also reads the item three before it.
    fn chain(kinds: &str) -> Vec<Item> {
        let item = |(position, kind): (usize, char)| {
            let distances = if kind.is_uppercase() { &[1, 3][..] } else { &[1] };
            let sources = distances.iter().map(|&distance| position.checked_sub(distance));
            Item { kind: kind as usize, sources: sources.collect() }
        };
        kinds.chars().enumerate().map(item).collect()
    }

    #[test]
    fn a_block_starts_where_its_skip_connection_does() {
        let items = chain(&format!("xyb{}abz", "abC".repeat(5)));
        assert_eq!(find(&items), [Run { start: 3, period: 3, count: 5 }]);
    }

    #[test]
    fn runs_nest_and_follow_each_other() {
        let stage = format!("s{}", "ab".repeat(6));
        let runs = find(&chain(&format!("{}{}", stage.repeat(3), "q".repeat(9))));
        let expected = [(0, 13, 3), (1, 2, 6), (39, 1, 9)];
        assert_eq!(runs, expected.map(|(start, period, count)| Run { start, period, count }));
    }

    #[test]
    fn blocks_that_are_wired_differently_are_not_folded_together() {
        let mut items = chain(&"abcd".repeat(7));
        items[15].sources = vec![Some(12)];
        let expected = [0, 16].map(|start| Run { start, period: 4, count: 3 });
        assert_eq!(find(&items), expected);
    }
}
