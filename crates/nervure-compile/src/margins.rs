//! Plans with room to spare, for segments whose inputs have sizes that depend on data.

use bevy_ecs::prelude::*;
use nervure_graph::{Extents, Graph, Terminal};
use nervure_tensor::{Result, Shape};

use crate::compiler::Compiler;
use crate::lengths::Lengths;
use crate::passes::follow_lengths;
use crate::row_candidates::Candidate;
use crate::{Given, Pattern};

/// Up to this many axes are ruled out one at a time, each by a proof that fails.
const MOST_ROUNDS: usize = 24;

/// Marks an input that has a size which depends on data.
#[derive(Component, Clone, Copy, PartialEq)]
pub(crate) enum Ragged {
    /// What can't be planned for that size has been cut away.
    IntoSegment,
    IntoSubgraph,
}

/// Which axes of a plan's ports have margins, and how their lengths follow from each other.
pub struct Margins {
    lengths: Lengths,
    inputs: Vec<Extents>,
    outputs: Vec<Extents>,
}

/// What a plan with margins is compiled from.
pub(crate) struct Proven {
    pub margins: Margins,
    /// The graph with its [`Extents`], and those sizes still open.
    pub marked: Graph,
    /// With room to spare.
    pub inputs: Vec<Pattern>,
}

/// The axes of some inputs that may be shorter in a later run, each after its port. The second list
/// has those of size 1, if their input has no other that could depend on data.
pub(crate) fn varying_axes(graph: &Graph, inputs: &[Given<'_>]) -> [Vec<(usize, usize)>; 2] {
    let [mut longer, mut ones] = [Vec::new(), Vec::new()];
    for (port, Terminal { tensor, declared, .. }) in graph.main().inputs().iter().enumerate() {
        let (dims, shape) = (declared.dims.as_deref().unwrap_or_default(), inputs[port].shape);
        let is_open = |&axis: &usize| {
            graph.get::<Ragged>(*tensor).is_some()
                && dims.get(axis).is_none_or(|dim| dim.known().is_none())
        };
        match Vec::from_iter((0..shape.len()).filter(is_open))[..] {
            [axis] if shape[axis] == 1 => ones.push((port, axis)),
            // Among several, a 1 is likely to stay, and room beside it would double the work.
            ref open => longer
                .extend(open.iter().filter(|&&axis| shape[axis] > 1).map(|&axis| (port, axis))),
        }
    }
    [longer, ones]
}

impl Margins {
    /// Gives a margin to as many of some axes as can have one.
    pub(crate) fn prove(
        compiler: &Compiler,
        model: &Graph,
        mut inputs: Vec<Pattern>,
        mut axes: Vec<(usize, usize)>,
    ) -> Option<Proven> {
        while !axes.is_empty() {
            let apart = || Lengths::of_inputs(&axes, |port, axis| inputs[port].size(axis));
            // Shapes that are computed from several sizes may need equal ones to be tied from the start.
            let mut together = apart();
            let has_equals =
                (0..axes.len()).filter(|&a| (0..a).any(|b| together.tie(a, b))).count() > 0;
            let mut obstacles = Vec::<Vec<usize>>::new();
            for mut lengths in [apart()].into_iter().chain(has_equals.then_some(together)) {
                let mut types = Vec::from_iter(inputs.iter().map(Pattern::to_type));
                for (length, &(port, axis)) in axes.iter().enumerate() {
                    types[port].dims[axis] = lengths.dim(length);
                }
                let mut graph = compiler.with_types(model, &inputs, types).ok()?;
                match follow_lengths(&mut graph, &mut lengths).and_then(|()| lengths.capacities()) {
                    Ok(room) => {
                        axes.iter()
                            .zip(room)
                            .for_each(|(own, room)| inputs[own.0].set_size(own.1, room));
                        return Some(Proven {
                            margins: Self::new(&graph, lengths),
                            marked: graph,
                            inputs,
                        });
                    }
                    Err(length) => {
                        let is_tied = |&own: &usize| lengths.name(own) == lengths.name(length);
                        obstacles.push((0..axes.len()).filter(is_tied).collect());
                    }
                }
            }
            // The last obstacle is a real one. An earlier one within it is the part that is at fault.
            let last = obstacles.last()?;
            let lost = obstacles.iter().find(|own| last.contains(&own[0]))?;
            // Many inputs of one shape, such as each layer's cache, would each take a round.
            let are_many = axes.len() > MOST_ROUNDS;
            let kind = |&(port, axis): &(usize, usize)| {
                (inputs[port].to_type(), axis, (!are_many).then_some(port))
            };
            let lost = Vec::from_iter(lost.iter().map(|&length| kind(&axes[length])));
            axes.retain(|own| !lost.contains(&kind(own)));
        }
        None
    }

    fn new(graph: &Graph, lengths: Lengths) -> Self {
        let extents = |ports: &[Terminal]| {
            ports.iter().map(|port| graph.get(port.tensor).cloned().unwrap_or_default()).collect()
        };
        Self {
            lengths,
            inputs: extents(graph.main().inputs()),
            outputs: extents(graph.main().outputs()),
        }
    }

    /// Whether each of some axes, after its port, has a margin.
    pub(crate) fn covers(&self, axes: &[(usize, usize)]) -> bool {
        axes.iter().all(|&(port, axis)| self.inputs[port].of(axis).is_some())
    }

    /// Whether an axis of each of some inputs must have one length.
    pub(crate) fn ties(&self, axes: &Candidate) -> bool {
        let length = |(extents, axis): (&Extents, &Option<usize>)| {
            axis.map(|axis| extents.of(axis).map(|own| self.lengths.name(own)))
        };
        let lengths = Vec::from_iter(self.inputs.iter().zip(axes).filter_map(length));
        lengths.iter().all(|own| *own == lengths[0])
    }

    /// Whether some inputs fit within the plan's.
    pub(crate) fn admits<'a>(
        &self,
        patterns: &[Pattern],
        input: impl Fn(usize) -> Given<'a>,
    ) -> bool {
        let fits = |(port, (pattern, extents)): (usize, (&Pattern, &Extents))| {
            pattern.admits_with(input(port), |axis, size, capacity| match extents.of(axis) {
                None => size == capacity,
                // The margin is never empty, so that a result has the same bits in any plan.
                Some(_) => size < capacity,
            })
        };
        patterns.iter().zip(&self.inputs).enumerate().all(fits)
            && self.lengths.admit(&|port, axis| input(port).shape[axis])
    }

    /// Works out a run's lengths from inputs that it admits.
    pub fn measure<'a>(&self, input: impl Fn(usize) -> Given<'a>, lengths: &mut Vec<usize>) {
        self.lengths.measure(|port, axis| input(port).shape[axis], lengths);
    }

    /// The shape of an output without its margins.
    pub fn output_shape(&self, port: usize, planned: &[usize], lengths: &[usize]) -> Result<Shape> {
        let size =
            |(axis, &size)| Ok(self.outputs[port].of(axis).map_or(size, |length| lengths[length]));
        Shape::collect(planned.iter().enumerate().map(size))
    }
}
