//! Resizing, an axis at a time.

use bevy_ecs::prelude::*;
use bytemuck::cast_slice_mut;
use nervure_exec::{Needs, Shapes, Size, SizeList};
use nervure_graph::{
    Attributes, Dim, Lowering, Node, Operator, Role, RowAxis, TensorType, Types, View, Work,
};
use nervure_kernels::cast;
use nervure_kernels::pointwise::Unary;
use nervure_kernels::spatial::{Blend, Filter, Term, pick};
use nervure_tensor::{DType, Result, Shape, Tensor, TensorView, bail, ensure, error};
use smallvec::SmallVec;

use super::resample::{AxisScaling, Mapping, Sampling};
use crate::emit::layout::Order;
use crate::emit::{LoweringExt, convert, padding};
use crate::rules::{PerAxis, take_choice};
use crate::{Formula, emit, rules};

/// Whether and how the aspect ratio is kept when sizes are given.
#[derive(Clone, Copy, Debug, PartialEq)]
enum AspectPolicy {
    Stretch,
    NotLarger,
    NotSmaller,
}

/// Resamples some axes. Its optional inputs are a region to crop, and either scales or sizes.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct Resize {
    sampling: Sampling,
    axes: Option<Vec<i64>>,
    policy: AspectPolicy,
    /// The result wherever a crop reaches outside the input.
    outside: f32,
}

/// What an axis is resized to.
#[derive(Clone)]
struct Target {
    size: Dim,
    /// It is 1 if the axis is untouched, and NaN if it must be worked out from the sizes in each run.
    scale: f32,
}

const UNKNOWN: Target = Target { size: Dim::Unknown, scale: f32::NAN };

/// A list with up to two numbers for each axis.
type Floats = SmallVec<[f32; 2 * Shape::MAX_RANK]>;

/// The crop that keeps all of an axis.
const WHOLE: [f32; 2] = [0.0, 1.0];

/// A blend that is a whole number may be computed just short of it. This is added before truncating.
const SHORTFALL: f32 = 1.0 / 4096.0;

