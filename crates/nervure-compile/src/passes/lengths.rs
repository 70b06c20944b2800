//! The proof that a plan with [margins](nervure_graph::Margin) serves any shorter lengths.
//!
//! It is the proof of [rows](super::rows) with several named sizes, along which operators may work.
//! The graph has been inferred with a name for each input size that depends on data.

use nervure_graph::draft::can_fill;
use nervure_graph::{
    Dim, Extents, Followed, Graph, Margin, OpId, Role, RowAxis, Stretch, TensorId, TensorType,
};

use super::infer::infer;
use super::rows::counts_rows;

/// One of a run's sizes that depend on data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Length {
    /// The earlier length that it follows from, unless an input gives it.
    pub source: Option<(usize, Stretch)>,
    /// The least that it may be.
    pub least: usize,
}

/// The size whose length is at a position among the run's.
pub fn length_dim(position: usize) -> Dim {
    Dim::named(position.to_string())
}

/// Marks each tensor that has margins with its [`Extents`], and gives the run's lengths, which start
/// with the inputs' `given`. The error is one of those that has to be known ahead.
pub fn follow_lengths(graph: &mut Graph, given: usize) -> Result<Vec<Length>, usize> {
    let mut proof = Proof { lengths: vec![Length { source: None, least: 0 }; given], graph };
    for input in proof.graph.main().inputs().to_vec() {
        let extents = proof.graph.get(input.tensor).map(named_axes).unwrap_or_default();
        proof.graph.set(input.tensor, extents);
    }
    for op in proof.graph.order().map_err(|_| 0usize)? {
        proof.follow(op).map_err(|length| proof.root(length))?;
    }
    let mut lengths = proof.lengths;
    for position in (given..lengths.len()).rev() {
        if let Length { source: Some((source, stretch)), least } = lengths[position] {
            lengths[source].least = lengths[source].least.max(stretch.least_for(least));
        }
    }
    Ok(lengths)
}

struct Proof<'a> {
    graph: &'a mut Graph,
    lengths: Vec<Length>,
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
                let stretched = stretched(&mut self.lengths, length, margin);
                carried.extend(margin.axis.map(|axis| (axis, stretched, own.is_none())));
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
            if !is_inferred && ty.dims[axis] == Dim::Unknown {
                ty.dims[axis] = length_dim(length);
            }
        }
        if let Some(&(_, length, _)) =
            carried.iter().find(|&&(axis, length, _)| ty.dims[axis] != length_dim(length))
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

    /// The input's length that one follows from.
    fn root(&self, mut length: usize) -> usize {
        while let Some((source, _)) = self.lengths[length].source {
            length = source;
        }
        length
    }
}

/// The position of what an operator makes of a length.
fn stretched(lengths: &mut Vec<Length>, length: usize, margin: Margin) -> usize {
    let source = Some((length, margin.stretch));
    let known = || lengths.iter().position(|own| own.source == source);
    let result = if margin.stretch == Stretch::NONE { Some(length) } else { known() };
    let result = result.unwrap_or_else(|| {
        lengths.push(Length { source, least: 0 });
        lengths.len() - 1
    });
    for position in [length, result] {
        lengths[position].least |= usize::from(margin.needs_one);
    }
    result
}

fn named_axes(ty: &TensorType) -> Extents {
    let position = |dim: &Dim| match dim {
        Dim::Named { name, factor: 1, .. } => name.parse().ok(),
        _ => None,
    };
    Extents(
        ty.dims.iter().enumerate().filter_map(|(axis, dim)| Some((axis, position(dim)?))).collect(),
    )
}
