//! Resizing, an axis at a time.

mod unplanned;

use std::cmp::Reverse;
use std::ops::Range;

use bevy_ecs::prelude::*;
use bytemuck::cast_slice_mut;
use nervure_graph::{
    Attributes, Dim, Evaluator, Formula, Lowering, Node, Operator, Role, RowAxis, Sizes,
    TensorType, Types, View,
};
use nervure_kernels::pointwise::Unary;
use nervure_kernels::spatial::{Blend, Filter, Term};
use nervure_kernels::{cast, copy};
use nervure_tensor::{DType, Result, Shape, Tensor, TensorView, bail, ensure, error};
use smallvec::SmallVec;

use super::layout::Order;
use super::resample::{Mapping, Sampling, Stretch};
use super::window::take_choice;
use super::{padding, pool};
use crate::cast::convert;
use crate::rules::{self, PerAxis};

/// How the sizes that are asked for are met.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fit {
    Stretch,
    NotLarger,
    NotSmaller,
}

/// Resamples some axes. Its optional inputs are a region to crop, and either scales or sizes.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct Resize {
    sampling: Sampling,
    axes: Option<Vec<i64>>,
    fit: Fit,
    /// The result wherever a crop reaches outside the input.
    outside: f32,
}

/// The new size of an axis and its scale, which is 1 if it is untouched and NaN if it isn't known.
type Target = (Dim, f32);

/// A list with up to two numbers for each axis.
type Floats = SmallVec<[f32; 2 * Shape::MAX_RANK]>;

/// The crop that keeps all of an axis.
const WHOLE: [f32; 2] = [0.0, 1.0];

/// A blend that is a whole number may be computed just short of it. This is added before truncating.
const SHORTFALL: f32 = 1.0 / 4096.0;

