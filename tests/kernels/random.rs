use std::collections::HashSet;

use nervure_kernels::random::{Run, choose, normal, uniform};
use nervure_tensor::RandomKey;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::{assert_same, key, on_every_isa, seeded};

const DRAWS: usize = 100_000;

type Draw = fn(usize, usize, &dyn Fn(usize) -> Run) -> Vec<f32>;

fn uniforms(runs: usize, len: usize, run: &dyn Fn(usize) -> Run) -> Vec<f32> {
    let mut draws = vec![f32::NAN; runs * len];
    uniform(len, run, &mut draws);
    draws
}

fn normals(runs: usize, len: usize, run: &dyn Fn(usize) -> Run) -> Vec<f32> {
    let mut scratch = vec![f32::NAN; runs * len];
    on_every_isa(runs * len, |isa, draws| normal(isa, len, run, draws, &mut scratch))
}

/// Draws along one sequence, across neighbouring streams, and across neighbouring seeds.
fn samples(draw: Draw) -> [Vec<f64>; 3] {
    [
        draw(1, DRAWS, &|_| Run { key: RandomKey::new(0), position: 0 }),
        draw(DRAWS / 2, 2, &|row| Run { key: RandomKey::new(0).with(row as u64), position: 0 }),
        draw(DRAWS, 1, &|seed| Run { key: RandomKey::new(seed as u64), position: 0 }),
    ]
    .map(|draws| draws.into_iter().map(f64::from).collect())
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    values.sum::<f64>() / DRAWS as f64
}

/// Each limit is one that true randomness passes 999 times in 1,000 or more.
fn assert_uniform_and_uncorrelated(mut draws: Vec<f64>) {
    let noise = (DRAWS as f64).sqrt().recip();
    for lag in [1, 2, 16] {
        let products = draws.iter().zip(&draws[lag..]).map(|(a, b)| (a - 0.5) * (b - 0.5));
        let correlation = 12.0 * mean(products);
        assert!(correlation.abs() < 4.0 * noise, "{correlation} at lag {lag}");
    }
    // Kolmogorov and Smirnov's test.
    draws.sort_by(f64::total_cmp);
    for (rank, draw) in draws.into_iter().enumerate() {
        assert!((draw - rank as f64 / DRAWS as f64).abs() < 1.95 * noise, "{draw} at {rank}");
    }
}

#[test]
fn uniform_draws_are_uniform() {
    for draws in samples(uniforms) {
        assert!(draws.iter().all(|draw| (0.0..1.0).contains(draw)));
        assert_uniform_and_uncorrelated(draws);
    }
}

#[test]
fn normal_draws_are_normal() {
    for draws in samples(normals) {
        // The moments see the tails, which the test of ranks hardly does.
        for (power, expected, variance) in [(1, 0.0, 1.0), (2, 1.0, 2.0), (4, 3.0, 96.0)] {
            let moment = mean(draws.iter().map(|x| x.powi(power)));
            assert!((moment - expected).abs() < 4.0 * (variance / DRAWS as f64).sqrt(), "{moment}");
        }
        let ranks = draws.iter().map(|x| 0.5 * libm::erfc(-x / 2f64.sqrt()));
        assert_uniform_and_uncorrelated(ranks.collect());
    }
}

/// Replays depend on these. The key is the first output of SplitMix64 from a state of zero.
#[test]
fn sequences_never_change() {
    assert_eq!(format!("{:x?}", RandomKey::new(0)), "RandomKey(e220a8397b1dcdaf)");
    let run = |_| Run { key: RandomKey::new(1).with(2), position: 3 };
    assert_same(&uniforms(1, 3, &run), &[0.521_132_9, 0.338_733_97, 0.097_427_01], "uniform");
    assert_same(&normals(1, 3, &run), &[1.080_661_2, -0.985_872, -2.081_159_6], "normal");
}

#[test]
fn keys_differ_with_each_part_and_its_place() {
    let keys = (0..32 * 32 * 32).map(|i| RandomKey::new(i % 32).with(i / 32 % 32).with(i / 1024));
    let distinct: HashSet<String> = keys.map(|key| format!("{key:?}")).collect();
    assert_eq!(distinct.len(), 32 * 32 * 32);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_draw_depends_only_on_its_key_and_position(
        runs in 0..20usize,
        len in 0..40usize,
        first in 0..1000usize,
        key in key(),
    ) {
        let run = |row: usize| Run { key: key.with(row as u64 / 2), position: first + row * 7 };
        for draw in [uniforms as Draw, normals] {
            let alone = |i: usize| Run { position: run(i / len).position + i % len, ..run(i / len) };
            let mut backwards = draw(runs * len, 1, &|i| alone(runs * len - 1 - i));
            backwards.reverse();
            assert_same(&draw(runs, len, &run), &backwards, len);
        }
    }

    #[test]
    fn a_zero_weight_is_never_chosen(
        weights in prop::collection::vec(
            prop_oneof![
                4 => Just(0.0),
                4 => 0.0..1f32,
                1 => select(&[1e-45, 1e-20, f32::MAX, f32::INFINITY, f32::NAN][..]),
            ],
            1..12,
        ),
        draw in 0.0..1f32,
    ) {
        for draw in [0.0, draw, 1f32.next_down()] {
            let class = choose(&weights, draw);
            if weights.iter().any(|&weight| weight > 0.0) {
                assert!(weights[class] > 0.0, "class {class} at {draw}");
            } else {
                assert_eq!(class, 0);
            }
        }
    }
}

#[test]
fn classes_get_their_share_of_draws() {
    let (weights, mut counts) = ([0.0, 0.5, 0.0, 0.0, 2.5, 1.0, 0.0], [0; 7]);
    (0..1024).for_each(|i| counts[choose(&weights, i as f32 / 1024.0)] += 1);
    assert_eq!(counts, [0, 128, 0, 0, 640, 256, 0]);
}
