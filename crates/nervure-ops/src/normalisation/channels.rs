//! Normalisation over the channels of one image: group, instance and local response.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes, Size, sizes};
use nervure_graph::{Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, Types, View};
use nervure_kernels::normalise::Group;
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_kernels::reduce::Reduction;
use nervure_kernels::spatial::Pooling;
use nervure_tensor::{DType, Result, ensure};

use super::statistics;
use crate::emit::{LoweringExt, layout};
use crate::spatial::window::{Padding, Window};
use crate::spatial::{global_pool, pool};
use crate::{Formula, emit, rules};

/// Smaller planes go faster through separate steps, which work on many at once.
const MIN_FUSED_PLANE: i64 = 32;

/// Standardises each group of channels of each image, then applies a scale and a bias.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct GroupNormalization {
    /// Without it, each channel is a group: that is `InstanceNormalization`.
    groups: Option<usize>,
    epsilon: f32,
    /// Whether the scale and the bias have an element for each group, and not for each channel.
    scales_groups: bool,
    stash_type: DType,
}

impl GroupNormalization {
    pub fn instance(attributes: &mut Attributes) -> Result<Self> {
        let epsilon = attributes.take_or("epsilon", 1e-5)?;
        Ok(Self { groups: None, epsilon, scales_groups: false, stash_type: DType::F32 })
    }

    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            stash_type: statistics::stash_type(attributes)?,
            groups: Some(rules::bounded_size("num_groups", attributes.require("num_groups")?, 1)?),
            scales_groups: attributes.take_or("legacy_scales_groups", false)?,
            ..Self::instance(attributes)?
        })
    }

    /// Lowers it as one step, for a dense `f32` image and dense lists with an element for each channel.
    fn fused(self, lowering: &mut Lowering<'_>, inputs: [&View; 3]) -> Result<View> {
        let (result, isa) = (lowering.buffer(DType::F32, inputs[0].dims())?, lowering.isa());
        let channels = inputs[1].elements();
        let each = self.groups.map_or(1, |groups| channels / groups);
        let resize = move |shapes: &Shapes<'_>| {
            let image = shapes.output(0);
            let len = each * image.shape[2..].iter().product::<usize>();
            Ok((len, Needs::of_rows(shapes, len, 12 * image.elements())))
        };
        let label = format!("normalise groups of {each}");
        lowering.resizable_step(label, inputs, [&result], resize, move |&len, io| {
            let block = io.block();
            for (number, target) in block.rows().zip(block.into_slice().chunks_exact_mut(len)) {
                let [scale, bias] =
                    [1, 2].map(|list| &io.input(list)[number * each % channels..][..each]);
                let group = Group { epsilon: self.epsilon, scale, bias };
                group.run(isa, &io.input(0)[number * len..][..len], target);
            }
            Ok(())
        });
        Ok(result)
    }

    /// A function of the mean of each group, repeated for each of its channels.
    fn of_mean(self, lowering: &mut Lowering<'_>, image: &View, function: Formula) -> Result<View> {
        let (batch, channels) = (&image.dims()[0], &image.dims()[1]);
        let (groups, per_group) = self
            .groups
            .map_or((channels.clone(), Size::ONE), |groups| (groups.into(), channels.over(groups)));
        let grouped = sizes![batch, groups, &per_group];
        let each = global_pool::reduce(lowering, Reduction::Sum, image)?;
        let mut sums = lowering.reshape(&each, &grouped)?;
        if per_group != 1 {
            sums = emit::reduction(lowering, Reduction::Sum, &sums, &[2])?;
        }
        let count = image.dims()[2..].iter().product::<Size>() * per_group;
        let results = emit::of_means(lowering, &sums, &count, &function)?;
        lowering.reshape(&results.broadcast(&grouped), each.dims())
    }
}

