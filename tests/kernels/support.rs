//! Seeded inputs and exact comparisons.

use nervure_kernels::Isa;
use nervure_tensor::RandomKey;
use nervure_tensor::{Span, Strides};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The same cases on every run, and no files left behind.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Values at which arithmetic changes its behaviour, with both signs.
pub fn edges() -> Vec<f32> {
    let tiny = [0.0, f32::from_bits(1), 1e-40, f32::MIN_POSITIVE, 1e-20];
    let ordinary = [0.5f32.next_down(), 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 17.0, 88.5, 104.0];
    let huge = [8_388_607.5, 8_388_609.0, 3e9, 1e20, f32::MAX, f32::INFINITY, f32::NAN];
    [&tiny[..], &ordinary, &huge].concat().into_iter().flat_map(|x| [x, -x]).collect()
}

/// Uniform in `[-scale, scale)`.
pub fn values(key: RandomKey, len: usize, scale: f32) -> Vec<f32> {
    (0..len).map(|i| (key.uniform(i) * 2.0 - 1.0) * scale).collect()
}

/// As [`values`], with about this share replaced by [`edges`].
pub fn spiked(key: RandomKey, len: usize, scale: f32, share: f32) -> Vec<f32> {
    let (edges, mut values) = (edges(), values(key, len, scale));
    for (i, value) in values.iter_mut().enumerate() {
        if key.with(1).uniform(i) < share {
            *value = edges[(key.with(2).uniform(i) * edges.len() as f32) as usize];
        }
    }
    values
}

/// A zero of the same sign, if the magnitude is below 2 to this power.
pub fn flushed(x: f32, power: i32) -> f32 {
    if x.abs() < 2f32.powi(power) { 0f32.copysign(x) } else { x }
}

pub fn key() -> impl Strategy<Value = RandomKey> {
    any::<u64>().prop_map(RandomKey::new).no_shrink()
}

/// Equal bits, NaN payloads aside.
pub fn same(a: f32, b: f32) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

#[track_caller]
pub fn assert_same(actual: &[f32], expected: &[f32], context: impl std::fmt::Debug) {
    assert_eq!(actual.len(), expected.len(), "{context:?}");
    for (i, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        assert!(same(actual, expected), "{context:?}: [{i}] is {actual:e}, not {expected:e}");
    }
}

/// Has `kernel` fill `len` elements on every instruction set, and returns what they agree on.
/// Nothing on either side of the elements may change.
#[track_caller]
pub fn on_every_isa(len: usize, mut kernel: impl FnMut(Isa, &mut [f32])) -> Vec<f32> {
    // The sanitizer sees reads too, but only outside an allocation.
    const MARGIN: usize = if cfg!(nervure_asan) { 0 } else { 19 };
    const UNTOUCHED: f32 = -12_345.678;
    let mut agreed = None;
    for isa in Isa::available() {
        let mut buffer = vec![UNTOUCHED; len + 2 * MARGIN];
        kernel(isa, &mut buffer[MARGIN..][..len]);
        let result: Vec<f32> = buffer.drain(MARGIN..MARGIN + len).collect();
        assert_same(&buffer, &[UNTOUCHED; 2 * MARGIN], ("margins", isa.set()));
        assert_same(&result, agreed.get_or_insert_with(|| result.clone()), isa.set());
    }
    agreed.expect("every CPU runs scalar code")
}

/// The error in units of the last place of `exact` as an `f32`.
pub fn ulps(actual: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    if !rounded.is_finite() || !actual.is_finite() {
        return if same(actual, rounded) { 0.0 } else { f64::INFINITY };
    }
    let binade = f64::from_bits(exact.to_bits() & f64::INFINITY.to_bits());
    (f64::from(actual) - exact).abs() / (binade.max(f32::MIN_POSITIVE.into()) / 8_388_608.0)
}

/// Strides over `shape`: dense, or with axes swapped, padded, reversed and, if `repeats`, repeated.
pub fn strides(shape: &[usize], repeats: bool) -> impl Strategy<Value = Strides> + use<> {
    let inner_first: Vec<usize> = (0..shape.len()).rev().collect();
    let order = prop_oneof![2 => Just(inner_first.clone()), 1 => Just(inner_first).prop_shuffle()];
    let shape = shape.to_vec();
    (order, prop::collection::vec(0..8, shape.len())).prop_map(move |(order, kinds)| {
        let (mut strides, mut step) = (Strides::from_elem(0, shape.len()), 1);
        for (axis, kind) in order.into_iter().zip(kinds) {
            strides[axis] = match kind {
                4 => -step,
                5 => step + 2,
                6 | 7 if repeats => continue,
                _ => step,
            };
            step = strides[axis].abs() * shape[axis].max(1) as isize;
        }
        strides
    })
}

/// Where each element of a strided operand lies in its span, in row-major order.
pub fn offsets(shape: &[usize], strides: &[isize]) -> Vec<usize> {
    let mut offsets = vec![Span::of(shape, strides).origin as isize];
    for (&size, &stride) in shape.iter().zip(strides) {
        let along = |start| (0..size as isize).map(move |i| start + i * stride);
        offsets = offsets.into_iter().flat_map(along).collect();
    }
    offsets.into_iter().map(|offset| offset.try_into().expect("within the span")).collect()
}

/// Small shapes of any rank up to 5, sometimes with one long axis or an empty one.
pub fn shape() -> impl Strategy<Value = Vec<usize>> {
    let long = prop_oneof![6 => Just(None), 6 => (6..70usize).prop_map(Some), 1 => Just(Some(0))];
    (prop::collection::vec(1..6usize, 0..5), long, any::<prop::sample::Index>()).prop_map(
        |(mut shape, long, at)| {
            if let Some(size) = long {
                shape.insert(at.index(shape.len() + 1), size);
            }
            shape
        },
    )
}

/// The transpose of a matrix with rows of `width` elements.
pub fn transposed(matrix: &[f32], width: usize) -> Vec<f32> {
    (0..width).flat_map(|column| matrix[column..].iter().copied().step_by(width)).collect()
}
