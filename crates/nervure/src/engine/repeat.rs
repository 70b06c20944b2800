//! What `Loop`, `Scan` and `SequenceMap` feed their bodies, and what they keep from each trip.

use std::ops::Range;

use nervure_compile::{NestedGraph, Settings, counter_shape, truth};
use nervure_dispatch::InputView;
use nervure_graph::Declared;
use nervure_ops::dynamic::Results;
use nervure_ops::dynamic::{Along, Control};
use nervure_tensor::{Shape, bail, ensure, error};

use super::scripted::Arguments;
use crate::{DType, Result, Tensor, TensorView};

pub(super) struct Repeat {
    settings: Settings,
    /// The body's inputs, other than its captures.
    pub fed: Vec<Tensor>,
    /// The body's outputs.
    pub produced: Vec<Tensor>,
    pub trip: u64,
    most_trips: u64,
    /// Where the values that are carried between trips lie in `fed`.
    carried: Range<usize>,
    /// How many of the body's outputs come before the carried ones: a loop's condition does.
    skipped: usize,
    /// Whether a loop's body can end it. As in ONNX Runtime, it can even if the loop has no condition.
    heeds_condition: bool,
}

impl Repeat {
    pub fn new(settings: Settings) -> Self {
        let (fed, produced) = Default::default();
        Self {
            settings,
            fed,
            produced,
            trip: 0,
            most_trips: 0,
            carried: 0..0,
            skipped: 0,
            heeds_condition: false,
        }
    }

    pub fn has_more(&self) -> bool {
        self.trip < self.most_trips
    }

    pub fn begin(
        &mut self,
        control: &Control,
        routine: &NestedGraph,
        argument: Arguments<'_, '_>,
    ) -> Result<()> {
        let [inputs, outputs] = &routine.declared;
        self.fed.resize_with(inputs.len(), Tensor::default);
        self.produced.resize_with(outputs.len(), Tensor::default);
        self.trip = 0;
        match control {
            Control::Loop => {
                self.heeds_condition = !routine.keeps_condition();
                self.begin_loop(inputs, argument)?;
            }
            Control::Scan(axes) => {
                self.carried = 0..inputs.len() - axes.scanned;
                let len = |position: usize| {
                    let whole = required(argument, position)?;
                    Ok(whole.shape[axes.input(position - self.carried.end, whole.shape.len())?.0])
                };
                self.most_trips = common_length((self.carried.end..inputs.len()).map(len))?;
            }
            _ => {
                required(argument, 0)?.view().items().map(drop)?;
                let sequences = (0..inputs.len())
                    .filter_map(argument)
                    .filter(|given| given.dtype == DType::Sequence);
                self.most_trips =
                    common_length(sequences.map(|given| Ok(given.view().items()?.count())))?;
            }
        }
        let (trips, limit) = (self.most_trips, self.settings.loop_limit);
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
        self.most_trips =
            match argument(0).map(|count| count.view().as_slice::<i64>()).transpose()? {
                None => u64::MAX,
                Some(&[count]) => count.max(0).cast_unsigned(),
                Some(_) => bail!(InvalidInput, "its trip count must be one integer"),
            };
        let condition =
            argument(1).map(|condition| truth(condition.dtype, condition.bytes)).transpose()?;

        if condition == Some(false) {
            self.most_trips = 0;
        }
        self.fed[0].resize(DType::I64, counter_shape(&inputs[0]))?;
        self.fed[1].resize(DType::Bool, counter_shape(&inputs[1]))?.fill(1);
        Ok(())
    }

    /// Has a loop that has begun make exactly one trip, whatever its count and its condition.
    pub fn make_one_trip(&mut self) {
        self.most_trips = 1;
    }

    /// Whether more trips may need more room, to judge by the last one.
    pub fn grows(&self) -> bool {
        let (carried, gathered) = self.produced[self.skipped..].split_at(self.carried.len());
        !gathered.is_empty()
            || self.fed[self.carried.clone()]
                .iter()
                .zip(carried)
                .any(|(old, new)| old.shape() != new.shape())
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
                    let at = if is_backward { self.most_trips - 1 - self.trip } else { self.trip }
                        as usize;
                    let slice = fed.resize(
                        whole.dtype(),
                        &Along::spliced(whole.shape(), axis..axis + 1, None)?,
                    )?;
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

    /// Takes what the last trip produced.
    pub fn collect(&mut self, control: &Control, results: &mut [Tensor]) -> Result<()> {
        let (carried, gathered) = self.produced[self.skipped..].split_at(self.carried.len());
        for (fed, value) in self.fed[self.carried.clone()].iter_mut().zip(carried) {
            fed.assign(value.view())?;
        }
        let mut results = Results {
            tensors: &mut results[carried.len()..],
            memory_limit: self.settings.memory_limit,
            isa: self.settings.isa,
        };
        for (number, value) in gathered.iter().enumerate() {
            self.gather(control, number, value.view(), &mut results)?;
        }
        self.trip += 1;
        if self.heeds_condition && !truth(self.produced[0].dtype(), self.produced[0].as_bytes())? {
            self.most_trips = self.trip;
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
                let ((axis, is_backward), len) =
                    (axes.output(number, value.shape().len() + 1)?, self.most_trips as usize);
                (axis, len, if is_backward { len - 1 - trip } else { trip })
            }
            Control::Loop => (0, trip + 1, trip),
            _ => {
                if trip == 0 {
                    results.shaped(number, DType::Sequence, &[0])?;
                }
                return results
                    .pushed(number, dtype, value.shape())
                    .map(|item| item.copy_from_slice(value.as_bytes()));
            }
        };
        ensure!(
            !matches!(dtype, DType::Sequence | DType::Absent),
            InvalidInput,
            "it can't stack a {dtype}"
        );
        let (shape, stack) =
            (Along::spliced(value.shape(), axis..axis, Some(len))?, &mut results.tensors[number]);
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
        Along::new(&shape, dtype.size(), axis).write(
            results.shaped(number, dtype, &shape)?,
            at..at + 1,
            value.as_bytes(),
        );
        Ok(())
    }

    /// Delivers the carried values, and gives a shape to what no trip has added to.
    pub fn finish(
        &self,
        control: &Control,
        routine: &NestedGraph,
        results: &mut [Tensor],
    ) -> Result<()> {
        let (carried, gathered) = results.split_at_mut(self.carried.len());
        for (result, value) in carried.iter_mut().zip(&self.fed[self.carried.clone()]) {
            result.assign(value.view())?;
        }
        for (number, result) in gathered.iter_mut().enumerate().filter(|_| self.trip == 0) {
            let (dtype, dims) = routine.output_type(self.skipped + self.carried.len() + number);
            let item = Shape::collect(dims.iter().map(|dim| Ok(dim.known().unwrap_or(0))))?;
            let axis = if let Control::Scan(axes) = control {
                axes.output(number, item.len() + 1)?.0
            } else {
                0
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
