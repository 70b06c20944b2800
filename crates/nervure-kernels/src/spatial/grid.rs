//! Sampling channel-last images at a grid of points, with a lane for each channel.

use fearless_simd::{i32x16, prelude::*};
use nervure_tensor::Block;

use super::{Border, Filter, Footprint};
use crate::simd::{Hardware, Isa, LANES, Lanes, load, splat, store};

/// How an image is read at points whose coordinates run from -1 to 1, last axis first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GridSampling {
    /// How the pixels around a point are weighted.
    pub filter: Filter,
    /// What lies outside the image.
    pub border: Border,
    /// Whether -1 and 1 are the centres of the outer pixels, and not their outer edges.
    pub aligns_corners: bool,
}

impl GridSampling {
    /// The most axes of an image, besides its channels.
    pub const MAX_AXES: usize = 3;

    /// Samples a dense image that has axes of `sizes`, and then channels. The target has a row for
    /// each point of the whole grid.
    pub fn run(
        self,
        isa: Isa,
        sizes: &[usize],
        image: &[f32],
        grid: &[f32],
        target: Block<'_, f32>,
    ) {
        let ([_, channels], points, axes) = (target.size(), target.rows(), sizes.len());
        let (grid, target) = (&grid[points.start * axes..points.end * axes], target.into_slice());
        let sampler = Sampler { sampling: self, sizes, image, channels };
        match *sizes {
            // Up to this size, an `f32` holds every position.
            [height @ ..=0xff_ffff, width @ ..=0xff_ffff] if self.filter == Filter::Linear => {
                dispatch!(isa, simd => sampler.bilinear(simd, [height, width], grid, target));
            }
            _ => {
                for (point, pixel) in grid.chunks(axes).zip(target.chunks_mut(channels)) {
                    with_token!(isa, simd => sampler.point(simd, point, pixel));
                }
            }
        }
    }
}

/// A coordinate in pixels, for one `f32` or a vector of them.
macro_rules! in_pixels {
    ($sampling:expr, $size:expr, $coordinate:expr) => {
        match $sampling.aligns_corners {
            true => ($coordinate + 1.0) * 0.5 * ($size as f32 - 1.0),
            false => (($coordinate + 1.0) * $size as f32 - 1.0) * 0.5,
        }
    };
}

#[derive(Clone, Copy)]
struct Sampler<'a> {
    sampling: GridSampling,
    sizes: &'a [usize],
    image: &'a [f32],
    channels: usize,
}

impl Sampler<'_> {
    /// Samples any one point. Each axis rounds its products, and adds them in order.
    #[inline(never)]
    fn point<S: Hardware>(&self, simd: S, point: &[f32], pixel: &mut [f32]) {
        let Self { sampling, sizes, image, channels } = *self;
        // An axis that the image lacks has one tap of weight 1, which changes no bit.
        let (mut axes, mut strides) = ([Footprint::ONLY_PIXEL; GridSampling::MAX_AXES], [0; 3]);
        let mut stride = channels;
        for (axis, (&size, &coordinate)) in sizes.iter().rev().zip(point).enumerate() {
            let x = in_pixels!(sampling, size, coordinate);
            axes[axis] = Footprint::new(sampling.filter, sampling.border, size, x);
            (strides[axis], stride) = (stride, stride * size);
        }
        vectorized!(simd, {
            let zero = splat(simd, 0.0);
            for (vector, target) in pixel.chunks_mut(LANES).enumerate() {
                let mut volume = zero;
                for z in axes[2].taps() {
                    let mut plane = zero;
                    for y in axes[1].taps() {
                        let start = z.pixel * strides[2] + y.pixel * strides[1] + vector * LANES;
                        let mut line = zero;
                        for x in axes[0].taps() {
                            line += load(simd, &image[start + x.pixel * channels..]) * x.weight;
                        }
                        plane += line * y.weight;
                    }
                    volume += plane * z.weight;
                }
                store(volume, target);
            }
        });
    }

    /// Finds the taps of 16 points at once. A point at the image's edge goes the general way.
    #[inline(always)]
    fn bilinear<S: Hardware>(
        &self,
        simd: S,
        [height, width]: [usize; 2],
        grid: &[f32],
        target: &mut [f32],
    ) {
        let Self { sampling, image, channels, .. } = *self;
        let (zero, row) = (splat(simd, 0.0), width * channels);
        for (points, pixels) in grid.chunks(2 * LANES).zip(target.chunks_mut(LANES * channels)) {
            // Even if empty, it must point at mapped memory, or its masked load is slow.
            let later = &points[LANES.min(points.len())..];
            let (xs, ys) = load(simd, points).deinterleave(load(simd, later));
            let x = Neighbours::of(in_pixels!(sampling, width, xs), width);
            let y = Neighbours::of(in_pixels!(sampling, height, ys), height);
            for (lane, pixel) in (0..LANES).zip(pixels.chunks_mut(channels)) {
                if (x.inside & y.inside) >> lane & 1 == 0 {
                    self.point(simd, &points[2 * lane..][..2], pixel);
                    continue;
                }
                let corner = y.first[lane] as usize * row + x.first[lane] as usize * channels;
                for (vector, target) in pixel.chunks_mut(LANES).enumerate() {
                    let line = inlined!(|at: usize| {
                        zero + load(simd, &image[at..]) * x.weights[0][lane]
                            + load(simd, &image[at + channels..]) * x.weights[1][lane]
                    });
                    let at = corner + vector * LANES;
                    let (upper, lower) = (line(at), line(at + row));
                    store(zero + upper * y.weights[0][lane] + lower * y.weights[1][lane], target);
                }
            }
        }
    }
}

/// Along one axis, the two pixels around each of 16 points.
struct Neighbours {
    first: [i32; LANES],
    weights: [[f32; LANES]; 2],
    /// A bit for each point that has both of them in the image.
    inside: u64,
}

impl Neighbours {
    #[inline(always)]
    fn of<S: Hardware>(x: Lanes<S>, size: usize) -> Self {
        let (below, one) = (x.floor(), splat(x.simd, 1.0));
        let past = x - below;
        Self {
            first: below.to_int::<i32x16<S>>().to_array(),
            weights: [(one - past).to_array(), (one - (one - past)).to_array()],
            inside: (below.simd_ge(0.0) & below.simd_lt(size as f32 - 1.0)).to_bitmask(),
        }
    }
}
