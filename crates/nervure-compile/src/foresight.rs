//! How early each value can be known, which decides what a plan may take for granted.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Constant, Dim, Followed, Graph, Id, OpId, Role, RowAxis, TensorId, TensorType,
};
use nervure_ops::ConstantOfShape;
use nervure_ops::dynamic::Control;
use nervure_tensor::{DType, Shape};

use crate::margins::Ragged;
use crate::nested::{Nested, Routine};

/// When a tensor's value is known. On an input, it overrides what the type suggests.
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Known {
    /// From constants and shapes alone.
    FromShapes,
    /// Once the values of some short inputs are made part of the signature.
    FromSignature,
    /// Only during the run.
    InRun,
}

/// When each tensor of the main subgraph is known.
pub struct Foresight<'a> {
    graph: &'a Graph,
    by_serial: Vec<Known>,
    raggedness: Vec<Raggedness>,
}

/// What depends on data in an input of control flow, of what could shape its subgraph's tensors.
#[derive(Clone, Copy, PartialEq)]
pub enum Unforeseen {
    Size,
    /// The values of a short list of integers.
    Values,
}

#[derive(Clone, Copy, Default)]
enum Raggedness {
    #[default]
    None,
    /// A tensor with a size that depends on data.
    Ragged,
    /// An operator that works across such a size, and can do so between plans.
    Crossing,
}

impl<'a> Foresight<'a> {
    pub fn new(graph: &'a Graph, order: &[OpId]) -> Self {
        let raggedness = vec![Raggedness::None; graph.serial_count()];
        let by_serial = vec![Known::FromShapes; graph.serial_count()];
        let mut foresight = Self { graph, by_serial, raggedness };
        for input in graph
            .main()
            .inputs()
            .iter()
            .filter(|input| graph.get::<Constant>(input.tensor).is_none())
        {
            let is_short = graph.get::<TensorType>(input.tensor).is_some_and(could_be_a_shape);
            let mut readers = graph.uses(input.tensor).readers();
            let is_a_shape =
                readers.any(|(op, position)| graph.operator(op).role(position) == Role::Shape);
            let usual = if is_short || is_a_shape { Known::FromSignature } else { Known::InRun };
            foresight.by_serial[input.tensor.serial()] =
                graph.get(input.tensor).copied().unwrap_or(usual);
            if graph.get(input.tensor) == Some(&Ragged::IntoSubgraph) {
                foresight.raggedness[input.tensor.serial()] = Raggedness::Ragged;
            }
        }
        for &op in order {
            let operator = graph.operator(op);
            foresight.trace_raggedness(op);
            let known = match foresight.of_operands(op) {
                _ if operator.is_random() || foresight.is_crossing(op) => Known::InRun,
                Known::FromSignature if operator.is_dynamic() => Known::InRun,
                known => known,
            };
            graph
                .outputs(op)
                .iter()
                .flatten()
                .for_each(|output| foresight.by_serial[output.serial()] = known);
        }
        foresight
    }

    /// Marks an operator and its outputs.
    fn trace_raggedness(&mut self, op: OpId) {
        let graph = self.graph;
        if let Some(control) = graph.get::<Control>(op) {
            return self.trace_control(op, control);
        }
        let is_ragged = |tensor: &TensorId| self.is_ragged(*tensor);
        let inputs = graph.inputs(op).iter().enumerate();
        let ragged =
            inputs.filter_map(|(position, input)| Some((position, input.filter(is_ragged)?)));
        if !self.is_between_plans(op) {
            if ragged.clone().next().is_none() {
                return;
            }
            if let Some(sizes) = sizes_only_to_fill(graph, op) {
                self.raggedness[sizes.serial()] = Raggedness::Ragged;
                return;
            }
            let crosses = |(position, input)| {
                graph.operator(op).evaluates_for(position)
                    && !keeps_rows_apart(graph, op, position, input)
            };
            if ragged.clone().any(crosses) && has_evaluator(graph, op) {
                self.raggedness[op.serial()] = Raggedness::Crossing;
            }
        }
        for &output in graph.outputs(op).iter().flatten() {
            if may_be_ragged(graph, output) {
                self.raggedness[output.serial()] = Raggedness::Ragged;
            }
        }
    }

    fn trace_control(&mut self, op: OpId, control: &Control) {
        let (graph, outputs) = (self.graph, self.graph.outputs(op));
        let Some(Nested(routines)) = graph.get(op) else { return };
        let is_given_one = graph.inputs(op).iter().flatten().any(|&input| self.is_ragged(input));
        // What isn't carried from trip to trip has an entry for each.
        let (stacked_from, do_trips_vary) = match (control, &routines[0]) {
            (Control::Loop, body) => {
                let is_late = |input: &TensorId| self.of(*input) == Known::InRun;
                let is_counted_late = graph.inputs(op).iter().take(2).flatten().any(is_late);
                (body.declared[0].len() - 2, is_counted_late || !body.keeps_condition())
            }
            (Control::Scan(axes), body) => (body.declared[0].len() - axes.scanned, is_given_one),
            _ => (0, false),
        };
        for (position, output) in outputs.iter().enumerate() {
            let gives = |routine: &Routine| {
                let mut captured = routine.captures.iter().filter_map(|&at| graph.inputs(op)[at]);
                let is_swayed = is_given_one || captured.any(|own| self.unforeseen(own).is_some());
                routine.gives_ragged(outputs.len() - 1 - position, is_swayed)
            };
            if let Some(output) = output
                && ((do_trips_vary && position >= stacked_from) || routines.iter().any(gives))
            {
                self.raggedness[output.serial()] = Raggedness::Ragged;
            }
        }
    }

