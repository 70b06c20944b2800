//! Epilogues: what a convolution or an int8 matmul does to its accumulators in the same step.

use nervure_exec::{Io, Needs, Shapes, Size};
use nervure_graph::{Lowering, View};
use nervure_kernels::pointwise::Unary;
use nervure_kernels::quantised::Quantisation;
use nervure_kernels::spatial::{ConvOutput, Epilogue};
use nervure_tensor::{DType, Result};

use super::{LoweringExt, QuantParams};

/// An activation that has been fused into the layer before it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum FusedActivation {
    /// Clamps between a minimum and a maximum, neither of which is NaN. `Relu` becomes this.
    Clamp([f32; 2]),
    /// Applies a function.
    Function(Unary),
    /// Clamps `alpha * x + beta` between 0 and 1.
    #[allow(missing_docs)]
    HardSigmoid { alpha: f32, beta: f32 },
}

impl From<Unary> for FusedActivation {
    fn from(function: Unary) -> Self {
        match function {
            Unary::Relu => Self::Clamp([0.0, f32::INFINITY]),
            _ => Self::Function(function),
        }
    }
}

/// The views from which a step reads an [`Epilogue`], and the activation or the quantisation that
/// follows it. The default leaves the accumulators as they are.
#[derive(Clone, Default)]
pub struct FusedEpilogue {
    /// The bias, the scale and the shift each have one number, or one for each channel.
    pub bias: Option<View>,
    pub scale: Option<View>,
    pub shift: Option<View>,
    /// The residual is dense, and has the layout of the result.
    pub residual: Option<View>,
    pub bounds: Option<[f32; 2]>,
    /// An activation that is applied to `f32` results.
    pub function: Option<Unary>,
    /// How the results are quantised, if they are. This excludes `function`.
    pub quantisation: Option<QuantParams>,
}

/// A step whose kernel writes through a [`ConvOutput`].
pub struct AccumulatingStep<'a, Resize> {
    pub label: String,
    pub inputs: &'a [&'a View],
    /// The further sizes that `resize` reads, as for [`Lowering::open_step`].
    pub sizes: &'a [Size],
    pub resize: Resize,
}

/// A step's resize phase.
pub trait Resizes<S>:
    Fn(&Shapes<'_>, Option<S>) -> Result<(S, Needs)> + Send + Sync + 'static
{
}

impl<S, F: Fn(&Shapes<'_>, Option<S>) -> Result<(S, Needs)> + Send + Sync + 'static> Resizes<S>
    for F
{
}

/// A buffer for the results of an epilogue, or for `i32` accumulators if there is none.
pub fn result_buffer(
    lowering: &mut Lowering<'_>,
    epilogue: Option<&FusedEpilogue>,
    shape: &[Size],
) -> Result<View> {
    match epilogue {
        Some(epilogue) => epilogue.buffer(lowering, shape),
        None => lowering.buffer(DType::I32, shape),
    }
}

impl<Resize> AccumulatingStep<'_, Resize> {
    /// Adds the step, which writes all or part of a [`result_buffer`].
    pub fn add<S: Send + Sync + 'static>(
        self,
        lowering: &mut Lowering<'_>,
        epilogue: Option<&FusedEpilogue>,
        result: &View,
        kernel: impl Fn(&S, &Io<'_>, &ConvOutput<'_>) + Send + Sync + 'static,
    ) -> Result<()>
    where
        Resize: Resizes<S>,
    {
        if let Some(epilogue) = epilogue {
            return epilogue.step(lowering, self, result, kernel);
        }
        let Self { label, inputs, sizes, resize } = self;
        let inputs = inputs.iter().copied();
        lowering.open_step(label, inputs, [result], sizes, resize, move |state, io| {
            kernel(state, io, &ConvOutput::accumulators(&mut io.block()));
            Ok(())
        });
        Ok(())
    }
}

impl FusedEpilogue {
    /// Adds an activation, unless it is one that needs a separate step.
    pub fn with_activation(self, activation: Option<FusedActivation>) -> Self {
        match activation {
            Some(FusedActivation::Clamp(bounds)) => Self { bounds: Some(bounds), ..self },
            Some(FusedActivation::Function(function)) => Self { function: Some(function), ..self },
            Some(FusedActivation::HardSigmoid { .. }) | None => self,
        }
    }

