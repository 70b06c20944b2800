//! Convolution, plain and transposed.

mod axes;
mod frame;
pub(crate) mod patches;
mod unplanned;

use bevy_ecs::prelude::*;
use nervure_exec::Grid;
use nervure_graph::{
    Attributes, Dim, Dims, Evaluator, Formula, Lowering, Margin, Node, Operator, Packing, RowAxis,
    Sizes, TensorType, Types, View, Work,
};
use nervure_kernels::pack::PANEL;
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_kernels::spatial::{
    Convolution, Depthwise, Direction, Filters, Samples, Slide, Windows, Winograd,
};
use nervure_tensor::{Result, bail, ensure, error, join};

use self::frame::Frame;
use super::finishing::{Finishing, Summing};
use super::layout::{self, Order};
use super::padding;
use super::window::{self, Window};
use super::winograd;
use crate::{emit, rules};

/// With this many channels or fewer, a row-major image is read in place. With more, its planes
/// would evict each other from the cache.
const MOST_PLANES: usize = 8;

/// Convolves an image with filters, then adds an optional bias and an optional residual, which has
/// the type of the result. Between the two, fusion may give it a scale and a shift for each channel.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct Conv {
    pub(crate) window: Window,
    pub(crate) groups: usize,
    /// Applied last.
    pub finish: Option<Finish>,
}

/// An activation that is part of a [`Conv`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Finish {
    /// Raises to the first bound, then lowers to the second. Neither is NaN.
    Clamp([f32; 2]),
    /// Applies a function.
    Function(Unary),
    /// Multiplies by the first number, adds the second, and clamps between 0 and 1.
    HardSigmoid([f32; 2]),
}

impl From<Unary> for Finish {
    fn from(function: Unary) -> Self {
        match function {
            Unary::Relu => Self::Clamp([0.0, f32::INFINITY]),
            _ => Self::Function(function),
        }
    }
}

impl Conv {
    /// The position of the residual.
    pub const RESIDUAL: usize = 3;
    /// That of the scale.
    pub const SCALE: usize = 4;
    /// That of the shift.
    pub const SHIFT: usize = 5;

    /// The same for an image that is shorter by these amounts at the ends of each axis after the
    /// channels, which were zeros.
    pub fn padded(&self, amounts: &[[i64; 2]]) -> Option<Self> {
        Some(Self { window: self.window.padded(amounts)?, ..self.clone() })
    }

    /// The same without the last few results along each axis, if those are there because of padding.
    pub fn cropped(&self, amounts: &[usize]) -> Option<Self> {
        let stride = |axis| self.window.strides.get(axis).map_or(1, |&own| own as i64);
        let less =
            |(axis, &cut): (usize, &usize)| Some([0, -(cut as i64).checked_mul(stride(axis))?]);
        self.padded(&amounts.iter().enumerate().map(less).collect::<Option<Vec<_>>>()?)
    }

    pub(crate) fn new(direction: Direction, attributes: &mut Attributes) -> Result<Self> {
        let mut window = Window::new(direction, attributes)?;
        if direction == Direction::Transposed {
            window.output_padding = window::take_sizes(attributes, "output_padding", 0)?;
            window.output_shape = window::take_sizes(attributes, "output_shape", 0)?;
        }
        let groups = window::size("group", attributes.take_or("group", 1)?, 1)?;
        Ok(Self { window, groups, finish: None })
    }

    pub(crate) fn fused(attributes: &mut Attributes) -> Result<Self> {
        let name = attributes.take_or("activation", String::new())?;
        let numbers = attributes.take_or::<Vec<f32>>("activation_params", Vec::new())?;
        let finish = match (name.as_str(), &numbers[..]) {
            ("", []) => None,
            ("Relu", []) => Some(Unary::Relu.into()),
            ("Tanh", []) => Some(Unary::Tanh.into()),
            ("Sigmoid", []) => Some(Unary::Sigmoid.into()),
            ("LeakyRelu", &[alpha]) => Some(Unary::LeakyRelu { alpha }.into()),
            ("Clip", &[low, high]) if low <= high => Some(Finish::Clamp([low, high])),
            ("HardSigmoid", &[alpha, beta]) => Some(Finish::HardSigmoid([alpha, beta])),
            _ => bail!(Unsupported, "with `activation` = {name:?} of {numbers:?}"),
        };
        Ok(Self { finish, ..Self::new(Direction::Forward, attributes)? })
    }

