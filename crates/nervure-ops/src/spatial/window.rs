//! The attributes that convolution and pooling share, and the sizes that follow from them.

use nervure_exec::{Geometry, Shapes, Size, SizeList};
use nervure_graph::{Attributes, Dim, Dims, Sizes, TensorType, View};
use nervure_kernels::spatial::{Direction, WindowAxis, Windows};
use nervure_tensor::{Result, Shape, bail, ensure};

use crate::rules::{MAX_ATTRIBUTE_SIZE, PerAxis, take_sizes};

/// How a window moves over an image. An empty list stands for the default on each axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub direction: Direction,
    pub kernel: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub padding: Padding,
    /// Whether a last window may hang over the end.
    pub rounds_up: bool,
    /// Whether an axis that is shorter than the window, by less than a stride, still gives one
    /// result.
    pub covers_short_axes: bool,
    /// For a transposed convolution: what is added to the end of each axis, and the stated sizes.
    pub output_padding: Vec<usize>,
    pub output_shape: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Padding {
    /// All the starts, then all the ends.
    Listed(Vec<usize>),
    Same(AutoPad),
}

/// Padding that keeps the size of each axis, apart from the effect of the stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutoPad {
    /// If the padding is odd, the extra element goes at the end.
    SameUpper,
    /// If the padding is odd, the extra element goes at the start.
    SameLower,
}

/// The sizes of an image after its batch and its channels. It must have some.
pub fn image_axes(image: &TensorType) -> Result<&[Dim]> {
    ensure!(image.rank() >= 3, InvalidModel, "{image} needs a batch, channels and an axis more");
    Ok(&image.dims[2..])
}

impl Window {
    /// A forward window with every default.
    pub const PLAIN: Self = Self {
        direction: Direction::Forward,
        kernel: Vec::new(),
        strides: Vec::new(),
        dilations: Vec::new(),
        padding: Padding::Listed(Vec::new()),
        rounds_up: false,
        covers_short_axes: false,
        output_padding: Vec::new(),
        output_shape: Vec::new(),
    };

    pub fn new(direction: Direction, attributes: &mut Attributes) -> Result<Self> {
        let pads = take_sizes(attributes, "pads", 0)?;
        let padding = match attributes.take::<String>("auto_pad")?.as_deref() {
            None | Some("" | "NOTSET") => Padding::Listed(pads),
            Some(mode) if pads.iter().any(|&pad| pad > 0) => {
                bail!(InvalidModel, "it has both `pads` and `auto_pad` = {mode:?}")
            }
            Some("VALID") => Padding::Listed(Vec::new()),
            Some("SAME_UPPER") => Padding::Same(AutoPad::SameUpper),
            Some("SAME_LOWER") => Padding::Same(AutoPad::SameLower),
            Some(mode) => bail!(Unsupported, "with `auto_pad` = {mode:?}"),
        };
        Ok(Self {
            direction,
            kernel: take_sizes(attributes, "kernel_shape", 1)?,
            strides: take_sizes(attributes, "strides", 1)?,
            dilations: take_sizes(attributes, "dilations", 1)?,
            padding,
            ..Self::PLAIN
        })
    }

    /// The listed padding, which is empty if it is automatic.
    pub fn pads(&self) -> &[usize] {
        if let Padding::Listed(pads) = &self.padding { pads } else { &[] }
    }

    pub fn auto_pad(&self) -> Option<AutoPad> {
        if let Padding::Same(mode) = self.padding { Some(mode) } else { None }
    }

    /// The window with these amounts added to its padding. It must be a forward window with listed
    /// padding, and the totals must not be negative.
    pub fn padded(&self, amounts: &[[i64; 2]]) -> Option<Self> {
        (self.direction == Direction::Forward && matches!(self.padding, Padding::Listed(_)))
            .then_some(())?;
        let rank = amounts.len();
        let pad = |at: usize| {
            let total = self.listed_pads(at % rank, rank)[at / rank]
                .checked_add(amounts[at % rank][at / rank])?;
            (0..=MAX_ATTRIBUTE_SIZE).contains(&total).then_some(total as usize)
        };
        let pads = (0..2 * rank).map(pad).collect::<Option<_>>()?;
        Some(Self { padding: Padding::Listed(pads), ..self.clone() })
    }

    /// The kernel that the attribute gives, for an operator that has no weights to tell it.
    pub fn kernel_dims(&self) -> Dims {
        self.kernel.iter().map(|&size| size.into()).collect()
    }

