//! Operators that draw random numbers.
//!
//! A draw depends on the seed, the operator's salt, its row's stream and step, and its
//! position within the row. So a row draws the same numbers in any batch.

use crate::Formula;
use crate::emit::Kernels;
use bevy_ecs::prelude::*;
use nervure_exec::{Io, Needs, Shapes, Size};
use nervure_graph::{
    Attributes, Dim, Dims, Lowering, Node, Operator, Role, RowAxis, TensorType, Types, View, Work,
};
use nervure_kernels::pointwise::Binary;
use nervure_kernels::random::{self, Run};
use nervure_kernels::reduce::Reduction;
use nervure_kernels::softmax;
use nervure_tensor::RandomKey;
use nervure_tensor::{DType, Result, ensure, error};

use crate::{Compare, emit, rules};

/// How an output's elements divide among the rows' sequences.
#[derive(Clone, Copy)]
struct Draws {
    key: RandomKey,
    run_len: usize,
    rows: usize,
}

impl Draws {
    /// The sizes to resize from, and the way to.
    #[expect(clippy::type_complexity, reason = "a closure's type can't be named")]
    fn resizer(
        lowering: &Lowering<'_>,
        seed: Option<f32>,
        work: usize,
    ) -> Result<([Size; 2], impl Fn(&Shapes<'_>, Option<Self>) -> Result<(Self, Needs)> + use<>)>
    {
        let key = lowering.random_key();
        let key = seed.map_or(key, |seed| key.with(seed.to_bits().into()));
        Ok((lowering.row_runs(0)?, move |shapes: &Shapes<'_>, _| {
            let [run_len, rows] = [0, 1].map(|position| shapes.size(position) as usize);
            Ok((Self { key, run_len, rows }, Needs::whole(Work::PerElement(work))))
        }))
    }

    fn run(self, io: &Io<'_>, number: usize) -> Run {
        let (block, row) =
            if number < self.rows { (0, number) } else { (number / self.rows, number % self.rows) };
        Run { key: io.random_key(self.key, row), position: block * self.run_len }
    }
}

/// Independent draws, in a given shape or in that of an input.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct Random {
    is_normal: bool,
    /// A draw is `offset + scale * x`, for a standard normal `x` or one uniform in `[0, 1)`.
    offset: f32,
    scale: f32,
    dtype: Option<DType>,
    dims: Option<Dims>,
    seed: Option<f32>,
}

impl Random {
    pub(crate) fn normal(attributes: &mut Attributes) -> Result<Self> {
        Self::new(
            true,
            attributes.take_or("mean", 0.0)?,
            attributes.take_or("scale", 1.0)?,
            attributes,
        )
    }

    pub(crate) fn uniform(attributes: &mut Attributes) -> Result<Self> {
        let low = attributes.take_or("low", 0.0)?;
        Self::new(false, low, attributes.take_or("high", 1.0)? - low, attributes)
    }

    fn new(is_normal: bool, offset: f32, scale: f32, attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            is_normal,
            offset,
            scale,
            dtype: attributes.take("dtype")?,
            dims: None,
            seed: attributes.take("seed")?,
        })
    }

    /// Standard draws for the first output. They are `f32`, whatever type they are wanted in.
    fn standard(&self, lowering: &mut Lowering<'_>, shape: &[Size]) -> Result<View> {
        let ((runs, resize), isa) = (
            Draws::resizer(lowering, self.seed, if self.is_normal { 64 } else { 32 })?,
            lowering.isa(),
        );
        let result = lowering.buffer(DType::F32, shape)?;
        if self.is_normal {
            let scratch = lowering.buffer(DType::F32, shape)?;
            lowering.open_step(
                "normal draws",
                [],
                [&result, &scratch],
                &runs,
                resize,
                move |draws, io| {
                    random::normal(
                        isa,
                        draws.run_len,
                        &|number| draws.run(io, number),
                        io.output(0),
                        io.output(1),
                    );
                    Ok(())
                },
            );
        } else {
            lowering.open_step("uniform draws", [], [&result], &runs, resize, |draws, io| {
                random::uniform(draws.run_len, &|number| draws.run(io, number), io.output(0));
                Ok(())
            });
        }
        Ok(result)
    }

    pub(crate) fn shaped(self, attributes: &mut Attributes) -> Result<Self> {
        let sizes = attributes.require::<Vec<i64>>("shape")?;
        let dims = sizes
            .into_iter()
            .map(|size| usize::try_from(size).ok().map(Dim::Known))
            .collect::<Option<_>>();
        let dims = dims.ok_or_else(|| error!(InvalidModel, "`shape` has a negative size"))?;
        Ok(Self { dims: Some(dims), dtype: self.dtype.or(Some(DType::F32)), ..self })
    }
}

impl Operator for Random {
    fn name(&self) -> &str {
        match (self.is_normal, &self.dims) {
            (true, Some(_)) => "RandomNormal",
            (true, None) => "RandomNormalLike",
            (false, Some(_)) => "RandomUniform",
            (false, None) => "RandomUniformLike",
        }
    }

    fn role(&self, _: usize) -> Role {
        Role::Type
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dtype = self.dtype.map_or_else(|| node.input(0).map(|like| like.dtype), Ok)?;
        let dims =
            self.dims.clone().map_or_else(|| node.input(0).map(|like| like.dims.clone()), Ok)?;
        let result = TensorType { dtype, dims };
        rules::same_float([&result])?;
        Ok(result.into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn is_random(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (shape, dtype) =
            (lowering.output_dims(0)?, lowering.node().output(0).map_or(DType::F32, |ty| ty.dtype));
        let mut result = self.standard(lowering, &shape)?;
        if dtype == DType::F64 {
            result = emit::cast(lowering, &result, dtype)?;
        }
        if (self.offset, self.scale) != (0.0, 1.0) {
            result = emit::formula(
                lowering,
                &(Formula::input(0) * self.scale + self.offset),
                &[result],
                &shape,
            )?;
        }
        let result = emit::cast(lowering, &result, dtype)?;
        lowering.set_output(0, result)
    }
}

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
            // What is left of a score below its row's largest is as fine in `f32` as the draw is.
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
            Ok((
                (draws, scores.last()),
                Needs::whole((64 * scores.elements()).saturating_mul(samples)),
            ))
        };
        let label = format!("draw from {}", scores.dims()[1]);
        lowering.open_step(
            label,
            [&scores],
            [&chosen, &weights],
            &runs,
            resize,
            move |&(draws, [classes]), io| {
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
        let result = emit::cast(lowering, &chosen, self.dtype)?;
        lowering.set_output(0, result)
    }
}

/// Draws 1 with the probability that each element gives, and otherwise 0.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct Bernoulli(Random);

impl Bernoulli {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Random::new(false, 0.0, 1.0, attributes).map(Self)
    }
}

impl Operator for Bernoulli {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let own = rules::same_float(node.inputs())?;
        Ok(rules::broadcast_inputs(node, self.0.dtype.unwrap_or(own))?.into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn is_random(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let input = lowering.input(0)?;
        let common = if input.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let draws = self.0.standard(lowering, input.dims())?;
        let (draws, chances) =
            (emit::cast(lowering, &draws, common)?, emit::cast(lowering, &input, common)?);
        let hits = Compare::Less.emit(lowering, [&draws, &chances], input.dims())?;
        let result = emit::cast(lowering, &hits, self.0.dtype.unwrap_or(input.dtype()))?;
        lowering.set_output(0, result)
    }
}
