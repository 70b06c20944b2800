//! Brings a node of an older opset to the form that the newest gives its operator.

use nervure_graph::Attributes;
use nervure_tensor::{Result, Tensor};

/// How an attribute becomes a constant input.
#[derive(Clone, Copy)]
enum Moved {
    Ints(&'static str),
    Float(&'static str),
}

/// The attributes that became an operator's inputs after its first, and the opset that did it.
fn moved_to_inputs(operator: &str) -> (i64, &'static [Moved]) {
    use Moved::{Float, Ints};
    match operator {
        "Clip" => (11, &[Float("min"), Float("max")]),
        "Slice" => (10, &[Ints("starts"), Ints("ends"), Ints("axes")]),
        "Split" => (13, &[Ints("split")]),
        "Squeeze" | "Unsqueeze" | "ReduceSum" => (13, &[Ints("axes")]),
        _ if operator.starts_with("Reduce") => (18, &[Ints("axes")]),
        _ => (0, &[]),
    }
}

/// Rewrites the attributes of a node in the default domain, and returns the inputs to append.
pub fn adapt(
    operator: &str,
    opset: i64,
    attributes: &mut Attributes,
) -> Result<Vec<Option<Tensor>>> {
    if matches!(operator, "Softmax" | "LogSoftmax") && opset < 13 {
        let axis = attributes.take_or("axis", 1i64)?;
        attributes.insert("axis", axis);
        attributes.insert("spans_later_axes", 1i64);
    }
    let (since, moved) = moved_to_inputs(operator);
    let take = |moved: &Moved| match *moved {
        Moved::Float(name) => Ok(attributes.take::<f32>(name)?.map(Tensor::scalar)),
        Moved::Ints(name) => attributes
            .take::<Vec<i64>>(name)?
            .map(|ints| Tensor::from_vec(&[ints.len()], ints))
            .transpose(),
    };
    moved.iter().filter(|_| opset < since).map(take).collect()
}
