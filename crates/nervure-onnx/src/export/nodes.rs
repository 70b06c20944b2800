//! Converts an operator to standard ONNX nodes.

use nervure_graph::{
    Attributes, Constant, Graph, OpId, REMAP, Recipe, TensorId, TensorType, Unsupported,
};
use nervure_tensor::{DType, Result, Tensor, bail, error};

use super::legacy::decompose;
use super::opsets::ML_DOMAIN;
use crate::adapt::{NodeForm, Operand};

/// One ONNX node. An operator's last node has that operator's outputs, and each other node has one.
pub struct Written {
    pub domain: String,
    pub operator: String,
    pub attributes: Attributes,
    pub inputs: Vec<Source>,
}

pub enum Source {
    Omitted,
    Tensor(TensorId),
    Value(Tensor),
    /// The output of an earlier node of the same operator.
    Node(usize),
}

pub fn standard(
    operator: &str,
    attributes: Attributes,
    inputs: impl IntoIterator<Item = Source>,
) -> Written {
    let inputs = inputs.into_iter().collect();
    Written { domain: String::new(), operator: operator.into(), attributes, inputs }
}

pub fn sources(inputs: &[Option<TensorId>]) -> impl Iterator<Item = Source> {
    inputs.iter().map(|input| input.map_or(Source::Omitted, Source::Tensor))
}

/// A node's inputs, without those that its subgraphs capture.
fn explicit_inputs(graph: &Graph, op: OpId) -> &[Option<TensorId>] {
    let inputs = graph.inputs(op);
    &inputs[..graph.bodies(op).first().map_or(inputs.len(), |body| body.captures.start)]
}

/// The newest form of a node from a file, if it is read as one of `opset`.
fn adapted_from(graph: &Graph, op: OpId, recipe: &Recipe, opset: i64) -> Option<NodeForm> {
    let dialect = recipe
        .dialect()
        .filter(|_| recipe.domain().is_empty() && graph.get::<Unsupported>(op).is_none())?;
    let (attributes, outputs) = (recipe.attributes().clone(), graph.outputs(op).len());
    NodeForm::new(recipe.key(), attributes, dialect.inputs, outputs).adapted(opset).ok()
}

fn adapted(graph: &Graph, op: OpId, recipe: &Recipe) -> Option<NodeForm> {
    adapted_from(graph, op, recipe, recipe.dialect()?.opset)
}

/// Whether a node as its file had it means the same in `target`, for which its newest form may be
/// too new.
fn means_the_same(graph: &Graph, op: OpId, recipe: &Recipe, original: i64, target: i64) -> bool {
    let newest =
        |opset| adapted_from(graph, op, recipe, opset).filter(|node| node.key == recipe.key());
    original == target
        || newest(original)
            .zip(newest(target))
            .is_some_and(|(a, b)| (a.attributes, a.inputs) == (b.attributes, b.inputs))
}

/// The inputs that a node of the default domain had in its file, unless an edit has changed one
/// that was an attribute there.
pub fn original_inputs(graph: &Graph, op: OpId) -> Option<Vec<Option<TensorId>>> {
    let (recipe, inputs) = (graph.get::<Recipe>(op)?, explicit_inputs(graph, op));
    let Some(node) = adapted(graph, op, recipe) else { return Some(inputs.to_vec()) };
    let mut original = vec![None; recipe.dialect()?.inputs];
    for (operand, &input) in node.inputs.iter().zip(inputs) {
        match operand {
            Operand::Omitted => {}
            Operand::Given(position) => original[*position] = input,
            Operand::Value(value) => {
                let held =
                    graph.get::<Constant>(input?).filter(|constant| !constant.is_deferred())?;
                (*held.value().ok()? == *value).then_some(())?;
            }
        }
    }
    Some(original)
}

