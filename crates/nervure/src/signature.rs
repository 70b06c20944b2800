//! What a model has been compiled for.

use std::fmt;
use std::sync::Arc;

use nervure_compile::{Form, Pattern, Specialisation};
use nervure_tensor::join;

use crate::{DType, Dim};

/// The types and shapes of a model's inputs, and the values of any that decide a shape.
///
/// If the model's rows are proved independent, their number is no part of it.
#[derive(Clone)]
pub struct Signature(pub(crate) Arc<Specialisation>);

impl Signature {
    /// The type and shape of each input, and then of each variable. The row count is a size named
    /// `rows`.
    ///
    /// It is empty if the model depends on data throughout, and this one signature serves any inputs.
    pub fn inputs(&self) -> Vec<(DType, Vec<Dim>)> {
        parts(&self.0.inputs)
    }

    /// The type and shape of each output, and then of each variable, unless the run depends on data.
    pub fn outputs(&self) -> Option<Vec<(DType, Vec<Dim>)>> {
        Some(parts(self.0.plans()?.outputs()))
    }

    /// Whether no row can affect another. Then the same plans serve any number of rows, and a row
    /// has the same bits in any batch.
    pub fn has_independent_rows(&self) -> bool {
        self.row_obstacle().is_none()
    }

    /// What prevents the proof that rows are independent, for people to read.
    pub fn row_obstacle(&self) -> Option<String> {
        match &self.0.form {
            Form::Planned(plans) => plans.obstacle().map(str::to_owned),
            Form::Scripted(script) => Some(format!("{} depends on data", script.obstacle)),
        }
    }

    /// The first node whose shape or branch depends on data, if there is one. Then a run may compile
    /// and allocate when the data leads somewhere new. Otherwise no warm run ever does.
    pub fn data_dependent_node(&self) -> Option<&str> {
        if let Form::Scripted(script) = &self.0.form { Some(&script.obstacle) } else { None }
    }

    /// The working memory that one thread needs for `rows` rows, if that is planned and compiled.
    pub fn arena_bytes(&self, rows: usize) -> Option<usize> {
        self.plan(rows).map(nervure_exec::Plan::arena_bytes)
    }

    /// The plan for the first tile of `rows` rows, if it has been compiled, as text for debugging.
    /// The form may change in any release.
    pub fn plan_text(&self, rows: usize) -> Option<String> {
        self.plan(rows).map(ToString::to_string)
    }

    fn plan(&self, rows: usize) -> Option<&nervure_exec::Plan> {
        let plans = self.0.plans()?;
        plans.program().plan(plans.tile_sizes(rows).last()?)
    }
}

fn parts(patterns: &[Pattern]) -> Vec<(DType, Vec<Dim>)> {
    patterns.iter().map(|pattern| (pattern.dtype(), pattern.to_type().dims.into_vec())).collect()
}

/// Shows `(f32[rows, 4]) -> (f32[rows, 2], i64[rows])`.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs = join(&self.0.inputs);
        match self.0.plans() {
            Some(plans) => write!(f, "({inputs}) -> ({})", join(plans.outputs())),
            None => write!(f, "({}) -> ?", if inputs.is_empty() { ".." } else { &inputs }),
        }
    }
}

impl fmt::Debug for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
