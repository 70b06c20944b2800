//! Convolution, plain and transposed.

use bevy_ecs::prelude::*;
use nervure_exec::{Geometry, Needs, Partition, Shapes, Size};
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Dims, Lowering, Node, Operator, RowAxis, TensorType, Types,
    View, Work,
};
use nervure_kernels::pack::PANEL;
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_kernels::spatial::{
    Convolution, Depthwise, DepthwiseInput, Direction, Filters, Narrow, Winograd,
};
use nervure_tensor::{Result, bail, ensure, error, join};

use super::window::{self, AutoPad, Padding, SlidingWindow, Window};
use super::winograd;
use crate::emit::epilogue::{AccumulatingStep, FusedActivation, FusedEpilogue};
use crate::emit::layout::{self, Order};
use crate::emit::padding::pad_with;
use crate::emit::{FlushedImage, LoweringExt};
use crate::rules::known_shape;
use crate::{Formula, HasWeights, Packing, PackingRule, emit, rules};

/// With this many channels or fewer, a row-major image is read in place. With more, its planes
/// would evict each other from the cache.
const MAX_PLANES: usize = 8;

/// Padding may be copied if it is at least this long on an axis, and would add at most so many
/// pixels to an image of one.
const MIN_PADDING: usize = 8;
const MAX_PADDING: usize = 4096;

/// Convolves an image with filters, then adds an optional bias and an optional residual, which has
/// the type of the result. Between the two, fusion may give it a scale and a shift for each channel.
#[derive(Component, Clone, Debug, PartialEq)]
#[component(immutable)]
#[require(ComputesInF32, HasWeights = HasWeights::of::<Self>())]
pub struct Conv {
    pub(crate) window: Window,
    pub(crate) groups: usize,
    /// The activation, which is applied last.
    #[doc(hidden)]
    pub activation: Option<FusedActivation>,
    /// Whether tiny numbers in the image are flushed to zero.
    pub(crate) flushes: bool,
}

impl Conv {
    /// The kernel's size along each spatial axis, if the model states it as an attribute. The shape
    /// of the weights, which are input 1, always gives it.
    pub fn kernel_shape(&self) -> Option<&[usize]> {
        Some(&self.window.kernel[..]).filter(|shape| !shape.is_empty())
    }

    /// The stride along each spatial axis. An empty list means that all are 1.
    pub fn strides(&self) -> &[usize] {
        &self.window.strides
    }

    /// The dilation along each spatial axis. An empty list means that all are 1.
    pub fn dilations(&self) -> &[usize] {
        &self.window.dilations
    }

    /// The padding at the start of each spatial axis, and then at the end of each. The list is
    /// empty if there is no padding, or if [`Self::auto_pad`] decides it.
    pub fn pads(&self) -> &[usize] {
        self.window.pads()
    }

    /// How the padding follows from the input's size, if it isn't listed.
    pub fn auto_pad(&self) -> Option<AutoPad> {
        self.window.auto_pad()
    }

    /// The number of groups that the channels are divided into.
    pub fn groups(&self) -> usize {
        self.groups
    }

    /// Whether it is a `ConvTranspose`.
    pub fn is_transposed(&self) -> bool {
        self.window.direction == Direction::Transposed
    }

    /// The activation that has been fused into it, if any.
    pub fn activation(&self) -> Option<FusedActivation> {
        self.activation
    }
}

#[doc(hidden)]
impl Conv {
    /// The position of the residual among the inputs.
    pub const RESIDUAL: usize = 3;
    /// The position of the per-channel scale among the inputs.
    pub const SCALE: usize = 4;
    /// The position of the per-channel shift among the inputs.
    pub const SHIFT: usize = 5;

    /// The convolution that flushes tiny numbers in its image.
    pub fn flushing(&self) -> Self {
        Self { flushes: true, ..self.clone() }
    }

    /// The convolution that results from absorbing zero padding of these amounts at the start and
    /// the end of each spatial axis.
    pub fn padded(&self, amounts: &[[i64; 2]]) -> Option<Self> {
        Some(Self { window: self.window.padded(amounts)?, ..self.clone() })
    }

    /// The convolution that leaves out the last few results along each axis, if less padding does
    /// that.
    pub fn cropped(&self, amounts: &[usize]) -> Option<Self> {
        let stride = |axis| self.window.strides.get(axis).map_or(1, |&stride| stride as i64);
        let less =
            |(axis, &cut): (usize, &usize)| Some([0, -(cut as i64).checked_mul(stride(axis))?]);
        self.padded(&amounts.iter().enumerate().map(less).collect::<Option<Vec<_>>>()?)
    }