    pub(crate) fn weights(&self) -> Packing {
        let Window { strides, dilations, .. } = &self.window;
        let is_unstrided = strides.iter().all(|&stride| stride == 1)
            && dilations.iter().all(|&dilation| dilation <= Winograd::MOST_DILATION);
        match self.window.direction {
            Direction::Forward if is_unstrided && self.groups == 1 => Packing::UnstridedFilters,
            Direction::Forward => Packing::Filters { groups: self.groups },
            Direction::Transposed => Packing::TransposedFilters { groups: self.groups },
        }
    }

    /// The shape of the result.
    pub(crate) fn dims(
        &self,
        image: &TensorType,
        filters: &TensorType,
        bias: Option<&TensorType>,
    ) -> Result<Dims> {
        let (input, kernel) = (window::image_axes(image)?, window::image_axes(filters)?);
        let (groups, whole) = (Dim::Known(self.groups), filters.dims[0].clone());
        let grouped = Dim::product([&filters.dims[1], &groups]);
        let divides = whole.known().is_none() || whole.over(&groups).is_some();
        let (read, mut written) = match self.window.direction {
            Direction::Forward => (grouped, whole),
            Direction::Transposed => (whole, grouped),
        };
        ensure!(
            divides && read.merge(&image.dims[1]).is_some(),
            InvalidModel,
            "filters {filters} in {groups} groups don't fit the channels of {image}"
        );
        if let Some(bias) = bias {
            let merged = if let [len] = &bias.dims[..] { len.merge(&written) } else { None };
            written = merged.ok_or_else(|| {
                error!(InvalidModel, "bias {bias} doesn't fit {written} channels")
            })?;
        }
        let axes = self.window.output_dims(input, kernel)?;
        Ok([image.dims[0].clone(), written].into_iter().chain(axes).collect())
    }

    /// The sizes of filters of a shape that [`Self::dims`] has accepted.
    pub(crate) fn filters(&self, shape: &[usize]) -> Filters {
        self.weights().filters(shape).expect("inference checked the groups")
    }

    /// Convolves an image with packed filters of `shape`, adds a bias, and applies its activation.
    pub(crate) fn emit(
        &self,
        lowering: &mut Lowering<'_>,
        image: &View,
        filters: (&View, &[usize]),
        bias: Option<View>,
    ) -> Result<View> {
        self.emit_with(
            lowering,
            image,
            filters,
            Finishing { lists: [bias, None, None], ..Finishing::default() },
        )
    }

    /// The same with any finishing, to which its activation is added.
    pub(crate) fn emit_with(
        &self,
        lowering: &mut Lowering<'_>,
        image: &View,
        (packed, shape): (&View, &[usize]),
        finishing: Finishing,
    ) -> Result<View> {
        rules::require_f32(image.dtype())?;
        let (filters, order) = (self.filters(shape), Order::channel_last(image.rank()));
        let (image, slides) = self
            .window
            .over(lowering, image, &shape[2..], |lowering| padding::zero(lowering, image))?;
        let (batch, channels) = (image.shape()[0], filters.groups * filters.columns);
        let finishing = finishing.followed_by(self.finish);
        let result = finishing.buffer(lowering, &result_shape(batch, &slides, channels))?;
        if result.elements() == 0 {
            return Ok(order.undo(&result));
        }
        let source = self.lay_out(lowering, &image, &filters, &slides)?;
        match self.weights() == Packing::UnstridedFilters && Winograd::points(shape).is_some() {
            true => winograd::convolve(
                lowering,
                (&source, &slides),
                (packed, filters),
                &finishing,
                &result,
            )?,
            false => {
                self.direct(lowering, (&source, &slides), (packed, filters), &finishing, &result)?
            }
        }
        let result = order.undo(&result);
        let Some(Finish::HardSigmoid([alpha, beta])) = self.finish else { return Ok(result) };
        let gate = (Formula::input(0) * alpha + beta).zip(Binary::Min, 1.0).zip(Binary::Max, 0.0);
        emit::formula(lowering, &gate, std::slice::from_ref(&result), result.shape())
    }

