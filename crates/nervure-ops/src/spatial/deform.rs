//! Convolution whose taps are moved.

use bevy_ecs::prelude::*;
use bytemuck::cast_slice_mut;
use nervure_graph::{
    Attributes, Dim, Evaluator, Lowering, Margin, Node, Operands, Operator, Results, RowAxis,
    TensorType, Types, View,
};
use nervure_kernels::spatial::{Border, Direction, Filter, Filters, Footprint, Slide, sample};
use nervure_tensor::{DType, Result, ensure};

use super::conv::patches::{Geometry, Outer, Tap};
use super::conv::{Conv, result_shape};
use super::grid::MOST_AXES;
use super::layout::{Order, dense_f32};
use super::window::{Padding, Window, size};
use crate::rules;

/// Its inputs are an image, filters, each tap's offset along each axis, and optionally a bias and
/// a further weight for each tap.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct DeformConv {
    conv: Conv,
    /// How many groups of channels have offsets of their own.
    offset_groups: usize,
}

impl DeformConv {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        let offset_groups = size("offset_group", attributes.take_or("offset_group", 1)?, 1)?;
        Ok(Self { conv: Conv::new(Direction::Forward, attributes)?, offset_groups })
    }

    /// What each pixel of the result reads, as `[batch, axes…, channels * taps]`.
    fn gather(&self, lowering: &mut Lowering<'_>, kernel: &[usize]) -> Result<View> {
        let mut inputs = vec![dense_f32(lowering, 0)?, dense_f32(lowering, 2)?];
        let (has_mask, groups) = (lowering.node().has_input(4), self.offset_groups);
        inputs.extend(has_mask.then(|| dense_f32(lowering, 4)).transpose()?);
        let (image, taps) = (inputs[0].shape(), kernel.iter().product::<usize>());
        let (slides, channels) = (self.conv.window.slides(&image[2..], kernel)?, image[1]);
        let shape = result_shape(image[0], &slides, channels.saturating_mul(taps));
        let patches = lowering.buffer(DType::F32, &shape)?;
        let (pixels, each) = (shape[1..=slides.len()].iter().product::<usize>(), channels / groups);
        lowering.step("sample taps", 256 * patches.elements(), &inputs, [&patches], move |io| {
            let (images, offsets) = (io.input::<f32>(0), io.input::<f32>(1));
            for (number, patch) in io.output::<f32>(0).chunks_exact_mut(each * taps).enumerate() {
                let (image, pixel) = (number / groups / pixels, number / groups % pixels);
                let group = image * groups + number % groups;
                for (tap, plane) in (group * taps..).take(taps).enumerate() {
                    let offset = |axis| offsets[(plane * slides.len() + axis) * pixels + pixel];
                    let axes = &footprints(&slides, pixel, tap, offset)[..slides.len()];
                    let weight = if has_mask { io.input(2)[plane * pixels + pixel] } else { 1.0 };
                    for (channel, values) in (group * each..).zip(patch.chunks_exact_mut(taps)) {
                        values[tap] = sample(images, channel, axes) * weight;
                    }
                }
            }
            Ok(())
        });
        Ok(patches)
    }

    fn evaluate(
        &self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        scratch: &mut Vec<usize>,
    ) -> Result<()> {
        let [image, filters, offsets] =
            [operands.tensor(0)?, operands.tensor(1)?, operands.tensor(2)?];
        let (bias, mask, groups) = (operands.optional(3), operands.optional(4), self.offset_groups);
        rules::require_f32(image.dtype())?;
        let geometry = Geometry::new(&self.conv, image.shape(), filters.shape(), bias)?;
        let (Geometry { shape, slides, filters: Filters { taps, .. }, .. }, channels) =
            (&geometry, image.shape()[1]);
        ensure!(
            channels % groups == 0,
            InvalidInput,
            "{channels} channels don't make {groups} groups"
        );
        for (own, each) in [(Some(offsets), slides.len()), (mask, 1)] {
            let needed = rules::joined(&[
                &[shape[0], taps.saturating_mul(groups).saturating_mul(each)],
                &shape[2..],
            ])?;
            ensure!(
                own.is_none_or(|own| own.shape() == &needed[..]),
                InvalidInput,
                "its offsets or its mask aren't {needed:?}"
            );
        }
        let (images, offsets, [_, pixels]) =
            (image.as_slice()?, offsets.as_slice::<f32>()?, geometry.pixels());
        let mask = mask.map(|own| own.as_slice::<f32>()).transpose()?;
        let read = |Tap { plane, pixel, number }| {
            move |channel: usize| {
                let own = (plane + channel) / (channels / groups) * taps + number;
                let offset = |axis| offsets[(own * slides.len() + axis) * pixels + pixel];
                let axes = &footprints(slides, pixel, number, offset)[..slides.len()];
                sample(images, plane + channel, axes)
                    * mask.map_or(1.0, |mask| mask[own * pixels + pixel])
            }
        };
        let (isa, room) = (results.isa, results.borrow(scratch, geometry.room())?);
        let weights = (filters.as_slice()?, bias.map(|own| own.as_slice()).transpose()?);
        let result = cast_slice_mut(results.shaped(0, DType::F32, shape)?);
        geometry.sum((isa, Outer::Channels), weights, read, room, result);
        Ok(())
    }
}