impl Resize {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        use Fit::*;
        let fits = [("stretch", Stretch), ("not_larger", NotLarger), ("not_smaller", NotSmaller)];
        Ok(Self {
            sampling: Sampling::new(attributes)?,
            axes: attributes.take("axes")?,
            fit: take_choice(attributes, "keep_aspect_ratio_policy", &fits)?,
            outside: attributes.take_or("extrapolation_value", 0.0)?,
        })
    }

    fn axes(&self, rank: usize) -> Result<PerAxis<usize>> {
        match &self.axes {
            Some(axes) => rules::distinct_axes(axes.iter().copied(), rank),
            None => Ok((0..rank).collect()),
        }
    }

    fn targets(&self, node: &Node<'_>) -> Result<PerAxis<Target>> {
        // An empty list stands for one that is omitted.
        let len = |position| node.optional(position).map_or(Some(0), TensorType::elements);
        self.targets_of(
            &node.input(0)?.dims,
            [2, 3].map(len),
            || floats(node, 2),
            || Ok(rules::listed_dims(node, 3)?.map(PerAxis::from_iter)),
        )
    }

    /// Reads the scales or the sizes, whichever `lens` says it has.
    fn targets_of(
        &self,
        input: &[Dim],
        lens: [Option<usize>; 2],
        scales: impl FnOnce() -> Result<Option<Floats>>,
        sizes: impl FnOnce() -> Result<Option<PerAxis<Dim>>>,
    ) -> Result<PerAxis<Target>> {
        let axes = self.axes(input.len())?;
        let old: PerAxis<_> = axes.iter().map(|&axis| &input[axis]).collect();
        let listed = match lens {
            [None, _] | [_, None] => None,
            [Some(len), Some(0)] if len == axes.len() => {
                scales()?.map(|scales| by_scales(&old, &scales)).transpose()?
            }
            [Some(0), Some(len)] if len == axes.len() => {
                sizes()?.map(|sizes| self.by_sizes(&old, &sizes)).transpose()?
            }
            _ => bail!(InvalidModel, "it needs either {0} scales or {0} sizes", axes.len()),
        };
        let mut targets: PerAxis<_> = input.iter().map(|dim| (dim.clone(), 1.0)).collect();
        for (i, &axis) in axes.iter().enumerate() {
            targets[axis] = listed.as_ref().map_or((Dim::Unknown, f32::NAN), |own| own[i].clone());
        }
        Ok(targets)
    }

    fn by_sizes(&self, old: &[&Dim], sizes: &[Dim]) -> Result<PerAxis<Target>> {
        let scale = |(old, new): (&&Dim, &Dim)| match (old.known(), new.known()) {
            _ if *old == new && *new != Dim::Unknown => Ok(1.0),
            (Some(0), Some(_)) => Err(error!(InvalidModel, "it can't enlarge an empty axis")),
            (Some(old), Some(new)) => Ok(new as f32 / old as f32),
            _ => Ok(f32::NAN),
        };
        let scales = old.iter().zip(sizes).map(scale).collect::<Result<PerAxis<_>>>()?;
        let common = match self.fit {
            Fit::Stretch => return Ok(sizes.iter().cloned().zip(scales).collect()),
            _ if scales.iter().any(|scale| scale.is_nan()) => f32::NAN,
            Fit::NotLarger => scales.into_iter().fold(f32::INFINITY, f32::min),
            Fit::NotSmaller => scales.into_iter().fold(0.0, f32::max),
        };
        Ok(old.iter().map(|old| (scaled(old, common, libm::roundf), common)).collect())
    }

    /// The part of each axis that is kept, if that is known.
    fn crops(&self, node: &Node<'_>) -> Result<Option<PerAxis<[f32; 2]>>> {
        self.crops_of(node.input(0)?.rank(), || floats(node, 1))
    }

    fn crops_of(
        &self,
        rank: usize,
        region: impl FnOnce() -> Result<Option<Floats>>,
    ) -> Result<Option<PerAxis<[f32; 2]>>> {
        let (mut crops, axes) = (PerAxis::from_elem(WHOLE, rank), self.axes(rank)?);
        if self.sampling.mapping == Mapping::CropAndResize {
            let Some(region) = region()? else { return Ok(None) };
            let len = 2 * axes.len();
            ensure!(region.len() == len, InvalidModel, "its `roi` must list {len} numbers");
            for (i, &axis) in axes.iter().enumerate() {
                crops[axis] = [region[i], region[axes.len() + i]];
            }
        }
        Ok(Some(crops))
    }

    /// The type that it samples elements of `dtype` in.
    fn working_type(&self, dtype: DType) -> Result<DType> {
        match dtype {
            _ if self.sampling.filter == Filter::Nearest => Ok(dtype),
            DType::F32 | DType::F16 | DType::BF16 => Ok(DType::F32),
            DType::I8 | DType::U8 | DType::I16 | DType::U16 | DType::I32 => Ok(DType::F32),
            _ => Err(rules::unsupported(dtype)),
        }
    }

    /// Samples some positions along an axis, as one step.
    fn sample(
        &self,
        lowering: &mut Lowering<'_>,
        (view, axis): (&View, usize),
        stretch: Stretch,
        positions: Range<usize>,
    ) -> Result<View> {
        let (source, mut shape) = (lowering.dense(view)?, Sizes::from(view.shape()));
        shape[axis] = positions.len();
        let result = lowering.buffer(view.dtype(), &shape)?;
        let (len, inner) = (stretch.input, shape[axis + 1..].iter().product::<usize>());
        let label = format!("resize {len} to {}", positions.len());
        if self.sampling.filter == Filter::Nearest {
            let nearest: Vec<_> = positions.map(|at| self.sampling.nearest(stretch, at)).collect();
            let bytes = inner * view.dtype().size();
            lowering.step(label, 4 * result.elements(), [&source], [&result], move |io| {
                copy::gather(io.input(0), len, bytes, &nearest, io.output(0))
                    .expect("the positions were clamped");
                Ok(())
            });
        } else {
            let (taps, isa) = (self.sampling.taps(stretch, positions.len())?, lowering.isa());
            let mut terms = vec![Term::default(); taps * positions.len()];
            self.sampling.write_terms(stretch, positions.start, taps, &mut terms);
            let work = result.elements().saturating_mul(4 * taps);
            lowering.step(label, work, [&source], [&result], move |io| {
                Blend { len, inner, taps, terms: &terms }.run(isa, io.input(0), io.output(0));
                Ok(())
            });
        }
        Ok(result)
    }
}

/// The axes that change, in the order that they are sampled.
fn stretches(
    input: &[usize],
    output: &[usize],
    targets: &[Target],
    crops: impl IntoIterator<Item = [f32; 2]>,
) -> PerAxis<(usize, Stretch)> {
    // ONNX Runtime and PyTorch ignore scales that are too near 1 to change the shape.
    let (mut stretches, is_reshaped) = (PerAxis::new(), input != output);
    for (axis, (&(_, scale), crop)) in targets.iter().zip(crops).enumerate() {
        let (input, output) = (input[axis], output[axis]);
        if (scale != 1.0 && is_reshaped) || crop != WHOLE || input != output {
            stretches.push((axis, Stretch { input, output, scale, crop }));
        }
    }
    // Shrinking first keeps what lies between small, and the last axis is the dearest.
    stretches.sort_unstable_by_key(|(axis, own)| (own.output > own.input, Reverse(*axis)));
    stretches
}