    pub(crate) fn new(direction: Direction, attributes: &mut Attributes) -> Result<Self> {
        let mut window = Window::new(direction, attributes)?;
        if direction == Direction::Transposed {
            window.output_padding = rules::take_sizes(attributes, "output_padding", 0)?;
            window.output_shape = rules::take_sizes(attributes, "output_shape", 0)?;
        }
        let groups = rules::bounded_size("group", attributes.take_or("group", 1)?, 1)?;
        Ok(Self { window, groups, activation: None, flushes: false })
    }

    pub(crate) fn fused(attributes: &mut Attributes) -> Result<Self> {
        let name = attributes.take_or("activation", String::new())?;
        let numbers = attributes.take_or::<Vec<f32>>("activation_params", Vec::new())?;
        let activation = match (name.as_str(), &numbers[..]) {
            ("", []) => None,
            ("Relu", []) => Some(Unary::Relu.into()),
            ("Tanh", []) => Some(Unary::Tanh.into()),
            ("Sigmoid", []) => Some(Unary::Sigmoid.into()),
            ("LeakyRelu", &[alpha]) => Some(Unary::LeakyRelu { alpha }.into()),
            ("Clip", &[low, high]) if low <= high => Some(FusedActivation::Clamp([low, high])),
            ("HardSigmoid", &[alpha, beta]) => Some(FusedActivation::HardSigmoid { alpha, beta }),
            _ => bail!(Unsupported, "with `activation` = {name:?} of {numbers:?}"),
        };
        Ok(Self { activation, ..Self::new(Direction::Forward, attributes)? })
    }

    pub(crate) fn weights(&self) -> Packing {
        let Window { strides, dilations, .. } = &self.window;
        let is_unstrided = strides.iter().all(|&stride| stride == 1)
            && dilations.iter().all(|&dilation| dilation <= Winograd::MAX_DILATION);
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
        self.emit_with(lowering, image, filters, FusedEpilogue { bias, ..FusedEpilogue::default() })
    }

    /// The same with any epilogue, to which the convolution's activation is added.
    pub(crate) fn emit_with(
        &self,
        lowering: &mut Lowering<'_>,
        image: &View,
        (packed, shape): (&View, &[usize]),
        epilogue: FusedEpilogue,
    ) -> Result<View> {
        rules::require_f32(image.dtype())?;
        let (filters, order) = (self.filters(shape), Order::channel_last(image.rank()));
        let sliding = self.window.with_kernel(&shape[2..]);
        let epilogue = epilogue.with_activation(self.activation);
        let result = epilogue
            .buffer(lowering, &sliding.result(image, filters.groups * filters.out_channels)?)?;
        if result.is_empty() {
            return Ok(order.undo(&result));
        }
        let (image, sliding) = match pads_ahead(&filters, &sliding) {
            true => padded(lowering, image, sliding)?,
            false => (image.clone(), sliding),
        };
        let source = lay_out(lowering, &image, &filters, &sliding)?;
        let is_winograd =
            self.weights() == Packing::UnstridedFilters && Winograd::points(shape).is_some();
        if is_winograd {
            // Its GEMMs flush the transformed image.
            winograd::convolve(
                lowering,
                (&source, sliding),
                (packed, filters),
                &epilogue,
                &result,
            )?;
        } else {
            let sources = match self.flushes {
                true => FlushedImage::new(lowering, &source)?.0.into(),
                false => vec![source],
            };
            direct(lowering, (&sources, sliding), (packed, filters), &epilogue, &result)?;
        }
        let result = order.undo(&result);
        let Some(FusedActivation::HardSigmoid { alpha, beta }) = self.activation else {
            return Ok(result);
        };
        let gate = (Formula::input(0) * alpha + beta).zip(Binary::Min, 1.0).zip(Binary::Max, 0.0);
        emit::map(lowering, &gate, &result)
    }

    /// Whether each row of the result depends only on the same row of the image, given the filters'
    /// type.
    pub(crate) fn keeps_rows(&self, filters: &TensorType, rows: RowAxis) -> bool {
        match (rows.axis, filters.dims.get(rows.axis).and_then(Dim::known)) {
            (0, _) => true,
            (1, _) | (_, None) => false,
            (axis, Some(kernel)) => self.window.is_pointwise(axis - 2, filters.rank() - 2, kernel),
        }
    }

    /// Lays out filters that weren't packed ahead of time.
    pub(crate) fn pack(&self, lowering: &mut Lowering<'_>, view: &View) -> Result<View> {
        rules::require_f32(view.dtype())?;
        emit::pack(lowering, view, self.weights())
    }
}

