//! Gathering and scattering slices that tuples of indices name.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes, Size};
use nervure_graph::{Attributes, Dims, Lowering, Node, Operator, RowAxis, TensorType, Types, View};
use nervure_tensor::{DType, Result, error};

use super::offsets::{self, ScatterMode};
use crate::rules::PerAxis;
use crate::{emit, rules};

/// Takes the slice of its first input that each tuple, along the last axis of its second, names.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct GatherNd {
    /// How many leading axes the two share, which the tuples skip.
    pub batch_axes: usize,
}

/// Copies its first input, and writes its third where `GatherND` would read by its second.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct ScatterNd {
    merge: ScatterMode,
}

impl GatherNd {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { batch_axes: rules::size("batch_dims", attributes.take_or("batch_dims", 0)?)? })
    }
}

impl ScatterNd {
    /// Whether it combines each update with what was there.
    pub fn reduces(&self) -> bool {
        self.merge != ScatterMode::Replace
    }

    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { merge: ScatterMode::new(attributes)? })
    }
}

/// The first axis of the data that lies within a slice, and the shape of all the slices together.
fn slices(node: &Node<'_>, batch_axes: usize) -> Result<Option<(usize, Dims)>> {
    let (data, indices) = (node.input(0)?, rules::indices(node, 1)?);
    let mismatch = || error!(InvalidModel, "indices {indices} don't fit {data}");
    let (len, tuples) = indices.dims.split_last().ok_or_else(mismatch)?;
    let Some(len) = len.known() else { return Ok(None) };
    let first = batch_axes.saturating_add(len);
    if batch_axes > tuples.len() || first > data.rank() {
        return Err(mismatch());
    }
    let mut dims: Dims = tuples.iter().chain(&data.dims[first..]).cloned().collect();
    for (size, batch_size) in dims.iter_mut().zip(&data.dims[..batch_axes]) {
        *size = size.merge(batch_size).ok_or_else(mismatch)?;
    }
    Ok(Some((first, dims)))
}

/// Which slice of the data each tuple names, and how many elements a slice has.
fn locate(lowering: &mut Lowering<'_>, data: &View, batch_axes: usize) -> Result<(View, Size)> {
    let indices = emit::input_as(lowering, 1, DType::I64)?;
    let (len, tuples) = indices.dims().split_last().expect("inference checked the indices");
    let (indexed, slice) = data.dims()[batch_axes..].split_at(len.pin());
    let result = lowering.buffer(DType::I64, tuples)?;
    let resize = move |shapes: &Shapes<'_>, _| {
        let indexed = PerAxis::from_iter(shapes.sizes().map(|size| size as usize));
        let per_batch = shapes.output(0).shape[batch_axes..].iter().product::<usize>();
        Ok(((indexed, per_batch), Needs::whole(16 * shapes.input(0).elements())))
    };
    let (inputs, outputs) = ([&indices], [&result]);
    lowering.open_step("locate", inputs, outputs, indexed, resize, |(indexed, per_batch), io| {
        let indices = io.input::<i64>(0);
        for (tuple, offset) in io.output::<i64>(0).iter_mut().enumerate() {
            let mut steps = indices[tuple * indexed.len()..].iter().zip(indexed);
            let deeper = |offset, (&index, &size)| {
                offsets::resolve(index, size).map(|at| offset * size + at)
            };
            *offset = steps.try_fold(tuple / per_batch, deeper)? as i64;
        }
        Ok(())
    });
    Ok((result, slice.iter().product()))
}

impl Operator for GatherNd {
    fn name(&self) -> &str {
        "GatherND"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dtype = node.input(0)?.dtype;
        let slices = slices(node, self.batch_axes)?;
        Ok(Types::from_iter(slices.map(|(_, dims)| TensorType { dtype, dims })))
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let (first, _) = slices(node, self.batch_axes).ok()??;
        let tuples = node.optional(1)?.rank() - 1;
        match input {
            0 if rows.axis < self.batch_axes => Some(rows),
            0 => Some(rows.at(tuples + rows.axis.checked_sub(first)?)),
            _ => (rows.axis < tuples).then_some(rows),
        }
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (data, shape) = (lowering.input(0)?, lowering.output_dims(0)?);
        let (offsets, slice) = locate(lowering, &data, self.batch_axes)?;
        let result = offsets::gather(lowering, &data, &slice, &offsets, &shape)?;
        lowering.set_output(0, result)
    }
}

impl Operator for ScatterNd {
    fn name(&self) -> &str {
        "ScatterND"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        rules::same_dtype([node.input(0)?, node.input(2)?])?;
        if let Some((_, dims)) = slices(node, 0)? {
            rules::fit_all(node, 2, &dims)?;
        }
        Ok(node.input(0)?.clone().into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let ((first, dims), tuples) = (slices(node, 0).ok()??, node.optional(1)?.rank() - 1);
        (node.optional(2)?.dims == dims).then_some(())?;
        match input {
            0 => (rows.axis >= first).then_some(rows),
            1 => None,
            _ => Some(rows.at(first + rows.axis.checked_sub(tuples)?)),
        }
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (data, updates) = (lowering.input(0)?, lowering.input(2)?);
        let (offsets, _) = locate(lowering, &data, 0)?;
        let result = offsets::scatter(lowering, &data, &offsets, &updates, self.merge)?;
        lowering.set_output(0, result)
    }
}
