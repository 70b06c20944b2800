//! The GRU cell.
//!
//! A gate comes as two terms, one from the input and one from the hidden state, with one element a
//! hidden unit.

use crate::simd::isa::{Isa, dispatch};
use crate::simd::lanes::{LANES, fma, load, store};
use crate::simd::math::{sigmoid, tanh};

/// Advances one row of state by one step, where the reset gate scales the hidden state's term of
/// the candidate. Each term holds the update, reset and candidate gates in that order.
pub fn cell(isa: Isa, from_input: &[f32], from_hidden: &[f32], hidden: &mut [f32]) {
    let units = hidden.len();
    assert!(from_input.len() == 3 * units && from_hidden.len() == 3 * units);
    dispatch!(isa, simd => {
        for (vector, hidden) in hidden.chunks_mut(LANES).enumerate() {
            let terms = std::convert::identity(#[inline(always)] |gate: usize| {
                let start = gate * units + vector * LANES;
                (load(simd, &from_input[start..]), load(simd, &from_hidden[start..]))
            });
            let (update, reset, candidate) = (terms(0), terms(1), terms(2));
            let candidate = tanh(fma(sigmoid(reset.0 + reset.1), candidate.1, candidate.0));
            let kept = sigmoid(update.0 + update.1);
            store(fma(kept, load(simd, hidden) - candidate, candidate), hidden);
        }
    });
}

/// The first half of a step in which the reset gate scales the hidden state itself: writes that.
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