    /// Checks that it suits an image and a kernel that have so many axes.
    fn check_rank(&self, rank: usize, kernel: usize) -> Result<()> {
        ensure!(kernel == rank, InvalidModel, "its kernel doesn't have {rank} axes");
        for (name, list, len) in [
            ("kernel_shape", &self.kernel[..], rank),
            ("strides", &self.strides, rank),
            ("dilations", &self.dilations, rank),
            ("pads", self.pads(), 2 * rank),
            ("output_padding", &self.output_padding, rank),
        ] {
            ensure!([0, len].contains(&list.len()), InvalidModel, "`{name}` must list {len} sizes");
        }
        // Some exporters list the batch and the channels too.
        let fits = [0, rank, rank + 2].contains(&self.output_shape.len());
        ensure!(fits, InvalidModel, "`output_shape` must list {rank} sizes");
        Ok(())
    }

    /// The sizes of the result's axes after the batch and the channels.
    pub fn output_dims(&self, input: &[Dim], kernel: &[Dim]) -> Result<Dims> {
        let rank = input.len();
        self.check_rank(rank, kernel.len())?;
        let dim = |axis: usize| {
            let (input, Some(kernel)) = (&input[axis], kernel[axis].known()) else {
                return Ok(Dim::Unknown);
            };
            let listed = self.kernel.get(axis).is_none_or(|&listed| listed == kernel);
            ensure!(listed && kernel > 0, InvalidModel, "its kernel can't have a size of {kernel}");
            Ok(match input.size() {
                Some(input) => self.along((axis, rank), &input, kernel)?.size.into(),
                None => self.stated_size(axis, rank).map_or(Dim::Unknown, Dim::Known),
            })
        };
        (0..rank).map(dim).collect()
    }

    /// Whether each position along an axis is read by the same position of the result alone.
    pub fn is_pointwise(&self, axis: usize, rank: usize, kernel: usize) -> bool {
        let is = |list: &[usize], value| list.get(axis).is_none_or(|&item| item == value);
        kernel == 1
            && is(&self.strides, 1)
            && is(&self.output_padding, 0)
            && self.output_shape.is_empty()
            && self.listed_pads(axis, rank) == [0, 0]
    }

    /// Whether it moves by one position along each axis.
    pub fn is_unstrided(&self) -> bool {
        self.strides.iter().all(|&stride| stride == 1)
    }

    /// Combines the window with a kernel shape that [`Self::output_dims`] has accepted.
    pub fn with_kernel(&self, kernel: &[usize]) -> SlidingWindow {
        SlidingWindow { window: self.clone(), kernel: kernel.into() }
    }

    fn stated_size(&self, axis: usize, rank: usize) -> Option<usize> {
        self.output_shape.iter().rev().nth(rank - 1 - axis).copied()
    }

    /// The listed padding at the start and the end of an axis.
    pub fn listed_pads(&self, axis: usize, rank: usize) -> [i64; 2] {
        [axis, rank + axis].map(|at| self.pads().get(at).map_or(0, |&pad| pad as i64))
    }

    /// The stride and the dilation along an axis.
    pub fn steps(&self, axis: usize) -> [usize; 2] {
        [&self.strides, &self.dilations].map(|list| list.get(axis).copied().unwrap_or(1))
    }

    /// The size of the result along an axis, and the padding at its ends. For a known length, this
    /// doesn't allocate.
    fn along(&self, (axis, rank): (usize, usize), len: &Size, kernel: usize) -> Result<OutputAxis> {
        let ([step, dilation], [before, after]) = (self.steps(axis), self.listed_pads(axis, rank));
        let extent = Size::from(kernel - 1) * dilation + 1;
        let listed = [before, after].map(Size::from);
        let is_same = matches!(self.padding, Padding::Same(_));
        let split = |total: Size| {
            let (total, half) = (total.at_least(0), total.at_least(0).over(2));
            match self.padding {
                Padding::Same(AutoPad::SameUpper) => [half.clone(), total - half],
                _ => [total - &half, half],
            }
        };
        let slack = len + before + after - &extent;
        let (output, pads) = if self.direction == Direction::Transposed {
            let full =
                (len - 1) * step + &extent + self.output_padding.get(axis).copied().unwrap_or(0);
            match self.stated_size(axis, rank).map(Size::from).or(is_same.then(|| len * step)) {
                Some(output) => (output.clone(), split(full - output)),
                None => (full - before - after, listed),
            }
        } else if is_same {
            let output = len.over_rounding_up(step);
            (output.clone(), split((output - 1) * step + &extent - len))
        } else if self.rounds_up {
            // A window that rounding adds must start before the padding at the end.
            let moves = slack.over_rounding_up(step);
            (&moves + 1 - (&moves * step).reaches(len + before), listed)
        } else if self.covers_short_axes && step > 1 {
            let is_short =
                len.reaches(1) * slack.over(step).equals(-1) * slack.reaches(1 - step as i64);
            let output = slack.over(step) + 1 + &is_short;
            (output, [before.into(), Size::from(after) - is_short * slack])
        } else {
            (slack.over(step) + 1, listed)
        };
        let fits = output
            .reaches(0)
            .is_required("a window of {} doesn't fit an axis of {}", [&extent, len]);
        ensure!(
            fits,
            InvalidModel,
            "a window of {extent} doesn't fit an axis of {}",
            len.example()
        );
        let most = Shape::MAX_ELEMENTS;
        let fits = [&output, &pads[0], &pads[1]].iter().all(|size| size.example() <= most as i64);
        ensure!(fits, Limit, "its result or its padding is past the limit of {most} elements");
        Ok(OutputAxis { size: output, pads })
    }
}

