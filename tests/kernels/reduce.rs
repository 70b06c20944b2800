use nervure_kernels::pointwise::Binary;
use nervure_kernels::reduce::{Axis, Reduction, each_line};
use proptest::prelude::*;
use proptest::sample::select;

use crate::pointwise::binary;
use crate::support::{assert_same, key, on_every_isa, seeded, spiked};

/// Reduces in the promised order: 16 accumulators, then a fixed tree.
pub fn in_order(reduction: Reduction, line: impl Iterator<Item = f32>) -> f32 {
    let (op, identity) = match reduction {
        Reduction::Sum => (Binary::Add, 0.0),
        Reduction::Product => (Binary::Mul, 1.0),
        Reduction::Min => (Binary::Min, f32::INFINITY),
        Reduction::Max => (Binary::Max, f32::NEG_INFINITY),
    };
    let mut totals = [identity; 16];
    for (k, x) in line.enumerate() {
        totals[k % 16] = binary(op, totals[k % 16], x);
    }
    for distance in [8, 4, 2, 1] {
        for i in 0..distance {
            totals[i] = binary(op, totals[i], totals[i + distance]);
        }
    }
    totals[0]
}

pub fn line<T: Copy>(
    Axis { len, inner }: Axis,
    source: &[T],
    at: usize,
) -> impl Iterator<Item = T> {
    (0..len).map(move |k| source[(at / inner * len + k) * inner + at % inner])
}

fn axis() -> impl Strategy<Value = Axis> {
    (prop_oneof![0..10usize, 0..70usize], prop_oneof![Just(1), 0..40usize])
        .prop_map(|(len, inner)| Axis { len, inner })
}

proptest! {
    #![proptest_config(seeded(800))]

    #[test]
    fn reductions_keep_their_order(
        axis in axis(),
        outer in prop_oneof![0..4usize, 0..40usize],
        // A scale of zero leaves zeros of both signs, whose ties show the order of a minimum.
        scale in select(&[2.0, 2.0, 0.0][..]),
        spikes in select(&[0.0, 0.05][..]),
        key in key(),
    ) {
        let results = outer * axis.inner;
        let source = spiked(key, results * axis.len, scale, spikes);
        for op in [Reduction::Sum, Reduction::Product, Reduction::Min, Reduction::Max] {
            let expected: Vec<f32> =
                (0..results).map(|at| in_order(op, line(axis, &source, at))).collect();
            let actual = on_every_isa(results, |isa, target| op.run(isa, axis, &source, target));
            assert_same(&actual, &expected, op);
        }
    }

    #[test]
    fn each_line_sees_its_elements(axis in axis(), outer in 0..4usize) {
        let source: Vec<usize> = (0..outer * axis.len * axis.inner).collect();
        let mut lines = vec![vec![usize::MAX]; outer * axis.inner];
        each_line(axis, &source, &mut lines, |line| line.collect());
        for (at, actual) in lines.into_iter().enumerate() {
            assert_eq!(actual, line(axis, &source, at).collect::<Vec<_>>());
        }
    }
}
