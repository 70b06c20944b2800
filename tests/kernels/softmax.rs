use nervure_kernels::pointwise::Unary;
use nervure_kernels::reduce::{Axis, Reduction};
use nervure_kernels::softmax::{log_softmax, softmax, softmax_of_columns, unnormalised};
use proptest::prelude::*;
use proptest::sample::select;

use crate::pointwise::apply;
use crate::reduce::in_order;
use crate::support::{assert_same, key, on_every_isa, seeded, spiked, transposed, values};

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn each_row_has_the_bits_of_its_steps(
        len in prop_oneof![0..10usize, 0..40usize, 0..200usize],
        rows in prop_oneof![0..4usize, 0..70usize],
        scale in select(&[0.0, 3.0, 60.0][..]),
        spikes in select(&[0.0, 0.03][..]),
        key in key(),
    ) {
        let source = spiked(key, rows * len, scale, spikes);
        let by_row = |values: &[f32], reduction, then: fn(f32, f32) -> f32| -> Vec<f32> {
            let rows = values.chunks(len.max(1));
            rows.flat_map(|row| {
                let total = in_order(reduction, row.iter().copied());
                row.iter().map(move |&x| then(x, total))
            })
            .collect()
        };
        let shifted = |x: f32, max: f32| if x - max < -80.0 { f32::NEG_INFINITY } else { x - max };
        let weights = apply(Unary::Exp, &by_row(&source, Reduction::Max, shifted));
        let actual = on_every_isa(source.len(), |isa, out| unnormalised(isa, len, &source, out));
        assert_same(&actual, &weights, "unnormalised");
        let actual = on_every_isa(source.len(), |isa, out| softmax(isa, len, &source, out));
        assert_same(&actual, &by_row(&weights, Reduction::Sum, |x, sum| x / sum), "softmax");

        if !source.is_empty() {
            let (axis, columns) = (Axis { len, inner: rows }, transposed(&source, len));
            let along = on_every_isa(source.len(), |isa, out| softmax_of_columns(isa, axis, &columns, out));
            assert_same(&transposed(&along, rows), &actual, "columns");

            let excess = |row: &[f32]| {
                let ones = in_order(Reduction::Sum, row.iter().map(|x| x.floor()));
                ones - 1.0 + in_order(Reduction::Sum, row.iter().map(|x| x - x.floor()))
            };
            let mut expected = by_row(&source, Reduction::Max, |x, max| x - max);
            let excesses = Vec::from_iter(apply(Unary::Exp, &expected).chunks(len).map(excess));
            let logarithms = apply(Unary::Log1p, &excesses);
            expected.iter_mut().enumerate().for_each(|(i, x)| *x -= logarithms[i / len]);
            let actual = on_every_isa(source.len(), |isa, out| log_softmax(isa, len, &source, out));
            assert_same(&actual, &expected, "logarithms");
        }
    }

    #[test]
    fn probabilities_are_accurate(len in 1..100usize, shift in -1e3..1e3f32, key in key()) {
        let logits: Vec<f32> = values(key, len, 4.0).iter().map(|x| x + shift).collect();
        let weight = |x: f32| (f64::from(x) - f64::from(shift)).exp();
        let total: f64 = logits.iter().copied().map(weight).sum();
        let actual = on_every_isa(len, |isa, out| softmax(isa, len, &logits, out));
        for (&x, p) in logits.iter().zip(actual) {
            assert!((f64::from(p) * total / weight(x) - 1.0).abs() < 1e-6, "{x} gives {p}");
        }
    }
}

#[test]
fn masked_logits_get_exactly_zero() {
    let logits = [3.0, f32::NEG_INFINITY, -1e8, 3.0, f32::MIN];
    let actual = on_every_isa(5, |isa, out| softmax(isa, 5, &logits, out));
    assert_same(&actual, &[0.5, 0.0, 0.0, 0.5, 0.0], logits);
}
