//! Pinning the open sizes that an operator can't follow.

use nervure_graph::{Dim, Graph, Id, Int, OpId, Role, ShapeValues, TensorId, TensorType};
use nervure_tensor::Result;

use crate::Job;

/// Pins what the first operator whose shapes couldn't be inferred depends on.
pub fn pin_unknown_sizes(graph: &Graph) -> Result<()> {
    let is_unknown = |&op: &OpId| {
        graph.outputs(op).iter().flatten().any(|&output| graph.open_type(output).is_err())
    };
    if let Some(op) = graph.order()?.into_iter().find(is_unknown) {
        pin_operands(graph, op);
    }
    Ok(())
}

/// Pins the sizes behind an operator's shape inputs or, if none is open, the sizes of all its inputs.
pub fn pin_operands(graph: &Graph, op: OpId) {
    let Some(scope) = &Job::of(graph).scope else { return };
    let (operator, inputs, before) = (graph.operator(op), graph.inputs(op), scope.pinnings());
    // Control flow and operators that size their own results are folded if their inputs are constants.
    let is_folded = crate::analysis::foresight::is_dynamic(graph, op);
    let values = inputs
        .iter()
        .enumerate()
        .filter(|&(position, _)| is_folded || operator.role(position) == Role::Shape);
    pin_values(graph, values.filter_map(|(_, input)| *input));
    if scope.pinnings() == before {
        inputs.iter().flatten().for_each(|&input| pin_shape(graph, input));
    }
    Job::attribute(graph, op);
}

fn pin_shape(graph: &Graph, tensor: TensorId) {
    let dims = graph.get::<TensorType>(tensor).into_iter().flat_map(|ty| &ty.dims);
    dims.filter_map(Dim::size).for_each(|size| _ = size.pin());
}

/// Pins whatever keeps some tensors from being constants.
fn pin_values(graph: &Graph, tensors: impl Iterator<Item = TensorId>) {
    let is_followed = |tensor| graph.get(tensor).and_then(ShapeValues::exact).is_some();
    let upstream = graph.upstream(tensors, is_followed);
    for tensor in graph.main().tensors().filter(|tensor| upstream[tensor.serial()]) {
        pin_shape(graph, tensor);
        let values = graph.get::<ShapeValues>(tensor).into_iter().flat_map(|values| &values.0);
        values.filter_map(Int::size).for_each(|size| _ = size.pin());
    }
}
