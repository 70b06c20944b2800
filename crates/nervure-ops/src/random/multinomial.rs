//! Sampling from categorical distributions.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes};
use nervure_graph::{Attributes, Lowering, Node, Operator, RowAxis, TensorType, Types};
use nervure_kernels::pointwise::Binary;
use nervure_kernels::random::{self, Run};
use nervure_kernels::reduce::Reduction;
use nervure_kernels::softmax;
use nervure_tensor::{DType, Result, ensure, error};

use super::draws::Draws;
use crate::emit::LoweringExt;
use crate::{emit, rules};

/// Draws classes from each row of unnormalised log-probabilities. A class at -∞ is never drawn.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Multinomial {
    samples: usize,
    dtype: DType,
    seed: Option<f32>,
}

impl Multinomial {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        let samples = attributes.take_or("sample_size", 1i64)?.try_into();
        let samples = samples.map_err(|_| error!(InvalidModel, "`sample_size` is negative"))?;
        Ok(Self {
            samples,
            dtype: attributes.take_or("dtype", DType::I32)?,
            seed: attributes.take("seed")?,
        })
    }
}

impl Operator for Multinomial {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        ensure!(
            input.rank() == 2 && input.dims[1].size().is_none_or(|classes| classes.must_reach(1)),
            InvalidModel,
            "it needs rows of classes, not {input}"
        );
        ensure!(
            matches!(self.dtype, DType::I32 | DType::I64),
            InvalidModel,
            "classes can't be {}",
            self.dtype
        );
        rules::same_float([input])?;
        Ok(TensorType::new(self.dtype, [input.dims[0].clone(), self.samples.into()]).into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rows.axis == 0).then_some(rows)
    }

    fn is_random(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let mut scores = lowering.input(0)?;
        if scores.dtype() == DType::F64 {
            // With each row's largest score subtracted, `f32` is as precise as the draw itself.
            let largest = emit::reduction(lowering, Reduction::Max, &scores, &[1])?;
            scores =
                emit::scalar_arithmetic(lowering, Binary::Sub, [&scores, &largest], scores.dims())?;
        }
        let scores = emit::dense_as(lowering, &scores, DType::F32)?;
        let (samples, isa, (runs, draws)) =
            (self.samples, lowering.isa(), Draws::resizer(lowering, self.seed, 0)?);
        let chosen = lowering.buffer(DType::I64, &lowering.output_dims(0)?)?;
        let weights = lowering.buffer(DType::F32, scores.dims())?;
        let resize = move |shapes: &Shapes<'_>, _| {
            let (scores, (draws, _)) = (shapes.input(0), draws(shapes, None)?);
            let needs = Needs::whole((64 * scores.elements()).saturating_mul(samples));
            Ok(((draws, scores.last()), needs))
        };
        let label = format!("draw from {}", scores.dims()[1]);
        lowering.open_step(
            label,
            [&scores],
            [&chosen, &weights],
            &runs,
            resize,
            move |state, io| {
                let &(draws, [classes]) = state;
                let weights = io.output(1);
                softmax::unnormalised(isa, classes, io.input(0), weights);
                let mut lines = weights.chunks_exact(classes);
                for (number, run) in io.output::<i64>(0).chunks_exact_mut(draws.run_len).enumerate()
                {
                    let Run { key, mut position } = draws.run(io, number);
                    for (chosen, weights) in run.chunks_mut(samples).zip(&mut lines) {
                        for class in chosen {
                            *class = random::choose(weights, key.uniform(position)) as i64;
                            position += 1;
                        }
                    }
                }
                Ok(())
            },
        );
        emit::set_converted(lowering, &chosen)
    }
}
