//! Sizes that a run computes, or that pass through branches and loops.

use nervure::{DType, Model, Tensor};
use nervure_tests::onnx::{body, file, graph, input, int, node, proto, text, weight};
use nervure_tests::{assert_same_bits, noise, run, tensor};

use crate::allocations;

const MOST: usize = 12;

/// Some nodes, which make `y` from the count `n`, a list `ns` of it, and that many rows `x`.
fn model(nodes: &[proto::Node], count: Option<usize>) -> Model {
    let list = |name, integers: &[i64]| weight(name, tensor(&[integers.len()], integers));
    let mut weights = vec![
        weight("table", noise(0, &[MOST, 6])),
        weight("image", noise(1, &[1, 1, 5, 6])),
        weight("off_on", tensor(&[2], &[-1f32, 3.0])),
        weight("corners", tensor(&[8], &[0f32, 0.0, -0.02, 0.01, 1.0, 1.0, 0.1, 0.07])),
        weight("mask", tensor(&[8], &[false, false, true, true, false, false, true, true])),
        weight("two", Tensor::scalar(2i64)),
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
    Model::load_bytes(file(20, graph(inputs, weights, [&start, nodes].concat(), "y"))).unwrap()
}

fn check(nodes: &[proto::Node]) {
    let (mut session, go) = (model(nodes, None).session(), Tensor::scalar(true));
    session.run([&go, &Tensor::scalar(MOST as f32)]).unwrap();
    for count in [11, 3, 7] {
        let (given, mut outputs) = (Tensor::scalar(count as f32), None);
        let made = allocations(|| outputs = Some(session.run([&go, &given]).unwrap()));
        assert_eq!(made, 0, "{:?}", Vec::from_iter(nodes.iter().map(|own| &own.operator)));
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
    check(&[node("HannWindow", "n", "y", [])]);
    check(&[join("ns ns", "sizes"), node("CenterCropPad", "table sizes", "y", [])]);
    check(&[
        node("Reshape", "x maps", "each", []),
        join("ns frame", "sizes"),
        node("AffineGrid", "each sizes", "y", []),
    ]);
    let cropping =
        [text("mode", "linear"), text("coordinate_transformation_mode", "tf_crop_and_resize")];
    check(&[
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
