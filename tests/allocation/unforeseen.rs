//! Sizes that a run computes, or that pass through branches and loops.

use nervure::{DType, Model, Tensor};
use nervure_tests::onnx::{body, file, graph, input, int, ints, node, proto, text, weight};
use nervure_tests::{assert_same_bits, noise, run, tensor};

use crate::allocations;

const MOST: usize = 12;

/// A model in which `nodes` compute `y` from a count `n`, the same as a list `ns`, and that many
/// rows `x`.
fn model(nodes: &[proto::Node], count: Option<usize>) -> Model {
    let list = |name, integers: &[i64]| weight(name, tensor(&[integers.len()], integers));
    let mut weights = vec![
        weight("table", noise(0, &[MOST, 6])),
        weight("image", noise(1, &[1, 1, 5, 6])),
        weight("off_on", tensor(&[2], &[-1f32, 3.0])),
        weight("corners", tensor(&[8], &[0f32, 0.0, -0.02, 0.01, 1.0, 1.0, 0.1, 0.07])),
        weight("mask", tensor(&[8], &[false, false, true, true, false, false, true, true])),
        weight("two", Tensor::scalar(2i64)),
        weight("three", Tensor::scalar(3i64)),
        weight("four", Tensor::scalar(4i64)),
        weight("seven", Tensor::scalar(7i64)),
        weight("square", noise(2, &[1, 1, 16, 16])),
        weight("kernel", noise(3, &[1, 1, 2, 2])),
        weight("taps", noise(4, &[1, 4, 1])),
        weight("lone_unit", noise(5, &[1, 1, 6])),
        weight("lone_weight", noise(6, &[1, 1, 1])),
        weight("low", Tensor::scalar(0f32)),
        weight("words", tensor(&[MOST], &Vec::from_iter((0..MOST as u8).map(|i| i * 23)))),
        weight("ids", tensor(&[MOST], &Vec::from_iter((0..MOST as i64).map(|i| 50 + i % 3)))),
        weight("code_table", tensor(&[3, MOST], &Vec::from_iter(1..=3 * MOST as u8))),
        weight("step", Tensor::scalar(0.5f32)),
        weight("none", Tensor::scalar(0i64)),
        list("signal", &[1, -1, 1]),
        list("flat", &[-1]),
        weight("ids_at", tensor(&[MOST], &Vec::from_iter(0..MOST as i64))),
        list("four_list", &[4]),
        list("window", &[2, 2]),
        weight("twice", tensor(&[2, 1], &[1i64, 1])),
        list("corner_axes", &[0, 1]),
        list("corner", &[0, 0]),
        list("sides", &[2, 3]),
        list("steps", &[2]),
        list("most", &[MOST as i64]),
        list("first", &[0]),
        list("one", &[1]),
        list("places", &[0, -1, 2, 11]),
        list("frame", &[1, 4, 5]),
        list("crop", &[1, 1, 4, 5]),
        list("maps", &[-1, 2, 3]),
    ];
    let mut inputs = vec![input("go", DType::Bool, &[])];
    let counting = match count {
        Some(count) => {
            weights.push(weight("given", Tensor::scalar(count as i64)));
            node("Identity", "given", "n", [])
        }
        None => {
            inputs.push(input("given", DType::F32, &[]));
            node("Cast", "given", "n", [int("to", DType::I64.code())])
        }
    };
    let start = [
        counting,
        node("Unsqueeze", "n first", "ns", []),
        node("Slice", "table first ns", "x", []),
    ];
    Model::load_bytes(file(23, graph(inputs, weights, [&start, nodes].concat(), "y"))).unwrap()
}

fn check(nodes: &[proto::Node]) {
    check_after(MOST, &[11, 3, 7], nodes);
}

fn check_after(first: usize, counts: &[usize], nodes: &[proto::Node]) {
    compare(first, counts, nodes, false);
}

/// For nodes that pin the count, and so may allocate. Only their results are checked.
fn check_pinned(nodes: &[proto::Node]) {
    compare(MOST, &[11, 3, 7], nodes, true);
}

fn compare(first: usize, counts: &[usize], nodes: &[proto::Node], may_pin: bool) {
    let (mut session, go) = (model(nodes, None).session(), Tensor::scalar(true));
    session.run([&go, &Tensor::scalar(first as f32)]).unwrap();
    for &count in counts {
        let (given, mut outputs) = (Tensor::scalar(count as f32), None);
        let made = allocations(|| outputs = Some(session.run([&go, &given]).unwrap()));
        let operators = Vec::from_iter(nodes.iter().map(|node| node.operator.as_str()));
        assert!(made == 0 || may_pin, "{operators:?}");
        assert_same_bits(outputs.unwrap(), &run(&model(nodes, Some(count)), &go), count);
    }
}

