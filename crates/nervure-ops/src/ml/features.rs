//! Choosing and joining columns.

use bevy_ecs::prelude::*;
use nervure_exec::{Size, sizes};
use nervure_graph::{Attributes, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types};
use nervure_tensor::{DType, Result, ensure, error};

use crate::indexing::look_up;
use crate::{emit, rules};

/// Takes the entries of its first input's last axis that its second names. A vector gives one row.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct ArrayFeatureExtractor;

impl Operator for ArrayFeatureExtractor {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (mut result, indices) = (node.input(0)?.clone(), rules::indices(node, 1)?);
        ensure!(result.dims.pop().is_some(), InvalidModel, "a scalar has no features");
        if result.dims.is_empty() {
            result.dims.push(Dim::Known(1));
        }
        result.dims.push(Dim::product(&indices.dims));
        Ok(result.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let last = node.optional(0)?.rank() - 1;
        if input == 0 {
            return (rows.axis < last).then_some(rows);
        }
        let later = Dim::product(&node.optional(1)?.dims[rows.axis + 1..]).known()?;
        Some(RowAxis { axis: last.max(1), inner: rows.inner * later })
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (table, indices) = (lowering.input(0)?, lowering.input(1)?);
        let last = table.rank() - 1;
        let indices = lowering.reshape(&indices, &sizes![indices.count()])?;
        let chosen = look_up(lowering, &table.swapped(0, last), &indices)?.swapped(0, last);
        let result = lowering.reshape(&chosen, &lowering.output_dims(0)?)?;
        lowering.set_output(0, result)
    }
}

/// Joins the rows of its inputs as `f32`, each cut or padded with zeros to a stated width.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct FeatureVectorizer {
    /// The width of each input.
    pub widths: Vec<usize>,
}

impl FeatureVectorizer {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        let widths = attributes.require::<Vec<i64>>("inputdimensions")?.into_iter();
        let widths = widths.map(|width| rules::size("inputdimensions", width));
        Ok(Self { widths: widths.collect::<Result<_>>()? })
    }
}

impl Operator for FeatureVectorizer {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        super::lists::ensure_len("inputdimensions", self.widths.len(), node.input_count())?;
        let mut rows = Dim::Unknown;
        for input in node.inputs() {
            let count = if input.rank() < 2 { &Dim::Known(1) } else { &input.dims[0] };
            rows = rows
                .merge(count)
                .ok_or_else(|| error!(InvalidModel, "{input} doesn't have {rows} rows"))?;
        }
        let width = self.widths.iter().fold(0usize, |sum, &width| sum.saturating_add(width));
        Ok(TensorType::new(DType::F32, [rows, width.into()]).into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rows.axis == 0 && node.optional(input)?.rank() >= 2).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (rows, mut parts) = (&lowering.output_dims(0)?[0], Vec::new());
        for (position, &width) in self.widths.iter().enumerate() {
            let input = emit::input_as(lowering, position, DType::F32)?;
            let given =
                input.dims()[usize::from(input.rank() >= 2)..].iter().product::<Size>().pin();
            let matrix = lowering.reshape(&input, &sizes![rows, given])?;
            parts.push(matrix.sliced(1, 0, width.min(given), 1));
            if width > given {
                parts.push(emit::filled(lowering, DType::F32, 0.0, &sizes![rows, width - given])?);
            }
        }
        let result = emit::concat(lowering, &parts, 1)?;
        lowering.set_output(0, result)
    }
}