impl Operator for GroupNormalization {
    fn name(&self) -> &str {
        if self.groups.is_some() { "GroupNormalization" } else { "InstanceNormalization" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let image = node.input(0)?;
        rules::same_dtype(node.inputs())?;
        ensure!(image.rank() >= 2, InvalidModel, "{image} has no channel axis");
        if let (Some(channels), Some(groups)) = (image.dims[1].known(), self.groups) {
            ensure!(channels % groups == 0, InvalidModel, "{image} doesn't have {groups} groups");
        }
        let len =
            self.groups.filter(|_| self.scales_groups).map_or(image.dims[1].clone(), Into::into);
        for list in node.inputs().skip(1) {
            let fits = matches!(&list.dims[..], [size] if size.merge(&len).is_some());
            ensure!(fits, InvalidModel, "{list} must list {len} numbers");
        }
        Ok(image.clone().into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (position == 0 && rows.axis == 0).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (image, x) = (lowering.input(0)?, Formula::input);
        if image.is_empty() {
            return lowering.set_output(0, image);
        }
        let dtype = image.dtype();
        let working = statistics::working_type(image.dtype(), self.stash_type);
        let image = emit::cast(lowering, &image, working)?;
        let mut per_channel = |position| {
            let list = lowering.input(position)?;
            let list = emit::cast(lowering, &list, working)?;
            let (len, each) = (list.elements(), image.dims()[1].pin() / list.elements());
            let repeated = lowering.reshape(&list, &[len, 1])?.broadcast(&[len, each]);
            layout::per_channel(lowering, &repeated, image.rank())
        };
        let (scale, bias) = (per_channel(1)?, per_channel(2)?);
        let plane = image.dims()[2..].iter().product::<Size>();
        let is_small = plane.known().is_some_and(|len| len < MIN_FUSED_PLANE);
        if working == DType::F32 && image.is_dense() && !is_small {
            let (scale, bias) = (lowering.dense(&scale)?, lowering.dense(&bias)?);
            let result = self.fused(lowering, [&image, &scale, &bias])?;
            return lowering.set_output(0, result);
        }
        let mut inputs = vec![image.clone(), self.of_mean(lowering, &image, x(0))?];
        let centred = x(0) - x(1);
        let squares = emit::formula(lowering, &(&centred * &centred), &inputs, image.dims())?;
        let inverse = (x(0) + self.epsilon).map(Unary::Sqrt).map(Unary::Reciprocal);
        inputs.extend([self.of_mean(lowering, &squares, inverse)?, scale, bias]);
        let formula = centred * x(2) * x(3) + x(4);
        let result = emit::formula(lowering, &formula, &inputs, image.dims())?;
        let result = emit::cast(lowering, &result, dtype)?;
        lowering.set_output(0, result)
    }
}

/// Local response normalisation: divides by a power of the mean square of neighbouring channels.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct Lrn {
    size: usize,
    alpha: f32,
    beta: f32,
    bias: f32,
}

impl Lrn {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            size: rules::bounded_size("size", attributes.require("size")?, 1)?,
            alpha: attributes.take_or("alpha", 1e-4)?,
            beta: attributes.take_or("beta", 0.75)?,
            bias: attributes.take_or("bias", 1.0)?,
        })
    }
}

impl Operator for Lrn {
    fn name(&self) -> &str {
        "LRN"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let image = node.input(0)?;
        ensure!(image.rank() >= 2, InvalidModel, "{image} has no channel axis");
        Ok(image.clone().into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rows.axis != 1).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (image, x, Self { size, .. }) = (lowering.input(0)?, Formula::input, *self);
        let (shape, channels) = (image.dims(), &image.dims()[1]);
        // Pixels take the place of channels, so that a window can slide along the real ones.
        let squares = emit::map(lowering, &(x(0) * x(0)), &image)?;
        let planes = lowering
            .reshape(&squares, &sizes![&shape[0], channels, shape[2..].iter().product::<Size>()])?;
        let window =
            Window { padding: Padding::Listed(vec![(size - 1) / 2, size / 2]), ..Window::PLAIN };
        let sums =
            pool::pool(lowering, Pooling::Sum, window.with_kernel(&[size]), &planes.swapped(1, 2))?;
        let sums = lowering.reshape(&sums.swapped(1, 2), shape)?;

        let base = x(1) * (self.alpha / size as f32) + self.bias;
        let divisor = match (self.beta, base.map(Unary::Sqrt)) {
            // The usual power is two square roots, which cost far less.
            (0.75, root) => &root * root.map(Unary::Sqrt),
            (beta, _) => base.zip(Binary::Pow, beta),
        };
        let result = emit::formula(lowering, &(x(0) / divisor), &[image.clone(), sums], shape)?;
        lowering.set_output(0, result)
    }
}