pub fn computed_sizes_allocate_nothing() {
    let join = |inputs, output| node("Concat", inputs, output, [int("axis", 0)]);
    check(&[
        node("Sub", "ns one", "rest", []),
        join("one rest", "sizes"),
        node("Split", "x sizes", "a b", []),
        join("b a", "y"),
    ]);
    check(&[node("OneHot", "places n off_on", "y", [int("axis", 0)])]);
    check(&[
        node("Concat", "ns most", "sides_now", [int("axis", 0)]),
        node("Mul", "ns most", "count", []),
        node("Concat", "one four_list count", "shape", [int("axis", 0)]),
        node("Expand", "taps shape", "columns", []),
        node("Col2Im", "columns sides_now window", "y", [ints("pads", &[1, 1, 0, 0])]),
    ]);
    check_pinned(&[node("HannWindow", "n", "y", [])]);
    let count_as = |dtype: DType, output| node("Cast", "n", output, [int("to", dtype.code())]);
    check_pinned(&[
        count_as(DType::F32, "edge"),
        node("MelWeightMatrix", "n n seven low edge", "y", []),
    ]);
    check_pinned(&[
        node("Reshape", "table signal", "points", []),
        node("STFT", "points seven _ n", "y", [int("onesided", 0)]),
    ]);
    check_pinned(&[
        node("Mul", "ns four_list", "count", []),
        node("Slice", "words first ns", "some", []),
        node("Unpack", "some count", "y", [int("bits", 2)]),
    ]);
    check_pinned(&[node("Mod", "ns steps", "axis", []), node("Unsqueeze", "x axis", "y", [])]);
    check(&[
        node("Unsqueeze", "x one", "sequence", []),
        node("Cast", "steps", "lengths", [int("to", DType::I32.code())]),
        node(
            "RNN",
            "sequence lone_unit lone_weight _ lengths",
            "y",
            [text("direction", "reverse")],
        ),
    ]);
    check(&[join("ns ns", "sizes"), node("CenterCropPad", "table sizes", "y", [])]);
    check(&[
        node("Reshape", "x maps", "each", []),
        join("ns frame", "sizes"),
        node("AffineGrid", "each sizes", "y", []),
    ]);
    let cropping =
        [text("mode", "linear"), text("coordinate_transformation_mode", "tf_crop_and_resize")];
    check_pinned(&[
        node("CastLike", "n corners", "times", []),
        node("Mul", "corners times", "scaled", []),
        node("Where", "mask scaled corners", "region", []),
        node("Resize", "image region _ crop", "y", cropping),
    ]);
}

pub fn sizes_vary_through_control_flow() {
    let across = |input, output| node("Softmax", input, output, [int("axis", 0)]);
    let branch = |nodes: &[proto::Node]| {
        let otherwise = body("else_branch", graph([], [], [node("Neg", "table", "e", [])], "e"));
        node("If", "go", "chosen", [body("then_branch", graph([], [], nodes, "t")), otherwise])
    };
    check(&[branch(&[across("x", "t")]), across("chosen", "y")]);
    check(&[branch(&[node("Slice", "table first ns", "t", [])]), across("chosen", "y")]);

    let fed = |carried| [input("i", DType::I64, &[]), input("on", DType::Bool, &[]), carried];
    let trip = || {
        let nodes = [across("old", "new"), node("Cast", "i", "each", [int("to", 1)])];
        [body("body", graph(fed(input("old", DType::F32, &[-1, 6])), [], nodes, "on new each"))]
    };
    check(&[node("Loop", "two _ x", "last all", trip()), across("last", "y")]);
    check(&[node("Loop", "n _ table", "last all", trip()), across("all", "y")]);
}

pub fn values_that_a_loop_lengthens_allocate_nothing() {
    let fed = |dims| {
        [input("i", DType::I64, &[]), input("on", DType::Bool, &[]), input("old", DType::F32, dims)]
    };
    let trips = |start: &str, dims, nodes: &[proto::Node]| {
        let body = body("body", graph(fed(dims), [], nodes, "on new"));
        // More trips than a model keeps signatures.
        [
            node("Mul", "n seven", "many", []),
            node("Loop", &format!("many _ {start}"), "last", [body]),
            node("Softmax", "last", "y", [int("axis", 0)]),
        ]
    };
    let appending = [
        node("Softmax", "old", "shares", [int("axis", 0)]),
        node("ReduceMax", "shares first", "row", []),
        node("Concat", "old row", "new", [int("axis", 0)]),
    ];
    check(&trips("table", &[-1, 6], &appending));
    let decoding = [
        node("ReduceMean", "old steps", "step", []),
        node("Attention", "step step step _ old old", "attended keys", [int("is_causal", 1)]),
        node("Add", "keys attended", "sum", []),
        node("Tanh", "sum", "new", []),
    ];
    check(&trips("image", &[1, 1, -1, 6], &decoding));
}

