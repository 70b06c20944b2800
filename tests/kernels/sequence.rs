use nervure_kernels::Isa;
use nervure_kernels::gemm::{Gemm, Half, Layout};
use nervure_kernels::pack::Matrix;
use nervure_kernels::sequence::{Cell, MAX_UNITS, Sequence};
use nervure_kernels::{flush, gru, lstm};
use nervure_tensor::f16;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::{assert_same, key, on_every_isa, seeded, spiked, values};

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_sequence_has_the_bits_of_a_gemm_and_a_cell_for_each_step(
        cell in select(&[Cell::Lstm, Cell::Gru][..]),
        units in prop_oneof![4 => 1..50usize, 1 => 1..=MAX_UNITS],
        steps in 0..5usize,
        rows in 1..3usize,
        backward: bool,
        is_f16: bool,
        scale in select(&[1.0, 1.0, 3e-12][..]),
        spikes in select(&[0.0, 0.0, 0.02][..]),
        key in key(),
    ) {
        let (width, cells) = if cell == Cell::Lstm { (4 * units, units) } else { (3 * units, 0) };
        let matrix = Matrix { k: units, columns: width, strides: [width as isize, 1] };
        let mut weights = vec![0.0; matrix.packed_shape().iter().product()];
        matrix.pack(Isa::best(), &values(key.with(10), units * width, 0.5), 0, &mut weights);
        if is_f16 {
            let halves = Vec::from_iter(weights.iter().copied().map(f16::from_f32));
            weights = halves.chunks(2).map(|pair| bytemuck::cast([pair[0], pair[1]])).collect();
        }
        let layout = if is_f16 { Layout::PackedHalves(Half::F16) } else { Layout::Packed };
        let bias = values(key.with(11), width, scale);
        let times = (steps * rows).saturating_sub(rows - 1);
        let terms = spiked(key.with(12), times * width, 2.0 * scale, spikes);
        let mut start = values(key.with(13), units + cells, scale);
        flush::STATE.apply_in_place(&mut start);
        start.resize(units + cells + times * units, 7.0);

        let mut expected = start.clone();
        let (hidden, rest) = expected.split_at_mut(units);
        let ((memory, history), isa) = (rest.split_at_mut(cells), Isa::best());
        let gemm = Gemm { rows: 1, k: units, columns: width, a_stride: units, b_layout: layout, activation: None };
        for count in 0..steps {
            let time = rows * if backward { steps - 1 - count } else { count };
            let (terms, mut gates) = (&terms[time * width..][..width], vec![0.0; width]);
            gemm.run(isa, hidden, &weights, Some(&bias), &mut gates);
            match cell {
                Cell::Lstm => lstm::cell(isa, terms, &gates, memory, hidden),
                Cell::Gru => gru::cell(isa, terms, &gates, hidden),
            }
            history[time * units..][..units].copy_from_slice(hidden);
        }

        let sequence = Sequence { cell, layout, steps, rows, backward };
        let actual = on_every_isa(start.len(), |isa, all| {
            all.copy_from_slice(&start);
            let (hidden, rest) = all.split_at_mut(units);
            let (memory, history) = rest.split_at_mut(cells);
            sequence.run(isa, [&weights, &bias], &terms, [hidden, memory], history);
        });
        assert_same(&actual, &expected, sequence);
    }
}
