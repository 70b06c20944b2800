//! Random windows, and their taps found by trying each.

use nervure::graph::Attributes;
use proptest::prelude::*;

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub input: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pads: [usize; 2],
}

/// A pixel that a window reads, and the position in the kernel that meets it. Both are flat indices.
#[derive(Clone, Copy)]
pub struct Tap {
    pub pixel: usize,
    pub weight: usize,
}

#[derive(Clone, Debug)]
pub struct Geometry {
    pub axes: Vec<Axis>,
    pub is_transposed: bool,
}

/// One to three axes, whose windows may be larger than the image, or lie wholly in its padding.
pub fn geometry(is_transposed: bool) -> impl Strategy<Value = Geometry> {
    let axes = (1..4usize).prop_flat_map(|rank| {
        let input = 1..[60usize, 10, 4][rank - 1];
        let sizes = (input, 1..6 - rank, 1..4usize, 1..3usize, [0..4usize, 0..4usize]);
        let axis = sizes.prop_map(|(input, kernel, stride, dilation, pads)| Axis {
            input,
            kernel,
            stride,
            dilation,
            pads,
        });
        prop::collection::vec(axis, rank)
    });
    axes.prop_map(move |axes| Geometry { axes, is_transposed })
        .prop_filter("a window must fit", |geometry| !geometry.output().contains(&0))
}

/// One or two axes whose rows fill vectors, with windows of up to `taps` taps along each.
pub fn wide_geometry(taps: usize) -> impl Strategy<Value = Geometry> {
    let axis = move |input: std::ops::Range<usize>| {
        let stride = prop_oneof![Just(1), 1..5usize];
        (input, 1..=taps, stride, 1..3usize, [0..taps + 1, 0..taps + 1]).prop_map(
            |(input, kernel, stride, dilation, pads)| Axis {
                input,
                kernel,
                stride,
                dilation,
                pads,
            },
        )
    };
    (prop::option::weighted(0.8, axis(1..18)), axis(12..80))
        .prop_map(|(down, across)| Geometry {
            axes: down.into_iter().chain([across]).collect(),
            is_transposed: false,
        })
        .prop_filter("a window must fit", |geometry| !geometry.output().contains(&0))
}

/// The groups, and the channels that each reads and writes: one wide, depthwise, or a few.
pub fn channels() -> impl Strategy<Value = (usize, usize, usize)> {
    prop_oneof![
        (Just(1), 1..13usize, 1..100usize),
        (2..40usize, Just(1), Just(1)),
        (2..4usize, 1..6usize, 1..20usize)
    ]
}

/// Each index into a shape, in row-major order.
pub fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![Vec::new()], |all, &size| {
        all.iter().flat_map(|index| (0..size).map(move |i| [index, &[i][..]].concat())).collect()
    })
}

impl Geometry {
    pub fn input(&self, batch: usize, channels: usize) -> Vec<usize> {
        [batch, channels].into_iter().chain(self.axes.iter().map(|axis| axis.input)).collect()
    }

    pub fn filters(&self, outer: usize, inner: usize) -> Vec<usize> {
        [outer, inner].into_iter().chain(self.axes.iter().map(|axis| axis.kernel)).collect()
    }

    pub fn output(&self) -> Vec<usize> {
        let size = |&Axis { input, kernel, stride, dilation, pads }: &Axis| {
            let (extent, padding) = ((kernel - 1) * dilation + 1, pads[0] + pads[1]);
            match self.is_transposed {
                true => ((input - 1) * stride + extent).saturating_sub(padding),
                false => (input + padding + stride).saturating_sub(extent) / stride,
            }
        };
        self.axes.iter().map(size).collect()
    }

    pub fn attributes(&self) -> Attributes {
        let list =
            |size: fn(&Axis) -> usize| self.axes.iter().map(|axis| size(axis) as i64).collect();
        let [starts, ends]: [Vec<i64>; 2] = [list(|axis| axis.pads[0]), list(|axis| axis.pads[1])];
        Attributes::new()
            .with("kernel_shape", list(|axis| axis.kernel))
            .with("strides", list(|axis| axis.stride))
            .with("dilations", list(|axis| axis.dilation))
            .with("pads", [starts, ends].concat())
    }

    /// For each pixel of the result, the pixels that it reads, in order.
    pub fn windows(&self) -> Vec<Vec<Tap>> {
        let window = |pixel: Vec<usize>| {
            self.axes.iter().zip(pixel).fold(
                vec![Tap { pixel: 0, weight: 0 }],
                |so_far, (axis, target)| {
                    let meets = |source: usize, tap: usize| {
                        let (anchor, reached) =
                            if self.is_transposed { (source, target) } else { (target, source) };
                        anchor * axis.stride + tap * axis.dilation == reached + axis.pads[0]
                    };
                    let pairs = (0..axis.input)
                        .flat_map(|source| (0..axis.kernel).map(move |tap| (source, tap)));
                    let met: Vec<_> = pairs.filter(|&(source, tap)| meets(source, tap)).collect();
                    let joined = so_far.into_iter().flat_map(|outer| {
                        met.iter().map(move |(source, tap)| Tap {
                            pixel: outer.pixel * axis.input + source,
                            weight: outer.weight * axis.kernel + tap,
                        })
                    });
                    joined.collect()
                },
            )
        };
        indices(&self.output()).into_iter().map(window).collect()
    }

    /// For each element of a convolution's result: its channel, and each pair of an element of the
    /// image and a weight, in the order that they are summed.
    pub fn products(
        &self,
        batch: usize,
        (groups, channels, columns): (usize, usize, usize),
    ) -> Vec<(usize, Vec<(usize, usize)>)> {
        let pixels: usize = self.input(1, 1).iter().product();
        let (taps, windows) = (self.filters(1, 1).iter().product::<usize>(), self.windows());
        let element = |index: Vec<usize>| {
            let [image, group, column, pixel] = index[..] else { unreachable!() };
            let pair = move |Tap { pixel: source, weight: tap }, channel: usize| {
                let filter = match self.is_transposed {
                    true => (group * channels + channel) * columns + column,
                    false => (group * columns + column) * channels + channel,
                };
                (
                    ((image * groups + group) * channels + channel) * pixels + source,
                    filter * taps + tap,
                )
            };
            let pairs =
                windows[pixel].iter().flat_map(|&tap| (0..channels).map(move |c| pair(tap, c)));
            (group * columns + column, pairs.collect())
        };
        indices(&[batch, groups, columns, windows.len()]).into_iter().map(element).collect()
    }
}