/// The nodes for an operator, in a model of `opset`.
pub fn to_nodes(graph: &Graph, op: OpId, opset: i64) -> Result<Vec<Written>> {
    let recipe = graph.current_recipe(op).ok_or_else(|| match graph.get(op) {
        _ if graph.get::<Recipe>(op).is_some() => error!(
            InvalidInput,
            "it was changed through the world, which saving can't follow: use `Builder::replace_operator` instead"
        ),
        Some(Unsupported { reason: Some(reason), .. }) => {
            error!(Unsupported, "it has no ONNX form {reason}")
        }
        Some(_) => error!(Unsupported, "it has no ONNX form"),
        None => error!(Unsupported, "it wasn't made through a registry, so it has no ONNX form"),
    })?;
    let (inputs, attributes) = (explicit_inputs(graph, op), recipe.attributes().clone());
    let dialect = match recipe.dialect() {
        _ if recipe.key() == REMAP => return remap(attributes, inputs),
        Some(dialect) if recipe.domain().is_empty() => dialect,
        _ => {
            if let Some(nodes) = decompose(graph, op, recipe.key(), &attributes, inputs)? {
                return Ok(nodes);
            }
            return Ok(vec![Written {
                domain: recipe.domain().into(),
                ..standard(recipe.operator(), attributes, sources(inputs))
            }]);
        }
    };
    let original = original_inputs(graph, op);
    if (dialect.opset != opset || original.is_none())
        && let Some(node) = adapted(graph, op, recipe)
        && let Some(nodes) = decompose(graph, op, &node.key, &node.attributes, inputs)?
    {
        return Ok(nodes);
    }
    if let Some(original) =
        original.filter(|_| means_the_same(graph, op, recipe, dialect.opset, opset))
    {
        return Ok(vec![standard(recipe.key(), attributes, sources(&original))]);
    }

    let stuck = || {
        let old = dialect.opset;
        error!(
            Unsupported,
            "it is of opset {old}, and can't be brought to the {opset} that the edits need"
        )
    };
    let mut node = adapted(graph, op, recipe).ok_or_else(stuck)?;
    if node.attributes.take::<bool>("legacy_spans_later_axes")?.is_some() {
        return flattened(graph, node, inputs);
    }
    if node.legacy_attribute().is_some() {
        return Err(stuck());
    }
    Ok(vec![standard(&node.key, node.attributes, sources(inputs))])
}

/// A softmax or the like from before opset 13, which treats all axes from `axis` on as one.
fn flattened(
    graph: &Graph,
    mut node: NodeForm,
    inputs: &[Option<TensorId>],
) -> Result<Vec<Written>> {
    let (axis, &[Some(input)]) = (node.attributes.require::<i64>("axis")?, inputs) else {
        bail!(InvalidModel, "it must have one input");
    };
    let on_last = |source| standard(&node.key, Attributes::new().with("axis", -1), [source]);
    if axis == -1 || graph.get::<TensorType>(input).is_some_and(|ty| ty.rank() as i64 == axis + 1) {
        return Ok(vec![on_last(Source::Tensor(input))]);
    }
    Ok(vec![
        standard("Shape", Attributes::new(), [Source::Tensor(input)]),
        standard("Flatten", Attributes::new().with("axis", axis), [Source::Tensor(input)]),
        on_last(Source::Node(1)),
        standard(
            "Reshape",
            Attributes::new().with("allowzero", true),
            [Source::Node(2), Source::Node(0)],
        ),
    ])
}

fn remap(mut attributes: Attributes, inputs: &[Option<TensorId>]) -> Result<Vec<Written>> {
    let list = |only: i64| Tensor::from_slice(&[1], &[only]).map(Source::Value);
    let cast = standard("Cast", Attributes::new().with("to", DType::I64), sources(inputs));
    let column = match attributes.take("column")? {
        Some(column) => {
            standard("Gather", Attributes::new().with("axis", 1), [Source::Node(0), list(column)?])
        }
        None => standard("Unsqueeze", Attributes::new(), [Source::Node(0), list(1)?]),
    };
    let encoder = Written {
        domain: ML_DOMAIN.into(),
        ..standard("LabelEncoder", attributes, [Source::Node(1)])
    };
    Ok(vec![cast, column, encoder])
}