/// The faster kernel for depthwise filters over a channel-last source, if it has their geometry.
pub(crate) fn depthwise(
    sliding: &SlidingWindow,
    source: &Geometry,
    filters: Filters,
) -> Option<Depthwise> {
    (filters.is_depthwise() && sliding.window.direction == Direction::Forward).then_some(())?;
    let window_axes = sliding.window_axes(&source.shape[1..]).ok()?;
    Depthwise::new(source.shape[0], &window_axes, &sliding.pixel_strides(source), filters.groups)
}

/// The faster kernel for a signal with few channels and no padding, if it suits.
fn narrow(sliding: &SlidingWindow, source: &Geometry, filters: Filters) -> Option<Narrow> {
    let &[batch, len, _] = &source.shape[..] else { return None };
    (sliding.window.direction == Direction::Forward).then_some(())?;
    let strides = [0, 1, 2].map(|axis| source.strides[axis].unsigned_abs());
    Narrow::new(batch, sliding.window_axes(&[len]).ok()?[0], strides, filters)
}

/// The kernels of a direct convolution. The general one runs if there is no other.
struct Kernels {
    general: Convolution,
    depthwise: Option<Depthwise>,
    narrow: Option<Narrow>,
}

/// Adds the step. `sources` is the image, or the views of a [`FlushedImage`].
fn direct(
    lowering: &mut Lowering<'_>,
    (sources, sliding): (&[View], SlidingWindow),
    (packed, filters): (&View, Filters),
    epilogue: &FusedEpilogue,
    result: &View,
) -> Result<()> {
    let (label, isa) = (label("conv", (filters, &sliding), result), lowering.isa());
    let resize = move |shapes: &Shapes<'_>, earlier: Option<Kernels>| {
        let (source, result) = (shapes.input(1), shapes.output(0));
        let windows = earlier.map(|kernels| kernels.general.windows);
        let spans_pixels = filters.spans_pixels() && sliding.window.is_unstrided();
        let depthwise = depthwise(&sliding, &source, filters).filter(|_| !spans_pixels);
        // Automatic padding may be none at some sizes only, and a change of kernel would allocate.
        let narrow =
            narrow(&sliding, &source, filters).filter(|_| sliding.window.auto_pad().is_none());
        let channels = filters.groups * filters.out_channels;
        let windows = match depthwise.is_some() || narrow.is_some() {
            true => windows.unwrap_or_default(),
            false => sliding.windows(shapes, (&source, channels), windows)?,
        };
        let multiply_adds = match sliding.window.direction {
            Direction::Forward => result.elements().saturating_mul(filters.in_channels),
            Direction::Transposed => source.elements().saturating_mul(filters.out_channels),
        };
        let last_stride = source.strides[source.shape.len() - 1].unsigned_abs();
        let channel_stride = if source.elements() == 0 { 1 } else { last_stride };
        let needs = needs(filters, &result, multiply_adds.saturating_mul(filters.taps));
        let general = Convolution { windows, filters, channel_stride };
        Ok((Kernels { general, depthwise, narrow }, needs))
    };
    let (inputs, flushes) =
        (Vec::from_iter([packed].into_iter().chain(sources)), sources.len() > 1);
    let step = AccumulatingStep { label, inputs: &inputs, sizes: &[], resize };
    epilogue.step(lowering, step, result, move |kernels, io, target| {
        let (weights, source) =
            (io.input(0), if flushes { FlushedImage::read(io, 1) } else { io.input(1) });
        match kernels {
            Kernels { narrow: Some(narrow), .. } => narrow.run(isa, source, weights, target),
            Kernels { depthwise: Some(depthwise), .. } => {
                depthwise.run(isa, DepthwiseInput::F32(source), weights, target)
            }
            Kernels { general, .. } => general.run(isa, source, weights, target),
        }
    })
}

/// Whether to copy the image with its padding. Under a long window, each of many pixels near an edge
/// has other taps, so they can't share vectors. This doesn't depend on the image's size.
fn pads_ahead(filters: &Filters, SlidingWindow { window, kernel }: &SlidingWindow) -> bool {
    let reach = |axis: usize| (kernel[axis] - 1).saturating_mul(window.steps(axis)[1]);
    let padding = |axis: usize| match window.auto_pad() {
        Some(_) => reach(axis),
        None => window.listed_pads(axis, kernel.len()).iter().sum::<i64>() as usize,
    };
    let axes = || 0..kernel.len();
    filters.prefers_planes()
        && window.direction == Direction::Forward
        && window.is_unstrided()
        && axes().any(|axis| padding(axis) >= MIN_PADDING && kernel[axis] > MIN_PADDING)
        && axes().map(|axis| padding(axis).saturating_add(1)).fold(1, usize::saturating_mul)
            <= MAX_PADDING
}

