//! Running an ensemble of decision trees.

use bevy_ecs::prelude::*;
use nervure_exec::{Io, sizes};
use nervure_graph::{Dim, Lowering, Node, Operator, RowAxis, TensorType, Types, View, Work};
use nervure_kernels::forest::Forest;
use nervure_kernels::pointwise::Binary;
use nervure_tensor::{DType, Result, Tensor, ensure};

use super::lists::{self, Shared};
use super::scores::{self, Opposite, Transform};
use crate::emit::Number;
use crate::{emit, rules};

/// Combines the leaves that each row reaches in some trees. A classifier gives the best label first.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct TreeEnsemble {
    pub(super) trees: Shared<Trees>,
    pub(super) transform: Transform,
    pub(super) task: Task,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    /// Scores in the type of the input.
    Generic,
    Regression,
    Classification {
        labels: Tensor,
        decision: Decision,
    },
}

/// How a classifier's scores give its class.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    /// The best among those that some leaf voted for.
    Best,
    /// There are two classes and one score, and the second class wins above a threshold.
    Above { threshold: f32, columns: Columns },
}

/// How that one score makes two columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Columns {
    Opposed(Opposite),
    ScoreThenZero,
    ZeroThenScore,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aggregate {
    Average,
    Sum,
    Min,
    Max,
}

/// What a leaf adds to one target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Vote {
    pub target: usize,
    pub weight: f64,
}

#[derive(PartialEq)]
pub struct Trees {
    pub forest: Forest,
    /// Where each leaf's votes start, and last where they all end.
    pub starts: Vec<usize>,
    pub votes: Vec<Vote>,
    /// Whether each leaf has exactly one vote, as in boosted trees.
    pub has_single_votes: bool,
    pub targets: usize,
    pub aggregate: Aggregate,
    /// What is added to each of the leading targets last.
    pub bases: Vec<f64>,
}

impl Trees {
    /// Scores some rows of `width` features, and marks the targets that have a vote or a base. Sums
    /// round as `round` does, since a class can hang on whether ten votes of 0.1 come to more than a
    /// half.
    fn score(&self, width: usize, io: &Io<'_>, round: impl Fn(f64) -> f64) {
        let (scores, voted, targets) = (io.output::<f64>(0), io.output::<u8>(1), self.targets);
        let (rows, shape, keys) = (io.input(0), [scores.len() / targets, width], io.output(2));
        scores.fill(0.0);
        voted.fill(0);
        if self.has_single_votes && matches!(self.aggregate, Aggregate::Average | Aggregate::Sum) {
            self.forest.descend(rows, shape, keys, |row, leaf| {
                let Vote { target, weight } = self.votes[leaf];
                let at = row * targets + target;
                (scores[at], voted[at]) = (round(scores[at] + weight), 1);
            });
        } else {
            self.forest.descend(rows, shape, keys, |row, leaf| {
                for &Vote { target, weight } in
                    &self.votes[self.starts[leaf]..self.starts[leaf + 1]]
                {
                    let at = row * targets + target;
                    let is_first = std::mem::replace(&mut voted[at], 1) == 0;
                    scores[at] = round(match self.aggregate {
                        Aggregate::Average | Aggregate::Sum => scores[at] + weight,
                        _ if is_first => weight,
                        Aggregate::Min => f64::combine(Binary::Min, scores[at], weight),
                        Aggregate::Max => f64::combine(Binary::Max, scores[at], weight),
                    });
                }
            });
        }
        if self.aggregate == Aggregate::Average {
            let count = self.forest.trees().max(1) as f64;
            scores.iter_mut().for_each(|score| *score = round(*score / count));
        }
        for (scores, voted) in scores.chunks_mut(targets).zip(voted.chunks_mut(targets)) {
            for ((score, voted), base) in scores.iter_mut().zip(voted).zip(&self.bases) {
                (*score, *voted) = (round(*score + base), 1);
            }
        }
    }
}

