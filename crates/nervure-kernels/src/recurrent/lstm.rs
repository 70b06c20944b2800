//! The LSTM cell.

use crate::flush::STATE;
use crate::simd::math::{sigmoid, tanh};
use crate::simd::{Hardware, Isa, LANES, Lanes, fma, load, store};

/// Advances one row of state by one step.
///
/// The gates' pre-activations come as two terms, from the input's GEMM and from the hidden state's.
/// Each holds the input, output, forget and cell gates in that order, with an element for each
/// unit.
pub fn cell(
    isa: Isa,
    from_input: &[f32],
    from_hidden: &[f32],
    cell: &mut [f32],
    hidden: &mut [f32],
) {
    let units = hidden.len();
    assert!(cell.len() == units && from_input.len() == 4 * units && from_hidden.len() == 4 * units);
    dispatch!(isa, simd => {
        for (vector, (cell, hidden)) in cell.chunks_mut(LANES).zip(hidden.chunks_mut(LANES)).enumerate() {
            let gate = inlined!(|gate: usize| {
                let start = gate * units + vector * LANES;
                [load(simd, &from_input[start..]), load(simd, &from_hidden[start..])]
            });
            let gates = activate([gate(0), gate(1), gate(2), gate(3)]);
            let [kept, output] = next(gates, load(simd, cell));
            store(kept, cell);
            store(output, hidden);
        }
    });
}

/// The gates of 16 units, from the two terms of each.
#[inline(always)]
pub(crate) fn activate<S: Hardware>(terms: [[Lanes<S>; 2]; 4]) -> [Lanes<S>; 4] {
    let sum = inlined!(|gate: usize| terms[gate][0] + terms[gate][1]);
    // The output gate comes last, since it is needed last.
    let (candidate, input, forget) = (tanh(sum(3)), sigmoid(sum(0)), sigmoid(sum(2)));
    [input, sigmoid(sum(1)), forget, candidate]
}

/// The next cell state and hidden state of 16 units.
#[inline(always)]
pub(crate) fn next<S: Hardware>(gates: [Lanes<S>; 4], cell: Lanes<S>) -> [Lanes<S>; 2] {
    let [input, output, forget, candidate] = gates;
    let cell = STATE.of_ordinary_lanes(fma(forget, cell, input * candidate));
    [cell, STATE.of_ordinary_lanes(output * tanh(cell))]
}
