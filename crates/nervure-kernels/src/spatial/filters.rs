//! The layout in which a convolution reads its weights.
//!
//! Each group is a matrix in [panels](crate::pack), with a line for each input channel of each tap.
//! Int8 weights have four input channels in each lane, and two more lines at the end of each panel.
//! The first has a bit for each line whose products can saturate 16 bits, and the second has the
//! columns' sums.

use super::Winograd;
use crate::pack::PANEL;

/// The input channels that share a lane of int8 weights.
pub(crate) const QUAD: usize = 4;

/// If two weights' sum is at most this in magnitude, their products with `u8`s sum within an `i16`.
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

    /// Whether it is depthwise, with so few channels that a vector should span several pixels.
    pub fn spans_pixels(&self) -> bool {
        self.is_depthwise() && self.groups <= PANEL / 4
    }

    /// Whether the planar kernel is so much faster that a channel-first copy of the source pays.
    pub fn prefers_planes(&self) -> bool {
        !self.is_depthwise()
            && self.out_channels <= PANEL / 2
            && self.taps >= 3 * self.out_channels
            && self.taps * self.in_channels >= 16
    }

    /// Depthwise `f32` filters are packed as if they were the output channels of one group.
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

    /// Packs `f32` weights. If they [span pixels](Self::spans_pixels), each line repeats its channels.
    pub fn pack(&self, source: &[f32], packed: &mut [f32]) {
        packed.fill(0.0);
        self.for_each_float(|from, to| packed[to] = source[from]);
        if self.spans_pixels() {
            for line in packed.as_chunks_mut::<PANEL>().0 {
                (self.groups..PANEL).for_each(|lane| line[lane] = line[lane - self.groups]);
            }
        }
    }

    /// Undoes [`Self::pack`].
    pub fn unpack(&self, packed: &[f32], target: &mut [f32]) {
        self.for_each_float(|to, from| target[to] = packed[from]);
    }

    /// The packed shape of int8 weights, in `i32` lanes.
    pub fn packed_int8_shape(&self) -> [usize; 4] {
        let lines = self.taps * self.in_channels.div_ceil(QUAD) + 2;
        [self.groups, self.out_channels.div_ceil(PANEL), lines, PANEL]
    }

    /// Packs 8-bit weights as `i8`s, subtracting 128 from unsigned ones.
    pub fn pack_int8(&self, source: &[u8], is_signed: bool, packed: &mut [i32]) {
        packed.fill(0);
        let (lines, sign_flip) = (self.packed_int8_shape()[2], if is_signed { 0 } else { 0x80 });
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(packed);
        self.for_each::<QUAD>(lines, |from, to| bytes[to] = source[from] ^ sign_flip);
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

    /// Whether a pair of products with this line of int8 weights may overflow 16 bits. A panel has
    /// 512 flags, so in a longer panel several lines share one.
    #[inline(always)]
    pub(crate) fn may_saturate(flags: &[i32; PANEL], line: usize) -> bool {
        flags[line / 32 % PANEL] & (1 << (line % 32)) != 0
    }

    /// The fraction of the packed lines that [may saturate](Self::may_saturate).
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
        let (lines, sign_flip) = (self.packed_int8_shape()[2], if is_signed { 0 } else { 0x80 });
        let bytes: &[u8] = bytemuck::cast_slice(packed);
        self.for_each::<QUAD>(lines, |to, from| target[to] = bytes[from] ^ sign_flip);
    }

    /// Whether these are 3 × 3 filters with whole vectors of input channels, and enough channels
    /// for the Winograd transforms to pay. The upper bounds keep the transformed filters within 2
    /// MiB, and four times a sum within an `i32`.
    pub fn suits_int8_winograd(&self) -> bool {
        let Self { groups, in_channels, out_channels, taps, .. } = *self;
        (groups, taps) == (1, 9)
            && in_channels.is_multiple_of(PANEL)
            && (32..=1024).contains(&in_channels)
            && (32..=(1 << 16) / in_channels).contains(&out_channels)
    }

    /// Packs 8-bit weights as four times their [`Winograd`] transform, with two input channels'
    /// `i16`s in each lane. It subtracts 128 from unsigned weights.
    pub fn pack_int8_winograd(&self, source: &[u8], is_signed: bool, packed: &mut [[i16; 2]]) {
        let sign_flip = if is_signed { 0 } else { 0x80 };
        let weights =
            Vec::from_iter(source.iter().map(|byte| f32::from((byte ^ sign_flip).cast_signed())));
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

    /// Visits each weight's position before and after packing, with `PER_LANE` channels to a lane.
    fn for_each<const PER_LANE: usize>(&self, lines: usize, mut visit: impl FnMut(usize, usize)) {
        let Self { groups, in_channels, out_channels, taps, channels_first } = *self;
        if [groups, in_channels, out_channels, taps].contains(&0) {
            return;
        }
        let (channel_stride, column_stride) =
            if channels_first { (out_channels * taps, taps) } else { (taps, in_channels * taps) };
        let (panels, tap_lines) = (out_channels.div_ceil(PANEL), in_channels.div_ceil(PER_LANE));
        for panel in 0..groups * panels {
            let (group, first) = (panel / panels, panel % panels * PANEL);
            let start = group * in_channels * out_channels * taps + first * column_stride;
            for channel in 0..in_channels {
                for tap in 0..taps {
                    let line = panel * lines + tap * tap_lines + channel / PER_LANE;
                    let (from, to) = (
                        start + channel * channel_stride + tap,
                        line * PANEL * PER_LANE + channel % PER_LANE,
                    );
                    for lane in 0..PANEL.min(out_channels - first) {
                        visit(from + lane * column_stride, to + lane * PER_LANE);
                    }
                }
            }
        }
    }
}
