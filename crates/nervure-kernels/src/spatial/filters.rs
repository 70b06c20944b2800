//! The layout in which a convolution reads its weights.
//!
//! Each group is a matrix in [panels](crate::pack), with a line for each channel of each tap. Bytes
//! go four channels to a lane, and each of their panels ends with two more lines: a bit for each line
//! that has a pair whose products can overflow 16 bits, and the columns' sums.

use super::Winograd;
use crate::pack::PANEL;

/// The channels that share a lane when weights are bytes.
pub(crate) const QUAD: usize = 4;

/// The magnitude of two weights' sum, up to which their products with `u8`s fit an `i16` together.
const LARGEST_SAFE_PAIR: i32 = i16::MAX as i32 / u8::MAX as i32;

/// The sizes of some dense weights, and the order that they lie in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filters {
    /// The number of groups, which is the outermost axis.
    pub groups: usize,
    /// The channels that a group reads.
    pub in_channels: usize,
    /// The channels that a group writes.
    pub out_channels: usize,
    /// The taps of a window, which are the innermost axis.
    pub taps: usize,
    /// Whether a group is `[in_channels, out_channels, taps]`, and not `[out_channels, in_channels, taps]`.
    pub channels_first: bool,
}

impl Filters {
    /// Whether each channel has a filter to itself.
    pub fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.in_channels == 1 && self.out_channels == 1
    }

    /// Whether a row-major source makes it so much faster that a copy would pay.
    pub fn prefers_planes(&self) -> bool {
        !self.is_depthwise()
            && self.out_channels <= PANEL / 2
            && self.taps >= 4 * self.out_channels
            && self.taps * self.in_channels >= 16
    }

    /// Depthwise `f32` filters lie side by side, as if they were one group's columns.
    fn side_by_side(&self) -> Self {
        if self.is_depthwise() {
            Self { groups: 1, out_channels: self.groups, ..*self }
        } else {
            *self
        }
    }

    /// The packed shape of `f32` weights.
    pub fn packed_shape(&self) -> [usize; 4] {
        let Self { groups, in_channels, out_channels, taps, .. } = self.side_by_side();
        [groups, out_channels.div_ceil(PANEL), taps * in_channels, PANEL]
    }

    /// Packs `f32` weights.
    pub fn pack(&self, source: &[f32], packed: &mut [f32]) {
        packed.fill(0.0);
        self.for_each_float(|from, to| packed[to] = source[from]);
    }

    /// Undoes [`Self::pack`].
    pub fn unpack(&self, packed: &[f32], target: &mut [f32]) {
        self.for_each_float(|to, from| target[to] = packed[from]);
    }

    /// The packed shape of bytes, in `i32` lanes.
    pub fn packed_int8_shape(&self) -> [usize; 4] {
        let lines = self.taps * self.in_channels.div_ceil(QUAD) + 2;
        [self.groups, self.out_channels.div_ceil(PANEL), lines, PANEL]
    }

    /// Packs bytes as `i8`s. Unsigned ones are lowered by 128 to fit.
    pub fn pack_int8(&self, source: &[u8], is_signed: bool, packed: &mut [i32]) {
        packed.fill(0);
        let (lines, flip) = (self.packed_int8_shape()[2], if is_signed { 0 } else { 0x80 });
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(packed);
        self.for_each::<QUAD>(lines, |from, to| bytes[to] = source[from] ^ flip);
        for panel in packed.as_chunks_mut::<PANEL>().0.chunks_exact_mut(lines) {
            let (lines, [saturates, sums]) = panel.split_last_chunk_mut().expect("it has them");
            for (number, line) in lines.iter().enumerate() {
                let mut largest = 0;
                for (sum, lane) in sums.iter_mut().zip(line) {
                    let [a, b, c, d] = lane.to_ne_bytes().map(|byte| i32::from(byte.cast_signed()));
                    *sum = sum.wrapping_add(a + b + c + d);
                    largest = largest.max((a + b).abs()).max((c + d).abs());
                }
                saturates[number / 32 % PANEL] |=
                    i32::from(largest > LARGEST_SAFE_PAIR) << (number % 32);
            }
        }
    }

    /// Whether two adjacent products with a line of packed bytes may overflow 16 bits when they are
    /// summed. A panel has 512 flags, which the lines of a deeper one share.
    #[inline(always)]
    pub(crate) fn may_saturate(flags: &[i32; PANEL], line: usize) -> bool {
        flags[line / 32 % PANEL] & (1 << (line % 32)) != 0
    }

    /// The share of the lines of some packed bytes for which that is so.
    pub(crate) fn saturating_share(&self, packed: &[i32]) -> f32 {
        let lines = self.packed_int8_shape()[2];
        let panels = packed.as_chunks::<PANEL>().0.chunks_exact(lines);
        let bits = panels.len() * (lines - 2).min(32 * PANEL);
        let set =
            panels.flat_map(|panel| panel[lines - 2]).map(|flags| flags.count_ones() as usize);
        set.sum::<usize>() as f32 / bits.max(1) as f32
    }

    /// Undoes [`Self::pack_int8`].
    pub fn unpack_int8(&self, packed: &[i32], is_signed: bool, target: &mut [u8]) {
        let (lines, flip) = (self.packed_int8_shape()[2], if is_signed { 0 } else { 0x80 });
        let bytes: &[u8] = bytemuck::cast_slice(packed);
        self.for_each::<QUAD>(lines, |to, from| target[to] = bytes[from] ^ flip);
    }

    /// Whether 3 × 3 filters of bytes have whole vectors of channels, and enough to repay turning them.
    /// The upper bounds keep their points within 2 MiB, and four times a sum within an `i32`.
    pub fn suits_int8_winograd(&self) -> bool {
        let Self { groups, in_channels, out_channels, taps, .. } = *self;
        (groups, taps) == (1, 9)
            && in_channels.is_multiple_of(PANEL)
            && (32..=1024).contains(&in_channels)
            && (32..=(1 << 16) / in_channels).contains(&out_channels)
    }

    /// Packs bytes as four times [`Winograd`]'s points, with two channels' `i16`s in each lane.
    /// Unsigned ones are lowered by 128.
    pub fn pack_int8_winograd(&self, source: &[u8], is_signed: bool, packed: &mut [[i16; 2]]) {
        let flip = if is_signed { 0 } else { 0x80 };
        let weights =
            Vec::from_iter(source.iter().map(|byte| f32::from((byte ^ flip).cast_signed())));
        let mut points = vec![0.0; 2 * packed.len()];
        Winograd::pack(*self, &weights, &mut points);
        for (line, lines) in packed.chunks_exact_mut(PANEL).zip(points.chunks_exact(2 * PANEL)) {
            for (lane, pair) in line.iter_mut().enumerate() {
                *pair = [lines[lane], lines[PANEL + lane]].map(|point| (4.0 * point) as i16);
            }
        }
    }

    fn for_each_float(&self, visit: impl FnMut(usize, usize)) {
        self.side_by_side().for_each::<1>(self.taps * self.in_channels, visit);
    }

    /// Visits each weight's position before and after packing, with `DEPTH` channels to a lane.
    fn for_each<const DEPTH: usize>(&self, lines: usize, mut visit: impl FnMut(usize, usize)) {
        let Self { groups, in_channels, out_channels, taps, channels_first } = *self;
        if [groups, in_channels, out_channels, taps].contains(&0) {
            return;
        }
        let (channel_stride, column_stride) =
            if channels_first { (out_channels * taps, taps) } else { (taps, in_channels * taps) };
        let (panels, tap_lines) = (out_channels.div_ceil(PANEL), in_channels.div_ceil(DEPTH));
        for panel in 0..groups * panels {
            let (group, first) = (panel / panels, panel % panels * PANEL);
            let start = group * in_channels * out_channels * taps + first * column_stride;
            for channel in 0..in_channels {
                for tap in 0..taps {
                    let line = panel * lines + tap * tap_lines + channel / DEPTH;
                    let (from, to) = (
                        start + channel * channel_stride + tap,
                        line * PANEL * DEPTH + channel % DEPTH,
                    );
                    for lane in 0..PANEL.min(out_channels - first) {
                        visit(from + lane * column_stride, to + lane * DEPTH);
                    }
                }
            }
        }
    }
}
