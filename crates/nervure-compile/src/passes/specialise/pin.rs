//! Pinning the open sizes that an operator needs as plain numbers.

use nervure_graph::{Dim, Graph, Id, Int, OpId, Role, ShapeValues, TensorId, TensorType};
use nervure_tensor::Result;

use crate::Job;
use crate::analysis::binding_time::is_dynamic;

/// Finds the first operator whose shapes couldn't be inferred, and pins the sizes that it reads.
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
    let (operator, inputs, before) = (graph.operator(op), graph.inputs(op), scope.pin_count());
    // Control flow and operators that size their own results are folded if their inputs are constants.
    let is_folded = is_dynamic(graph, op);
    let needs_value = |&position: &usize| is_folded || operator.role(position) == Role::Shape;
    pin_values(
        graph,
        (0..inputs.len()).filter(needs_value).filter_map(|position| inputs[position]),
    );
    if scope.pin_count() == before {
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
    let has_shape_values = |tensor| graph.get(tensor).and_then(ShapeValues::exact).is_some();
    let upstream = graph.upstream(tensors, has_shape_values);
    for tensor in graph.main().tensors().filter(|tensor| upstream[tensor.serial()]) {
        pin_shape(graph, tensor);
        let values = graph.get::<ShapeValues>(tensor).into_iter().flat_map(|values| &values.0);
        values.filter_map(Int::size).for_each(|size| _ = size.pin());
    }
}
