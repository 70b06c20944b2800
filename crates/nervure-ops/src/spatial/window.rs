//! The attributes that convolution and pooling share, and the sizes that follow from them.

use nervure_exec::Io;
use nervure_graph::{
    Attributes, Dim, Dims, Extents, Lowering, Margin, Sizes, Stretch, TensorType, View,
};
use nervure_kernels::spatial::{Direction, Slide};
use nervure_tensor::{Result, Shape, bail, ensure, error};

use super::padding;
use crate::rules::PerAxis;

/// The largest size that an attribute may give.
const MOST: i64 = i32::MAX as i64;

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
    /// Whether an axis that is shorter than the window, by less than a stride, still has one.
    pub covers_short_axes: bool,
    /// Of a transposed window: what is added to the end of the result, and the result's size.
    pub output_padding: Vec<usize>,
    pub output_shape: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Padding {
    /// All the starts, then all the ends.
    Listed(Vec<usize>),
    /// Enough to keep the size, stride aside.
    Same { odd_one_first: bool },
}

/// Checks a size that an attribute gives.
pub fn size(name: &str, value: i64, least: i64) -> Result<usize> {
    ensure!(value >= least, InvalidModel, "`{name}` must be at least {least}, not {value}");
    ensure!(value <= MOST, Limit, "`{name}` is {value}, and the limit is {MOST}");
    Ok(value as usize)
}

/// Takes a list of sizes, which is empty if it is absent.
pub fn take_sizes(attributes: &mut Attributes, name: &str, least: i64) -> Result<Vec<usize>> {
    let list = attributes.take_or::<Vec<i64>>(name, Vec::new())?;
    list.into_iter().map(|value| size(name, value, least)).collect()
}

