//! Corner cases of the newest forms.

use nervure::{DType, Tensor};
use nervure_tests::onnx::{body, file, graph, input, int, ints, model, node, proto, text, weight};
use nervure_tests::{noise, numbers, same_bits, tensor};
use prost::Message;

use crate::harness::{apply, assert_near, output, single};

fn cast(value: Tensor, to: DType) -> Tensor {
    apply(17, "Cast", [int("to", to.code())], &[value])
}

#[test]
fn an_omitted_bound_is_the_largest_finite_number() {
    let infinities = tensor(&[2], &[f32::NEG_INFINITY, f32::INFINITY]);
    for (dtype, largest) in
        [(DType::F16, 65504.0), (DType::F32, f32::MAX.into()), (DType::F64, f64::MAX)]
    {
        assert_near(
            &apply(13, "Clip", [], &[cast(infinities.clone(), dtype)]),
            &[-largest, largest],
        );
    }
    // The same holds where a convolution applies it.
    let weights = [weight("w", tensor(&[1, 1, 1], &[1f32])), weight("zero", Tensor::scalar(0f32))];
    let nodes = [node("Conv", "x w", "sums", []), node("Clip", "sums zero", "y", [])];
    let bytes = file(13, graph([input("x", DType::F32, &[1, 1, 2])], weights, nodes, "y"));
    let image = tensor(&[1, 1, 2], &[-1.0, f32::INFINITY]);
    assert_near(&output(&bytes, &[image]), &[0.0, f32::MAX.into()]);
}

#[test]
fn a_scalar_is_clipped_by_lists_of_one() {
    let inputs = [Tensor::scalar(3f32), tensor(&[1], &[1f32]), tensor(&[1], &[2f32])];
    assert_eq!(apply(13, "Clip", [], &inputs), Tensor::scalar(2f32));
}

#[test]
fn a_mean_of_integers_is_exact() {
    let mean = |values: Tensor| apply(17, "ReduceMean", [int("keepdims", 0)], &[values]);
    assert_eq!(mean(tensor(&[2], &[i32::MAX, i32::MAX - 2])), Tensor::scalar(i32::MAX - 1));
    assert_eq!(mean(tensor(&[2], &[i64::MIN, i64::MIN + 3])), Tensor::scalar(i64::MIN + 2));
    assert_eq!(mean(tensor(&[2], &[u64::MAX, u64::MAX - 1])), Tensor::scalar(u64::MAX - 1));
    // Neither the sum nor the count is a byte.
    assert_eq!(mean(tensor(&[300], &[200u8; 300])), Tensor::scalar(200u8));
    assert_eq!(mean(tensor::<i32>(&[0], &[])), Tensor::scalar(0i32));
}

#[test]
fn a_reduction_may_list_an_axis_twice() {
    let matrix = tensor(&[2, 2], &[1f32, 2.0, 3.0, 4.0]);
    assert_near(&apply(11, "ReduceSum", [ints("axes", &[1, -1])], &[matrix]), &[3.0, 7.0]);
}

#[test]
fn a_row_of_no_steps_ends_in_zeros() {
    for (operator, gates, outputs) in [("RNN", 1, "_ y"), ("GRU", 3, "_ y"), ("LSTM", 4, "_ _ y")] {
        let mut inputs =
            vec![noise(0, &[3, 2, 2]), noise(1, &[1, gates, 2]), noise(2, &[1, gates, 1])];
        inputs.extend([Tensor::default(), tensor(&[2], &[0, 2]), noise(3, &[1, 2, 1])]);
        inputs.extend((gates == 4).then(|| noise(4, &[1, 2, 1])));
        let mut main = single(operator, [], &inputs);
        main.nodes[0].outputs = node("", "", outputs, []).outputs;
        let state = numbers(output(&file(17, main), &inputs).view());
        assert!(state[0] == 0.0 && state[1] != 0.0, "{operator} ends in {state:?}");
    }
}

#[test]
fn the_last_of_equal_keys_counts() {
    let table = [ints("keys_int64s", &[1, 2, 1]), ints("values_int64s", &[7, 8, 6])];
    let labels = apply(17, "ai.onnx.ml.LabelEncoder", table, &[tensor(&[3], &[1i64, 2, 3])]);
    assert_eq!(labels, tensor(&[3], &[6i64, 8, -1]));
}

