//! Pooling, over windows or over whole images.

mod maxima;

use bevy_ecs::prelude::*;
use nervure_exec::{Geometry, Needs, Shapes};
use nervure_graph::{
    Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, TensorType, Types, View,
};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_kernels::spatial::{Direction, PlanePooling, Pooling, WindowAxis};
use nervure_tensor::{DType, Result, ensure};

use super::window::{self, AutoPad, SlidingWindow, Window};
use crate::emit::layout::{self, Order};
use crate::emit::{LoweringExt, map};
use crate::{Formula, emit, rules};

/// How a pooling operator combines the elements of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolKind {
    /// It takes their maximum.
    Max,
    /// It takes their mean.
    Average,
    /// It takes their Lp norm, for this p.
    Lp(usize),
}

/// A [`PoolKind`], with the different ways in which a mean can count padding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    Max,
    Mean,
    /// The mean, counting the padding as zeros.
    PaddedMean,
    /// The mean, counting as zeros the padding and whatever hangs over its end.
    WindowMean,
    /// The norm of this order.
    Norm(usize),
}

impl Statistic {
    pub(crate) fn kind(self) -> PoolKind {
        match self {
            Self::Max => PoolKind::Max,
            Self::Mean | Self::PaddedMean | Self::WindowMean => PoolKind::Average,
            Self::Norm(order) => PoolKind::Lp(order),
        }
    }

    pub(crate) fn norm(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Norm(rules::bounded_size("p", attributes.take_or("p", 2)?, 1)?))
    }
}

