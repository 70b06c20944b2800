//! The kernels for `f64` and for wide integers.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use nervure_kernels::pointwise::Unary;
use nervure_kernels::reduce::{Axis, sum_f64};
use nervure_kernels::{Isa, wide_gemm};
use nervure_tensor::{Element, RandomKey};
use proptest::prelude::*;

use crate::reduce::line;
use crate::support::{edges, key, seeded, values};

/// Numbers that use all of their bits.
fn doubles(key: RandomKey, len: usize, scale: f64) -> Vec<f64> {
    values(key, len, 1.0)
        .into_iter()
        .map(|x| f64::from(x) * scale * 1.000_000_123_456_789)
        .collect()
}

#[test]
fn functions_are_near_those_of_libm() {
    let dense = [1e-300, 1e-9, 0.5, 2.0, 25.0, 760.0]
        .map(|scale| doubles(RandomKey::new(0), 20_000, scale));
    let ends = [709.78, 709.79, -745.1, -745.2, 5e-324, f64::MAX, f64::MIN];
    let inputs =
        Vec::from_iter(edges().into_iter().map(f64::from).chain(ends).chain(dense.concat()));
    // Each is the most `f64`s apart that the two may be.
    for (op, reference, bound) in [
        (Unary::Exp, libm::exp as fn(f64) -> f64, 1),
        (Unary::Tanh, libm::tanh, 4),
        (Unary::Sigmoid, |x| 1.0 / (1.0 + libm::exp(-x)), 4),
        (Unary::Sqrt, libm::sqrt, 0),
        (Unary::Relu, |x| if x < 0.0 { 0.0 } else { x }, 0),
    ] {
        for isa in Isa::available() {
            let mut outputs = vec![0.0; inputs.len()];
            op.apply_to_f64(isa, &inputs, &mut outputs);
            for (&x, y) in inputs.iter().zip(outputs) {
                let is_near = |other: f64, bound| {
                    y.to_bits().abs_diff(other.to_bits()) <= bound || y.is_nan() && other.is_nan()
                };
                assert!(
                    is_near(op.of_f64(x), 0) && is_near(reference(x), bound),
                    "{op:?}({x:e}) = {y:e}"
                );
            }
        }
    }
}

fn check_product<T: Element + Pod>(
    [rows, k, columns]: [usize; 3],
    operands: &[T],
    add_product: fn(T, T, T) -> T,
) {
    let (a, b) = operands.split_at(rows * k);
    let sum = |at: usize| {
        (0..k).fold(T::zeroed(), |sum, i| {
            add_product(sum, a[at / columns * k + i], b[i * columns + at % columns])
        })
    };
    let expected = Vec::from_iter((0..rows * columns).map(sum));
    for isa in Isa::available() {
        let mut c = vec![a[0]; rows * columns];
        assert!(wide_gemm::multiply(
            isa,
            T::DTYPE,
            columns,
            [a, b].map(cast_slice),
            cast_slice_mut(&mut c)
        ));
        assert_eq!(cast_slice::<_, u8>(&c), cast_slice::<_, u8>(&expected), "{}", isa.set());
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn products_are_added_in_order(rows in 1..11usize, k in 1..30usize, columns in 8..50usize, key in key()) {
        let operands = doubles(key, (rows + columns) * k, 1.0);
        check_product([rows, k, columns], &operands, |sum, a, b| sum + a * b);
        let integers: &[i64] = cast_slice(&operands);
        check_product([rows, k, columns], integers, |sum, a, b| sum.wrapping_add(a.wrapping_mul(b)));
        let integers: &[i32] = cast_slice(&operands);
        check_product([2 * rows, k, 2 * columns], integers, |sum, a, b| sum.wrapping_add(a.wrapping_mul(b)));
    }

    #[test]
    fn sums_keep_their_order(len in 0..70usize, inner in prop_oneof![Just(1), 1..70usize], key in key()) {
        let (axis, source) = (Axis { len, inner }, doubles(key, 3 * len * inner, 1.0));
        let in_order = |at| {
            let mut totals = [0.0; 16];
            line(axis, &source, at).enumerate().for_each(|(k, x)| totals[if len < 16 { 0 } else { k % 16 }] += x);
            for distance in [8, 4, 2, 1] {
                (0..distance).for_each(|i| totals[i] += totals[i + distance]);
            }
            totals[0]
        };
        for isa in Isa::available() {
            let mut sums = vec![f64::NAN; 3 * inner];
            sum_f64(isa, axis, &source, &mut sums);
            assert_eq!(sums, Vec::from_iter((0..3 * inner).map(in_order)), "{}", isa.set());
        }
    }
}