    /// The faster kernel for depthwise filters over a channel-last source, if it has their geometry.
    pub(crate) fn depthwise(
        &self,
        source: &View,
        slides: &[Slide],
        filters: Filters,
    ) -> Option<Depthwise> {
        (filters.is_depthwise() && self.window.direction == Direction::Forward).then_some(())?;
        Depthwise::new(source.shape()[0], slides, &layout::pixel_strides(source), filters.groups)
    }

    fn direct(
        &self,
        lowering: &mut Lowering<'_>,
        (source, slides): (&View, &[Slide]),
        (packed, filters): (&View, Filters),
        finishing: &Finishing,
        result: &View,
    ) -> Result<()> {
        let products = match self.window.direction {
            Direction::Forward => result.elements().saturating_mul(filters.channels),
            Direction::Transposed => source.elements().saturating_mul(filters.columns),
        };
        let (inputs, isa) = ([source, packed], lowering.isa());
        let step = summing(
            "conv",
            (filters, slides),
            result,
            products.saturating_mul(filters.taps),
            &inputs,
        );
        if let Some(depthwise) = self.depthwise(source, slides, filters) {
            return finishing.step(lowering, step, result, move |io, target| {
                depthwise.run(isa, Samples::Floats(io.input(0)), io.input(1), target);
            });
        }
        let (strides, channels) = (layout::pixel_strides(source), filters.groups * filters.columns);
        let convolution = Convolution {
            windows: Windows::new(
                source.shape()[0],
                slides,
                self.window.direction,
                &strides,
                channels,
            )?,
            filters,
            channel_stride: match source.elements() {
                0 => 1,
                _ => source.strides()[source.rank() - 1].unsigned_abs(),
            },
        };
        finishing.step(lowering, step, result, move |io, target| {
            convolution.run(isa, io.input(0), io.input(1), target)
        })
    }

    /// An image as `[batch, axes…, channels]`, lying in memory in the way that is read fastest.
    fn lay_out(
        &self,
        lowering: &mut Lowering<'_>,
        image: &View,
        filters: &Filters,
        slides: &[Slide],
    ) -> Result<View> {
        let (order, last) = (Order::channel_last(image.rank()), slides[slides.len() - 1]);
        let reads_runs = last.stride == 1 || self.window.direction == Direction::Transposed;
        if filters.prefers_planes() && reads_runs && last.input >= last.kernel + PANEL {
            return Ok(order.apply(&layout::dense(lowering, image)?));
        }
        let is_shallow = image.shape()[1] <= MOST_PLANES && !filters.is_depthwise();
        match is_shallow && layout::runs_forward(image) {
            true => Ok(order.apply(image)),
            false => layout::with_adjacent_channels(lowering, image),
        }
    }

    /// Lays out filters that weren't packed ahead of time.
    pub(crate) fn pack(&self, lowering: &mut Lowering<'_>, view: &View) -> Result<View> {
        rules::require_f32(view.dtype())?;
        pack(lowering, view, self.weights())
    }
}

/// Lays out weights that weren't packed ahead of time.
pub(crate) fn pack(lowering: &mut Lowering<'_>, view: &View, packing: Packing) -> Result<View> {
    let (source, dtype, shape) = (lowering.dense(view)?, view.dtype(), Sizes::from(view.shape()));
    let (packed_type, packed_shape) =
        packing.result(dtype, &shape).expect("inference checked the filters");
    let packed = lowering.buffer(packed_type, &packed_shape)?;
    lowering.step("pack filters", 16 * packed.elements(), [&source], [&packed], move |io| {
        packing.pack((dtype, &shape), io.input(0), io.output(0));
        Ok(())
    });
    Ok(packed)
}

/// The step of a convolution to a channel-last result. Only the channels of a lone group can be divided.
pub(crate) fn summing<'a>(
    name: &str,
    (filters, slides): (Filters, &[Slide]),
    result: &View,
    products: usize,
    inputs: &'a [&'a View],
) -> Summing<'a> {
    let Filters { groups, channels, columns, .. } = filters;
    let sizes = |size: fn(&Slide) -> usize| join(slides.iter().map(size)).replace(", ", "×");
    let (kernel, output) = (sizes(|slide| slide.kernel), sizes(|slide| slide.output));
    let times = if groups > 1 { format!("{groups} of ") } else { String::new() };
    let size = [result.elements() / (groups * columns).max(1), groups * columns];
    Summing {
        label: format!("{name} {kernel}, {times}{channels}→{columns} at {output}"),
        work: Work::Products(products),
        grid: match groups {
            1 => Grid::of_product(size, products / result.elements().max(1)),
            _ => Grid::of_rows(size, products),
        },
        inputs,
    }
}