    /// A buffer for results of a shape that ends with the channels.
    pub fn buffer(&self, lowering: &mut Lowering<'_>, shape: &[Size]) -> Result<View> {
        lowering.buffer(self.quantisation.as_ref().map_or(DType::F32, |params| params.dtype), shape)
    }

    /// Adds a step that writes `result`, which is all or part of a [`Self::buffer`].
    pub fn step<S: Send + Sync + 'static>(
        &self,
        lowering: &mut Lowering<'_>,
        step: AccumulatingStep<'_, impl Resizes<S>>,
        result: &View,
        kernel: impl Fn(&S, &Io<'_>, &ConvOutput<'_>) + Send + Sync + 'static,
    ) -> Result<()> {
        let (isa, function) = (lowering.isa(), self.function);
        self.raw_step(lowering, step, result, move |state, io, epilogue, quantisation| {
            if let Some(quantisation) = quantisation {
                let mut block = io.block();
                return kernel(
                    state,
                    io,
                    &ConvOutput::quantised(&mut block, epilogue, quantisation),
                );
            }
            let mut block = io.block();
            kernel(state, io, &ConvOutput::f32(&mut block, epilogue));
            if let Some(function) = function {
                block.for_each_run(|run| function.apply_in_place(isa, run));
            }
        })
    }

    /// As [`Self::step`], for a kernel that applies the epilogue and writes its block itself.
    pub fn raw_step<S: Send + Sync + 'static>(
        &self,
        lowering: &mut Lowering<'_>,
        AccumulatingStep { mut label, inputs, sizes, resize }: AccumulatingStep<
            '_,
            impl Resizes<S>,
        >,
        result: &View,
        kernel: impl Fn(&S, &Io<'_>, Epilogue<'_>, Option<Quantisation>) + Send + Sync + 'static,
    ) -> Result<()> {
        let mut inputs = Vec::from_iter(inputs.iter().map(|&view| view.clone()));
        let positions = self.bind(lowering, result, &mut inputs, &mut label)?;
        let quantisation = self.quantisation.as_ref().map(|params| params.bind(&mut inputs));
        let bounds = self.bounds.unwrap_or(Epilogue::NONE.bounds);
        lowering.open_step(label, &inputs, [result], sizes, resize, move |state, io| {
            let [bias, scale, shift, residual] =
                positions.map(|position| Some(io.input(position?)));
            let epilogue = Epilogue { bias, scale, shift, residual, bounds };
            kernel(state, io, epilogue, quantisation.map(|read| read(io)));
            Ok(())
        });
        Ok(())
    }

    /// Adds the bias, the scale, the shift and the residual to a step's inputs, and returns their
    /// positions there. It also describes the epilogue in the step's label.
    fn bind(
        &self,
        lowering: &mut Lowering<'_>,
        result: &View,
        inputs: &mut Vec<View>,
        label: &mut String,
    ) -> Result<[Option<usize>; 4]> {
        let mut positions = [None; 4];
        let operands = [&self.bias, &self.scale, &self.shift, &self.residual];
        let names = [" + bias", " × scale", " + shift", " + residual"];
        for (number, (operand, name)) in operands.into_iter().zip(names).enumerate() {
            let Some(mut operand) = operand.clone() else { continue };
            // All but the residual are read as a dense list with a number for each channel.
            if number < 3 {
                let flat = lowering.reshape(&operand, &[operand.elements()])?;
                operand = lowering.dense(&flat.broadcast(&result.dims()[result.rank() - 1..]))?;
            }
            positions[number] = Some(inputs.len());
            inputs.push(operand);
            *label += name;
        }
        label.extend(self.bounds.map(|bounds| format!(", Clamp({bounds:?})")));
        label.extend(self.function.map(|function| format!(", {function:?}")));
        label.extend(self.quantisation.as_ref().map(|_| format!(", to {}", result.dtype())));
        Ok(positions)
    }
}
