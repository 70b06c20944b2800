//! Reading the two forms in which attributes describe trees.

use std::collections::{HashMap, HashSet};

use nervure_graph::Attributes;
use nervure_kernels::forest::{Branch, Forest, Next, Test};
use nervure_tensor::{Result, bail, ensure, error};

use super::lists::{self, Shared};
use super::scores::{Opposite, Transform};
use super::tree_ensemble::{Aggregate, Columns, Decision, Task, TreeEnsemble, Trees, Vote};
use crate::rules;

/// The tests, in the order of their numbers in the newer form.
const TESTS: [(&str, Test); 6] = [
    ("BRANCH_LEQ", Test::AtMost),
    ("BRANCH_LT", Test::Less),
    ("BRANCH_GTE", Test::AtLeast),
    ("BRANCH_GT", Test::Greater),
    ("BRANCH_EQ", Test::Equal),
    ("BRANCH_NEQ", Test::Unequal),
];

/// The number of the test for membership of a set.
const MEMBER: f64 = 6.0;

/// What both forms list for each node.
struct Nodes {
    features: Vec<usize>,
    thresholds: Vec<f64>,
    missing_passes: Vec<i64>,
}

impl Nodes {
    fn new(attributes: &mut Attributes, len: usize, threshold_names: &[&str]) -> Result<Self> {
        // These only hint at a layout.
        lists::optional(attributes, &["nodes_hitrates", "nodes_hitrates_as_tensor"])?;
        let thresholds = lists::numbers(attributes, threshold_names)?;
        lists::ensure_len(threshold_names[0], thresholds.len(), len)?;
        let missing_passes = attributes.take_or("nodes_missing_value_tracks_true", Vec::new())?;
        if !missing_passes.is_empty() {
            lists::ensure_len("nodes_missing_value_tracks_true", missing_passes.len(), len)?;
        }
        let features = lists::sizes(attributes, "nodes_featureids", len)?;
        Ok(Self { features, thresholds, missing_passes })
    }

    fn branch(&self, node: usize, test: Test, next: [Next; 2]) -> Branch {
        let missing_passes = self.missing_passes.get(node).is_some_and(|&flag| flag != 0);
        let (feature, threshold) = (self.features[node], self.thresholds[node]);
        Branch { feature, test, threshold, missing_passes, next }
    }
}

/// Groups the votes by leaf. They are given in any order, each with its leaf's number.
fn trees(
    forest: Forest,
    leaves: usize,
    mut votes: Vec<(usize, Vote)>,
    targets: usize,
) -> Result<Trees> {
    let fits = targets > 0 && votes.iter().all(|(_, vote)| vote.target < targets);
    ensure!(fits, InvalidModel, "its leaves don't fit {targets} targets");
    votes.sort_by_key(|&(leaf, _)| leaf);
    let has_single_votes = votes.iter().map(|&(leaf, _)| leaf).eq(0..leaves);
    let starts =
        (0..=leaves).map(|leaf| votes.partition_point(|&(other, _)| other < leaf)).collect();
    let votes = votes.into_iter().map(|(_, vote)| vote).collect();
    Ok(Trees {
        forest,
        starts,
        votes,
        has_single_votes,
        targets,
        aggregate: Aggregate::Sum,
        bases: Vec::new(),
    })
}

