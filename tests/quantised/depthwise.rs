//! The int8 3×3 depthwise kernel, and the requantisation that all int8 kernels share.

use nervure::DType;
use nervure_kernels::Isa;
use nervure_kernels::quantised::{DepthwiseOperands, Int8Depthwise, Quantisation};
use nervure_kernels::spatial::{Epilogue, WindowAxis};
use nervure_tensor::Block;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::geometry::indices;
use crate::support::{key, seeded, values};
use crate::{bytes, integers};

const BATCH: usize = 2;

fn window_axis() -> impl Strategy<Value = WindowAxis> {
    let window_axis = |(input, before, after): (usize, i64, i64)| {
        let output = (input + (before + after) as usize).checked_sub(2).filter(|&len| len > 0)?;
        Some(WindowAxis { input, output, kernel: 3, stride: 1, dilation: 1, pads: [before, after] })
    };
    (1..32usize, 0..3i64, 0..5i64).prop_filter_map("a window must fit", window_axis)
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn any_block_has_the_values_of_separate_steps(
        (down, across, channels, cut) in (window_axis(), window_axis(), 1..36usize, any::<Index>()),
        (zeros, is_signed) in any::<([u8; 2], bool)>(),
        scale in select(&[0.37f32, 0.37, 0.37, 1.0, -0.5, 0.0, f32::INFINITY][..]),
        bounds in select(&[[f32::NEG_INFINITY, f32::INFINITY], [0.0, 6.0], [-3.0, 1e9], [2.0, 1.0]][..]),
        first_factor in select(&[0.002f32, 0.002, f32::INFINITY, f32::NAN][..]),
        key in key(),
    ) {
        let number = |byte: u8| if is_signed { f32::from(byte.cast_signed()) } else { f32::from(byte) };
        let image = bytes(key, DType::U8, &[BATCH, down.input, across.input, channels]);
        let weights = integers(&bytes(key.with(1), DType::I8, &[channels.div_ceil(16), 9, 16]));
        let weights = Vec::from_iter(weights.into_iter().map(|weight| weight as f32));
        let [bias, mut factors, shift] = [(2, 900.0), (3, 0.002), (4, 3.0)].map(|(salt, most)| values(key.with(salt), channels, most));
        factors[0] = first_factor;

        let quantised = |index: Vec<usize>| {
            let [n, y, x, c] = index[..] else { unreachable!() };
            let term = |tap: usize| {
                let at = |axis: WindowAxis, at: usize| at.checked_sub(axis.pads[0] as usize).filter(|&at| at < axis.input);
                let pixel = (n * down.input + at(down, y + tap / 3)?) * across.input + at(across, x + tap % 3)?;
                let sample = number(image.as_bytes()[pixel * channels + c]) - number(zeros[0]);
                Some(sample * weights[(c / 16 * 9 + tap) * 16 + c % 16])
            };
            let real = ((0..9).filter_map(term).sum::<f32>() + bias[c]) * factors[c] + shift[c];
            let bounded = if real.is_nan() { real } else { real.max(bounds[0]).min(bounds[1]) };
            let quantised = (bounded / scale).round_ties_even() + number(zeros[1]);
            // NaN gives the lowest value.
            if is_signed { (quantised.max(-128.0) as i8).cast_unsigned() } else { quantised as u8 }
        };
        let pixels = BATCH * down.output * across.output;
        let expected = Vec::from_iter(indices(&[BATCH, down.output, across.output, channels]).into_iter().map(quantised));

        let strides = [down.input * across.input, across.input, 1].map(|stride| (stride * channels) as isize);
        let (kernel, cut) = (Int8Depthwise::new(&[down, across], &strides).unwrap(), cut.index(pixels));
        let operands = DepthwiseOperands {
            source: image.as_bytes(), source_quantisation: Quantisation { scale: 1.0, zero_point: zeros[0], is_signed },
            weights: &weights,
            epilogue: Epilogue { bias: Some(&bias), scale: Some(&factors), shift: Some(&shift), residual: None, bounds },
            quantisation: Quantisation { scale, zero_point: zeros[1], is_signed },
        };
        for isa in Isa::available() {
            let mut actual = vec![0; expected.len()];
            for rows in [cut..pixels, 0..cut] {
                kernel.run(isa, operands, Block::whole(&mut actual, channels).within(rows, 0..channels));
            }
            prop_assert_eq!(&actual, &expected);
        }
    }
}
