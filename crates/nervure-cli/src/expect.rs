//! `nervure run --expect`: comparing any named tensors with those of another run.

use std::collections::HashMap;
use std::path::Path;

use nervure::graph::{Builder, Graph};
use nervure::{Outputs, Result, Tensor, npz};

use crate::elements::{Scalar, elements, type_text};

/// The expected tensors, in the order that the model computes them.
pub struct Expected(Vec<ExpectedTensor>);

struct ExpectedTensor {
    name: String,
    /// The operator that computes it, as a message shows that.
    source: String,
    /// That operator's position in the order of execution.
    place: Option<usize>,
    value: Tensor,
}

impl Expected {
    /// Reads an archive, and makes each of its tensors an output of the graph.
    pub fn expose(path: &Path, graph: Graph) -> Result<(Self, Graph)> {
        let places: HashMap<_, _> = graph.order()?.into_iter().zip(0..).collect();
        let (mut builder, mut found) = (Builder::edit(graph), Vec::new());
        let named = |tensor| builder.names(tensor).iter().map(move |name| (name.clone(), tensor));
        let by_name = HashMap::<_, _>::from_iter(builder.main().tensors().flat_map(named));
        for (name, value) in npz::read(path)? {
            let Some(&tensor) = by_name.get(name.as_str()) else {
                refuse!(
                    "`{}` has an array `{name}`, but the model has no such tensor",
                    path.display()
                );
            };
            if !builder.uses(tensor).is_output() {
                builder.output(name.as_str(), tensor)?;
            }
            let producer = builder.uses(tensor).producer();
            let source =
                producer.map_or(String::new(), |op| format!(", from {},", builder.describe(op)));
            let place = producer.map(|op| places[&op]);
            found.push(ExpectedTensor { name, source, place, value });
        }
        if found.is_empty() {
            refuse!("`{}` has no arrays to compare", path.display());
        }
        found.sort_by_key(|expected| expected.place);
        Ok((Self(found), builder.finish()))
    }

    /// Fails at the first tensor that differs.
    pub fn check(&self, outputs: &Outputs, tolerance: f64) -> Result<String> {
        for ExpectedTensor { name, source, value, .. } in &self.0 {
            if let Some(fault) = difference(outputs.get(name)?, value, tolerance) {
                refuse!("tensor `{name}`{source} is the first that differs: {fault}");
            }
        }
        Ok(format!("all {} expected tensors match\n", self.0.len()))
    }
}

fn difference(actual: &Tensor, expected: &Tensor, tolerance: f64) -> Option<String> {
    let (shape, both_float) =
        (actual.shape(), actual.dtype().is_float() && expected.dtype().is_float());
    if shape != expected.shape() || !(both_float || actual.dtype() == expected.dtype()) {
        return Some(format!("it is {}, not {}", type_text(actual), type_text(expected)));
    }
    let sizes =
        elements(expected).map(|element| element.to_f64().abs()).filter(|size| size.is_finite());
    let bound = tolerance * sizes.fold(0.0, f64::max);
    let is_close = |(a, b): &(Scalar<'_>, Scalar<'_>)| match (a.to_f64(), b.to_f64()) {
        _ if !both_float => a == b,
        (a, b) => a == b || (a - b).abs() <= bound || (a.is_nan() && b.is_nan()),
    };
    let mut faults =
        elements(actual).zip(elements(expected)).enumerate().filter(|(_, pair)| !is_close(pair));
    let (mut position, (found, wanted)) = faults.next()?;
    let mut index = vec![0; shape.len()];
    for (coordinate, size) in index.iter_mut().zip(shape).rev() {
        (*coordinate, position) = (position % size, position / size);
    }
    let (count, total) = (faults.count() + 1, shape.iter().product::<usize>());
    Some(format!(
        "at {index:?} it is {found:#}, not {wanted:#} ({count} of {total} elements differ)"
    ))
}
