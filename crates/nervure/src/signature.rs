//! What a model has been compiled for.

use std::fmt;
use std::sync::Arc;

use nervure_dispatch::{Form, InputPart, Pinned, Plans, PortSignature, Specialisation};
use nervure_tensor::join;

use crate::{DType, Dim, NodeLabel};

/// The types, ranks and fixed sizes of a model's inputs, and the values of any that decide a shape.
///
/// A size that the model leaves open is no part of it, unless [a node pins it](Self::pinned_axes).
#[derive(Clone)]
pub struct Signature(pub(crate) Arc<Specialisation>);

impl Signature {
    /// The type and shape of each input, and then of each variable. An open size has the model's
    /// name for it, or is `rows` if rows are independent along it.
    ///
    /// It is empty if the model depends on data throughout, and this one signature serves any inputs.
    pub fn inputs(&self) -> Vec<(DType, Vec<Dim>)> {
        types(&self.0.inputs)
    }

    /// The type and shape of each output, and then of each variable, unless the run depends on data.
    pub fn outputs(&self) -> Option<Vec<(DType, Vec<Dim>)>> {
        Some(types(self.0.plans()?.outputs()))
    }

    /// Whether no row can affect another. Then a row has the same bits in any batch.
    pub fn has_independent_rows(&self) -> bool {
        self.row_obstacle().is_none()
    }

    /// What prevents the proof that rows are independent, for people to read.
    pub fn row_obstacle(&self) -> Option<String> {
        match &self.0.form {
            Form::Planned(plans) => plans.row_obstacle().map(str::to_owned),
            Form::Scripted(script) => {
                Some(format!("{} depends on data", script.data_dependent_node))
            }
        }
    }

    /// The open axes that are fixed to one size in this signature, since a node needs that as a
    /// plain number. Each comes as the input's position, the axis, and the node.
    pub fn pinned_axes(&self) -> Vec<(usize, usize, &NodeLabel)> {
        let axes = self.0.pinned.iter().filter_map(|Pinned { source, node }| match source.part {
            InputPart::Axis(axis) => Some((source.port, axis, node)),
            InputPart::Element(_) => None,
        });
        axes.collect()
    }

    /// The first node whose shape or branch depends on data, if there is one. Then a run may compile
    /// and allocate when the data leads somewhere new. Otherwise no warm run ever does.
    pub fn data_dependent_node(&self) -> Option<&str> {
        Some(&self.0.script()?.data_dependent_node)
    }

    /// The working memory that one thread needs for `rows` rows, at the other sizes that it was compiled
    /// for, unless the run depends on data.
    pub fn arena_bytes(&self, rows: usize) -> Option<usize> {
        let (plans, size) = self.tile(rows)?;
        plans.arena_bytes(size).ok()
    }

    /// The plan for the first tile of such a run, as text for debugging. The form may change in any release.
    pub fn plan_text(&self, rows: usize) -> Option<String> {
        let (plans, size) = self.tile(rows)?;
        plans.set_tiles([size]).ok()?;
        plans.program().plan(size).map(ToString::to_string)
    }

    fn tile(&self, rows: usize) -> Option<(&Plans, usize)> {
        let plans = self.0.plans()?;
        Some((plans, plans.tile_sizes(plans.program(), rows).last()?))
    }
}

fn types(ports: &[PortSignature]) -> Vec<(DType, Vec<Dim>)> {
    ports.iter().map(|port| (port.dtype(), port.to_type().dims.into_vec())).collect()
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
