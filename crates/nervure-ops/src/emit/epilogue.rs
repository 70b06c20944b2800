//! What a convolution or a product of bytes does to its sums in the same step.

use nervure_exec::{Io, Needs, Shapes, Size};
use nervure_graph::{Lowering, View};
use nervure_kernels::pointwise::Unary;
use nervure_kernels::quantised::Quantisation;
use nervure_kernels::spatial::{ConvOutput, Epilogue};
use nervure_tensor::{DType, Result};

use super::{Codes, Kernels};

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

/// The operands of an [`Epilogue`], and what follows that. The default leaves the sums as they are.
#[derive(Clone, Default)]
pub struct Finishing {
    /// The bias, the scale and the shift. Each has one number, or one for each channel.
    pub lists: [Option<View>; 3],
    /// Dense, in the layout of the result.
    pub residual: Option<View>,
    pub bounds: Option<[f32; 2]>,
    /// Applied to real results.
    pub function: Option<Unary>,
    /// Unless there is a function, results may be quantised.
    pub codes: Option<Codes>,
}

/// A step whose kernel writes through a [`ConvOutput`].
pub struct Summing<'a, Resize> {
    pub label: String,
    pub inputs: &'a [&'a View],
    /// As for [`Lowering::open_step`].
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

/// A buffer for finished results, or else for the `i32` sums of bytes.
pub fn sums_buffer(
    lowering: &mut Lowering<'_>,
    finishing: Option<&Finishing>,
    shape: &[Size],
) -> Result<View> {
    match finishing {
        Some(finishing) => finishing.buffer(lowering, shape),
        None => lowering.buffer(DType::I32, shape),
    }
}

impl<Resize> Summing<'_, Resize> {
    /// Adds the step, which writes all or part of a [`sums_buffer`].
    pub fn add<S: Send + Sync + 'static>(
        self,
        lowering: &mut Lowering<'_>,
        finishing: Option<&Finishing>,
        result: &View,
        kernel: impl Fn(&S, &Io<'_>, &ConvOutput<'_>) + Send + Sync + 'static,
    ) -> Result<()>
    where
        Resize: Resizes<S>,
    {
        if let Some(finishing) = finishing {
            return finishing.step(lowering, self, result, kernel);
        }
        let Self { label, inputs, sizes, resize } = self;
        lowering.open_step(
            label,
            inputs.iter().copied(),
            [result],
            sizes,
            resize,
            move |state, io| {
                kernel(state, io, &ConvOutput::accumulators(&mut io.block()));
                Ok(())
            },
        );
        Ok(())
    }
}

impl Finishing {
    /// With an activation, if it is one that needs no step of its own.
    pub fn followed_by(self, activation: Option<FusedActivation>) -> Self {
        match activation {
            Some(FusedActivation::Clamp(bounds)) => Self { bounds: Some(bounds), ..self },
            Some(FusedActivation::Function(function)) => Self { function: Some(function), ..self },
            Some(FusedActivation::HardSigmoid { .. }) | None => self,
        }
    }

    /// A buffer for results of a shape that ends with the channels.
    pub fn buffer(&self, lowering: &mut Lowering<'_>, shape: &[Size]) -> Result<View> {
        lowering.buffer(self.codes.as_ref().map_or(DType::F32, |codes| codes.dtype), shape)
    }

    /// Adds a step that writes `result`, which is all or part of a [`Self::buffer`].
    pub fn step<S: Send + Sync + 'static>(
        &self,
        lowering: &mut Lowering<'_>,
        step: Summing<'_, impl Resizes<S>>,
        result: &View,
        kernel: impl Fn(&S, &Io<'_>, &ConvOutput<'_>) + Send + Sync + 'static,
    ) -> Result<()> {
        let (isa, function) = (lowering.isa(), self.function);
        self.bare_step(lowering, step, result, move |state, io, epilogue, coding| {
            if let Some(coding) = coding {
                return kernel(
                    state,
                    io,
                    &ConvOutput::quantised(&mut io.block(), epilogue, coding),
                );
            }
            let mut block = io.block();
            kernel(state, io, &ConvOutput::f32(&mut block, epilogue));
            if let Some(function) = function {
                block.for_each_run(|run| function.apply_in_place(isa, run));
            }
        })
    }

    /// As [`Self::step`], for a kernel that finishes its sums and writes its block itself.
    pub fn bare_step<S: Send + Sync + 'static>(
        &self,
        lowering: &mut Lowering<'_>,
        Summing { mut label, inputs, sizes, resize }: Summing<'_, impl Resizes<S>>,
        result: &View,
        kernel: impl Fn(&S, &Io<'_>, Epilogue<'_>, Option<Quantisation>) + Send + Sync + 'static,
    ) -> Result<()> {
        let mut inputs = Vec::from_iter(inputs.iter().map(|&view| view.clone()));
        let mut places = [None; 4];
        let operands = self.lists.iter().chain([&self.residual]).zip([
            " + bias",
            " × scale",
            " + shift",
            " + residual",
        ]);
        for (number, (operand, name)) in operands.enumerate() {
            let Some(mut operand) = operand.clone() else { continue };
            if number < self.lists.len() {
                let flat = lowering.reshape(&operand, &[operand.elements()])?;
                operand = lowering.dense(&flat.broadcast(&result.dims()[result.rank() - 1..]))?;
            }
            places[number] = Some(inputs.len());
            inputs.push(operand);
            label += name;
        }
        let &Self { bounds, function, .. } = self;
        let coding = self.codes.as_ref().map(|codes| codes.bind(&mut inputs));
        label.extend(bounds.map(|bounds| format!(", Clamp({bounds:?})")));
        label.extend(function.map(|function| format!(", {function:?}")));
        label.extend(coding.map(|_| format!(", to {}", result.dtype())));
        let bounds = bounds.unwrap_or(Epilogue::NONE.bounds);
        lowering.open_step(label, &inputs, [result], sizes, resize, move |state, io| {
            let [bias, scale, shift, residual] = places.map(|place| Some(io.input(place?)));
            let epilogue = Epilogue { bias, scale, shift, residual, bounds };
            kernel(state, io, epilogue, coding.map(|coding| coding(io)));
            Ok(())
        });
        Ok(())
    }
}
