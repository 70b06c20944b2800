//! The LSTM cell.

use crate::simd::math::{sigmoid, tanh};
use crate::simd::{Isa, LANES, fma, load, store};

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
                load(simd, &from_input[start..]) + load(simd, &from_hidden[start..])
            });
            let written = sigmoid(gate(0)) * tanh(gate(3));
            let next = fma(sigmoid(gate(2)), load(simd, cell), written);
            store(next, cell);
            store(sigmoid(gate(1)) * tanh(next), hidden);
        }
    });
}
