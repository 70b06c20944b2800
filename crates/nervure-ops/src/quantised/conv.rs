//! Convolution of bytes.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Formula, Lowering, Node, Operator, Packing, RowAxis, Sizes, TensorType, Types, View,
};
use nervure_kernels::spatial::Direction;
use nervure_tensor::{DType, Result, ensure};

use super::affine::{self, Terms};
use super::sums::{self, Weights};
use crate::cast::convert;
use crate::spatial::Conv;
use crate::spatial::conv::known_shape;
use crate::spatial::layout::{self, Order};

/// With this many products of bytes or fewer, a sum in `f32` is exact.
const MOST_EXACT_TAPS: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 255);

/// `ConvInteger`, which gives the sums, or `QLinearConv`, which quantises them again.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct IntegerConv {
    conv: Conv,
    is_scaled: bool,
}

/// Where both have the image's zero point, and where `QLinearConv` has its further inputs.
const IMAGE_ZERO: usize = 2;
const IMAGE_SCALE: usize = 1;
const FILTER_SCALE: usize = 4;
const RESULT_SCALE: usize = 6;
const RESULT_ZERO: usize = 7;
const BIAS: usize = 8;

impl IntegerConv {
    pub fn unscaled(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { conv: Conv::new(Direction::Forward, attributes)?, is_scaled: false })
    }

    pub fn scaled(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { is_scaled: true, ..Self::unscaled(attributes)? })
    }

    /// The positions of the filters and of their zero points.
    fn filters(&self) -> [usize; 2] {
        if self.is_scaled { [3, 5] } else { [1, 3] }
    }

    /// The sums, as `i32`s or as `f32`s that are exact.
    fn sums(&self, lowering: &mut Lowering<'_>) -> Result<View> {
        let (node, image, [position, zeros]) =
            (lowering.node(), lowering.input(0)?, self.filters());
        let shape = known_shape(&node, position)?;
        let filters = self.conv.filters(&shape);
        // A dot product of bytes runs across channels, and here there is only one.
        if filters.is_depthwise() && filters.taps <= MOST_EXACT_TAPS {
            let (mut terms, codes) = (Terms::default(), lowering.input(position)?);
            let centred = terms.read(lowering, &image)? - terms.scalar(lowering, IMAGE_ZERO)?;
            let image = terms.emit(lowering, &centred, image.shape())?;
            let zeros = per_filter(lowering, &mut terms, zeros, shape.len() + 1)?;
            let centred = terms.read(lowering, &codes)? - zeros;
            let weights = terms.emit(lowering, &centred, &shape)?;
            let packed = self.conv.pack(lowering, &weights)?;
            return self.conv.emit(lowering, &image, (&packed, &shape), [None, None]);
        }

        let packed = match lowering.packed(position)? {
            Some(packed) => packed,
            None => {
                lowering.input(position).and_then(|view| sums::pack(lowering, &view, filters))?
            }
        };
        let zeros = sums::weight_zeros(lowering, node.input(position)?.dtype, zeros, &shape[..1])?;
        let slides = self.conv.window.slides(&image.shape()[2..], &shape[2..])?;
        let (order, zero) = (Order::channel_last(image.rank()), lowering.optional(IMAGE_ZERO)?);
        order.within(&image, |image| {
            let mut grouped = Sizes::from(&image.shape()[..image.rank() - 1]);
            grouped.extend([filters.groups, filters.channels]);
            let image = lowering.reshape(image, &grouped)?;
            sums::convolve(lowering, (&image, zero), &Weights { filters, packed, zeros }, &slides)
        })
    }
}

/// An input that has one number, or one for each filter, along axis 1 of `rank` axes.
fn per_filter(
    lowering: &mut Lowering<'_>,
    terms: &mut Terms,
    position: usize,
    rank: usize,
) -> Result<Formula> {
    match lowering.optional(position)?.filter(|view| view.elements() != 1) {
        Some(list) => {
            layout::per_channel(lowering, &list, rank).and_then(|v| terms.read(lowering, &v))
        }
        None => terms.scalar(lowering, position),
    }
}

impl Operator for IntegerConv {
    fn name(&self) -> &str {
        if self.is_scaled { "QLinearConv" } else { "ConvInteger" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let ([filters, zeros], scale) = (self.filters(), |at| self.is_scaled.then_some(at));
        let (bias, of_filters) = (node.optional(BIAS), [scale(FILTER_SCALE), Some(zeros)]);
        let dims = self.conv.dims(node.input(0)?, node.input(filters)?, bias)?;
        let of_image = [scale(IMAGE_SCALE), Some(IMAGE_ZERO)];
        affine::check_scalars(node, affine::byte_type(node, 0)?, of_image)?;
        affine::check_types(node, affine::byte_type(node, filters)?, of_filters)?;
        for list in of_filters.into_iter().filter_map(|position| node.optional(position?)) {
            let fits = matches!(&list.dims[..], [len] if len.merge(&dims[1]).is_some());
            let is_scalar = list.elements().is_none_or(|len| len == 1);
            ensure!(fits || is_scalar, InvalidModel, "{list} doesn't fit {} filters", dims[1]);
        }
        if !self.is_scaled {
            return Ok(TensorType { dtype: DType::I32, dims }.into());
        }
        ensure!(bias.is_none_or(|own| own.dtype == DType::I32), InvalidModel, "its bias isn't i32");
        let dtype = affine::byte_type(node, RESULT_ZERO)?;
        affine::check_scalars(node, dtype, [Some(RESULT_SCALE), Some(RESULT_ZERO)])?;
        Ok(TensorType { dtype, dims }.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        (position == 0 && self.conv.keeps_rows(node.optional(self.filters()[0])?, rows))
            .then_some(rows)
    }

    fn packing(&self, position: usize) -> Option<Packing> {
        (position == self.filters()[0]).then(|| self.conv.weights())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (sums, mut terms) = (self.sums(lowering)?, Terms::default());
        if !self.is_scaled {
            let result = convert(lowering, &sums, DType::I32)?;
            return lowering.set_output(0, result);
        }
        let (rank, shape) = (sums.rank(), sums.shape());
        let biased = terms.read(lowering, &sums)? + per_filter(lowering, &mut terms, BIAS, rank)?;
        let mut scales = Terms::default();
        let scale = scales.scalar(lowering, IMAGE_SCALE)?
            * per_filter(lowering, &mut scales, FILTER_SCALE, 2)?
            / scales.scalar(lowering, RESULT_SCALE)?;
        let scale = scales.emit(lowering, &scale, &shape[1..2])?;
        let scale = layout::per_channel(lowering, &scale, rank)?;
        let parts = [biased * terms.read(lowering, &scale)?, terms.scalar(lowering, RESULT_ZERO)?];
        let dtype = lowering.node().input(RESULT_ZERO)?.dtype;
        let result = terms.quantise(lowering, parts, (dtype, shape))?;
        lowering.set_output(0, result)
    }
}