/// An Lp norm: raises an image's magnitudes to a power, pools them with `sum`, and takes the root.
pub fn norm(
    lowering: &mut Lowering<'_>,
    order: usize,
    image: View,
    sum: impl FnOnce(&mut Lowering<'_>, &View) -> Result<View>,
) -> Result<View> {
    let (x, power) = (Formula::input(0), order as f32);
    let (term, root) = match order {
        1 => (x.map(Unary::Abs), x),
        2 => (&x * &x, x.map(Unary::Sqrt)),
        _ => (x.map(Unary::Abs).zip(Binary::Pow, power), x.zip(Binary::Pow, power.recip())),
    };
    let terms = map(lowering, &term, &image)?;
    sum(lowering, &terms).and_then(|sums| map(lowering, &root, &sums))
}

/// Pools each window of each channel. `MaxPool` can also give the flat index of each maximum.
#[derive(Component, Clone, Debug, PartialEq)]
#[component(immutable)]
#[require(ComputesInF32)]
pub struct Pool {
    window: Window,
    statistic: Statistic,
    /// Whether those indices count an image's axes in reverse order.
    is_column_major: bool,
}

impl Pool {
    /// How it combines the elements of a window.
    pub fn kind(&self) -> PoolKind {
        self.statistic.kind()
    }

    /// The window's size along each spatial axis.
    pub fn kernel_shape(&self) -> &[usize] {
        &self.window.kernel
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

    /// Whether the output's sizes are rounded up, so that the last window may overhang the input.
    pub fn ceil_mode(&self) -> bool {
        self.window.rounds_up
    }

    /// Whether an average counts the padding as zeros, rather than leaving it out.
    pub fn counts_padding(&self) -> bool {
        matches!(self.statistic, Statistic::PaddedMean | Statistic::WindowMean)
    }

    fn new(statistic: Statistic, attributes: &mut Attributes) -> Result<Self> {
        let rounds_up = attributes.take_or("ceil_mode", false)?;
        // ONNX's shape inference and ONNX Runtime both round a negative number of moves toward zero.
        let window = Window::new(Direction::Forward, attributes)?;
        let window = Window { rounds_up, covers_short_axes: true, ..window };
        ensure!(!window.kernel.is_empty(), InvalidModel, "attribute `kernel_shape` is missing");
        Ok(Self { window, statistic, is_column_major: false })
    }

    pub(crate) fn max(attributes: &mut Attributes) -> Result<Self> {
        let is_column_major = attributes.take_or("storage_order", false)?;
        Ok(Self { is_column_major, ..Self::new(Statistic::Max, attributes)? })
    }

    pub(crate) fn average(attributes: &mut Attributes) -> Result<Self> {
        let counts_padding = attributes.take_or("count_include_pad", false)?;
        Self::new(if counts_padding { Statistic::PaddedMean } else { Statistic::Mean }, attributes)
    }

    /// ONNX Runtime's quantised average, which counts a whole window if it counts padding.
    pub(crate) fn quantised_average(attributes: &mut Attributes) -> Result<Self> {
        let mut pool = Self::average(attributes)?;
        if pool.statistic == Statistic::PaddedMean && pool.window.rounds_up {
            pool.statistic = Statistic::WindowMean;
        }
        Ok(pool)
    }

    pub(crate) fn norm(attributes: &mut Attributes) -> Result<Self> {
        Self::new(Statistic::norm(attributes)?, attributes)
    }

    pub(crate) fn result_type(&self, image: &TensorType) -> Result<TensorType> {
        let axes =
            self.window.output_dims(window::image_axes(image)?, &self.window.kernel_dims())?;
        Ok(TensorType::new(image.dtype, image.dims[..2].iter().cloned().chain(axes)))
    }

    /// Pools an `f32` image.
    pub(crate) fn emit(&self, lowering: &mut Lowering<'_>, image: &View) -> Result<View> {
        let sliding = self.window.with_kernel(&self.window.kernel);
        match self.statistic {
            Statistic::Max => pool(lowering, Pooling::Max, sliding, image),
            Statistic::Mean => pool(lowering, Pooling::Mean, sliding, image),
            Statistic::PaddedMean => pool(lowering, Pooling::PaddedMean, sliding, image),
            Statistic::WindowMean => {
                let taps = sliding.kernel.iter().map(|&size| size as f64).product::<f64>();
                let sums = pool(lowering, Pooling::Sum, sliding, image)?;
                map(lowering, &(Formula::input(0) / taps), &sums)
            }
            Statistic::Norm(order) => norm(lowering, order, image.clone(), |lowering, terms| {
                pool(lowering, Pooling::Sum, sliding, terms)
            }),
        }
    }
}

/// Pools the windows of an `f32` image.
pub fn pool(
    lowering: &mut Lowering<'_>,
    pooling: Pooling,
    sliding: SlidingWindow,
    image: &View,
) -> Result<View> {
    rules::require_f32(image.dtype())?;
    if !is_worth_separating(&sliding) {
        return in_one_step(lowering, pooling, sliding, image);
    }
    // With the last axis first, a maximum is still the first of the largest.
    (0..sliding.kernel.len()).rev().try_fold(image.clone(), |image, axis| {
        in_one_step(lowering, pooling, sliding.only_along(axis), &image)
    })
}

/// Whether windows overlap so much that pooling an axis at a time reads far fewer taps. That rounds
/// a sum differently, so it doesn't depend on the image's size.
fn is_worth_separating(SlidingWindow { window, kernel }: &SlidingWindow) -> bool {
    let (mut whole, mut separate, mut lines) = (1.0, 0.0, 1.0);
    for (axis, &taps) in kernel.iter().enumerate() {
        (whole, separate) = (whole * taps as f64, separate + lines * taps as f64);
        lines *= window.steps(axis)[0] as f64;
    }
    whole >= 2.5 * separate
}

/// Whether a lane for each pixel is faster than one for each channel, counting the copy to either
/// layout. Both give the same bits.
fn prefers_planes(SlidingWindow { window, kernel }: &SlidingWindow, image: &View) -> bool {
    let lists = [&kernel[..], &window.strides, &window.dilations, window.pads()];
    if kernel.len() > 2 || lists.concat().iter().any(|&size| size > PlanePooling::MAX_SIZE) {
        return false;
    }
    let ([stride, _], most) =
        (window.steps(kernel.len() - 1), |axis: usize| image.dims()[axis].bounds()[1]);
    let (channels, width) = (most(1), most(image.rank() - 1) / stride as i64);
    PlanePooling::has_stride(stride) && width >= 12 && (channels <= 4 || image.is_dense())
}

fn in_one_step(
    lowering: &mut Lowering<'_>,
    pooling: Pooling,
    sliding: SlidingWindow,
    image: &View,
) -> Result<View> {
    let (order, isa) = (Order::channel_last(image.rank()), lowering.isa());
    let mut shape = sliding.result(image, &image.dims()[1])?;
    let label = format!("pool {pooling:?} to {shape:?}");
    let window_axes = move |sliding: &SlidingWindow, sizes: &[usize]| {
        let window_axes = sliding.window_axes(sizes)?;
        if pooling == Pooling::PaddedMean {
            window_axes.iter().try_for_each(refuse_ambiguous)?;
        }
        Result::<_>::Ok(window_axes)
    };
    if prefers_planes(&sliding, image) {
        shape[1..].rotate_right(1);
        let (source, result) = (lowering.dense(image)?, lowering.buffer(DType::F32, &shape)?);
        let resize = move |shapes: &Shapes<'_>| {
            let source = shapes.input(0).shape;
            let window_axes = window_axes(&sliding, &source[2..])?;
            let needs = Needs::of_rows(shapes, 1, work(&shapes.output(0), &window_axes));
            Ok((PlanePooling::new(pooling, source[0] * source[1], &window_axes), needs))
        };
        lowering.resizable_step(label, [&source], [&result], resize, move |kernel, io| {
            kernel.run(isa, io.input(0), io.block());
            Ok(())
        });
        return Ok(result);
    }
    let source = layout::with_adjacent_channels(lowering, image)?;
    let result = lowering.buffer(DType::F32, &shape)?;
    let resize = move |shapes: &Shapes<'_>, earlier| {
        let (source, result) = (shapes.input(0), shapes.output(0));
        let (window_axes, [channels]) = (window_axes(&sliding, &source.shape[1..])?, result.last());
        Ok((
            sliding.windows(shapes, (&source, channels), earlier)?,
            Needs::of_rows(shapes, channels, work(&result, &window_axes)),
        ))
    };
    lowering.open_step(label, [&source], [&result], &[], resize, move |windows, io| {
        pooling.run(isa, windows, io.input(0), &mut io.block());
        Ok(())
    });
    Ok(order.undo(&result))
}