fn by_scales(old: &[&Dim], scales: &[f32]) -> Result<PerAxis<Target>> {
    let is_valid = scales.iter().all(|&scale| scale > 0.0 && scale.is_finite());
    ensure!(is_valid, InvalidModel, "its scales {scales:?} must be positive");
    Ok(old.iter().zip(scales).map(|(old, &by)| (scaled(old, by, libm::floorf), by)).collect())
}

fn scaled(dim: &Dim, scale: f32, round: fn(f32) -> f32) -> Dim {
    match dim.known() {
        _ if scale == 1.0 => dim.clone(),
        Some(size) if !scale.is_nan() => Dim::Known(round(size as f32 * scale) as usize),
        _ => Dim::Unknown,
    }
}

/// The elements of a list of floats, if they are known.
fn floats(node: &Node<'_>, position: usize) -> Result<Option<Floats>> {
    rules::same_float([node.input(position)?])?;
    node.value(position).map(|value| as_floats(value.view())).transpose()
}

fn as_floats(list: TensorView<'_>) -> Result<Floats> {
    let (dtype, mut floats) = (list.dtype(), Floats::from_elem(0.0, list.shape().iter().product()));
    let convert = cast::converter(dtype, DType::F32).ok_or_else(|| rules::unsupported(dtype))?;
    convert(list.as_bytes(), cast_slice_mut(&mut floats));
    Ok(floats)
}

impl Operator for Resize {
    fn name(&self) -> &str {
        "Resize"
    }

    fn role(&self, position: usize) -> Role {
        match position {
            0 => Role::Data,
            1 if self.sampling.mapping != Mapping::CropAndResize => Role::Type,
            _ => Role::Shape,
        }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        self.crops(node)?;
        let dims = self.targets(node)?.into_iter().map(|(dim, _)| dim);
        Ok(TensorType::new(node.input(0)?.dtype, dims).into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        (position == 0).then_some(())?;
        let (scale, crop) =
            (self.targets(node).ok()?[rows.axis].1, self.crops(node).ok()??[rows.axis]);
        (scale == 1.0 && crop == WHOLE).then_some(rows)
    }

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        let own = self.clone();
        Some(Box::new(move |operands, results, scratch| own.evaluate(operands, results, scratch)))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (node, input, shape) = (lowering.node(), lowering.input(0)?, lowering.output_shape(0)?);
        let crops =
            self.crops(&node)?.ok_or_else(|| error!(InvalidModel, "its `roi` isn't known"))?;
        let dtype = input.dtype();
        if shape.contains(&0) {
            let empty = lowering.buffer(dtype, &shape)?;
            return lowering.set_output(0, empty);
        }
        let stretches = stretches(input.shape(), &shape, &self.targets(&node)?, crops);
        if stretches.is_empty() {
            return lowering.set_output(0, input);
        }
        let mut result = convert(lowering, &input, self.working_type(dtype)?)?;
        let (order, mut margins) = (Order::of(&result), vec![[0; 2]; shape.len()]);
        for (axis, stretch) in stretches {
            let inside = self.sampling.inside(stretch)?;
            margins[axis] = [inside.start, stretch.output - inside.end].map(|len| len as i64);
            result = order.within(&result, |view| {
                self.sample(lowering, (view, order.position(axis)), stretch, inside)
            })?;
        }
        if self.sampling.mapping == Mapping::CropAndResize {
            let outside = lowering.constant(Tensor::scalar(self.outside))?;
            let outside = convert(lowering, &outside, result.dtype())?;
            result = padding::pad_with(lowering, &result, &margins, &outside)?;
        }
        if dtype.is_integer() && result.dtype() == DType::F32 {
            let x = Formula::input(0);
            let whole = match self.sampling.truncates() {
                true => &x + x.map(Unary::Sign) * SHORTFALL,
                false => x.map(Unary::Round),
            };
            result = pool::map(lowering, &whole, &result)?;
        }
        let result = convert(lowering, &result, dtype)?;
        lowering.set_output(0, result)
    }
}
