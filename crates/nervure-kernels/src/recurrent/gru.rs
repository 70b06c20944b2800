//! The GRU cell.
//!
//! Each gate's pre-activation comes as two terms, from the input's GEMM and from the hidden
//! state's. Each term has one element for each hidden unit.

use crate::flush::STATE;
use crate::simd::math::{sigmoid, tanh};
use crate::simd::{Hardware, Isa, LANES, Lanes, fma, load, store};

/// Advances one row of state by one step, in the form that ONNX calls `linear_before_reset`. Each
/// term holds the update, reset and candidate gates in that order.
pub fn cell(isa: Isa, from_input: &[f32], from_hidden: &[f32], hidden: &mut [f32]) {
    let units = hidden.len();
    assert!(from_input.len() == 3 * units && from_hidden.len() == 3 * units);
    dispatch!(isa, simd => {
        for (vector, hidden) in hidden.chunks_mut(LANES).enumerate() {
            let at = vector * LANES;
            let gate = inlined!(|gate: usize| {
                let start = gate * units + at;
                [load(simd, &from_input[start..]), load(simd, &from_hidden[start..])]
            });
            store(next([gate(0), gate(1), gate(2)], load(simd, hidden)), hidden);
        }
    });
}

/// The next state of 16 units, from each gate's terms: the input's, and then the hidden state's.
#[inline(always)]
pub(crate) fn next<S: Hardware>(gates: [[Lanes<S>; 2]; 3], hidden: Lanes<S>) -> Lanes<S> {
    let [update, reset, [from_input, from_hidden]] = gates;
    let candidate = tanh(fma(sigmoid(reset[0] + reset[1]), from_hidden, from_input));
    blend(sigmoid(update[0] + update[1]), hidden, candidate)
}

#[inline(always)]
fn blend<S: Hardware>(kept: Lanes<S>, hidden: Lanes<S>, candidate: Lanes<S>) -> Lanes<S> {
    STATE.of_ordinary_lanes(fma(kept, hidden - candidate, candidate))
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
            store(blend(kept, load(simd, hidden), candidate), hidden);
        }
    });
}
