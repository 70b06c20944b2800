//! Where `Resize` samples an axis, and with what weights.
//!
//! Coordinates are rounded step by step as ONNX Runtime rounds them, so that ties fall the same way.

use std::ops::Range;

use nervure_graph::Attributes;
use nervure_kernels::spatial::{Filter, Term, cubic};
use nervure_tensor::{Result, ensure};

use crate::rules::take_choice;

/// The most terms in the table of one axis.
const MAX_TERMS: usize = 1 << 24;

/// A coordinate this near to the middle of two pixels is a tie that rounding has moved.
const TIE_WIDTH: f32 = 1e-6;

/// How new positions map to old ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mapping {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    TfHalfPixel,
    AlignCorners,
    Asymmetric,
    CropAndResize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rounding {
    TiesDown,
    TiesUp,
    Floor,
    Ceil,
    /// Down when enlarging and up when shrinking, as opset 10 has it.
    ByScale,
}

/// How one axis is resized.
#[derive(Clone, Copy, Debug)]
pub struct AxisScaling {
    pub input: usize,
    pub output: usize,
    pub scale: f32,
    /// The part of the input to keep, as fractions of it.
    pub crop: [f32; 2],
}

/// The attributes that say how to sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    pub mapping: Mapping,
    pub filter: Filter,
    rounding: Rounding,
    cubic_coefficient: f32,
    antialias: bool,
    exclude_outside: bool,
}

impl Sampling {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        use {Filter::*, Mapping::*, Rounding::*};
        let mappings = [
            ("half_pixel", HalfPixel),
            ("half_pixel_symmetric", HalfPixelSymmetric),
            ("pytorch_half_pixel", PytorchHalfPixel),
            ("tf_half_pixel_for_nn", TfHalfPixel),
            ("align_corners", AlignCorners),
            ("asymmetric", Asymmetric),
            ("tf_crop_and_resize", CropAndResize),
        ];
        let filters = [("nearest", Nearest), ("linear", Linear), ("cubic", Cubic)];
        let roundings = [
            ("round_prefer_floor", TiesDown),
            ("round_prefer_ceil", TiesUp),
            ("floor", Floor),
            ("ceil", Ceil),
        ];
        let rounding = take_choice(attributes, "nearest_mode", &roundings)?;
        let by_scale = attributes.take_or("legacy_rounds_by_scale", false)?;
        Ok(Self {
            mapping: take_choice(attributes, "coordinate_transformation_mode", &mappings)?,
            filter: take_choice(attributes, "mode", &filters)?,
            rounding: if by_scale { ByScale } else { rounding },
            cubic_coefficient: attributes.take_or("cubic_coeff_a", -0.75)?,
            antialias: attributes.take_or("antialias", false)?,
            exclude_outside: attributes.take_or("exclude_outside", false)?,
        })
    }

    fn coordinate(&self, scaling: AxisScaling, position: usize) -> f32 {
        let AxisScaling { scale, crop: [start, end], .. } = scaling;
        let (x, input, output) = (position as f32, scaling.input as f32, scaling.output as f32);
        match (self.mapping, scaling.output) {
            (Mapping::PytorchHalfPixel | Mapping::AlignCorners, 1) => 0.0,
            (Mapping::HalfPixel | Mapping::PytorchHalfPixel, _) => (x + 0.5) / scale - 0.5,
            (Mapping::HalfPixelSymmetric, _) => {
                let offset = input / 2.0 * (1.0 - output / (scale * input));
                (f64::from(offset) + (f64::from(x) + 0.5) / f64::from(scale) - 0.5) as f32
            }
            (Mapping::TfHalfPixel, _) => (x + 0.5) / scale,
            (Mapping::AlignCorners, _) => x * (input - 1.0) / (output - 1.0),
            (Mapping::Asymmetric, _) => x / scale,
            (Mapping::CropAndResize, 1) => 0.5 * (start + end) * (input - 1.0),
            (Mapping::CropAndResize, _) => {
                start * (input - 1.0) + x * (end - start) * (input - 1.0) / (output - 1.0)
            }
        }
    }

    /// The new positions that are sampled. The others lie outside a cropped input.
    pub fn inside(&self, scaling: AxisScaling) -> Result<Range<usize>> {
        check_terms(scaling.input.max(scaling.output))?;
        let is_inside = |&position: &usize| {
            self.mapping != Mapping::CropAndResize
                || (0.0..=(scaling.input - 1) as f32).contains(&self.coordinate(scaling, position))
        };
        let first = (0..scaling.output).find(is_inside).unwrap_or(0);
        Ok(first..(0..scaling.output).rfind(is_inside).map_or(0, |last| last + 1))
    }

    /// The old position that is nearest to a new one.
    pub fn nearest(&self, scaling: AxisScaling, position: usize) -> i32 {
        let x = self.coordinate(scaling, position);
        let below = libm::floorf(x);
        let past_middle = x - below - 0.5;
        let rounds_up = match self.rounding {
            Rounding::TiesDown => past_middle > TIE_WIDTH,
            Rounding::TiesUp => past_middle >= -TIE_WIDTH,
            Rounding::Floor => false,
            Rounding::Ceil => x > below,
            Rounding::ByScale => x > below && scaling.scale < 1.0,
        };
        (below as i32).saturating_add(rounds_up.into()).clamp(0, scaling.input as i32 - 1)
    }

    /// Whether a blend of integers is truncated rather than rounded, which ONNX leaves open.
    pub fn truncates(&self) -> bool {
        self.filter == Filter::Linear && !self.antialias
    }

    /// Antialiasing widens the filter by as much as the image shrinks.
    fn squeeze(&self, scaling: AxisScaling) -> f64 {
        if self.antialias { f64::from(scaling.scale.min(1.0)) } else { 1.0 }
    }

    /// How many terms each of `count` new positions has.
    pub fn taps(&self, scaling: AxisScaling, count: usize) -> Result<usize> {
        let radius = if self.filter == Filter::Cubic { 2.0 } else { 1.0 };
        let taps = (libm::ceil(radius / self.squeeze(scaling)) as usize).saturating_mul(2);
        check_terms(taps.saturating_mul(count)).map(|()| taps)
    }

    /// Writes the terms of new positions in turn, from `first` on.
    pub fn write_terms(&self, scaling: AxisScaling, first: usize, taps: usize, terms: &mut [Term]) {
        let (last, squeeze) = (scaling.input as f64 - 1.0, self.squeeze(scaling));
        for (position, terms) in (first..).zip(terms.chunks_exact_mut(taps)) {
            let x = f64::from(self.coordinate(scaling, position));
            let taps = (0..taps).map(|i| libm::floor(x) + (i + 1) as f64 - (taps / 2) as f64);
            let weight = |tap: f64| match self.exclude_outside && !(0.0..=last).contains(&tap) {
                true => 0.0,
                false => self.weight((tap - x).abs() * squeeze),
            };
            let total: f64 = taps.clone().map(weight).sum();
            let total = if total == 0.0 { 1.0 } else { total };
            for (term, tap) in terms.iter_mut().zip(taps) {
                *term =
                    Term { at: tap.clamp(0.0, last) as u32, weight: (weight(tap) / total) as f32 };
            }
        }
    }

    fn weight(&self, distance: f64) -> f64 {
        match self.filter {
            Filter::Cubic => cubic(self.cubic_coefficient.into(), distance),
            _ => (1.0 - distance).max(0.0),
        }
    }
}

fn check_terms(count: usize) -> Result<()> {
    ensure!(count <= MAX_TERMS, Limit, "it samples an axis more than {MAX_TERMS} times");
    Ok(())
}
