//! Convolution of a stream, a chunk at a time.

use bevy_ecs::prelude::*;
use nervure_exec::sizes;
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types,
};
use nervure_kernels::pointwise::Unary;
use nervure_tensor::{Result, bail, ensure, error};

use super::conv::Conv;
use super::window::Window;
use crate::rules::{bounded_size, take_choice};
use crate::{emit, rules};

/// A depthwise convolution along one axis, over the samples before each one. Its inputs are a chunk,
/// filters, and optionally a bias and the samples before the chunk. It also gives those for the next.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct CausalConv {
    dilation: usize,
    activation: Option<Unary>,
}

impl CausalConv {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        let choices = [("none", None), ("silu", Some(Unary::Silu)), ("swish", Some(Unary::Silu))];
        let activation = take_choice(attributes, "activation", &choices)?;
        Ok(Self {
            dilation: bounded_size("dilation", attributes.take_or("dilation", 1)?, 1)?,
            activation,
        })
    }

    /// How many earlier samples a kernel of this size reads.
    fn history(self, kernel: usize) -> usize {
        (kernel - 1).saturating_mul(self.dilation)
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
            let Some(given) = node.optional(position) else { return Ok(needed) };
            let dims = rules::merged(&given.dims, &needed.dims);
            let mismatch = || error!(InvalidModel, "it needs {needed}, not {given}");
            dims.map(|dims| TensorType { dtype, dims }).ok_or_else(mismatch)
        };
        refined(1, &[channels, &Dim::Known(1), kernel])?;
        refined(2, &[channels])?;
        let state = refined(3, &[batch, channels, &history])?;
        state.check_limits()?;
        let result = TensorType::new(dtype, [&state.dims[0], channels, len].map(Dim::clone));
        Ok(Types::from_iter([result, state]))
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (matches!(position, 0 | 3) && rows.axis == 0).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (chunk, filters, bias) =
            (lowering.input(0)?, lowering.input(1)?, lowering.optional(2)?);
        let [batch, channels, len] = std::array::from_fn(|axis| chunk.dims()[axis].clone());
        let history = self.history(filters.shape()[2]);
        let past =
            emit::input_or_zeros(lowering, 3, chunk.dtype(), &sizes![batch, &channels, history])?;
        let samples = emit::concat(lowering, &[past, chunk], 2)?;
        let conv = Conv {
            flushes: false,
            window: Window { dilations: vec![self.dilation], ..Window::PLAIN },
            groups: channels.pin().max(1),
            activation: self.activation.map(Into::into),
        };
        let packed = conv.pack(lowering, &filters)?;
        let result = conv.emit(lowering, &samples, (&packed, filters.shape()), bias)?;
        lowering.set_output(0, result)?;
        lowering.set_output(1, samples.cut(2, len, history, 1))
    }
}