/// Reads the older form, in which a tree's id and a node's id identify each node. `prefix` starts
/// the names of the attributes that list the votes.
fn by_ids(attributes: &mut Attributes, prefix: &str, targets: usize) -> Result<Trees> {
    let modes = attributes.require::<Vec<String>>("nodes_modes")?;
    let nodes = Nodes::new(attributes, modes.len(), &["nodes_values", "nodes_values_as_tensor"])?;
    let mut ids = |name: &str, len| {
        let list = attributes.take_or(name, Vec::<i64>::new())?;
        lists::ensure_len(name, list.len(), len).map(|()| list)
    };
    let tree_ids = ids("nodes_treeids", modes.len())?;
    let node_ids = ids("nodes_nodeids", modes.len())?;
    let children =
        [ids("nodes_falsenodeids", modes.len())?, ids("nodes_truenodeids", modes.len())?];

    let (mut nodes_by_id, mut seen, mut roots) = (HashMap::new(), HashSet::new(), Vec::new());
    let mut leaves = 0;
    for (node, mode) in modes.iter().enumerate() {
        let next = if mode == "LEAF" { Next::Leaf(leaves) } else { Next::Branch(node - leaves) };
        leaves += usize::from(mode == "LEAF");
        let (tree, id) = (tree_ids[node], node_ids[node]);
        ensure!(
            nodes_by_id.insert((tree, id), next).is_none(),
            InvalidModel,
            "tree {tree} has two nodes {id}"
        );
        if seen.insert(tree) {
            roots.push(next);
        }
    }
    let resolve = |tree, id| {
        let found = nodes_by_id.get(&(tree, id)).copied();
        found.ok_or_else(|| error!(InvalidModel, "tree {tree} has no node {id}"))
    };
    let mut branches = Vec::new();
    for (node, mode) in modes.iter().enumerate().filter(|(_, mode)| *mode != "LEAF") {
        let Some(&(_, test)) = TESTS.iter().find(|(name, _)| name == mode) else {
            bail!(Unsupported, "with the mode {mode:?}")
        };
        let next = [
            resolve(tree_ids[node], children[0][node])?,
            resolve(tree_ids[node], children[1][node])?,
        ];
        branches.push(nodes.branch(node, test, next));
    }

    let [weights, tensor, target_ids, tree_ids, node_ids] =
        ["weights", "weights_as_tensor", "ids", "treeids", "nodeids"]
            .map(|name| format!("{prefix}_{name}"));
    let weights = lists::numbers(attributes, &[&weights, &tensor])?;
    let [target_ids, tree_ids, node_ids] =
        [target_ids, tree_ids, node_ids].map(|name| lists::sizes(attributes, &name, weights.len()));
    let mut votes = Vec::new();
    for (((tree, id), target), weight) in
        tree_ids?.into_iter().zip(node_ids?).zip(target_ids?).zip(weights)
    {
        // Old converters list weights for branches too, where no descent ends.
        if let Next::Leaf(leaf) = resolve(tree as i64, id as i64)? {
            votes.push((leaf, Vote { target, weight }));
        }
    }
    let bases = lists::numbers(attributes, &["base_values", "base_values_as_tensor"])?;
    ensure!(
        bases.len() <= targets,
        InvalidModel,
        "it has {} `base_values` for {targets} targets",
        bases.len()
    );
    Ok(Trees { bases, ..trees(Forest::new(&branches, leaves, &roots)?, leaves, votes, targets)? })
}

pub fn regressor(attributes: &mut Attributes) -> Result<TreeEnsemble> {
    let targets = rules::size("n_targets", attributes.require("n_targets")?)?;
    let aggregate = match attributes.take::<String>("aggregate_function")?.as_deref() {
        None | Some("SUM") => Aggregate::Sum,
        Some("AVERAGE") => Aggregate::Average,
        Some("MIN") => Aggregate::Min,
        Some("MAX") => Aggregate::Max,
        Some(other) => bail!(InvalidModel, "`aggregate_function` can't be {other:?}"),
    };
    let trees = Shared::new(Trees { aggregate, ..by_ids(attributes, "target", targets)? });
    Ok(TreeEnsemble { trees, transform: Transform::new(attributes)?, task: Task::Regression })
}

pub fn classifier(attributes: &mut Attributes) -> Result<TreeEnsemble> {
    let labels = lists::required(attributes, &["classlabels_int64s", "classlabels_strings"])?;
    let mut trees = by_ids(attributes, "class", lists::len(&labels))?;
    let decision = reduce_to_one_score(&mut trees).unwrap_or(Decision::Best);
    let task = Task::Classification { labels, decision };
    Ok(TreeEnsemble { trees: Shared::new(trees), transform: Transform::new(attributes)?, task })
}

/// With two classes, converters have all leaves vote for one id, and mean the second class by it.
/// Votes that are never negative are taken for its probability, and others for a margin.
fn reduce_to_one_score(trees: &mut Trees) -> Option<Decision> {
    let class = trees.votes.first()?.target;
    (trees.targets == 2 && trees.votes.iter().all(|vote| vote.target == class)).then_some(())?;
    let is_probability = trees.votes.iter().all(|vote| vote.weight >= 0.0);
    let (threshold, opposite) =
        if is_probability { (0.5, Opposite::Complement) } else { (0.0, Opposite::Negation) };
    let columns = match (class, trees.bases.len()) {
        (0, 2) => Columns::ScoreThenZero,
        (0, _) => Columns::Opposed(opposite),
        (_, 2) => return None,
        _ => Columns::ZeroThenScore,
    };
    trees.bases.truncate(1 - class);
    trees.votes.iter_mut().for_each(|vote| vote.target = 0);
    trees.targets = 1;
    Some(Decision::Above { threshold, columns })
}

