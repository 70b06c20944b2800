//! Gathering and scattering slices that tuples of indices name.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Dims, Evaluator, Lowering, Node, Operator, RowAxis, TensorType, Types, View,
};
use nervure_tensor::{DType, Result, Shape, ensure, error};

use super::places::{self, Merge};
use crate::{emit, rules};

/// Takes the slice of its first input that each tuple, along the last axis of its second, names.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct GatherNd {
    /// How many leading axes the two share, which the tuples skip.
    pub batch_axes: usize,
}

/// Copies its first input, and writes its third where [`GatherNd`] would read by its second.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct ScatterNd {
    merge: Merge,
}

impl GatherNd {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { batch_axes: rules::size("batch_dims", attributes.take_or("batch_dims", 0)?)? })
    }
}

impl ScatterNd {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { merge: Merge::new(attributes)? })
    }
}

/// The first axis of the data that lies within a slice, and the shape of all the slices together.
fn slices(node: &Node<'_>, batch_axes: usize) -> Result<Option<(usize, Dims)>> {
    let (data, indices) = (node.input(0)?, rules::indices(node, 1)?);
    let misfit = || error!(InvalidModel, "indices {indices} don't fit {data}");
    let (len, tuples) = indices.dims.split_last().ok_or_else(misfit)?;
    let Some(len) = len.known() else { return Ok(None) };
    let first = batch_axes.saturating_add(len);
    if batch_axes > tuples.len() || first > data.rank() {
        return Err(misfit());
    }
    let mut dims: Dims = tuples.iter().chain(&data.dims[first..]).cloned().collect();
    for (size, own) in dims.iter_mut().zip(&data.dims[..batch_axes]) {
        *size = size.merge(own).ok_or_else(misfit)?;
    }
    Ok(Some((first, dims)))
}

/// Tuples of indices into data of known sizes.
struct Tuples {
    /// The sizes of the axes that a tuple indexes.
    indexed: Shape,
    count: usize,
    per_batch: usize,
    /// How many elements a slice has.
    slice: usize,
    /// The shape of all the slices together.
    slices: Shape,
}

impl Tuples {
    fn new(data: &[usize], indices: &[usize], batch_axes: usize) -> Result<Self> {
        let misfit = || error!(InvalidInput, "indices {indices:?} don't fit {data:?}");
        let (&len, tuples) = indices.split_last().ok_or_else(misfit)?;
        let (batch, own) = tuples.split_at_checked(batch_axes).ok_or_else(misfit)?;
        let rest = data.strip_prefix(batch).and_then(|rest| rest.split_at_checked(len));
        let (indexed, slice) = rest.ok_or_else(misfit)?;
        Ok(Self {
            indexed: Shape::new(indexed)?,
            count: tuples.iter().product(),
            per_batch: own.iter().product(),
            slice: slice.iter().product(),
            slices: rules::joined(&[tuples, slice])?,
        })
    }

    /// Writes which slice each tuple names.
    fn locate(&self, indices: &[i64], places: &mut [i64]) -> Result<()> {
        for (tuple, place) in places[..self.count].iter_mut().enumerate() {
            let mut steps = indices[tuple * self.indexed.len()..].iter().zip(&*self.indexed);
            let deeper = |place, (&index, &size)| Ok(place * size + places::resolve(index, size)?);
            *place = steps.try_fold(tuple / self.per_batch, deeper)? as i64;
        }
        Ok(())
    }
}

/// Which slice each tuple names, and how many elements a slice has.
fn locate(
    lowering: &mut Lowering<'_>,
    shape: &[usize],
    batch_axes: usize,
) -> Result<(View, usize)> {
    let indices =
        emit::indices(lowering, 1).and_then(|own| emit::dense_as(lowering, &own, DType::I64))?;
    let tuples = Tuples::new(shape, indices.shape(), batch_axes)?;
    let (result, slice) = (lowering.buffer(DType::I64, &[tuples.count])?, tuples.slice);
    lowering.step("locate", 16 * indices.elements(), [&indices], [&result], move |io| {
        tuples.locate(io.input(0), io.output(0))
    });
    Ok((result, slice))
}

impl Operator for GatherNd {
    fn name(&self) -> &str {
        "GatherND"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dtype = node.input(0)?.dtype;
        Ok(slices(node, self.batch_axes)?
            .map(|(_, dims)| TensorType { dtype, dims })
            .into_iter()
            .collect())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        let ((first, _), tuples) =
            (slices(node, self.batch_axes).ok()??, node.optional(1)?.rank() - 1);
        match position {
            0 if rows.axis < self.batch_axes => Some(rows),
            0 => Some(rows.at(tuples + rows.axis.checked_sub(first)?)),
            _ => (rows.axis < tuples).then_some(rows),
        }
    }

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        let batch_axes = self.batch_axes;
        Some(Box::new(move |operands, results, scratch| {
            let data = operands.tensor(0)?;
            let tuples = Tuples::new(data.shape(), operands.tensor(1)?.shape(), batch_axes)?;
            let (indices, places) = places::room_to_locate(operands, results, scratch, 1)?;
            tuples.locate(indices, places)?;
            places::gather_now(data, tuples.slice, &places[..tuples.count], &tuples.slices, results)
        }))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (data, shape) = (lowering.input(0)?, lowering.output_shape(0)?);
        let (places, slice) = locate(lowering, data.shape(), self.batch_axes)?;
        let result = places::gather(lowering, &data, slice, &places, &shape)?;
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

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        let ((first, dims), tuples) = (slices(node, 0).ok()??, node.optional(1)?.rank() - 1);
        (node.optional(2)?.dims == dims).then_some(())?;
        match position {
            0 => (rows.axis >= first).then_some(rows),
            1 => None,
            _ => Some(rows.at(first + rows.axis.checked_sub(tuples)?)),
        }
    }

    fn computes_in_f32(&self) -> bool {
        self.merge != Merge::Replace
    }

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        Some(places::scatterer(self.merge, |[data, given, updates], indices, places| {
            let tuples = Tuples::new(data, given, 0)?;
            ensure!(
                *updates == *tuples.slices,
                InvalidInput,
                "indices {given:?} and updates {updates:?} don't fit {data:?}"
            );
            tuples.locate(indices, places).map(|()| tuples.count)
        }))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (data, updates) = (lowering.input(0)?, lowering.input(2)?);
        let (places, _) = locate(lowering, data.shape(), 0)?;
        let result = places::scatter(lowering, &data, &places, &updates, self.merge)?;
        lowering.set_output(0, result)
    }
}
