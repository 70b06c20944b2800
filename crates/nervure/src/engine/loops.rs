//! What `Loop`, `Scan` and `SequenceMap` feed their bodies, and what they keep from each trip.

use std::ops::Range;

use nervure_compile::{NestedGraph, Settings, counter_shape, read_condition};
use nervure_dispatch::InputView;
use nervure_graph::Declared;
use nervure_ops::dynamic::{Along, Control, Results};
use nervure_tensor::{Shape, bail, ensure, error};

use super::scripted::Arguments;
use crate::{DType, Result, Tensor, TensorView};

/// The values that a loop carries from trip to trip, and how far it has got.
pub(super) struct LoopState {
    settings: Settings,
    /// The body's inputs, other than its captures.
    pub fed: Vec<Tensor>,
    /// The body's outputs.
    pub produced: Vec<Tensor>,
    pub trip: u64,
    trip_count: u64,
    /// Where the values that are carried between trips lie in `fed`.
    carried: Range<usize>,
    /// How many of the body's outputs precede the carried ones: 1 for a `Loop`'s condition, or else
    /// 0.
    skipped: usize,
    /// Whether a loop's body can end it. As in ONNX Runtime, it can even if the loop has no condition.
    heeds_condition: bool,
}

impl LoopState {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            fed: Vec::new(),
            produced: Vec::new(),
            trip: 0,
            trip_count: 0,
            carried: 0..0,
            skipped: 0,
            heeds_condition: false,
        }
    }

    pub fn has_more(&self) -> bool {
        self.trip < self.trip_count
    }

    pub fn begin(
        &mut self,
        control: &Control,
        body: &NestedGraph,
        argument: Arguments<'_, '_>,
    ) -> Result<()> {
        let (inputs, outputs) = (&body.declared_inputs, &body.declared_outputs);
        self.fed.resize_with(inputs.len(), Tensor::default);
        self.produced.resize_with(outputs.len(), Tensor::default);
        self.trip = 0;
        match control {
            Control::Loop => {
                self.heeds_condition = !body.keeps_condition();
                self.begin_loop(inputs, argument)?;
            }
            Control::Scan(axes) => {
                self.carried = 0..inputs.len() - axes.scanned;
                let len = |position: usize| {
                    let whole = required(argument, position)?;
                    let (axis, _) = axes.input(position - self.carried.end, whole.shape.len())?;
                    Ok(whole.shape[axis])
                };
                self.trip_count = common_length((self.carried.end..inputs.len()).map(len))?;
            }
            _ => {
                required(argument, 0)?.view().items().map(drop)?;
                let arguments = (0..inputs.len()).filter_map(argument);
                let sequences = arguments.filter(|input| input.dtype == DType::Sequence);
                self.trip_count =
                    common_length(sequences.map(|input| Ok(input.view().items()?.count())))?;
            }
        }
        let (trips, limit) = (self.trip_count, self.settings.loop_limit);
        ensure!(
            self.heeds_condition || trips <= limit,
            Limit,
            "it would make {trips} trips, and the limit is {limit}"
        );
        self.carried
            .clone()
            .try_for_each(|position| required(argument, position)?.copy_to(&mut self.fed[position]))
    }

    fn begin_loop(&mut self, inputs: &[Declared], argument: Arguments<'_, '_>) -> Result<()> {
        (self.carried, self.skipped) = (2..inputs.len(), 1);
        self.trip_count =
            match argument(0).map(|count| count.view().as_slice::<i64>()).transpose()? {
                None => u64::MAX,
                Some(&[count]) => count.max(0).cast_unsigned(),
                Some(_) => bail!(InvalidInput, "its trip count must be one integer"),
            };
        let condition = argument(1)
            .map(|condition| read_condition(condition.dtype, condition.bytes))
            .transpose()?;

        if condition == Some(false) {
            self.trip_count = 0;
        }
        self.fed[0].resize(DType::I64, counter_shape(&inputs[0]))?;
        self.fed[1].resize(DType::Bool, counter_shape(&inputs[1]))?.fill(1);
        Ok(())
    }

    /// Has a loop make exactly one trip, whatever its count and its condition, to warm a session.
    pub fn make_one_trip(&mut self) {
        self.trip_count = 1;
    }

    /// Whether more trips may need more memory, to judge by the last one.
    pub fn grows(&self) -> bool {
        let (carried, gathered) = self.produced[self.skipped..].split_at(self.carried.len());
        let mut changes = self.fed[self.carried.clone()].iter().zip(carried);
        !gathered.is_empty() || changes.any(|(old, new)| old.shape() != new.shape())
    }

    /// Prepares the inputs of the next trip.
    pub fn feed(&mut self, control: &Control, argument: Arguments<'_, '_>) -> Result<()> {
        if *control == Control::Loop {
            self.fed[0].bytes_mut()?.copy_from_slice(&self.trip.to_ne_bytes());
            return Ok(());
        }
        for (position, fed) in self.fed.iter_mut().enumerate().skip(self.carried.end) {
            let whole = required(argument, position)?.view();
            match control {
                Control::Scan(axes) => {
                    let (axis, is_backward) =
                        axes.input(position - self.carried.end, whole.shape().len())?;
                    let at = if is_backward { self.trip_count - 1 - self.trip } else { self.trip }
                        as usize;
                    let shape = Along::spliced(whole.shape(), axis..axis + 1, None)?;
                    let slice = fed.resize(whole.dtype(), &shape)?;
                    Along::of(&whole, axis).read(whole.as_bytes(), at..at + 1, slice);
                }
                _ if whole.dtype() == DType::Sequence => {
                    fed.assign(whole.items()?.nth(self.trip as usize).expect("they were counted"))?
                }
                _ => fed.assign(whole)?,
            }
        }
        Ok(())
    }

    /// Carries the last trip's outputs over to the next, and adds its scan outputs to the results.
    pub fn collect(&mut self, control: &Control, results: &mut [Tensor]) -> Result<()> {
        let (carried, gathered) = self.produced[self.skipped..].split_at(self.carried.len());
        for (fed, value) in self.fed[self.carried.clone()].iter_mut().zip(carried) {
            fed.assign(value.view())?;
        }
        let mut results = self.settings.results(&mut results[carried.len()..]);
        for (number, value) in gathered.iter().enumerate() {
            self.gather(control, number, value.view(), &mut results)?;
        }
        self.trip += 1;
        if self.heeds_condition
            && !read_condition(self.produced[0].dtype(), self.produced[0].as_bytes())?
        {
            self.trip_count = self.trip;
        }
        Ok(())
    }

    fn gather(
        &self,
        control: &Control,
        number: usize,
        value: TensorView<'_>,
        results: &mut Results<'_>,
    ) -> Result<()> {
        let (dtype, trip) = (value.dtype(), self.trip as usize);
        let (axis, len, at) = match control {
            Control::Scan(axes) => {
                let (axis, is_backward) = axes.output(number, value.shape().len() + 1)?;
                let len = self.trip_count as usize;
                (axis, len, if is_backward { len - 1 - trip } else { trip })
            }
            Control::Loop => (0, trip + 1, trip),
            _ => {
                if trip == 0 {
                    results.shaped(number, DType::Sequence, &[0])?;
                }
                results.pushed(number, dtype, value.shape())?.copy_from_slice(value.as_bytes());
                return Ok(());
            }
        };
        let is_tensor = !matches!(dtype, DType::Sequence | DType::Absent);
        ensure!(is_tensor, InvalidInput, "it can't stack a {dtype}");
        let shape = Along::spliced(value.shape(), axis..axis, Some(len))?;
        let stack = &mut results.tensors[number];
        if trip > 0 {
            let earlier = Along::spliced(stack.shape(), axis..axis + 1, None)?;
            let is_alike = (stack.dtype(), &*earlier) == (dtype, value.shape());
            ensure!(
                is_alike,
                InvalidInput,
                "one trip gives {}{earlier:?}, and another {dtype}{:?}",
                stack.dtype(),
                value.shape()
            );
        }
        let bytes = shape.elements() * dtype.size();
        if *control == Control::Loop && bytes <= self.settings.memory_limit {
            stack.reserve(bytes.next_power_of_two())?;
        }
        let target = results.shaped(number, dtype, &shape)?;
        Along::new(&shape, dtype.size(), axis).write(target, at..at + 1, value.as_bytes());
        Ok(())
    }

    /// Writes the carried values to the results. If there was no trip, it makes the scan outputs
    /// empty.
    pub fn finish(
        &self,
        control: &Control,
        body: &NestedGraph,
        results: &mut [Tensor],
    ) -> Result<()> {
        let (carried, gathered) = results.split_at_mut(self.carried.len());
        for (result, value) in carried.iter_mut().zip(&self.fed[self.carried.clone()]) {
            result.assign(value.view())?;
        }
        for (number, result) in gathered.iter_mut().enumerate().filter(|_| self.trip == 0) {
            let (dtype, dims) = body.output_type(self.skipped + self.carried.len() + number);
            let item = Shape::collect(dims.iter().map(|dim| Ok(dim.known().unwrap_or(0))))?;
            let (axis, _) = match control {
                Control::Scan(axes) => axes.output(number, item.len() + 1)?,
                _ => (0, false),
            };
            match (control, dtype) {
                (Control::Map, _) => result.resize(DType::Sequence, &[0])?,
                (_, Some(dtype)) => {
                    result.resize(dtype, &Along::spliced(&item, axis..axis, Some(0))?)?
                }
                _ => bail!(
                    InvalidModel,
                    "it makes no trip, and its subgraph doesn't declare its outputs"
                ),
            };
        }
        Ok(())
    }
}

fn required<'a>(argument: Arguments<'a, '_>, position: usize) -> Result<InputView<'a>> {
    argument(position).ok_or_else(|| error!(InvalidModel, "input {position} is missing"))
}

fn common_length(mut lengths: impl Iterator<Item = Result<usize>>) -> Result<u64> {
    let first = lengths.next().transpose()?.unwrap_or(0);
    for other in lengths {
        let other = other?;
        ensure!(other == first, InvalidInput, "one input has length {first}, and another {other}");
    }
    Ok(first as u64)
}