/// An image with a window's padding, and the window without it.
fn padded(
    lowering: &mut Lowering<'_>,
    image: &View,
    sliding: SlidingWindow,
) -> Result<(View, SlidingWindow)> {
    let pads = sliding.axes(&image.dims()[2..])?.into_iter().map(|axis| axis.pads);
    let amounts = Vec::from_iter([[Size::ZERO; 2], [Size::ZERO; 2]].into_iter().chain(pads));
    let zero = emit::filled(lowering, image.dtype(), 0.0, &[])?;
    let window = Window { padding: Padding::Listed(Vec::new()), ..sliding.window };
    Ok((pad_with(lowering, image, &amounts, &zero)?, SlidingWindow { window, ..sliding }))
}

/// An image as `[batch, axes…, channels]`, lying in memory in the way that is read fastest.
fn lay_out(
    lowering: &mut Lowering<'_>,
    image: &View,
    filters: &Filters,
    SlidingWindow { window, kernel }: &SlidingWindow,
) -> Result<View> {
    let (order, sizes) = (Order::channel_last(image.rank()), &image.dims()[2..]);
    // A signal is often an image whose width is 1.
    let last = sizes.iter().rposition(|size| *size != 1).unwrap_or(0);
    let reads_runs = window.strides.get(last).is_none_or(|&stride| stride == 1)
        || window.direction == Direction::Transposed;
    if filters.prefers_planes()
        && reads_runs
        && sizes[last].bounds()[1] as usize >= kernel[last] + PANEL
    {
        return Ok(order.apply(&lowering.dense(image)?));
    }
    let is_shallow = image.dims()[1].pin() <= MAX_PLANES && !filters.is_depthwise();
    match is_shallow && layout::runs_forward(image) {
        true => Ok(order.apply(image)),
        false => layout::with_adjacent_channels(lowering, image),
    }
}

/// The label of a convolution step whose result is channel-last.
pub(crate) fn label(
    name: &str,
    (filters, sliding): (Filters, &SlidingWindow),
    result: &View,
) -> String {
    let Filters { groups, in_channels: channels, out_channels: columns, .. } = filters;
    let [kernel, output] = [join(&sliding.kernel), join(&result.dims()[1..result.rank() - 1])]
        .map(|list| list.replace(", ", "×"));
    let times = if groups > 1 { format!("{groups} of ") } else { String::new() };
    format!("{name} {kernel}, {times}{channels}→{columns} at {output}")
}

/// The work and the partition of such a step. Its channels can be split only if there is one group.
pub(crate) fn needs(
    Filters { groups, out_channels: columns, .. }: Filters,
    result: &Geometry,
    multiply_adds: usize,
) -> Needs {
    let size = [result.elements() / (groups * columns), groups * columns];
    let partition = match groups {
        1 => Partition::of_gemm(size, multiply_adds / result.elements()),
        _ => Partition::of_rows(size, multiply_adds),
    };
    Needs::divided(Work::Products(multiply_adds), partition)
}

impl Operator for Conv {
    fn name(&self) -> &str {
        if self.is_transposed() { "ConvTranspose" } else { "Conv" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dims = self.dims(node.input(0)?, node.input(1)?, node.optional(2))?;
        let mut result = TensorType { dtype: rules::same_dtype(node.inputs())?, dims };
        if let Some(residual) = node.optional(3) {
            let dims = rules::merged(&result.dims, &residual.dims);
            result.dims =
                dims.ok_or_else(|| error!(InvalidModel, "it can't add {residual} to {result}"))?;
        }
        Ok(result.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (matches!(input, 0 | 3) && self.keeps_rows(node.optional(1)?, rows)).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (image, shape) = (lowering.input(0)?, known_shape(&lowering.node(), 1)?);
        let packed = match lowering.packed(1)? {
            Some(packed) => packed,
            None => lowering.input(1).and_then(|filters| self.pack(lowering, &filters))?,
        };
        let bias = lowering.optional(2)?.map(|bias| emit::flushed(lowering, &bias)).transpose()?;
        let (scale, shift) = (lowering.optional(Self::SCALE)?, lowering.optional(Self::SHIFT)?);
        let residual = lowering.optional(Self::RESIDUAL)?;
        let order = Order::channel_last(image.rank());
        let residual = residual.map(|view| lowering.dense(&order.apply(&view))).transpose()?;
        let epilogue = FusedEpilogue { bias, scale, shift, residual, ..FusedEpilogue::default() };
        let result = self.emit_with(lowering, &image, (&packed, &shape), epilogue)?;
        lowering.set_output(0, result)
    }
}

impl PackingRule for Conv {
    fn packing(&self, position: usize) -> Option<Packing> {
        (position == 1).then(|| self.weights())
    }
}
