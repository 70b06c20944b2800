//! Independent draws from the normal, uniform and Bernoulli distributions.

use bevy_ecs::prelude::*;
use nervure_exec::Size;
use nervure_graph::{
    Attributes, Dim, Dims, Lowering, Node, Operator, Role, RowAxis, TensorType, Types, View,
};
use nervure_kernels::random;
use nervure_tensor::{DType, Result, error};

use super::draws::Draws;
use crate::elementwise::Compare;
use crate::emit::LoweringExt;
use crate::{Formula, emit, rules};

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
        let mean = attributes.take_or("mean", 0.0)?;
        Self::new(true, mean, attributes.take_or("scale", 1.0)?, attributes)
    }

    pub(crate) fn uniform(attributes: &mut Attributes) -> Result<Self> {
        let low = attributes.take_or("low", 0.0)?;
        Self::new(false, low, attributes.take_or("high", 1.0)? - low, attributes)
    }

    fn new(is_normal: bool, offset: f32, scale: f32, attributes: &mut Attributes) -> Result<Self> {
        let (dtype, seed) = (attributes.take("dtype")?, attributes.take("seed")?);
        Ok(Self { is_normal, offset, scale, dtype, dims: None, seed })
    }

    /// Standard draws for the first output. They are `f32`, whatever type they are wanted in.
    fn standard(&self, lowering: &mut Lowering<'_>, shape: &[Size]) -> Result<View> {
        let (runs, resize) =
            Draws::resizer(lowering, self.seed, if self.is_normal { 64 } else { 32 })?;
        let isa = lowering.isa();
        let result = lowering.buffer(DType::F32, shape)?;
        if self.is_normal {
            let scratch = lowering.buffer(DType::F32, shape)?;
            let outputs = [&result, &scratch];
            lowering.open_step("normal draws", [], outputs, &runs, resize, move |draws, io| {
                let run = |number| draws.run(io, number);
                random::normal(isa, draws.run_len, &run, io.output(0), io.output(1));
                Ok(())
            });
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
        let dims: Option<_> =
            sizes.into_iter().map(|size| usize::try_from(size).ok().map(Dim::Known)).collect();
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
        let shape = lowering.output_dims(0)?;
        let dtype = lowering.node().output(0).map_or(DType::F32, |ty| ty.dtype);
        let mut result = self.standard(lowering, &shape)?;
        if dtype == DType::F64 {
            result = emit::cast(lowering, &result, dtype)?;
        }
        if (self.offset, self.scale) != (0.0, 1.0) {
            result = emit::map(lowering, &(Formula::input(0) * self.scale + self.offset), &result)?;
        }
        emit::set_converted(lowering, &result)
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
        let input_type = rules::same_float(node.inputs())?;
        Ok(rules::broadcast_inputs(node, self.0.dtype.unwrap_or(input_type))?.into())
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
        let draws = emit::cast(lowering, &draws, common)?;
        let chances = emit::cast(lowering, &input, common)?;
        let hits = Compare::Less.emit(lowering, [&draws, &chances], input.dims())?;
        emit::set_converted(lowering, &hits)
    }
}
