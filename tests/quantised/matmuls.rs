use nervure::graph::Attributes;
use nervure::{DType, Tensor};
use proptest::prelude::*;

use crate::geometry::{Axis, Geometry, channels, geometry, indices};
use crate::harness::run;
use crate::support::{key, seeded};
use crate::{bytes, integers};

fn types() -> impl Strategy<Value = [DType; 2]> {
    prop::array::uniform2(prop_oneof![Just(DType::U8), Just(DType::I8)])
}

/// Checks a convolution with symmetric weights against the plain sums.
fn check_centred(axes: Vec<Axis>, inputs: [Tensor; 3]) {
    let (geometry, filters) = (Geometry { axes, is_transposed: false }, &inputs[1]);
    let sizes = (1, filters.shape()[1], filters.shape()[0]);
    let centre = if filters.dtype() == DType::U8 { 128 } else { 0 };
    let w_zero = Tensor::from_bytes(filters.dtype(), &[], &[centre]).unwrap();
    let [x, w, x_zero] = inputs.each_ref().map(integers);
    let product = |&(i, j): &(usize, usize)| (x[i] - x_zero[0]) * (w[j] - i32::from(centre));
    let products = geometry.products(inputs[0].shape()[0], sizes);
    let expected: Vec<i32> =
        products.iter().map(|(_, pairs)| pairs.iter().map(product).sum()).collect();
    let inputs = [&inputs[..], &[w_zero]].concat();
    assert_eq!(integers(&run("ConvInteger", &geometry.attributes(), &inputs)), expected);
}

#[test]
fn the_largest_sums_of_three_by_three_filters_are_exact() {
    let axis = Axis { input: 8, kernel: 3, stride: 1, dilation: 1, pads: [0; 2] };
    for channels in [1024, 2048] {
        let x = Tensor::from_vec(&[1, channels, 8, 8], vec![255u8; channels * 64]).unwrap();
        let w = Tensor::from_vec(&[32, channels, 3, 3], vec![-128i8; channels * 288]).unwrap();
        let sums = run(
            "ConvInteger",
            &Geometry { axes: vec![axis; 2], is_transposed: false }.attributes(),
            &[x, w],
        );
        assert_eq!(integers(&sums), vec![-128 * 255 * 9 * channels as i32; 32 * 36]);
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    /// AVX2 uses Winograd convolution for these.
    #[test]
    fn deep_three_by_three_convolutions_are_exact(
        axes in prop::collection::vec((3..10usize, 1..3usize, [0..3usize, 0..3usize]), 2),
        (vectors, columns) in (2..4usize, 32..50usize),
        [first, second] in types(),
        key in key(),
    ) {
        let axis = |&(output, dilation, pads): &(usize, usize, [usize; 2])| {
            Axis { input: output + 2 * dilation - pads[0] - pads[1], kernel: 3, stride: 1, dilation, pads }
        };
        let axes: Vec<_> = axes.iter().map(axis).collect();
        let x = bytes(key, first, &[2, 16 * vectors, axes[0].input, axes[1].input]);
        let w = bytes(key.with(1), second, &[columns, 16 * vectors, 3, 3]);
        check_centred(axes, [x, w, bytes(key.with(2), first, &[])]);
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn convolutions_are_exact(
        geometry in geometry(false), sizes in channels(), [first, second] in types(), key in key(),
    ) {
        let (groups, channels, columns) = sizes;
        let inputs = [
            bytes(key, first, &geometry.input(2, groups * channels)),
            bytes(key.with(1), second, &geometry.filters(groups * columns, channels)),
            bytes(key.with(2), first, &[]),
            bytes(key.with(3), second, &[groups * columns]),
        ];
        let [x, w, x_zero, w_zeros] = inputs.each_ref().map(integers);
        let sum = |(channel, pairs): (usize, Vec<(usize, usize)>)| {
            pairs.iter().map(|&(i, j)| (x[i] - x_zero[0]) * (w[j] - w_zeros[channel])).sum()
        };
        let expected: Vec<i32> = geometry.products(2, sizes).into_iter().map(sum).collect();
        let actual = run("ConvInteger", &geometry.attributes().with("group", groups as i64), &inputs);
        prop_assert_eq!(integers(&actual), expected);
    }

    #[test]
    fn matmuls_are_exact(
        (rows, depth, columns) in (1..20usize, 0..70usize, 1..90usize),
        matrices in prop_oneof![Just(1), Just(3)],
        [first, second] in types(),
        given in 2..5usize,
        key in key(),
    ) {
        let inputs = [
            bytes(key, first, &[3, rows, depth]),
            bytes(key.with(1), second, &[matrices, depth, columns]),
            bytes(key.with(2), first, &[]),
            bytes(key.with(3), second, &[matrices, 1, columns]),
        ];
        let [a, b, a_zero, b_zeros] = inputs.each_ref().map(integers);
        let sum = |index: Vec<usize>| {
            let (row, matrix, column) = (index[0] * rows + index[1], index[0] % matrices, index[2]);
            let a_zero = if given > 2 { a_zero[0] } else { 0 };
            let b_zero = if given > 3 { b_zeros[matrix * columns + column] } else { 0 };
            let product = |k| (a[row * depth + k] - a_zero) * (b[(matrix * depth + k) * columns + column] - b_zero);
            (0..depth).map(product).sum()
        };
        let expected: Vec<i32> = indices(&[3, rows, columns]).into_iter().map(sum).collect();
        prop_assert_eq!(integers(&run("MatMulInteger", &Attributes::new(), &inputs[..given])), expected);
    }

    /// AVX2 has a quicker kernel for a line of weights in which no pair can saturate a 16-bit sum.
    #[test]
    fn one_large_pair_of_weights_does_not_saturate(
        (rows, pairs, columns) in (1..10usize, prop_oneof![1..20usize, 1000..1100usize], 1..50usize),
        place in any::<[prop::sample::Index; 2]>(),
        large in prop::sample::select(&[[64, 64], [64, 65], [-128, 0], [-128, -1], [127, -128]]),
        key in key(),
    ) {
        let small = integers(&bytes(key, DType::I8, &[2 * pairs, columns]));
        let mut b: Vec<i8> = small.iter().map(|weight| (weight / 2) as i8).collect();
        let at = 2 * place[0].index(pairs) * columns + place[1].index(columns);
        [b[at], b[at + columns]] = large;
        let sum = |column| b[column..].iter().step_by(columns).map(|&weight| 255 * i32::from(weight)).sum();
        let expected: Vec<i32> = (0..rows).flat_map(|_| 0..columns).map(sum).collect();
        let a = Tensor::from_vec(&[rows, 2 * pairs], vec![255u8; rows * 2 * pairs])?;
        let inputs = [a, Tensor::from_vec(&[2 * pairs, columns], b)?];
        prop_assert_eq!(integers(&run("MatMulInteger", &Attributes::new(), &inputs)), expected);
    }
}