pub fn sizes_are_tied_only_where_they_must_be() {
    let cut = |sizes, output| node("Slice", &format!("square corner {sizes} sides"), output, []);
    let oblong = node("Concat", "ns most", "oblong", [int("axis", 0)]);
    let strided = || [ints("strides", &[2, 2])];
    let ways = [
        // The sides are equal in the first run alone.
        vec![node("Conv", "part kernel", "y", [])],
        vec![
            node("Transpose", "part", "turned", [ints("perm", &[0, 1, 3, 2])]),
            node("MatMul", "part turned", "y", []),
        ],
    ];
    for nodes in ways {
        check(&[&[oblong.clone(), cut("oblong", "part")], &nodes[..]].concat());
    }
    // A skip connection needs its sides to be multiples of the strides.
    check(&[
        node("Div", "ns three", "third", []),
        node("Mul", "third four", "side", []),
        node("Concat", "side side", "even", [int("axis", 0)]),
        cut("even", "part"),
        node("Conv", "part kernel", "half", strided()),
        node("Conv", "half kernel", "quarter", strided()),
        node("ConvTranspose", "quarter kernel", "back", strided()),
        node("Add", "half back", "merged", []),
        node("ConvTranspose", "merged kernel", "whole", strided()),
        node("Add", "part whole", "y", []),
    ]);
}

pub fn counts_that_were_alike_may_part() {
    let join = |inputs, output| node("Concat", inputs, output, [int("axis", 0)]);
    check(&[
        join("x table", "both"),
        join("ns most", "sizes"),
        node("Split", "both sizes", "a b", []),
        node("Tanh", "a", "c", []),
        node("Neg", "b", "d", []),
        join("c d", "y"),
    ]);
}

pub fn one_row_makes_room_for_none() {
    let picked = [
        node("Less", "ids_at ns", "kept", []),
        node("Compress", "table kept", "rows", [int("axis", 0)]),
    ];
    let with = |nodes: &[proto::Node]| check_after(1, &[0, 1, 0], &[&picked, nodes].concat());
    with(&[node("Softmax", "rows", "y", [int("axis", 0)])]);
    with(&[
        node("Softmax", "rows", "shares", [int("axis", 0)]),
        node("Reshape", "shares flat", "y", []),
    ]);
}

pub fn fused_quantised_steps_allocate_nothing() {
    check(&[
        node("Slice", "code_table first ns one", "codes", []),
        node("DequantizeLinear", "codes step", "real", []),
        node("Reshape", "real flat", "line", []),
        node("QuantizeLinear", "line step", "again", []),
        node("Cast", "again", "scores", [int("to", DType::F32.code())]),
        node("CumSum", "scores none", "y", []),
    ]);
}

pub fn remapped_ids_allocate_nothing() {
    let encoding = [
        ints("keys_int64s", &[50, 51, 52]),
        ints("values_int64s", &[2, 0, 1]),
        int("default_int64", 99),
    ];
    check(&[
        node("Slice", "ids first ns", "some", []),
        node("ai.onnx.ml.LabelEncoder", "some", "places_now", encoding),
        node("Gather", "table places_now", "rows", []),
        node("Softmax", "rows", "y", [int("axis", 0)]),
    ]);
}

pub fn caches_of_any_length_allocate_nothing() {
    let cached = |rest: &[proto::Node]| {
        let start = [
            node("Unsqueeze", "x corner_axes", "past", []),
            node("Unsqueeze", "table first", "new", []),
            node("Add", "ns most", "total", []),
            node("Concat", "one total", "shape", [int("axis", 0)]),
            node("Concat", "x table", "all", [int("axis", 0)]),
            node("ReduceSum", "all one", "sums", []),
            node("Reshape", "sums shape", "bias", []),
        ];
        check(&[&start, rest].concat());
    };
    let heads = || [int("num_heads", 1), int("unidirectional", 1)];
    let attention =
        |inputs, outputs| node("com.microsoft.MultiHeadAttention", inputs, outputs, heads());
    cached(&[attention("new new new _ _ _ past past", "result y")]);
    cached(&[
        node("Cast", "bias", "flags", [int("to", DType::I32.code())]),
        attention("new new new _ flags _ past past", "y"),
    ]);
    let heads = [int("q_num_heads", 1), int("kv_num_heads", 1), int("is_causal", 1)];
    cached(&[node("Attention", "new new new bias past past", "y", heads)]);
}

/// A loop's body has no types ahead of a run, so no pass has widened its operators.
pub fn halves_of_unknown_rank_are_summed_in_f32() {
    let fed = [
        input("i", DType::I64, &[]),
        input("on", DType::Bool, &[]),
        input("old", DType::F16, &[-1, 6]),
    ];
    let scatter = [node("ScatterND", "old twice halves", "new", [text("reduction", "add")])];
    let cast = |input, output| node("Cast", input, output, [int("to", DType::F16.code())]);
    check(&[
        cast("x", "start"),
        node("Slice", "table first steps", "pair", []),
        cast("pair", "halves"),
        node("Loop", "two _ start", "y", [body("body", graph(fed, [], scatter, "on new"))]),
    ]);
}
