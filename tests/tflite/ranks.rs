//! Tensors whose rank the file doesn't give.

use nervure::{DType, Model, Tensor};
use nervure_tests::tflite::{Field, File, Subgraph, code};
use nervure_tests::{assert_refused, run, tensor};

use crate::{floats, load};

const HAS_RANK: usize = 8;

/// Gives the negated first row of `x`, and its second row as it is.
fn select_rows(file: &mut File, negated: i32, x: i32) {
    let rows = file.constant("", &tensor(&[2], &[true, false]));
    let y = file.output("y", DType::F32, &[]);
    file.set(rows, HAS_RANK, Field::Number(1));
    file.operator(code::SELECT, &[rows, negated, x], &[y]);
}

#[test]
fn a_rank_is_followed_through_a_branch() {
    let mut file = File::default();
    let (x, flag) = (file.input("x", DType::F32, &[2, 2]), file.input("flag", DType::Bool, &[1]));
    let negated = file.tensor("", DType::F32, &[]);
    file.operator(code::IF, &[flag, x], &[negated]);
    file.options(92, [0, 1].map(|slot| (slot, Field::Number(1))).into());
    select_rows(&mut file, negated, x);
    file.subgraphs.push(Subgraph::default());
    let (a, b) = (file.input("a", DType::F32, &[]), file.output("b", DType::F32, &[]));
    file.operator(code::NEG, &[a], &[b]);

    let inputs = [&tensor(&[2, 2], &[1f32, 2.0, 3.0, 4.0]), &tensor(&[1], &[true])];
    assert_eq!(floats(&mut load(&file).session(), inputs), [-1.0, -2.0, 3.0, 4.0]);
}

#[test]
fn an_input_takes_any_rank_only_where_the_file_marks_ranks() {
    let mut file = File::default();
    let (x, negated) = (file.input("x", DType::F32, &[]), file.tensor("", DType::F32, &[]));
    file.operator(code::NEG, &[x], &[negated]);
    assert_eq!(load(&file).inputs()[0].shape(), Some(&[][..]));

    select_rows(&mut file, negated, x);
    let model = load(&file);
    assert_eq!(model.inputs()[0].shape(), None);
    for shape in [&[2, 2][..], &[2, 1, 2]] {
        let y = &run(&model, tensor(shape, &[1f32, 2.0, 3.0, 4.0]))[0];
        assert_eq!(*y, tensor(shape, &[-1f32, -2.0, 3.0, 4.0]));
    }
}

#[test]
fn what_needs_an_unknown_rank_is_refused() {
    let mut file = File::default();
    let (x, y) = (file.input("x", DType::I32, &[]), file.output("y", DType::I32, &[]));
    let [depth, on, off] = [3, 1, 0].map(|value| file.constant("", &Tensor::scalar(value)));
    file.set(depth, HAS_RANK, Field::Number(1));
    file.operator(code::ONE_HOT, &[x, depth, on, off], &[y]);
    assert_refused(Model::load_bytes(file.bytes()), "ONE_HOT on a tensor whose rank isn't known");
}