/// One spatial axis of a result.
pub struct OutputAxis {
    pub size: Size,
    /// The padding at the start and the end of the input's axis.
    pub pads: [Size; 2],
}

/// A window together with its kernel's shape. Its geometry then depends only on the image.
#[derive(Clone)]
pub struct SlidingWindow {
    pub window: Window,
    pub kernel: Sizes,
}

impl SlidingWindow {
    /// The forward window that slides along one axis as this does, and leaves the others alone.
    pub fn only_along(&self, axis: usize) -> Self {
        let (rank, window) = (self.kernel.len(), &self.window);
        let only = |list: &[usize], other| {
            Vec::from_iter(
                (0..list.len()).map(|at| if at % rank == axis { list[at] } else { other }),
            )
        };
        let padding = match &window.padding {
            Padding::Listed(pads) => Padding::Listed(only(pads, 0)),
            same => same.clone(),
        };
        let [kernel, strides, dilations] =
            [&window.kernel, &window.strides, &window.dilations].map(|list| only(list, 1));
        Window { kernel, strides, dilations, padding, ..window.clone() }
            .with_kernel(&only(&self.kernel, 1))
    }

    /// For each axis of an image after the channels: the size of the result, and the padding.
    pub fn axes(&self, input: &[Size]) -> Result<Vec<OutputAxis>> {
        (0..input.len())
            .map(|axis| self.window.along((axis, input.len()), &input[axis], self.kernel[axis]))
            .collect()
    }

    /// The shape of the result for an image, as `[batch, axes…, channels]`.
    pub fn result(&self, image: &View, channels: impl Into<Size>) -> Result<SizeList> {
        let axes = self.axes(&image.dims()[2..])?.into_iter().map(|axis| axis.size);
        Ok([image.dims()[0].clone()].into_iter().chain(axes).chain([channels.into()]).collect())
    }

    /// The window's geometry along each spatial axis, whose sizes are the leading ones of `input`.
    pub fn window_axes(&self, input: &[usize]) -> Result<PerAxis<WindowAxis>> {
        let along = |(axis, (&input, &kernel))| {
            let OutputAxis { size, pads } =
                self.window.along((axis, self.kernel.len()), &Size::from(input), kernel)?;
            let [stride, dilation] = self.window.steps(axis);
            let (output, pads) = (size.pin(), pads.map(|pad| pad.example()));
            Ok(WindowAxis { input, output, kernel, stride, dilation, pads })
        };
        input.iter().zip(&self.kernel).enumerate().map(along).collect()
    }

    /// Plans the windows of a step that reads a channel-last source with no negative stride, and
    /// writes `channels` channels. It reuses the memory of `earlier`.
    pub fn windows(
        &self,
        shapes: &Shapes<'_>,
        (source, channels): (&Geometry, usize),
        earlier: Option<Windows>,
    ) -> Result<Windows> {
        let (mut windows, window_axes, direction) = (
            earlier.unwrap_or_default(),
            self.window_axes(&source.shape[1..])?,
            self.window.direction,
        );
        if shapes.is_open() {
            // Reserves for the widest padding that any image can need, so that later sizes need not
            // allocate.
            let widest = |along: &WindowAxis| {
                let [before, after] = along.pads;
                let pads = match self.window.padding {
                    Padding::Same(_) => [((along.kernel - 1) * along.dilation) as i64, 0],
                    _ if self.window.covers_short_axes => [before, after.max(along.stride as i64)],
                    _ => [before, after.max(0)],
                };
                WindowAxis { pads, ..*along }
            };
            windows.reserve(&PerAxis::from_iter(window_axes.iter().map(widest)), direction);
        }
        let strides = self.pixel_strides(source);
        windows.resize(source.shape[0], &window_axes, direction, &strides, channels)?;
        Ok(windows)
    }

    /// The strides of such a source's batch and spatial axes. An axis of size 1 may have a negative
    /// stride, whose sign is dropped.
    pub fn pixel_strides(&self, source: &Geometry) -> PerAxis<isize> {
        source.strides[..=self.kernel.len()].iter().map(|stride| stride.abs()).collect()
    }
}