/// Where a pixel's tap reads along each axis, once it has been moved.
fn footprints(
    slides: &[Slide],
    mut pixel: usize,
    mut tap: usize,
    offset: impl Fn(usize) -> f32,
) -> [Footprint; MOST_AXES] {
    let mut axes = [Footprint::default(); MOST_AXES];
    for (axis, slide) in slides.iter().enumerate().rev() {
        let padded = pixel % slide.output * slide.stride + tap % slide.kernel * slide.dilation;
        let x = (padded as i64 - slide.pads[0]) as f32 + offset(axis);
        axes[axis] = Footprint::new(Filter::Linear, Border::Zeros, slide.input, x);
        (pixel, tap) = (pixel / slide.output, tap / slide.kernel);
    }
    axes
}

impl Operator for DeformConv {
    fn name(&self) -> &str {
        "DeformConv"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (image, filters, groups) = (node.input(0)?, node.input(1)?, self.offset_groups);
        let (mut dims, axes) =
            (self.conv.dims(image, filters, node.optional(3))?, image.rank() - 2);
        ensure!(axes <= MOST_AXES, Unsupported, "with an image of more than {MOST_AXES} axes");
        let divides = image.dims[1].known().is_none_or(|channels| channels % groups == 0);
        ensure!(divides, InvalidModel, "{image} doesn't have {groups} groups");
        for (position, each) in [(2, axes), (4, 1)] {
            let Some(own) = node.optional(position) else { continue };
            let mut needed = TensorType { dtype: own.dtype, dims: dims.clone() };
            needed.dims[1] =
                Dim::product(filters.dims[2..].iter().chain(&[groups.into(), each.into()]));
            let fits = own.dims.iter().zip(&needed.dims).all(|(a, b)| a.merge(b).is_some());
            ensure!(fits && own.rank() == dims.len(), InvalidModel, "it needs {needed}, not {own}");
            dims[0] = dims[0].merge(&own.dims[0]).expect("checked above");
        }
        Ok(TensorType { dtype: rules::same_dtype(node.inputs())?, dims }.into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (matches!(position, 0 | 2 | 4) && rows.axis == 0).then_some(rows)
    }

    fn margin(&self, node: &Node<'_>, position: usize, axis: usize, _: usize) -> Option<Margin> {
        let (filters, window) = (node.optional(1)?, &self.conv.window);
        let (along, kernel) = (axis.checked_sub(2)?, filters.dims.get(axis)?.known()?);
        match position {
            // A tap may be moved any distance.
            0 if matches!(window.padding, Padding::Listed(_)) => Some(Margin {
                reach: usize::MAX,
                ..window.margin(along, filters.rank() - 2, kernel, 0.0)?
            }),
            2 | 4 => Some(Margin::unfilled(axis)),
            _ => None,
        }
    }

    fn evaluator(&self, node: &Node<'_>) -> Option<Evaluator> {
        let (filters, own) = (node.output(0).and(node.optional(1))?, self.clone());
        self.conv.has_open_filters(filters).then_some(())?;
        Some(Box::new(move |operands, results, scratch| own.evaluate(operands, results, scratch)))
    }

    fn evaluates_for(&self, position: usize) -> bool {
        position == 1
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (filters, bias) = (lowering.input(1)?, lowering.optional(3)?);
        let patches = self.gather(lowering, &filters.shape()[2..])?;
        // Each tap of each channel is now a channel, which leaves a pointwise convolution.
        let mut shape = vec![1; filters.rank()];
        (shape[0], shape[1]) = (filters.shape()[0], filters.shape()[1..].iter().product());
        let pointwise = Conv { window: Window::PLAIN, ..self.conv.clone() };
        let filters = lowering.reshape(&filters, &shape)?;
        let packed = pointwise.pack(lowering, &filters)?;
        let image = Order::channel_last(shape.len()).undo(&patches);
        let result = pointwise.emit(lowering, &image, (&packed, &shape), bias)?;
        lowering.set_output(0, result)
    }
}
