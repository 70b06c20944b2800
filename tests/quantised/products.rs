use nervure::graph::Attributes;
use nervure::{DType, Tensor};
use proptest::prelude::*;

use crate::geometry::{channels, geometry, indices};
use crate::harness::{floats, run};
use crate::support::{assert_same, key, seeded};
use crate::{bytes, integers};

fn types() -> impl Strategy<Value = [DType; 2]> {
    prop::array::uniform2(prop_oneof![Just(DType::U8), Just(DType::I8)])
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
    fn matrix_products_are_exact(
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

    /// AVX2 has a quicker way for weights whose every pair is small enough.
    #[test]
    fn one_large_pair_of_weights_does_not_saturate(
        (rows, pairs, columns) in (1..10usize, 1..20usize, 1..50usize),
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

    #[test]
    fn a_product_with_few_bits_is_that_with_their_values(
        (rows, depth, columns) in (1..8usize, 1..50usize, 1..80usize),
        bits in prop_oneof![Just(2usize), Just(4), Just(8)],
        key in key(),
    ) {
        let (a, blocks) = (floats(key, &[rows, depth]), depth.div_ceil(16));
        let codes = bytes(key.with(1), DType::U8, &[columns, blocks, 2 * bits]);
        let scales = floats(key.with(2), &[columns, blocks]);
        let weight = |index: Vec<usize>| {
            let position = index[1] * blocks * 16 + index[0];
            let code = i32::from(codes.as_bytes()[position * bits / 8] >> (position * bits % 8)) % (1 << bits);
            (code - (1 << (bits - 1))) as f32 * scales.as_slice::<f32>().unwrap()[position / 16]
        };
        let b = Tensor::from_vec(&[depth, columns], indices(&[depth, columns]).into_iter().map(weight).collect())?;
        let expected = run("MatMul", &Attributes::new(), &[a.clone(), b]);
        let sizes = [("K", depth), ("N", columns), ("bits", bits), ("block_size", 16)];
        let attributes = sizes.iter().fold(Attributes::new(), |all, &(name, size)| all.with(name, size as i64));
        let actual = run("com.microsoft.MatMulNBits", &attributes, &[a, codes, scales]);
        assert_same(actual.as_slice()?, expected.as_slice()?, bits);
    }
}
