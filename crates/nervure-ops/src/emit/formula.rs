//! Element-wise formulas.

use nervure_exec::{Needs, Shapes, Size};
use nervure_graph::{AsSizes, Lowering, View};
use nervure_kernels::chain::{Chain, Node};
use nervure_kernels::pointwise::Binary;
use nervure_tensor::{DType, Result};

use super::LoweringExt;
use super::layout::Order;
use crate::Formula;

/// In a lifted plan, rows of up to this many elements are stacked into one call. A larger row gets
/// a call to itself, which keeps its memory layout.
const MAX_STACKED: usize = 4096;

/// Evaluates a formula over inputs of one numeric type that broadcast to `shape`. For `f32` it is
/// one step, whose result is channel-last if an input is, so it may not be dense.
pub fn formula(
    lowering: &mut Lowering<'_>,
    formula: &Formula,
    inputs: &[View],
    shape: &(impl AsSizes + ?Sized),
) -> Result<View> {
    formula_in(lowering, formula, inputs, &shape.to_sizes())
}

fn formula_in(
    lowering: &mut Lowering<'_>,
    formula: &Formula,
    inputs: &[View],
    shape: &[Size],
) -> Result<View> {
    if let [Node::Constant(value)] = *formula.nodes() {
        return super::filled(
            lowering,
            inputs.first().map_or(DType::F32, View::dtype),
            value,
            shape,
        );
    }
    let is_small = shape.iter().product::<Size>().example() as usize <= MAX_STACKED;
    if is_small && inputs.iter().any(|input| lowering.is_lifted(input)) {
        let inputs = Vec::from_iter(inputs.iter().map(|input| input.broadcast(shape)));
        return lowering.across_rows(&inputs, |lowering, inputs| {
            self::formula(lowering, formula, inputs, inputs[0].dims())
        });
    }
    if inputs.iter().any(|input| input.dtype() != DType::F32) {
        return super::zip::stepwise(lowering, formula, inputs, shape);
    }
    if let [Node::Input(position)] = *formula.nodes() {
        return Ok(inputs[position].broadcast(shape));
    }
    let (formula, read) = operands(lowering, formula, inputs, shape);
    let order = Order::like(&read, shape.len());
    let outputs = [lowering.buffer(DType::F32, &order.sizes(shape))?, lowering.scratch()];
    let read = Vec::from_iter(read.iter().map(|view| order.apply(view)));
    let (nodes, cost, isa) = (formula.narrowed(), 4 * formula.nodes().len(), lowering.isa());
    let resize = move |shapes: &Shapes<'_>, chain: Option<Chain>| {
        let (mut chain, result) = (chain.unwrap_or_else(|| Chain::new(&nodes)), shapes.output(0));
        chain.resize(&result.shape, shapes.inputs().map(|input| input.strides));
        let scratch = if shapes.is_open() { chain.max_scratch_len() } else { chain.scratch_len() };
        let needs = Needs::of_rows(shapes, 1, cost * result.elements());
        Ok((chain, needs.with_scratch::<f32>(scratch)))
    };
    lowering.open_step(
        format!("map {formula:?}"),
        &read,
        &outputs,
        &[],
        resize,
        move |chain, io| {
            let block = io.block();
            let (input, first) = (|position| io.input(position), block.rows().start);
            chain.run(isa, input, first, block.into_slice(), io.output(1));
            Ok(())
        },
    );
    Ok(order.undo(&outputs[0]))
}

/// Turns scalar constant inputs into constants of the formula. Returns the new formula, and the
/// remaining inputs broadcast to `shape`.
fn operands(
    lowering: &Lowering<'_>,
    formula: &Formula,
    inputs: &[View],
    shape: &[Size],
) -> (Formula, Vec<View>) {
    let mut read = Vec::new();
    let formula = formula.substitute(|position| {
        lowering.scalar(&inputs[position]).map(Formula::from).unwrap_or_else(|| {
            read.push(inputs[position].broadcast(shape));
            Formula::input(read.len() - 1)
        })
    });
    (formula, read)
}

/// Lowers an operator whose one output is a formula of its inputs.
pub fn formula_of_inputs(lowering: &mut Lowering<'_>, function: &Formula) -> Result<()> {
    let node = lowering.node();
    let first = (0..node.input_count()).find(|&position| node.has_input(position));
    let first = lowering.input(first.unwrap_or(0))?;
    // A formula doesn't read an omitted input, so anything may stand in its place.
    let input = |position| Ok(lowering.optional(position)?.unwrap_or_else(|| first.clone()));
    let inputs = (0..node.input_count()).map(input).collect::<Result<Vec<_>>>()?;
    let result = formula(lowering, function, &inputs, &lowering.output_dims(0)?)?;
    lowering.set_output(0, result)
}

/// Evaluates a formula of one view.
pub fn map(lowering: &mut Lowering<'_>, formula: &Formula, view: &View) -> Result<View> {
    self::formula(lowering, formula, std::slice::from_ref(view), view.dims())
}

/// Combines two views, of which the second broadcasts to the first.
pub fn binary(lowering: &mut Lowering<'_>, a: &View, function: Binary, b: &View) -> Result<View> {
    let combined = Formula::input(0).zip(function, Formula::input(1));
    formula(lowering, &combined, &[a.clone(), b.clone()], a.dims())
}
