//! Packs an int8 image into the layout that [`Int8Convolution`](super::Int8Convolution) reads.

use crate::simd::Isa;
use crate::walk::Walk;

/// Copies a strided image into a padded `u8` one, whose channels are a multiple of four.
#[derive(Clone, Debug)]
pub struct InputPacker {
    /// Walks the pixels. The target's offsets are in units of four bytes.
    pixels: Walk<2>,
    elements: usize,
    channels: usize,
    channel_stride: usize,
    /// Where the first pixel goes, in units of four bytes.
    start: usize,
    /// The mask that converts a value to `u8` by XOR.
    sign_flip: u8,
}

impl InputPacker {
    /// The shape ends with the channels. No stride is negative, and the target's are in units of
    /// four bytes.
    pub fn new(shape: &[usize], strides: [&[isize]; 2], start: usize, is_signed: bool) -> Self {
        let last = shape.len() - 1;
        Self {
            pixels: Walk::new(&shape[..last], strides.map(|strides| &strides[..last])),
            elements: shape.iter().product(),
            channels: shape[last],
            channel_stride: strides[0][last].unsigned_abs(),
            start,
            sign_flip: u8::from(is_signed) << 7,
        }
    }

    /// Writes all of the target, and fills its padding with the source's zero point.
    pub fn run(&self, isa: Isa, source: &[u8], zero_point: u8, target: &mut [u8]) {
        let Self { ref pixels, elements, channels, channel_stride, start, sign_flip } = *self;
        let (len, [step, target_step]) =
            (pixels.run_len(), pixels.run_strides().map(isize::unsigned_abs));
        if target.len() > elements {
            target.fill(zero_point ^ sign_flip);
        }
        let is_dense = channel_stride == 1 && [step, 4 * target_step] == [channels; 2];
        dispatch!(isa, _simd => {
            for [from, to] in pixels.runs().filter(|_| elements > 0) {
                let (source, target) = (&source[from..], &mut target[4 * (start + to)..]);
                if is_dense {
                    copy_flipped(&source[..len * channels], sign_flip, target);
                } else if channel_stride == 1 && [channels, step, target_step] == [3, 3, 1] {
                    spread_colours(&source[..3 * len], sign_flip, target);
                } else if channel_stride == 1 && channels > 4 {
                    for i in 0..len {
                        let pixel = &source[i * step..][..channels];
                        copy_flipped(pixel, sign_flip, &mut target[4 * i * target_step..]);
                    }
                } else {
                    for (first, quad) in (0..channels).step_by(4).zip(0..) {
                        // A spare byte repeats the last channel. Its weights are zeros.
                        let planes = [0, 1, 2, 3]
                            .map(|i| &source[(first + i).min(channels - 1) * channel_stride..]);
                        let target = &mut target.as_chunks_mut().0[quad..];
                        match [step, target_step] {
                            [1, 1] => interleave(planes, len, [1, 1], sign_flip, target),
                            steps => interleave(planes, len, steps, sign_flip, target),
                        }
                    }
                }
            }
        });
    }
}

#[inline(always)]
fn copy_flipped(source: &[u8], sign_flip: u8, target: &mut [u8]) {
    for (to, from) in target[..source.len()].iter_mut().zip(source) {
        *to = from ^ sign_flip;
    }
}

/// Pads three-channel pixels to four bytes by repeating the third.
#[inline(always)]
fn spread_colours(source: &[u8], sign_flip: u8, target: &mut [u8]) {
    for (&[a, b, c], quad) in source.as_chunks().0.iter().zip(target.as_chunks_mut().0) {
        *quad = [a ^ sign_flip, b ^ sign_flip, c ^ sign_flip, c ^ sign_flip];
    }
}

#[inline(always)]
fn interleave(
    [a, b, c, d]: [&[u8]; 4],
    len: usize,
    [step, target_step]: [usize; 2],
    sign_flip: u8,
    target: &mut [[u8; 4]],
) {
    let (last, sign_flips) = ((len - 1) * step, u32::from_ne_bytes([sign_flip; 4]));
    let (a, b, c, d) = (&a[..=last], &b[..=last], &c[..=last], &d[..=last]);
    let target = &mut target[..=(len - 1) * target_step];
    for i in 0..len {
        let bytes = [a[i * step], b[i * step], c[i * step], d[i * step]];
        target[i * target_step] = (u32::from_ne_bytes(bytes) ^ sign_flips).to_ne_bytes();
    }
}
