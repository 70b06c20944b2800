//! How early each value can be known, which decides what a plan may take for granted.

use bevy_ecs::prelude::*;
use nervure_graph::{Constant, Graph, Id, OpId, Role, TensorId, TensorType};
use nervure_ops::dynamic::Control;
use nervure_ops::dynamic::Evaluated;
use nervure_tensor::{DType, Shape};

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
}

impl<'a> Foresight<'a> {
    /// Works it out, from the operators in topological order.
    pub fn new(graph: &'a Graph, order: &[OpId]) -> Self {
        let by_serial = vec![Known::FromShapes; graph.serial_count()];
        let mut foresight = Self { graph, by_serial };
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
        }
        for &op in order {
            let operator = graph.operator(op);
            let known = match foresight.of_operands(op) {
                _ if operator.is_random() => Known::InRun,
                Known::FromSignature if is_dynamic(graph, op) => Known::InRun,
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

    /// When a tensor is known.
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
            None => is_dynamic(self.graph, op) && self.of_operands(op) != Known::FromShapes,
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
            let passes_on = is_dynamic(self.graph, op)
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

/// Whether an input only lends the result its type, as in `CastLike`.
pub fn lends_type(graph: &Graph, op: OpId, position: usize) -> bool {
    position > 0 && graph.operator(op).role(position) == Role::Type
}

/// Whether an operator's shapes or its work depend on its inputs' data, so that it can't be in a plan.
pub fn is_dynamic(graph: &Graph, op: OpId) -> bool {
    graph.get::<Evaluated>(op).is_some() || graph.get::<Control>(op).is_some()
}

pub fn could_be_a_shape(ty: &TensorType) -> bool {
    // A batch of lengths has an open size, and would make a signature of every batch.
    matches!(ty.dtype, DType::I64 | DType::I32)
        && ty.rank() <= 1
        && ty.elements().is_some_and(|len| len <= 2 * Shape::MAX_RANK)
}
