use nervure_kernels::forest::{Branch, Forest, Next, Test};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::support::seeded;

const FEATURES: usize = 5;
const LEAVES: usize = 9;

fn number() -> impl Strategy<Value = f64> {
    const INF: f64 = f64::INFINITY;
    select(
        const { &[-INF, -1.0, -5e-324, -0.0, 0.0, 1f64.next_down(), 1.0, f64::MAX, INF, f64::NAN] },
    )
}

/// Branches lead only to earlier ones, which several may share.
fn branches() -> impl Strategy<Value = Vec<Branch>> {
    use Test::*;
    let test = select(&[Less, Equal, AtMost, Greater, AtLeast, Unequal]);
    vec((0..FEATURES, test, number(), any::<bool>(), any::<[Index; 2]>()), 0..40).prop_map(|all| {
        let mut branches = Vec::new();
        for (feature, test, threshold, missing_passes, next) in all {
            let next = next.map(|choice| node(choice, branches.len()));
            branches.push(Branch { feature, test, threshold, missing_passes, next });
        }
        branches
    })
}

fn node(choice: Index, branches: usize) -> Next {
    let number = choice.index(branches + LEAVES);
    number.checked_sub(LEAVES).map_or(Next::Leaf(number), Next::Branch)
}

fn leaf(branches: &[Branch], row: &[f64], next: Next) -> usize {
    let branch = match next {
        Next::Leaf(leaf) => return leaf,
        Next::Branch(number) => branches[number],
    };
    let (x, limit) = (row[branch.feature], branch.threshold);
    let passes = match branch.test {
        Test::Less => x < limit,
        Test::Equal => x == limit,
        Test::AtMost => x <= limit,
        Test::Greater => x > limit,
        Test::AtLeast => x >= limit,
        Test::Unequal => x != limit,
    };
    leaf(branches, row, branch.next[usize::from(passes || branch.missing_passes && x.is_nan())])
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn each_row_reaches_the_leaves_that_the_branches_lead_to(
        branches in branches(),
        roots in vec(any::<Index>(), 0..20),
        rows in prop_oneof![4 => 0..20usize, 1 => 200..500usize].prop_flat_map(|count| vec(number(), count * FEATURES)),
    ) {
        let roots = Vec::from_iter(roots.into_iter().map(|choice| node(choice, branches.len())));
        let (forest, count) = (Forest::new(&branches, LEAVES, &roots).unwrap(), rows.len() / FEATURES);
        let mut keys = vec![0; count.min(forest.block_rows()) * forest.keys_per_row()];
        let mut reached = vec![Vec::new(); count];
        forest.descend(&rows, [count, FEATURES], &mut keys, |row, leaf| reached[row].push(leaf));
        for (row, reached) in rows.chunks(FEATURES).zip(reached) {
            assert_eq!(reached, Vec::from_iter(roots.iter().map(|&root| leaf(&branches, row, root))));
        }
    }
}
