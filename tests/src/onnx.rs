//! ONNX files written message by message, for what a builder wouldn't make.

use std::path::{Path, PathBuf};

use nervure::{DType, Tensor};
pub use nervure_onnx::proto;
use nervure_onnx::proto::kind;
use prost::Message;

/// A node. Names are separated by spaces, and `_` omits one.
pub fn node(
    operator: &str,
    inputs: &str,
    outputs: &str,
    attributes: impl Into<Vec<proto::Attribute>>,
) -> proto::Node {
    let names = |list: &str| {
        list.split_whitespace().map(|name| if name == "_" { "" } else { name }.into()).collect()
    };
    let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
    let (inputs, outputs, attributes) = (names(inputs), names(outputs), attributes.into());
    proto::Node {
        domain: domain.into(),
        operator: operator.into(),
        inputs,
        outputs,
        attributes,
        ..Default::default()
    }
}

/// An integer attribute.
pub fn int(name: &str, value: i64) -> proto::Attribute {
    proto::Attribute { name: name.into(), kind: kind::INT, int: Some(value), ..Default::default() }
}

/// An attribute that lists integers.
pub fn ints(name: &str, values: &[i64]) -> proto::Attribute {
    proto::Attribute {
        name: name.into(),
        kind: kind::INTS,
        ints: values.into(),
        ..Default::default()
    }
}

/// An attribute of text.
pub fn text(name: &str, value: &str) -> proto::Attribute {
    let text = Some(value.into());
    proto::Attribute { name: name.into(), kind: kind::TEXT, text, ..Default::default() }
}

/// An attribute that holds a subgraph.
pub fn body(name: &str, graph: proto::Graph) -> proto::Attribute {
    let graph = Some(graph.encode_to_vec().into());
    proto::Attribute { name: name.into(), kind: kind::GRAPH, graph, ..Default::default() }
}

/// An input. A negative size is named `batch`.
pub fn input(name: &str, dtype: DType, shape: &[i64]) -> proto::Value {
    let dim = |&size: &i64| proto::Dim {
        size: (size >= 0).then_some(size),
        name: (size < 0).then(|| "batch".into()),
    };
    let shape = Some(proto::Shape { dims: shape.iter().map(dim).collect() });
    let tensor = Some(proto::TensorType { element_type: dtype.code() as i32, shape });
    let ty = proto::Type { tensor, ..Default::default() }.encode_to_vec().into();
    proto::Value { name: name.into(), ty, ..Default::default() }
}

/// An initialiser.
pub fn weight(name: &str, value: Tensor) -> proto::Tensor {
    proto::Tensor {
        name: name.into(),
        element_type: value.dtype().code() as i32,
        dims: value.shape().iter().map(|&size| size as i64).collect(),
        raw: Some(value.as_bytes().to_vec().into()),
        ..Default::default()
    }
}

/// A graph, whose outputs' names are separated by spaces.
pub fn graph(
    inputs: impl Into<Vec<proto::Value>>,
    weights: impl Into<Vec<proto::Tensor>>,
    nodes: impl Into<Vec<proto::Node>>,
    outputs: &str,
) -> proto::Graph {
    let outputs = outputs
        .split_whitespace()
        .map(|name| proto::Value { name: name.into(), ..Default::default() })
        .collect();
    proto::Graph {
        inputs: inputs.into(),
        initializers: weights.into(),
        nodes: nodes.into(),
        outputs,
        name: "test".into(),
        ..Default::default()
    }
}

/// A model of a graph.
pub fn model(opset: i64, graph: proto::Graph) -> proto::Model {
    let opsets = vec![proto::Opset { domain: String::new(), version: opset }];
    proto::Model { ir_version: 8, graph: Some(graph), opsets, ..Default::default() }
}

/// The bytes of a model of a graph.
pub fn file(opset: i64, graph: proto::Graph) -> Vec<u8> {
    model(opset, graph).encode_to_vec()
}

/// The inputs or the outputs of one of ONNX's operator tests, by the start of their files' names.
pub fn case_values(folder: &Path, prefix: &str) -> nervure::Result<Vec<Tensor>> {
    let paths = (0..).map(|number| folder.join(format!("{prefix}{number}.pb")));
    let value = |path: PathBuf| match std::fs::read(&path) {
        Ok(bytes) if bytes.is_empty() => Ok(Tensor::absent()),
        Ok(bytes) => nervure_onnx::decode_tensor(&bytes),
        Err(_) => Tensor::sequence(case_values(&path, "")?.iter().map(Tensor::view)),
    };
    paths.take_while(|path| path.exists()).map(value).collect()
}
