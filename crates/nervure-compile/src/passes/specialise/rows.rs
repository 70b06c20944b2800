//! The proof that rows are independent.
//!
//! The graph has been inferred with the row count as a symbol. Each operator is asked
//! where the rows of its inputs go, and the answers must agree with each other and with the types.

use nervure_graph::{Graph, Int, OpId, Role, RowAxis, ShapeValues, Size, TensorId};
use nervure_tensor::{Result, ensure, error};

use crate::Job;
use crate::job::ROWS;

/// Marks each tensor that has rows with its [`RowAxis`], or names the first node at which one row
/// may affect another.
pub fn prove_rows(graph: &mut Graph) -> Result<()> {
    for input in graph.main().inputs().to_vec() {
        if let Some(Some(rows)) = axis_from_shape(graph, input.tensor) {
            graph.set(input.tensor, rows);
        }
    }
    for op in graph.order()? {
        let outputs = graph.outputs(op).clone();
        // A shape tensor is made from shapes and constants, never from the rows' data.
        if let [Some(output)] = *outputs
            && graph.get::<ShapeValues>(output).is_some()
            && !counts_rows_as_data(graph, output)
        {
            continue;
        }
        for (position, output) in outputs.iter().enumerate() {
            let Some(output) = *output else { continue };
            let rows = output_rows(graph, op, position, output)
                .map_err(|error| error.at(&graph.label(op)))?;
            rows.inspect(|&rows| graph.set(output, rows));
        }
    }
    // A tile can't tell how many rows its run has.
    let scope = Job::of(graph).scope.as_ref().expect("a signature has been applied");
    let pins = scope.pins().into_iter().filter(|pin| pin.symbol == ROWS).map(|pin| pin.node);
    let guards = scope.guards().into_iter().filter(|guard| has_rows(&guard.condition));
    if let Some(node) = pins.chain(guards.map(|guard| guard.node)).next() {
        return Err(error!(Unsupported, "it depends on the number of rows").at(&node));
    }
    Ok(())
}

/// Whether a shape tensor is an output of the model, and its value depends on the row count.
fn counts_rows_as_data(graph: &Graph, tensor: TensorId) -> bool {
    counts_rows(graph, tensor) && graph.uses(tensor).is_output()
}

/// Whether a tensor's value depends on how many rows there are.
pub fn counts_rows(graph: &Graph, tensor: TensorId) -> bool {
    graph.get::<ShapeValues>(tensor).is_some_and(|values| {
        values.0.iter().map(Int::exact).any(|value| value.is_none_or(|value| has_rows(&value)))
    })
}

fn has_rows(size: &Size) -> bool {
    size.known().is_none() && size.symbols().contains(&ROWS)
}

/// The axis whose size is a multiple of the row count, or `Some(None)` if no size depends on that.
/// Returns `None` if the shape depends on the row count in any other way.
fn axis_from_shape(graph: &Graph, tensor: TensorId) -> Option<Option<RowAxis>> {
    let (_, sizes) = graph.open_type(tensor).ok()?;
    let mut with_rows = sizes.iter().enumerate().filter(|(_, size)| has_rows(size));
    match (with_rows.next(), with_rows.next()) {
        (None, _) => Some(None),
        (Some((axis, size)), None) => {
            size.as_named().map(|(_, inner)| Some(RowAxis { axis, inner }))
        }
        _ => None,
    }
}

fn output_rows(
    graph: &Graph,
    op: OpId,
    output_position: usize,
    output: TensorId,
) -> Result<Option<RowAxis>> {
    let (operator, node) = (graph.operator(op), graph.node(op));
    let mixes = || error!(Unsupported, "it may mix rows");
    let ensure_free_of_row_count = |tensor| {
        ensure!(
            !counts_rows(graph, tensor),
            Unsupported,
            "its value depends on the number of rows"
        );
        Ok(())
    };
    ensure_free_of_row_count(output)?;
    let from_shape = axis_from_shape(graph, output)
        .ok_or_else(|| error!(Unsupported, "its shape doesn't divide into rows"))?;

    let mut carried = None;
    for (position, input) in graph.inputs(op).iter().enumerate() {
        let (Some(input), role) = (*input, operator.role(position)) else { continue };
        if role == Role::Data {
            ensure_free_of_row_count(input)?;
        }
        let Some(&rows) = graph.get::<RowAxis>(input) else { continue };
        let moved = operator.row_axis(&node, position, rows, output_position);
        match (role, moved) {
            (Role::Type, None) => {}
            (Role::Type | Role::Data, Some(moved))
                if carried.replace(moved).is_none_or(|other| other == moved) => {}
            _ => return Err(mixes()),
        }
    }
    match (carried, from_shape) {
        (Some(rows), Some(whole))
            if rows.axis == whole.axis && whole.inner.checked_rem(rows.inner) == Some(0) =>
        {
            Ok(carried)
        }
        (None, Some(_)) if operator.repeats() => Ok(from_shape),
        (None, None) if operator.is_random() => {
            Err(error!(Unsupported, "all rows share its random draws"))
        }
        (None, None) => Ok(None),
        _ => Err(mixes()),
    }
}
