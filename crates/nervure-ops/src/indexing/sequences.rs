//! Moving the steps of each sequence in a batch by an amount of its own.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Dim, Evaluator, Lowering, Margin, Node, Operands, Operator, Results, RowAxis,
    Sizes, TensorType, Types,
};
use nervure_tensor::{DType, Result, bail, ensure};

use super::places::{self, Writer};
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
    fn name(&self) -> &str {
        "ReverseSequence"
    }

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

    fn margin(&self, _: &Node<'_>, position: usize, axis: usize, _: usize) -> Option<Margin> {
        let lengths = Margin::filled(0.0, Some(self.batch_axis()));
        Some(if position == 0 { Margin::unfilled(axis) } else { lengths })
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let data = lowering.input(0)?.swapped(0, self.batch_axis());
        let (leading, entry) = data.shape().split_at(2);
        let (lengths, steps) = (emit::input_as(lowering, 1, DType::I64)?, leading[1]);
        let places = lowering.buffer(DType::I64, leading)?;
        let (extents, time_axis) = (lowering.extents(0), 1 - self.batch_axis());
        lowering.step("locate", 8 * places.elements(), [&lengths], [&places], move |io| {
            let longest = extents.size(io, time_axis, steps);
            // With no steps there is nothing to reverse, whatever the lengths.
            let lengths = io.input::<i64>(0).iter().map(|&own| if longest > 0 { own } else { 0 });
            for (row, (length, places)) in
                lengths.zip(io.output::<i64>(0).chunks_mut(steps)).enumerate()
            {
                ensure!(
                    (0..=longest as i64).contains(&length),
                    InvalidInput,
                    "a sequence of {longest} steps can't have length {length}"
                );
                for (time, place) in (0..).zip(places) {
                    *place =
                        (row * steps) as i64 + if time < length { length - 1 - time } else { time };
                }
            }
            Ok(())
        });
        let result =
            places::gather(lowering, &data, entry.iter().product(), &places, data.shape())?;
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
        let circular = match attributes.take::<String>("mode")?.as_deref() {
            None | Some("linear") => false,
            Some("circular") => true,
            Some(other) => bail!(Unsupported, "with `mode` = {other:?}"),
        };
        Ok(Self { axis: attributes.take_or("axis", -2)?, circular })
    }

    fn resolve(self, rank: usize) -> Result<usize> {
        let axis = rules::axis(self.axis, rank)?;
        ensure!(axis > 0, InvalidModel, "the steps can't lie along the batch axis");
        Ok(axis)
    }

    /// Writes the place of each new step, from the shapes of the cache and the update up to the steps.
    fn locate(
        self,
        [cache, update]: [&[usize]; 2],
        starts: &[i64],
        places: &mut [i64],
    ) -> Result<()> {
        let axis = cache.len() - 1;
        let (room, steps) = (cache[axis] as i64, update[axis]);
        let per_row = cache[1..axis].iter().product::<usize>();
        for (line, places) in places.chunks_mut(steps.max(1)).enumerate() {
            let start = starts[line / per_row];
            let fits = start >= 0 && (self.circular || start <= room - steps as i64);
            ensure!(
                fits,
                InvalidInput,
                "{steps} steps from {start} on don't fit a cache of {room}"
            );
            for (time, place) in (start % room..).zip(places) {
                *place = line as i64 * room + time % room;
            }
        }
        Ok(())
    }

    fn evaluate(
        self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        scratch: &mut Vec<usize>,
    ) -> Result<()> {
        let (cache, update) = (operands.tensor(0)?, operands.tensor(1)?);
        let (shapes @ [room, new], axis) =
            ([cache.shape(), update.shape()], self.resolve(cache.shape().len())?);
        let fits = |own: usize| new[own] == room[own] || (own == axis && new[own] < room[own]);
        let fits = (cache.dtype(), room.len()) == (update.dtype(), new.len())
            && (0..room.len()).all(fits)
            && operands.optional(2).is_none_or(|starts| starts.shape() == &room[..1]);
        ensure!(
            fits,
            InvalidInput,
            "its update of {new:?}, or its positions, don't fit a cache of {room:?}"
        );
        let count = new[..=axis].iter().product::<usize>();
        let (starts, places) = results.borrow(scratch, room[0] + count)?.split_at_mut(room[0]);
        let given = operands.integers(2)?.into_iter().flatten().chain(std::iter::repeat(0));
        starts.iter_mut().zip(given).for_each(|(own, start)| *own = start);
        self.locate(shapes.map(|own| &own[..=axis]), starts, places)?;
        let target = results.shaped(0, cache.dtype(), room)?;
        Writer::Replace.run([cache.as_bytes(), update.as_bytes()], places, &mut [], target);
        Ok(())
    }
}

impl Operator for TensorScatter {
    fn name(&self) -> &str {
        "TensorScatter"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (cache, update, axis) =
            (node.input(0)?, node.input(1)?, self.resolve(node.input(0)?.rank())?);
        let mut dims = cache.dims.clone();
        dims[axis] = Dim::Unknown;
        dims = rules::fit_all(node, 1, &dims)?;
        let fits =
            dims[axis].known().zip(cache.dims[axis].known()).is_none_or(|(new, room)| new <= room);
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

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        let own = *self;
        Some(Box::new(move |operands, results, scratch| own.evaluate(operands, results, scratch)))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (cache, update, own) = (lowering.input(0)?, lowering.input(1)?, *self);
        let axis = self.resolve(cache.rank())?;
        let starts = match lowering.optional(2)? {
            Some(starts) => emit::with_margins(lowering, (&starts, 2), 0.0)?,
            None => emit::filled(lowering, DType::I64, 0.0, &cache.shape()[..1])?,
        };
        let starts = emit::dense_as(lowering, &starts, DType::I64)?;
        let [room, new] = [&cache, &update].map(|view| Sizes::from(&view.shape()[..=axis]));
        let places = lowering.buffer(DType::I64, &new)?;
        lowering.step("locate", 16 * places.elements(), [&starts], [&places], move |io| {
            own.locate([&room, &new], io.input(0), io.output(0))
        });
        let result = places::scatter(lowering, &cache, &places, &update, places::Merge::Replace)?;
        lowering.set_output(0, result)
    }
}
