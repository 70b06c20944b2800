//! Decision trees, as one compact table of nodes.
//!
//! Features and thresholds become integer *keys* in the same order, so that every test is "is the
//! key above this one". A NaN gets the highest key or the lowest, so a feature whose NaNs go both
//! ways has two *columns* of keys.

use std::collections::HashMap;
use std::ops::Range;

use nervure_tensor::{Result, ensure};

/// How many descents take turns, so that their loads and comparisons overlap.
const INTERLEAVED: usize = 8;

/// The most keys in a block of rows, unless it has only [`INTERLEAVED`] rows.
const BLOCK_KEYS: usize = 2048;

/// The highest key, which a NaN may have. The lowest is its negative.
const NAN_KEY: i64 = f64::INFINITY.to_bits().cast_signed() + 2;

/// How a branch compares a feature with its threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Test {
    Less,
    Equal,
    AtMost,
    Greater,
    AtLeast,
    Unequal,
}

/// Where a descent goes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// To the branch at this position.
    Branch(usize),
    /// To the leaf of this number, where it ends.
    Leaf(usize),
}

/// A branch, as a model states it.
#[derive(Clone, Copy, Debug)]
pub struct Branch {
    /// The position of the feature in a row.
    pub feature: usize,
    /// The comparison.
    pub test: Test,
    /// What the feature is compared with.
    pub threshold: f64,
    /// Whether a NaN passes whatever the test.
    pub missing_passes: bool,
    /// Where to go on failing, and on passing.
    pub next: [Next; 2],
}

/// A test, or a leaf as a test that leads to itself.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Node {
    /// A leaf has `i64::MAX` minus its number, which is above every key.
    threshold: i64,
    column: u32,
    /// The position of the next node. A key above the threshold leads to the one after that.
    next: u32,
}

/// Where a column of keys comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Column {
    feature: usize,
    nan_key: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Tree {
    root: u32,
    /// How many branches every descent passes.
    min_depth: u32,
}

/// Trees that have been checked for cycles and for references to missing nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Forest {
    nodes: Vec<Node>,
    columns: Vec<Column>,
    trees: Vec<Tree>,
    features: usize,
}

/// The key of a number that isn't NaN. Both zeros have the same.
#[inline]
fn key(x: f64) -> i64 {
    let magnitude = x.abs().to_bits().cast_signed();
    std::hint::select_unpredictable(x < 0.0, -magnitude, magnitude)
}

/// One comparison of a branch's feature.
struct Split {
    threshold: i64,
    is_nan_above: bool,
    /// Where to go at or below the threshold, and above it. `None` is the branch's second split.
    next: [Option<Next>; 2],
}

impl Branch {
    /// The one comparison that it takes, or the two that a test of equality does.
    fn splits(&self) -> (Split, Option<Split>) {
        let ([fail, pass], key) = (self.next.map(Some), key(self.threshold));
        let missing = if self.missing_passes || self.test == Test::Unequal { pass } else { fail };
        let split =
            |threshold, next: [_; 2]| Split { threshold, is_nan_above: next[0] != missing, next };
        let between = |inside, outside| {
            (split(key - 1, [outside, None]), Some(split(key, [inside, outside])))
        };
        match self.test {
            Test::Unequal if self.threshold.is_nan() => (split(0, [pass; 2]), None),
            _ if self.threshold.is_nan() => (split(NAN_KEY - 1, [fail, missing]), None),
            Test::Less => (split(key - 1, [pass, fail]), None),
            Test::AtMost => (split(key, [pass, fail]), None),
            Test::Greater => (split(key, [fail, pass]), None),
            Test::AtLeast => (split(key - 1, [fail, pass]), None),
            Test::Equal => between(pass, fail),
            Test::Unequal => between(fail, pass),
        }
    }
}

impl Forest {
    /// Checks and lays out the trees that start at `roots`.
    pub fn new(branches: &[Branch], leaves: usize, roots: &[Next]) -> Result<Self> {
        let limit = u32::MAX as usize;
        let most = branches.len().saturating_mul(4).saturating_add(roots.len());
        ensure!(most.max(leaves) < limit, Limit, "the trees have too many nodes");
        let exists = |next: &Next| match *next {
            Next::Branch(number) => number < branches.len(),
            Next::Leaf(number) => number < leaves,
        };
        let mut all = branches.iter().flat_map(|branch| &branch.next).chain(roots);
        ensure!(all.all(exists), InvalidModel, "a tree leads to a node that doesn't exist");
        let feature = branches.iter().map(|branch| branch.feature).max();
        ensure!(
            feature < Some(limit),
            InvalidModel,
            "a tree reads feature {}",
            feature.unwrap_or(0)
        );
        let order = parents_first(branches);
        ensure!(order.len() == branches.len(), InvalidModel, "a tree has a cycle");

        // A test's two successors lie side by side, so a branch with several parents is copied.
        let (mut nodes, mut columns, mut numbers) = (Vec::new(), Vec::new(), HashMap::new());
        let mut laid = vec![(Node { threshold: 0, column: 0, next: 0 }, 0); branches.len()];
        let node_of = |laid: &[(Node, u32)], next, position: usize| match next {
            Next::Branch(number) => laid[number],
            Next::Leaf(number) => {
                (Node { threshold: i64::MAX - number as i64, column: 0, next: position as u32 }, 0)
            }
        };
        for &number in order.iter().rev() {
            let (branch, (first, second)) = (&branches[number], branches[number].splits());
            for Split { threshold, is_nan_above, next } in second.into_iter().chain([first]) {
                let column = Column {
                    feature: branch.feature,
                    nan_key: if is_nan_above { NAN_KEY } else { -NAN_KEY },
                };
                let column = *numbers.entry(column).or_insert_with(|| {
                    columns.push(column);
                    columns.len() as u32 - 1
                });
                let (pair, mut depth) = (nodes.len() as u32, u32::MAX);
                for next in next {
                    let (node, below) =
                        node_of(&laid, next.unwrap_or(Next::Branch(number)), nodes.len());
                    nodes.push(node);
                    depth = depth.min(below + 1);
                }
                laid[number] = (Node { threshold, column, next: pair }, depth);
            }
        }
        let trees = roots.iter().map(|&root| {
            let (node, min_depth) = node_of(&laid, root, nodes.len());
            nodes.push(node);
            Tree { root: nodes.len() as u32 - 1, min_depth }
        });
        Ok(Self {
            trees: trees.collect(),
            nodes,
            columns,
            features: feature.map_or(0, |last| last + 1),
        })
    }