    /// Whether a tensor has a size that depends on data.
    pub fn is_ragged(&self, tensor: TensorId) -> bool {
        matches!(self.raggedness[tensor.serial()], Raggedness::Ragged)
    }

    pub fn unforeseen(&self, tensor: TensorId) -> Option<Unforeseen> {
        let is_short = self.graph.get(tensor).is_some_and(could_be_a_shape);
        match self.is_ragged(tensor) {
            true => Some(Unforeseen::Size),
            false => (is_short && self.of(tensor) == Known::InRun).then_some(Unforeseen::Values),
        }
    }

    fn is_crossing(&self, op: OpId) -> bool {
        matches!(self.raggedness[op.serial()], Raggedness::Crossing)
    }

    pub fn of(&self, tensor: TensorId) -> Known {
        self.by_serial[tensor.serial()]
    }

    fn operands(&self, op: OpId) -> impl Iterator<Item = (Role, TensorId)> + use<'a> {
        let (operator, inputs) =
            (self.graph.operator(op), self.graph.inputs(op).iter().enumerate());
        inputs.filter_map(move |(position, input)| Some((operator.role(position), (*input)?)))
    }

    fn of_operands(&self, op: OpId) -> Known {
        let read = self.operands(op).filter(|&(role, _)| role != Role::Type);
        read.map(|(_, input)| self.of(input)).max().unwrap_or(Known::FromShapes)
    }

    /// The inputs that decide an operator's shapes, and are known only during the run.
    pub fn late_shapes(&self, op: OpId) -> impl Iterator<Item = TensorId> {
        self.operands(op)
            .filter(|&(role, input)| role == Role::Shape && self.of(input) == Known::InRun)
            .map(|(_, input)| input)
    }

    /// Whether an operator runs between plans. Any other is planned, folded or inlined.
    pub fn is_between_plans(&self, op: OpId) -> bool {
        match self.graph.get::<Control>(op) {
            Some(Control::If) => self
                .operands(op)
                .next()
                .is_none_or(|(_, condition)| self.of(condition) != Known::FromShapes),
            Some(_) => true,
            None if self.is_crossing(op) => true,
            None if self.graph.operator(op).is_dynamic() => {
                self.of_operands(op) != Known::FromShapes
            }
            None => self.late_shapes(op).next().is_some() && has_evaluator(self.graph, op),
        }
    }

    /// The first operator that keeps the graph from being one plan.
    pub fn first_obstacle(&self, order: &[OpId]) -> Option<OpId> {
        let is_computed = |tensor| self.graph.uses(tensor).producer().is_some();
        order
            .iter()
            .copied()
            .find(|&op| self.is_between_plans(op) || self.late_shapes(op).any(is_computed))
    }

    /// By serial number, the tensors whose values a plan needs before it can be made.
    pub fn shape_deciders(&self, order: &[OpId]) -> Vec<bool> {
        let mut decides = vec![false; self.by_serial.len()];
        for &op in order.iter().rev().filter(|&&op| !self.is_between_plans(op)) {
            let is_if = self.graph.get::<Control>(op).is_some();
            let passes_on = self.graph.operator(op).is_dynamic()
                || self.graph.outputs(op).iter().flatten().any(|output| decides[output.serial()]);
            for (role, input) in self.operands(op).take(if is_if { 1 } else { usize::MAX }) {
                let is_passed_on =
                    role == Role::Data && passes_on && self.of(input) != Known::InRun;
                decides[input.serial()] |= role == Role::Shape || is_passed_on;
            }
        }
        decides
    }
}

/// Whether a tensor's type leaves room for a size that depends on data.
pub fn may_be_ragged(graph: &Graph, tensor: TensorId) -> bool {
    graph.get::<TensorType>(tensor).is_none_or(|ty| ty.dims.contains(&Dim::Unknown))
}

/// The result of a `Shape` that only fills tensors, as in `zeros_like`. A plan can follow that.
fn sizes_only_to_fill(graph: &Graph, op: OpId) -> Option<TensorId> {
    let sizes = graph.get::<nervure_ops::Shape>(op).and(*graph.outputs(op).first()?)?;
    let fills = |(reader, _)| graph.get::<ConstantOfShape>(reader).is_some();
    let (uses, is_followed) = (graph.uses(sizes), graph.get::<Followed>(sizes).is_some());
    (is_followed && !uses.is_output() && uses.readers().all(fills)).then_some(sizes)
}

/// Whether an input only lends the result its type, as in `CastLike`.
pub fn lends_type(graph: &Graph, op: OpId, position: usize) -> bool {
    position > 0 && graph.operator(op).role(position) == Role::Type
}

fn has_evaluator(graph: &Graph, op: OpId) -> bool {
    graph.operator(op).evaluator(&graph.node(op)).is_some()
}

/// Whether one plan can serve every size of a ragged input, as tiles of rows.
fn keeps_rows_apart(graph: &Graph, op: OpId, position: usize, input: TensorId) -> bool {
    let (operator, node) = (graph.operator(op), graph.node(op));
    let keeps = |axis| operator.row_axis(&node, position, RowAxis { axis, inner: 1 }, 0).is_some();
    let is_open = |(_, dim): &(usize, &Dim)| **dim == Dim::Unknown;
    lends_type(graph, op, position)
        || graph.get::<TensorType>(input).is_some_and(|ty| {
            ty.dims.iter().enumerate().filter(is_open).all(|(axis, _)| keeps(axis))
        })
}

fn could_be_a_shape(ty: &TensorType) -> bool {
    // A batch of lengths has an open size, and would make a signature of every batch.
    matches!(ty.dtype, DType::I64 | DType::I32)
        && ty.rank() <= 1
        && ty.elements().is_some_and(|len| len <= 2 * Shape::MAX_RANK)
}
