use nervure_kernels::Isa;
use nervure_kernels::gemm::{Gemm, Half, Layout};
use nervure_kernels::pack::{Matrix, PANEL};
use nervure_kernels::pointwise::Unary;
use nervure_tensor::RandomKey;
use proptest::prelude::*;

use crate::pointwise::UNARIES;
use crate::support::{assert_same, flushed, key, on_every_isa, seeded, spiked, values};

fn dense(rows: usize, k: usize, columns: usize) -> Gemm {
    Gemm { rows, k, columns, a_stride: k, b_layout: Layout::Packed, activation: None }
}

/// Checks that a GEMM keeps its promised order of operations. The operands have no spare elements.
fn check(gemm: Gemm, biased: bool, spikes: f32, key: RandomKey) {
    let Gemm { rows, k, columns, a_stride, b_layout, activation } = gemm;
    let b_stride = if let Layout::Rows(stride) = b_layout { stride } else { columns };
    let span = |lines: usize, stride, len| lines.checked_sub(1).map_or(0, |n| n * stride + len);
    let a_len = if k == 0 { 0 } else { span(rows, a_stride, k) };
    let a = spiked(key.with(10), a_len, 1.0, spikes);
    let mut b = spiked(key.with(11), span(k, b_stride, columns), 1.0, spikes);
    if let Layout::PackedHalves(_) = b_layout {
        b.iter_mut().for_each(|x| *x = f32::from_bits(x.to_bits() & !0xffff));
    }
    let factor = if let Layout::Columns { factor, .. } = b_layout { factor } else { 1.0 };
    let bias = biased.then(|| spiked(key.with(12), columns, 1.0, spikes));

    let mut expected = Vec::new();
    for row in 0..rows {
        for column in 0..columns {
            let sum = (0..k).fold(0.0, |sum, step| {
                libm::fmaf(
                    flushed(a[row * a_stride + step], -103),
                    b[step * b_stride + column] * factor,
                    sum,
                )
            });
            expected.push(bias.as_ref().map_or(sum, |bias| sum + bias[column]));
        }
    }
    if let Some(activation) = activation {
        activation.apply_in_place(Isa::best(), &mut expected);
    }

    if let Layout::Packed | Layout::PackedHalves(_) = b_layout {
        let matrix = Matrix { k, columns, strides: [columns as isize, 1] };
        let mut packed = vec![f32::NAN; matrix.packed_shape().iter().product()];
        matrix.pack(Isa::best(), &b, 0, &mut packed);
        b = packed;
    }
    if let Layout::PackedHalves(_) = b_layout {
        let pair = |&[low, high]: &[f32; 2]| f32::from_bits(low.to_bits() >> 16 | high.to_bits());
        b = b.as_chunks().0.iter().map(pair).collect();
    }
    if let Layout::Columns { stride, .. } = b_layout {
        let element = |at: usize| {
            if at % stride < k { b[at % stride * columns + at / stride] } else { f32::NAN }
        };
        b = (0..span(columns, stride, k)).map(element).collect();
    }
    let c = on_every_isa(rows * columns, |isa, c| gemm.run(isa, &a, &b, bias.as_deref(), c));
    assert_same(&c, &expected, gemm);
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn gemms_accumulate_in_order(
        rows in prop_oneof![0..3usize, 0..40usize],
        k in 0..40usize,
        columns in prop_oneof![0..10usize, 0..150usize],
        a_stride in prop::option::of(0..50usize),
        b_padding in prop::option::weighted(0.3, 0..20usize),
        activation in prop_oneof![
            Just(None),
            Just(Some(Unary::Relu)),
            prop::sample::select(&UNARIES[..]).prop_map(Some),
        ],
        biased: bool,
        spikes in prop::sample::select(&[0.0, 0.0, 0.02][..]),
        key in key(),
    ) {
        let mut gemm = Gemm { activation, ..dense(rows, k, columns) };
        gemm.a_stride = a_stride.unwrap_or(k);
        if let Some(padding) = b_padding {
            gemm.columns = columns.next_multiple_of(PANEL);
            gemm.b_layout = Layout::Rows(gemm.columns + padding);
        }
        check(gemm, biased, spikes, key);
    }

    #[test]
    fn other_layouts_give_the_same_sums(
        (rows, quads, columns) in (1..20usize, prop_oneof![4 => 1..20usize, 1 => 60..=64usize], 1..100usize),
        padding in prop::option::of(0..9usize),
        biased: bool,
        spikes in prop::sample::select(&[0.0, 0.0, 0.02][..]),
        key in key(),
    ) {
        let columns_of = |padding| Layout::Columns { stride: 4 * quads + padding, factor: 0.3 };
        let b_layout = padding.map_or(Layout::PackedHalves(Half::Bf16), columns_of);
        check(Gemm { b_layout, ..dense(rows, 4 * quads, columns) }, biased, spikes, key);
    }
}

#[test]
fn every_mix_of_tiles_covers_the_result() {
    for rows in (1..=19).chain([32, 35, 64]) {
        for columns in (1..=9).chain((16..=160).step_by(8).flat_map(|n| [n, n + 1])) {
            check(dense(rows, 5, columns), rows % 2 == 0, 0.0, RandomKey::new(0));
        }
    }
}

#[test]
fn weights_larger_than_the_cache_go_block_by_block() {
    for (rows, k, columns) in [(1, 700, 300), (13, 700, 300), (7, 5000, 70)] {
        let gemm = Gemm { activation: Some(Unary::Silu), ..dense(rows, k, columns) };
        check(gemm, true, 0.0, RandomKey::new(1));
    }
}