    /// The number of trees.
    pub fn trees(&self) -> usize {
        self.trees.len()
    }

    /// How many features a row must have.
    pub fn features(&self) -> usize {
        self.features
    }

    /// How many rows descend one tree before the next, while its nodes are in the cache.
    pub fn block_rows(&self) -> usize {
        (BLOCK_KEYS / self.columns.len().max(1) / INTERLEAVED).max(1) * INTERLEAVED
    }

    /// The keys of scratch space that each row of a block needs.
    pub fn keys_per_row(&self) -> usize {
        self.columns.len()
    }

    /// Visits each of the first `count` rows with the leaf that it reaches in each tree. A row meets
    /// the trees in order, and has `width` features.
    #[inline]
    pub fn descend(
        &self,
        rows: &[f64],
        [count, width]: [usize; 2],
        keys: &mut [i64],
        mut visit: impl FnMut(usize, usize),
    ) {
        let (grouped, columns) = (count / INTERLEAVED * INTERLEAVED, self.columns.len());
        for first in (0..grouped).step_by(self.block_rows()) {
            let block = first..grouped.min(first + self.block_rows());
            self.find_keys::<INTERLEAVED>(rows, width, block.clone(), keys);
            for tree in &self.trees {
                for (group, row) in block.clone().step_by(INTERLEAVED).enumerate() {
                    let keys = &keys.as_chunks::<INTERLEAVED>().0[group * columns..][..columns];
                    let leaves = self.leaves([tree.root; INTERLEAVED], tree.min_depth, keys);
                    (row..).zip(leaves).for_each(|(row, leaf)| visit(row, leaf));
                }
            }
        }
        // Each row that is left descends several trees at once.
        for row in grouped..count {
            self.find_keys::<1>(rows, width, row..row + 1, keys);
            for trees in self.trees.chunks(INTERLEAVED) {
                let roots = std::array::from_fn(|lane| trees.get(lane).unwrap_or(&trees[0]).root);
                let depth = trees.iter().fold(0, |depth, tree| tree.min_depth.max(depth));
                let leaves = self.leaves::<1>(roots, depth, keys.as_chunks().0);
                leaves[..trees.len()].iter().for_each(|&leaf| visit(row, leaf));
            }
        }
    }

    /// Writes the keys of some rows as `[groups, columns, N]`, where a group has `N` rows.
    fn find_keys<const N: usize>(
        &self,
        rows: &[f64],
        width: usize,
        block: Range<usize>,
        keys: &mut [i64],
    ) {
        let mut slots = keys.as_chunks_mut::<N>().0.iter_mut();
        for first in block.step_by(N) {
            for (column, slot) in self.columns.iter().zip(&mut slots) {
                *slot = std::array::from_fn(|lane| {
                    let x = rows[(first + lane) * width + column.feature];
                    std::hint::select_unpredictable(x.is_nan(), column.nan_key, key(x))
                });
            }
        }
    }

    /// Descends from some nodes to their leaves, which takes at least `depth` steps. Each column has
    /// a key for each descent, or one for all.
    #[inline(never)]
    fn leaves<const N: usize>(
        &self,
        mut places: [u32; INTERLEAVED],
        depth: u32,
        keys: &[[i64; N]],
    ) -> [usize; INTERLEAVED] {
        let (nodes, mut steps) = (&self.nodes[..], depth);
        loop {
            for _ in 0..steps {
                for (lane, place) in places.iter_mut().enumerate() {
                    let node = &nodes[*place as usize];
                    *place = node.next
                        + u32::from(keys[node.column as usize][lane % N] > node.threshold);
                }
            }
            let mut thresholds = [0; INTERLEAVED];
            for (threshold, place) in thresholds.iter_mut().zip(places) {
                *threshold = nodes[place as usize].threshold;
            }
            if thresholds.iter().fold(true, |all, &threshold| all & (threshold > NAN_KEY)) {
                return thresholds.map(|threshold| (i64::MAX - threshold) as usize);
            }
            // A leaf leads to itself, so a step too many does no harm, and saves a check.
            steps = 2;
        }
    }
}

/// Orders the branches by Kahn's algorithm. It leaves out any that lie on or below a cycle.
fn parents_first(branches: &[Branch]) -> Vec<usize> {
    let children = |branch: &Branch| {
        branch
            .next
            .into_iter()
            .filter_map(|next| if let Next::Branch(child) = next { Some(child) } else { None })
    };
    let mut parents = vec![0usize; branches.len()];
    branches.iter().flat_map(children).for_each(|child| parents[child] += 1);
    let mut free: Vec<_> = (0..branches.len()).filter(|&branch| parents[branch] == 0).collect();
    let mut order = Vec::with_capacity(branches.len());
    while let Some(branch) = free.pop() {
        order.push(branch);
        for child in children(&branches[branch]) {
            parents[child] -= 1;
            if parents[child] == 0 {
                free.push(child);
            }
        }
    }
    order
}