/// For a window that overhangs the padding, ONNX's reference counts the overhang and ONNX Runtime
/// doesn't. PyTorch's exports need the latter, but never have dilation. So with dilation there is
/// no right answer, and the case is refused.
fn refuse_ambiguous(along: &WindowAxis) -> Result<()> {
    let reach = |count: usize, step: usize| (count as i128 - 1) * step as i128;
    let padded = along.input as i128 + i128::from(along.pads[0] + along.pads[1]);
    let overhangs =
        reach(along.output, along.stride) + reach(along.kernel, along.dilation) >= padded;
    ensure!(
        along.dilation == 1 || !overhangs,
        Unsupported,
        "with a dilated window that overhangs counted padding"
    );
    Ok(())
}

fn work(result: &Geometry, window_axes: &[WindowAxis]) -> usize {
    let taps = window_axes.iter().map(|along| along.kernel.min(along.input));
    taps.fold(2 * result.elements(), usize::saturating_mul)
}

impl Operator for Pool {
    fn name(&self) -> &str {
        match self.kind() {
            PoolKind::Max => "MaxPool",
            PoolKind::Average => "AveragePool",
            PoolKind::Lp(_) => "LpPool",
        }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let values = self.result_type(node.input(0)?)?;
        let indices = TensorType { dtype: DType::I64, ..values.clone() };
        Ok([values, indices].into_iter().take(node.output_count()).collect())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let Window { kernel, .. } = &self.window;
        let is_pointwise = |axis| self.window.is_pointwise(axis, kernel.len(), kernel[axis]);
        // A flat index depends on how many rows come before it, so indices can't be tiled.
        (!node.has_output(1) && rows.axis.checked_sub(2).is_none_or(is_pointwise)).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (image, has_indices) = (lowering.input(0)?, lowering.node().has_output(1));
        let [values, indices] = match (image.dtype(), self.statistic, has_indices) {
            (DType::F64, Statistic::Max, _) | (_, Statistic::Max, true) => {
                self.locate(lowering, &image)?
            }
            (dtype @ (DType::I8 | DType::U8), Statistic::Max, false) => {
                let wide = emit::convert(lowering, &image, DType::F32)?;
                let pooled = self.emit(lowering, &wide)?;
                let result = emit::convert(lowering, &pooled, dtype)?;
                return lowering.set_output(0, result);
            }
            _ => return self.emit(lowering, &image).and_then(|view| lowering.set_output(0, view)),
        };
        emit::set_outputs(lowering, &[values, indices])
    }
}
