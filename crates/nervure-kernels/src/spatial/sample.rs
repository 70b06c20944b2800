//! Interpolation of an image at a point between its pixels.

/// How the pixels around a point are weighted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// The nearest alone.
    Nearest,
    /// Two along each axis.
    Linear,
    /// Four along each axis.
    Cubic,
}

/// What lies outside an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Border {
    /// Zeros.
    Zeros,
    /// The nearest pixel.
    Edge,
    /// Its reflection in the centres of the outer pixels.
    MirrorAtCentres,
    /// Its reflection in their outer edges.
    MirrorAtEdges,
}

/// A pixel that a sample reads along one axis.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tap {
    /// The pixel's position on the axis.
    pub pixel: usize,
    /// The weight of the pixel's value.
    pub weight: f32,
}

/// Along one axis, the pixels that a point reads and their weights.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    size: usize,
    taps: [Tap; 4],
    len: usize,
}

impl Footprint {
    /// The footprint on an axis that has one pixel.
    pub(super) const ONLY_PIXEL: Self =
        Self { size: 1, taps: [Tap { pixel: 0, weight: 1.0 }; 4], len: 1 };

    /// The footprint of coordinate `x` on an axis of `size`, with pixels centred on the integers.
    pub fn new(filter: Filter, border: Border, size: usize, x: f32) -> Self {
        // This is far outside any image, but keeps its neighbours' indices from overflowing.
        let x = x.clamp(-1e15, 1e15);
        let below = libm::floorf(x);
        let (first, count) = match filter {
            Filter::Nearest => (libm::rintf(x) as i64, 1),
            Filter::Linear => (below as i64, 2),
            Filter::Cubic => (below as i64 - 1, 4),
        };
        let mut footprint = Self { size, ..Self::default() };
        for tap in first..first + count {
            let distance = ((tap - below as i64) as f32 - (x - below)).abs();
            let weight = match filter {
                Filter::Nearest => 1.0,
                Filter::Linear => 1.0 - distance,
                Filter::Cubic => cubic(-0.75, distance.into()) as f32,
            };
            if let Some(pixel) = border.resolve(size as i64, tap) {
                footprint.taps[footprint.len] = Tap { pixel: pixel as usize, weight };
                footprint.len += 1;
            }
        }
        footprint
    }

    /// Each pixel and its weight.
    pub fn taps(&self) -> &[Tap] {
        &self.taps[..self.len]
    }
}

impl Border {
    fn resolve(self, size: i64, tap: i64) -> Option<i64> {
        let fold =
            |period: i64, last: i64| tap.rem_euclid(period).min(last - tap.rem_euclid(period));
        match self {
            _ if (0..size).contains(&tap) => Some(tap),
            _ if size == 0 => None,
            Self::Zeros => None,
            Self::MirrorAtCentres if size > 1 => Some(fold(2 * size - 2, 2 * size - 2)),
            Self::MirrorAtEdges => Some(fold(2 * size, 2 * size - 1)),
            Self::Edge | Self::MirrorAtCentres => Some(tap.clamp(0, size - 1)),
        }
    }
}

/// Interpolates image number `image` of a dense stack, given the point's footprint on each axis.
pub fn sample(images: &[f32], image: usize, axes: &[Footprint]) -> f32 {
    let Some((axis, later)) = axes.split_first() else { return images[image] };
    let term = |&Tap { pixel, weight }| sample(images, image * axis.size + pixel, later) * weight;
    axis.taps().iter().map(term).fold(0.0, |sum, term| sum + term)
}

/// Keys' cubic filter with coefficient `a`, at a distance that isn't negative.
pub fn cubic(a: f64, distance: f64) -> f64 {
    match distance {
        ..=1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        2.0.. => 0.0,
        _ => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a,
    }
}