#[test]
fn statistics_may_be_kept_in_f64() {
    // The mean of these isn't an `f32`.
    let (values, ones) = ([16_777_216f32, 16_777_218.0], tensor(&[2], &[1f32; 2]));
    let stash = || int("stash_type", DType::F64.code());
    let layer = apply(17, "LayerNormalization", [stash()], &[tensor(&[2], &values), ones.clone()]);
    assert_eq!(layer.dtype(), DType::F32);
    assert_near(&layer, &[-1.0, 1.0]);
    let inputs = [tensor(&[1, 2, 1], &values), ones.clone(), ones.clone()];
    let group = apply(21, "GroupNormalization", [stash(), int("num_groups", 1)], &inputs);
    assert_near(&group, &[0.0, 2.0]);
    // The squares of these aren't finite as `f32`s.
    let large = tensor(&[2], &[1e30f32, -1e30]);
    assert_near(&apply(23, "RMSNormalization", [stash()], &[large, ones]), &[1.0, -1.0]);
}

#[test]
fn a_list_is_normalised_as_one_channel() {
    let [scale, bias, mean, variance] = [2f32, 1.0, 3.0, 4.0].map(|value| tensor(&[1], &[value]));
    let inputs = [tensor(&[2], &[3f32, 5.0]), scale, bias, mean, variance];
    assert_near(&apply(15, "BatchNormalization", [], &inputs), &[1.0, 3.0]);
}

#[test]
fn weights_may_say_that_they_are_not_prepacked() {
    let attributes = [int("K", 16), int("N", 1), int("block_size", 16), int("weight_prepacked", 0)];
    let inputs =
        [tensor(&[1, 16], &[1f32; 16]), tensor(&[1, 1, 8], &[0x99u8; 8]), tensor(&[1], &[0.5f32])];
    assert_near(&apply(17, "com.microsoft.MatMulNBits", attributes, &inputs), &[8.0]);
}

#[test]
fn a_short_axis_has_one_window() {
    let pool = |operator, counts_padding: Option<i64>, stride| {
        let mut attributes = vec![ints("kernel_shape", &[4]), ints("strides", &[stride])];
        attributes.extend(counts_padding.map(|flag| int("count_include_pad", flag)));
        apply(17, operator, attributes, &[tensor(&[1, 1, 3], &[-1f32, -2.0, -2.0])])
    };
    assert_near(&pool("MaxPool", None, 2), &[-1.0]);
    assert_near(&pool("AveragePool", Some(0), 2), &[-5.0 / 3.0]);
    assert_near(&pool("AveragePool", Some(1), 2), &[-1.25]);
    assert_near(&pool("LpPool", None, 2), &[3.0]);
    assert_near(&pool("MaxPool", None, 1), &[]);
}

#[test]
fn a_quantised_average_counts_the_whole_of_a_last_window() {
    let (scale, zero) = (Tensor::scalar(1f32), Tensor::scalar(0u8));
    let inputs = [tensor(&[1, 1, 3], &[100u8; 3]), scale.clone(), zero.clone(), scale, zero];
    let mut attributes = vec![ints("kernel_shape", &[2]), ints("strides", &[2])];
    attributes.extend([int("ceil_mode", 1), int("count_include_pad", 1)]);
    assert_near(
        &apply(17, "com.microsoft.QLinearAveragePool", attributes, &inputs),
        &[100.0, 50.0],
    );
}

#[test]
fn nan_is_quantised_to_the_lowest_value() {
    let values = || tensor(&[1, 2], &[f32::NAN, -3.0]);
    let whole = [values(), Tensor::scalar(1f32), Tensor::scalar(1i8)];
    let by_axis = [values(), tensor(&[2], &[1f32; 2]), tensor(&[2], &[1i8; 2])];
    for inputs in [whole, by_axis] {
        assert_near(&apply(17, "QuantizeLinear", [], &inputs), &[-128.0, -2.0]);
    }
}

fn resized(attributes: Vec<proto::Attribute>, line: Tensor, size: i64) -> Tensor {
    apply(
        19,
        "Resize",
        attributes,
        &[line, Tensor::default(), Tensor::default(), tensor(&[1], &[size])],
    )
}