/// Reads the newer form, in which branches and leaves are identified by their positions.
pub fn ensemble(attributes: &mut Attributes) -> Result<TreeEnsemble> {
    let modes = lists::numbers(attributes, &["nodes_modes"])?;
    let nodes = Nodes::new(attributes, modes.len(), &["nodes_splits"])?;
    let mut side = |ids, flags| -> Result<Vec<Next>> {
        let ids = lists::sizes(attributes, ids, modes.len())?;
        let flags = lists::sizes(attributes, flags, modes.len())?;
        let next = |(id, is_leaf)| if is_leaf == 0 { Next::Branch(id) } else { Next::Leaf(id) };
        Ok(ids.into_iter().zip(flags).map(next).collect())
    };
    let failed = side("nodes_falsenodeids", "nodes_falseleafs")?;
    let passed = side("nodes_truenodeids", "nodes_trueleafs")?;
    let roots = attributes.require::<Vec<i64>>("tree_roots")?;
    let roots = roots.into_iter().map(|root| rules::size("tree_roots", root).map(Next::Branch));
    let roots = roots.collect::<Result<Vec<_>>>()?;
    let is_listed = |next: &Next| !matches!(*next, Next::Branch(branch) if branch >= modes.len());
    ensure!(
        [&failed, &passed, &roots].into_iter().flatten().all(is_listed),
        InvalidModel,
        "a tree leads to a node that doesn't exist"
    );

    let members = lists::numbers(attributes, &["membership_values"])?;
    let (mut sets, mut branches, mut added) =
        (members.split(|value| value.is_nan()), Vec::new(), Vec::new());
    for (node, &mode) in modes.iter().enumerate() {
        let next = [failed[node], passed[node]];
        branches.push(match (0..).zip(TESTS).find(|&(number, _)| mode == f64::from(number)) {
            Some((_, (_, test))) => nodes.branch(node, test, next),
            // A set becomes a chain of tests for equality. Nothing equals NaN, which ends it.
            None if mode == MEMBER => {
                let set = sets
                    .next()
                    .ok_or_else(|| error!(InvalidModel, "`membership_values` has too few sets"))?;
                let last = Branch { threshold: f64::NAN, ..nodes.branch(node, Test::Equal, next) };
                set.iter().fold(last, |later, &threshold| {
                    added.push(later);
                    let on_failure = Next::Branch(modes.len() + added.len() - 1);
                    Branch { threshold, next: [on_failure, next[1]], ..later }
                })
            }
            None => bail!(Unsupported, "with the mode {mode}"),
        });
    }
    branches.append(&mut added);

    let weights = lists::numbers(attributes, &["leaf_weights"])?;
    let leaves = weights.len();
    let target_ids = lists::sizes(attributes, "leaf_targetids", weights.len())?;
    let targets = match attributes.take("n_targets")? {
        Some(targets) => rules::size("n_targets", targets)?,
        None => target_ids.iter().max().map_or(1, |last| last.saturating_add(1)),
    };
    let votes = target_ids.into_iter().zip(weights).map(|(target, weight)| Vote { target, weight });
    let votes = votes.enumerate().collect();
    let aggregates = [Aggregate::Average, Aggregate::Sum, Aggregate::Min, Aggregate::Max];
    let aggregate = numbered(attributes, "aggregate_function", 1, &aggregates)?;
    use Transform::{Logistic, Probit, Softmax, SoftmaxZero};
    let transforms = [Transform::None, Softmax, Logistic, SoftmaxZero, Probit];
    let transform = numbered(attributes, "post_transform", 0, &transforms)?;
    let forest = Forest::new(&branches, leaves, &roots)?;
    let trees = Trees { aggregate, ..trees(forest, leaves, votes, targets)? };
    Ok(TreeEnsemble { trees: Shared::new(trees), transform, task: Task::Generic })
}

fn numbered<T: Copy>(
    attributes: &mut Attributes,
    name: &str,
    default: i64,
    choices: &[T],
) -> Result<T> {
    let number = rules::size(name, attributes.take_or(name, default)?)?;
    choices.get(number).copied().ok_or_else(|| error!(InvalidModel, "`{name}` can't be {number}"))
}