impl TreeEnsemble {
    /// The scores before their transform, and which of them any leaf voted for.
    fn raw_scores(&self, lowering: &mut Lowering<'_>) -> Result<(View, View)> {
        let dtype = scores::precision(lowering.node().input(0)?.dtype);
        let trees = self.trees.clone();
        // Every feature and every threshold is exact in `f64`, so one table serves all types.
        let rows = scores::features(lowering, DType::F64)?;
        let (width, shape) = (rows.dims()[1].pin(), sizes![&rows.dims()[0], trees.targets]);
        let wide = lowering.buffer(DType::F64, &shape)?;
        let voted = lowering.buffer(DType::Bool, &shape)?;
        let count = trees.forest.trees();
        let work = Work::PerElement(512 * count / trees.targets.max(1));
        let block = rows.dims()[0].at_most(trees.forest.block_rows());
        let keys = lowering.buffer(DType::I64, &sizes![block, trees.forest.keys_per_row()])?;
        lowering.step(format!("{count} trees"), work, [&rows], [&wide, &voted, &keys], move |io| {
            match dtype {
                DType::F64 => trees.score(width, io, |x| x),
                _ => trees.score(width, io, |x| f64::from(x as f32)),
            }
            Ok(())
        });
        Ok((emit::cast(lowering, &wide, dtype)?, voted))
    }

    fn two_columns(
        &self,
        lowering: &mut Lowering<'_>,
        score: &View,
        columns: Columns,
    ) -> Result<View> {
        let zero = emit::filled(lowering, score.dtype(), 0.0, score.dims())?;
        let parts = match columns {
            Columns::Opposed(opposite) => {
                return self.transform.of_two_classes(lowering, score, opposite);
            }
            Columns::ScoreThenZero => [score.clone(), zero],
            Columns::ZeroThenScore => [zero, score.clone()],
        };
        let both = emit::concat(lowering, &parts, 1)?;
        self.transform.apply(lowering, &both)
    }

    fn score_type(&self, node: &Node<'_>) -> Result<DType> {
        if self.task == Task::Generic { rules::same_float(node.inputs()) } else { Ok(DType::F32) }
    }
}

impl Operator for TreeEnsemble {
    fn name(&self) -> &str {
        match self.task {
            Task::Generic => "TreeEnsemble",
            Task::Regression => "TreeEnsembleRegressor",
            Task::Classification { .. } => "TreeEnsembleClassifier",
        }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (rows, input, needed) =
            (scores::rows(node, Dim::Unknown)?, node.input(0)?, self.trees.forest.features());
        let fits = input.dims.last().and_then(Dim::known).is_none_or(|features| features >= needed);
        ensure!(fits, InvalidModel, "its trees read {needed} features, but its input is {input}");
        Ok(match &self.task {
            Task::Classification { labels, .. } => {
                scores::classifier_types(rows, labels, lists::len(labels))
            }
            _ => TensorType::new(self.score_type(node)?, [rows, self.trees.targets.into()]).into(),
        })
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        scores::row_axis(node, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (raw, voted) = self.raw_scores(lowering)?;
        let Task::Classification { labels, decision } = &self.task else {
            let result = self.transform.apply(lowering, &raw)?;
            return emit::set_converted(lowering, &result);
        };
        let (classes, result) = match *decision {
            Decision::Above { threshold, columns } => (
                scores::classes_above(lowering, &raw, threshold)?,
                self.two_columns(lowering, &raw, columns)?,
            ),
            Decision::Best => {
                let neg_infinity = emit::filled(lowering, raw.dtype(), f64::NEG_INFINITY, &[])?;
                let eligible = emit::select(lowering, [&voted, &raw, &neg_infinity], raw.dims())?;
                (scores::best_classes(lowering, &eligible)?, self.transform.apply(lowering, &raw)?)
            }
        };
        scores::set_classes(lowering, labels, &classes, &result)
    }
}