#[test]
fn a_tie_that_rounding_has_moved_is_still_a_tie() {
    let pixels = |len: usize| Tensor::from_vec(&[len], (0..len as i32).collect()).unwrap();
    // Doubled, the exact coordinate is `(2 * x + 1) * old / new - 1`.
    for (old, new) in [(14, 1), (20, 6), (26, 1), (26, 7), (14, 19), (14, 31), (18, 21), (20, 26)] {
        for (mode, below_ties) in [("round_prefer_ceil", 0), ("round_prefer_floor", 1)] {
            let nearest = |x: i32| (((2 * x + 1) * old - below_ties) / (2 * new)).min(old - 1);
            let picks = resized(vec![text("nearest_mode", mode)], pixels(old as usize), new.into());
            let expected = Vec::from_iter((0..new).map(nearest));
            assert_eq!(picks.as_slice::<i32>().unwrap(), expected, "{old} to {new} by {mode}");
        }
    }
}

#[test]
fn a_linear_blend_of_integers_is_truncated() {
    let linear = || vec![text("mode", "linear")];
    assert_eq!(resized(linear(), tensor(&[2], &[-7, 0]), 4), tensor(&[4], &[-7, -5, -1, 0]));
    assert_eq!(resized(linear(), tensor(&[3], &[255u8; 3]), 61), tensor(&[61], &[255u8; 61]));
}

#[test]
fn a_real_signal_may_lack_its_last_axis() {
    let stft = |shape: &[usize]| {
        let (hop, len) = (Tensor::scalar(3i64), Tensor::scalar(4i64));
        apply(17, "STFT", [], &[noise(0, shape), hop, Tensor::default(), len])
    };
    assert!(same_bits(&stft(&[2, 10]), &stft(&[2, 10, 1])));
}

#[test]
fn a_subgraph_in_a_function_may_hide_its_inputs() {
    // Each trip adds `step` to a sum that goes by the name of the function's first input.
    let ports = [
        input("i", DType::I64, &[]),
        input("go", DType::Bool, &[]),
        input("start", DType::F32, &[]),
    ];
    let trip = graph(ports, [], [node("Add", "start step", "next", [])], "go next");
    let names = |list: &str| list.split(' ').map(String::from).collect();
    let function = proto::Function {
        domain: "acme".into(),
        name: "Repeat".into(),
        inputs: names("start step trips"),
        outputs: names("result"),
        nodes: vec![
            node("Loop", "trips _ start", "sum", [body("body", trip)]),
            node("Mul", "sum start", "result", []),
        ],
        ..Default::default()
    };
    let (trips, call) = (weight("n", Tensor::scalar(3i64)), node("acme.Repeat", "x x n", "y", []));
    let main = graph([input("x", DType::F32, &[])], [trips], [call], "y");
    let bytes = proto::Model { functions: vec![function], ..model(17, main) }.encode_to_vec();
    assert_near(&output(&bytes, &[Tensor::scalar(2f32)]), &[16.0]);
}

#[test]
fn matrices_of_any_size_are_transposed() {
    for (rows, columns) in (3..23).flat_map(|rows| [4, 7, 16, 33].map(|columns| (rows, columns))) {
        let count = rows * columns;
        let matrices = tensor(&[2, rows, columns], &Vec::from_iter(0..2 * count as i32));
        let source = |at: usize| at / count * count + at % rows * columns + at % count / rows;
        let expected = Vec::from_iter((0..2 * count).map(|at| source(at) as i32));
        let transposed = apply(13, "Transpose", [ints("perm", &[0, 2, 1])], &[matrices]);
        assert_eq!(transposed, tensor(&[2, columns, rows], &expected));
    }
}

#[test]
fn an_index_that_is_repeated_along_a_row_moves_the_row() {
    let (table, updates) = (noise(0, &[4, 3]), noise(1, &[5, 3]));
    let places = [2i64, -1, 2, 0, 3];
    let repeated = tensor(&[5, 3], places.map(|place| [place; 3]).as_flattened());
    let result = |indices: Tensor, last: proto::Node| {
        let shape = Vec::from_iter(indices.shape().iter().map(|&size| size as i64));
        let inputs = [input("i", DType::I64, &shape), input("x", DType::F32, &[4, 3])];
        let weights = [weight("shape", tensor(&[2], &[5i64, 3])), weight("new", updates.clone())];
        let nodes = [node("Expand", "i shape", "all", []), last];
        output(&file(18, graph(inputs, weights, nodes, "y")), &[indices, table.clone()])
    };
    let scatter = |how| node("ScatterElements", "x all new", "y", [text("reduction", how)]);
    for last in [scatter("add"), scatter("max"), node("GatherElements", "x all", "y", [])] {
        assert_eq!(result(tensor(&[5, 1], &places), last.clone()), result(repeated.clone(), last));
    }
}