/// `[batch, axes…, channels]`.
pub(crate) fn result_shape(batch: usize, slides: &[Slide], channels: usize) -> Sizes {
    [batch].into_iter().chain(slides.iter().map(|slide| slide.output)).chain([channels]).collect()
}

impl Operator for Conv {
    fn name(&self) -> &str {
        if self.window.direction == Direction::Forward { "Conv" } else { "ConvTranspose" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dims = self.dims(node.input(0)?, node.input(1)?, node.optional(2))?;
        let mut result = TensorType { dtype: rules::same_dtype(node.inputs())?, dims };
        if let Some(residual) = node.optional(3) {
            let dims = result.dims.iter().zip(&residual.dims).map(|(a, b)| a.merge(b));
            let dims = dims.collect::<Option<_>>().filter(|_| residual.rank() == result.rank());
            result.dims =
                dims.ok_or_else(|| error!(InvalidModel, "it can't add {residual} to {result}"))?;
        }
        Ok(result.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        (matches!(position, 0 | 3) && self.keeps_rows(node.optional(1)?, rows)).then_some(rows)
    }

    fn margin(&self, node: &Node<'_>, position: usize, axis: usize, _: usize) -> Option<Margin> {
        match position {
            0 if axis >= 2 => self.image_margin(node.optional(1)?, axis),
            3 if axis == 1 => Some(Margin::unfilled(1).in_parts(self.groups, self.groups)),
            3 => Some(Margin::unfilled(axis)),
            _ => self.channel_margin(node.optional(1)?, (position, axis)),
        }
    }

    fn evaluator(&self, node: &Node<'_>) -> Option<Evaluator> {
        let (filters, own) = (node.output(0).and(node.optional(1))?, self.clone());
        let is_open = self.has_open_kernel(filters)
            || (self.has_open_filters(filters) && self.may_turn(filters));
        (is_open && node.input_count() <= Self::SCALE).then_some(())?;
        Some(Box::new(move |operands, results, scratch| own.evaluate(operands, results, scratch)))
    }

    fn evaluates_for(&self, position: usize) -> bool {
        position == 1
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn packing(&self, position: usize) -> Option<Packing> {
        (position == 1).then(|| self.weights())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (image, shape) = (lowering.input(0)?, known_shape(&lowering.node(), 1)?);
        let packed = match lowering.packed(1)? {
            Some(packed) => packed,
            None => lowering.input(1).and_then(|filters| self.pack(lowering, &filters))?,
        };
        let lists = [
            lowering.optional(2)?,
            lowering.optional(Self::SCALE)?,
            lowering.optional(Self::SHIFT)?,
        ];
        let (frame, residual) =
            (Frame::new(self, lowering, &image, &shape[2..])?, lowering.optional(Self::RESIDUAL)?);
        let (conv, order) =
            (frame.as_ref().map_or(self, |frame| &frame.conv), Order::channel_last(image.rank()));
        let placed = |view| {
            let view = frame.iter().try_fold(view, |view, frame| frame.place(lowering, &view))?;
            layout::dense(lowering, &order.apply(&view))
        };
        let finishing = Finishing {
            lists,
            residual: residual.map(placed).transpose()?,
            ..Finishing::default()
        };
        let result = conv.emit_with(lowering, &image, (&packed, &shape), finishing)?;
        let result = frame.iter().try_fold(result, |view, frame| frame.crop(lowering, &view))?;
        lowering.set_output(0, result)
    }
}

/// An input's shape at lowering. Unlike a view, it doesn't bring back weights that have been packed.
pub(crate) fn known_shape(node: &Node<'_>, position: usize) -> Result<Sizes> {
    let ty = node.input(position)?;
    ty.sizes().ok_or_else(|| error!(InvalidModel, "the shape of {ty} isn't known"))
}
