//! What `inspect` reports, as JSON. The text form is made from it.

use nervure::graph::{
    Attribute, Constant, Declared, FileIndex, Graph, OpId, Origin, Recipe, Storage, Subgraph,
    Survey, TensorId, Terminal, Unsupported,
};
use nervure::{Dim, Options, Quantisation, Result, Tensor};
use serde_json::{Map, Value, json};

use super::cost::{multiply_adds, total_multiply_adds};
use crate::command::sizes::axis_name;
use crate::elements::{elements, summary};
use crate::facts::{declared_type, index_in_file};

/// Sizes to try for an input's first and later open axes if 1 fails, as it may for an image or a
/// signal.
const OPEN_SIZES: [[usize; 2]; 3] = [[1, 256], [256, 256], [1, 4096]];

/// How many of a tensor's elements are listed, unless it is asked for by name.
const LISTED: usize = 16;

pub fn model(graph: &Graph, subgraphs: Vec<Value>) -> Value {
    let mut report = json!({ "name": graph.main().model_name() });
    match survey(graph) {
        Ok((shapes, survey)) => {
            let Survey { arena_bytes, row_obstacle, data_dependent_node, pinned_axes, .. } = survey;
            report["open_axes"] = open_axes(graph, &pinned_axes).into();
            report["runs"] = true.into();
            report["planned_for"] = json!(shapes);
            report["arena_bytes"] = json!(arena_bytes);
            report["allocation_free"] = data_dependent_node.is_none().into();
            report["allocation_obstacle"] = json!(data_dependent_node);
            report["rows_independent"] = row_obstacle.is_none().into();
            report["row_obstacle"] = json!(row_obstacle);
        }
        // An error about the inputs' shapes leaves open whether the model runs on others.
        Err(error) => {
            let is_certain = error.kind() != nervure::ErrorKind::InvalidInput;
            report["runs"] = is_certain.then_some(false).into();
            report["refusal"] = error.to_string().into();
        }
    }
    report["subgraphs"] = subgraphs.into();
    report
}

fn survey(graph: &Graph) -> Result<(Vec<Vec<usize>>, Survey)> {
    let with = |shape: &dyn Fn(&Terminal) -> Vec<usize>| {
        let shapes = Vec::from_iter(graph.main().inputs().iter().map(shape));
        Options::new().survey(graph, &shapes).map(|survey| (shapes, survey))
    };
    let at = |sizes| with(&|input| shape_at(input, sizes));
    let first_token =
        || with(&|input| empty_cache(graph, input).unwrap_or_else(|| shape_at(input, [1, 1]))).ok();
    at([1, 1]).or_else(|first| {
        first_token()
            .or_else(|| OPEN_SIZES.into_iter().find_map(|sizes| at(sizes).ok()))
            .ok_or(first)
    })
}

/// An input's shape, with these sizes for its first and its later open axes.
fn shape_at(input: &Terminal, [first, later]: [usize; 2]) -> Vec<usize> {
    let (mut open, dims) = (std::iter::once(first), input.declared.dims.iter().flatten());
    dims.map(|dim| dim.known().or_else(|| open.next()).unwrap_or(later)).collect()
}

/// The shape of an input as an empty cache, if an operator makes an output of the same rank from it. That
/// output may fix a size that the input leaves open.
fn empty_cache(graph: &Graph, input: &Terminal) -> Option<Vec<usize>> {
    let mut shape = shape_at(input, [1, 0]);
    let results =
        graph.uses(input.tensor).readers().flat_map(|(op, _)| graph.outputs(op).iter().flatten());
    let mut outputs = results.filter(|&&tensor| graph.uses(tensor).is_output());
    let dims = outputs.find_map(|&tensor| {
        graph.declaration(tensor).dims.filter(|dims| dims.len() == shape.len())
    })?;
    for (size, dim) in shape.iter_mut().zip(dims).filter(|(size, _)| **size == 0) {
        *size = dim.known().unwrap_or(0);
    }
    Some(shape)
}

/// Each open axis of the inputs, with the node that pins it unless it is free.
fn open_axes(graph: &Graph, pinned: &[(usize, usize, String)]) -> Vec<Value> {
    let of_input = |(port, input): (usize, &Terminal)| {
        let name = input.names.first().map_or("", |name| name);
        let axes = input.declared.dims.iter().flatten().enumerate();
        Vec::from_iter(axes.filter(|(_, dim)| dim.known().is_none()).map(|(axis, dim)| {
            let node = pinned.iter().find_map(|(p, a, node)| ((*p, *a) == (port, axis)).then_some(node));
            json!({ "input": name, "axis": axis, "name": axis_name(name, axis, dim), "pinned_by": node })
        }))
    };
    graph.main().inputs().iter().enumerate().flat_map(of_input).collect()
}

pub fn subgraph(
    graph: &Graph,
    subgraph: &Subgraph,
    operators: Option<Vec<OpId>>,
    tensors: Option<Vec<TensorId>>,
    reads_values: bool,
) -> Result<Value> {
    let id = graph.subgraphs()[subgraph.index()];
    let counts = graph.operators_by_type(id).into_iter().map(|(name, ops)| (name, ops.len()));
    let in_file = || subgraph.tensors().filter(|&tensor| graph.get::<FileIndex>(tensor).is_some());
    let constants = || in_file().filter_map(|tensor| graph.get::<Constant>(tensor));
    let mut report = json!({
        "index": subgraph.index(),
        "name": subgraph.name(),
        "inputs": ports(graph, subgraph.inputs()),
        "outputs": ports(graph, subgraph.outputs()),
        "operator_count": subgraph.operators().len(),
        "operators_by_type": counts.collect::<Value>(),
        "parameters": constants().map(|constant| constant.shape().iter().product::<usize>()).sum::<usize>(),
        "multiply_adds": total_multiply_adds(graph, subgraph.operators()),
        "constant_bytes": constants().map(Constant::bytes).sum::<usize>(),
    });
    if subgraph.index() == 0 {
        report["optional_inputs"] =
            graph.overridable().map(|(tensor, _)| named(graph, tensor)).collect();
    }
    if let Some(operators) = operators {
        report["operators"] = operators.into_iter().map(|op| operator(graph, op)).collect();
    }
    if let Some(tensors) = tensors {
        report["tensors"] =
            tensors.into_iter().map(|id| tensor(graph, id, reads_values)).collect::<Result<_>>()?;
    }
    Ok(report)
}

