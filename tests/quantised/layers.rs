//! A quantised layer against its float layer.

use nervure::{DType, Model, Tensor};
use nervure_tensor::RandomKey;
use nervure_tests::onnx::{file, graph, input, int, node, weight};
use nervure_tests::{noise, run, tensor};

use crate::{bytes, integers};

const UNITS: usize = 3;
const COLUMNS: usize = 4 * UNITS;

/// Quantised weights of `[1, depth, COLUMNS]` with their scales and zero points, and the float
/// weights that they stand for.
fn gates(depth: usize, terms: &[usize]) -> ([Tensor; 3], Tensor) {
    let key = RandomKey::new(depth as u64);
    let quantised = bytes(key, DType::I8, &[1, depth, COLUMNS]);
    let zeros = bytes(key.with(1), DType::I8, terms);
    let (numbers, offsets) = (integers(&quantised), integers(&zeros));
    let scales = Vec::from_iter((0..offsets.len()).map(|column| 0.001 * (column + 1) as f32));
    let real = (0..COLUMNS * depth).map(|i| {
        let (column, row) = (i / depth, i % depth);
        let term = column % offsets.len();
        (numbers[row * COLUMNS + column] - offsets[term]) as f32 * scales[term]
    });
    let real = tensor(&[1, COLUMNS, depth], &Vec::from_iter(real));
    ([quantised, tensor(terms, &scales), zeros], real)
}

#[test]
fn an_lstm_has_one_scale_or_one_for_each_column() {
    for terms in [&[1][..], &[1, COLUMNS]] {
        let ((w, real_w), (r, real_r)) = (gates(5, terms), gates(UNITS, terms));
        let names = "w ws wz r rs rz real_w real_r".split(' ');
        let values = w.into_iter().chain(r).chain([real_w, real_r]);
        let weights = Vec::from_iter(names.zip(values).map(|(name, value)| weight(name, value)));
        let size = [int("hidden_size", UNITS as i64)];
        let nodes = [
            node(
                "com.microsoft.DynamicQuantizeLSTM",
                "x w r _ _ _ _ _ ws wz rs rz",
                "y",
                size.clone(),
            ),
            node("LSTM", "x real_w real_r", "expected", size),
        ];
        let graph = graph([input("x", DType::F32, &[4, -1, 5])], weights, nodes, "y expected");
        let outputs = run(&Model::load_bytes(file(18, graph)).unwrap(), noise(0, &[4, 2, 5]));
        assert_eq!(outputs["y"], outputs["expected"]);
    }
}
