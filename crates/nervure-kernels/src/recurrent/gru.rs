//! The GRU cell.
//!
//! Each gate's pre-activation comes as two terms, from the input's GEMM and from the hidden
//! state's. Each term has one element for each hidden unit.

use crate::simd::math::{sigmoid, tanh};
use crate::simd::{Isa, LANES, fma, load, store};

/// Advances one row of state by one step, in the form that ONNX calls `linear_before_reset`. Each
/// term holds the update, reset and candidate gates in that order.
pub fn cell(isa: Isa, from_input: &[f32], from_hidden: &[f32], hidden: &mut [f32]) {
    let units = hidden.len();
    assert!(from_input.len() == 3 * units && from_hidden.len() == 3 * units);
    dispatch!(isa, simd => {
        for (vector, hidden) in hidden.chunks_mut(LANES).enumerate() {
            let at = vector * LANES;
            let term = inlined!(|terms: &[f32], gate: usize| load(simd, &terms[gate * units + at..]));
            let kept = sigmoid(term(from_input, 0) + term(from_hidden, 0));
            let reset = sigmoid(term(from_input, 1) + term(from_hidden, 1));
            let candidate = tanh(fma(reset, term(from_hidden, 2), term(from_input, 2)));
            store(fma(kept, load(simd, hidden) - candidate, candidate), hidden);
        }
    });
}

/// The first half of a step without `linear_before_reset`: multiplies the state by the reset gate.
pub fn reset(isa: Isa, gate: [&[f32]; 2], hidden: &[f32], target: &mut [f32]) {
    assert!([gate[0], gate[1], hidden].iter().all(|operand| operand.len() == target.len()));
    dispatch!(isa, simd => {
        for (vector, target) in target.chunks_mut(LANES).enumerate() {
            let at = vector * LANES;
            let gate = sigmoid(load(simd, &gate[0][at..]) + load(simd, &gate[1][at..]));
            store(gate * load(simd, &hidden[at..]), target);
        }
    });
}

/// The second half of such a step: moves the hidden state toward the candidate.
pub fn update(isa: Isa, gate: [&[f32]; 2], candidate: [&[f32]; 2], hidden: &mut [f32]) {
    assert!(gate.iter().chain(&candidate).all(|term| term.len() == hidden.len()));
    dispatch!(isa, simd => {
        for (vector, hidden) in hidden.chunks_mut(LANES).enumerate() {
            let at = vector * LANES;
            let kept = sigmoid(load(simd, &gate[0][at..]) + load(simd, &gate[1][at..]));
            let candidate = tanh(load(simd, &candidate[0][at..]) + load(simd, &candidate[1][at..]));
            store(fma(kept, load(simd, hidden) - candidate, candidate), hidden);
        }
    });
}