impl Resize {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        use AspectPolicy::*;
        let fits = [("stretch", Stretch), ("not_larger", NotLarger), ("not_smaller", NotSmaller)];
        Ok(Self {
            sampling: Sampling::new(attributes)?,
            axes: attributes.take("axes")?,
            policy: take_choice(attributes, "keep_aspect_ratio_policy", &fits)?,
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
        let input = &node.input(0)?.dims;
        let axes = self.axes(input.len())?;
        let old: PerAxis<_> = axes.iter().map(|&axis| &input[axis]).collect();
        let listed = match [2, 3].map(len) {
            [None, _] | [_, None] => None,
            [Some(len), Some(0)] if len == axes.len() => {
                floats(node, 2)?.map(|scales| by_scales(&old, &scales)).transpose()?
            }
            [Some(0), Some(len)] if len == axes.len() => {
                rules::listed_dims(node, 3)?.map(|sizes| self.by_sizes(&old, &sizes)).transpose()?
            }
            _ => bail!(InvalidModel, "it needs either {0} scales or {0} sizes", axes.len()),
        };
        let mut targets: PerAxis<_> =
            input.iter().map(|dim| Target { size: dim.clone(), scale: 1.0 }).collect();
        for (i, &axis) in axes.iter().enumerate() {
            targets[axis] = listed.as_ref().map_or(UNKNOWN, |list| list[i].clone());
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
        let common = match self.policy {
            AspectPolicy::Stretch => {
                return Ok(sizes
                    .iter()
                    .cloned()
                    .zip(scales)
                    .map(|(size, scale)| Target { size, scale })
                    .collect());
            }
            _ if scales.iter().any(|scale| scale.is_nan()) => f32::NAN,
            AspectPolicy::NotLarger => scales.into_iter().fold(f32::INFINITY, f32::min),
            AspectPolicy::NotSmaller => scales.into_iter().fold(0.0, f32::max),
        };
        Ok(old.iter().map(|old| Target { size: rounded(old, common), scale: common }).collect())
    }

    /// The part of each axis that is kept, if that is known.
    fn crops(&self, node: &Node<'_>) -> Result<Option<PerAxis<[f32; 2]>>> {
        let rank = node.input(0)?.rank();
        let (mut crops, axes) = (PerAxis::from_elem(WHOLE, rank), self.axes(rank)?);
        if self.sampling.mapping == Mapping::CropAndResize {
            let Some(region) = floats(node, 1)? else { return Ok(None) };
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

    /// Samples some positions along an axis of a view, as one step.
    fn sample(
        &self,
        lowering: &mut Lowering<'_>,
        (view, axis): (&View, usize),
        change: &Change,
        [first, count]: [Size; 2],
    ) -> Result<View> {
        let (source, mut shape) = (lowering.dense(view)?, SizeList::from(view.dims()));
        let label = format!("resize {} to {count}", shape[axis]);
        shape[axis] = count;
        let result = lowering.buffer(view.dtype(), &shape)?;
        let (sampling, size, isa, &Change { scale, crop, .. }) =
            (self.sampling, view.dtype().size(), lowering.isa(), change);
        let resize = move |shapes: &Shapes<'_>, earlier: Option<Table>| {
            let (mut table, shape) = (earlier.unwrap_or_default(), shapes.output(0).shape);
            let [input, output] = [shapes.input(0).shape[axis], shapes.size(0) as usize];
            let first = shapes.size(1) as usize;
            ensure!(input > 0, InvalidInput, "it can't enlarge an empty axis");
            let scale = if scale.is_nan() { output as f32 / input as f32 } else { scale };
            let scaling = AxisScaling { input, output, scale, crop };
            sampling.inside(scaling)?;
            (table.len, table.inner) = (input, shape[axis + 1..].iter().product());
            // ONNX Runtime and PyTorch ignore scales that are too near 1 to change the shape.
            let is_same =
                input == output && crop == WHOLE && (scaling.scale == 1.0 || shapes.size(2) == 1);
            let is_copy = is_same || sampling.filter == Filter::Nearest;
            table.taps = if is_copy { 0 } else { sampling.taps(scaling, shape[axis])? };
            table.terms.resize(table.taps * shape[axis], Term::default());
            table.nearest.clear();
            table.nearest.reserve(if shapes.is_open() { shape[axis] } else { 0 });
            match table.taps {
                0 => table.nearest.extend(
                    (first..first + shape[axis])
                        .map(|at| if is_same { at as i32 } else { sampling.nearest(scaling, at) }),
                ),
                taps => sampling.write_terms(scaling, first, taps, &mut table.terms),
            }
            let work = Work::PerElement(4 * table.taps.max(1));
            Ok((table, Needs::whole(work)))
        };
        let sizes = [change.output.clone(), first, change.keeps_shape.clone()];
        lowering.open_step(label, [&source], [&result], &sizes, resize, move |table, io| {
            let &Table { len, inner, taps, ref terms, ref nearest } = table;
            match taps {
                0 => pick(isa, len, inner * size, nearest, io.input(0), io.output(0)),
                _ => Blend { len, inner, taps, terms }.run(isa, io.input(0), io.output(0)),
            }
            Ok(())
        });
        Ok(result)
    }

    /// The axes that change, in the order that they are sampled.
    fn changes(&self, node: &Node<'_>, input: &[Size], output: &[Size]) -> Result<Vec<Change>> {
        let crops =
            self.crops(node)?.ok_or_else(|| error!(InvalidModel, "its `roi` isn't known"))?;
        let keeps_shape =
            input.iter().zip(output).map(|(old, new)| old.equals(new)).product::<Size>();
        let mut changes = Vec::new();
        for (axis, (Target { scale, .. }, crop)) in
            self.targets(node)?.into_iter().zip(crops).enumerate().rev()
        {
            if (scale != 1.0 && keeps_shape != 1) || crop != WHOLE || input[axis] != output[axis] {
                let (output, keeps_shape) = (output[axis].clone(), keeps_shape.clone());
                changes.push(Change { axis, output, scale, crop, keeps_shape });
            }
        }
        // The last axis costs most, so it goes first, unless the intermediate result would then be
        // far larger than both the input and the output. The order affects how a blend rounds, so
        // all usual sizes must get the same order.
        let dwarfs = |large: &Size, small: &Size| large.reaches(small.at_least(1) * 8 + 1);
        let goes_later = |first: &Change, second: &Change| {
            let order = dwarfs(&first.output, &input[first.axis])
                * dwarfs(&input[second.axis], &second.output);
            match self.sampling.filter {
                Filter::Nearest => order.example() != 0,
                _ => order.decide() == Some(true),
            }
        };
        for end in 1..changes.len() {
            for at in (0..end).rev() {
                if goes_later(&changes[at], &changes[at + 1]) {
                    changes.swap(at, at + 1);
                }
            }
        }
        Ok(changes)
    }
}

/// What is done to one axis.
struct Change {
    axis: usize,
    output: Size,
    scale: f32,
    crop: [f32; 2],
    /// This is 1 in a run in which no axis changes its size, and otherwise 0.
    keeps_shape: Size,
}

/// What each new position along an axis reads: `taps` weighted terms, or the nearest old position
/// if `taps` is 0.
#[derive(Default)]
struct Table {
    len: usize,
    inner: usize,
    taps: usize,
    terms: Vec<Term>,
    nearest: Vec<i32>,
}

fn by_scales(old: &[&Dim], scales: &[f32]) -> Result<PerAxis<Target>> {
    let is_valid = scales.iter().all(|&scale| scale > 0.0 && scale.is_finite());
    ensure!(is_valid, InvalidModel, "its scales {scales:?} must be positive");
    // Past where an `f32` holds every whole number, an axis is too long to sample.
    let scaled = |size: Size, by: f32| {
        if by.fract() == 0.0 && size.has_scope() { size * by as i64 } else { size.scaled_by(by) }
    };
    let target = |(&old, &scale): (&&Dim, &f32)| {
        let size = if scale == 1.0 { old.clone() } else { old.map(|size| scaled(size, scale)) };
        Target { size, scale }
    };
    Ok(old.iter().zip(scales).map(target).collect())
}

fn rounded(dim: &Dim, scale: f32) -> Dim {
    match dim.known() {
        _ if scale == 1.0 => dim.clone(),
        Some(size) if !scale.is_nan() => Dim::Known(libm::roundf(size as f32 * scale) as usize),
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
    fn role(&self, position: usize) -> Role {
        match position {
            0 => Role::Data,
            1 if self.sampling.mapping != Mapping::CropAndResize => Role::Type,
            _ => Role::Shape,
        }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        self.crops(node)?;
        let dims = self.targets(node)?.into_iter().map(|target| target.size);
        Ok(TensorType::new(node.input(0)?.dtype, dims).into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (input == 0).then_some(())?;
        let scale = self.targets(node).ok()?[rows.axis].scale;
        let crop = self.crops(node).ok()??[rows.axis];
        (scale == 1.0 && crop == WHOLE).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (node, input, shape) = (lowering.node(), lowering.input(0)?, lowering.output_dims(0)?);
        let (changes, dtype) = (self.changes(&node, input.dims(), &shape)?, input.dtype());
        if shape.contains(&Size::ZERO) {
            let empty = lowering.buffer(dtype, &shape)?;
            return lowering.set_output(0, empty);
        }
        if changes.is_empty() {
            return lowering.set_output(0, input);
        }
        let mut result = convert(lowering, &input, self.working_type(dtype)?)?;
        let (order, mut margins) = (Order::of(&result), vec![[Size::ZERO; 2]; shape.len()]);
        for change @ &Change { axis, scale, crop, .. } in &changes {
            if self.sampling.mapping == Mapping::CropAndResize {
                let (input, output) = (input.dims()[axis].pin(), shape[axis].pin());
                let scaling = AxisScaling { input, output, scale, crop };
                let inside = self.sampling.inside(scaling)?;
                margins[axis] = [inside.start, scaling.output - inside.end].map(Size::from);
            }
            let [before, after] = &margins[axis];
            let positions = [before.clone(), &shape[axis] - before - after];
            result = order.within(&result, |view| {
                self.sample(lowering, (view, order.position(axis)), change, positions)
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
            result = emit::map(lowering, &whole, &result)?;
        }
        let result = convert(lowering, &result, dtype)?;
        lowering.set_output(0, result)
    }
}
