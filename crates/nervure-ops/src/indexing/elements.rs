//! Gathering and scattering single elements along one axis.

use bevy_ecs::prelude::*;
use bytemuck::Pod;
use nervure_exec::{Io, Needs, Shapes, Size};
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

/// Drops the trailing axes along which indices repeat. An index usually names one element, but
/// graph networks repeat it along a whole row of data of `shape`, which then counts as one entry.
fn without_repeats(shape: &[Size], indices: &View, axis: usize) -> View {
    let is_repeated = |&other: &usize| {
        let len = &indices.dims()[other];
        indices.open_strides()[other] == 0
            && *len == shape[other]
            && len.known().is_some_and(|len| len > 0)
    };
    let repeated = (axis + 1..shape.len()).rev().take_while(is_repeated);
    repeated.fold(indices.clone(), |indices, other| indices.at(other, 0))
}

/// The offset of each index in dense data of `shape`, counted in entries, and the length of an
/// entry.
fn offsets_along(
    lowering: &mut Lowering<'_>,
    shape: &[Size],
    indices: &View,
    axis: usize,
) -> Result<(View, Size)> {
    let indices = without_repeats(shape, indices, axis);
    let (shape, entry) = shape.split_at(indices.rank());
    let indices = emit::dense_as(lowering, &indices, DType::I64)?;
    let result = lowering.buffer(DType::I64, indices.dims())?;
    lowering.open_step(
        "locate",
        [&indices],
        [&result],
        shape,
        Lookup::resize,
        move |lookup, io| {
            lookup.run(axis, io.input(0), io.output(0), |row, indices, target| {
                row.map(indices, target, |offset| offset as i64)
            })
        },
    );
    Ok((result, entry.iter().product()))
}

/// The shapes of a step whose first input is the indices, and whose extra sizes are the data's.
struct Lookup {
    sizes: PerAxis<usize>,
    counts: PerAxis<usize>,
}

impl Lookup {
    fn resize(shapes: &Shapes<'_>, _: Option<Self>) -> Result<(Self, Needs)> {
        let sizes = shapes.sizes().map(|size| size as usize).collect();
        let counts = shapes.input(0).shape.into_iter().collect();
        Ok((Self { sizes, counts }, Needs::whole(Work::PerElement(16))))
    }

    /// Visits each row of the indices and of the target, with where the row's elements are in the data.
    fn run<T>(
        &self,
        axis: usize,
        indices: &[i64],
        target: &mut [T],
        visit: impl Fn(Row, &[i64], &mut [T]) -> Result<()>,
    ) -> Result<()> {
        let (sizes, counts) = (&self.sizes[..], &self.counts[..]);
        let (last, stride) = (sizes.len() - 1, sizes[axis + 1..].iter().product::<usize>());
        let (len, step, mut at) =
            (counts[last].max(1), usize::from(axis < last), [0; Shape::MAX_RANK]);
        let entries = sizes[axis];
        for (indices, target) in indices.chunks(len).zip(target.chunks_mut(len)) {
            let deeper = |start, other: usize| {
                start * sizes[other] + if other == axis { 0 } else { at[other] }
            };
            visit(
                Row { start: (0..=last).fold(0, deeper), step, stride, entries },
                indices,
                target,
            )?;
            for (at, &count) in at.iter_mut().zip(&counts[..last]).rev() {
                *at = if *at + 1 < count { *at + 1 } else { 0 };
                if *at > 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Gathers from the step's second input.
    fn gather<T: Pod>(&self, axis: usize, io: &Io<'_>) -> Result<()> {
        let data = io.input::<T>(1);
        self.run(axis, io.input(0), io.output(0), |row, indices, target| match row.step {
            0 => {
                let line = &data[row.start..][..row.entries];
                Row::along(line.len()).map(indices, target, |offset| line[offset])
            }
            _ => row.map(indices, target, |offset| data[offset]),
        })
    }
}

/// Index number `i` of a row names the element at `start + i * step + index * stride`.
#[derive(Clone, Copy)]
struct Row {
    start: usize,
    step: usize,
    stride: usize,
    entries: usize,
}

impl Row {
    /// A row whose indices are offsets.
    fn along(entries: usize) -> Self {
        Self { start: 0, step: 0, stride: 1, entries }
    }

    /// Writes a function of each index's offset.
    #[inline(always)]
    fn map<T>(self, indices: &[i64], target: &mut [T], read: impl Fn(usize) -> T) -> Result<()> {
        for (i, (&index, result)) in indices.iter().zip(target).enumerate() {
            // Nearly every index is in range as it stands, which takes one comparison to see.
            *result = if index.cast_unsigned() < self.entries as u64 {
                read(self.start + i * self.step + index as usize * self.stride)
            } else {
                read(self.resolve(i, index)?)
            };
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn resolve(self, i: usize, index: i64) -> Result<usize> {
        Ok(self.start + i * self.step + offsets::resolve(index, self.entries)? * self.stride)
    }
}

/// Lowers a [`GatherElements`] of two views.
pub fn gather_along(
    lowering: &mut Lowering<'_>,
    data: &View,
    indices: &View,
    axis: usize,
) -> Result<View> {
    let is_single = without_repeats(data.dims(), indices, axis).rank() == indices.rank();
    let gather = match data.dtype().size() {
        4 if is_single => Lookup::gather::<u32>,
        8 if is_single => Lookup::gather::<u64>,
        _ => {
            let (offsets, entry) = offsets_along(lowering, data.dims(), indices, axis)?;
            return offsets::gather(lowering, data, &entry, &offsets, indices.dims());
        }
    };
    let inputs = [emit::dense_as(lowering, indices, DType::I64)?, lowering.dense(data)?];
    let result = lowering.buffer(data.dtype(), indices.dims())?;
    let run = move |lookup: &Lookup, io: &Io<'_>| gather(lookup, axis, io);
    lowering.open_step("gather", &inputs, [&result], data.dims(), Lookup::resize, run);
    Ok(result)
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
