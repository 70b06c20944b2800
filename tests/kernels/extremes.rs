use nervure_kernels::Isa;
use nervure_kernels::extremes::{Extreme, top};
use nervure_kernels::reduce::Axis;
use nervure_tensor::RandomKey;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::reduce::line;
use crate::support::{key, seeded, spiked};

/// Whole numbers, so that a small scale gives many ties.
fn scores(key: RandomKey, len: usize, (scale, spikes): (f32, f32)) -> Vec<f32> {
    spiked(key, len, scale, spikes).into_iter().map(f32::round).collect()
}

fn spread() -> impl Strategy<Value = (f32, f32)> {
    (select(&[0.0, 3.0, 1e4][..]), select(&[0.0, 0.2][..]))
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn an_extreme_is_where_a_scan_finds_it(
        len in prop_oneof![1..10usize, 1..120usize],
        (outer, inner) in prop_oneof![(0..50usize, Just(1)), (0..3usize, 1..40usize)],
        (largest, last) in any::<(bool, bool)>(),
        spread in spread(),
        key in key(),
    ) {
        let (axis, source) = (Axis { len, inner }, scores(key, outer * len * inner, spread));
        let better = |best: (i64, f32), next: (i64, f32)| {
            let beats = if largest { next.1 > best.1 } else { next.1 < best.1 };
            if beats || last && next.1 == best.1 { next } else { best }
        };
        let scan = |at| (0..).zip(line(axis, &source, at)).reduce(better).unwrap().0;
        for isa in Isa::available() {
            let mut actual = vec![-1; outer * inner];
            Extreme { largest, last }.find(isa, axis, &source, &mut actual);
            assert_eq!(actual, Vec::from_iter((0..outer * inner).map(scan)), "{}", isa.set());
        }
    }

    #[test]
    fn the_top_is_the_start_of_a_stable_sort(
        len in prop_oneof![1..70usize, 1..900usize],
        (most, count) in (select(&[8, 50, 900][..]), any::<Index>()),
        largest: bool,
        spread in spread(),
        key in key(),
    ) {
        let (row, count) = (scores(key, len, spread), count.index(len.min(most)) + 1);
        let mut expected = Vec::from_iter(0..len as i64);
        expected.sort_by(|&a, &b| {
            let [a, b] = if largest { [b, a] } else { [a, b] }.map(|at| row[at as usize]);
            a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        });
        for isa in Isa::available() {
            let mut actual = vec![-1; count];
            top(isa, largest, &row, &mut vec![0; len], &mut actual);
            assert_eq!(actual, expected[..count], "{}", isa.set());
        }
    }
}
