//! Files of one node.

use nervure::{Model, Options, Tensor};
use nervure_tests::onnx::proto::{self, kind};
use nervure_tests::onnx::{file, graph, input, node};
use nervure_tests::{numbers, run, same_bits};

/// An attribute that is one float.
pub fn float(name: &str, value: f32) -> proto::Attribute {
    let float = Some(value);
    proto::Attribute { name: name.into(), kind: kind::FLOAT, float, ..Default::default() }
}

/// An attribute that lists floats.
pub fn floats(name: &str, values: &[f32]) -> proto::Attribute {
    let floats = values.into();
    proto::Attribute { name: name.into(), kind: kind::FLOATS, floats, ..Default::default() }
}

/// A graph of one node that gives `y`. A default tensor stands for an input that is omitted.
pub fn single(
    operator: &str,
    attributes: impl Into<Vec<proto::Attribute>>,
    inputs: &[Tensor],
) -> proto::Graph {
    let (mut ports, mut names) = (Vec::new(), String::new());
    for (position, value) in inputs.iter().enumerate() {
        if *value == Tensor::default() {
            names += " _";
            continue;
        }
        let shape = Vec::from_iter(value.shape().iter().map(|&size| size as i64));
        ports.push(input(&format!("x{position}"), value.dtype(), &shape));
        names += &format!(" x{position}");
    }
    graph(ports, [], [node(operator, &names, "y", attributes)], "y")
}

/// The output `y` of a file, which optimising must not change.
#[track_caller]
pub fn output(bytes: &[u8], inputs: &[Tensor]) -> Tensor {
    let given = Vec::from_iter(inputs.iter().filter(|value| **value != Tensor::default()).cloned());
    let of = |model: Model| run(&model, &given[..])["y"].clone();
    let result = of(Model::load_bytes(bytes).unwrap());
    assert!(same_bits(&result, &of(Options::new().optimize(false).load_bytes(bytes).unwrap())));
    result
}

/// What one node gives.
#[track_caller]
pub fn apply(
    opset: i64,
    operator: &str,
    attributes: impl Into<Vec<proto::Attribute>>,
    inputs: &[Tensor],
) -> Tensor {
    output(&file(opset, single(operator, attributes, inputs)), inputs)
}

#[track_caller]
pub fn assert_near(actual: &Tensor, expected: &[f64]) {
    let actual = numbers(actual.view());
    let is_near = |(a, b): (&f64, &f64)| a == b || (a - b).abs() < 1e-5;
    let fits = actual.len() == expected.len() && actual.iter().zip(expected).all(is_near);
    assert!(fits, "{actual:?} isn't {expected:?}");
}