/// Takes an attribute that names one of some choices. The first is the default.
pub fn take_choice<T: Copy>(
    attributes: &mut Attributes,
    name: &str,
    choices: &[(&str, T)],
) -> Result<T> {
    let Some(given) = attributes.take::<String>(name)? else { return Ok(choices[0].1) };
    let found = choices.iter().find(|(own, _)| *own == given).map(|&(_, choice)| choice);
    found.ok_or_else(|| error!(Unsupported, "with `{name}` = {given:?}"))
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
            Some("SAME_UPPER") => Padding::Same { odd_one_first: false },
            Some("SAME_LOWER") => Padding::Same { odd_one_first: true },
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

    /// The same with more padding, or less, if it is a forward one that lists enough.
    pub fn padded(&self, amounts: &[[i64; 2]]) -> Option<Self> {
        (self.direction == Direction::Forward && matches!(self.padding, Padding::Listed(_)))
            .then_some(())?;
        let rank = amounts.len();
        let pad = |at: usize| {
            let total = self.listed_pads(at % rank, rank)[at / rank]
                + i128::from(amounts[at % rank][at / rank]);
            (0..=MOST.into()).contains(&total).then_some(total as usize)
        };
        Some(Self {
            padding: Padding::Listed((0..2 * rank).map(pad).collect::<Option<_>>()?),
            ..self.clone()
        })
    }

    /// The kernel that the attribute gives, for an operator that has no weights to tell it.
    pub fn own_kernel(&self) -> Dims {
        self.kernel.iter().map(|&size| size.into()).collect()
    }

    /// Checks that it suits an image and a kernel that have so many axes.
    fn check_rank(&self, rank: usize, kernel: usize) -> Result<()> {
        let pads = if let Padding::Listed(pads) = &self.padding { &pads[..] } else { &[] };
        ensure!(kernel == rank, InvalidModel, "its kernel doesn't have {rank} axes");
        for (name, list, len) in [
            ("kernel_shape", &self.kernel[..], rank),
            ("strides", &self.strides, rank),
            ("dilations", &self.dilations, rank),
            ("pads", pads, 2 * rank),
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
            Ok(match input.known() {
                Some(input) => self.slide(axis, rank, input, kernel)?.output.into(),
                None if self.is_pointwise(axis, rank, kernel) => input.clone(),
                None => self.stated_size(axis, rank).map_or(Dim::Unknown, Dim::Known),
            })
        };
        (0..rank).map(dim).collect()
    }

    /// Whether each position along an axis is read by the same position of the result alone.
    pub fn is_pointwise(&self, axis: usize, rank: usize, kernel: usize) -> bool {
        let is = |list: &[usize], value| list.get(axis).is_none_or(|&own| own == value);
        kernel == 1
            && is(&self.strides, 1)
            && is(&self.output_padding, 0)
            && self.output_shape.is_empty()
            && self.listed_pads(axis, rank) == [0, 0]
    }

    /// How it works along an axis whose margin holds `fill` in place of the padding, unless the
    /// size of its result follows no [`Stretch`].
    pub fn margin(&self, axis: usize, rank: usize, kernel: usize, fill: f64) -> Option<Margin> {
        let [stride, dilation] = [&self.strides, &self.dilations]
            .map(|list| list.get(axis).map_or(1, |&own| own as i128));
        let (extent, [before, after]) =
            ((kernel as i128 - 1) * dilation + 1, self.listed_pads(axis, rank));
        let extra = self.output_padding.get(axis).map_or(0, |&extra| extra as i128);
        let stretch = match (self.direction, &self.padding) {
            _ if !self.output_shape.is_empty() => return Some(Margin::filled(fill, None)),
            (Direction::Forward, Padding::Same { .. }) => {
                Stretch { plus: stride - 1, over: stride, ..Stretch::NONE }
            }
            (Direction::Forward, _) if self.rounds_up => {
                let plus = (after - extent + stride).min(0) + before + stride - 1;
                (after <= extent).then_some(Stretch { plus, over: stride, ..Stretch::NONE })?
            }
            (Direction::Forward, _) => {
                let plus = before + after - extent + stride;
                let one_from = self.covers_short_axes.then_some((1 - plus).max(1) as usize);
                Stretch { times: 1, plus, over: stride, one_from }
            }
            (Direction::Transposed, Padding::Same { .. }) => {
                Stretch { times: stride, ..Stretch::NONE }
            }
            (Direction::Transposed, _) => Stretch {
                times: stride,
                plus: extent + extra - stride - before - after,
                ..Stretch::NONE
            },
        };
        let reach = usize::try_from(extent + stride + after + extra).ok()?;
        Some(Margin { reach, stretch, ..Margin::filled(fill, Some(axis + 2)) })
    }

    /// Its geometry along each axis, for sizes that [`Self::output_dims`] has accepted.
    pub fn slides(&self, input: &[usize], kernel: &[usize]) -> Result<Vec<Slide>> {
        let slide = |axis| self.slide(axis, input.len(), input[axis], kernel[axis]);
        (0..input.len()).map(slide).collect()
    }

    /// The shape of the result and the geometry, for sizes that no inference has checked.
    pub fn fit(&self, image: &[usize], kernel: &[usize]) -> Result<(Shape, PerAxis<Slide>)> {
        ensure!(
            image.len() >= 3,
            InvalidInput,
            "{image:?} needs a batch, channels and an axis more"
        );
        let (leading, input) = image.split_at(2);
        self.check_rank(input.len(), kernel.len())?;
        let fits = !kernel.contains(&0) && (self.kernel.is_empty() || self.kernel == kernel);
        ensure!(fits, InvalidInput, "its kernel can't be {kernel:?}");
        let slide = |axis| self.slide(axis, input.len(), input[axis], kernel[axis]);
        let slides = (0..input.len()).map(slide).collect::<Result<PerAxis<_>>>()?;
        let sizes = leading.iter().copied().chain(slides.iter().map(|own| own.output));
        Ok((Shape::collect(sizes.map(Ok))?, slides))
    }

    /// The geometry over an image that is shaped like the first input. Where the padding depends on
    /// a size that only a run knows, the image comes back with it added, as `fill`.
    pub fn over(
        &self,
        lowering: &mut Lowering<'_>,
        image: &View,
        kernel: &[usize],
        fill: impl FnOnce(&mut Lowering<'_>) -> Result<View>,
    ) -> Result<(View, Vec<Slide>)> {
        let (mut slides, extents) =
            (self.slides(&image.shape()[2..], kernel)?, lowering.extents(0));
        let varies =
            |(axis, slide): (usize, &Slide)| slide.stride > 1 && extents.of(axis).is_some();
        let is_same = matches!(self.padding, Padding::Same { .. });
        if !is_same || self.direction == Direction::Transposed || !(2..).zip(&slides).any(varies) {
            return Ok((image.clone(), slides));
        }
        let (window, planned, fill) = (self.clone(), slides.clone(), fill(lowering)?);
        let mut shape = Sizes::from(image.shape());
        for (size, slide) in shape[2..].iter_mut().zip(&mut slides) {
            *size = slide.output.saturating_sub(1) * slide.stride
                + (slide.kernel - 1) * slide.dilation
                + 1;
            (slide.input, slide.pads) = (*size, [0; 2]);
        }
        let padded = padding::moved(lowering, image, (&shape, &fill), move |io, axis| {
            axis.checked_sub(2)
                .map_or(Ok(0), |along| Ok(window.during(io, &extents, &planned, along)?.pads[0]))
        })?;
        Ok((padded, slides))
    }

    /// What one of a plan's slides is in a run, over an image with these margins.
    pub fn during(
        &self,
        io: &Io<'_>,
        extents: &Extents,
        planned: &[Slide],
        axis: usize,
    ) -> Result<Slide> {
        let Slide { input, kernel, .. } = planned[axis];
        self.slide(axis, planned.len(), extents.size(io, axis + 2, input), kernel)
    }

    fn stated_size(&self, axis: usize, rank: usize) -> Option<usize> {
        self.output_shape.iter().rev().nth(rank - 1 - axis).copied()
    }

    fn listed_pads(&self, axis: usize, rank: usize) -> [i128; 2] {
        let Padding::Listed(pads) = &self.padding else { return [0; 2] };
        [axis, rank + axis].map(|at| pads.get(at).map_or(0, |&pad| pad as i128))
    }

    fn slide(&self, axis: usize, rank: usize, input: usize, kernel: usize) -> Result<Slide> {
        let [stride, dilation] =
            [&self.strides, &self.dilations].map(|list| list.get(axis).copied().unwrap_or(1));
        let (len, step) = (input as i128, stride as i128);
        let extent = (kernel as i128 - 1) * dilation as i128 + 1;
        let listed @ [before, after] = self.listed_pads(axis, rank);
        let slack = len + before + after - extent;
        let is_same = matches!(self.padding, Padding::Same { .. });
        let split = |total: i128| match (total.max(0), &self.padding) {
            (total, Padding::Same { odd_one_first: false }) => [total / 2, total - total / 2],
            (total, _) => [total - total / 2, total / 2],
        };

        let (output, pads) = if self.direction == Direction::Transposed {
            let extra = self.output_padding.get(axis).map_or(0, |&extra| extra as i128);
            let full = (len - 1) * step + extent + extra;
            match self
                .stated_size(axis, rank)
                .map(|size| size as i128)
                .or(is_same.then_some(len * step))
            {
                Some(output) => (output, split(full - output)),
                None => (full - before - after, listed),
            }
        } else if is_same {
            let output = (len + step - 1) / step;
            (output, split((output - 1) * step + extent - len))
        } else if self.covers_short_axes
            && !self.rounds_up
            && len > 0
            && (1 - step..0).contains(&slack)
        {
            (1, [before, after - slack])
        } else {
            let moves = (slack + if self.rounds_up { step - 1 } else { 0 }).div_euclid(step);
            // A window that rounding adds must start before the padding at the end.
            let is_beyond = self.rounds_up && moves * step >= len + before;
            (moves + 1 - i128::from(is_beyond), listed)
        };
        ensure!(output >= 0, InvalidModel, "a window of {extent} doesn't fit an axis of {input}");
        let most = Shape::MAX_ELEMENTS as i128;
        let fits = [output, pads[0], pads[1]].iter().all(|&size| size <= most);
        ensure!(fits, Limit, "its result or its padding is past the limit of {most} elements");
        let (output, pads) = (output as usize, pads.map(|pad| pad as i64));
        Ok(Slide { input, output, kernel, stride, dilation, pads })
    }
}
