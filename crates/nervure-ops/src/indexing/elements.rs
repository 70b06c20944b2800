//! Gathering and scattering single elements along one axis.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes, Size};
use nervure_graph::{
    Attributes, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types, View, Work,
};
use nervure_tensor::{DType, Result, Shape, ensure};

use super::offsets::{self, ScatterMode};
use crate::rules::PerAxis;
use crate::{emit, rules};

/// Takes one element of its first input for each index. The index gives the position along `axis`,
/// and its own position in the second input gives the rest.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct GatherElements {
    /// The axis. A negative one counts from the end, as does a negative index.
    pub axis: i64,
}

/// Copies its first input, and writes its third where `GatherElements` would read by its second.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct ScatterElements {
    /// The axis. A negative one counts from the end, as does a negative index.
    pub axis: i64,
    merge: ScatterMode,
}

impl GatherElements {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { axis: attributes.take_or("axis", 0)? })
    }
}

impl ScatterElements {
    /// Whether it combines each update with what was there.
    pub fn reduces(&self) -> bool {
        self.merge != ScatterMode::Replace
    }

    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { axis: attributes.take_or("axis", 0)?, merge: ScatterMode::new(attributes)? })
    }
}

/// Checks the data against the indices, and resolves the axis.
fn checked_axis(node: &Node<'_>, axis: i64) -> Result<usize> {
    let (data, indices) = (node.input(0)?, rules::indices(node, 1)?);
    let axis = rules::axis(axis, data.rank())?;
    let is_inside = |at: usize| at == axis || rules::at_most(&indices.dims[at], &data.dims[at]);
    let fits = data.rank() == indices.rank() && (0..data.rank()).all(is_inside);
    ensure!(fits, InvalidModel, "indices {indices} don't fit {data}");
    Ok(axis)
}

/// Whether the rows are on another axis than the indexed one, in both the data and the indices.
fn rows_pair_up(node: &Node<'_>, axis: usize, rows: RowAxis) -> bool {
    let size = |position| node.optional(position).map(|ty| &ty.dims[rows.axis]);
    // Two sizes that aren't known needn't be equal.
    rows.axis != axis && size(0) == size(1) && size(0) != Some(&Dim::Unknown)
}

/// The offset of each index in dense data of `shape`, counted in entries, and the length of an
/// entry. That is usually one element, but graph networks repeat an index along a whole row, which
/// then counts as one entry.
fn offsets_along(
    lowering: &mut Lowering<'_>,
    shape: &[Size],
    indices: &View,
    axis: usize,
) -> Result<(View, Size)> {
    let is_repeated = |&other: &usize| {
        let len = &indices.dims()[other];
        indices.open_strides()[other] == 0
            && *len == shape[other]
            && len.known().is_some_and(|len| len > 0)
    };
    let repeated = (axis + 1..shape.len()).rev().take_while(is_repeated);
    let indices = repeated.fold(indices.clone(), |indices, other| indices.at(other, 0));
    let (shape, entry) = shape.split_at(indices.rank());
    let indices = emit::dense_as(lowering, &indices, DType::I64)?;
    let result = lowering.buffer(DType::I64, indices.dims())?;
    let resize = |shapes: &Shapes<'_>, _| {
        let sizes = PerAxis::from_iter(shapes.sizes().map(|size| size as usize));
        Ok(((sizes, shapes.input(0).shape), Needs::whole(Work::PerElement(16))))
    };
    lowering.open_step(
        "locate",
        [&indices],
        [&result],
        shape,
        resize,
        move |(sizes, counts), io| locate([sizes, counts], axis, io.input(0), io.output(0)),
    );
    Ok((result, entry.iter().product()))
}

/// The loop of [`offsets_along`]. `sizes` is the shape of the data, and `counts` that of the
/// indices.
fn locate(
    [sizes, counts]: [&[usize]; 2],
    axis: usize,
    indices: &[i64],
    offsets: &mut [i64],
) -> Result<()> {
    let (last, stride) = (sizes.len() - 1, sizes[axis + 1..].iter().product::<usize>());
    let (len, step, mut at) = (counts[last].max(1), usize::from(axis < last), [0; Shape::MAX_RANK]);
    for (indices, offsets) in indices.chunks(len).zip(offsets.chunks_mut(len)) {
        let deeper =
            |start, other: usize| start * sizes[other] + if other == axis { 0 } else { at[other] };
        let start = (0..=last).fold(0, deeper);
        for (i, (&index, offset)) in indices.iter().zip(offsets).enumerate() {
            *offset = (start + i * step + offsets::resolve(index, sizes[axis])? * stride) as i64;
        }
        for (at, &count) in at.iter_mut().zip(&counts[..last]).rev() {
            *at = if *at + 1 < count { *at + 1 } else { 0 };
            if *at > 0 {
                break;
            }
        }
    }
    Ok(())
}

/// Lowers a [`GatherElements`] of two views.
pub fn gather_along(
    lowering: &mut Lowering<'_>,
    data: &View,
    indices: &View,
    axis: usize,
) -> Result<View> {
    let (offsets, entry) = offsets_along(lowering, data.dims(), indices, axis)?;
    offsets::gather(lowering, data, &entry, &offsets, indices.dims())
}

impl Operator for GatherElements {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        checked_axis(node, self.axis)?;
        Ok(TensorType { dtype: node.input(0)?.dtype, dims: node.input(1)?.dims.clone() }.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let axis = checked_axis(node, self.axis).ok()?;
        (rows_pair_up(node, axis, rows) || (input == 1 && rows.axis == axis)).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (data, indices, axis) =
            (lowering.input(0)?, lowering.input(1)?, checked_axis(&lowering.node(), self.axis)?);
        let result = gather_along(lowering, &data, &indices, axis)?;
        lowering.set_output(0, result)
    }
}

impl Operator for ScatterElements {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        checked_axis(node, self.axis)?;
        rules::same_dtype([node.input(0)?, node.input(2)?])?;
        rules::fit_all(node, 2, &node.input(1)?.dims)?;
        Ok(node.input(0)?.clone().into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let has_updates = node.optional(1)?.dims == node.optional(2)?.dims;
        (has_updates && rows_pair_up(node, checked_axis(node, self.axis).ok()?, rows))
            .then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (data, indices, updates) = (lowering.input(0)?, lowering.input(1)?, lowering.input(2)?);
        let axis = checked_axis(&lowering.node(), self.axis)?;
        let (offsets, _) = offsets_along(lowering, data.dims(), &indices, axis)?;
        let result = offsets::scatter(lowering, &data, &offsets, &updates, self.merge)?;
        lowering.set_output(0, result)
    }
}
