//! Convolution of a stream, a chunk at a time.

use bevy_ecs::prelude::*;
use bytemuck::cast_slice_mut;
use nervure_exec::Io;
use nervure_graph::{
    Attributes, Dim, Evaluator, Lowering, Margin, Node, Operands, Operator, Results, RowAxis,
    TensorType, Types,
};
use nervure_kernels::pointwise::Unary;
use nervure_kernels::spatial::{Direction, Filters, Slide};
use nervure_tensor::{DType, Result, Shape, bail, ensure, error};

use super::conv::Conv;
use super::conv::patches::{Geometry, Outer, Tap};
use super::padding;
use super::window::{Window, size, take_choice};
use crate::{emit, rules};

/// A depthwise convolution along one axis, over the samples before each one. Its inputs are a chunk,
/// filters, and optionally a bias and the samples before the chunk. It also gives those for the next.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct CausalConv {
    dilation: usize,
    activation: Option<Unary>,
}

impl CausalConv {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        let choices = [("none", None), ("silu", Some(Unary::Silu)), ("swish", Some(Unary::Silu))];
        let activation = take_choice(attributes, "activation", &choices)?;
        Ok(Self { dilation: size("dilation", attributes.take_or("dilation", 1)?, 1)?, activation })
    }

    /// How many earlier samples a kernel of this size reads.
    fn history(self, kernel: usize) -> usize {
        (kernel - 1).saturating_mul(self.dilation)
    }

    fn evaluate(
        self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        scratch: &mut Vec<usize>,
    ) -> Result<()> {
        let (chunk, filters, bias, past) =
            (operands.tensor(0)?, operands.tensor(1)?, operands.optional(2), operands.optional(3));
        rules::require_f32(chunk.dtype())?;
        let (&[batch, channels, len], &[count, 1, kernel @ 1..=usize::MAX]) =
            (chunk.shape(), filters.shape())
        else {
            bail!(InvalidInput, "filters {:?} don't fit {:?}", filters.shape(), chunk.shape())
        };
        let state = Shape::new(&[batch, channels, self.history(kernel)])?;
        let fits = count == channels
            && bias.is_none_or(|own| own.shape() == [channels])
            && past.is_none_or(|own| own.shape() == &state[..]);
        ensure!(fits, InvalidInput, "its filters, its bias and its state must fit {state:?}");
        let geometry = Geometry {
            shape: Shape::new(chunk.shape())?,
            slides: [Slide::pointwise(len)].into_iter().collect(),
            filters: Filters {
                groups: channels,
                channels: 1,
                columns: 1,
                taps: kernel,
                channels_first: false,
            },
            direction: Direction::Forward,
        };
        let (history, chunk) = (state[2], chunk.as_slice::<f32>()?);
        let past = past.map(|own| own.as_slice::<f32>()).transpose()?;
        let sample = |plane: usize, at: usize| match at.checked_sub(history) {
            Some(at) => chunk[plane * len + at],
            None => past.map_or(0.0, |past| past[plane * history + at]),
        };
        let (isa, room) = (results.isa, results.borrow(scratch, geometry.room())?);
        let result = cast_slice_mut(results.shaped(0, DType::F32, &geometry.shape)?);
        let weights = (filters.as_slice()?, bias.map(|own| own.as_slice()).transpose()?);
        let read = |Tap { plane, pixel, number }| {
            move |channel| sample(plane + channel, pixel + number * self.dilation)
        };
        geometry.sum((isa, Outer::Taps), weights, read, room, result);
        self.activation.iter().for_each(|function| function.apply_in_place(isa, result));
        if results.tensors.len() > 1 {
            for (at, own) in
                cast_slice_mut(results.shaped(1, DType::F32, &state)?).iter_mut().enumerate()
            {
                *own = sample(at / history, len + at % history);
            }
        }
        Ok(())
    }
}

impl Operator for CausalConv {
    fn name(&self) -> &str {
        "CausalConvWithState"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (chunk, filters, dtype) =
            (node.input(0)?, node.input(1)?, rules::same_dtype(node.inputs())?);
        let ([batch, channels, len], [_, _, kernel]) = (&chunk.dims[..], &filters.dims[..]) else {
            bail!(InvalidModel, "{chunk} and {filters} must have 3 axes")
        };
        ensure!(*kernel != Dim::Known(0), InvalidModel, "its kernel is empty");
        let history = kernel.known().map_or(Dim::Unknown, |kernel| self.history(kernel).into());
        let refined = |position, needed: &[&Dim]| {
            let needed = TensorType::new(dtype, needed.iter().copied().cloned());
            let Some(own) = node.optional(position) else { return Ok(needed) };
            let dims = own.dims.iter().zip(&needed.dims).map(|(a, b)| a.merge(b));
            let dims = dims.collect::<Option<_>>().filter(|_| own.rank() == needed.rank());
            let misfit = || error!(InvalidModel, "it needs {needed}, not {own}");
            dims.map(|dims| TensorType { dtype, dims }).ok_or_else(misfit)
        };
        refined(1, &[channels, &Dim::Known(1), kernel])?;
        refined(2, &[channels])?;
        let state = refined(3, &[batch, channels, &history])?;
        state.check_limits()?;
        let result = TensorType::new(dtype, [&state.dims[0], channels, len].map(Dim::clone));
        Ok([result, state].into_iter().collect())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (matches!(position, 0 | 3) && rows.axis == 0).then_some(rows)
    }

    fn margin(&self, _: &Node<'_>, position: usize, axis: usize, output: usize) -> Option<Margin> {
        match (position, axis) {
            (0, 2) => Some(Margin::filled(0.0, (output == 0).then_some(axis))),
            (0 | 3, 1) | (1 | 2, 0) => Some(Margin::unfilled(1)),
            _ => None,
        }
    }

    fn evaluator(&self, node: &Node<'_>) -> Option<Evaluator> {
        let (filters, own) = (node.output(0).and(node.optional(1))?, *self);
        (filters.dims[2] == Dim::Unknown).then_some(())?;
        Some(Box::new(move |operands, results, scratch| own.evaluate(operands, results, scratch)))
    }

    fn evaluates_for(&self, position: usize) -> bool {
        position == 1
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (chunk, filters, bias) =
            (lowering.input(0)?, lowering.input(1)?, lowering.optional(2)?);
        let [batch, channels, len] = std::array::from_fn(|axis| chunk.shape()[axis]);
        let history = self.history(filters.shape()[2]);
        let past = match lowering.optional(3)? {
            Some(past) => past,
            None => padding::zero(lowering, &chunk)?.broadcast(&[batch, channels, history]),
        };
        let samples = emit::concat(lowering, &[past, chunk], 2)?;
        let conv = Conv {
            window: Window { dilations: vec![self.dilation], ..Window::PLAIN },
            groups: channels.max(1),
            finish: self.activation.map(Into::into),
        };
        let packed = conv.pack(lowering, &filters)?;
        let result = conv.emit(lowering, &samples, (&packed, filters.shape()), bias)?;
        lowering.set_output(0, result)?;
        let Some(length) = lowering.extents(0).of(2) else {
            return lowering.set_output(1, samples.sliced(2, len, history, 1));
        };
        let zero = padding::zero(lowering, &samples)?;
        let start =
            move |io: &Io<'_>, axis| Ok(if axis == 2 { -(io.length(length) as i64) } else { 0 });
        let state =
            padding::moved(lowering, &samples, (&[batch, channels, history], &zero), start)?;
        lowering.set_output(1, state)
    }
}
