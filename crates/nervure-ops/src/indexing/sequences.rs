//! Operators that reverse or overwrite steps of each sequence in a batch.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes};
use nervure_graph::{Attributes, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types, Work};
use nervure_tensor::{DType, Result, bail, ensure};

use super::offsets;
use crate::{emit, rules};

/// Reverses the leading steps of each sequence, as many as its second input lists for it.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct ReverseSequence {
    /// Whether the batch is axis 0 and time axis 1, rather than the other way round.
    pub batch_first: bool,
}

impl ReverseSequence {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        match (attributes.take_or("batch_axis", 1i64)?, attributes.take_or("time_axis", 0i64)?) {
            (0, 1) => Ok(Self { batch_first: true }),
            (1, 0) => Ok(Self { batch_first: false }),
            _ => {
                bail!(InvalidModel, "`batch_axis` and `time_axis` must be 0 and 1, in either order")
            }
        }
    }

    fn batch_axis(self) -> usize {
        usize::from(!self.batch_first)
    }
}

impl Operator for ReverseSequence {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (mut result, axis) = (node.input(0)?.clone(), self.batch_axis());
        ensure!(result.rank() >= 2, InvalidModel, "{result} isn't a batch of sequences");
        rules::indices(node, 1)?;
        [result.dims[axis]] = rules::fit(node, 1, [result.dims[axis].clone()])?;
        Ok(result.into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let axis = self.batch_axis();
        if position == 0 { (rows.axis != 1 - axis).then_some(rows) } else { Some(rows.at(axis)) }
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let data = lowering.input(0)?.swapped(0, self.batch_axis());
        let (leading, entry) = data.dims().split_at(2);
        let lengths = emit::input_as(lowering, 1, DType::I64)?;
        let offsets = lowering.buffer(DType::I64, leading)?;
        let resize =
            |shapes: &Shapes<'_>| Ok((shapes.output(0).last(), Needs::whole(Work::PerElement(8))));
        lowering.resizable_step("locate", [&lengths], [&offsets], resize, |&[steps], io| {
            for (row, (&length, offsets)) in
                io.input::<i64>(0).iter().zip(io.output::<i64>(0).chunks_mut(steps)).enumerate()
            {
                ensure!(
                    (0..=steps as i64).contains(&length),
                    InvalidInput,
                    "a sequence of {steps} steps can't have length {length}"
                );
                for (time, offset) in (0..).zip(offsets) {
                    *offset =
                        (row * steps) as i64 + if time < length { length - 1 - time } else { time };
                }
            }
            Ok(())
        });
        let result =
            offsets::gather(lowering, &data, &entry.iter().product(), &offsets, data.dims())?;
        lowering.set_output(0, result.swapped(0, self.batch_axis()))
    }
}

/// Copies a cache, and writes new steps into each of its sequences from an optional position on.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct TensorScatter {
    /// The axis of the steps, which isn't the first. A negative one counts from the end.
    pub axis: i64,
    /// Whether positions wrap around.
    pub circular: bool,
}

impl TensorScatter {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        let circular =
            rules::take_choice(attributes, "mode", &[("linear", false), ("circular", true)])?;
        Ok(Self { axis: attributes.take_or("axis", -2)?, circular })
    }

    fn resolve(self, rank: usize) -> Result<usize> {
        let axis = rules::axis(self.axis, rank)?;
        ensure!(axis > 0, InvalidModel, "the steps can't lie along the batch axis");
        Ok(axis)
    }

    /// Writes the offset of each new step. `room` is the cache's length, and `update` is the
    /// update's shape up to and including the axis of the steps.
    fn locate(
        self,
        room: i64,
        update: &[usize],
        starts: &[i64],
        offsets: &mut [i64],
    ) -> Result<()> {
        let axis = update.len() - 1;
        let (steps, per_row) = (update[axis], update[1..axis].iter().product::<usize>());
        for (line, offsets) in offsets.chunks_mut(steps.max(1)).enumerate() {
            let start = starts[line / per_row];
            let fits = start >= 0 && (self.circular || start <= room - steps as i64);
            ensure!(
                fits,
                InvalidInput,
                "{steps} steps from {start} on don't fit a cache of {room}"
            );
            for (time, offset) in (start % room..).zip(offsets) {
                *offset = line as i64 * room + time % room;
            }
        }
        Ok(())
    }
}

impl Operator for TensorScatter {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (cache, update, axis) =
            (node.input(0)?, node.input(1)?, self.resolve(node.input(0)?.rank())?);
        let mut dims = cache.dims.clone();
        dims[axis] = Dim::Unknown;
        dims = rules::fit_all(node, 1, &dims)?;
        let fits = rules::at_most(&dims[axis], &cache.dims[axis]);
        ensure!(fits, InvalidModel, "{update} doesn't fit into {cache}");
        dims[axis] = cache.dims[axis].clone();
        if node.has_input(2) {
            rules::indices(node, 2)?;
            [dims[0]] = rules::fit(node, 2, [dims[0].clone()])?;
        }
        Ok(TensorType { dtype: rules::same_dtype([cache, update])?, dims }.into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rows.axis != self.resolve(node.optional(0)?.rank()).ok()?).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (cache, update, operator) = (lowering.input(0)?, lowering.input(1)?, *self);
        let axis = self.resolve(cache.rank())?;
        let starts = emit::input_or_zeros(lowering, 2, DType::I64, &cache.dims()[..1])?;
        let starts = emit::dense_as(lowering, &starts, DType::I64)?;
        let offsets = lowering.buffer(DType::I64, &update.dims()[..=axis])?;
        let resize = |shapes: &Shapes<'_>, _| {
            Ok(((shapes.size(0), shapes.output(0).shape), Needs::whole(Work::PerElement(16))))
        };
        lowering.open_step(
            "locate",
            [&starts],
            [&offsets],
            &cache.dims()[axis..=axis],
            resize,
            move |(room, new), io| operator.locate(*room, new, io.input(0), io.output(0)),
        );
        let result =
            offsets::scatter(lowering, &cache, &offsets, &update, offsets::ScatterMode::Replace)?;
        lowering.set_output(0, result)
    }
}
