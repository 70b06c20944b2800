//! Pooling boxes of an image to a fixed size.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes};
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types, Work,
};
use nervure_kernels::spatial::{Border, Filter, Footprint, Tap, sample};
use nervure_tensor::{DType, Result, bail, ensure, error};

use crate::emit::layout::dense_f32;
use crate::rules::{self, bounded_size, take_choice, take_sizes};

/// The most samples in one bin. A box comes from the data, and could otherwise ask for any number.
const MAX_SAMPLES: usize = 1 << 20;

/// Cuts each box into bins and pools each bin. A box is `[x1, y1, x2, y2]`.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct RoiPool {
    /// The bins down and across.
    bins: [usize; 2],
    /// From a box's coordinates to the image's.
    scale: f32,
    /// Without it, bins hold whole pixels and each box starts with its image: that is `MaxRoiPool`.
    alignment: Option<Alignment>,
}

/// How `RoiAlign` samples a bin.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Alignment {
    is_max: bool,
    is_shifted: bool,
    /// The samples along each axis. With 0, there is about one for each pixel.
    samples: usize,
}

/// Along one axis: the size of the image, the ends of a box, and which of how many bins is wanted.
#[derive(Clone, Copy)]
struct Bin {
    size: usize,
    ends: [f32; 2],
    index: usize,
    count: usize,
}

impl RoiPool {
    pub fn max(attributes: &mut Attributes) -> Result<Self> {
        let Ok(bins) = take_sizes(attributes, "pooled_shape", 1)?.try_into() else {
            bail!(InvalidModel, "`pooled_shape` must list 2 sizes")
        };
        Ok(Self { bins, scale: attributes.take_or("spatial_scale", 1.0)?, alignment: None })
    }

    pub fn align(attributes: &mut Attributes) -> Result<Self> {
        let mut take = |name, least| bounded_size(name, attributes.take_or(name, least)?, least);
        let bins = [take("output_height", 1)?, take("output_width", 1)?];
        let shifts = [("half_pixel", true), ("output_half_pixel", false)];
        let alignment = Some(Alignment {
            samples: take("sampling_ratio", 0)?,
            is_max: take_choice(attributes, "mode", &[("avg", false), ("max", true)])?,
            is_shifted: take_choice(attributes, "coordinate_transformation_mode", &shifts)?,
        });
        Ok(Self { bins, scale: attributes.take_or("spatial_scale", 1.0)?, alignment })
    }

    /// The numbers that describe a box.
    fn box_len(&self) -> usize {
        if self.alignment.is_some() { 4 } else { 5 }
    }
}

impl Alignment {
    /// The footprint of each sample along one axis of a bin. One too far outside reads nothing.
    fn footprints(self, bin: Bin) -> impl ExactSizeIterator<Item = Footprint> {
        let [start, end] = bin.ends.map(|end| if self.is_shifted { end - 0.5 } else { end });
        let extent = if self.is_shifted { end - start } else { (end - start).max(1.0) };
        let len = extent / bin.count as f32;
        let samples = if self.samples > 0 { self.samples } else { libm::ceilf(len) as usize };
        (0..samples).map(move |i| {
            let x = start + bin.index as f32 * len + (i as f32 + 0.5) * len / samples as f32;
            let last = bin.size as f32 - 1.0;
            let x = if (-1.0..=last + 1.0).contains(&x) { x.min(last).max(0.0) } else { -2.0 };
            Footprint::new(Filter::Linear, Border::Zeros, bin.size, x)
        })
    }

    fn pool(self, plane: &[f32], [down, across]: [Bin; 2]) -> Result<f32> {
        let count = self.footprints(down).len().saturating_mul(self.footprints(across).len());
        ensure!(count <= MAX_SAMPLES, Limit, "a bin has more than {MAX_SAMPLES} samples");
        if count == 0 {
            return Ok(0.0);
        }
        let points =
            self.footprints(down).flat_map(|y| self.footprints(across).map(move |x| [y, x]));
        if !self.is_max {
            return Ok(points.fold(0.0, |sum, point| sum + sample(plane, 0, &point)) / count as f32);
        }
        // ONNX takes the largest of a sample's four weighted pixels, and not their sum.
        let largest = |[y, x]: [Footprint; 2]| {
            let missing = if y.taps().len() * x.taps().len() < 4 { 0.0 } else { f32::NEG_INFINITY };
            let terms = y.taps().iter().flat_map(|&Tap { pixel: row, weight: first }| {
                x.taps().iter().map(move |&Tap { pixel: at, weight: second }| {
                    first * second * plane[row * across.size + at]
                })
            });
            terms.fold(missing, larger)
        };
        Ok(points.map(largest).fold(f32::NEG_INFINITY, larger))
    }
}

