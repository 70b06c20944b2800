//! Convolutions with enough channels for the Winograd kernels.

use nervure::Tensor;
use nervure_tensor::RandomKey;
use proptest::prelude::*;

use crate::geometry::{Axis, Geometry};
use crate::harness::{floats, run};
use crate::support::{key, seeded};

/// Checks that a convolution is within `bound` of the sums in `f64`. `shape` is applied to each
/// operand.
fn check(
    geometry: &Geometry,
    (channels, columns): (usize, usize),
    key: RandomKey,
    shape: fn(f32) -> f32,
    bound: f64,
) {
    let operand = |salt, sizes: &[usize]| {
        let values =
            floats(key.with(salt), sizes).as_slice().unwrap().iter().copied().map(shape).collect();
        Tensor::from_vec(sizes, values).unwrap()
    };
    let inputs = [
        operand(0, &geometry.input(2, channels)),
        operand(1, &geometry.filters(columns, channels)),
        operand(2, &[columns]),
    ];
    let [x, w, bias] = inputs.each_ref().map(|input| input.as_slice::<f32>().unwrap());
    let actual = run("Conv", &geometry.attributes(), &inputs);
    let products = geometry.products(2, (1, channels, columns));
    assert_eq!(actual.as_slice::<f32>().unwrap().len(), products.len());
    for (&actual, (channel, pairs)) in actual.as_slice::<f32>().unwrap().iter().zip(products) {
        let exact = pairs
            .iter()
            .fold(f64::from(bias[channel]), |sum, &(i, j)| sum + f64::from(x[i]) * f64::from(w[j]));
        assert!((f64::from(actual) - exact).abs() <= bound, "{actual} isn't {exact}");
    }
}

fn axis(longest: usize) -> impl Strategy<Value = Axis> {
    (1..longest, 1..4usize, [0..4usize, 0..4usize]).prop_map(|(output, dilation, pads)| {
        let input = (output + 2 * dilation).saturating_sub(pads[0] + pads[1]).max(1);
        Axis { input, kernel: 3, stride: 1, dilation, pads }
    })
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn whole_numbers_are_exact_and_others_close(
        (axes, sizes) in prop_oneof![
            (prop::collection::vec(axis(9), 2), (32..50usize, 32..50usize)),
            (prop::collection::vec(axis(30), 1), (96..115usize, 96..115usize)),
        ],
        key in key(),
    ) {
        let geometry = Geometry { axes, is_transposed: false };
        check(&geometry, sizes, key, |x| (8.0 * x).round(), 0.0);
        check(&geometry, sizes, key, |x| x, 2e-5);
    }
}

#[test]
fn a_result_depends_only_on_its_window() {
    let geometry = Geometry {
        axes: vec![Axis { input: 6, kernel: 3, stride: 1, dilation: 1, pads: [0, 0] }; 2],
        is_transposed: false,
    };
    let mut inputs =
        [floats(RandomKey::new(0), &[1, 32, 6, 6]), floats(RandomKey::new(1), &[32, 32, 3, 3])];
    let before = run("Conv", &geometry.attributes(), &inputs);
    inputs[0].as_mut_slice::<f32>().unwrap()[3 * 6 + 3] = 1e30;
    let after = run("Conv", &geometry.attributes(), &inputs);
    for (at, (a, b)) in
        before.as_slice::<f32>().unwrap().iter().zip(after.as_slice::<f32>().unwrap()).enumerate()
    {
        assert_eq!(a == b, at % 4 == 0 || at % 16 < 4, "at {at}");
    }
}
