//! What a model has been compiled for.

use std::fmt;
use std::sync::Arc;

use nervure_compile::{Pattern, Specialisation};
use nervure_tensor::join;

use crate::{DType, Dim};

/// The types and shapes of a model's inputs, and the values of any that decide a shape.
///
/// If the model's rows are proved independent, their number is no part of it.
#[derive(Clone)]
pub struct Signature(pub(crate) Arc<Specialisation>);

impl Signature {
    /// The type and shape of each input. The row count is a size named `rows`.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (DType, Vec<Dim>)> {
        self.0.inputs().iter().map(parts)
    }

    /// The type and shape of each output.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (DType, Vec<Dim>)> {
        self.0.outputs().iter().map(parts)
    }

    /// Whether no row can affect another. Then the same plans serve any number of rows, and a row
    /// has the same bits in any batch.
    pub fn has_independent_rows(&self) -> bool {
        self.row_obstacle().is_none()
    }

    /// What prevents the proof that rows are independent, for people to read.
    pub fn row_obstacle(&self) -> Option<&str> {
        self.0.obstacle()
    }

    /// The working memory that one thread needs for the plans that have been compiled.
    pub fn arena_bytes(&self) -> usize {
        let plans = self.0.tile_sizes(usize::MAX).filter_map(|size| self.0.program().plan(size));
        plans.map(|plan| plan.arena_bytes()).max().unwrap_or(0)
    }

    /// The plan for the first tile of `rows` rows, if it has been compiled, as text for debugging.
    /// The form may change in any release.
    pub fn plan_text(&self, rows: usize) -> Option<String> {
        Some(self.0.program().plan(self.0.tile_sizes(rows).last()?)?.to_string())
    }
}

fn parts(pattern: &Pattern) -> (DType, Vec<Dim>) {
    (pattern.dtype(), pattern.to_type().dims.into_vec())
}

/// Shows `(f32[rows, 4]) -> (f32[rows, 2], i64[rows])`.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}) -> ({})", join(self.0.inputs()), join(self.0.outputs()))
    }
}

impl fmt::Debug for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
