//! Binding-time analysis: how early each tensor's value is known, and so what a plan may assume.

use bevy_ecs::prelude::*;
use nervure_graph::{Graph, Id, OpId, Role, TensorId, TensorType};
use nervure_ops::dynamic::{Control, Evaluated};
use nervure_tensor::{DType, Shape};

/// When a tensor's value is known. As a component of an input, it overrides the analysis.
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BindingTime {
    /// From constants and shapes alone.
    Shapes,
    /// Once the values of some short inputs are made part of the signature.
    Signature,
    /// Only during the run.
    Run,
}

/// The binding time of each tensor of the main subgraph.
pub struct BindingTimes<'a> {
    graph: &'a Graph,
    by_serial: Vec<BindingTime>,
}

impl<'a> BindingTimes<'a> {
    /// Analyses a graph, given its operators in topological order.
    pub fn new(graph: &'a Graph, order: &[OpId]) -> Self {
        let by_serial = vec![BindingTime::Shapes; graph.serial_count()];
        let mut times = Self { graph, by_serial };
        for input in graph.main().inputs().iter().filter(|input| !graph.is_constant(input.tensor)) {
            let is_short = graph.get::<TensorType>(input.tensor).is_some_and(could_be_a_shape);
            let mut readers = graph.uses(input.tensor).readers();
            let is_a_shape =
                readers.any(|(op, position)| graph.operator(op).role(position) == Role::Shape);
            let usual =
                if is_short || is_a_shape { BindingTime::Signature } else { BindingTime::Run };
            times.by_serial[input.tensor.serial()] =
                graph.get(input.tensor).copied().unwrap_or(usual);
        }
        for &op in order {
            let operator = graph.operator(op);
            let time = match times.of_operands(op) {
                _ if operator.is_random() => BindingTime::Run,
                BindingTime::Signature if is_dynamic(graph, op) => BindingTime::Run,
                time => time,
            };
            for output in graph.outputs(op).iter().flatten() {
                times.by_serial[output.serial()] = time;
            }
        }
        times
    }

    /// The binding time of one tensor.
    pub fn of(&self, tensor: TensorId) -> BindingTime {
        self.by_serial[tensor.serial()]
    }

    fn operands(&self, op: OpId) -> impl Iterator<Item = (Role, TensorId)> + use<'a> {
        let operator = self.graph.operator(op);
        let inputs = self.graph.inputs(op).iter().enumerate();
        inputs.filter_map(move |(position, input)| Some((operator.role(position), (*input)?)))
    }

    fn of_operands(&self, op: OpId) -> BindingTime {
        let read = self.operands(op).filter(|&(role, _)| role != Role::Type);
        read.map(|(_, input)| self.of(input)).max().unwrap_or(BindingTime::Shapes)
    }

    /// The inputs that decide an operator's shapes, and are known only during the run.
    pub fn late_shapes(&self, op: OpId) -> impl Iterator<Item = TensorId> {
        self.operands(op)
            .filter(|&(role, input)| role == Role::Shape && self.of(input) == BindingTime::Run)
            .map(|(_, input)| input)
    }

    /// Whether an operator runs between plans. Any other is planned, folded or inlined.
    pub fn is_between_plans(&self, op: OpId) -> bool {
        match self.graph.get::<Control>(op) {
            Some(Control::If) => {
                let condition = self.operands(op).next();
                condition.is_none_or(|(_, condition)| self.of(condition) != BindingTime::Shapes)
            }
            Some(_) => true,
            None => is_dynamic(self.graph, op) && self.of_operands(op) != BindingTime::Shapes,
        }
    }

    /// The first operator whose shapes or branches depend on data, so that one plan can't serve.
    pub fn first_data_dependent(&self, order: &[OpId]) -> Option<OpId> {
        let is_computed = |tensor| self.graph.uses(tensor).producer().is_some();
        let mut ops = order.iter().copied();
        ops.find(|&op| self.is_between_plans(op) || self.late_shapes(op).any(is_computed))
    }

    /// Marks, by serial number, the tensors whose values must be known before a plan can be made.
    pub fn shape_deciders(&self, order: &[OpId]) -> Vec<bool> {
        let mut decides = vec![false; self.by_serial.len()];
        for &op in order.iter().rev().filter(|&&op| !self.is_between_plans(op)) {
            let is_if = self.graph.get::<Control>(op).is_some();
            let passes_on = is_dynamic(self.graph, op)
                || self.graph.outputs(op).iter().flatten().any(|output| decides[output.serial()]);
            for (role, input) in self.operands(op).take(if is_if { 1 } else { usize::MAX }) {
                let is_passed_on =
                    role == Role::Data && passes_on && self.of(input) != BindingTime::Run;
                decides[input.serial()] |= role == Role::Shape || is_passed_on;
            }
        }
        decides
    }
}

/// Whether an input gives only its type to the result, as the second input of `CastLike` does.
pub fn lends_type(graph: &Graph, op: OpId, position: usize) -> bool {
    position > 0 && graph.operator(op).role(position) == Role::Type
}

/// Whether an operator's shapes or its work depend on its inputs' data, so that it can't be in a plan.
pub fn is_dynamic(graph: &Graph, op: OpId) -> bool {
    graph.get::<Evaluated>(op).is_some() || graph.get::<Control>(op).is_some()
}

pub fn could_be_a_shape(ty: &TensorType) -> bool {
    // The length must be fixed: a batch of sequence lengths would make every batch a signature.
    matches!(ty.dtype, DType::I64 | DType::I32)
        && ty.rank() <= 1
        && ty.elements().is_some_and(|len| len <= 2 * Shape::MAX_RANK)
}
