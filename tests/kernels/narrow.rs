use nervure_kernels::spatial::{ConvOutput, Epilogue, Filters, Narrow, WindowAxis};
use nervure_tensor::Block;
use proptest::prelude::*;

use crate::support::{assert_same, key, on_every_isa, seeded, spiked, values};

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_narrow_convolution_accumulates_in_order(
        (batch, output, in_channels) in (1..3usize, 1..30usize, 1..18usize),
        out_channels in prop_oneof![Just(8), Just(16), 1..=32usize],
        (taps, stride, dilation) in (1..4usize, 1..3usize, 1..9usize),
        is_planar: bool,
        key in key(),
    ) {
        let input = (output - 1) * stride + (taps - 1) * dilation + 1;
        let axis = WindowAxis { input, output, kernel: taps, stride, dilation, pads: [0, 0] };
        let [along, across] = if is_planar { [1, input] } else { [in_channels, 1] };
        let strides = [input * in_channels, along, across];
        let filters = Filters { groups: 1, in_channels, out_channels, taps, channels_first: false };
        prop_assume!(!filters.prefers_planes());
        let narrow = Narrow::new(batch, axis, strides, filters).expect("it suits");
        let len = batch * output * out_channels;
        let source = spiked(key.with(10), batch * strides[0], 1.0, 0.003);
        let [weights, bias, residual] = [(11, out_channels * in_channels * taps), (12, out_channels), (13, len)]
            .map(|(part, len)| values(key.with(part), len, 1.0));

        let expected = Vec::from_iter((0..len).map(|at| {
            let (pixel, column) = (at / out_channels, at % out_channels);
            let start = pixel / output * strides[0] + pixel % output * stride * along;
            let sum = (0..taps * in_channels).fold(0.0, |sum, line| {
                let (tap, channel) = (line / in_channels, line % in_channels);
                let weight = weights[(column * in_channels + channel) * taps + tap];
                libm::fmaf(source[start + tap * dilation * along + channel * across], weight, sum)
            });
            sum + bias[column] + residual[at]
        }));
        let mut packed = vec![0.0; filters.packed_shape().iter().product()];
        filters.pack(&weights, &mut packed);
        let epilogue = Epilogue { bias: Some(&bias), residual: Some(&residual), ..Epilogue::NONE };
        let actual = on_every_isa(len, |isa, out| {
            let mut block = Block::whole(out, out_channels);
            narrow.run(isa, &source, &packed, &ConvOutput::f32(&mut block, epilogue));
        });
        assert_same(&actual, &expected, narrow);
    }
}