fn larger(a: f32, b: f32) -> f32 {
    if b > a || b.is_nan() { b } else { a }
}

/// The largest of the whole pixels that a bin touches, or 0 if there are none.
fn largest_pixel(plane: &[f32], bins: [Bin; 2]) -> f32 {
    let [rows, columns] = bins.map(|Bin { size, ends, index, count }| {
        let [start, end] = ends.map(libm::roundf);
        let len = (end - start + 1.0).max(1.0) / count as f32;
        let pixel = |offset: f32| ((start + offset) as usize).min(size);
        pixel(libm::floorf(index as f32 * len))..pixel(libm::ceilf((index + 1) as f32 * len))
    });
    let pixels = rows.flat_map(|row| columns.clone().map(move |at| plane[row * bins[1].size + at]));
    pixels.reduce(larger).unwrap_or(0.0)
}

impl Operator for RoiPool {
    fn name(&self) -> &str {
        if self.alignment.is_some() { "RoiAlign" } else { "MaxRoiPool" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (image, boxes, len) = (node.input(0)?, node.input(1)?, self.box_len());
        ensure!(image.rank() == 4, InvalidModel, "{image} must have 4 axes");
        let fits = matches!(&boxes.dims[..], [_, size] if size.merge(&len.into()).is_some());
        ensure!(fits, InvalidModel, "{boxes} isn't a list of boxes of {len} numbers");
        let mut count = boxes.dims[0].clone();
        if let Some(owners) = node.optional(2) {
            let merged = if let [size] = &owners.dims[..] { size.merge(&count) } else { None };
            let merged = merged.filter(|_| owners.dtype == DType::I64);
            count = merged.ok_or_else(|| error!(InvalidModel, "{owners} doesn't fit {boxes}"))?;
        }
        let dims = [count, image.dims[1].clone()].into_iter().chain(self.bins.map(Dim::Known));
        Ok(TensorType::new(rules::same_dtype([image, boxes])?, dims).into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rows.axis == usize::from(position == 0)).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let mut inputs = vec![dense_f32(lowering, 0)?, dense_f32(lowering, 1)?];
        inputs.extend(lowering.optional(2)?.map(|owners| lowering.dense(&owners)).transpose()?);
        let result = lowering.buffer(DType::F32, &lowering.output_dims(0)?)?;
        let (Self { bins, scale, alignment }, len) = (*self, self.box_len());
        let resize = |shapes: &Shapes<'_>| {
            Ok((shapes.input(0).last(), Needs::whole(Work::PerElement(1024))))
        };
        lowering.resizable_step("pool boxes", &inputs, [&result], resize, move |shape, io| {
            let &[batch, channels, height, width] = shape;
            for (number, grid) in
                io.output::<f32>(0).chunks_exact_mut(bins[0] * bins[1]).enumerate()
            {
                let (roi, channel) = (number / channels, number % channels);
                let numbers = &io.input::<f32>(1)[roi * len..][..len];
                let owner = alignment.map_or(numbers[0] as i64, |_| io.input(2)[roi]);
                let is_real = (0..batch as i64).contains(&owner);
                ensure!(is_real, InvalidInput, "a box lies in image {owner} of {batch}");
                let plane = &io.input(0)[(owner as usize * channels + channel) * height * width..];
                let ends = |first: usize| [0, 2].map(|end| numbers[len - 4 + first + end] * scale);
                for (at, value) in grid.iter_mut().enumerate() {
                    let down =
                        Bin { size: height, ends: ends(1), index: at / bins[1], count: bins[0] };
                    let across =
                        Bin { size: width, ends: ends(0), index: at % bins[1], count: bins[1] };
                    let bin = [down, across];
                    *value = match alignment {
                        Some(alignment) => alignment.pool(plane, bin)?,
                        None => largest_pixel(plane, bin),
                    };
                }
            }
            Ok(())
        });
        lowering.set_output(0, result)
    }
}
