//! Decision trees, as one compact table of branches.

use nervure_tensor::{Result, ensure};

/// How many trees descend together, so that their loads and comparisons overlap.
const INTERLEAVED_TREES: usize = 8;

/// How a branch compares a feature with its threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum Test {
    // Each is the set of outcomes that pass, with a bit for below, equal, above and unordered.
    Less = 0b0001,
    Equal = 0b0010,
    AtMost = 0b0011,
    Greater = 0b0100,
    AtLeast = 0b0110,
    Unequal = 0b1101,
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

/// A branch, or a leaf as a branch that leads to itself.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Entry {
    threshold: f64,
    next: [u32; 2],
    feature: u32,
    passing: u8,
}

/// Trees that have been checked for cycles and for references to missing nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Forest {
    /// The leaves, then the branches.
    entries: Vec<Entry>,
    leaves: u32,
    roots: Vec<u32>,
    features: usize,
}

impl Forest {
    /// Checks and lays out the trees that start at `roots`.
    pub fn new(branches: &[Branch], leaves: usize, roots: &[Next]) -> Result<Self> {
        let limit = u32::MAX as usize;
        ensure!(
            leaves.saturating_add(branches.len()) < limit,
            Limit,
            "the trees have too many nodes"
        );
        let position = |next: Next| {
            let (Next::Branch(number) | Next::Leaf(number)) = next;
            let (first, count) =
                if next == Next::Leaf(number) { (0, leaves) } else { (leaves, branches.len()) };
            ensure!(number < count, InvalidModel, "a tree leads to a node that doesn't exist");
            Ok((first + number) as u32)
        };
        let leaf = |number| Entry { threshold: 0.0, next: [number; 2], feature: 0, passing: 0 };
        let mut entries: Vec<_> = (0..leaves as u32).map(leaf).collect();
        for &Branch { feature, test, threshold, missing_passes, next } in branches {
            ensure!(feature < limit, InvalidModel, "a tree reads feature {feature}");
            let passing = test as u8 | u8::from(missing_passes) << 3;
            let next = [position(next[0])?, position(next[1])?];
            entries.push(Entry { threshold, next, feature: feature as u32, passing });
        }
        ensure!(is_acyclic(branches), InvalidModel, "a tree has a cycle");
        Ok(Self {
            entries,
            leaves: leaves as u32,
            roots: roots.iter().map(|&root| position(root)).collect::<Result<_>>()?,
            features: branches.iter().map(|branch| branch.feature + 1).max().unwrap_or(0),
        })
    }

    /// The number of trees.
    pub fn trees(&self) -> usize {
        self.roots.len()
    }

    /// How many features a row must have.
    pub fn features(&self) -> usize {
        self.features
    }

    /// Visits the leaf that a row reaches in each tree, in the order of the trees.
    #[inline]
    pub fn descend(&self, row: &[f64], mut visit: impl FnMut(usize)) {
        for roots in self.roots.chunks(INTERLEAVED_TREES) {
            let mut places = [0; INTERLEAVED_TREES];
            places[..roots.len()].copy_from_slice(roots);
            while places.iter().fold(0, |a, &b| a.max(b)) >= self.leaves {
                for place in &mut places {
                    let entry = &self.entries[*place as usize];
                    let (x, limit) = (row[entry.feature as usize], entry.threshold);
                    let outcome = u8::from(x < limit)
                        | u8::from(x == limit) << 1
                        | u8::from(x > limit) << 2
                        | u8::from(x.is_nan()) << 3;
                    *place = entry.next[usize::from(outcome & entry.passing != 0)];
                }
            }
            places[..roots.len()].iter().for_each(|&leaf| visit(leaf as usize));
        }
    }
}

/// Kahn's algorithm: removes branches with no parent. Any that remain lie on or below a cycle.
fn is_acyclic(branches: &[Branch]) -> bool {
    let children = |branch: &Branch| {
        branch
            .next
            .into_iter()
            .filter_map(|next| if let Next::Branch(child) = next { Some(child) } else { None })
    };
    let mut parents = vec![0usize; branches.len()];
    branches.iter().flat_map(children).for_each(|child| parents[child] += 1);
    let mut free: Vec<_> = (0..branches.len()).filter(|&branch| parents[branch] == 0).collect();
    while let Some(branch) = free.pop() {
        for child in children(&branches[branch]) {
            parents[child] -= 1;
            if parents[child] == 0 {
                free.push(child);
            }
        }
    }
    parents.iter().all(|&count| count == 0)
}
