//! The proof that a plan with [margins](nervure_graph::Margin) serves any shorter lengths.
//!
//! It is the proof of [rows](super::rows) with several named sizes, along which operators may work.
//! The graph has been inferred with a name for each input size that depends on data.

mod ties;

use nervure_graph::draft::can_fill;
use nervure_graph::{
    Dim, Extents, Followed, Graph, Margin, Node, OpId, Role, RowAxis, Stretch, TensorId, TensorType,
};

use super::infer::infer;
use super::rows::counts_rows;
use crate::lengths::{Lengths, Origin};

/// Marks each tensor that has margins with its [`Extents`], and adds to the inputs' `lengths` all
/// that follow from them. The error is one of the inputs' that has to be known ahead.
pub fn follow_lengths(graph: &mut Graph, lengths: &mut Lengths) -> Result<(), usize> {
    for input in graph.main().inputs().to_vec() {
        let extents = graph.get(input.tensor).map(named_axes).unwrap_or_default();
        graph.set(input.tensor, extents);
    }
    let (order, mut proof) = (graph.order().map_err(|_| 0usize)?, Proof { graph, lengths });
    order.into_iter().try_for_each(|op| proof.follow(op).map_err(|own| proof.lengths.root(own)))
}

struct Proof<'a> {
    graph: &'a mut Graph,
    lengths: &'a mut Lengths,
}

/// Each method's error is the length that it can't follow.
impl Proof<'_> {
    fn follow(&mut self, op: OpId) -> Result<(), usize> {
        let (graph, inputs) = (&*self.graph, self.graph.inputs(op).iter().flatten());
        let suspect = inputs
            .filter_map(|&input| graph.get::<Extents>(input)?.0.first())
            .map(|own| own.1)
            .next();
        let (suspect, outputs) = (suspect.unwrap_or(0), graph.outputs(op).clone());
        // What wasn't inferred before has missed the passes that need types.
        let is_typed =
            outputs.iter().flatten().all(|&output| graph.get::<TensorType>(output).is_some());
        if !is_typed || !graph.bodies(op).is_empty() || infer(self.graph, op).is_err() {
            return Err(suspect);
        }
        self.tie(op)?;
        infer(self.graph, op).map_err(|_| suspect)?;
        for (position, output) in outputs.iter().enumerate() {
            let Some(output) = *output else { continue };
            // A followed value is made from shapes and constants, and only shapes may be made of it.
            if self.graph.get::<Followed>(output).is_some() {
                let leaks = counts_rows(self.graph, output) && self.graph.uses(output).is_output();
                return if leaks { Err(suspect) } else { Ok(()) };
            }
            let carried = self.carry(op, position, suspect)?;
            self.mark(op, output, &carried, suspect)?;
        }
        Ok(())
    }

    /// Where the lengths of an operator's inputs go in one output, and whether inference can tell.
    fn carry(
        &mut self,
        op: OpId,
        output: usize,
        suspect: usize,
    ) -> Result<Vec<(usize, usize, bool)>, usize> {
        let (operator, node, mut carried) =
            (self.graph.operator(op), self.graph.node(op), Vec::new());
        for (position, input) in self.graph.inputs(op).iter().enumerate() {
            let (Some(input), role) = (*input, operator.role(position)) else { continue };
            if role == Role::Data && counts_rows(self.graph, input) {
                return Err(suspect);
            }
            for &(axis, length) in
                self.graph.get::<Extents>(input).into_iter().flat_map(|own| &own.0)
            {
                let length = self.lengths.name(length);
                let kept =
                    || operator.row_axis(&node, position, RowAxis { axis, inner: 1 }, output);
                let own = operator.margin(&node, position, axis, output);
                let margin = match own.or_else(|| kept().map(|rows| Margin::unfilled(rows.axis))) {
                    None if role == Role::Type => continue,
                    margin => margin.filter(|_| role != Role::Shape).ok_or(length)?,
                };
                if margin.fill.is_some()
                    && !node.optional(position).is_some_and(|ty| can_fill(ty.dtype))
                {
                    return Err(length);
                }
                let [unit, _] = self.lengths.divided(length, margin.multiple).ok_or(length)?;
                let result =
                    result_of(self.lengths, &node, (position, unit), margin).ok_or(length)?;
                for own in [unit, result] {
                    self.lengths.require(own, margin.least);
                }
                carried.extend(margin.axis.map(|axis| (axis, result, own.is_none())));
            }
        }
        Ok(carried)
    }

    /// Names the sizes that only an operator's margins could tell, and checks the rest.
    fn mark(
        &mut self,
        op: OpId,
        output: TensorId,
        carried: &[(usize, usize, bool)],
        suspect: usize,
    ) -> Result<(), usize> {
        let mut ty = self.graph.get::<TensorType>(output).ok_or(suspect)?.clone();
        for &(axis, length, is_inferred) in carried {
            let is_vague = matches!(ty.dims[axis], Dim::Unknown | Dim::Named { factor: 2.., .. });
            if !is_inferred && is_vague {
                ty.dims[axis] = self.lengths.dim(length);
            }
        }
        if let Some(&(_, length, _)) =
            carried.iter().find(|&&(axis, length, _)| ty.dims[axis] != self.lengths.dim(length))
        {
            return Err(length);
        }
        let extents = named_axes(&ty);
        let is_carried =
            |axis| self.graph.operator(op).repeats() || carried.iter().any(|own| own.0 == axis);
        let is_settled = |(axis, dim): (usize, &Dim)| {
            dim.known().is_some() || (extents.of(axis).is_some() && is_carried(axis))
        };
        if !ty.dims.iter().enumerate().all(is_settled) {
            return Err(suspect);
        }
        // A draw depends on its position, which a margin would move.
        let draws = self.graph.operator(op).is_random() && carried.iter().any(|own| own.2);
        self.graph.set(output, (ty, extents));
        if draws { Err(suspect) } else { Ok(()) }
    }
}

/// What an operator makes of a length of the input at a position.
fn result_of(
    lengths: &mut Lengths,
    node: &Node<'_>,
    (position, length): (usize, usize),
    margin: Margin,
) -> Option<usize> {
    let Some((other, axis)) = margin.joined else {
        return Some(lengths.derived(Origin::Stretched(length, margin.stretch)));
    };
    let dim = node.optional(other)?.dims.get(axis)?;
    let origin = match Lengths::in_dim(dim) {
        Some((own, 1)) if other < position => Origin::Sum(own, length),
        Some((own, 1)) => Origin::Sum(length, own),
        _ => Origin::Stretched(length, Stretch { plus: dim.known()? as i128, ..Stretch::NONE }),
    };
    Some(lengths.derived(origin))
}

fn named_axes(ty: &TensorType) -> Extents {
    let length = |(axis, dim)| Some((axis, Lengths::in_dim(dim).filter(|own| own.1 == 1)?.0));
    Extents(ty.dims.iter().enumerate().filter_map(length).collect())
}