#[test]
fn a_tiny_operand_is_flushed_in_every_kind_of_tile() {
    for (rows, columns) in [(1, 1), (15, 2), (16, 1), (21, 4), (21, 5), (21, 18)] {
        let (gemm, b) = (dense(rows, 5, columns), [1e30; 10 * PANEL]);
        for tiny in 0..rows * 5 {
            let mut a = vec![0.0; rows * 5];
            a[tiny] = 1e-32;
            let c = on_every_isa(rows * columns, |isa, c| gemm.run(isa, &a, &b, None, c));
            assert_same(&c, &vec![0.0; c.len()], gemm);
        }
    }
}

#[test]
fn a_sum_that_underflows_keeps_its_sign() {
    for (rows, columns) in [(1, 1), (16, 2), (6, 20)] {
        for activation in [None, Some(Unary::Relu)] {
            let gemm = Gemm { activation, ..dense(rows, 1, columns) };
            let (a, b) = (vec![-1e-30; rows], [1e-30; 2 * PANEL]);
            let c = on_every_isa(rows * columns, |isa, c| gemm.run(isa, &a, &b, None, c));
            assert_same(&c, &vec![-0.0; c.len()], gemm);
        }
    }
}

/// The last column of `[1, x] × [[0, …, c], [0, …, y]]`, which is `x * y + c`.
fn multiply_add(columns: usize, [x, y, c]: [f32; 3]) -> f32 {
    let (gemm, mut b) = (dense(1, 2, columns), [0.0; 2 * PANEL]);
    (b[columns - 1], b[PANEL + columns - 1]) = (c, y);
    on_every_isa(columns, |isa, c| gemm.run(isa, &[1.0, x], &b, None, c))[columns - 1]
}

#[test]
fn a_sum_near_a_tie_is_rounded_once() {
    let (above, below) = (1.0 + f32::EPSILON, 1.0 - f32::EPSILON);
    // Each has the square root of half of its last place.
    let sums = [(1.0, -12), (-1.0, -12), (2f32.powi(60), 18), (f32::from_bits(1 << 22), -75)];
    for (power_of_two, exponent) in sums {
        let [even, odd, next] =
            [2, 3, 4].map(|steps| f32::from_bits(power_of_two.to_bits() + steps));
        let root = 2f32.powi(exponent);
        for columns in 1..=PANEL {
            let add =
                |c, x: f32, y: f32| multiply_add(columns, [x * root * odd.signum(), y * root, c]);
            // These products are so nearly half a place that a sum in `f64` would be a tie.
            assert_same(&[add(odd, above, below), add(odd, -above, below)], &[odd; 2], columns);
            assert_same(&[add(even, 1.0, 1.0), add(odd, 1.0, 1.0)], &[even, next], columns);
        }
    }
}

#[test]
fn long_sums_of_mixed_numbers_keep_their_order() {
    // Few bits give ties, and a rare extreme sends only one part of a sum the slow way.
    let (rows, k, columns, key) = (3, 400, 19, RandomKey::new(2));
    let mut a = values(key, rows * k, 4.0);
    a.iter_mut().step_by(3).for_each(|x| *x = (*x * 512.0).round() / 512.0);
    a.iter_mut().step_by(5).for_each(|x| *x = x.round());
    (a[k + 150], a[2 * k + 5]) = (1e-20, 1e20);
    let b =
        Vec::from_iter(values(key.with(1), k * 32, 64.0).into_iter().map(|x| (x * 64.0).round()));
    let dot = |at: usize| {
        let (row, column) = (&a[at / columns * k..][..k], at % columns);
        let weights = b[column / PANEL * k * PANEL + column % PANEL..].iter().step_by(PANEL);
        row.iter().zip(weights).fold(0.0, |sum, (&x, &weight)| libm::fmaf(x, weight, sum))
    };
    let c =
        on_every_isa(rows * columns, |isa, c| dense(rows, k, columns).run(isa, &a, &b, None, c));
    assert_same(&c, &Vec::from_iter((0..rows * columns).map(dot)), "mixed");
}

#[test]
fn a_sum_that_overflows_stays_infinite() {
    let (gemm, big) = (dense(1, 2, 1), 2f32.powi(64));
    let c = on_every_isa(1, |isa, c| gemm.run(isa, &[big, -big], &[big; 2 * PANEL], None, c));
    assert_eq!(c, [f32::INFINITY]);
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it catches panics")]
fn short_operands_panic() {
    let runs = |gemm: Gemm, lens: [usize; 4]| {
        let [a, b, bias, mut c] = lens.map(|len| values(RandomKey::new(0), len, 1.0));
        std::panic::catch_unwind(move || gemm.run(Isa::best(), &a, &b, Some(&bias), &mut c)).is_ok()
    };
    let (gemm, enough) = (dense(3, 5, 17), [15, 160, 17, 51]);
    assert!(runs(gemm, enough));
    for operand in 0..4 {
        let mut lens = enough;
        lens[operand] -= 1;
        assert!(!runs(gemm, lens), "{lens:?}");
    }
    assert!(!runs(Gemm { a_stride: 1 << (usize::BITS - 1), ..gemm }, enough));
    assert!(!runs(Gemm { b_layout: Layout::Rows(1 << (usize::BITS - 1)), ..gemm }, enough));
}