pub fn ports(graph: &Graph, ports: &[Terminal]) -> Value {
    let port = |port: &Terminal| {
        let mut report = typed(graph, port.tensor, port.names.first().map(|name| &**name));
        if port.names.len() > 1 {
            report["aliases"] = port.names[1..].iter().map(|name| &**name).collect();
        }
        if port.variable.is_some() {
            report["variable"] = true.into();
        }
        report
    };
    ports.iter().map(port).collect()
}

fn typed(graph: &Graph, tensor: TensorId, name: Option<&str>) -> Value {
    let Declared { dtype, dims, .. } = graph.declaration(tensor);
    let dim = |dim: &Dim| match dim {
        Dim::Known(size) => json!(size),
        Dim::Named { name, factor: 1, .. } => json!(**name),
        Dim::Unknown => Value::Null,
        _ => json!(dim.to_string()),
    };
    let mut report = json!({
        "name": name,
        "type": declared_type(graph, tensor),
        "dtype": dtype.map(|dtype| dtype.to_string()),
        "shape": dims.map(|dims| dims.iter().map(dim).collect::<Value>()),
    });
    if let Some(Quantisation { scales, zero_points, axis, .. }) = graph.get(tensor) {
        let scales = attribute(&scales[..].into());
        report["quantisation"] =
            json!({ "scales": scales, "zero_points": **zero_points, "axis": axis });
    }
    report
}

pub fn named(graph: &Graph, tensor: TensorId) -> Value {
    typed(graph, tensor, graph.names(tensor).first().map(|name| &**name))
}

pub fn attributes<'a>(all: impl Iterator<Item = (&'a str, &'a Attribute)>) -> Map<String, Value> {
    all.map(|(name, value)| (name.to_owned(), attribute(value))).collect()
}

fn operator(graph: &Graph, op: OpId) -> Value {
    let recipe = graph.get::<Recipe>(op);
    let mut attributes = attributes(recipe.iter().flat_map(|recipe| recipe.attributes().iter()));
    for body in graph.bodies(op) {
        attributes.insert(body.attribute.to_string(), json!({ "subgraph": body.subgraph }));
    }
    // An input that the file has as an attribute is shown there.
    let operands = |tensors: &[Option<TensorId>]| -> Value {
        let is_in_file = |tensor| index_in_file(graph, tensor).is_some();
        let in_file = tensors.iter().filter(|tensor| tensor.is_none_or(is_in_file));
        in_file.map(|tensor| tensor.map(|tensor| named(graph, tensor))).collect()
    };
    json!({
        "index": index_in_file(graph, op),
        "name": graph.get::<Origin>(op).and_then(|origin| origin.first()).map(|node| &*node.name),
        "type": graph.type_name(op),
        "supported": graph.get::<Unsupported>(op).is_none(),
        "attributes": attributes,
        "inputs": operands(graph.inputs(op)),
        "outputs": operands(graph.outputs(op)),
        "multiply_adds": multiply_adds(graph, op),
    })
}

fn attribute(value: &Attribute) -> Value {
    let float = |&value: &f32| crate::elements::Scalar::Single(value).to_json();
    match value {
        Attribute::Int(int) => json!(int),
        Attribute::Float(value) => float(value),
        Attribute::Text(text) => json!(text),
        Attribute::Ints(ints) => json!(ints),
        Attribute::Floats(floats) => floats.iter().map(float).collect(),
        Attribute::Texts(texts) => json!(texts),
        Attribute::Tensor(tensor) => {
            json!({ "type": crate::elements::type_text(tensor.view()), "values": values(tensor, usize::MAX) })
        }
        _ => Value::Null,
    }
}

fn values(tensor: &Tensor, most: usize) -> Value {
    elements(tensor.view()).take(most).map(|element| element.to_json()).collect()
}

fn tensor(graph: &Graph, tensor: TensorId, reads_values: bool) -> Result<Value> {
    let (mut report, uses) = (named(graph, tensor), graph.uses(tensor));
    let index = |op| index_in_file(graph, op);
    report["index"] = json!(index_in_file(graph, tensor));
    report["producer"] = json!(uses.producer().and_then(index));
    let mut readers = Vec::from_iter(uses.readers().filter_map(|(op, _)| index(op)));
    readers.dedup();
    report["readers"] = readers.into();
    if let Some(Storage { type_name, buffer, bytes, is_sparse, is_variable, .. }) =
        graph.get(tensor)
    {
        report["storage"] = json!({
            "type": type_name, "buffer": buffer, "bytes": bytes, "sparse": is_sparse, "variable": is_variable,
        });
    }
    report["input"] = uses.is_input().into();
    let constant = graph.get::<Constant>(tensor);
    report["constant"] = constant.is_some().into();
    if constant.is_some_and(|constant| reads_values || !constant.is_deferred()) {
        let value = graph.value(tensor)?;
        report["summary"] = summary(&value).into();
        report["values"] = values(&value, if reads_values { usize::MAX } else { LISTED });
    }
    Ok(report)
}
