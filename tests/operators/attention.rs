//! ONNX Runtime's attention. Equal scores and one-hot values make each result its query's weights.

use nervure::{DType, Model, Tensor};
use nervure_tests::onnx::{file, graph, input, int, node, weight};
use nervure_tests::{run, tensor};

use crate::harness::{apply, assert_near, output, single};

const THIRD: f64 = 1.0 / 3.0;

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::zeros(DType::F32, shape).unwrap()
}

/// Rows of three one-hot steps.
fn steps(rows: usize) -> Tensor {
    tensor(&[rows, 3, 3], &[1f32, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0].repeat(rows))
}

/// Projects to queries and keys of zeros, and to the input itself as the values.
fn projection() -> Tensor {
    Tensor::from_vec(&[3, 9], (0..27).map(|at| f32::from(at % 9 == 6 + at / 9)).collect()).unwrap()
}

fn masked(mask: Tensor) -> Tensor {
    let inputs = [steps(2), projection(), zeros(&[9]), mask];
    apply(17, "com.microsoft.Attention", [int("num_heads", 1)], &inputs)
}

#[test]
fn each_form_of_mask_hides_its_keys() {
    let rows = |first: [f64; 3], second: [f64; 3]| [first.repeat(3), second.repeat(3)].concat();
    let by_lengths = rows([0.5, 0.5, 0.0], [1.0, 0.0, 0.0]);
    assert_near(&masked(tensor(&[2], &[2, 1])), &by_lengths);
    assert_near(&masked(tensor(&[8], &[2, 1, 0, 3, 6, 0, 3, 6])), &by_lengths);
    assert_near(&masked(tensor(&[4], &[3, 2, 1, 1])), &rows([0.0, 0.5, 0.5], [0.0, 1.0, 0.0]));
    assert_near(&masked(tensor(&[1, 1], &[0])), &[THIRD; 18]);
    let triangles = Vec::from_iter((0..32).map(|at| i32::from(at % 4 <= at / 4 % 4)));
    let earlier = [1.0, 0.0, 0.0, 0.5, 0.5, 0.0, THIRD, THIRD, THIRD];
    assert_near(&masked(tensor(&[2, 1, 4, 4], &triangles)), &earlier.repeat(2));
}

#[test]
fn ends_and_starts_suit_an_open_batch() {
    let ports = [input("x", DType::F32, &[-1, 3, 3]), input("mask", DType::I32, &[-1])];
    let attention = node("com.microsoft.Attention", "x w _ mask", "y", [int("num_heads", 1)]);
    let bytes = file(17, graph(ports, [weight("w", projection())], [attention], "y"));
    let model = Model::load_bytes(bytes).unwrap();
    for rows in 1..5 {
        let mask = tensor(&[2 * rows], &[[3].repeat(rows), [1].repeat(rows)].concat());
        assert_near(&run(&model, [&steps(rows), &mask])["y"], &[0.0, 0.5, 0.5].repeat(3 * rows));
    }
}

#[test]
fn the_last_causal_query_sees_every_key() {
    let causal = |queries| {
        let inputs = [zeros(&[1, queries, 3]), zeros(&[1, 3, 3]), steps(1)];
        let attributes = [int("num_heads", 1), int("unidirectional", 1)];
        apply(17, "com.microsoft.MultiHeadAttention", attributes, &inputs)
    };
    assert_near(&causal(1), &[THIRD; 3]);
    assert_near(&causal(2), &[1.0, 0.0, 0.0, THIRD, THIRD, THIRD]);
}

#[test]
fn a_cache_comes_before_the_new_steps() {
    let past = tensor(&[2, 1, 1, 1, 3], &[0f32, 0.0, 0.0, 1.0, 0.0, 0.0]);
    let new = tensor(&[1, 2, 3], &[0f32, 1.0, 0.0, 0.0, 0.0, 1.0]);
    let inputs = [new, projection(), zeros(&[9]), Tensor::default(), past];
    let attributes = [int("num_heads", 1), int("unidirectional", 1)];
    let mut main = single("com.microsoft.Attention", attributes, &inputs);
    assert_near(&output(&file(17, main.clone()), &inputs), &[0.5, 0.5, 0.0, THIRD, THIRD, THIRD]);
    main.nodes[0].outputs = vec!["result".into(), "y".into()];
    let present = [[0.0; 9], [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]].concat();
    assert_near(&output(&file(17, main), &inputs), &present);
}
