//! Deformable convolution, in which each tap is moved by an offset.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types, View,
};
use nervure_kernels::spatial::{Border, Direction, Filter, Footprint, WindowAxis, sample};
use nervure_tensor::{DType, Result, ensure};

use super::conv::Conv;
use super::grid::MAX_AXES;
use super::window::Window;
use crate::emit::layout::{Order, dense_f32};
use crate::rules::{self, bounded_size};

/// Its inputs are an image, filters, each tap's offset along each axis, and optionally a bias and
/// a further weight for each tap.
#[derive(Component, Clone, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct DeformConv {
    conv: Conv,
    /// The number of groups of channels that have separate offsets.
    offset_groups: usize,
}

impl DeformConv {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        let offset_groups =
            bounded_size("offset_group", attributes.take_or("offset_group", 1)?, 1)?;
        Ok(Self { conv: Conv::new(Direction::Forward, attributes)?, offset_groups })
    }

    /// What each pixel of the result reads, as `[batch, axes…, channels * taps]`.
    fn gather(&self, lowering: &mut Lowering<'_>, kernel: &[usize]) -> Result<View> {
        let mut inputs = vec![dense_f32(lowering, 0)?, dense_f32(lowering, 2)?];
        let (has_mask, groups) = (lowering.node().has_input(4), self.offset_groups);
        inputs.extend(has_mask.then(|| dense_f32(lowering, 4)).transpose()?);
        let (image, taps) = (inputs[0].shape(), kernel.iter().product::<usize>());
        let (sliding, channels) = (self.conv.window.with_kernel(kernel), image[1]);
        let patches = lowering
            .buffer(DType::F32, &sliding.result(&inputs[0], channels.saturating_mul(taps))?)?;
        let (window_axes, shape) = (sliding.window_axes(&image[2..])?, patches.shape());
        let (pixels, each) =
            (shape[1..=window_axes.len()].iter().product::<usize>(), channels / groups);
        lowering.step("sample taps", 256 * patches.elements(), &inputs, [&patches], move |io| {
            let (images, offsets) = (io.input::<f32>(0), io.input::<f32>(1));
            for (number, patch) in io.output::<f32>(0).chunks_exact_mut(each * taps).enumerate() {
                let (image, pixel) = (number / groups / pixels, number / groups % pixels);
                let group = image * groups + number % groups;
                for (tap, plane) in (group * taps..).take(taps).enumerate() {
                    let offset =
                        |axis| offsets[(plane * window_axes.len() + axis) * pixels + pixel];
                    let axes = &footprints(&window_axes, pixel, tap, offset)[..window_axes.len()];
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
}

/// Where a pixel's tap reads along each axis, once it has been moved.
fn footprints(
    window_axes: &[WindowAxis],
    mut pixel: usize,
    mut tap: usize,
    offset: impl Fn(usize) -> f32,
) -> [Footprint; MAX_AXES] {
    let mut axes = [Footprint::default(); MAX_AXES];
    for (axis, along) in window_axes.iter().enumerate().rev() {
        let padded = pixel % along.output * along.stride + tap % along.kernel * along.dilation;
        let x = (padded as i64 - along.pads[0]) as f32 + offset(axis);
        axes[axis] = Footprint::new(Filter::Linear, Border::Zeros, along.input, x);
        (pixel, tap) = (pixel / along.output, tap / along.kernel);
    }
    axes
}

impl Operator for DeformConv {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (image, filters, groups) = (node.input(0)?, node.input(1)?, self.offset_groups);
        let mut dims = self.conv.dims(image, filters, node.optional(3))?;
        let axes = image.rank() - 2;
        ensure!(axes <= MAX_AXES, Unsupported, "with an image of more than {MAX_AXES} axes");
        let divides = image.dims[1].known().is_none_or(|channels| channels % groups == 0);
        ensure!(divides, InvalidModel, "{image} doesn't have {groups} groups");
        for (position, each) in [(2, axes), (4, 1)] {
            let Some(given) = node.optional(position) else { continue };
            let mut needed = TensorType { dtype: given.dtype, dims: dims.clone() };
            needed.dims[1] =
                Dim::product(filters.dims[2..].iter().chain(&[groups.into(), each.into()]));
            let fits = rules::merged(&given.dims, &needed.dims).is_some();
            ensure!(fits, InvalidModel, "it needs {needed}, not {given}");
            dims[0] = dims[0].merge(&given.dims[0]).expect("checked above");
        }
        Ok(TensorType { dtype: rules::same_dtype(node.inputs())?, dims }.into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (matches!(position, 0 | 2 | 4) && rows.axis == 0).then_some(rows)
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
