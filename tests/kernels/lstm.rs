use nervure_kernels::lstm;
use nervure_kernels::pointwise::Unary;
use proptest::prelude::*;

use crate::pointwise::apply;
use crate::support::{assert_same, flushed, key, on_every_isa, seeded, spiked, values};

/// The next cell state, then the next hidden state.
fn step(from_input: &[f32], from_hidden: &[f32], cell: &[f32]) -> Vec<f32> {
    on_every_isa(2 * cell.len(), |isa, state| {
        let (next, hidden) = state.split_at_mut(cell.len());
        next.copy_from_slice(cell);
        lstm::cell(isa, from_input, from_hidden, next, hidden);
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_step_is_accurate(units in 1..150usize, key in key()) {
        let [x, h] = [1, 2].map(|part| values(key.with(part), 4 * units, 4.0));
        let cell = values(key, units, 2.0);
        let state = step(&x, &h, &cell);
        let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
        for unit in 0..units {
            let [input, output, forget, candidate] =
                [0, 1, 2, 3].map(|gate| f64::from(x[gate * units + unit] + h[gate * units + unit]));
            let next = sigmoid(forget) * f64::from(cell[unit]) + sigmoid(input) * candidate.tanh();
            assert!((f64::from(state[unit]) - next).abs() < 1e-6);
            assert!((f64::from(state[units + unit]) - sigmoid(output) * next.tanh()).abs() < 1e-6);
        }
    }

    #[test]
    fn a_step_has_the_bits_of_its_functions(units in 0..150usize, key in key()) {
        let [x, h] = [10, 11].map(|part| spiked(key.with(part), 4 * units, 4.0, 0.05));
        let cell = spiked(key, units, 2.0, 0.05);
        let sums: Vec<f32> = x.iter().zip(&h).map(|(x, h)| x + h).collect();
        let gate = |op, gate: usize| apply(op, &sums[gate * units..][..units]);
        let [input, output, forget] = [0, 1, 2].map(|i| gate(Unary::Sigmoid, i));
        let candidate = gate(Unary::Tanh, 3);
        let next: Vec<f32> =
            (0..units).map(|i| flushed(libm::fmaf(forget[i], cell[i], input[i] * candidate[i]), -40)).collect();
        let hidden = apply(Unary::Tanh, &next).iter().zip(output).map(|(x, o)| flushed(x * o, -40)).collect();
        assert_same(&step(&x, &h, &cell), &[next, hidden].concat(), units);
    }
}
