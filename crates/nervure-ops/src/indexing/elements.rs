//! Gathering and scattering single elements along one axis.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes, Size};
use nervure_graph::{
    Attributes, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types, View, Work,
};
use nervure_tensor::{DType, Result, Shape, ensure};

use super::offsets::{self, Merge};
use crate::rules::PerAxis;
use crate::{emit, rules};

/// For each index, takes the element of its first input that lies there along an axis, and where
/// the index itself lies along the others.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct GatherElements {
    /// The axis. A negative one counts from the end, as does a negative index.
    pub axis: i64,
}

/// Copies its first input, and writes its third where [`GatherElements`] would read by its second.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct ScatterElements {
    /// The axis. A negative one counts from the end, as does a negative index.
    pub axis: i64,
    merge: Merge,
}

impl GatherElements {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { axis: attributes.take_or("axis", 0)? })
    }
}

impl ScatterElements {
    /// Whether it combines each update with what was there.
    pub fn reduces(&self) -> bool {
        self.merge != Merge::Replace
    }

    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { axis: attributes.take_or("axis", 0)?, merge: Merge::new(attributes)? })
    }
}

/// Checks the data against the indices, and resolves the axis.
fn checked_axis(node: &Node<'_>, axis: i64) -> Result<usize> {
    let (data, indices) = (node.input(0)?, rules::indices(node, 1)?);
    let axis = rules::axis(axis, data.rank())?;
    let fits = |(own, (size, count)): (usize, (&Dim, &Dim))| {
        own == axis
            || size.size().zip(count.size()).is_none_or(|(size, count)| size.must_reach(count))
    };
    let fits =
        data.rank() == indices.rank() && data.dims.iter().zip(&indices.dims).enumerate().all(fits);
    ensure!(fits, InvalidModel, "indices {indices} don't fit {data}");
    Ok(axis)
}

/// Whether rows lie across the indexed axis, and the data and the indices both have them.
fn rows_pair_up(node: &Node<'_>, axis: usize, rows: RowAxis) -> bool {
    let size = |position| node.optional(position).map(|ty| &ty.dims[rows.axis]);
    // Two sizes that aren't known needn't be equal.
    rows.axis != axis && size(0) == size(1) && size(0) != Some(&Dim::Unknown)
}

/// Where each index points in dense data of `shape`, and the elements of the entry that lies there. Graph
/// networks repeat each index along a whole row, which is then one entry.
fn places_along(
    lowering: &mut Lowering<'_>,
    shape: &[Size],
    indices: &View,
    axis: usize,
) -> Result<(View, Size)> {
    let is_repeated = |&own: &usize| {
        let len = &indices.dims()[own];
        indices.open_strides()[own] == 0
            && *len == shape[own]
            && len.known().is_some_and(|len| len > 0)
    };
    let repeated = (axis + 1..shape.len()).rev().take_while(is_repeated);
    let indices = repeated.fold(indices.clone(), |indices, own| indices.at(own, 0));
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

/// What [`places_along`] does, from the shapes of the data and of the indices.
fn locate(
    [sizes, counts]: [&[usize]; 2],
    axis: usize,
    indices: &[i64],
    places: &mut [i64],
) -> Result<()> {
    let (last, stride) = (sizes.len() - 1, sizes[axis + 1..].iter().product::<usize>());
    let (len, step, mut at) = (counts[last].max(1), usize::from(axis < last), [0; Shape::MAX_RANK]);
    for (indices, places) in indices.chunks(len).zip(places.chunks_mut(len)) {
        let deeper = |start, own: usize| start * sizes[own] + if own == axis { 0 } else { at[own] };
        let start = (0..=last).fold(0, deeper);
        for (i, (&index, place)) in indices.iter().zip(places).enumerate() {
            *place = (start + i * step + offsets::resolve(index, sizes[axis])? * stride) as i64;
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

/// What [`GatherElements`] gives.
pub fn gather_along(
    lowering: &mut Lowering<'_>,
    data: &View,
    indices: &View,
    axis: usize,
) -> Result<View> {
    let (places, entry) = places_along(lowering, data.dims(), indices, axis)?;
    offsets::gather(lowering, data, &entry, &places, indices.dims())
}

impl Operator for GatherElements {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        checked_axis(node, self.axis)?;
        Ok(TensorType { dtype: node.input(0)?.dtype, dims: node.input(1)?.dims.clone() }.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        let axis = checked_axis(node, self.axis).ok()?;
        (rows_pair_up(node, axis, rows) || (position == 1 && rows.axis == axis)).then_some(rows)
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
        let (places, _) = places_along(
            lowering,
            data.dims(),
            &indices,
            checked_axis(&lowering.node(), self.axis)?,
        )?;
        let result = offsets::scatter(lowering, &data, &places, &updates, self.merge)?;
        lowering.set_output(0, result)
    }
}
